//! The list of modules that a device link registers with the runtime.

use std::collections::{HashMap, HashSet};

use nvar_formats::cuda::{ModuleId, ModuleSymbol};
use nvar_formats::elf::Elf;

use super::inputs::Inputs;
use super::rules::Rules;
use super::store::Object;
use super::{Fault, Lost};
use crate::{Place, Symbol};

/// The modules that a device-link object among the inputs has registered. nvlink leaves them out.
#[derive(Default)]
pub(super) struct Covered<'a>(HashMap<&'a ModuleId, &'a Place>);

impl<'a> Covered<'a> {
    pub(super) fn by(inputs: &'a Inputs) -> Self {
        Self(inputs.objects().flat_map(|object| object.linked_ids.iter().map(|id| (id, &object.place))).collect())
    }

    pub(super) fn has(&self, object: &Object) -> bool {
        self.loss(object).is_some()
    }

    pub(super) fn loss(&self, object: &Object) -> Option<Lost> {
        let &by = self.0.get(object.ids.first()?)?;
        Some(Lost::AlreadyLinked { place: object.place.clone(), by: by.clone() })
    }
}

/// A module is listed whether or not it has code for the target.
pub(super) fn repeats(inputs: &Inputs, covered: &Covered, rules: &Rules) -> Vec<Fault> {
    let mut listed: HashMap<ModuleId, &Object> = HashMap::new();
    let mut faults = Vec::new();
    for object in
        inputs.objects().filter(|object| object.module.is_some() && !object.is_device_runtime() && !covered.has(object))
    {
        let ids = match &object.ids[..] {
            [] => vec![ModuleId::new(object.place.to_string().as_bytes())],
            all if rules.registers_every_module => all.to_vec(),
            [first, ..] => vec![first.clone()],
        };
        for id in ids {
            // Members without ids may share a name, and what nvlink makes of those was not tried.
            if let Some(first) =
                listed.insert(id.clone(), object).filter(|_| !object.ids.is_empty() || object.place.member.is_none())
            {
                let earlier: HashSet<_> = HashSet::from_iter(strong_definitions(first));
                let symbols =
                    strong_definitions(object).into_iter().filter(|symbol| earlier.contains(symbol)).collect();
                faults.push(Fault::ModuleTwice { id, places: [first.place.clone(), object.place.clone()], symbols });
            }
        }
    }
    faults
}

/// The host keeps a stub or a shadow under the name of each kernel, device function and variable.
fn strong_definitions(object: &Object) -> Vec<Symbol> {
    let symbols = Elf::parse(&object.bytes).and_then(|elf| elf.symbols()).unwrap_or_default();
    let is_users =
        |name: &[u8]| ModuleSymbol::parse(name).is_none() && !bstr::ByteSlice::contains_str(name, "__device_stub_");
    symbols
        .iter()
        .filter(|symbol| symbol.is_defined() && symbol.is_strong() && is_users(symbol.name))
        .map(|symbol| Symbol::new(symbol.name))
        .collect()
}

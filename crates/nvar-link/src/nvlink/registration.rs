//! The list of modules that a device link registers with the runtime.

use hashbrown::{HashMap, HashSet};
use nvar_formats::cuda::{ModuleId, ModuleSymbol};
use nvar_formats::elf::Elf;
use nvar_gpu::Rules;
use nvar_input::{Location, Symbol};

use super::inputs::Inputs;
use super::store::Object;
use crate::{DeviceLinkError, RegisteredModule, SkippedInput};

/// The modules that a device-link object among the inputs has registered. nvlink leaves them out.
#[derive(Default)]
pub(super) struct Covered<'a>(HashMap<&'a ModuleId, &'a Location>);

impl<'a> Covered<'a> {
    pub(super) fn by(inputs: &'a Inputs) -> Self {
        Self(inputs.objects().flat_map(|object| object.linked_ids.iter().map(|id| (id, &object.location))).collect())
    }

    pub(super) fn has(&self, object: &Object) -> bool {
        self.loss(object).is_some()
    }

    pub(super) fn loss(&self, object: &Object) -> Option<SkippedInput> {
        let &by = self.0.get(object.ids.first()?)?;
        Some(SkippedInput::AlreadyLinked { location: object.location.clone(), by: by.clone() })
    }
}

/// A module is listed whether or not it has code for the target. An object without ids gives one `None`.
fn listed<'a>(inputs: &'a Inputs, covered: &Covered, rules: &Rules) -> Vec<(&'a Object, Option<&'a ModuleId>)> {
    let objects = inputs.objects().filter(|object| object.module.is_some() && !covered.has(object));
    let modules = |object: &'a Object| {
        let count = if rules.registers_every_module { object.ids.len().max(1) } else { 1 };
        (0..count).map(move |position| (object, object.ids.get(position)))
    };
    objects.flat_map(modules).collect()
}

pub(super) fn registered(
    inputs: &Inputs,
    covered: &Covered,
    rules: &Rules,
    keeps_runtime: bool,
) -> Vec<RegisteredModule> {
    let describe = |(object, id): (&Object, Option<&ModuleId>)| RegisteredModule {
        id: id.cloned(),
        location: object.location.clone(),
        has_host_code: object.has_host_code,
    };
    let modules = listed(inputs, covered, rules).into_iter();
    modules.filter(|(object, _)| keeps_runtime || !object.is_device_runtime).map(describe).collect()
}

pub(super) fn repeats(inputs: &Inputs, covered: &Covered, rules: &Rules) -> Vec<DeviceLinkError> {
    let mut seen: HashMap<ModuleId, &Object> = HashMap::new();
    let mut errors = Vec::new();
    for (object, id) in listed(inputs, covered, rules).into_iter().filter(|(object, _)| !object.is_device_runtime) {
        let id = id.cloned().unwrap_or_else(|| ModuleId::new(object.location.to_string().as_bytes()));
        // Members without ids may share a name, and what nvlink makes of those was not tried.
        if let Some(first) =
            seen.insert(id.clone(), object).filter(|_| !object.ids.is_empty() || object.location.member.is_none())
        {
            let earlier: HashSet<_> = HashSet::from_iter(strong_definitions(first));
            let symbols = strong_definitions(object).into_iter().filter(|symbol| earlier.contains(symbol)).collect();
            errors.push(DeviceLinkError::ModuleTwice {
                id,
                locations: [first.location.clone(), object.location.clone()],
                symbols,
            });
        }
    }
    errors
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

//! Models nvcc's last step, which compiles nvlink's list of modules into the code that registers them with the runtime.

use bstr::ByteSlice;
use hashbrown::{HashMap, HashSet};
use nvar_formats::cuda::{ModuleId, ModuleSymbol};
use nvar_formats::elf::Elf;
use nvar_input::Symbol;

use super::Plan;
use super::files::Object;
use crate::nvlink::link::Linker;
use crate::{DeviceLink, DeviceLinkError, RegisteredModule};

/// Sets `link.registered`, and adds an error for each module id that is listed twice.
///
/// nvlink lists a module even if it has no image for the target.
pub(in crate::nvlink) fn register(plan: &Plan, linker: &Linker, links_runtime: bool, link: &mut DeviceLink) {
    let mut registered = Vec::new();
    let mut seen: HashMap<ModuleId, &Object> = HashMap::new();
    for object in &plan.objects {
        let (input, location, ids) = (&object.input, &object.input.location, &object.input.host.ids);
        if input.module.is_none() || linker.linked_by(input).is_some() || input.is_device_runtime && !links_runtime {
            continue;
        }
        let count = if plan.job.release.rules.registers_every_module { ids.len().max(1) } else { 1 };
        for id in (0..count).map(|position| ids.get(position).cloned()) {
            let has_host_code = object.has_host_code;
            registered.push(RegisteredModule { id: id.clone(), location: location.clone(), has_host_code });
            if input.is_device_runtime {
                continue;
            }
            let id = id.unwrap_or_else(|| ModuleId::new(location.to_string().as_bytes()));
            // Archive members without ids may share a name. What nvlink does with those was not tested.
            if let Some(first) = seen.insert(id.clone(), object)
                && (!ids.is_empty() || location.member.is_none())
            {
                let earlier: HashSet<_> = HashSet::from_iter(strong_definitions(first));
                let mut symbols = strong_definitions(object);
                symbols.retain(|symbol| earlier.contains(symbol));
                let locations = [first.input.location.clone(), location.clone()];
                link.add_error(DeviceLinkError::ModuleTwice { id, locations, symbols }, None);
            }
        }
    }
    link.registered = Some(registered);
}

/// Returns the strong host symbols that come from the user's source. Each kernel, device function and device variable
/// has a host stub or shadow of the same name.
fn strong_definitions(object: &Object) -> Vec<Symbol> {
    let symbols = Elf::parse(&object.bytes).and_then(|elf| elf.symbols()).unwrap_or_default();
    let is_generated = |name: &[u8]| ModuleSymbol::parse(name).is_some() || name.contains_str("__device_stub_");
    symbols
        .iter()
        .filter(|symbol| symbol.is_defined() && symbol.is_strong() && !is_generated(symbol.name))
        .map(|symbol| Symbol::new(symbol.name))
        .collect()
}

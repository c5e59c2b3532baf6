//! Finds the CUDA modules whose device code, host code or device link a file holds.

use std::sync::Arc;

use hashbrown::HashSet;
use nvar_formats::cuda::{self, ModuleId, ModuleSymbol};
use nvar_formats::{GpuCode, IndexSet, IndexSymbol, linker_symbols};
use nvar_input::{AtLocation, InputError, Unit};

/// The ids of the CUDA modules that one file has something of.
#[derive(Default)]
pub struct ModuleIds {
    /// The modules whose device code the file has.
    pub modules: IndexSet<ModuleId>,
    /// The modules whose host code the file has too. A device-only archive has none.
    pub hosted: IndexSet<ModuleId>,
    /// The modules that the file's device links cover.
    pub linked: IndexSet<ModuleId>,
}

impl ModuleIds {
    pub fn of(unit: &Unit) -> Result<Self, InputError> {
        let mut all = Self::default();
        for part in unit.parts() {
            let Self { modules, hosted, linked } = Self::of_part(part)?;
            all.modules.extend(modules);
            all.hosted.extend(hosted);
            all.linked.extend(linked);
        }
        Ok(all)
    }

    fn of_part(unit: &Unit) -> Result<Self, InputError> {
        let Some(elf) = unit.elf()? else { return Ok(Self::default()) };
        let [modules, linked] = [cuda::module_ids(&elf), cuda::linked_module_ids(&elf)].map(IndexSet::from_iter);
        if modules.is_empty() && linked.is_empty() {
            return Ok(Self::default());
        }
        let called = called_modules(unit)?;
        // `-Bsymbolic` binds all the registration calls at link time, and leaves no dynamic symbol for them.
        let is_bound = unit.role.is_linked() && called.is_empty();
        let hosted = modules.iter().filter(|&id| is_bound || called.contains(id)).cloned().collect();
        Ok(Self { modules, hosted, linked })
    }
}

/// Returns the modules whose `__cudaRegisterLinkedBinary` symbol the file leaves for a linker or the loader to bind.
pub(crate) fn called_modules(unit: &Unit) -> Result<Arc<HashSet<ModuleId>>, InputError> {
    let read = || {
        let mut names: Vec<_> = unit.linker_symbols()?.iter().map(|symbol| symbol.name).collect();
        if unit.role.is_linked() {
            names.extend(unit.dynamic()?.imports().at(&unit.location)?.iter().map(|import| import.name));
        }
        Ok(Arc::new(names.into_iter().filter_map(|name| ModuleSymbol::parse(name)?.registered()).collect()))
    };
    // The error is cached without its location, since the next caller may know the file by another path.
    unit.bytes
        .cache()
        .called_modules
        .get(&unit.bytes.cache_key(), || read().map_err(|error: InputError| error.cause))
        .at(&unit.location)
}

/// Whether an object was compiled with `nvcc -dc` and host LTO, so that its device code is hidden in the LTO code.
pub fn has_hidden_module(object: &[u8]) -> bool {
    let is_of_module =
        |symbols: Vec<IndexSymbol>| symbols.iter().any(|symbol| ModuleSymbol::parse(symbol.name).is_some());
    matches!(GpuCode::of(object), Ok(GpuCode::HiddenByHostLto(_)))
        && linker_symbols(object).ok().flatten().is_some_and(is_of_module)
}

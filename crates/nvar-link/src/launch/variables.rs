//! Finds device variables that exist more than once, because each registered device link has its own device memory.

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_formats::{IndexMap, IndexSet, cuda};
use nvar_gpu::compat::{DeviceLinkId, defined_names, is_stateful_variable};
use nvar_gpu::{Certainty, LaunchError, LaunchProblem};
use nvar_input::{Symbol, known_libraries, map_in_order};

use super::ProcessState;

/// The device links that define a variable of one name.
struct VariableDefinitions {
    is_weak: bool,
    links: IndexSet<DeviceLinkId>,
}

impl ProcessState<'_> {
    /// Returns one warning for each set of device links that have variables in common.
    pub(super) fn variable_copies(&self) -> Vec<LaunchProblem> {
        let (binaries, callers) = (self.binaries, &self.registrations.callers);
        // NVIDIA's libraries are left out, since NVSHMEM gives each device link its own state on purpose.
        let mut registered = self.registrations.registered.clone();
        registered.retain(|&link| !known_libraries::is_nvidia_library(binaries.paths[binaries.links[link].binary]));
        if registered.len() < 2 {
            return Vec::new();
        }
        // The linked image is preferred to the modules, because it has only the variables that are used.
        let images = map_in_order(&registered, |&link| match binaries.links[link].code.as_ref() {
            Some(code) => Vec::from_iter(code.sample()),
            None => binaries.samples(&callers[link]).into_values().collect(),
        });
        let mut by_name: IndexMap<&BString, VariableDefinitions> = IndexMap::default();
        for (&link, images) in registered.iter().zip(images) {
            let symbols = images.into_iter().flat_map(|code| code.symbols.iter());
            for variable in symbols.filter(|symbol| is_stateful_variable(symbol)) {
                let first = VariableDefinitions { is_weak: variable.is_weak, links: IndexSet::default() };
                by_name.entry(&variable.name).or_insert(first).links.insert(link);
            }
        }

        let mut by_links: IndexMap<_, Vec<_>> = IndexMap::default();
        for (name, VariableDefinitions { is_weak, links }) in by_name {
            if links.len() > 1 {
                by_links.entry(Vec::from_iter(links)).or_default().push((name, is_weak));
            }
        }
        let mut host_strings = HashMap::new();
        let mut problems = Vec::new();
        for (links, mut variables) in by_links {
            let modules = Vec::from_iter(links.iter().flat_map(|&link| &callers[link]).copied());
            let own = modules.iter().map(|&module| &binaries.modules[module]);
            let own = own.filter(|module| !module.id.is_device_runtime());
            // Two different modules may each have a variable of the same name, so a variable must be inline or belong
            // to a module that is in several of the links. Host code must also name it, which rules out the compiler's
            // own tables.
            let mut seen = HashSet::new();
            let repeated = own.clone().filter(|module| !seen.insert(&module.id)).filter_map(|module| module.sample());
            let in_repeated_module: HashSet<_> = repeated.flat_map(defined_names).collect();
            let units: IndexMap<_, _> = own.map(|module| (&module.unit.location, module.unit)).collect();
            variables.retain(|&(name, is_weak)| {
                (is_weak || in_repeated_module.contains(name))
                    && units.iter().any(|(&location, unit)| {
                        let read = || unit.elf().ok().flatten().as_ref().map(cuda::host_strings).unwrap_or_default();
                        host_strings.entry(location).or_insert_with(read).contains(&name[..])
                    })
            });
            if variables.is_empty() {
                continue;
            }
            let error = LaunchError::VariableCopies {
                links: links.iter().map(|&link| binaries.link_name(link)).collect(),
                variables: variables.iter().map(|(name, _)| Symbol::new(name)).collect(),
            };
            let kernels = binaries.kernels_using(&modules, variables.iter().map(|&(name, _)| name));
            let affected = kernels.into_iter().map(|(module, names)| binaries.modules[module].affected(names));
            problems.push(LaunchProblem::new(error, Certainty::Possible, affected.collect()));
        }
        problems
    }
}

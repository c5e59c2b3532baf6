//! Device variables of which several registered device links each have a copy.

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda;
use nvar_gpu::compat::{defined_names, is_state};
use nvar_gpu::{Certainty, LaunchError, LaunchProblem};
use nvar_input::{Symbol, map_in_order, supplied};

use super::process::ProcessState;

impl ProcessState<'_, '_> {
    pub(super) fn variable_copies(&self) -> Vec<LaunchProblem> {
        let (binaries, calls) = (self.binaries, &self.counts.calls);
        // NVSHMEM gives each link its own state on purpose.
        let is_users = |&link: &usize| !supplied::is_nvidia_library(binaries.paths[binaries.links[link].binary]);
        let registered = Vec::from_iter(self.counts.registered().filter(is_users));
        if registered.len() < 2 {
            return Vec::new();
        }
        // A linked image has only the variables that are used.
        let images = map_in_order(&registered, |&link| match binaries.links[link].code.as_ref() {
            Some(code) => Vec::from_iter(code.sample()),
            None => calls[link].iter().filter_map(|&module| binaries.modules[module].sample()).collect(),
        });
        let mut holders: IndexMap<&BString, (bool, IndexSet<usize>)> = IndexMap::new();
        for (&link, images) in registered.iter().zip(images) {
            for variable in images.into_iter().flat_map(|code| code.symbols.iter()).filter(|symbol| is_state(symbol)) {
                holders.entry(&variable.name).or_insert((variable.is_weak, IndexSet::new())).1.insert(link);
            }
        }

        let mut by_links: IndexMap<_, Vec<_>> = IndexMap::new();
        for (name, (is_weak, links)) in holders.into_iter().filter(|(_, (_, links))| links.len() > 1) {
            by_links.entry(Vec::from_iter(links)).or_default().push((name, is_weak));
        }
        let mut strings = HashMap::new();
        let mut problems = Vec::new();
        for (links, mut variables) in by_links {
            let modules = Vec::from_iter(links.iter().flat_map(|&link| &calls[link]).copied());
            let own = || {
                modules.iter().map(|&module| &binaries.modules[module]).filter(|module| !module.id.is_device_runtime())
            };
            // Two modules may well have a variable each of one name, and the compiler's own tables never change.
            let mut seen = HashSet::new();
            let repeated = own().filter(|module| !seen.insert(&module.id)).filter_map(|module| module.sample());
            let of_repeated: HashSet<_> = repeated.flat_map(defined_names).collect();
            let units: IndexMap<_, _> = own().map(|module| (&module.unit.location, module.unit)).collect();
            variables.retain(|&(name, is_weak)| {
                (is_weak || of_repeated.contains(name))
                    && units.iter().any(|(&location, unit)| {
                        let read = || unit.elf().ok().flatten().as_ref().map(cuda::host_strings).unwrap_or_default();
                        strings.entry(location).or_insert_with(read).contains(&name[..])
                    })
            });
            if variables.is_empty() {
                continue;
            }
            let kernels = self.kernels_reaching(&modules, variables.iter().map(|&(name, _)| name));
            problems.push(LaunchProblem {
                error: LaunchError::VariableCopies {
                    links: links.iter().map(|&link| binaries.link_name(link)).collect(),
                    variables: variables.iter().map(|(name, _)| Symbol::new(name)).collect(),
                },
                certainty: Certainty::Possible,
                affected: kernels.into_iter().map(|(module, names)| self.affected(module, names)).collect(),
                fixes: Default::default(),
            });
        }
        problems
    }
}

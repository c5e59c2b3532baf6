//! Whether a device link holds the code of the modules that are loaded. A module's id outlives most edits.

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::{self, Bodies, Target};
use nvar_gpu::compat::{Route, reachability};
use nvar_gpu::{Certainty, Hardware, LaunchError, LaunchProblem, Module, Stale};
use nvar_input::{Location, Patterns, Symbol, map_in_order};

use super::comparison::{Comparison, ComparisonCache, Differences, is_comparable};
use super::process::ProcessState;

impl<'s, 'a> ProcessState<'s, 'a> {
    pub(super) fn stale_links(&self, hardware: &Hardware, cache: &ComparisonCache) -> Vec<LaunchProblem> {
        let comparisons = Vec::from_iter(self.counts.registered().flat_map(|link| self.comparisons(link, hardware)));
        let modules = &self.binaries.modules;
        let differences = map_in_order(&comparisons, |comparison| comparison.run(modules, cache));
        let mut launched = HashMap::new();
        let mut reported = HashSet::new();
        let problems = comparisons.iter().zip(differences).filter_map(|(comparison, differences)| {
            self.describe(comparison, differences?, &mut launched)
                .filter(|_| reported.insert((comparison.link, comparison.copy)))
        });
        problems.collect()
    }

    fn comparisons(&self, link: usize, Hardware { gpus, driver, .. }: &Hardware) -> Vec<Comparison<'s>> {
        let (modules, calls) = (&self.binaries.modules, &self.counts.calls[link]);
        let Some(code) = &self.binaries.links[link].code else { return Vec::new() };
        let first_shared = |code: &Module, others: &[usize]| {
            let is_shared =
                |&(_, target): &(usize, Target)| others.iter().any(|&module| is_comparable(&modules[module], target));
            code.cubins().filter(is_shared).min_by_key(|&(_, target)| target).map(|(image, _)| image)
        };
        let run: IndexSet<_> = gpus.iter().map(|&gpu| code.for_gpu(gpu, *driver)).collect();
        let target_of = |code: &Module, image: usize| code.images[image].target?.cuda();
        let shows_little =
            |&image: &usize| target_of(code, image).is_some_and(|target| target.number >= Bodies::FIRST_RESCHEDULED);
        let wants_oldest = gpus.is_empty() || run.iter().flatten().any(shows_little);
        let images = run.iter().flatten().copied().chain(first_shared(code, calls).filter(|_| wants_oldest));
        let images = IndexSet::<usize>::from_iter(images).into_iter();
        let mut all = Vec::from_iter(images.filter_map(|image| {
            Some(Comparison { link, copy: None, code, image, target: target_of(code, image)?, modules: calls.clone() })
        }));
        for &module in calls.iter().filter(|_| run.contains(&None)) {
            if let Some(copy) = self.wrapped(link, &modules[module].id).map(|copy| &modules[copy])
                && let Some(code) = copy.code.as_ref().filter(|_| !copy.has_constructor)
                && let Some(image) = first_shared(code, &[module])
                && let Some(target) = target_of(code, image)
            {
                all.push(Comparison {
                    link,
                    copy: Some(&copy.unit.location),
                    code,
                    image,
                    target,
                    modules: vec![module],
                });
            }
        }
        all
    }

    /// `launched` keeps, for each file, the patterns of the kernels that its host code launches.
    fn describe(
        &self,
        comparison: &Comparison,
        found: Differences,
        launched: &mut HashMap<&'s Location, Patterns>,
    ) -> Option<LaunchProblem> {
        let Differences { mut changed, with_other_literals, mut absent_kernels, linked_kernels } = found;
        let calls = &self.counts.calls[comparison.link];
        let is_live = |kernel: &BString| comparison.copy.is_some() || linked_kernels.contains(kernel);
        if !with_other_literals.is_empty() {
            let samples = self.samples(calls);
            let live = reachability::kernel_names(samples.values().copied()).filter(|name| is_live(name));
            let called = reachability::follow(samples.values().copied(), live, Route::Calls);
            changed.extend(with_other_literals.into_iter().filter(|(name, _)| called.contains(name)));
        }
        // nvlink drops a kernel that no host code names.
        absent_kernels.retain(|name, &mut module| {
            let unit = self.binaries.modules[module].unit;
            let read = || Some(cuda::host_references(&unit.elf().ok()??)?.kernels.into_iter().collect());
            launched.entry(&unit.location).or_insert_with(|| read().unwrap_or_default()).matches(name)
        });
        if changed.is_empty() && absent_kernels.is_empty() {
            return None;
        }

        let mut kernels = self.kernels_reaching(calls, changed.keys());
        kernels.values_mut().for_each(|names| names.retain(|name| is_live(name)));
        absent_kernels.iter().for_each(|(name, &module)| kernels.entry(module).or_default().push(name));
        kernels.retain(|_, names| !names.is_empty());
        let stale: IndexSet<_> = changed.values().chain(absent_kernels.values()).copied().collect();
        let stale = stale.iter().map(|&module| &self.binaries.modules[module]);
        let symbols = |names: &IndexMap<BString, usize>| names.keys().map(|name| Symbol::new(name)).collect();
        Some(LaunchProblem {
            error: LaunchError::Stale(Stale {
                link: self.binaries.link_name(comparison.link),
                copy: comparison.copy.cloned(),
                target: comparison.target,
                modules: stale.clone().map(|module| module.id.clone()).collect(),
                holders: stale.map(|module| module.unit.location.clone()).collect(),
                changed: symbols(&changed),
                added: symbols(&absent_kernels),
            }),
            certainty: if kernels.is_empty() { Certainty::Possible } else { Certainty::Certain },
            affected: kernels.into_iter().map(|(module, names)| self.affected(module, names)).collect(),
            fixes: Default::default(),
        })
    }
}

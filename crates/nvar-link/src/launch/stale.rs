//! Finds stale device links, whose cubins were made from an older build of the modules that are loaded.
//!
//! Most edits do not change a module's id, so such a process still links and registers. The only evidence is in the
//! code, so each function and variable of the loaded modules is compared with the one in the device link's cubin.

use std::sync::Arc;

use bstr::{BStr, BString};
use hashbrown::{HashMap, HashSet};
use nvar_formats::cuda::{self, Bodies, Body, DeviceSymbolKind, Target};
use nvar_formats::inventory::CodeKind;
use nvar_formats::{IndexMap, IndexSet};
use nvar_gpu::compat::{CudaBinaries, DeviceLinkId, Edges, ModuleCopy, ModuleCopyId, kernel_names, reachable};
use nvar_gpu::{Certainty, Hardware, LaunchError, LaunchProblem, Module, StaleLink};
use nvar_input::{CacheKey, Location, Memo, Patterns, Symbol, map_in_order};

use super::ProcessState;

/// A cubin that a GPU would run, and the loaded modules whose code it should contain.
struct Comparison<'a> {
    link: DeviceLinkId,
    /// The file of the device-only copy that has the cubin, if the driver links at run time. Otherwise the cubin is
    /// the device link's own.
    copy: Option<&'a Location>,
    code: &'a Module,
    /// The position of the cubin in `code.images`.
    image: usize,
    target: Target,
    modules: Vec<ModuleCopyId>,
}

/// The definitions that differ in a comparison, each with a module that defines it.
#[derive(Default)]
struct Differences {
    changed: IndexMap<BString, ModuleCopyId>,
    /// These have the same instructions, but the linked cubin lacks one of their literals.
    with_other_literals: IndexMap<BString, ModuleCopyId>,
    absent_kernels: IndexMap<BString, ModuleCopyId>,
    /// All the kernels of the linked cubin.
    linked_kernels: Arc<HashSet<BString>>,
}

impl<'a> ProcessState<'a> {
    pub(super) fn stale_links(&self, hardware: &Hardware, cache: &ComparisonCache) -> Vec<LaunchProblem> {
        let (binaries, links) = (self.binaries, &self.registrations.registered);
        let comparisons = Vec::from_iter(links.iter().flat_map(|&link| self.comparisons(link, hardware)));
        let results = map_in_order(&comparisons, |comparison| comparison.run(binaries, cache));
        let (mut launched, mut reported, mut problems) = (HashMap::new(), HashSet::new(), Vec::new());
        for (comparison, differences) in comparisons.iter().zip(results) {
            if let Some(problem) = differences.and_then(|found| self.stale_problem(comparison, found, &mut launched))
                && reported.insert((comparison.link, comparison.copy))
            {
                problems.push(problem);
            }
        }
        problems
    }

    /// Chooses the cubins to compare for a device link: those that the named GPUs would run, or else the oldest.
    fn comparisons(&self, link: DeviceLinkId, Hardware { gpus, driver, .. }: &Hardware) -> Vec<Comparison<'a>> {
        let (modules, callers) = (&self.binaries.modules, &self.registrations.callers[link]);
        let Some(code) = &self.binaries.links[link].code else { return Vec::new() };
        let oldest_comparable = |code: &Module, others: &[ModuleCopyId]| {
            let can_compare = |target| others.iter().any(|&other| comparable_code(&modules[other], target).is_some());
            let cubins = code.cubins().filter(|&(_, target)| can_compare(target));
            cubins.min_by_key(|&(_, target)| target).map(|(image, _)| image)
        };
        let target_of = |code: &Module, image: usize| code.images[image].target?.cuda();
        let selected: IndexSet<_> = gpus.iter().map(|&gpu| code.for_gpu(gpu, *driver)).collect();
        let mut images: IndexSet<_> = selected.iter().flatten().copied().collect();
        // For the newest targets nvlink adds and removes instructions itself, which hides some changes.
        let is_rescheduled =
            |&image: &usize| target_of(code, image).is_some_and(|target| target.number >= Bodies::FIRST_RESCHEDULED);
        if gpus.is_empty() || images.iter().any(is_rescheduled) {
            images.extend(oldest_comparable(code, callers));
        }
        let mut all = Vec::from_iter(images.into_iter().filter_map(|image| {
            Some(Comparison {
                link,
                copy: None,
                code,
                image,
                target: target_of(code, image)?,
                modules: callers.clone(),
            })
        }));
        // Where the device link has no image for a GPU, the driver links the copies that `__fatbinwrap_<id>` is bound
        // to, and a device-only copy can be stale too.
        if selected.contains(&None) {
            for &module in callers {
                if let Some(copy) = self.wrapped_copy(link, &modules[module].id).map(|copy| &modules[copy])
                    && !copy.has_constructor
                    && let Some(code) = &copy.code
                    && let Some(image) = oldest_comparable(code, &[module])
                    && let Some(target) = target_of(code, image)
                {
                    let copy = Some(&copy.unit.location);
                    all.push(Comparison { link, copy, code, image, target, modules: vec![module] });
                }
            }
        }
        all
    }

    /// Returns `None` if none of the differences matters. `launched` caches, for each file, the patterns of the kernels
    /// that its host code launches.
    fn stale_problem(
        &self,
        comparison: &Comparison,
        differences: Differences,
        launched: &mut HashMap<&'a Location, Patterns>,
    ) -> Option<LaunchProblem> {
        let Differences { mut changed, with_other_literals, mut absent_kernels, linked_kernels } = differences;
        let (binaries, callers) = (self.binaries, &self.registrations.callers[comparison.link]);
        let is_live = |kernel: &BString| comparison.copy.is_some() || linked_kernels.contains(kernel);
        if !with_other_literals.is_empty() {
            let samples = binaries.samples(callers);
            let live = kernel_names(samples.values().copied()).filter(|name| is_live(name));
            let called = reachable(samples.values().copied(), live, Edges::Calls);
            changed.extend(with_other_literals.into_iter().filter(|(name, _)| called.contains(name)));
        }
        // nvlink removes a kernel that no host code refers to, so its absence shows nothing.
        absent_kernels.retain(|name, &mut module| {
            let unit = binaries.modules[module].unit;
            let read = || Some(cuda::host_references(&unit.elf().ok()??)?.kernels.into_iter().collect());
            launched.entry(&unit.location).or_insert_with(|| read().unwrap_or_default()).matches(name)
        });
        if changed.is_empty() && absent_kernels.is_empty() {
            return None;
        }

        let mut kernels = binaries.kernels_using(callers, changed.keys());
        kernels.values_mut().for_each(|names| names.retain(|name| is_live(name)));
        absent_kernels.iter().for_each(|(name, &module)| kernels.entry(module).or_default().push(name));
        kernels.retain(|_, names| !names.is_empty());
        let rebuilt: IndexSet<_> = changed.values().chain(absent_kernels.values()).copied().collect();
        let rebuilt = rebuilt.iter().map(|&module| &binaries.modules[module]);
        let symbols = |names: &IndexMap<BString, ModuleCopyId>| names.keys().map(|name| Symbol::new(name)).collect();
        let error = LaunchError::Stale(StaleLink {
            link: binaries.link_name(comparison.link),
            copy: comparison.copy.cloned(),
            target: comparison.target,
            modules: rebuilt.clone().map(|module| module.id.clone()).collect(),
            rebuilt: rebuilt.map(|module| module.unit.location.clone()).collect(),
            changed: symbols(&changed),
            added: symbols(&absent_kernels),
        });
        let certainty = if kernels.is_empty() { Certainty::Possible } else { Certainty::Certain };
        let affected = kernels.into_iter().map(|(module, names)| binaries.modules[module].affected(names));
        Some(LaunchProblem::new(error, certainty, affected.collect()))
    }
}

/// Returns a module's code if nvlink would copy its cubin for the target. It compiles new code from PTX and LTO images.
fn comparable_code<'m>(module: &'m ModuleCopy, target: Target) -> Option<&'m Module> {
    module.code.as_ref().filter(|code| !code.has(CodeKind::Lto) && code.cubins().any(|(_, own)| own == target))
}

/// The results of earlier comparisons, by the linked cubin and by each module's code.
#[derive(Default)]
pub(super) struct ComparisonCache(Memo<(ImageKey, Vec<ModuleKey>), Result<CachedComparison, String>>);

/// The result of `Image::cache_key`.
type ImageKey = Option<(CacheKey, usize)>;

/// What a comparison depends on in one module.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ModuleKey {
    first_image: ImageKey,
    is_device_runtime: bool,
}

/// The result of a comparison. It holds in any process with the same code, where the `ModuleCopyId`s would differ, so
/// it identifies each module by its position in `Comparison::modules`.
#[derive(Clone, Default)]
struct CachedComparison {
    differing: Vec<(BString, Definition)>,
    linked_kernels: Arc<HashSet<BString>>,
    damage: Vec<DamagedCubin>,
}

/// A cubin of a module that could not be decoded.
#[derive(Clone)]
struct DamagedCubin {
    module_position: usize,
    image: usize,
    error: String,
}

/// A function or variable of a module, and how it compares with the linked cubin.
#[derive(Clone, Copy)]
struct Definition {
    module_position: usize,
    is_kernel: bool,
    is_strong: bool,
    similarity: Similarity,
}

/// How close a definition is to the linked one. Of several definitions with one name, the closest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Similarity {
    Absent,
    Changed,
    WithOtherLiterals,
    Same,
}

impl Comparison<'_> {
    /// Returns `None` if the linked cubin is damaged. All damage is noted on its image, and is reported from there.
    fn run(&self, binaries: &CudaBinaries, cache: &ComparisonCache) -> Option<Differences> {
        let modules = Vec::from_iter(self.modules.iter().map(|&module| &binaries.modules[module]));
        let module_keys = modules.iter().map(|module| ModuleKey {
            first_image: module.code.as_ref().and_then(|code| code.images.first()?.cache_key()),
            is_device_runtime: module.id.is_device_runtime(),
        });
        let linked = &self.code.images[self.image];
        let key = (linked.cache_key(), Vec::from_iter(module_keys));
        let cached = cache.0.get(&key, || self.compare(&modules).map_err(|error| error.to_string()));
        let CachedComparison { differing, linked_kernels, damage } =
            cached.map_err(|error| linked.note_error(&error)).ok()?;
        for DamagedCubin { module_position, image, error } in damage {
            if let Some(code) = &modules[module_position].code {
                code.images[image].note_error(&error);
            }
        }
        let mut differences = Differences { linked_kernels, ..Differences::default() };
        for (name, definition) in differing {
            let list = match definition.similarity {
                Similarity::Absent => &mut differences.absent_kernels,
                Similarity::Changed => &mut differences.changed,
                Similarity::WithOtherLiterals => &mut differences.with_other_literals,
                Similarity::Same => continue,
            };
            list.insert(name, self.modules[definition.module_position]);
        }
        Some(differences)
    }

    fn compare(&self, modules: &[&ModuleCopy]) -> nvar_formats::Result<CachedComparison> {
        let stored = self.code.images[self.image].stored()?;
        let cubin = stored.code()?;
        let bodies = &Bodies::read(&cubin)?;
        let mut linked = LinkedCubin { bodies, by_name: HashMap::new(), target: self.target };
        bodies.list.iter().for_each(|body| linked.by_name.entry(body.name).or_default().push(body));
        let kernels = bodies.list.iter().filter(|body| body.kind == DeviceSymbolKind::Kernel);
        let linked_kernels = Arc::new(kernels.map(|body| body.name.to_owned()).collect());

        let (mut compared_all, mut damage) = (true, Vec::new());
        let mut closest: IndexMap<BString, Definition> = IndexMap::default();
        let numbered = Vec::from_iter(modules.iter().enumerate());
        let results = map_in_order(&numbered, |&(position, module)| linked.compare(module, position));
        for (module, result) in modules.iter().zip(results) {
            let definitions = result.map_err(|damaged| damage.push(damaged)).ok().flatten();
            if module.id.is_device_runtime() {
                continue;
            }
            compared_all &= definitions.is_some();
            for (name, definition) in definitions.into_iter().flatten() {
                let merged = closest.entry(name).or_insert(definition);
                merged.is_strong |= definition.is_strong;
                merged.similarity = merged.similarity.max(definition.similarity);
            }
        }
        let differs = |(_, definition): &(BString, Definition)| match definition.similarity {
            Similarity::Absent => definition.is_kernel,
            // nvlink may have taken a weak definition, such as a template instance, from a module that was not compared.
            Similarity::Changed | Similarity::WithOtherLiterals => compared_all || definition.is_strong,
            Similarity::Same => false,
        };
        Ok(CachedComparison { differing: closest.into_iter().filter(differs).collect(), linked_kernels, damage })
    }
}

/// The decoded functions and variables of the cubin that a GPU would run.
struct LinkedCubin<'b> {
    bodies: &'b Bodies<'b>,
    by_name: HashMap<&'b BStr, Vec<&'b Body<'b>>>,
    target: Target,
}

impl LinkedCubin<'_> {
    /// Compares each definition of a module. Returns `None` if the module cannot be compared.
    fn compare(
        &self,
        module: &ModuleCopy,
        module_position: usize,
    ) -> Result<Option<Vec<(BString, Definition)>>, DamagedCubin> {
        let Some(code) = comparable_code(module, self.target) else { return Ok(None) };
        let mut definitions = Vec::new();
        // Releases of nvlink choose differently among cubins such as sm_90 and sm_90a, so all of them are compared.
        for (image, _) in code.cubins().filter(|(_, own)| own.number == self.target.number) {
            let damaged =
                |error: nvar_formats::Error| DamagedCubin { module_position, image, error: error.to_string() };
            let stored = code.images[image].stored().map_err(damaged)?;
            let cubin = stored.code().map_err(damaged)?;
            let own = Bodies::read(&cubin).map_err(damaged)?;
            if !own.can_be_compared_with(self.bodies) {
                return Ok(None);
            }
            for body in &own.list {
                let (is_kernel, similarity) = (body.kind == DeviceSymbolKind::Kernel, self.similarity(body));
                let definition = Definition { module_position, is_kernel, is_strong: body.is_strong, similarity };
                definitions.push((body.name.to_owned(), definition));
            }
        }
        Ok(Some(definitions))
    }

    fn similarity(&self, own: &Body) -> Similarity {
        match self.by_name.get(own.name) {
            None => Similarity::Absent,
            Some(linked) if !linked.iter().any(|linked| self.bodies.could_link_to(own, linked)) => Similarity::Changed,
            Some(_) if !self.bodies.has_literals_of(own) => Similarity::WithOtherLiterals,
            Some(_) => Similarity::Same,
        }
    }
}

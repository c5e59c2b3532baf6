//! Whether a device link holds the code of the modules that are loaded. A module's id outlives most edits.

use std::collections::{HashMap, HashSet};

use bstr::BString;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::{self, Bodies, Body, DeviceSymbolKind, ImageKind, Target};

use super::binaries::Module;
use super::code::Code;
use super::reach::{self, Route};
use super::{Hardware, Harm, LaunchFault, Stale, Started, Trouble};
use crate::parallel::map_in_order;
use crate::patterns::Patterns;
use crate::{Place, Symbol};

/// A cubin that a GPU would run, and the loaded modules that it stands for.
struct Comparison<'s, 'a> {
    link: usize,
    /// The device-only copy that it is of, if the driver does the linking.
    copy: Option<&'s Place>,
    code: &'s Code<'a>,
    image: usize,
    modules: Vec<usize>,
}

/// Names, each with a module that defines it.
#[derive(Default)]
struct Differences {
    changed: IndexMap<BString, usize>,
    /// The same instructions, but a literal is missing.
    with_other_literals: IndexMap<BString, usize>,
    absent_kernels: IndexMap<BString, usize>,
    linked_kernels: HashSet<BString>,
}

impl<'s, 'a> Started<'s, 'a> {
    pub(super) fn stale_links(&self, hardware: &Hardware) -> Vec<Trouble> {
        let comparisons =
            Vec::from_iter(self.counts.registered().flat_map(|link| self.comparisons(link, &hardware.gpus)));
        let modules = &self.binaries.modules;
        let differences = map_in_order(&comparisons, |comparison| comparison.run(modules));
        let mut launched = HashMap::new();
        let mut reported = HashSet::new();
        let troubles = comparisons.iter().zip(differences).filter_map(|(comparison, differences)| {
            self.describe(comparison, differences?, &mut launched)
                .filter(|_| reported.insert((comparison.link, comparison.copy)))
        });
        troubles.collect()
    }

    fn comparisons(&self, link: usize, gpus: &[Target]) -> Vec<Comparison<'s, 'a>> {
        let (modules, calls) = (&self.binaries.modules, &self.counts.calls[link]);
        let Some(code) = &self.binaries.links[link].code else { return Vec::new() };
        let first_shared = |code: &Code, others: &[usize]| {
            let is_shared =
                |&(_, target): &(usize, Target)| others.iter().any(|&module| is_comparable(&modules[module], target));
            code.cubins().filter(is_shared).min_by_key(|&(_, target)| target).map(|(image, _)| image)
        };
        let run: IndexSet<_> = gpus.iter().map(|&gpu| code.for_gpu(gpu)).collect();
        let shows_little = |&image: &usize| code.images[image].target.number >= Bodies::FIRST_RESCHEDULED;
        let wants_oldest = gpus.is_empty() || run.iter().flatten().any(shows_little);
        let images = run.iter().flatten().copied().chain(first_shared(code, calls).filter(|_| wants_oldest));
        let images = IndexSet::<usize>::from_iter(images).into_iter();
        let mut all =
            Vec::from_iter(images.map(|image| Comparison { link, copy: None, code, image, modules: calls.clone() }));
        for &module in calls.iter().filter(|_| run.contains(&None)) {
            if let Some(copy) = self.wrapped(link, &modules[module].id).map(|copy| &modules[copy])
                && let Some(code) = copy.code.as_ref().filter(|_| !copy.has_constructor)
                && let Some(image) = first_shared(code, &[module])
            {
                all.push(Comparison { link, copy: Some(&copy.unit.place), code, image, modules: vec![module] });
            }
        }
        all
    }

    /// `launched` keeps, for each file, the patterns of the kernels that its host code launches.
    fn describe(
        &self,
        comparison: &Comparison,
        found: Differences,
        launched: &mut HashMap<&'s Place, Patterns>,
    ) -> Option<Trouble> {
        let Differences { mut changed, with_other_literals, mut absent_kernels, linked_kernels } = found;
        let calls = &self.counts.calls[comparison.link];
        let is_live = |kernel: &BString| comparison.copy.is_some() || linked_kernels.contains(kernel);
        if !with_other_literals.is_empty() {
            let samples = self.samples(calls);
            let live = reach::kernel_names(samples.values().copied()).filter(|name| is_live(name));
            let called = reach::follow(samples.values().copied(), live, Route::Calls);
            changed.extend(with_other_literals.into_iter().filter(|(name, _)| called.contains(name)));
        }
        // nvlink drops a kernel that no host code names.
        absent_kernels.retain(|name, &mut module| {
            let unit = self.binaries.modules[module].unit;
            let read =
                || Some(cuda::host_references(&unit.elf().ok()??)?.kernels.into_iter().map(BString::from).collect());
            launched.entry(&unit.place).or_insert_with(|| read().unwrap_or_default()).matches(name)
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
        Some(Trouble {
            fault: LaunchFault::Stale(Stale {
                link: self.binaries.link_name(comparison.link),
                copy: comparison.copy.cloned(),
                target: comparison.code.images[comparison.image].target,
                modules: stale.clone().map(|module| module.id.clone()).collect(),
                holders: stale.map(|module| module.unit.place.clone()).collect(),
                changed: symbols(&changed),
                added: symbols(&absent_kernels),
            }),
            harm: if kernels.is_empty() { Harm::Possible } else { Harm::Certain },
            affected: kernels.into_iter().map(|(module, names)| self.affected(module, names)).collect(),
            remedies: Default::default(),
        })
    }
}

/// nvlink makes new code from PTX and from LTO images.
fn is_comparable(module: &Module, target: Target) -> bool {
    module.code.as_ref().is_some_and(|code| !code.has(ImageKind::Lto) && code.cubins().any(|(_, own)| own == target))
}

impl Comparison<'_, '_> {
    fn run(&self, modules: &[Module]) -> Option<Differences> {
        let target = self.code.images[self.image].target;
        let linked = self.code.bodies(self.image)?;
        // Which of a module's cubins for one number nvlink takes differs between releases.
        let read = |&module: &usize| {
            let code = modules[module].code.as_ref().filter(|_| is_comparable(&modules[module], target))?;
            let cubins =
                code.cubins().filter(|(_, own)| own.number == target.number).map(|(image, _)| code.bodies(image));
            cubins.collect::<Option<Vec<_>>>().filter(|all| all.iter().all(|own| own.can_be_compared_with(&linked)))
        };
        let own = map_in_order(&self.modules, read);
        let sees_all =
            own.iter().zip(&self.modules).all(|(own, &module)| own.is_some() || modules[module].id.is_device_runtime());

        let mut candidates: IndexMap<&BString, (usize, Vec<&Body>)> = IndexMap::new();
        for (cubins, &module) in
            own.iter().zip(&self.modules).filter(|&(_, &module)| !modules[module].id.is_device_runtime())
        {
            for body in cubins.iter().flatten().flat_map(|cubin| &cubin.list) {
                candidates.entry(&body.name).or_insert((module, Vec::new())).1.push(body);
            }
        }
        let mut in_link: HashMap<&BString, Vec<&Body>> = HashMap::new();
        linked.list.iter().for_each(|body| in_link.entry(&body.name).or_default().push(body));

        let mut differences = Differences { linked_kernels: kernel_names(&linked), ..Differences::default() };
        for (name, (module, bodies)) in candidates {
            let list = match in_link.get(name) {
                None if bodies[0].kind == DeviceSymbolKind::Kernel => &mut differences.absent_kernels,
                // A template's instance may come from any module, also from one that cannot be compared.
                Some(taken) if sees_all || bodies.iter().any(|body| body.is_strong) => {
                    let mut alike =
                        bodies.iter().filter(|own| taken.iter().any(|taken| linked.has_as(own, taken))).peekable();
                    match alike.peek().is_some() {
                        false => &mut differences.changed,
                        true if !alike.any(|own| linked.has_literals_of(own)) => &mut differences.with_other_literals,
                        true => continue,
                    }
                }
                _ => continue,
            };
            list.insert(name.clone(), module);
        }
        Some(differences)
    }
}

fn kernel_names(cubin: &Bodies) -> HashSet<BString> {
    cubin.list.iter().filter(|body| body.kind == DeviceSymbolKind::Kernel).map(|body| body.name.clone()).collect()
}

//! The fate of each kernel.
//!
//! Host code launches a kernel by the address of its stub. The loader may bind that to another binary's copy, so a
//! kernel fares as the first that was registered under that address, with the runtime that the stub uses.

use std::collections::{HashMap, HashSet};

use bstr::BString;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::{self, CudaVersion, DeviceSymbol, Linkage, Target};

use super::code::kernels;
use super::runtimes::{Mix, RuntimeCopy};
use super::variables::is_state;
use super::{Affected, Hardware, Harm, ImageFault, Launch, LaunchFault, Runtime, Started, Trouble};
use crate::Symbol;
use crate::parallel::map_in_order;

/// A device link's tables have room for one call too many.
const SURPLUS_THAT_OVERFLOWS: usize = 2;
/// Remedies are sought for no more links than this.
const MOST_REMEDIED: usize = 20;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Cause {
    Unregistered(usize),
    Surplus(usize),
    Overflow(usize),
    Mix { link: usize, user: usize, mix: Mix },
    ForeignStub { user: usize, owner: usize },
    Image { link: usize, fault: ImageFault },
    OldDriver { link: usize, runtime_major: u32, driver: CudaVersion },
}

#[derive(Default)]
struct Victims<'s> {
    by_module: IndexMap<usize, IndexSet<&'s BString>>,
    gpus: IndexSet<Target>,
}

type Groups<'s> = IndexMap<(Cause, Harm), Victims<'s>>;

/// One module's copy of a kernel.
struct Kernel<'s> {
    module: usize,
    name: &'s BString,
    /// The binary whose stub it launches through.
    stub: usize,
}

impl<'s> Started<'s, '_> {
    pub(super) fn judge_kernels(&self, hardware: Option<&Hardware>, launch: &mut Launch) {
        let driver = hardware.and_then(|hardware| hardware.driver);
        let named = hardware.iter().flat_map(|hardware| &hardware.gpus).copied().map(Some);
        let gpus = Vec::from_iter(named.clone().chain(named.clone().next().is_none().then_some(None)));
        let is_sound = (0..self.binaries.links.len()).all(|link| self.counts.is_sound(link));
        let runtimes: HashSet<_> = self
            .binaries
            .modules
            .iter()
            .map(|module| module.binary)
            .chain(self.binaries.links.iter().map(|link| link.binary))
            .filter_map(|binary| self.runtimes[binary].as_ref())
            .collect();
        if is_sound && runtimes.len() < 2 && gpus == [None] && driver.is_none() {
            return;
        }

        let all = self.all_kernels();
        let mut groups = Groups::new();
        self.add_overflows(&all, &mut groups);
        let of_modules = self.module_causes(driver);
        for gpu in gpus {
            let fit = |link| Some((link, self.fit(link, gpu?, driver)));
            let fits: HashMap<_, _> = self.counts.registered().filter_map(fit).collect();
            launch.doubts.extend(self.counts.registered().filter_map(|link| fits.get(&link)?.doubt.clone()));
            let cause = |kernel: &Kernel| {
                let (link, _) = self.counts.called[kernel.module]?;
                let of_image = || Some(Cause::Image { link, fault: fits.get(&link)?.fault_for(kernel.name)? });
                let of_mix = || self.mix_cause(kernel.stub, kernel.module).filter(|cause| !cause.is_harmless());
                of_modules[kernel.module].clone().or_else(of_mix).or_else(of_image)
            };
            for (kernel, cause, harm) in self.failures(&all, &Vec::from_iter(all.iter().map(cause))) {
                let victims = groups.entry((cause, harm)).or_default();
                victims.by_module.entry(kernel.module).or_default().insert(kernel.name);
                victims.gpus.extend(gpu);
            }
        }
        self.add_lesser_harm(&all, &of_modules, &mut groups);
        let troubles = groups.into_iter().enumerate();
        launch.troubles.extend(
            troubles.map(|(count, ((cause, harm), victims))| self.trouble(cause, harm, victims, count < MOST_REMEDIED)),
        );
    }

    /// In the order in which they are registered.
    fn all_kernels(&self) -> Vec<Kernel<'s>> {
        let modules = &self.binaries.modules;
        let unregistered = (0..self.binaries.links.len()).filter(|&link| !self.counts.is_registered(link));
        let calls = self.counts.registered().chain(unregistered).flat_map(|link| &self.counts.calls[link]);
        let calling = Vec::from_iter(calls.copied().filter(|&module| !modules[module].id.is_device_runtime()));
        let samples = map_in_order(&calling, |&module| modules[module].sample());
        let mut taken = HashSet::new();
        let mut all = Vec::new();
        for (&module, sample) in calling.iter().zip(samples) {
            let own = sample.map_or_else(|| self.kernels_of_opaque(module, &mut taken), |code| kernels(code).collect());
            all.extend(own.into_iter().map(|kernel| {
                let user = modules[module].binary;
                let bound =
                    (kernel.linkage == Linkage::Exported).then(|| self.symbols.bind(self.order, user, &kernel.name));
                Kernel { module, name: &kernel.name, stub: bound.flatten().unwrap_or(user) }
            }));
        }
        all
    }

    /// The kernels of its link that its file's host code names. The first such module there gets them all.
    fn kernels_of_opaque(
        &self,
        module: usize,
        taken: &mut HashSet<(usize, &'s crate::Place)>,
    ) -> Vec<&'s DeviceSymbol> {
        let unit = self.binaries.modules[module].unit;
        let mut find = || {
            let (link, _) = self.counts.called[module].filter(|&(link, _)| taken.insert((link, &unit.place)))?;
            let (linked, named) =
                (self.binaries.links[link].code.as_ref()?.sample()?, cuda::host_strings(&unit.elf().ok()??));
            Some(kernels(linked).filter(|kernel| named.contains(&kernel.name[..])).collect())
        };
        find().unwrap_or_default()
    }

    /// By module, what ails all its kernels on any GPU.
    fn module_causes(&self, driver: Option<CudaVersion>) -> Vec<Option<Cause>> {
        let in_doubt = Vec::from_iter((0..self.binaries.links.len()).map(|link| self.is_in_doubt(link)));
        let cause = |module: usize| {
            let (link, _) = self.counts.called[module].filter(|&(link, _)| !in_doubt[link])?;
            let own = &self.binaries.modules[module];
            let is_old = |driver: CudaVersion| {
                let runtime_major = self.runtimes[own.binary].as_ref()?.major(own.code.as_ref())?;
                (runtime_major > driver.major).then_some(Cause::OldDriver { link, runtime_major, driver })
            };
            match () {
                _ if !self.counts.is_registered(link) => Some(Cause::Unregistered(link)),
                _ if !self.counts.is_counted(module) => Some(Cause::Surplus(link)),
                _ => driver.and_then(is_old),
            }
        };
        (0..self.binaries.modules.len()).map(cause).collect()
    }

    fn mix_cause(&self, user: usize, module: usize) -> Option<Cause> {
        let (link, _) = self.counts.called[module].filter(|_| self.counts.is_counted(module))?;
        Some(Cause::Mix { link, user, mix: self.mix(user, module, link)? })
    }

    /// `causes` are those of each kernel's own registration.
    fn failures<'k>(&self, all: &'k [Kernel<'s>], causes: &[Option<Cause>]) -> Vec<(&'k Kernel<'s>, Cause, Harm)> {
        let module = |kernel: &Kernel| &self.binaries.modules[kernel.module];
        let runtime = |binary: usize| self.runtimes[binary].as_ref();
        let is_foreign = |kernel: &Kernel| {
            let pair = runtime(module(kernel).binary).zip(runtime(kernel.stub));
            pair.is_some_and(|(own, of_stub)| own != of_stub)
        };
        let mut registered = HashMap::new();
        for (kernel, cause) in all.iter().zip(causes) {
            if matches!(cause, None | Some(Cause::Image { .. })) {
                registered.entry((kernel.stub, kernel.name)).or_insert(cause);
            }
        }
        let first_registered =
            |kernel: &Kernel<'s>| registered.get(&(kernel.stub, kernel.name)).filter(|_| !is_foreign(kernel));
        let launches = |kernel: &Kernel<'s>| first_registered(kernel).is_some_and(|cause| cause.is_none());
        let launching: HashSet<_> =
            all.iter().filter(|kernel| launches(kernel)).map(|kernel| (&module(kernel).id, kernel.name)).collect();

        let failure = |(kernel, cause): (&'k Kernel<'s>, &Option<Cause>)| {
            let own = module(kernel);
            let cause = first_registered(kernel).map_or(cause, |first| first).clone();
            let cause = cause.unwrap_or(Cause::ForeignStub { user: own.binary, owner: kernel.stub });
            let harm = match cause {
                Cause::Surplus(_) | Cause::Mix { .. } | Cause::ForeignStub { .. } if self.has_twin(kernel.module) => {
                    Harm::FromSomeCopies
                }
                // The compiler may have put the stub's code in the caller.
                Cause::ForeignStub { .. } => Harm::Possible,
                _ if launching.contains(&(&own.id, kernel.name)) => Harm::FromSomeCopies,
                _ => Harm::Certain,
            };
            (kernel, cause, harm)
        };
        all.iter().zip(causes).filter(|(kernel, _)| !launches(kernel)).map(failure).collect()
    }

    fn has_twin(&self, module: usize) -> bool {
        self.binaries.hosts_of(&self.binaries.modules[module].id).nth(1).is_some()
    }

    fn add_overflows(&self, all: &[Kernel<'s>], groups: &mut Groups<'s>) {
        let key = |link| {
            let overflows = self.counts.surplus(link) >= SURPLUS_THAT_OVERFLOWS && !self.is_in_doubt(link);
            overflows.then_some((Cause::Overflow(link), Harm::Possible))
        };
        let keys = Vec::from_iter((0..self.binaries.links.len()).map(key));
        groups.extend(keys.iter().flatten().map(|key| (key.clone(), Victims::default())));
        for kernel in all {
            if let Some(key) = self.counts.called[kernel.module].and_then(|(link, _)| keys[link].as_ref()) {
                groups[key].by_module.entry(kernel.module).or_default().insert(kernel.name);
            }
        }
    }

    /// Mixes that happen to work, and causes that no kernel suffers from but that keep host code from a variable.
    fn add_lesser_harm(&self, all: &[Kernel<'s>], of_modules: &[Option<Cause>], groups: &mut Groups<'s>) {
        let known: HashSet<_> = groups.keys().map(|(cause, _)| cause.clone()).collect();
        for kernel in all.iter().filter(|kernel| !self.has_twin(kernel.module)) {
            if let Some(cause) = self.mix_cause(kernel.stub, kernel.module).filter(Cause::is_harmless) {
                groups
                    .entry((cause, Harm::Possible))
                    .or_default()
                    .by_module
                    .entry(kernel.module)
                    .or_default()
                    .insert(kernel.name);
            }
        }
        for (position, (module, cause)) in self.binaries.modules.iter().zip(of_modules).enumerate() {
            let is_new =
                |cause: &Cause| matches!(cause, Cause::Unregistered(_) | Cause::Mix { .. }) && !known.contains(cause);
            let of_mix = || self.mix_cause(module.binary, position).filter(|_| !self.has_twin(position));
            if let Some(cause) =
                cause.clone().or_else(of_mix).filter(|cause| is_new(cause) && !module.id.is_device_runtime())
                && module.sample().is_none_or(|code| code.symbols.iter().any(is_state))
            {
                groups.entry((cause, Harm::Possible)).or_default().by_module.entry(position).or_default();
            }
        }
    }

    fn trouble(&self, cause: Cause, harm: Harm, victims: Victims, seeks_remedies: bool) -> Trouble {
        let binaries = self.binaries;
        let path = |binary: usize| binaries.paths[binary].to_owned();
        let place = |link: usize| binaries.links[link].unit.place.clone();
        let runtime = |binary: usize| self.runtimes[binary].as_ref().map_or(Runtime::Static, RuntimeCopy::describe);
        let mut remedies = Vec::new();
        if let Cause::Unregistered(link) | Cause::Surplus(link) | Cause::Overflow(link) = cause
            && seeks_remedies
        {
            remedies = self.remedies(link);
        }
        let fault = match cause {
            Cause::Unregistered(link) => {
                LaunchFault::Unregistered { link: binaries.link_name(link), absent: self.absences(link) }
            }
            Cause::Surplus(link) => LaunchFault::Surplus(self.repeats(link)),
            Cause::Overflow(link) => LaunchFault::Overflow(self.repeats(link)),
            Cause::Mix { link, user, mix } => LaunchFault::RuntimeMix {
                link: binaries.link_name(link),
                of_link: runtime(binaries.links[link].binary),
                user: path(user),
                of_user: runtime(user),
                mix,
            },
            Cause::ForeignStub { user, owner } => LaunchFault::ForeignStub { user: path(user), owner: path(owner) },
            Cause::Image { link, fault } => LaunchFault::Image {
                place: place(link),
                is_link: true,
                gpus: victims.gpus.into_iter().collect(),
                fault,
            },
            Cause::OldDriver { link, runtime_major, driver } => {
                LaunchFault::OldDriver { place: place(link), runtime_major, driver }
            }
        };
        let affected = victims.by_module.into_iter().map(|(module, kernels)| self.affected(module, kernels));
        Trouble { fault, harm, affected: affected.collect(), remedies }
    }

    pub(super) fn affected<'n>(&self, module: usize, kernels: impl IntoIterator<Item = &'n BString>) -> Affected {
        let module = &self.binaries.modules[module];
        let kernels = Vec::from_iter(kernels.into_iter().map(|name| Symbol::new(name)));
        let is_their_module = kernels.is_empty() || module.sample().is_some();
        Affected { module: is_their_module.then(|| module.id.clone()), place: module.unit.place.clone(), kernels }
    }
}

impl Cause {
    fn is_harmless(&self) -> bool {
        matches!(self, Self::Mix { mix: Mix::Works, .. })
    }
}

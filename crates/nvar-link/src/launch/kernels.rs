//! The fate of each kernel.
//!
//! Host code launches a kernel by the address of its stub. The loader may bind that to another binary's copy, so a
//! kernel fares as the first that was registered under that address, with the runtime that the stub uses.

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_formats::cuda::{self, CudaVersion, DeviceSymbol, Linkage};
use nvar_gpu::compat::{is_state, kernels};
use nvar_gpu::{Certainty, Hardware, Launch};
use nvar_input::{Location, map_in_order};

use super::problems::{Cause, Groups, Victims};
use super::process::ProcessState;

/// A device link's tables have room for one call too many.
const SURPLUS_THAT_OVERFLOWS: usize = 2;

/// One module's copy of a kernel.
struct Kernel<'s> {
    module: usize,
    name: &'s BString,
    /// The binary whose stub it launches through.
    stub: usize,
}

impl<'s> ProcessState<'s, '_> {
    pub(super) fn judge_kernels(&self, hardware: Option<&Hardware>, launch: &mut Launch) {
        let driver = hardware.and_then(|hardware| hardware.driver);
        let gpus = match hardware.map(|hardware| &hardware.gpus[..]) {
            None | Some([]) => vec![None],
            Some(named) => named.iter().copied().map(Some).collect(),
        };
        let is_sound = (0..self.binaries.links.len()).all(|link| self.counts.is_sound(link));
        let users = self.counts.calls.iter().flatten().map(|&module| self.binaries.modules[module].binary);
        let users = users.chain(self.binaries.links.iter().map(|link| link.binary));
        let runtimes: HashSet<_> = users.filter_map(|binary| self.runtimes[binary].as_ref()).collect();
        // Most processes are in order, and their modules need not be decoded for this.
        if is_sound && runtimes.len() < 2 && gpus == [None] && driver.is_none() {
            return;
        }

        let all = self.all_kernels();
        let mut groups = Groups::new();
        self.add_overflows(&all, &mut groups);
        let of_modules = self.module_causes(driver);
        let with_kernels: HashSet<_> =
            all.iter().filter_map(|kernel| Some(self.counts.called[kernel.module]?.0)).collect();
        for gpu in gpus {
            gpu.inspect(|&gpu| self.binaries.decode_links_for(gpu, driver));
            let fit = |link| Some((link, self.fit(link, gpu?, driver)));
            let fits: HashMap<_, _> = self.counts.registered().filter_map(fit).collect();
            launch.unknowns.extend(self.counts.registered().filter_map(|link| fits.get(&link)?.unknown.clone()));
            // A link of variables and device functions alone stops no launch, but host code cannot reach its variables.
            for link in self.counts.registered() {
                if let Some(fit) = fits.get(&link).filter(|fit| fit.has_pruned_kernels || !with_kernels.contains(&link))
                    && let Some(error) = fit.error.clone()
                {
                    let certainty = if fit.has_pruned_kernels { Certainty::Certain } else { Certainty::Possible };
                    groups.entry((Cause::Image { link, error }, certainty)).or_default().gpus.extend(gpu);
                }
            }
            let cause = |kernel: &Kernel| {
                let (link, _) = self.counts.called[kernel.module]?;
                let of_image = || Some(Cause::Image { link, error: fits.get(&link)?.error_for(kernel.name)? });
                let of_mix = || self.mix_cause(kernel.stub, kernel.module).filter(|cause| !cause.is_harmless());
                of_modules[kernel.module].clone().or_else(of_mix).or_else(of_image)
            };
            for (kernel, cause, certainty) in self.failures(&all, &Vec::from_iter(all.iter().map(cause))) {
                let victims = groups.entry((cause, certainty)).or_default();
                victims.add(kernel.module, Some(kernel.name));
                victims.gpus.extend(gpu);
            }
        }
        self.add_lesser_certainty(&all, &of_modules, &mut groups);
        launch.problems.extend(self.problems(groups));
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
    fn kernels_of_opaque(&self, module: usize, taken: &mut HashSet<(usize, &'s Location)>) -> Vec<&'s DeviceSymbol> {
        let unit = self.binaries.modules[module].unit;
        let mut find = || {
            let (link, _) = self.counts.called[module].filter(|&(link, _)| taken.insert((link, &unit.location)))?;
            let (linked, named) =
                (self.binaries.links[link].code.as_ref()?.sample()?, cuda::host_strings(&unit.elf().ok()??));
            Some(kernels(linked).filter(|kernel| named.contains(&kernel.name[..])).collect())
        };
        find().unwrap_or_default()
    }

    /// By module, what ails all its kernels on any GPU.
    fn module_causes(&self, driver: Option<CudaVersion>) -> Vec<Option<Cause>> {
        let in_unknown = Vec::from_iter((0..self.binaries.links.len()).map(|link| self.is_in_unknown(link)));
        let cause = |module: usize| {
            let (link, _) = self.counts.called[module].filter(|&(link, _)| !in_unknown[link])?;
            let own = &self.binaries.modules[module];
            let is_old = |driver: CudaVersion| {
                let runtime_major = self.runtime_major(own.binary, own.code.as_ref())?;
                (runtime_major > driver.major).then_some(Cause::OldDriver { link, runtime_major, driver })
            };
            match (self.counts.is_registered(link), self.counts.is_counted(module)) {
                (false, _) => Some(Cause::Unregistered(link)),
                (true, false) => Some(Cause::Surplus(link)),
                (true, true) => driver.and_then(is_old),
            }
        };
        (0..self.binaries.modules.len()).map(cause).collect()
    }

    fn mix_cause(&self, user: usize, module: usize) -> Option<Cause> {
        let (link, _) = self.counts.called[module].filter(|_| self.counts.is_counted(module))?;
        Some(Cause::Mix { link, user, mix: self.mix(user, module, link)? })
    }

    /// `causes` are those of each kernel's own registration.
    fn failures<'k>(&self, all: &'k [Kernel<'s>], causes: &[Option<Cause>]) -> Vec<(&'k Kernel<'s>, Cause, Certainty)> {
        let module = |kernel: &Kernel| &self.binaries.modules[kernel.module];
        let runtime = |binary: usize| self.runtimes[binary].as_ref();
        let is_foreign = |kernel: &Kernel| {
            let pair = runtime(module(kernel).binary).zip(runtime(kernel.stub));
            pair.is_some_and(|(own, of_stub)| own != of_stub)
        };
        let mut registered = HashMap::new();
        for (kernel, cause) in all.iter().zip(causes) {
            let is_heard = !is_foreign(kernel) || !self.keeps_own_kernels(kernel.module);
            if is_heard && matches!(cause, None | Some(Cause::Image { .. })) {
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
            let certainty = match cause {
                Cause::Surplus(_) | Cause::Mix { .. } | Cause::ForeignStub { .. } if self.has_twin(kernel.module) => {
                    Certainty::FromSomeCopies
                }
                // The compiler may have put the stub's code in the caller.
                Cause::ForeignStub { .. } => Certainty::Possible,
                _ if launching.contains(&(&own.id, kernel.name)) => Certainty::FromSomeCopies,
                _ => Certainty::Certain,
            };
            (kernel, cause, certainty)
        };
        all.iter().zip(causes).filter(|(kernel, _)| !launches(kernel)).map(failure).collect()
    }

    fn has_twin(&self, module: usize) -> bool {
        self.binaries.hosts_of(&self.binaries.modules[module].id).nth(1).is_some()
    }

    fn add_overflows(&self, all: &[Kernel<'s>], groups: &mut Groups<'s>) {
        let key = |link| {
            let overflows = self.counts.surplus(link) >= SURPLUS_THAT_OVERFLOWS && !self.is_in_unknown(link);
            overflows.then_some((Cause::Overflow(link), Certainty::Possible))
        };
        let keys = Vec::from_iter((0..self.binaries.links.len()).map(key));
        groups.extend(keys.iter().flatten().map(|key| (key.clone(), Victims::default())));
        for kernel in all {
            if let Some(key) = self.counts.called[kernel.module].and_then(|(link, _)| keys[link].as_ref()) {
                groups[key].add(kernel.module, Some(kernel.name));
            }
        }
    }

    /// Mixes that happen to work, and causes that no kernel suffers from but that keep host code from a variable.
    fn add_lesser_certainty(&self, all: &[Kernel<'s>], of_modules: &[Option<Cause>], groups: &mut Groups<'s>) {
        let known: HashSet<_> = groups.keys().map(|(cause, _)| cause.clone()).collect();
        for kernel in all.iter().filter(|kernel| !self.has_twin(kernel.module)) {
            if let Some(cause) = self.mix_cause(kernel.stub, kernel.module).filter(Cause::is_harmless) {
                groups.entry((cause, Certainty::Possible)).or_default().add(kernel.module, Some(kernel.name));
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
                groups.entry((cause, Certainty::Possible)).or_default().add(position, None);
            }
        }
    }
}

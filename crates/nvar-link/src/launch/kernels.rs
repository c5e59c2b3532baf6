//! Decides whether each kernel of a device link launches, and groups the failing kernels by cause.
//!
//! Host code launches a kernel by the address of its stub. Another binary's copy of the stub may preempt it. A launch
//! then uses the runtime of that binary, and the first kernel that was registered under that address.

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use index_vec::IndexVec;
use nvar_formats::cuda::{self, CudaVersion, DeviceSymbol, Linkage, Target};
use nvar_formats::{IndexMap, IndexSet};
use nvar_gpu::compat::{BinaryId, Caller, DeviceLinkId, LinkSupport, ModuleCopyId, is_stateful_variable, kernels};
use nvar_gpu::{Certainty, Hardware, ImageError, Launch, LaunchError, LaunchFixes, LaunchProblem, MixOutcome};
use nvar_input::{Location, map_in_order};

use super::ProcessState;

/// A device link's tables have room for one extra call, and the second overflows them.
const MIN_EXTRA_CALLS_TO_OVERFLOW: usize = 2;
/// Only this many problems get fixes, since each trial of a fix replays all constructors.
const MAX_PROBLEMS_WITH_FIXES: usize = 20;

/// One module's copy of a kernel.
struct KernelCopy<'a> {
    module: ModuleCopyId,
    name: &'a BString,
    /// The binary to which the loader binds the kernel's stub.
    stub_binary: BinaryId,
}

/// Why kernels fail. Each variant is the key of one [`LaunchError`], which adds the details.
#[derive(Clone, PartialEq, Eq, Hash)]
enum FailureCause {
    Unregistered(DeviceLinkId),
    ExtraCalls(DeviceLinkId),
    Overflow(DeviceLinkId),
    RuntimeMix { link: DeviceLinkId, user: BinaryId, mix: MixOutcome },
    ForeignStub { user: BinaryId, owner: BinaryId },
    Image { link: DeviceLinkId, error: ImageError },
    OldDriver { link: DeviceLinkId, runtime_major: u32, driver: CudaVersion },
}

impl FailureCause {
    fn is_harmless(&self) -> bool {
        matches!(self, Self::RuntimeMix { mix: MixOutcome::Works, .. })
    }
}

/// The kernels that fail for one cause, and the named GPUs on which they do.
#[derive(Default)]
struct FailingKernels<'a> {
    by_module: IndexMap<ModuleCopyId, IndexSet<&'a BString>>,
    gpus: IndexSet<Target>,
}

impl<'a> FailingKernels<'a> {
    fn add(&mut self, kernel: &KernelCopy<'a>) {
        self.by_module.entry(kernel.module).or_default().insert(kernel.name);
    }
}

type Failures<'a> = IndexMap<(FailureCause, Certainty), FailingKernels<'a>>;
/// For each module, the cause that makes all its kernels fail on any GPU.
type ModuleCauses = IndexVec<ModuleCopyId, Option<FailureCause>>;

impl<'a> ProcessState<'a> {
    pub(super) fn check_kernels(&self, hardware: Option<&Hardware>, launch: &mut Launch) {
        let registrations = &self.registrations;
        let driver = hardware.and_then(|hardware| hardware.driver);
        let gpus = match hardware.map(|hardware| &hardware.gpus[..]) {
            None | Some([]) => vec![None],
            Some(named) => named.iter().copied().map(Some).collect(),
        };
        let counts_are_valid = self.binaries.links.indices().all(|link| registrations.has_valid_count(link));
        let users = registrations.callers.iter().flatten().map(|&module| self.binaries.modules[module].binary);
        let users = users.chain(self.binaries.links.iter().map(|link| link.binary));
        let runtimes: HashSet<_> = users.filter_map(|binary| self.runtimes[binary].as_ref()).collect();
        // In most processes no kernel can fail, and decoding their modules would be wasted.
        if counts_are_valid && runtimes.len() < 2 && gpus == [None] && driver.is_none() {
            return;
        }

        let all = self.all_kernels();
        let mut failures = Failures::default();
        self.add_overflows(&all, &mut failures);
        let module_causes = self.module_causes(driver);
        let links_with_kernels: HashSet<_> =
            all.iter().filter_map(|kernel| registrations.link_called_by(kernel.module)).collect();
        for gpu in gpus {
            let mut supports = IndexMap::default();
            if let Some(gpu) = gpu {
                self.binaries.decode_links_for(gpu, driver);
                supports
                    .extend(registrations.registered.iter().map(|&link| (link, self.link_support(link, gpu, driver))));
            }
            for (&link, support) in &supports {
                launch.unknowns.extend(support.unknown.clone());
                // These errors have no kernel in `all` to be reported with. A device link without kernels fails no
                // launch, but host code cannot access its variables.
                if (support.has_pruned_kernels || !links_with_kernels.contains(&link))
                    && let Some(error) = support.error.clone()
                {
                    let certainty = if support.has_pruned_kernels { Certainty::Certain } else { Certainty::Possible };
                    failures.entry((FailureCause::Image { link, error }, certainty)).or_default().gpus.extend(gpu);
                }
            }
            let cause = |kernel: &KernelCopy| {
                let link = registrations.link_called_by(kernel.module)?;
                let by_mix = || self.mix_cause(kernel.stub_binary, kernel.module).filter(|cause| !cause.is_harmless());
                let by_image =
                    || Some(FailureCause::Image { link, error: supports.get(&link)?.error_for(kernel.name)? });
                module_causes[kernel.module].clone().or_else(by_mix).or_else(by_image)
            };
            self.add_failed_launches(&all, &Vec::from_iter(all.iter().map(cause)), gpu, &mut failures);
        }
        self.add_warnings(&all, &module_causes, &mut failures);
        for (number, ((cause, certainty), failing)) in failures.into_iter().enumerate() {
            launch.problems.push(self.problem(cause, certainty, failing, number < MAX_PROBLEMS_WITH_FIXES));
        }
    }

    /// Tells whether a registered device link has code for a GPU.
    pub(super) fn link_support(&self, link: DeviceLinkId, gpu: Target, driver: Option<CudaVersion>) -> LinkSupport<'a> {
        let binaries = self.binaries;
        let callers = self.callers_of(link).map(|own| {
            let wrapped = self.wrapped_copy(link, &own.id).map_or(own, |copy| &binaries.modules[copy]);
            Caller { id: &own.id, unit: own.unit, code: own.code.as_ref(), wrapped_code: wrapped.code.as_ref() }
        });
        binaries.links[link].support(&Vec::from_iter(callers), gpu, driver)
    }

    /// Returns the kernels of all modules that call a device link, in the order in which they are registered.
    fn all_kernels(&self) -> Vec<KernelCopy<'a>> {
        let (modules, registrations) = (&self.binaries.modules, &self.registrations);
        let unregistered = self.binaries.links.indices().filter(|&link| !registrations.is_registered(link));
        let links = registrations.registered.iter().copied().chain(unregistered);
        let callers = links.flat_map(|link| &registrations.callers[link]).copied();
        let callers = Vec::from_iter(callers.filter(|&module| !modules[module].id.is_device_runtime()));
        let samples = map_in_order(&callers, |&module| modules[module].sample());
        let mut seen = HashSet::new();
        let mut all = Vec::new();
        for (&module, sample) in callers.iter().zip(samples) {
            let user = modules[module].binary;
            let own = match sample {
                Some(code) => kernels(code).collect(),
                None => self.kernels_of_opaque_module(module, &mut seen).unwrap_or_default(),
            };
            for DeviceSymbol { name, linkage, .. } in own {
                let bound =
                    if *linkage == Linkage::Exported { self.bindings.bind(self.order, user, name) } else { None };
                all.push(KernelCopy { module, name, stub_binary: bound.unwrap_or(user) });
            }
        }
        all
    }

    /// Finds the kernels of a module whose code cannot be read, such as LTO code: those of its device link that the
    /// host code of its file names. The first such module of the file gets them all, which `seen` records.
    fn kernels_of_opaque_module(
        &self,
        module: ModuleCopyId,
        seen: &mut HashSet<(DeviceLinkId, &'a Location)>,
    ) -> Option<Vec<&'a DeviceSymbol>> {
        let unit = self.binaries.modules[module].unit;
        let link = self.registrations.link_called_by(module)?;
        if !seen.insert((link, &unit.location)) {
            return None;
        }
        let linked = self.binaries.links[link].code.as_ref()?.sample()?;
        let named = cuda::host_strings(&unit.elf().ok()??);
        Some(kernels(linked).filter(|kernel| named.contains(&kernel.name[..])).collect())
    }

    fn module_causes(&self, driver: Option<CudaVersion>) -> ModuleCauses {
        let is_uncertain: IndexVec<DeviceLinkId, bool> =
            self.binaries.links.indices().map(|link| self.has_uncertain_count(link)).collect();
        let cause = |module: ModuleCopyId| {
            let link = self.registrations.link_called_by(module).filter(|&link| !is_uncertain[link])?;
            if !self.registrations.is_registered(link) {
                return Some(FailureCause::Unregistered(link));
            }
            if !self.registrations.has_registered_kernels(module) {
                return Some(FailureCause::ExtraCalls(link));
            }
            let (driver, own) = (driver?, &self.binaries.modules[module]);
            let runtime_major = self.runtime_major(own.binary, own.code.as_ref())?;
            (runtime_major > driver.major).then_some(FailureCause::OldDriver { link, runtime_major, driver })
        };
        self.binaries.modules.indices().map(cause).collect()
    }

    fn mix_cause(&self, user: BinaryId, module: ModuleCopyId) -> Option<FailureCause> {
        if !self.registrations.has_registered_kernels(module) {
            return None;
        }
        let link = self.registrations.link_called_by(module)?;
        Some(FailureCause::RuntimeMix { link, user, mix: self.runtime_mix(user, module, link)? })
    }

    /// Adds the kernels whose launch fails once the preemption of stubs is accounted for. `causes` tells for each of
    /// `all` what is wrong with its own registration.
    fn add_failed_launches(
        &self,
        all: &[KernelCopy<'a>],
        causes: &[Option<FailureCause>],
        gpu: Option<Target>,
        failures: &mut Failures<'a>,
    ) {
        let module = |kernel: &KernelCopy| &self.binaries.modules[kernel.module];
        let runtime = |binary: BinaryId| self.runtimes[binary].as_ref();
        let has_foreign_stub = |kernel: &KernelCopy| {
            runtime(module(kernel).binary).zip(runtime(kernel.stub_binary)).is_some_and(|(own, other)| own != other)
        };
        let mut by_stub = HashMap::new();
        for (kernel, cause) in all.iter().zip(causes) {
            let stub_runtime_sees_it = !has_foreign_stub(kernel) || !self.registers_with_own_runtime(kernel.module);
            if stub_runtime_sees_it && matches!(cause, None | Some(FailureCause::Image { .. })) {
                by_stub.entry((kernel.stub_binary, kernel.name)).or_insert(cause);
            }
        }
        let first_registered = |kernel: &KernelCopy<'a>| {
            if has_foreign_stub(kernel) { None } else { by_stub.get(&(kernel.stub_binary, kernel.name)).copied() }
        };
        let launches = |kernel: &KernelCopy<'a>| first_registered(kernel).is_some_and(Option::is_none);
        let launching: HashSet<_> =
            all.iter().filter(|kernel| launches(kernel)).map(|kernel| (&module(kernel).id, kernel.name)).collect();

        for (kernel, cause) in all.iter().zip(causes).filter(|(kernel, _)| !launches(kernel)) {
            let own = module(kernel);
            let cause = first_registered(kernel).unwrap_or(cause).clone();
            let cause = cause.unwrap_or(FailureCause::ForeignStub { user: own.binary, owner: kernel.stub_binary });
            let certainty = match cause {
                FailureCause::ExtraCalls(_) | FailureCause::RuntimeMix { .. } | FailureCause::ForeignStub { .. }
                    if self.binaries.has_several_host_copies(&own.id) =>
                {
                    Certainty::FromSomeCopies
                }
                // The compiler may have inlined the stub into its caller.
                FailureCause::ForeignStub { .. } => Certainty::Possible,
                _ if launching.contains(&(&own.id, kernel.name)) => Certainty::FromSomeCopies,
                _ => Certainty::Certain,
            };
            let failing = failures.entry((cause, certainty)).or_default();
            failing.add(kernel);
            failing.gpus.extend(gpu);
        }
    }

    /// Adds the device links whose tables overflow, each with the kernels of all its callers.
    fn add_overflows(&self, all: &[KernelCopy<'a>], failures: &mut Failures<'a>) {
        let key = |link| (FailureCause::Overflow(link), Certainty::Possible);
        for link in self.binaries.links.indices() {
            if self.registrations.extra_calls(link) >= MIN_EXTRA_CALLS_TO_OVERFLOW && !self.has_uncertain_count(link) {
                failures.insert(key(link), FailingKernels::default());
            }
        }
        for kernel in all {
            if let Some(link) = self.registrations.link_called_by(kernel.module)
                && let Some(failing) = failures.get_mut(&key(link))
            {
                failing.add(kernel);
            }
        }
    }

    /// Adds the runtime mixes that happen to work, the causes that affect no kernel but keep host code from accessing a
    /// device variable, and the device links without kernels that wait for a module which is not loaded.
    fn add_warnings(&self, all: &[KernelCopy<'a>], module_causes: &ModuleCauses, failures: &mut Failures<'a>) {
        let reported: HashSet<_> = failures.keys().map(|(cause, _)| cause.clone()).collect();
        let mix_of_only_copy = |user, module: ModuleCopyId| {
            let has_copies = self.binaries.has_several_host_copies(&self.binaries.modules[module].id);
            if has_copies { None } else { self.mix_cause(user, module) }
        };
        for kernel in all {
            if let Some(cause) = mix_of_only_copy(kernel.stub_binary, kernel.module).filter(FailureCause::is_harmless) {
                failures.entry((cause, Certainty::Possible)).or_default().add(kernel);
            }
        }
        for (module, own) in self.binaries.modules.iter_enumerated() {
            if let Some(cause) = module_causes[module].clone().or_else(|| mix_of_only_copy(own.binary, module))
                && matches!(cause, FailureCause::Unregistered(_) | FailureCause::RuntimeMix { .. })
                && !reported.contains(&cause)
                && !own.id.is_device_runtime()
                && own.sample().is_none_or(|code| code.symbols.iter().any(is_stateful_variable))
            {
                failures.entry((cause, Certainty::Possible)).or_default().by_module.entry(module).or_default();
            }
        }
        // Such a device link may be stale, and take the calls that another one needs.
        for cause in module_causes.iter().flatten().filter(|&cause| !reported.contains(cause)).collect::<IndexSet<_>>()
        {
            if let &FailureCause::Unregistered(link) = cause
                && self.binaries.links[link].ids.iter().any(|id| self.binaries.host_copies(id).next().is_none())
            {
                failures.entry((cause.clone(), Certainty::Possible)).or_default();
            }
        }
    }

    fn problem(
        &self,
        cause: FailureCause,
        certainty: Certainty,
        failing: FailingKernels,
        wants_fixes: bool,
    ) -> LaunchProblem {
        let binaries = self.binaries;
        let location = |link: DeviceLinkId| binaries.links[link].unit.location.clone();
        let fixes = match cause {
            FailureCause::Unregistered(link) | FailureCause::ExtraCalls(link) | FailureCause::Overflow(link)
                if wants_fixes =>
            {
                self.fixes(link)
            }
            _ => LaunchFixes::default(),
        };
        let error = match cause {
            FailureCause::Unregistered(link) => LaunchError::Unregistered {
                link: binaries.link_name(link),
                modules: binaries.links[link].ids.iter().cloned().collect(),
                missing_calls: self.missing_calls(link),
            },
            FailureCause::ExtraCalls(link) => LaunchError::ExtraCalls(self.duplicate_calls(link)),
            FailureCause::Overflow(link) => LaunchError::Overflow(self.duplicate_calls(link)),
            FailureCause::RuntimeMix { link, user, mix } => LaunchError::RuntimeMix {
                link: binaries.link_name(link),
                of_link: self.runtime_of(binaries.links[link].binary),
                user: binaries.path(user),
                of_user: self.runtime_of(user),
                mix,
            },
            FailureCause::ForeignStub { user, owner } => {
                LaunchError::ForeignStub { user: binaries.path(user), owner: binaries.path(owner) }
            }
            FailureCause::Image { link, error } => {
                let gpus = failing.gpus.into_iter().collect();
                LaunchError::Image { location: location(link), is_link: true, gpus, error }
            }
            FailureCause::OldDriver { link, runtime_major, driver } => {
                LaunchError::OldDriver { location: location(link), runtime_major, driver }
            }
        };
        let affected = failing.by_module.into_iter().map(|(module, names)| binaries.modules[module].affected(names));
        LaunchProblem { error, certainty, affected: affected.collect(), fixes, is_pruned: false, offload_kind: None }
    }
}

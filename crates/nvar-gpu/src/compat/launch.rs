//! The result of checking kernel launches: the errors, the kernels that each one affects, and the fixes.

use std::path::PathBuf;

use hashbrown::HashMap;
use nvar_formats::cuda::{CudaVersion, ModuleId, Target};
use nvar_formats::hip::TargetId;
use nvar_formats::{GpuTarget, IndexSet, OffloadKind, Platform};
use nvar_input::{Location, Symbol, UndefinedHostSymbol, Unknown};

use super::coverage::Coverage;
use crate::compat::file_code::HipRuntime;
use crate::models::FIRST_TO_READ_ZSTD;

/// The GPUs and the driver that the user named.
#[derive(Clone, Default)]
pub struct Hardware {
    pub gpus: Vec<Target>,
    pub amd_gpus: Vec<TargetId>,
    /// The CUDA version that the driver supports.
    pub driver: Option<CudaVersion>,
    /// Whether to list the GPUs that the code runs on, if none is named.
    pub wants_coverage: bool,
}

impl Hardware {
    pub fn with_gpus(gpus: &[GpuTarget]) -> Self {
        let gpus = IndexSet::from_iter(gpus);
        let amd_gpus = gpus.iter().filter_map(|gpu| gpu.hip()).collect();
        Self { gpus: gpus.iter().filter_map(|gpu| gpu.cuda()).collect(), amd_gpus, ..Self::default() }
    }

    pub fn all_gpus(&self) -> Vec<GpuTarget> {
        self.gpus.iter().map(|&gpu| gpu.into()).chain(self.amd_gpus.iter().map(|&gpu| gpu.into())).collect()
    }
}

/// What happens when a file or a process launches its kernels.
#[derive(Clone, Default)]
pub struct Launch {
    pub problems: Vec<LaunchProblem>,
    pub unknowns: IndexSet<Unknown>,
    /// The GPUs that the code runs on, if none was named.
    pub coverage: Option<Coverage>,
    /// The platforms that there is code for.
    pub platforms: IndexSet<Platform>,
    /// The libraries of a host link that have a module's host code, and that `--as-needed` drops.
    pub dropped_libraries: HashMap<ModuleId, PathBuf>,
}

impl Launch {
    /// Returns the `__fatbinwrap_<id>` symbol of each module whose host code is not loaded.
    pub fn missing_host_code(&self) -> impl Iterator<Item = &UndefinedHostSymbol> {
        self.missing_calls()
            .filter_map(|call| if let MissingCall::NoHostCode { wrapper, .. } = call { Some(wrapper) } else { None })
    }

    /// Adds a warning if all the code is for one vendor's GPUs, and all those that were named are the other's.
    pub fn warn_of_other_vendor(&mut self, hardware: &Hardware) {
        let (names_nvidia, names_amd) = (!hardware.gpus.is_empty(), !hardware.amd_gpus.is_empty());
        if let Some(&only) = self.platforms.first()
            && self.platforms.len() == 1
            && names_nvidia != names_amd
            && names_amd == (only == Platform::Cuda)
        {
            self.problems.push(LaunchProblem::new(LaunchError::OtherPlatform(only), Certainty::Possible, Vec::new()));
        }
    }

    /// Whether some kernel certainly has no code that this GPU can run, with any driver.
    pub fn lacks_code_for(&self, gpu: GpuTarget) -> bool {
        let mut certain = self.problems.iter().filter(|problem| problem.certainty == Certainty::Certain);
        certain.any(|problem| match &problem.error {
            LaunchError::Image { error: ImageError::TooNew { .. } | ImageError::Zstd { .. }, .. } => false,
            LaunchError::Image { gpus, .. } => gpu.cuda().is_some_and(|gpu| gpus.contains(&gpu)),
            LaunchError::Hip { gpus, .. } => gpu.hip().is_some_and(|gpu| gpus.contains(&gpu)),
            LaunchError::KernelsWithoutCode { .. } | LaunchError::HostPassOnly { .. } => true,
            _ => false,
        })
    }

    pub fn missing_calls(&self) -> impl Iterator<Item = &MissingCall> {
        self.problems.iter().flat_map(|problem| match &problem.error {
            LaunchError::Unregistered { missing_calls, .. } => &missing_calls[..],
            _ => &[],
        })
    }
}

/// One cause of failing launches.
#[derive(Clone)]
pub struct LaunchProblem {
    pub error: LaunchError,
    pub certainty: Certainty,
    pub affected: Vec<AffectedKernels>,
    pub fixes: LaunchFixes,
    /// Whether `nvar prune` has removed the code that is missing.
    pub is_pruned: bool,
    /// The kind of the code that lacks an image, if clang or GCC has linked it.
    pub offload_kind: Option<OffloadKind>,
}

impl LaunchProblem {
    /// Creates a problem for some kernels of one file, whose modules have no ids.
    pub fn of_kernels(error: LaunchError, certainty: Certainty, location: &Location, kernels: Vec<Symbol>) -> Self {
        let affected =
            (!kernels.is_empty()).then(|| AffectedKernels { module: None, location: location.clone(), kernels });
        Self::new(error, certainty, Vec::from_iter(affected))
    }

    pub fn new(error: LaunchError, certainty: Certainty, affected: Vec<AffectedKernels>) -> Self {
        Self { error, certainty, affected, fixes: LaunchFixes::default(), is_pruned: false, offload_kind: None }
    }
}

/// The alternative fixes for a device link that receives the wrong number of registration calls.
#[derive(Clone, Default)]
pub struct LaunchFixes {
    pub choices: Vec<LaunchFix>,
    /// With any of the fixes, these binaries must also switch to the shared runtime.
    pub with_static_runtime: Vec<PathBuf>,
}

/// How sure it is that a launch fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Certainty {
    Certain,
    /// Only launches from some of the copies of a kernel's host code fail, and the files do not tell which is run.
    FromSomeCopies,
    /// The failure depends on what the program does, or on the layout of memory.
    Possible,
}

/// Kernels, with the module and the file that have them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AffectedKernels {
    /// The module id. Non-RDC code has none, and LTO code does not show which module has a kernel.
    pub module: Option<ModuleId>,
    pub location: Location,
    pub kernels: Vec<Symbol>,
}

/// Identifies a device link in a report.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LinkName {
    /// The binary, or the object of a host link, that contains the device link.
    pub location: Location,
    pub binary: PathBuf,
}

/// Why kernels fail to launch, or compute wrong results.
#[derive(Clone)]
pub enum LaunchError {
    /// Too few modules call this device link.
    Unregistered {
        link: LinkName,
        /// All the modules that it covers.
        modules: Vec<ModuleId>,
        missing_calls: Vec<MissingCall>,
    },
    /// Too many modules call a device link, which registers only the copies that call first.
    ExtraCalls(DuplicateCalls),
    /// So many modules call a device link that it writes past the end of its tables.
    Overflow(DuplicateCalls),
    /// Modules register their kernels with another copy of the runtime than their device link does.
    RuntimeMix {
        link: LinkName,
        of_link: Runtime,
        user: PathBuf,
        of_user: Runtime,
        mix: MixOutcome,
    },
    /// A launch is set up in one copy of the runtime, and the loader binds the kernel to a binary with another.
    ForeignStub {
        user: PathBuf,
        owner: PathBuf,
    },
    Image {
        location: Location,
        /// Whether the code is a device link rather than non-RDC code.
        is_link: bool,
        gpus: Vec<Target>,
        error: ImageError,
    },
    OldDriver {
        location: Location,
        runtime_major: u32,
        driver: CudaVersion,
    },
    /// A file's host code registers kernels that no image has, or if there are `gpus`, no image for those GPUs.
    KernelsWithoutCode {
        location: Location,
        kernels: Vec<Symbol>,
        gpus: Vec<GpuTarget>,
    },
    /// A file launches instances of kernel templates that nvcc's device pass did not make. Where the compiler has inlined a
    /// kernel's stub, only the caller has a name.
    HostPassOnly {
        location: Location,
        kernels: Vec<Symbol>,
        callers: Vec<Symbol>,
    },
    /// `--gc-sections` has discarded the table through which libgomp finds the regions of this file's device code.
    NoRegionTable(Location),
    /// These files have host code that launches kernels or regions of this kind, and no device link added their code.
    NeverLinked {
        locations: Vec<Location>,
        kind: OffloadKind,
    },
    Stale(StaleLink),
    VariableCopies {
        links: Vec<LinkName>,
        variables: Vec<Symbol>,
    },
    Hip {
        location: Location,
        gpus: Vec<TargetId>,
        error: HipError,
    },
    /// All the GPU code is of this platform, and all the GPUs that were named are of the other.
    OtherPlatform(Platform),
}

/// Why HIP code does not run on a GPU.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum HipError {
    /// The code objects are only for these targets.
    NoCode(Vec<TargetId>),
    /// This code object fits only if the GPU has a setting that was not named.
    NeedsSetting(TargetId),
    /// The code object that fits has no kernel: its link had no input for that target.
    NoKernels(TargetId),
    /// The runtime cannot read this version of the compressed bundle format.
    Compressed { version: u16, runtime: HipRuntime },
}

/// Copies of these modules in several binaries all call one device link.
#[derive(Clone)]
pub struct DuplicateCalls {
    pub link: LinkName,
    pub modules: Vec<ModuleId>,
    pub callers: Vec<PathBuf>,
}

/// Why a module does not call a device link that covers it.
#[derive(Clone)]
pub enum MissingCall {
    Diverted {
        module: ModuleId,
        to: LinkName,
        why: CallDiversion,
    },
    /// No constructor is loaded. `copy` has its device code alone.
    NoHostCode {
        module: ModuleId,
        wrapper: UndefinedHostSymbol,
        copy: Option<Location>,
    },
}

/// Why a module's registration call is bound to another device link.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum CallDiversion {
    /// The other link is earlier in the loader's order.
    ComesFirst,
    /// The other link is in the module's own binary, and the linker has bound the call to it.
    BoundLocally,
    /// The constructor ran before this link was loaded.
    TooEarly,
    /// This link's symbols are hidden from the module's binary.
    NotVisible,
}

/// A device link that was made from an older build of some modules.
#[derive(Clone)]
pub struct StaleLink {
    pub link: LinkName,
    /// The file with the old code, if the device link only passes that code on to the driver.
    pub copy: Option<Location>,
    pub target: Target,
    pub modules: Vec<ModuleId>,
    /// The files that have the new code of those modules.
    pub rebuilt: Vec<Location>,
    pub changed: Vec<Symbol>,
    /// The kernels that the link lacks.
    pub added: Vec<Symbol>,
}

/// Why CUDA code does not run on a GPU.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ImageError {
    /// The cubins are only for these targets, and there is no PTX that the GPU can use.
    NoCode {
        cubins: Vec<Target>,
    },
    /// The device link has code for the GPU, and nvlink found none for these modules.
    LeftOutByNvlink,
    /// The driver links the modules itself, and these have no code that it can use.
    LeftOutByDriver,
    /// The driver's link fails, since another module refers to this symbol of a `module` that is left out.
    Undefined {
        module: ModuleId,
        symbol: Symbol,
    },
    /// The driver's link fails, since two copies of the module registered.
    Duplicate(ModuleId),
    TooNew {
        needed: CudaVersion,
        driver: CudaVersion,
    },
    /// The image is compressed with zstd, which drivers read from `needed` on.
    Zstd {
        needed: CudaVersion,
        driver: CudaVersion,
    },
}

impl ImageError {
    /// Tells why a driver cannot load an image. `first_to_compile` is for one that the driver must compile or link.
    pub fn of_driver(
        driver: Option<CudaVersion>,
        is_zstd: bool,
        first_to_compile: Option<CudaVersion>,
    ) -> Option<Self> {
        let driver = driver?;
        match first_to_compile {
            Some(needed) if needed > driver => Some(Self::TooNew { needed, driver }),
            _ => (is_zstd && driver < FIRST_TO_READ_ZSTD).then_some(Self::Zstd { needed: FIRST_TO_READ_ZSTD, driver }),
        }
    }
}

/// The CUDA runtime that a binary uses.
#[derive(Clone, PartialEq, Eq)]
pub enum Runtime {
    /// Each binary that links the static runtime has a copy of its own.
    Static,
    Shared(PathBuf),
}

/// A change that gives a device link the right number of registration calls.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum LaunchFix {
    /// Put this library first in the link order of `user`.
    LinkFirst {
        library: PathBuf,
        user: PathBuf,
    },
    OpenFirst(PathBuf),
    /// Make the module symbols of these binaries local.
    Hide(Vec<PathBuf>),
    DropLink(Location),
    /// Replace `links` by one device link of these modules. Those of `repeated` must be in one binary only, and
    /// `has_hidden` says that some host would have to export its module symbols.
    FinalLink {
        modules: Vec<ModuleId>,
        links: Vec<Location>,
        hosts: Vec<PathBuf>,
        repeated: Vec<ModuleId>,
        has_hidden: bool,
    },
}

/// What a launch does if its fatbin was registered with another copy of the runtime.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum MixOutcome {
    Works,
    Fails,
    Hangs,
}

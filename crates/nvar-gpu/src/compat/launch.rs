//! What running the constructors showed.

use std::path::PathBuf;

use hashbrown::HashMap;
use indexmap::IndexSet;
use nvar_formats::cuda::{CudaVersion, ModuleId, Target};
use nvar_formats::hip::TargetId;
use nvar_formats::{GpuTarget, Platform};
use nvar_input::{Location, Symbol, UndefinedHostSymbol, Unknown};

use super::coverage::Coverage;
use super::hardware::Hardware;
use crate::compat::file_code::HipRuntime;
use crate::models::FIRST_TO_READ_ZSTD;

#[derive(Clone, Default)]
pub struct Launch {
    pub problems: Vec<LaunchProblem>,
    pub unknowns: IndexSet<Unknown>,
    /// If no GPU was named.
    pub coverage: Option<Coverage>,
    /// The platforms that there is code for.
    pub platforms: IndexSet<Platform>,
    /// The libraries of a host link that have a module's host code, and that `--as-needed` drops.
    pub dropped_hosts: HashMap<ModuleId, PathBuf>,
}

impl Launch {
    /// The `__fatbinwrap` of each module whose host code is not loaded.
    pub fn unhosted(&self) -> impl Iterator<Item = &UndefinedHostSymbol> {
        self.absences()
            .filter_map(|absence| if let Absence::NoHostCode { need, .. } = absence { Some(need) } else { None })
    }

    /// Adds a warning if all the code is for one vendor's GPUs, and all those that were named are the other's.
    pub fn warn_of_other_vendor(&mut self, hardware: &Hardware) {
        let (names_nvidia, names_amd) = (!hardware.gpus.is_empty(), !hardware.amd_gpus.is_empty());
        if let Some(&only) = self.platforms.first().filter(|_| self.platforms.len() == 1)
            && names_nvidia != names_amd
            && names_amd == (only == Platform::Cuda)
        {
            self.problems.push(LaunchProblem::new(LaunchError::OtherPlatform(only), Certainty::Possible, Vec::new()));
        }
    }

    pub fn absences(&self) -> impl Iterator<Item = &Absence> {
        self.problems.iter().flat_map(|problem| match &problem.error {
            LaunchError::Unregistered { absent, .. } => &absent[..],
            _ => &[],
        })
    }
}

#[derive(Clone)]
pub struct LaunchProblem {
    pub error: LaunchError,
    pub certainty: Certainty,
    pub affected: Vec<Affected>,
    pub fixes: LaunchFixes,
}

impl LaunchProblem {
    /// For kernels of one file, whose modules have no ids.
    pub fn of_kernels(error: LaunchError, certainty: Certainty, location: &Location, kernels: Vec<Symbol>) -> Self {
        let affected = (!kernels.is_empty()).then(|| Affected { module: None, location: location.clone(), kernels });
        Self::new(error, certainty, Vec::from_iter(affected))
    }

    pub fn new(error: LaunchError, certainty: Certainty, affected: Vec<Affected>) -> Self {
        Self { error, certainty, affected, fixes: LaunchFixes::default() }
    }
}

/// For a device link that gets the wrong calls.
#[derive(Clone, Default)]
pub struct LaunchFixes {
    pub choices: Vec<LaunchFix>,
    /// With any of them, these binaries must give up their static runtimes too.
    pub with_static_runtime: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Certainty {
    Certain,
    /// Only launches from some of the copies of a kernel's host code fail, and the files do not tell which is run.
    FromSomeCopies,
    /// It depends on what the program does, or on luck.
    Possible,
}

/// Kernels, with the module and the file that have them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Affected {
    /// Code that was compiled without `-dc` has none, and LTO code does not tell.
    pub module: Option<ModuleId>,
    pub location: Location,
    pub kernels: Vec<Symbol>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LinkName {
    /// A binary, or an object of a host link.
    pub location: Location,
    pub binary: PathBuf,
}

#[derive(Clone)]
pub enum LaunchError {
    /// Too few modules call this device link.
    Unregistered {
        link: LinkName,
        absent: Vec<Absence>,
    },
    /// It registers the copies that come first.
    Surplus(Repeats),
    /// So many call that it writes past its tables.
    Overflow(Repeats),
    /// Modules register their kernels with another copy of the runtime than their device link does.
    RuntimeMix {
        link: LinkName,
        of_link: Runtime,
        user: PathBuf,
        of_user: Runtime,
        mix: Mix,
    },
    /// A launch is set up in one copy of the runtime, and the loader binds the kernel to a binary with another.
    ForeignStub {
        user: PathBuf,
        owner: PathBuf,
    },
    Image {
        location: Location,
        /// Otherwise it is code that was compiled without `-dc`.
        is_link: bool,
        gpus: Vec<Target>,
        error: ImageError,
    },
    OldDriver {
        location: Location,
        runtime_major: u32,
        driver: CudaVersion,
    },
    /// Its host code registers kernels that none of its images holds, or if there are `gpus`, none of those for them.
    KernelsWithoutCode {
        location: Location,
        kernels: Vec<Symbol>,
        gpus: Vec<GpuTarget>,
    },
    /// It launches instances of kernel templates that nvcc's device pass did not make. Where the compiler has inlined a
    /// kernel's stub, only the caller has a name.
    HostPassOnly {
        location: Location,
        kernels: Vec<Symbol>,
        callers: Vec<Symbol>,
    },
    /// It has the table of kernels that clang's new offload driver writes, and no offloading link added their code.
    OffloadEntriesWithoutCode(Location),
    Stale(Stale),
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

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum HipError {
    /// The targets of the code objects that there are.
    NoCode(Vec<TargetId>),
    /// This code object fits only if the GPU has a setting that was not named.
    NeedsSetting(TargetId),
    /// The code object that fits has no kernel: its link had no input for that target.
    NoKernels(TargetId),
    /// It has relocatable code, and no HIP driver linked it.
    NeverLinked,
    /// The runtime cannot read this version of the compressed form.
    Compressed { version: u16, runtime: HipRuntime },
}

/// Copies of these modules in several binaries all call one device link.
#[derive(Clone)]
pub struct Repeats {
    pub link: LinkName,
    pub modules: Vec<ModuleId>,
    pub callers: Vec<PathBuf>,
}

/// Why a module does not call a device link that covers it.
#[derive(Clone)]
pub enum Absence {
    Diverted {
        module: ModuleId,
        to: LinkName,
        why: Diversion,
    },
    /// No constructor is loaded. `copy` has its device code alone.
    NoHostCode {
        module: ModuleId,
        need: UndefinedHostSymbol,
        copy: Option<Location>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Diversion {
    /// The other link is earlier in the loader's order.
    ComesFirst,
    /// The other is in the module's own binary, and the linker has tied the two.
    BoundLocally,
    /// The constructor ran before this link was loaded.
    TooEarly,
    /// This link's symbols are hidden from the module's binary.
    OutOfSight,
}

#[derive(Clone)]
pub struct Stale {
    pub link: LinkName,
    /// It has the old code, if the device link only passes that on to the driver.
    pub copy: Option<Location>,
    pub target: Target,
    pub modules: Vec<ModuleId>,
    /// The files with their new code.
    pub holders: Vec<Location>,
    pub changed: Vec<Symbol>,
    /// Kernels that the link lacks.
    pub added: Vec<Symbol>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ImageError {
    /// The targets of the cubins that there are. No PTX can stand in for them.
    NoCode {
        cubins: Vec<Target>,
    },
    /// The device link has code for the GPU, and nvlink found none for these modules.
    LeftOutByNvlink,
    /// The driver links the modules itself, and these have no code that it can use.
    LeftOutByDriver,
    /// Its link then fails, since another module needs this symbol of `module`.
    Undefined {
        module: ModuleId,
        symbol: Symbol,
    },
    /// Its link fails, since two copies of the module called.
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
    /// Tells why a driver cannot take an image. `first_to_compile` is for one that the driver must compile or link.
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

#[derive(Clone, PartialEq, Eq)]
pub enum Runtime {
    /// Each binary that links it has a copy of its own.
    Static,
    Shared(PathBuf),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum LaunchFix {
    /// Put this library ahead of all that `user` links.
    LinkFirst {
        library: PathBuf,
        user: PathBuf,
    },
    OpenFirst(PathBuf),
    /// Make the module symbols of these binaries local.
    Hide(Vec<PathBuf>),
    DropLink(Location),
    /// One device link of these modules in place of `links`. Those of `repeated` must be in one binary only, and
    /// `has_hidden` says that some host would have to export its module symbols.
    FinalLink {
        modules: Vec<ModuleId>,
        links: Vec<Location>,
        hosts: Vec<PathBuf>,
        repeated: Vec<ModuleId>,
        has_hidden: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mix {
    Works,
    Fails,
    Hangs,
}

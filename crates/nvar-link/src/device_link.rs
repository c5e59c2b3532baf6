//! What a simulated device link did.

use std::fmt;
use std::path::{Path, PathBuf};

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::{CudaVersion, DeviceSymbolKind, ModuleId, Prototype, Target};
use nvar_formats::hip::TargetId;
use nvar_formats::{GpuTarget, Machine, Platform};

use crate::HostDoubt;
use crate::hip_link::HostHalf;
use crate::{ArgumentId, Clang, DeviceNeed, InputError, Place, Reference, Rejection, Release, Symbol, Unreached};

/// Whose verdict is predicted.
#[derive(Clone, Copy)]
pub enum Toolchain {
    Cuda(Release),
    Hip(Clang),
}

impl Toolchain {
    pub fn platform(self) -> Platform {
        match self {
            Self::Cuda(_) => Platform::Cuda,
            Self::Hip(_) => Platform::Hip,
        }
    }

    /// Whether the command's own tool told its version, and the rules are known to suit that.
    pub fn is_trusted(self) -> bool {
        match self {
            Self::Cuda(release) => release.is_trusted(),
            Self::Hip(clang) => !clang.is_assumed,
        }
    }

    pub fn cuda(self) -> Option<Release> {
        if let Self::Cuda(release) = self { Some(release) } else { None }
    }
}

impl fmt::Display for Toolchain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(release) => write!(f, "CUDA {}", release.version),
            Self::Hip(clang) => write!(f, "clang {}", clang.version),
        }
    }
}

pub struct DeviceLink {
    pub toolchain: Toolchain,
    pub machine: Option<Machine>,
    /// The real targets, each with the argument that asks for it, unless it is the default.
    pub targets: Vec<(GpuTarget, Option<ArgumentId>)>,
    /// Where `-l` looks, in order.
    pub folders: Vec<PathBuf>,
    /// Those of them that the command names with `-L`.
    pub own_folders: Vec<PathBuf>,
    pub libraries: Vec<LibrarySearch>,
    /// In the linker's order, under each spelling.
    pub inputs: Vec<Input>,
    /// Each with the targets that it holds for, or none if it holds for any.
    pub faults: IndexMap<Fault, Vec<GpuTarget>>,
    pub undefined: Vec<DeviceNeed>,
    /// Those of them whose every use hangs on something that the optimiser may learn in the link.
    pub foldable: HashSet<Symbol>,
    /// Undefined too, and so likely to be optimised away that they are only a doubt.
    pub unsettled: Vec<DeviceNeed>,
    /// The first target that fails, where the driver goes no further.
    pub stops_at: Option<GpuTarget>,
    /// Why the code that needs an undefined function was not dropped, where no launch explains it.
    pub kept_because: HashMap<Symbol, Kept>,
    /// The targets for which the device runtime has no code.
    pub runtime_lacks: Vec<GpuTarget>,
    /// Some symbols are those of the code that was compiled beside an LTO image.
    pub has_lto: bool,
    pub lost: IndexMap<Lost, Vec<GpuTarget>>,
    /// The inputs whose device code a HIP driver does not see.
    pub unreached: IndexMap<Place, Unreached>,
    /// The modules of the host object that it writes, if it writes one.
    pub registered: Option<Vec<RegisteredModule>>,
    /// `None` if nvar cannot see them.
    pub(crate) toolkit_folders: Option<Vec<PathBuf>>,
    /// For the last target, which is the one whose list of modules counts.
    pub(crate) keeps_runtime: bool,
    /// The host link that a HIP driver goes on to.
    pub(crate) host_half: Option<Result<HostHalf, HostDoubt>>,
    pub doubts: IndexSet<Doubt>,
}

impl DeviceLink {
    pub(crate) fn new(toolchain: Toolchain, machine: Option<Machine>) -> Self {
        Self {
            toolchain,
            machine,
            targets: Vec::new(),
            folders: Vec::new(),
            own_folders: Vec::new(),
            libraries: Vec::new(),
            inputs: Vec::new(),
            faults: IndexMap::new(),
            undefined: Vec::new(),
            foldable: HashSet::new(),
            unsettled: Vec::new(),
            stops_at: None,
            kept_because: HashMap::new(),
            runtime_lacks: Vec::new(),
            has_lto: false,
            lost: IndexMap::new(),
            unreached: IndexMap::new(),
            registered: None,
            toolkit_folders: None,
            keeps_runtime: false,
            host_half: None,
            doubts: IndexSet::new(),
        }
    }

    pub fn fails(&self) -> bool {
        !self.faults.is_empty() || !self.undefined.is_empty()
    }

    /// Each once.
    pub fn real_targets(&self) -> Vec<GpuTarget> {
        Vec::from_iter(IndexSet::<GpuTarget>::from_iter(self.targets.iter().map(|&(target, _)| target)))
    }

    pub fn argument_of(&self, file: &Path) -> Option<ArgumentId> {
        Input::argument_of(&self.inputs, file)
    }

    /// The `-l` that was meant to find an archive of this name, and gave nothing.
    pub fn fruitless_search_for(&self, archive: &Path) -> Option<&LibrarySearch> {
        let file_name = archive.file_name()?.as_encoded_bytes();
        let names = [file_name.strip_prefix(b"lib")?.strip_suffix(b".a")?, &[b":", file_name].concat()];
        self.libraries.iter().find(|search| search.taken().is_none() && names.contains(&search.name.as_slice()))
    }

    /// The device-link object among the inputs that makes nvlink leave this module out.
    pub fn earlier_link_of(&self, module: &Place) -> Option<&Place> {
        self.lost.keys().find_map(|lost| match lost {
            Lost::AlreadyLinked { place, by } if place == module => Some(by),
            _ => None,
        })
    }

    pub(crate) fn add_fault(&mut self, fault: Fault, target: Option<GpuTarget>) {
        add_target(self.faults.entry(fault).or_default(), target);
    }

    pub(crate) fn add_loss(&mut self, lost: Lost, target: Option<GpuTarget>) {
        add_target(self.lost.entry(lost).or_default(), target);
    }
}

fn add_target(targets: &mut Vec<GpuTarget>, target: Option<GpuTarget>) {
    targets.extend(target.filter(|target| !targets.contains(target)));
}

pub struct RegisteredModule {
    pub id: Option<ModuleId>,
    pub place: Place,
    /// A device-only copy does not.
    pub has_host_code: bool,
}

pub struct Input {
    pub path: PathBuf,
    pub argument: Option<ArgumentId>,
}

impl Input {
    /// The last argument that brings this file into the link, if a fix can change it.
    pub(crate) fn argument_of(inputs: &[Self], file: &Path) -> Option<ArgumentId> {
        inputs.iter().rev().filter(|input| input.path == file).find_map(|input| input.argument)
    }
}

/// What one `-l` came to.
pub struct LibrarySearch {
    pub name: BString,
    pub argument: Option<ArgumentId>,
    /// The first that the link would accept.
    pub archive: Option<PathBuf>,
    /// With one of these, it takes nothing.
    pub shared: Option<PathBuf>,
}

impl LibrarySearch {
    pub fn taken(&self) -> Option<&PathBuf> {
        self.archive.as_ref().filter(|_| self.shared.is_none())
    }
}

/// Why the command fails, apart from undefined symbols.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Fault {
    Rejected(Rejection),
    Unusable(InputError),
    /// nvlink opens a thin archive's member from the working folder, by its name up to the first `/`.
    ThinMember(Place),
    /// With the toolkit that it takes, where that can be read.
    TooNew(Place, Option<CudaVersion>),
    /// A bare cubin, or `a` or `f` PTX, that is taken and cannot serve.
    WrongTarget(Place, Target),
    NeedsLto(Place),
    NoNvvm(PathBuf),
    /// A module follows the device runtime, which was dropped or is out of place in an LTO link.
    AfterRuntime {
        runtime: Place,
        module: Place,
    },
    LtoWithoutRuntime,
    Clash(Box<Clash>),
    /// nvcc cannot compile the code that registers both. `symbols` are those that both host objects define.
    ModuleTwice {
        id: ModuleId,
        places: [Place; 2],
        symbols: Vec<Symbol>,
    },
    Registers {
        chain: Vec<Reference>,
        limit: u32,
        needed: u32,
    },
    SharedMemory {
        kernel: Reference,
        limit: u64,
        shares: Vec<Share>,
    },
    /// `crashes_on` is the variable on which nvlink crashes as it drops the unused ones.
    ConstantMemory {
        limit: u64,
        shares: Vec<Share>,
        crashes_on: Option<Reference>,
    },
    /// With `-Werror`.
    Warning(Warning),
    /// The lld of clang 15 is given no bitcode, and cannot tell which processor to link for.
    NoBitcode,
    /// `ld -r` has joined the bitcode of several objects.
    JoinedBitcode(Place),
    /// One bundle cannot hold both. Each comes with an input that has it.
    ConflictingTargets(Box<[(TargetId, Place); 2]>),
    /// What follows `-l`.
    NoLibrary(BString),
}

/// Two modules disagree about a symbol.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Clash {
    pub symbol: Symbol,
    pub kind: ClashKind,
    pub places: [Place; 2],
    pub ids: [Option<ModuleId>; 2],
    /// If two HIP modules were both compiled from it.
    pub source_file: Option<BString>,
    pub is_defined: [bool; 2],
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ClashKind {
    Duplicate(DeviceSymbolKind),
    /// In being a kernel, a function or a variable, or in memory space or size.
    Kind([DeviceSymbolKind; 2]),
    Prototype([Prototype; 2]),
}

/// A variable's part in a total.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Share {
    pub variable: Reference,
    pub bytes: u64,
}

impl Share {
    pub fn total(shares: &[Self]) -> u64 {
        shares.iter().fold(0, |sum, share| sum.saturating_add(share.bytes))
    }
}

/// What nvlink itself warns of.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Warning {
    NoImage(Place),
    SkippedLibrary {
        path: PathBuf,
        name: BString,
    },
    /// The calls from a kernel to a function that it reaches again.
    Recursion(Vec<Reference>),
    NoLtoInput,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Kept {
    AddressTaken,
    Debug,
    HostListsIgnored,
    /// This input does not say which kernels its host code names.
    NoHostList(Place),
    NoKernelListed,
    /// Host code names it, or a variable or function that is marked as used does.
    Used,
    /// A function or variable that the code object would export needs it.
    Exported,
    /// A link with `-O0` keeps every variable, and every function whose address is taken.
    Unoptimised,
}

/// Device code that the link leaves out, without failing for that.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Lost {
    NoImage {
        place: Place,
        own_targets: Vec<GpuTarget>,
        /// Without any, it is missed only if other code needs it.
        may_have_kernels: bool,
    },
    /// Compiled without `-fgpu-rdc`, which is no loss unless other code needs it.
    NotRelocatable(Place),
    /// A CUDA object of clang's new offload driver, in a link by nvlink.
    Offloaded(Place),
    HiddenArchive {
        archive: PathBuf,
        shared: PathBuf,
        name: BString,
    },
    /// The place of the member that is not ELF, and how many members with device code go with it.
    AfterForeignMember(Place, usize),
    Truncated(InputError),
    /// An `ld -r` object, and how many modules it has.
    LaterModules(Place, usize),
    NoWrapper(Place),
    HiddenByHostLto(Place),
    /// A cubin in an archive, or a file of PTX that this release does not read.
    BareImage(Place),
    AlreadyLinked {
        place: Place,
        by: Place,
    },
}

/// Why the verdict cannot be certain.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Doubt {
    Program(BString),
    Option(BString),
    /// nvcc would compile this first.
    Source(PathBuf),

    NativeTarget,
    /// The linker may read what nvar cannot, or do what was not tried.
    Input(InputError),
    /// A library of the toolkit, which is not at hand.
    ToolkitLibrary(BString),
    Opaque(Place),
    /// What the PTX beside LTO code shows may not survive the optimiser.
    Optimiser,
    /// A kernel with a limit, and a function whose registers ptxas has yet to count.
    Registers {
        kernel: Box<Reference>,
        function: Box<Reference>,
    },
    /// Which copy of a weak function wins depends on such counts too.
    WeakCopies,
    /// This release is known to fail inside on some such copies.
    ReplacedCopy(Reference),
    NearSharedLimit(Reference),
    NearConstantLimit,
    /// This driver is absent and the inputs do not stand in for it, or its plan is none that nvar knows.
    NoPlan(BString),
    /// Code that the link takes and nvar does not read, by its label.
    PassedThrough(Option<Place>, BString),
    /// In a link by clang's new offload driver.
    OffloadedCuda(Place),
    /// See `DeviceLink::unsettled`.
    Folding,
}

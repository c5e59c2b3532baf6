//! What a simulated device link did.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bstr::BString;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::Machine;
use nvar_formats::cuda::{CudaVersion, DeviceSymbolKind, ModuleId, Prototype, Target};

use super::Release;
use super::limits::Excess;
use crate::{ArgumentId, DeviceNeed, InputError, Place, Reference, Rejection, Symbol};

pub struct DeviceLink {
    pub release: Release,
    pub machine: Option<Machine>,
    /// The real targets, each with the argument that asks for it, unless it is the default.
    pub targets: Vec<(Target, Option<ArgumentId>)>,
    /// Where `-l` looks, in order.
    pub folders: Vec<PathBuf>,
    pub libraries: Vec<LibrarySearch>,
    /// In nvlink's order, under each spelling.
    pub inputs: Vec<Input>,
    /// Each with the targets that it holds for, or none if it holds for any.
    pub faults: IndexMap<Fault, Vec<Target>>,
    pub undefined: Vec<DeviceNeed>,
    /// Why the code that needs an undefined function was not dropped, where no launch explains it.
    pub kept_because: HashMap<Symbol, Kept>,
    /// The targets for which the device runtime has no code.
    pub runtime_lacks: Vec<Target>,
    /// Some symbols are those of the code that was compiled beside an LTO image.
    pub has_lto: bool,
    pub lost: IndexMap<Lost, Vec<Target>>,
    /// The modules of the host object that it writes, if it writes one.
    pub registered: Option<Vec<RegisteredModule>>,
    /// `None` if nvar cannot see them.
    pub(crate) toolkit_folders: Option<Vec<PathBuf>>,
    /// For the last target, which is the one whose list of modules counts.
    pub(super) keeps_runtime: bool,
    pub doubts: IndexSet<Doubt>,
}

impl DeviceLink {
    pub fn fails(&self) -> bool {
        !self.faults.is_empty() || !self.undefined.is_empty()
    }

    /// Each once.
    pub fn real_targets(&self) -> Vec<Target> {
        Vec::from_iter(IndexSet::<Target>::from_iter(self.targets.iter().map(|&(target, _)| target)))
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

    pub(super) fn add_fault(&mut self, fault: Fault, target: Option<Target>) {
        add_target(self.faults.entry(fault).or_default(), target);
    }

    pub(super) fn add_excesses(&mut self, excesses: impl IntoIterator<Item = Excess>, target: Target) {
        for excess in excesses {
            match excess {
                Excess::Certain(fault) => self.add_fault(fault, Some(target)),
                Excess::Possible(doubt) => self.doubts.extend([doubt]),
            }
        }
    }

    pub(super) fn add_loss(&mut self, lost: Lost, target: Option<Target>) {
        add_target(self.lost.entry(lost).or_default(), target);
    }
}

fn add_target(targets: &mut Vec<Target>, target: Option<Target>) {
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
    /// The first that nvlink would accept.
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
}

/// Two modules disagree about a symbol.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Clash {
    pub symbol: Symbol,
    pub kind: ClashKind,
    pub places: [Place; 2],
    pub ids: [Option<ModuleId>; 2],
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
}

/// Device code that the link leaves out, without failing for that.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Lost {
    NoImage {
        place: Place,
        own_targets: Vec<Target>,
    },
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
    /// nvlink may read what nvar cannot, or do what was not tried.
    Input(InputError),
    /// A library of the toolkit, which is not at hand.
    ToolkitLibrary(BString),
    Opaque(Place),
    /// What the PTX beside LTO code shows may not survive the optimiser.
    Optimiser,
    /// A kernel with a limit, and a function whose registers ptxas has yet to count.
    Registers {
        kernel: Reference,
        function: Reference,
    },
    /// Which copy of a weak function wins depends on such counts too.
    WeakCopies,
    /// This release is known to fail inside on some such copies.
    ReplacedCopy(Reference),
    NearSharedLimit(Reference),
    NearConstantLimit,
}

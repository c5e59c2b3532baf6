//! Why a device link fails, apart from undefined symbols.

use std::path::PathBuf;

use bstr::BString;
use nvar_formats::cuda::{CudaVersion, DeviceSymbolKind, ModuleId, Prototype, Target};
use nvar_formats::hip::TargetId;
use nvar_input::{InputError, Location, Reference, Symbol};

use crate::Rejection;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum DeviceLinkError {
    Rejected(Rejection),
    Unusable(InputError),
    /// nvlink opens a thin archive's member from the working directory, by its name up to the first `/`.
    ThinMember(Location),
    /// With the toolkit that it takes, where that can be read.
    TooNew(Location, Option<CudaVersion>),
    /// A bare cubin, or `a` or `f` PTX, that is taken and cannot serve.
    WrongTarget(Location, Target),
    NeedsLto(Location),
    NoNvvm(PathBuf),
    /// A module follows the device runtime, which was dropped or is out of place in an LTO link.
    AfterRuntime {
        runtime: Location,
        module: Location,
    },
    LtoWithoutRuntime,
    Clash(Box<Clash>),
    /// nvcc cannot compile the code that registers both. `symbols` are those that both host objects define.
    ModuleTwice {
        id: ModuleId,
        locations: [Location; 2],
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
    JoinedBitcode(Location),
    /// One bundle cannot hold both. Each comes with an input that has it.
    ConflictingTargets(Box<[(TargetId, Location); 2]>),
    /// What follows `-l`.
    NoLibrary(BString),
}

/// Two modules disagree about a symbol.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Clash {
    pub symbol: Symbol,
    pub kind: ClashKind,
    pub locations: [Location; 2],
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
    NoImage(Location),
    SkippedLibrary {
        path: PathBuf,
        name: BString,
    },
    /// The calls from a kernel to a function that it reaches again.
    Recursion(Vec<Reference>),
    NoLtoInput,
}

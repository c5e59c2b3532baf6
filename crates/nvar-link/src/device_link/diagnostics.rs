//! Lists what a device link reports apart from undefined symbols: errors, warnings, and device code that it skips.

use std::path::PathBuf;

use bstr::BString;
use nvar_formats::cuda::{CudaVersion, DeviceSymbolKind, ModuleId, Prototype, Target};
use nvar_formats::hip::TargetId;
use nvar_formats::{GpuTarget, OffloadKind};
use nvar_input::{Flavour, InputError, Location, Reference, Symbol, Unknown};

use crate::Rejection;

/// What a back end reports for one target.
#[derive(Clone, Default)]
pub(crate) struct Diagnostics {
    pub(crate) errors: Vec<DeviceLinkError>,
    pub(crate) skipped: Vec<SkippedInput>,
    pub(crate) unknowns: Vec<Unknown>,
}

/// A reason why a device link fails, other than an undefined symbol.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum DeviceLinkError {
    /// The tool rejects its command line.
    Rejected(Rejection),
    /// An input is missing, damaged or of the wrong kind.
    Unusable(InputError),
    /// nvlink cannot open a thin archive's member. It looks in the working directory, for the name up to the first `/`.
    ThinMember(Location),
    /// An image is from a newer toolkit. The version is the one that it requires, if that can be read.
    TooNew(Location, Option<CudaVersion>),
    /// nvlink selects a bare cubin, or PTX for an `a` or `f` target, that is incompatible with the link's target.
    WrongTarget(Location, Target),
    /// A module has only LTO code, and the link has no `-dlto`.
    NeedsLto(Location),
    /// An LTO link requires this NVVM directory, which the toolkit lacks.
    NoNvvm(PathBuf),
    /// A module follows the device runtime, which nvlink has dropped, or which must come last in an LTO link.
    AfterRuntime {
        runtime: Location,
        module: Location,
    },
    /// A link of LTO code alone lacks the device runtime.
    LtoWithoutRuntime,
    Clash(Box<Clash>),
    /// Two objects have the same module id, so nvcc cannot compile the code that registers them. `symbols` lists what
    /// both host objects define.
    ModuleTwice {
        id: ModuleId,
        locations: [Location; 2],
        symbols: Vec<Symbol>,
    },
    /// The last function of the call chain uses more registers than the kernel at its start allows.
    Registers {
        chain: Vec<Reference>,
        limit: u32,
        needed: u32,
    },
    /// A kernel and its callees use too much static shared memory.
    SharedMemory {
        kernel: Reference,
        limit: u64,
        shares: Vec<Share>,
    },
    /// The `__constant__` variables are too large. If nvlink crashes while it drops the unused ones, `crashes_on` is
    /// the variable that causes the crash.
    ConstantMemory {
        limit: u64,
        shares: Vec<Share>,
        crashes_on: Option<Reference>,
    },
    /// `-Werror` makes this warning fatal.
    Warning(Warning),
    /// The lld of clang 15 gets no bitcode, and so cannot tell which processor to link for.
    NoBitcode,
    /// `ld -r` has concatenated the bitcode of several objects.
    JoinedBitcode(Location),
    /// One bundle cannot hold both targets. Each is paired with an input that has it.
    ConflictingTargets(Box<[(TargetId, Location); 2]>),
    /// `-l<name>` finds no file.
    NoLibrary(BString),
    /// LTO compiles this module, which has full debug information, and ptxas refuses to optimise such code.
    OptimisedDebugging(Location),
    /// `-l<name>` finds no file, for a library that only the device's linker is given.
    NoDeviceLibrary(BString),
    /// GCC is asked for an offload target whose compiler is not installed.
    NoOffloadCompiler(BString),
    /// GCC's device link gets both `-fopenmp` and `-fopenacc`, in that order, each from an object or from the command.
    OpenMpAndOpenAcc([Location; 2]),
    /// GCC's device compiler takes the options of the first object, and does not support its `-fcf-protection`.
    ControlFlowProtection(Location),
    /// Without the option for this kind, GCC links neither the bounds of its tables of regions nor libgomp. The symbols
    /// are those that its registration code then lacks.
    NoOffloadOption(OffloadKind, Vec<Symbol>),
    /// No object calls libgomp, so `--as-needed` drops it, and GCC's registration code then lacks these symbols.
    DroppedLibgomp(Vec<Symbol>),
}

/// A conflict between two modules over one symbol. Each array has the earlier module first.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Clash {
    pub symbol: Symbol,
    pub kind: ClashKind,
    pub locations: [Location; 2],
    pub ids: [Option<ModuleId>; 2],
    /// The source file, if two HIP modules were compiled from the same one.
    pub source_file: Option<BString>,
    pub is_defined: [bool; 2],
}

/// The way in which two modules conflict over a symbol.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ClashKind {
    /// Both have a strong definition.
    Duplicate(DeviceSymbolKind),
    /// They disagree on whether it is a kernel, a function or a variable, or on its memory space or size.
    Kind([DeviceSymbolKind; 2]),
    Prototype([Prototype; 2]),
}

/// The bytes that one variable contributes to a total that has a limit.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Share {
    pub variable: Reference,
    pub bytes: u64,
}

impl Share {
    pub fn total(sizes: &[Self]) -> u64 {
        sizes.iter().fold(0, |sum, size| sum.saturating_add(size.bytes))
    }
}

/// A warning that nvlink itself prints.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Warning {
    /// An object has no image for the target.
    NoImage(Location),
    /// The search for `-l<name>` skips an incompatible file.
    SkippedLibrary { path: PathBuf, name: BString },
    /// This call chain leads from a kernel to a recursive function, so the stack size is unknown.
    Recursion(Vec<Reference>),
    /// The link has `-dlto`, but no LTO code.
    NoLtoInput,
}

/// Device code that the link leaves out without reporting an error.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum SkippedInput {
    /// A module has no image that is compatible with the target.
    NoImage {
        location: Location,
        own_targets: Vec<GpuTarget>,
        /// A module without kernels matters only if other code refers to it.
        may_have_kernels: bool,
    },
    /// An object was compiled without `-fgpu-rdc`, which is harmless unless other code refers to it.
    NotRelocatable(Location),
    /// nvlink ignores a CUDA object from clang's new offload driver.
    Offloaded(Location),
    /// `-l<name>` does not link the archive, because it also finds a shared library.
    HiddenArchive { archive: PathBuf, shared: PathBuf, name: BString },
    /// nvlink stops at this member, which is not ELF, and so skips this many members with device code.
    AfterForeignMember(Location, usize),
    /// An archive or one of its members ends early.
    Truncated(InputError),
    /// A file is named like an object or an archive but is neither, as when a compiler or `ar` was killed.
    Misnamed(InputError),
    /// An `ld -r` object has this many modules, and nvlink links only the first.
    LaterModules(Location, usize),
    /// An object has a fatbin, but not the wrapper through which nvlink finds it.
    NoWrapper(Location),
    /// An object's module is inside host LTO code.
    HiddenByHostLto(Location),
    /// The input is a cubin in an archive, or a PTX file that this release does not read.
    BareImage(Location),
    /// The device-link object `by`, which is also an input, already registers the module.
    AlreadyLinked { location: Location, by: Location },
    /// GCC runs no device link for these objects, and so their regions run on the host.
    NotOffloaded(Vec<Location>, NoOffloading),
    /// `--gc-sections` discards the table in which these objects list their regions for libgomp.
    DiscardedRegions(Vec<Location>),
    /// A shared library is linked without the option for this kind of code, and so lacks the bounds of that table.
    UnboundedRegions(OffloadKind),
    /// Another release of clang compiled the object, and put its offload entries where this one does not look.
    OtherEntries(Location),
}

/// The reason why a link with GCC's offload code runs no device link.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum NoOffloading {
    /// The command has `-foffload=disable`.
    Disabled,
    NoCompiler,
    /// The driver does not pass GCC's LTO plugin to the linker.
    NoPlugin,
    /// This linker does not show the plugin an object without LTO code.
    Linker(Flavour),
}

/// The reason why clang's driver does not pass an input's device code to the device link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SkippedByDriver {
    /// The object is not named `*.o`.
    Suffix,
    /// hipcc unpacks the archive, and the member is not named `*.o`.
    MemberSuffix,
    /// hipcc unpacks the archive, and a later member with the same name overwrites this one.
    MemberTwice,
    /// This release reads an archive only if a plain `-l` names it.
    ArchiveSpelling,
    /// The input, or the directory in which it is found, is named through `-Wl,` or `-Xlinker`.
    ForLinkerOnly,
    /// No input is named `*.o`, so the old driver plans no device link.
    NoObject,
    /// The input is from the other offload driver, or from a release that spells its entry ids differently.
    OtherDriver,
    /// Only archives have code for the target, and the new driver ignores so long an `--offload-arch`.
    LongTargetId,
}

//! The reasons why a verdict is `unknown`.

use std::path::PathBuf;

use bstr::BString;
use nvar_formats::Machine;
use nvar_formats::cuda::ModuleId;

use crate::{Flavour, InputError, Location, Reference, Symbol};

/// Something that nvar cannot read or predict, and that could change the verdict. Every stage reports this one type.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Unknown {
    // These apply to any link command.
    /// The command runs a program that is no linker or compiler driver that nvar knows.
    Program(BString),
    /// The command has an option that is neither modelled nor known to be harmless.
    Option(BString),
    /// The driver would compile this source file before it links.
    Source(PathBuf),
    /// This driver or wrapper is not installed, or the command that it shows is no link that nvar knows.
    NoPlan(BString),
    /// The linker may read what nvar cannot, or treat this input in a way that was not tested.
    Input(InputError),

    // These apply to device code that nvar cannot read.
    /// A module's only image for some target is LTO code, or of an unknown kind. It may define these undefined symbols.
    OpaqueImage { location: Location, might_define: Vec<Symbol> },
    /// One of clang's containers has an entry that nvar does not read, such as SPIR-V. The string is the entry's id.
    UnreadCode(Location, BString),

    // These apply to a device link by nvlink.
    /// `-arch=native` depends on the GPU of the machine that links.
    NativeTarget,
    /// This `-l` may name a library of the toolkit, and the toolkit's directories were not found.
    ToolkitLibrary(BString),
    /// The PTX beside LTO code has an error that the optimiser may remove.
    DeviceLto,
    /// A kernel has a register limit, and calls a function whose registers ptxas has yet to allocate.
    Registers { kernel: Box<Reference>, function: Box<Reference> },
    /// nvlink chooses among copies of a weak function by their register counts, which PTX does not have.
    WeakCopies,
    /// This copy of a weak function is replaced, and this release of nvlink sometimes fails on that.
    ReplacedCopy(Reference),
    /// Whether this kernel's shared memory fits depends on the padding between its variables.
    NearSharedLimit(Reference),
    /// Whether the `__constant__` data fits depends on the padding between its variables.
    NearConstantLimit,

    // These apply to a device link by clang or GCC.
    /// The command links for a target whose code nvar does not read.
    UnreadTarget(BString),
    /// The link has code for NVIDIA, and nvlink was not found.
    NoNvlink,
    /// GCC's assembler for NVIDIA has this ptxas check its output, and that no longer supports GCC's default target.
    NewPtxas(PathBuf),
    /// Some symbols are undefined, but the optimiser will probably remove every reference to them.
    Folding,

    // These apply to a host link.
    /// This program is not GNU ld, gold, lld or mold.
    Linker(BString),
    /// nvcc adds libraries of its toolkit, and the toolkit was not found.
    NoToolkit,
    /// These objects have GCC's offload code, and a program other than GCC's driver has its plugin link that code.
    GccOffload(Vec<Location>),
    /// Only LTO code refers to these undefined symbols, and the optimiser may remove that code.
    HostLto(Vec<Symbol>),
    /// This release of the linker was not tested, and the tested ones on either side of it disagree about the link.
    LinkerRelease(Flavour),
    /// The result depends on how the linker demangles names for the `extern "C++"` patterns of this version script.
    DemangledPatterns(PathBuf),
    /// The output has this many bytes, so whether a PC-relative relocation overflows depends on the layout.
    NearSizeLimit(u64),

    // These apply to a load.
    /// This machine lacks the system libraries for the inputs' processor.
    SystemLibraries(Machine),
    /// The binary is 32-bit, big-endian or for an unsupported processor.
    ForeignBinary(Location),
    /// The binary is for a C library other than glibc, whose loader has other rules.
    OtherLoader(Location),

    // These apply to a launch.
    /// GPUs were named, but the load fails before any device link could be matched with them.
    LaunchAfterFailedLoad,
    /// The GPU code is damaged. The loader does not read that code, so the damage does not stop a load.
    UnreadableGpuCode(InputError),
    /// It is not known whether this HIP runtime reads this version of compressed bundles.
    HipCompression { location: Location, version: u16, runtime: String },
    /// No image fits the GPU, but nvar cannot tell which GPUs the image with this label is for.
    UnmatchedImage(Location, BString),
    /// ROCm's kpack has moved the binary's code objects into another file.
    Kpacked(Location),
    /// A binary with CUDA code has no section headers.
    NoSections(Location),
    /// The binary does not show which of its modules have constructors.
    Constructors(Location),
    /// The binary has several device links, and does not show which modules each covers.
    SeveralLinks(Location),
    /// Something that is no device link defines this module's `__cudaRegisterLinkedBinary` symbol.
    NoLink { module: ModuleId, definer: Location },
    /// A GPU would run the code of this device link, or of its module, and nvar cannot find or read that code.
    LinkCode { module: Option<ModuleId>, link: Location },
}

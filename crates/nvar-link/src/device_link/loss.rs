//! Device code that a link leaves out without failing.

use std::path::PathBuf;

use bstr::BString;
use nvar_formats::GpuTarget;
use nvar_input::{InputError, Location};

/// Device code that the link leaves out, without failing for that.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum SkippedInput {
    NoImage {
        location: Location,
        own_targets: Vec<GpuTarget>,
        /// Without any, it is missed only if other code needs it.
        may_have_kernels: bool,
    },
    /// Compiled without `-fgpu-rdc`, which is no loss unless other code needs it.
    NotRelocatable(Location),
    /// A CUDA object of clang's new offload driver, in a link by nvlink.
    Offloaded(Location),
    HiddenArchive {
        archive: PathBuf,
        shared: PathBuf,
        name: BString,
    },
    /// The place of the member that is not ELF, and how many members with device code go with it.
    AfterForeignMember(Location, usize),
    Truncated(InputError),
    /// A file that is named as an object or an archive and is neither, as a killed compiler or ar may leave it.
    Misnamed(InputError),
    /// An `ld -r` object, and how many modules it has.
    LaterModules(Location, usize),
    NoWrapper(Location),
    HiddenByHostLto(Location),
    /// A cubin in an archive, or a file of PTX that this release does not read.
    BareImage(Location),
    AlreadyLinked {
        location: Location,
        by: Location,
    },
}

/// Why a HIP driver does not see an input's device code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SkippedByDriver {
    /// An object that is not named `*.o`.
    Suffix,
    /// The same, in an archive that hipcc takes apart.
    MemberSuffix,
    /// A later member of that archive has its name, and is written over it.
    MemberTwice,
    /// This release looks into an archive only for a plain `-l`.
    ArchiveSpelling,
    /// It is named behind `-Wl,` or `-Xlinker`, or found in a directory that is.
    ForLinkerOnly,
    /// No input is named `*.o`, so the old driver plans no device link.
    NoObject,
    /// It is of the other offload driver, or of a release that spells its ids otherwise.
    OtherDriver,
    /// Only archives have code for a target whose id the new driver overlooks.
    LongTargetId,
}

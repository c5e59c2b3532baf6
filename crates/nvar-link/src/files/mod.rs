//! Input files: how they are reached and named, and the units that they hold.

mod archive_members;
mod by_path;
mod bytes;
mod mentions;
mod opened;
mod paths;
mod place;
mod system;
mod unit;
mod unwritten;

pub use self::archive_members::{ArchiveMember, Origin, archive_members};
pub(crate) use self::by_path::ByPath;
pub(crate) use self::bytes::Spot;
pub use self::bytes::{Backing, Bytes};
pub(crate) use self::mentions::Mentions;
pub use self::opened::Opened;
pub(crate) use self::paths::has_ending;
pub use self::paths::{as_path, as_word, directory_of, library_file_names};
pub use self::place::{AtPlace, InputError, Place};
pub(crate) use self::place::{HIP_DEVICE_LINK, NVCC_DEVICE_LINK};
pub use self::system::{Entry, FileId, FileSystem, SAMPLE_OBJECT, System, Variables};
pub use self::unit::Role;
pub(crate) use self::unit::{PlannedParts, Unit, is_foreign_elf, linked_role};
pub(crate) use self::unwritten::PlannedTargets;
pub use self::unwritten::archive_stand_in;

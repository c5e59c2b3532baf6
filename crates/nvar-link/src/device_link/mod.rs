//! What the simulators of `nvlink/` and `hip_link/` have in common: their interface and their result.

mod error;
mod linker;
mod loss;
mod outcome;

pub use self::error::{Clash, ClashKind, DeviceLinkError, Share, Warning};
pub use self::linker::DeviceLinker;
pub use self::loss::{SkippedByDriver, SkippedInput};
pub(crate) use self::outcome::HostHalf;
pub use self::outcome::{DeviceLink, LibrarySearch, RegisteredModule};

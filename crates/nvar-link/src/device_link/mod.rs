//! What the simulators of `nvlink/` and `hip_link/` have in common: their interface and their result.

mod fault;
mod linker;
mod loss;
mod outcome;

pub use self::fault::{Clash, ClashKind, Fault, Share, Warning};
pub use self::linker::DeviceLinker;
pub use self::loss::{Lost, Unreached};
pub(crate) use self::outcome::HostHalf;
pub use self::outcome::{DeviceLink, LibrarySearch, RegisteredModule};

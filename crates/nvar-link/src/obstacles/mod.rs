//! What ends the reading of a command, or leaves its verdict open.

mod device;
mod host;

pub use self::device::Doubt;
pub(crate) use self::host::Obstacle;
pub use self::host::{HostDoubt, HostFault, Refusal};

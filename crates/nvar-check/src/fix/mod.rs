//! Corrected commands. One is given only if its own simulation passes.

mod device;
mod hip_driver;
mod host;

pub use self::device::FixSearch;
pub(crate) use self::hip_driver::relink_with_hip;
pub(crate) use self::host::HostFixSearch;

//! Link commands: reading one as its tool would, and writing it again with changes.

mod arguments;
mod edit;
pub(crate) mod host;
mod invocation;
mod launchers;
mod named;
mod nvcc;
mod nvcc_host;
mod nvlink;
mod purpose;
mod rejection;
mod request;
mod syntax;
mod targets;
mod tool;
mod toolkit;

pub use self::edit::Edit;
pub use self::invocation::Command;
pub(crate) use self::launchers::Environment;
pub(crate) use self::named::Arg;
pub use self::named::{ArgumentId, Input};
pub use self::nvcc::DEVICE_RUNTIME;
pub(crate) use self::nvcc_host::nvcc_host_line;
pub use self::purpose::Purpose;
pub use self::rejection::{Rejection, TargetError};
pub(crate) use self::request::{Product, Request};
pub use self::tool::Tool;
pub(crate) use self::toolkit::Toolkit;

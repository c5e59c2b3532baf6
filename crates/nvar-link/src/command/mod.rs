//! Parses a link command as its tool would, and rewrites it with the edits of a fix.
//!
//! `launchers` skips programs such as `env` and `ccache`, `wrappers` asks those such as `mpicxx` what they would run, and
//! `arguments` expands response files. The options of nvcc and nvlink are then read into a `Request`. Those of a compiler
//! driver or a host linker are read only when the host link is simulated (`host`), since their meaning depends on which
//! linker runs.
//!
//! Each option is either modelled, known to be harmless, or unknown. An unknown option makes the verdict `unknown`.

mod arguments;
mod edit;
pub(crate) mod host;
mod invocation;
mod launchers;
mod nvcc;
mod nvcc_host;
mod nvlink;
mod purpose;
mod request;
mod syntax;
mod targets;
mod toolkit;
mod wrappers;

pub(crate) use self::arguments::Arg;
pub use self::arguments::{ArgumentId, Input};
pub use self::edit::Edit;
pub use self::invocation::{Command, Tool};
pub(crate) use self::launchers::Environment;
pub use self::nvcc::DEVICE_RUNTIME;
pub(crate) use self::nvcc_host::{files_for_host_linker, nvcc_host_line};
pub use self::purpose::Purpose;
pub(crate) use self::request::Product;
pub use self::request::{Rejection, TargetError};
pub(crate) use self::toolkit::Toolkit;
pub use self::wrappers::LibtoolLink;

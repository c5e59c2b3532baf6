//! Simulators of the four stages that GPU code goes through: the device link, the host link, the load and the launch.
//!
//! Each simulator reports typed results, and holds no wording: `nvar-check` turns the results into findings.
//!
//! This crate is internal to nvar: no item in it is a stable interface.
#![doc(hidden)]

mod clang_link;
mod command;
mod device_link;
mod gcc_link;
mod host_link;
pub mod launch;
mod loader;
mod mentions;
mod nvlink;
mod problem;
#[cfg(test)]
mod test_inputs;
mod toolchain;

pub use clang_link::ClangSimulator;
pub use command::host::OutputKind;
pub use command::{
    ArgumentId, Command, DEVICE_RUNTIME, Edit, Input, LibtoolLink, Purpose, Rejection, TargetError, Tool,
};
pub use device_link::{
    Clash, ClashKind, DeviceLink, DeviceLinkError, DeviceLinker, LibrarySearch, NoOffloading, RegisteredModule, Share,
    SkippedByDriver, SkippedInput, Warning,
};
pub use gcc_link::GccSimulator;
pub use host_link::{BytesArena, HostLink, HostSimulator, PassedOver, Reason};
pub use launch::LaunchSimulator;
pub use loader::{
    Binary, LoadFailure, LoadReason, LoadedLibrary, Loader, LoaderEnv, MissingLibrary, MissingVersion, Plugin, Process,
    Scope, SearchSource, SearchStep, missing_versions, satisfies, undefined_host_symbols,
};
pub use nvlink::NvlinkSimulator;
pub use problem::{HostLinkError, Refusal};
pub use toolchain::{Clang, Toolchain};

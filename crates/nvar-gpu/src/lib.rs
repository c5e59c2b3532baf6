//! The GPU code of a file: its modules and images, the GPUs that they run on, and how to inspect and repackage them.
//!
//! `module` is the one model of a module and its images. `images` chooses among a module's images as nvlink or a driver
//! does, and `compat` builds on that choice to tell whether a whole file runs on a GPU.
//!
//! This crate is internal to nvar: no item in it is a stable interface.
#![doc(hidden)]

pub mod compat;
mod device_archive;
pub mod images;
mod input_module;
pub mod inspect;
pub mod models;
mod module;
mod module_ids;
pub mod names;
mod releases;
pub mod repack;

pub use compat::{
    AffectedKernels, CallDiversion, Certainty, Coverage, DuplicateCalls, Hardware, HipError, HipRuntime, ImageError,
    Launch, LaunchError, LaunchFix, LaunchFixes, LaunchProblem, LinkName, LocatedContainer, MissingCall, MixOutcome,
    Runtime, StaleLink, coverage, has_optional_modules, launch_of_device_code,
};
pub use device_archive::{HostObject, device_archive};
pub use input_module::{InputModule, SkippedModule};
pub use module::{Image, Module, Symbols};
pub use module_ids::{ModuleIds, has_hidden_module};
pub use releases::{Groups, LtoChecks, Release, Rules, TESTED, UnusedConstants, VersionSource};

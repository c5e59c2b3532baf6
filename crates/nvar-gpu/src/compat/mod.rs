//! Decides whether the GPU code of a file runs on a GPU. `list`, `check`, `audit` and `prune` all get their answer here.

mod binaries;
mod coverage;
mod device_links;
mod file_code;
mod hardware;
mod launch;
pub mod reachability;
mod single_file;
mod spread;

pub use self::binaries::{Binaries, ModuleCopy};
pub use self::coverage::{Coverage, Support};
pub use self::device_links::{Caller, Fit};
pub use self::file_code::{DeviceLinks, FileCode, HipRuntime, LocatedContainer};
pub use self::hardware::Hardware;
pub use self::launch::{
    Absence, Affected, Certainty, Diversion, HipError, ImageError, Launch, LaunchError, LaunchFix, LaunchFixes,
    LaunchProblem, LinkName, Mix, Repeats, Runtime, Stale,
};
pub use self::reachability::{Route, defined_names, follow, is_state, kernel_names, kernels};
pub use self::single_file::{coverage, has_optional_modules, launch_of_file, of_device_code};

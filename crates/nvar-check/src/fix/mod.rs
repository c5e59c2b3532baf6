//! Finds a corrected command for a link that fails.
//!
//! This is a loop around the simulators:
//!
//! 1. Read the errors and the undefined symbols of a simulation, and `search` for files that define those symbols.
//! 2. Edit the command: add, remove or repeat inputs, or change options and targets.
//! 3. Simulate the edited command, and go back to step 1 if it still fails. Budgets bound the number of edits.
//!
//! A command is reported only if its own simulation passes. `device` does this for a device link and `host` for a host
//! link. A command that runs both has its device link fixed first. `load` tries changes of the loader's variables in the
//! same way. `offload_link` turns a link that lacks clang's device link into one that has it.

mod device;
mod host;
mod load;
mod offload_link;

pub use self::device::FixSearch;
pub(crate) use self::host::{HostFixSearch, by_file_name, replacement};
pub(crate) use self::load::LoadFix;
pub(crate) use self::offload_link::keeping_device_code;

//! Causes and fixes. Reads what a resolution left open, and gives findings.
//!
//! Knows no rule of linking and no terminal. Internal to nvar: no item here is a stable interface.
#![doc(hidden)]

mod demangle;
mod finding;
mod look_ahead;
mod mend;
mod packaging;
mod providers;
mod rules;
mod wording;

pub use demangle::{SymbolFilter, demangle, qualified_name};
pub use finding::{Code, Finding, Report, Severity, Subject, Verdict};
pub use look_ahead::HostInput;
pub use mend::{HostMender, Mend, Mender, relink_with_hip};
pub use packaging::{extraction_warning, new_driver_notice};
pub use rules::{diagnose, diagnose_device_link, diagnose_host_link, diagnose_other_program};
pub use wording::{list, module_name, shell_line};

//! Causes and fixes. Reads what a resolution left open, and gives findings.
//!
//! Knows no rule of linking and no terminal. Internal to nvar: no item here is a stable interface.
#![doc(hidden)]

mod change;
mod checker;
mod code;
mod count;
mod demangle;
mod facts;
mod finding;
mod fix;
pub mod log;
mod look_ahead;
mod packaging;
mod products;
mod providers;
mod report;
mod rules;
mod scram;
mod watchdog;
mod wording;

pub use change::{Change, Fix, FixedCommand, Language, Recipe};
pub use checker::Checker;
pub use code::{Code, Severity};
pub use count::Count;
pub use demangle::{SymbolFilter, demangle, qualified_name};
pub use facts::Facts;
pub use finding::{Finding, Origin, Subject};
pub use fix::FixSearch;
pub use look_ahead::HostInput;
pub use packaging::{extraction_warning, new_driver_notice};
pub use products::Product;
pub use report::{Report, SkipReason, Skipped, Verdict};
pub use rules::{diagnose, diagnose_device_link, diagnose_other_program, unreadable};
pub use wording::{file_name, list, module_name, shell_line, target_flags};

//! Causes and fixes. Reads what a resolution left open, and gives findings.
//!
//! Knows no rule of linking and no terminal. Internal to nvar: no item here is a stable interface.
#![doc(hidden)]

pub mod audit;
mod baseline;
mod change;
mod checker;
mod code;
mod count;
mod facts;
mod finding;
mod fix;
pub mod log;
mod look_ahead;
mod outcome;
mod packaging;
mod products;
mod providers;
mod report;
mod rules;
mod scram;
mod search;
mod unresolved;
mod wording;

pub use baseline::{Baseline, BaselineError};
pub use change::{BuildSnippet, Fix, FixAction, FixedCommand, Language};
pub use checker::Checker;
pub use code::{Code, Severity};
pub use count::Count;
pub use facts::Facts;
pub use finding::{Finding, Origin, Subject};
pub use fix::FixSearch;
pub use look_ahead::HostInput;
pub use outcome::{Outcome, Stage};
pub use packaging::{extraction_warning, new_driver_notice};
pub use products::Product;
pub use report::{Report, SkipReason, Skipped, Verdict};
pub use rules::{diagnose, diagnose_device_link, diagnose_other_program, unreadable};
pub use search::{
    DeviceDefinition, Exporter, Found, HostDefinition, ModuleHolder, ReleaseArea, SearchPath, Source, search,
};
pub use unresolved::{
    Dependencies, Dependency, Library, PLAIN_LAYERS, Sides, dependencies, further_libraries, load, load_plugins,
    resolve,
};
pub use wording::{file_name, list, module_name, shell_line, target_flags};

//! Turns the results of the simulators into findings, each with a cause and its fixes.
//!
//! `checker` runs one check from end to end: it simulates, searches for missing definitions (`search`), looks for a
//! command that links (`fix`), and calls the `rules`, which write the findings. `log` does the same for a build log,
//! and `audit` for an installed release. This crate is internal to nvar, and none of its items is a stable interface.
#![doc(hidden)]

pub mod audit;
mod baseline;
mod checker;
mod code;
mod executable_stack;
mod facts;
mod finding;
mod fix;
mod fix_action;
mod host_inputs;
mod library_advice;
mod library_options;
pub mod log;
pub mod markup;
mod near_miss;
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
pub use checker::Checker;
pub use code::{Code, Severity};
pub use facts::Facts;
pub use finding::{Finding, Origin, Subject};
pub use fix::FixSearch;
pub use fix_action::{BuildSnippet, Fix, FixAction, FixedCommand, Language};
pub use host_inputs::HostInput;
pub use outcome::{Outcome, Stage};
pub use packaging::{extraction_warning, new_driver_notice};
pub use products::Product;
pub use report::{Count, PackageSupport, Rebuild, Report, SkipReason, Skipped, Verdict};
pub use rules::{diagnose, diagnose_device_link, diagnose_other_program, unreadable};
pub use scram::{BuildFile, WorkDirectory};
pub use search::{
    DeviceDefinition, Exporter, FileWithModules, Found, HostDefinition, ReleaseArea, SearchPath, SharedSearch, Source,
    search,
};
pub use unresolved::{
    Dependencies, Dependency, Library, PLAIN_LAYERS, Sides, dependencies, further_libraries, load_plugins, resolve,
};
pub use wording::{file_name, module_name, plain_list, shell_line, target_flags};

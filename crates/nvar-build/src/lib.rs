//! Checks the links of a build before any of them has run.
//!
//! 1. `build` finds out what kind of build it is, and `rules` parses its Ninja files, its Makefiles or its list of commands
//!    within a `budget`. No build tool is run.
//! 2. `operation` works out what each command does to the files, and `reader` collects the steps of a `tree` from that.
//!    An object that `freshness` finds out of date is hidden from all steps.
//! 3. `prediction` checks the steps in dependency order. A step that passes writes a stub of its output, which has the
//!    symbols but not the code, into the in-memory `overlay`. Later steps read that stub back as an input, just as they
//!    would read the real file. Nothing is written to disk.
//! 4. `loads` checks the load and the launches of the predicted programs and libraries.
//! 5. `report` collects the findings, and `cmake` restates their fixes as lines of CMakeLists.txt.
//!
//! `in_place` checks one link of a running build for `nvar run`, and `local_diagnosis` checks the errors of a log
//! against the files. The crate is internal to nvar, and no item here is a stable interface.
#![doc(hidden)]

mod budget;
mod build;
mod cmake;
mod freshness;
mod in_place;
mod libtool;
mod link_files;
mod loads;
mod local_diagnosis;
mod names;
mod operation;
mod outputs;
mod overlay;
mod prediction;
mod reader;
mod report;
mod rules;
mod step;
mod tree;

pub use build::Build;
pub use in_place::{check_in_place, check_output};
pub use link_files::may_link;
pub use local_diagnosis::LocalDiagnosis;
pub use rules::shell::{ShellCommand, commands_in};

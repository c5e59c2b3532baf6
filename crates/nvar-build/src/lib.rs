//! Checks the links of a CMake or Ninja build tree before any of them has run.
//!
//! 1. `rules` parses build.ninja or CMake's Makefiles within a `budget`. No build tool is run.
//! 2. `step` picks out the rules that link or archive, and `tree` collects them.
//! 3. `prediction` checks the steps in dependency order. A step that passes writes a stub of its output, which has the
//!    symbols but not the code, into the in-memory `overlay`. Later steps read that stub back as an input, just as they
//!    would read the real file. Nothing is written to disk.
//! 4. `loads` checks the load and the launches of the predicted programs and libraries.
//! 5. `cmake` restates the fixes as lines of CMakeLists.txt.
//!
//! `in_place` checks one link of a running build for `nvar run`, and `local_diagnosis` checks the errors of a log
//! against the files for `nvar explain`. The crate is internal to nvar, and no item here is a stable interface.
#![doc(hidden)]

mod budget;
mod cmake;
mod in_place;
mod loads;
mod local_diagnosis;
mod overlay;
mod prediction;
mod rules;
mod step;
mod tree;

pub use in_place::check_in_place;
pub use local_diagnosis::LocalDiagnosis;
pub use rules::shell::{ShellCommand, commands_in};
pub use tree::Tree;

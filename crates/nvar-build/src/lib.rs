//! The links of a CMake or Ninja build tree, checked before any has run.
//!
//! Knows no rule of linking and no terminal. Internal to nvar: no item here is a stable interface.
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
mod step_reader;
mod tree;

pub use in_place::check_in_place;
pub use local_diagnosis::LocalDiagnosis;
pub use rules::shell::{ShellCommand, commands_in};
pub use tree::Tree;

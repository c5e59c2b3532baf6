//! Writes files whole or not at all, whatever stops nvar and whoever else writes them.

mod attributes;
mod directory;
mod draft;
mod file;
mod turn;

pub(crate) use directory::StagedDirectory;
pub(crate) use file::{StagedFile, run_bits};
pub(crate) use turn::in_turn;

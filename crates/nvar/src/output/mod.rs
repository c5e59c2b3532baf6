//! Writes files whole or not at all, whatever stops nvar and whoever else writes them.

mod attributes;
mod draft;
mod file;
mod folder;
mod turn;

pub(crate) use file::{StagedFile, run_bits};
pub(crate) use folder::StagedFolder;
pub(crate) use turn::in_turn;

//! What a fix asks of a simulator.

use std::path::{Path, PathBuf};

use bstr::BString;
use hashbrown::HashSet;
use nvar_formats::GpuTarget;
use nvar_input::{Symbol, System, path_bytes};

use super::outcome::DeviceLink;
use crate::Command;

/// Simulates one command's device link, and then the changes to it that a fix tries.
pub trait DeviceLinker {
    fn system(&self) -> &dyn System;

    fn simulate(&self, command: &Command) -> DeviceLink;

    fn has_modules(&self, command: &Command) -> bool;

    /// The targets that some module was compiled for, and that every module serves.
    fn common_targets(&self, command: &Command) -> Vec<GpuTarget>;

    /// What the inputs define on the device.
    fn definitions(&self, command: &Command) -> HashSet<Symbol>;

    /// Those that a change to the command must not lose: what host code names, and the strong
    /// definitions of the objects, which unlike a library's are all meant to be in this link.
    fn essential_definitions(&self, command: &Command) -> HashSet<Symbol>;

    /// The file that `-l<name>` would give.
    fn find_library(&self, name: &[u8], directories: &[PathBuf]) -> Option<PathBuf>;

    fn toolkit_directories(&self) -> &[PathBuf] {
        &[]
    }

    /// The arguments that bring a file's device code into a link like this one, if any can.
    fn args_for(&self, file: &Path, _link: &DeviceLink) -> Option<Vec<BString>> {
        Some(vec![path_bytes(file).into()])
    }
}

//! One host link under the rules of one release, and what all its phases ask of the command.

use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_formats::Machine;
use nvar_input::{Flavour, System};

use super::rules::Rules;
use super::store::Store;
use crate::LaunchSimulator;
use crate::command::Environment;
use crate::command::host::HostRequest;

pub(super) struct Job<'j, 'a> {
    pub(super) request: &'j HostRequest,
    pub(super) flavour: Flavour,
    pub(super) rules: &'static Rules,
    pub(super) machine: Machine,
    /// Those of `-L`, then the linker's own.
    pub(super) directories: &'j [PathBuf],
    pub(super) has_stub: bool,
    /// Whether to stand in for the output, and not to look ahead to its load.
    pub(super) stands_in: bool,
    pub(super) launcher: Option<&'j LaunchSimulator>,
    /// Whether to take it that LTO keeps every reference of intermediate code, or as few as it may.
    pub(super) lto_keeps_all: bool,
    pub(super) store: &'j Store<'a>,
    pub(super) system: &'a dyn System,
    pub(super) environment: &'j Environment,
}

impl Job<'_, '_> {
    pub(super) fn checks_objects(&self) -> bool {
        let request = self.request;
        request.checks_objects.unwrap_or(request.kind.is_program()) && !request.only_warns_of_undefined
    }

    /// Also where what it finds is only a warning.
    pub(super) fn examines_libraries(&self) -> bool {
        self.request.checks_libraries.unwrap_or(self.request.kind.is_program()) && self.rules.checks_libraries
    }

    /// The names that are needed before any input is read.
    pub(super) fn roots(&self) -> impl Iterator<Item = &[u8]> {
        let default = self.request.kind.is_program().then_some(&b"_start"[..]);
        let entry = self.request.entry.as_ref().map(|name| &name[..]).or(default);
        self.request.wanted.iter().map(|name| &name[..]).chain(entry)
    }

    pub(super) fn default_directories(&self) -> &[PathBuf] {
        &self.directories[self.request.directories.len()..]
    }

    pub(super) fn is_in_default_directory(&self, file: &Path) -> bool {
        self.default_directories().iter().any(|directory| file.starts_with(directory))
    }

    pub(super) fn variable(&self, name: &str) -> Option<BString> {
        self.environment.get(self.system, name)
    }
}

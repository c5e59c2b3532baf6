//! The files and the driver's plans that have been read for a command.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BStr;
use nvar_formats::Platform;
use nvar_input::{Memo, System, as_path, library_file_names};

use super::store::Content;
use crate::command::host::Plans;

pub struct HipSimulator<'a> {
    pub(super) system: &'a dyn System,
    pub(super) contents: Memo<PathBuf, Arc<Content>>,
    /// By directory.
    pub(super) bitcode_libraries: Memo<PathBuf, Arc<Vec<PathBuf>>>,
    pub(super) plans: Plans,
    pub(super) asks_driver: bool,
}

impl<'a> HipSimulator<'a> {
    pub fn new(system: &'a dyn System) -> Self {
        Self {
            system,
            contents: Memo::default(),
            bitcode_libraries: Memo::default(),
            plans: Plans::default(),
            asks_driver: true,
        }
    }

    /// For a command that stands for no particular driver.
    pub fn from_inputs(system: &'a dyn System) -> Self {
        Self { asks_driver: false, ..Self::new(system) }
    }

    pub fn has_code_in(&self, files: &[PathBuf]) -> bool {
        files
            .iter()
            .any(|file| self.read(file).objects().iter().any(|object| object.code.platform() == Some(Platform::Hip)))
    }

    pub(super) fn read(&self, path: &Path) -> Arc<Content> {
        self.contents.get(path, || Arc::new(Content::read(self.system, path)))
    }
}

impl HipSimulator<'_> {
    /// The first file that `-l<name>` could mean.
    pub(crate) fn find(&self, name: &BStr, endings: &[&str], directories: &[PathBuf]) -> Option<PathBuf> {
        let names = library_file_names(name, endings);
        let mut paths = directories.iter().flat_map(|directory| names.iter().map(|name| directory.join(as_path(name))));
        paths.find(|path| self.system.identity(path).is_ok())
    }
}

//! The toolkit that a command runs, and the files that have been read for it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use nvar_formats::Machine;
use nvar_formats::cuda::{CudaVersion, Target};
use nvar_gpu::{Release, VersionSource};
use nvar_input::{Memo, System};

use super::selection::Selector;
use super::store::Content;
use crate::command::Toolkit;
use crate::{Command, DeviceLink, Tool, Toolchain};

pub struct NvlinkSimulator<'a> {
    pub(super) system: &'a dyn System,
    pub(super) contents: Memo<PathBuf, Arc<Content>>,
    pub(super) toolkit: Toolkit,
    pub(super) release: Release,
    /// What `-l` accepts archives for.
    pub(super) machine: Option<Machine>,
}

impl<'a> NvlinkSimulator<'a> {
    /// `version` overrides that of the command's own toolkit.
    pub fn new(system: &'a dyn System, command: &Command, version: Option<CudaVersion>) -> Self {
        let mut simulator = Self::without_toolkit(system, command);
        // The libraries of one release are no guide to those of another.
        let toolkit = Toolkit::of(command, simulator.machine, system);
        if version.zip(toolkit.version).is_none_or(|(told, own)| told == own) {
            simulator.toolkit = toolkit;
        }
        simulator.set_release(command, version);
        simulator
    }

    /// For a command that stands for no particular nvcc.
    pub fn from_inputs(system: &'a dyn System, command: &Command, version: Option<CudaVersion>) -> Self {
        let mut simulator = Self::without_toolkit(system, command);
        simulator.set_release(command, version);
        simulator
    }

    fn without_toolkit(system: &'a dyn System, command: &Command) -> Self {
        let mut simulator = Self {
            system,
            contents: Memo::default(),
            toolkit: Toolkit::default(),
            release: Release::new(None),
            machine: None,
        };
        let mut contents = command.request.files.iter().map(|file| simulator.read(&file.value));
        let first = contents.find_map(|content| content.objects().first()?.machine.filter(|machine| machine.is_host()));
        simulator.machine = command.request.machine.or(first).or(Machine::native());
        simulator
    }

    fn set_release(&mut self, command: &Command, version: Option<CudaVersion>) {
        let told = version.map(|version| (version, VersionSource::User));
        let asked = self.toolkit.version.map(|version| (version, VersionSource::Compiler));
        self.release =
            Release::new(told.or(asked).or_else(|| Some((self.newest_toolkit(command)?, VersionSource::Inputs))));
    }

    pub(super) fn blank(&self, command: &Command) -> DeviceLink {
        let mut directories = command.request.directories.clone();
        if command.tool == Tool::Nvcc {
            directories.extend_from_slice(self.toolkit.library_directories.as_deref().unwrap_or_default());
        }
        if self.release.rules.searches_library_path {
            directories.extend(command.environment.directories(self.system, "LIBRARY_PATH"));
        }
        let toolkit_directories = self.toolkit.library_directories.clone();
        DeviceLink {
            directories,
            own_directories: command.request.directories.clone(),
            toolkit_directories,
            ..DeviceLink::new(Toolchain::Cuda(self.release), self.machine)
        }
    }

    pub(super) fn read(&self, path: &Path) -> Arc<Content> {
        self.contents.get(path, || Arc::new(Content::read(self.system, path)))
    }

    pub(super) fn selector(&self, command: &Command, target: Target) -> Selector<'_> {
        Selector { release: &self.release, target, lto: command.request.switches.lto }
    }
}

//! The planner for nvcc and nvlink: turns a command into a job for the back end and a list of targets.

mod files;
mod inputs;
pub(super) mod registration;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use nvar_formats::Machine;
use nvar_formats::cuda::{CudaVersion, Target};
use nvar_formats::inventory::CodeKind;
use nvar_gpu::images::MAX_TARGETS;
use nvar_gpu::{Release, VersionSource};
use nvar_input::{Memo, System, Unknown, directory_of, map_in_order};

pub(super) use self::files::NvlinkFile;
use self::files::Object;
use self::inputs::Inputs;
pub(super) use self::inputs::search_library;
use super::link::{Job, LinkInput, Options, Selector};
use crate::command::{Product, Toolkit};
use crate::{Command, DeviceLink, DeviceLinkError, Rejection, Tool, Toolchain, Warning};

/// This device exists on every machine where NVIDIA's driver has a GPU.
const GPU_DEVICE: &str = "/dev/nvidiactl";

/// The runs of nvlink that one command performs.
pub(super) struct Plan {
    pub(super) job: Job,
    /// The real targets. nvlink runs once for each.
    pub(super) targets: Vec<Target>,
    /// The first virtual target, if the command has no real one.
    pub(super) virtual_target: Option<Target>,
    /// Whether nvcc then writes a device-link object, which registers the modules.
    pub(super) registers_modules: bool,
    /// The host objects behind the job's entries.
    objects: Vec<Arc<Object>>,
}

/// Plans commands for one toolkit, and reads each input file once.
pub(super) struct Planner<'a> {
    pub(super) system: &'a dyn System,
    pub(super) release: Release,
    toolkit: Toolkit,
    /// The host processor. `-l` skips archives for any other.
    machine: Option<Machine>,
    files: Memo<PathBuf, Arc<NvlinkFile>>,
}

impl<'a> Planner<'a> {
    /// The release is `version`, or else that of the command's toolkit, or else the newest that compiled an input.
    pub(super) fn new(
        system: &'a dyn System,
        command: &Command,
        version: Option<CudaVersion>,
        uses_toolkit: bool,
    ) -> Self {
        let mut planner = Self {
            system,
            release: Release::new(None),
            toolkit: Toolkit::default(),
            machine: None,
            files: Memo::default(),
        };
        let mut files = command.request.files.iter().map(|file| planner.read(&file.value));
        let first = files.find_map(|file| file.objects().first()?.machine.filter(|machine| machine.is_host()));
        planner.machine = command.request.machine.or(first).or(Machine::native());
        if uses_toolkit {
            let toolkit = Toolkit::of(command, planner.machine, system);
            // The libraries of the installed release say nothing about those of another one.
            if version.zip(toolkit.version).is_none_or(|(requested, installed)| requested == installed) {
                planner.toolkit = toolkit;
            }
        }
        let version = version
            .map(|version| (version, VersionSource::User))
            .or(planner.toolkit.version.map(|version| (version, VersionSource::Compiler)))
            .or_else(|| Some((planner.newest_toolkit(command)?, VersionSource::Inputs)));
        planner.release = Release::new(version);
        planner
    }

    /// Returns a result that has only the toolchain and the search path filled in.
    pub(super) fn empty_link(&self, command: &Command) -> DeviceLink {
        let added = if command.tool == Tool::Nvcc { self.toolkit_directories() } else { &[] };
        let mut directories = command.request.directories_in_order(added, self.release.rules);
        if self.release.rules.searches_library_path {
            directories.extend(command.environment.directories(self.system, "LIBRARY_PATH"));
        }
        DeviceLink {
            directories,
            own_directories: command.request.directories.clone(),
            toolkit_directories: self.toolkit.library_directories.clone(),
            ..DeviceLink::new(Toolchain::Cuda(self.release), self.machine)
        }
    }

    /// Records the command's targets and inputs in `link`, with whatever is wrong with them. Returns `None` if nvlink
    /// would not run, or if the command has something that nvar does not model.
    pub(super) fn plan(&self, command: &Command, link: &mut DeviceLink) -> Option<Plan> {
        let request = &command.request;
        link.unknowns.extend(request.unknowns.iter().cloned());
        let requested = request.targets.resolve(command.tool, &self.release);
        link.targets = requested.real.into_iter().map(|(target, argument)| (target.into(), argument)).collect();
        if requested.is_native && self.system.identity(Path::new(GPU_DEVICE)).is_ok() {
            link.unknowns.insert(Unknown::NativeTarget);
        }
        let targets = Vec::from_iter(link.real_targets().into_iter().filter_map(|target| target.cuda()));
        if command.tool == Tool::Nvcc && request.product == Product::Image && targets.len() != 1 {
            link.unknowns.insert(Unknown::Option("-cubin or -fatbin".into()));
        }
        // It is not known which release between two tested ones brought an option.
        if !self.release.is_tested() && self.release.is_known() {
            let later = request.later_options(self.release.rules);
            link.unknowns.extend(later.map(|(_, name)| Unknown::Option(format!("-{name}").into())));
        }
        if targets.len() > MAX_TARGETS {
            link.unknowns.insert(Unknown::Option(format!("a list of over {MAX_TARGETS} targets").into()));
        }
        if !link.unknowns.is_empty() {
            return None;
        }
        for rejection in self.rejections(command).into_iter().chain(requested.rejections) {
            link.add_error(DeviceLinkError::Rejected(rejection), None);
        }
        if request.product == Product::BinaryWithoutDeviceLink {
            return None;
        }
        if link.fails() {
            // The inputs of a rejected command are still listed, because a fix may refer to them.
            inputs::list(self, command, &[], link);
            return None;
        }

        let inputs = inputs::list(self, command, &targets, link);
        let options = self.options(command, &inputs);
        if options.warnings_are_fatal(self.release.rules) {
            for warning in inputs.warnings {
                link.add_error(DeviceLinkError::Warning(warning), None);
            }
        }
        if let Some(directory) = &self.toolkit.missing_nvvm
            && request.options.lto
            && !request.has_own_nvvm
            && !targets.is_empty()
        {
            link.add_error(DeviceLinkError::NoNvvm(directory.clone()), None);
        }
        Some(Plan {
            virtual_target: if targets.is_empty() { requested.first_virtual } else { None },
            targets,
            registers_modules: options.lists_modules && command.tool == Tool::Nvcc,
            objects: inputs.objects,
            job: Job {
                release: self.release,
                options,
                entries: inputs.entries,
                has_fatal_input: link.errors.keys().any(is_fatal),
                has_unread_input: link.unknowns.iter().any(|unknown| matches!(unknown, Unknown::Input(_))),
            },
        })
    }

    fn rejections(&self, command: &Command) -> Vec<Rejection> {
        let request = &command.request;
        let mut rejections = request.rejections.clone();
        if self.release.is_tested() {
            let later = request.later_options(self.release.rules);
            rejections.splice(..0, later.map(|(tool, name)| Rejection::LaterOption(tool, name)));
        }
        if request.files.is_empty() && rejections.is_empty() {
            rejections.push(Rejection::NoInputs);
        }
        if let Some(directory) = request.output.as_deref().map(directory_of)
            && self.system.identity(directory).is_err()
        {
            rejections.push(Rejection::NoOutputDirectory(directory.to_owned()));
        }
        rejections
    }

    fn options(&self, command: &Command, inputs: &Inputs) -> Options {
        let request = &command.request;
        let is_outside_toolkit = |input: &LinkInput| {
            let directory = self.system.real_path(directory_of(&input.location.file)).unwrap_or_default();
            !self.toolkit_directories().contains(&directory)
        };
        let is_relocatable = request.options.relocatable && self.release.rules.links_relocatably;
        Options {
            lists_modules: request.product != Product::Image && !is_relocatable,
            checks_runtime_version: self.release.source == VersionSource::Compiler
                && inputs
                    .objects
                    .iter()
                    .any(|object| object.input.is_device_runtime && is_outside_toolkit(&object.input)),
            ..request.options.clone()
        }
    }

    /// Returns the newest toolkit that compiled one of the command's modules.
    fn newest_toolkit(&self, command: &Command) -> Option<CudaVersion> {
        let toolkit = |input: &&LinkInput| {
            let first_of = |kind| input.images().iter().find(|image| image.kind == kind);
            first_of(CodeKind::Cubin).or(first_of(CodeKind::Ptx))?.code().ok()??.toolkit
        };
        map_in_order(&Vec::from_iter(self.inputs_of(command).modules()), toolkit).into_iter().flatten().max()
    }

    /// Lists a command's inputs without decoding their code, and discards any errors.
    pub(super) fn inputs_of(&self, command: &Command) -> Inputs {
        inputs::list(self, command, &[], &mut self.empty_link(command))
    }

    pub(super) fn selector(&self, command: &Command, target: Target) -> Selector<'_> {
        Selector { release: &self.release, target, lto: command.request.options.lto }
    }

    pub(super) fn toolkit_directories(&self) -> &[PathBuf] {
        self.toolkit.library_directories.as_deref().unwrap_or_default()
    }

    fn read(&self, path: &Path) -> Arc<NvlinkFile> {
        self.files.get(path, || Arc::new(NvlinkFile::read(self.system, path)))
    }
}

/// Whether nvlink exits on this error while it opens its inputs, before it looks for undefined symbols.
fn is_fatal(error: &DeviceLinkError) -> bool {
    matches!(
        error,
        DeviceLinkError::Unusable(_)
            | DeviceLinkError::ThinMember(_)
            | DeviceLinkError::NoNvvm(_)
            | DeviceLinkError::Warning(Warning::SkippedLibrary { .. })
    )
}

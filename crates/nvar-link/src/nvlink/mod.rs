//! Simulates `nvcc -dlink` and `nvlink`.

mod host_lists;
mod inputs;
mod limits;
mod liveness;
mod merge;
mod registration;
mod rules;
mod run;
mod selection;
mod store;
mod survey;

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use nvar_formats::Machine;
use nvar_formats::cuda::{CudaVersion, ImageKind, Target};

use self::host_lists::HostUse;
use self::store::Object;
use crate::by_path::ByPath;
use crate::images::MOST_TARGETS;

use self::limits::Excess;
use self::registration::Covered;
pub use self::rules::{Release, VersionSource};
pub(crate) use self::rules::{Rules, TRIED};
use self::run::Job;
use self::store::Content;
use crate::command::{Product, Toolkit};
use crate::device_link::{
    Clash, ClashKind, DeviceLink, Doubt, Fault, Input, Kept, LibrarySearch, Lost, RegisteredModule, Share, Warning,
};
use crate::{Command, DeviceLinker, DeviceNeed, Rejection, Symbol, System, Tool, Toolchain, folder_of};

/// Exists wherever NVIDIA's driver has a GPU.
const GPU_DEVICE: &str = "/dev/nvidiactl";

pub struct Simulator<'a> {
    system: &'a dyn System,
    contents: ByPath<Content>,
    toolkit: Toolkit,
    release: Release,
    /// What `-l` accepts archives for.
    machine: Option<Machine>,
}

impl<'a> Simulator<'a> {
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
            contents: ByPath::new(),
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

    fn link(&self, command: &Command) -> DeviceLink {
        let request = &command.request;
        let mut link = self.blank(command);
        link.doubts.extend(request.doubts.iter().cloned());
        let targets = request.targets.resolve(command.tool, &self.release);
        link.targets = targets.real.into_iter().map(|(target, argument)| (target.into(), argument)).collect();
        if targets.is_native && self.system.identity(Path::new(GPU_DEVICE)).is_ok() {
            link.doubts.insert(Doubt::NativeTarget);
        }
        let real = Vec::from_iter(link.real_targets().into_iter().filter_map(|target| target.cuda()));
        if command.tool == Tool::Nvcc && request.product == Product::Image && real.len() != 1 {
            link.doubts.insert(Doubt::Option("-cubin or -fatbin".into()));
        }
        if real.len() > MOST_TARGETS {
            link.doubts.insert(Doubt::Option(format!("a list of over {MOST_TARGETS} targets").into()));
        }
        if !link.doubts.is_empty() {
            return link;
        }
        for rejection in self.rejections(command).into_iter().chain(targets.rejections) {
            link.add_fault(Fault::Rejected(rejection), None);
        }
        if request.product == Product::BinaryAlone {
            return link;
        }
        let is_rejected = link.fails();
        let inputs = inputs::list(self, command, if is_rejected { &[] } else { &real }, &mut link);
        if is_rejected {
            return link;
        }

        let relinks = request.switches.relocatable && self.release.rules.links_relocatably;
        let lists_modules = request.product != Product::Image && !relinks;
        let covered = if lists_modules { Covered::by(&inputs) } else { Covered::default() };
        let job =
            Job { release: &self.release, request, inputs: &inputs, covered, host: HostUse::of(request, &inputs) };
        self.link_targets(&job, &real, targets.first_virtual, &mut link);
        if lists_modules && command.tool == Tool::Nvcc && !link.fails() {
            let repeats = registration::repeats(&inputs, &job.covered, self.release.rules);
            repeats.into_iter().for_each(|fault| link.add_fault(fault, None));
            link.registered =
                Some(registration::registered(&inputs, &job.covered, self.release.rules, link.keeps_runtime));
        }
        link
    }

    fn link_targets(&self, job: &Job, real: &[Target], first_virtual: Option<Target>, link: &mut DeviceLink) {
        let switches = &job.request.switches;
        job.inputs.objects().filter_map(|object| job.covered.loss(object)).for_each(|lost| link.add_loss(lost, None));
        for warning in job.inputs.warnings.iter().filter(|_| job.warnings_are_errors()) {
            link.add_fault(Fault::Warning(warning.clone()), None);
        }
        if let Some(folder) =
            self.toolkit.missing_nvvm.as_ref().filter(|_| switches.lto && !switches.has_own_nvvm && !real.is_empty())
        {
            link.add_fault(Fault::NoNvvm(folder.clone()), None);
        }
        // With only virtual targets nothing is linked, and only PTX counts as an image. The first ends `-Werror`.
        if let Some(target) = first_virtual.filter(|_| real.is_empty()) {
            let has_ptx = |object: &Object| {
                object.labels().any(|(kind, own)| kind == ImageKind::Ptx && own.number <= target.number)
            };
            for object in
                job.inputs.objects().take_while(|object| !has_ptx(object)).filter(|object| object.module.is_some())
            {
                job.missing_image_error(object)
                    .into_iter()
                    .for_each(|fault| link.add_fault(fault, Some(target.into())));
            }
        }
        let mut needs: IndexMap<Symbol, DeviceNeed> = IndexMap::new();
        for (need, kept) in job.run_all(real, link) {
            link.kept_because.extend(kept.map(|kept| (need.symbol.clone(), kept)));
            need.add_to(&mut needs);
        }
        link.undefined = needs.into_values().collect();
    }

    fn rejections(&self, command: &Command) -> Vec<Rejection> {
        let request = &command.request;
        let mut rejections = request.rejections.clone();
        rejections.extend((request.files.is_empty() && rejections.is_empty()).then_some(Rejection::NoInputs));
        let missing = request.output.as_deref().map(folder_of).filter(|folder| self.system.identity(folder).is_err());
        rejections.extend(missing.map(|folder| Rejection::NoOutputFolder(folder.to_owned())));
        rejections
    }

    fn blank(&self, command: &Command) -> DeviceLink {
        let mut folders = command.request.folders.clone();
        if command.tool == Tool::Nvcc {
            folders.extend_from_slice(self.toolkit_folders());
        }
        if self.release.rules.searches_library_path {
            folders.extend(command.environment.folders(self.system, "LIBRARY_PATH"));
        }
        let toolkit_folders = self.toolkit.library_folders.clone();
        DeviceLink {
            folders,
            own_folders: command.request.folders.clone(),
            toolkit_folders,
            ..DeviceLink::new(Toolchain::Cuda(self.release), self.machine)
        }
    }

    fn read(&self, path: &Path) -> Arc<Content> {
        self.contents.get(path, || Content::read(self.system, path))
    }
}

fn add_excesses(link: &mut DeviceLink, excesses: impl IntoIterator<Item = Excess>, target: Target) {
    for excess in excesses {
        match excess {
            Excess::Certain(fault) => link.add_fault(fault, Some(target.into())),
            Excess::Possible(doubt) => link.doubts.extend([doubt]),
        }
    }
}

//! Simulates `nvcc -dlink` and `nvlink`.

mod host_lists;
mod inputs;
mod limits;
mod liveness;
mod merge;
mod registration;
mod run;
mod selection;
mod simulator;
mod store;
mod survey;

use nvar_formats::GpuTarget;
use nvar_formats::inventory::CodeKind;
use nvar_input::Unknown;
use std::path::Path;

use indexmap::IndexMap;
use nvar_formats::cuda::Target;

use self::host_lists::HostUse;
use self::registration::Covered;
use self::run::Job;
pub use self::simulator::NvlinkSimulator;
use self::store::Object;
use crate::command::Product;
use crate::{Command, DeviceLink, DeviceLinkError, Rejection, Tool};
use nvar_gpu::VersionSource;
use nvar_gpu::images::MAX_TARGETS;
use nvar_input::{Symbol, UndefinedDeviceSymbol, directory_of};

/// Exists wherever NVIDIA's driver has a GPU.
const GPU_DEVICE: &str = "/dev/nvidiactl";

impl NvlinkSimulator<'_> {
    fn link(&self, command: &Command) -> DeviceLink {
        let request = &command.request;
        let mut link = self.blank(command);
        link.unknowns.extend(request.unknowns.iter().cloned());
        let targets = request.targets.resolve(command.tool, &self.release);
        link.targets = targets.real.into_iter().map(|(target, argument)| (target.into(), argument)).collect();
        if targets.is_native && self.system.identity(Path::new(GPU_DEVICE)).is_ok() {
            link.unknowns.insert(Unknown::NativeTarget);
        }
        let real = Vec::from_iter(link.real_targets().into_iter().filter_map(|target| target.cuda()));
        if command.tool == Tool::Nvcc && request.product == Product::Image && real.len() != 1 {
            link.unknowns.insert(Unknown::Option("-cubin or -fatbin".into()));
        }
        if real.len() > MAX_TARGETS {
            link.unknowns.insert(Unknown::Option(format!("a list of over {MAX_TARGETS} targets").into()));
        }
        if !link.unknowns.is_empty() {
            return link;
        }
        for rejection in self.rejections(command).into_iter().chain(targets.rejections) {
            link.add_error(DeviceLinkError::Rejected(rejection), None);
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
        let is_foreign = |object: &Object| {
            let directory = self.system.real_path(directory_of(&object.location.file)).unwrap_or_default();
            !self.toolkit.library_directories.iter().flatten().any(|own| *own == directory)
        };
        let has_foreign_runtime = self.release.source == VersionSource::Compiler
            && inputs.objects().any(|object| object.is_device_runtime && is_foreign(object));
        let host = HostUse::of(request, &inputs);
        let job = Job { release: &self.release, request, inputs: &inputs, covered, host, has_foreign_runtime };
        self.link_targets(&job, &real, targets.first_virtual, &mut link);
        if lists_modules && command.tool == Tool::Nvcc && !link.fails() {
            let repeats = registration::repeats(&inputs, &job.covered, self.release.rules);
            repeats.into_iter().for_each(|error| link.add_error(error, None));
            link.registered =
                Some(registration::registered(&inputs, &job.covered, self.release.rules, link.keeps_runtime));
        }
        link
    }

    fn link_targets(&self, job: &Job, real: &[Target], first_virtual: Option<Target>, link: &mut DeviceLink) {
        let switches = &job.request.switches;
        job.inputs
            .objects()
            .filter_map(|object| job.covered.loss(object))
            .for_each(|lost| link.add_skipped(lost, None));
        for warning in job.inputs.warnings.iter().filter(|_| job.warnings_are_errors()) {
            link.add_error(DeviceLinkError::Warning(warning.clone()), None);
        }
        if let Some(directory) =
            self.toolkit.missing_nvvm.as_ref().filter(|_| switches.lto && !switches.has_own_nvvm && !real.is_empty())
        {
            link.add_error(DeviceLinkError::NoNvvm(directory.clone()), None);
        }
        // With only virtual targets nothing is linked, and only PTX counts as an image. The first ends `-Werror`.
        if let Some(target) = first_virtual.filter(|_| real.is_empty()) {
            let has_ptx = |object: &Object| {
                object.labels().any(|(kind, own)| {
                    kind == CodeKind::Ptx
                        && own.and_then(GpuTarget::cuda).is_some_and(|own| own.number <= target.number)
                })
            };
            for object in
                job.inputs.objects().take_while(|object| !has_ptx(object)).filter(|object| object.module.is_some())
            {
                job.missing_image_error(object)
                    .into_iter()
                    .for_each(|error| link.add_error(error, Some(target.into())));
            }
        }
        let mut needs: IndexMap<Symbol, UndefinedDeviceSymbol> = IndexMap::new();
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
        let missing =
            request.output.as_deref().map(directory_of).filter(|directory| self.system.identity(directory).is_err());
        rejections.extend(missing.map(|directory| Rejection::NoOutputDirectory(directory.to_owned())));
        rejections
    }
}

//! The simulator's answers to a fix, most of which concern a command's inputs apart from linking them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use hashbrown::HashSet;
use nvar_formats::GpuTarget;
use nvar_formats::cuda::{CudaVersion, DeviceSymbol, Linkage, Target};
use nvar_formats::inventory::CodeKind;
use nvar_gpu::images;
use nvar_input::{Symbol, System, map_in_order};

use super::host_lists::HostUse;
use super::inputs::{self, Inputs};
use super::simulator::NvlinkSimulator;
use super::store::Object;
use crate::command::Request;
use crate::{Command, DeviceLink, DeviceLinker};

impl DeviceLinker for NvlinkSimulator<'_> {
    fn system(&self) -> &dyn System {
        self.system
    }

    fn simulate(&self, command: &Command) -> DeviceLink {
        self.link(command)
    }

    fn has_modules(&self, command: &Command) -> bool {
        modules(&self.inputs_of(command)).next().is_some()
    }

    fn common_targets(&self, command: &Command) -> Vec<GpuTarget> {
        let inputs = self.inputs_of(command);
        let own: BTreeSet<_> = modules(&inputs).flat_map(|object| images::own_targets(object.labels())).collect();
        let serves_all =
            |&target: &Target| modules(&inputs).all(|object| self.selector(command, target).has_image(object));
        own.into_iter()
            .filter(|&target| self.release.may_know(target))
            .take(images::MAX_TARGETS)
            .filter(serves_all)
            .map(Into::into)
            .collect()
    }

    fn definitions(&self, command: &Command) -> HashSet<Symbol> {
        self.definitions_where(command, |_, _| true)
    }

    fn essential_definitions(&self, command: &Command) -> HashSet<Symbol> {
        let host = HostUse::of(&Request::default(), &self.inputs_of(command));
        self.definitions_where(command, |object, symbol| {
            let is_objects_own =
                object.location.member.is_none() && symbol.linkage == Linkage::Exported && !symbol.is_weak;
            is_objects_own || host.kernels.matches(&symbol.name) || host.variables.matches(&symbol.name)
        })
    }

    fn find_library(&self, name: &[u8], directories: &[PathBuf]) -> Option<PathBuf> {
        self.search(name, None, directories).0.taken().cloned()
    }

    fn toolkit_directories(&self) -> &[PathBuf] {
        self.toolkit.library_directories.as_deref().unwrap_or_default()
    }
}

impl NvlinkSimulator<'_> {
    /// For the command's targets, or for a module's own if it serves none of those.
    fn definitions_where(
        &self,
        command: &Command,
        is_wanted: impl Fn(&Object, &DeviceSymbol) -> bool,
    ) -> HashSet<Symbol> {
        let inputs = self.inputs_of(command);
        let targets = Vec::from_iter(
            command.request.targets.resolve(command.tool, &self.release).real.into_iter().map(|(target, _)| target),
        );
        let mut defined = HashSet::new();
        for object in modules(&inputs) {
            let served: Vec<_> =
                targets.iter().copied().filter(|&target| self.selector(command, target).has_image(object)).collect();
            let own = if served.is_empty() { images::own_targets(object.labels()) } else { served };
            for target in own.into_iter().take(images::MAX_TARGETS) {
                let symbols = self.selector(command, target).select(object).symbols().iter();
                defined.extend(
                    symbols
                        .filter(|symbol| symbol.is_defined() && is_wanted(object, symbol))
                        .map(|symbol| Symbol::new(&symbol.name)),
                );
            }
        }
        defined
    }

    pub(super) fn newest_toolkit(&self, command: &Command) -> Option<CudaVersion> {
        let inputs = self.inputs_of(command);
        let toolkit = |object: &&Object| object.code(readable_image(object)?).ok()??.toolkit;
        map_in_order(&Vec::from_iter(modules(&inputs)), toolkit).into_iter().flatten().max()
    }

    fn inputs_of(&self, command: &Command) -> Inputs {
        inputs::list(self, command, &[], &mut self.blank(command))
    }
}

fn modules(inputs: &Inputs) -> impl Iterator<Item = &Object> {
    inputs.objects().filter(|object| object.module.is_some() && !object.is_device_runtime)
}

fn readable_image(object: &Object) -> Option<usize> {
    [CodeKind::Cubin, CodeKind::Ptx].into_iter().find_map(|wanted| object.labels().position(|(kind, _)| kind == wanted))
}

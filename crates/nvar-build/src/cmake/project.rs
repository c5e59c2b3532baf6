//! CMake's targets, as the steps show them.

use std::path::{Path, PathBuf};

use hashbrown::HashMap;
use nvar_check::{Sides, resolve};
use nvar_formats::GpuCode;
use nvar_input::{FileSystem, path_bytes};
use nvar_link::LoaderEnv;

use crate::Tree;
use crate::overlay::{self, OverlayFs};
use crate::step::{Action, Step, target_name};

pub(crate) struct Project<'p> {
    pub(super) tree: &'p Tree<'p>,
    overlay: &'p OverlayFs<'p>,
    /// The step that makes each target's file.
    by_name: HashMap<String, &'p Step>,
    by_output: HashMap<&'p Path, &'p Step>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Objects,
    Static,
    Shared,
    Program,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Target {
    pub(super) name: String,
    pub(super) kind: Kind,
}

impl<'p> Project<'p> {
    pub(crate) fn of(tree: &'p Tree, overlay: &'p OverlayFs) -> Self {
        let is_own =
            |step: &&Step| matches!(step.action, Action::HostLink(_) | Action::Archive(_) | Action::Unknown(_));
        let products = || tree.steps.iter().filter(is_own);
        Self {
            tree,
            overlay,
            by_name: products().filter_map(|step| Some((step.target_name()?, step))).collect(),
            by_output: products().map(|step| (step.output.as_path(), step)).collect(),
        }
    }

    pub(super) fn named(&self, name: String) -> Target {
        let kind = match self.by_name.get(&name) {
            None => Kind::Objects,
            Some(Step { action: Action::Archive(_), .. }) => Kind::Static,
            Some(step) if step.makes_library() => Kind::Shared,
            Some(_) => Kind::Program,
        };
        Target { name, kind }
    }

    /// The one whose product or object this is. `path` is absolute.
    pub(super) fn owner(&self, path: &Path) -> Option<Target> {
        let files = self.overlay.in_directory(&self.tree.top);
        let path = files.real_path(path).unwrap_or_else(|_| overlay::resolve(&files, path));
        let name = match self.by_output.get(path.as_path()) {
            Some(step) => step.target_name(),
            None => target_name(self.tree.steps.iter().find_map(|step| extracted_from(step, &path)).unwrap_or(&path)),
        };
        name.map(|name| self.named(name))
    }

    fn inputs(&self, target: &Target) -> &'p [PathBuf] {
        self.by_name.get(&target.name).map_or(&[], |step| &step.inputs)
    }

    /// The libraries of this project that are on its link line.
    pub(super) fn libraries(&self, target: &Target) -> Vec<Target> {
        let steps = self.inputs(target).iter().filter_map(|input| self.by_output.get(input.as_path()));
        steps.filter_map(|step| step.target_name()).map(|name| self.named(name)).collect()
    }

    pub(super) fn has_device_link(&self, target: &Target) -> bool {
        self.inputs(target).iter().any(|input| input.ends_with("cmake_device_link.o"))
    }

    pub(super) fn objects(&self, target: &Target) -> impl Iterator<Item = &'p PathBuf> + use<'p> {
        self.inputs(target)
            .iter()
            .filter(|input| path_bytes(input).ends_with(b".o") && !input.ends_with("cmake_device_link.o"))
    }

    pub(super) fn has_modules(&self, target: &Target) -> bool {
        let code = |path: &PathBuf| GpuCode::of(&self.tree.system.read(path).ok()?).ok();
        self.objects(target).any(|path| matches!(code(path), Some(GpuCode::CudaModules(_))))
    }

    /// Whether its objects and archives have all the device code that they call.
    pub(super) fn is_self_contained(&self, target: &Target) -> bool {
        let archives = self.inputs(target).iter().filter(|input| path_bytes(input).ends_with(b".a"));
        let inputs = Vec::from_iter(self.objects(target).chain(archives).cloned());
        let files = self.overlay.in_directory(&self.tree.top);
        resolve(&files, &inputs, &[], &LoaderEnv::default(), Sides { host: false, device: true })
            .is_ok_and(|outcomes| outcomes.iter().all(|outcome| outcome.device.is_empty()))
    }
}

/// The first object of a device-only archive.
fn extracted_from<'s>(step: &'s Step, archive: &Path) -> Option<&'s PathBuf> {
    if let Action::DeviceArchive(objects) = &step.action {
        objects.first().filter(|_| step.output == archive)
    } else {
        None
    }
}

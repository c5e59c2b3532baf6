//! Maps the steps of a tree to CMake's targets, so that findings can point at CMakeLists.txt and give their fixes in
//! CMake.
//!
//! `snippets` writes the lines of a fix, together with the `change` that each makes to the tree's steps. `adviser` checks
//! a copy of the tree with those changes, and offers the lines only if that passes.

mod adviser;
mod change;
mod settings;
mod snippets;

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use hashbrown::HashMap;
use nvar_check::{Sides, resolve};
use nvar_formats::GpuCode;
use nvar_input::{FileSystem, path_bytes};
use nvar_link::LoaderEnv;

pub(crate) use self::adviser::Adviser;
pub(crate) use self::settings::{CACHE, Settings};
use crate::overlay::{self, Position, View};
use crate::prediction::Prediction;
use crate::step::{Action, Step, StepId, target_name};
use crate::tree::Tree;

const DEVICE_LINK_OBJECT: &str = "cmake_device_link.o";

/// The CMake targets of a build tree, as far as its steps show them.
struct Project<'p> {
    tree: &'p Tree<'p>,
    settings: &'p Settings,
    /// The files at the end of the build.
    files: View<'p>,
    /// The step that makes each target's file.
    by_name: HashMap<String, StepId>,
    by_output: HashMap<&'p Path, StepId>,
}

/// The type of a CMake target.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum TargetKind {
    Objects,
    Static,
    Shared,
    Program,
}

/// A CMake target.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Target {
    name: String,
    kind: TargetKind,
}

impl<'p> Project<'p> {
    fn of(prediction: &'p Prediction) -> Option<Self> {
        let (tree, steps) = (prediction.tree, &prediction.tree.steps);
        let is_own = |&id: &StepId| {
            steps[id].is_host_link() || matches!(steps[id].action, Action::Archive(_) | Action::UnknownLink(_))
        };
        let products = || StepId::all(steps).filter(is_own);
        Some(Self {
            tree,
            settings: tree.cmake.as_ref()?,
            files: prediction.overlay.view(&tree.top, Position::END),
            by_name: products().rev().filter_map(|id| Some((steps[id].target_name()?, id))).collect(),
            by_output: products().map(|id| (steps[id].output.as_path(), id)).collect(),
        })
    }

    fn step_of(&self, target: &Target) -> Option<StepId> {
        self.by_name.get(&target.name).copied()
    }

    fn named(&self, name: String) -> Target {
        let kind = match self.by_name.get(&name).map(|&id| &self.tree.steps[id]) {
            None => TargetKind::Objects,
            Some(step) if step.is_archive() => TargetKind::Static,
            Some(step) if step.makes_library() => TargetKind::Shared,
            Some(_) => TargetKind::Program,
        };
        Target { name, kind }
    }

    /// Returns the target that builds this object, archive or binary. `path` must be absolute.
    fn owner(&self, path: &Path) -> Option<Target> {
        let made = self.files.maker(path).map(|id| self.tree.steps[id].output.clone());
        let path =
            made.or_else(|| self.files.real_path(path).ok()).unwrap_or_else(|| overlay::resolve(&self.files, path));
        let name = match self.by_output.get(path.as_path()) {
            Some(&id) => self.tree.steps[id].target_name(),
            None => target_name(
                self.files.maker(&path).and_then(|id| first_extracted(&self.tree.steps[id])).unwrap_or(&path),
            ),
        };
        name.map(|name| self.named(name))
    }

    fn inputs(&self, target: &Target) -> &'p [PathBuf] {
        self.step_of(target).map_or(&[], |id| &self.tree.steps[id].inputs)
    }

    /// Returns the project's own libraries that are on the target's link line.
    fn libraries(&self, target: &Target) -> Vec<Target> {
        let steps = self.inputs(target).iter().filter_map(|input| self.by_output.get(input.as_path()));
        steps.filter_map(|&id| self.tree.steps[id].target_name()).map(|name| self.named(name)).collect()
    }

    fn has_device_link(&self, target: &Target) -> bool {
        self.inputs(target).iter().any(|input| input.ends_with(DEVICE_LINK_OBJECT))
    }

    /// Returns the objects of a target, including those that it takes from object libraries.
    fn objects(&self, target: &Target) -> Vec<PathBuf> {
        let is_object = |path: &PathBuf| path_bytes(path).ends_with(b".o") && !path.ends_with(DEVICE_LINK_OBJECT);
        if target.kind != TargetKind::Objects {
            return self.inputs(target).iter().filter(|&file| is_object(file)).cloned().collect();
        }
        let directories = self
            .tree
            .object_directories
            .iter()
            .filter(|directory| target_name(directory).as_ref() == Some(&target.name));
        let entries = std::collections::BTreeSet::from_iter(directories)
            .into_iter()
            .filter_map(|directory| self.files.list(directory).ok());
        entries.flatten().map(|entry| entry.path).filter(is_object).collect()
    }

    /// Returns what a link gets for a library target.
    fn files_of(&self, target: &Target) -> Vec<PathBuf> {
        self.step_of(target).map_or_else(|| self.objects(target), |id| vec![self.tree.steps[id].output.clone()])
    }

    fn code_of(&self, object: &Path) -> Option<GpuCode> {
        GpuCode::of(&self.tree.system.read(object).ok()?).ok()
    }

    fn has_gpu_code(&self, target: &Target) -> bool {
        self.objects(target).iter().any(|object| self.code_of(object).is_some_and(|code| code != GpuCode::None))
    }

    /// Returns the objects of a target that have relocatable CUDA code.
    fn modules(&self, target: &Target) -> Vec<PathBuf> {
        let mut objects = self.objects(target);
        objects.retain(|object| matches!(self.code_of(object), Some(GpuCode::CudaModules(_))));
        objects
    }

    /// Whether the target's objects and archives define all the device symbols that they use.
    fn is_self_contained(&self, target: &Target) -> bool {
        let archives = self.inputs(target).iter().filter(|input| path_bytes(input).ends_with(b".a"));
        let inputs = Vec::from_iter(self.objects(target).into_iter().chain(archives.cloned()));
        resolve(&self.files, &inputs, &[], &LoaderEnv::default(), Sides { host: false, device: true })
            .is_ok_and(|outcomes| outcomes.iter().all(|outcome| outcome.device.is_empty()))
    }

    /// Finds the CMakeLists.txt and the line that define a step's target. This assumes that the build's directories mirror
    /// the source directories, as they do unless `add_subdirectory` names a binary directory.
    fn definition(&self, step: StepId) -> Option<(PathBuf, Option<u64>)> {
        let step = &self.tree.steps[step];
        let name = step.target_name()?;
        let file = self.settings.sources()?.join(self.directory_of(step)?).join("CMakeLists.txt");
        let defines = |line: &[u8]| {
            let mut args = line.fields_with(|letter| letter.is_whitespace() || "()".contains(letter));
            let is_command = |arg: &[u8]| arg.to_ascii_lowercase().contains_str("add_");
            args.next().is_some_and(is_command) && args.next() == Some(name.as_bytes())
        };
        let text = self.tree.system.read(&file).ok()?;
        let line = (1..).zip(text.lines()).find(|(_, line)| defines(line)).map(|(number, _)| number);
        Some((file, line))
    }

    /// Returns the directory of a step's target, relative to the top.
    fn directory_of(&self, step: &'p Step) -> Option<&'p Path> {
        let mut ancestors = step.target_directory.as_ref()?.ancestors();
        ancestors.find(|directory| directory.ends_with("CMakeFiles"))?.parent()?.strip_prefix(&self.tree.top).ok()
    }
}

/// Returns the first object of a device-only archive, if `step` makes one.
fn first_extracted(step: &Step) -> Option<&PathBuf> {
    step.inputs.first().filter(|_| matches!(step.action, Action::DeviceArchive))
}

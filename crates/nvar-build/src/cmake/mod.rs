//! Maps the steps of a tree to CMake's targets, so that findings can point at CMakeLists.txt and give their fixes in
//! CMake.

mod snippets;

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use hashbrown::HashMap;
use indexmap::IndexSet;
use nvar_check::{Finding, Sides, resolve};
use nvar_formats::GpuCode;
use nvar_input::{FileSystem, path_bytes};
use nvar_link::LoaderEnv;

use crate::Tree;
use crate::overlay::{self, OverlayFs};
use crate::step::{Action, Step, target_name};

/// The CMake targets of a build tree, as far as its steps show them.
pub(crate) struct Project<'p> {
    tree: &'p Tree<'p>,
    overlay: &'p OverlayFs<'p>,
    /// The step that makes each target's file.
    by_name: HashMap<String, &'p Step>,
    by_output: HashMap<&'p Path, &'p Step>,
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

    fn named(&self, name: String) -> Target {
        let kind = match self.by_name.get(&name) {
            None => TargetKind::Objects,
            Some(Step { action: Action::Archive(_), .. }) => TargetKind::Static,
            Some(step) if step.makes_library() => TargetKind::Shared,
            Some(_) => TargetKind::Program,
        };
        Target { name, kind }
    }

    /// Returns the target that builds this object, archive or binary. `path` must be absolute.
    fn owner(&self, path: &Path) -> Option<Target> {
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

    /// Returns the project's own libraries that are on the target's link line.
    fn libraries(&self, target: &Target) -> Vec<Target> {
        let steps = self.inputs(target).iter().filter_map(|input| self.by_output.get(input.as_path()));
        steps.filter_map(|step| step.target_name()).map(|name| self.named(name)).collect()
    }

    fn has_device_link(&self, target: &Target) -> bool {
        self.inputs(target).iter().any(|input| input.ends_with("cmake_device_link.o"))
    }

    fn objects(&self, target: &Target) -> impl Iterator<Item = &'p PathBuf> + use<'p> {
        self.inputs(target)
            .iter()
            .filter(|input| path_bytes(input).ends_with(b".o") && !input.ends_with("cmake_device_link.o"))
    }

    /// Whether any object of the target has relocatable CUDA code.
    fn has_modules(&self, target: &Target) -> bool {
        let code = |path: &PathBuf| GpuCode::of(&self.tree.system.read(path).ok()?).ok();
        self.objects(target).any(|path| matches!(code(path), Some(GpuCode::CudaModules(_))))
    }

    /// Whether the target's objects and archives define all the device symbols that they use.
    fn is_self_contained(&self, target: &Target) -> bool {
        let archives = self.inputs(target).iter().filter(|input| path_bytes(input).ends_with(b".a"));
        let inputs = Vec::from_iter(self.objects(target).chain(archives).cloned());
        let files = self.overlay.in_directory(&self.tree.top);
        resolve(&files, &inputs, &[], &LoaderEnv::default(), Sides { host: false, device: true })
            .is_ok_and(|outcomes| outcomes.iter().all(|outcome| outcome.device.is_empty()))
    }
}

/// Returns the first object of the device-only archive `archive`, if `step` makes that archive.
fn extracted_from<'s>(step: &'s Step, archive: &Path) -> Option<&'s PathBuf> {
    match &step.action {
        Action::DeviceArchive(objects) if step.output == archive => objects.first(),
        _ => None,
    }
}

impl Project<'_> {
    /// Adds CMake snippets to a finding of `step` or of the load of its output, and points it at the target's
    /// definition.
    pub(crate) fn advise(&self, mut finding: Finding, step: &Step) -> Finding {
        let Some(target) = step.target_name().map(|name| self.named(name)) else { return finding };
        let writer = snippets::SnippetWriter { project: self, step, target: &target, finding: &finding };
        let snippets: IndexSet<_> = finding.changes.iter().flat_map(|change| writer.snippets(change)).collect();
        finding.snippets.extend(snippets);
        if let Some(origin) = &mut finding.origin {
            (origin.file, origin.line) =
                self.definition(step, &target.name).map_or((None, None), |(file, line)| (Some(file), line));
        }
        finding
    }

    /// Finds the CMakeLists.txt and the line that define a target. This assumes that the build's directories mirror the
    /// source directories, as they do unless `add_subdirectory` names a binary directory.
    fn definition(&self, step: &Step, name: &str) -> Option<(PathBuf, Option<u64>)> {
        let directory = step
            .target_directory
            .as_ref()?
            .ancestors()
            .find(|directory| directory.ends_with("CMakeFiles"))?
            .parent()?;
        let file =
            self.tree.sources.as_ref()?.join(directory.strip_prefix(&self.tree.top).ok()?).join("CMakeLists.txt");
        let defines = |line: &[u8]| {
            let mut args = line.fields_with(|letter| letter.is_whitespace() || "()".contains(letter));
            let is_command = |arg: &[u8]| arg.to_ascii_lowercase().contains_str("add_");
            args.next().is_some_and(is_command) && args.next() == Some(name.as_bytes())
        };
        let line = (1..)
            .zip(self.tree.system.read(&file).ok()?.lines())
            .find(|(_, line)| defines(line))
            .map(|(number, _)| number);
        Some((file, line))
    }
}

//! CMake's targets, as the steps show them.

mod recipes;

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use hashbrown::HashMap;
use indexmap::IndexSet;
use nvar_diagnose::Finding;
use nvar_formats::GpuCode;
use nvar_link::{FileSystem, Sides, Site, as_word, resolve};

use crate::forecast::{self, Forecast};
use crate::step::{Action, Step, target_name};
use crate::tree::Tree;

pub(crate) struct Project<'p> {
    tree: &'p Tree<'p>,
    forecast: &'p Forecast<'p>,
    /// The step that makes each target's file.
    by_name: HashMap<String, &'p Step>,
    by_output: HashMap<&'p Path, &'p Step>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Objects,
    Static,
    Shared,
    Program,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Target {
    name: String,
    kind: Kind,
}

impl<'p> Project<'p> {
    pub(crate) fn of(tree: &'p Tree, forecast: &'p Forecast) -> Self {
        let is_own =
            |step: &&Step| matches!(step.action, Action::HostLink(_) | Action::Archive(_) | Action::Unknown(_));
        let products = || tree.steps.iter().filter(is_own);
        Self {
            tree,
            forecast,
            by_name: products().filter_map(|step| Some((step.target_name()?, step))).collect(),
            by_output: products().map(|step| (step.output.as_path(), step)).collect(),
        }
    }

    /// `finding` is one of `step`, or of the load of its output.
    pub(crate) fn advise(&self, mut finding: Finding, step: &Step) -> Finding {
        let Some(target) = step.target_name().map(|name| self.named(name)) else { return finding };
        let adviser = recipes::Adviser { project: self, step, target: &target, finding: &finding };
        let recipes: IndexSet<_> = finding.changes.iter().flat_map(|change| adviser.recipes(change)).collect();
        finding.recipes.extend(recipes);
        if let Some(origin) = &mut finding.origin {
            (origin.file, origin.line) =
                self.definition(step, &target.name).map_or((None, None), |(file, line)| (Some(file), line));
        }
        finding
    }

    /// The build's folders follow those of the sources, unless `add_subdirectory` was told otherwise.
    fn definition(&self, step: &Step, name: &str) -> Option<(PathBuf, Option<u64>)> {
        let folder =
            step.target_folder.as_ref()?.ancestors().find(|folder| folder.ends_with("CMakeFiles"))?.parent()?;
        let file = self.tree.sources.as_ref()?.join(folder.strip_prefix(&self.tree.top).ok()?).join("CMakeLists.txt");
        let defines = |line: &[u8]| {
            let mut words = line.fields_with(|letter| letter.is_whitespace() || "()".contains(letter));
            let is_command = |word: &[u8]| word.to_ascii_lowercase().contains_str("add_");
            words.next().is_some_and(is_command) && words.next() == Some(name.as_bytes())
        };
        let line = (1..)
            .zip(self.tree.system.read(&file).ok()?.lines())
            .find(|(_, line)| defines(line))
            .map(|(number, _)| number);
        Some((file, line))
    }

    fn named(&self, name: String) -> Target {
        let kind = match self.by_name.get(&name) {
            None => Kind::Objects,
            Some(Step { action: Action::Archive(_), .. }) => Kind::Static,
            Some(step) if step.makes_library() => Kind::Shared,
            Some(_) => Kind::Program,
        };
        Target { name, kind }
    }

    /// The one whose product or object this is. `path` is absolute.
    fn owner(&self, path: &Path) -> Option<Target> {
        let files = self.forecast.in_folder(&self.tree.top);
        let path = files.real_path(path).unwrap_or_else(|_| forecast::resolve(&files, path));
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
            .filter(|input| as_word(input).ends_with(b".o") && !input.ends_with("cmake_device_link.o"))
    }

    fn has_modules(&self, target: &Target) -> bool {
        let code = |path: &PathBuf| GpuCode::of(&self.tree.system.read(path).ok()?).ok();
        self.objects(target).any(|path| matches!(code(path), Some(GpuCode::CudaModules(_))))
    }

    /// Whether its objects and archives have all the device code that they call.
    fn is_self_contained(&self, target: &Target) -> bool {
        let archives = self.inputs(target).iter().filter(|input| as_word(input).ends_with(b".a"));
        let inputs = Vec::from_iter(self.objects(target).chain(archives).cloned());
        let files = self.forecast.in_folder(&self.tree.top);
        resolve(&files, &inputs, &[], &Site::default(), Sides { host: false, device: true })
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

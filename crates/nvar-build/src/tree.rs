//! The steps of one configuration of a build, and the other files that it makes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;
use hashbrown::HashSet;
use nvar_formats::IndexSet;
use nvar_input::{System, as_path, directory_of};

use crate::cmake::Settings;
use crate::names::is_library;
use crate::overlay::{OverlayEntry, OverlayFs, Position};
use crate::step::{Step, StepId};

/// A build, as far as it concerns links.
#[derive(Clone)]
pub(crate) struct Tree<'a> {
    pub(crate) system: &'a dyn System,
    pub(crate) top: PathBuf,
    /// The file that a person would open to see the build's rules.
    pub(crate) main_file: Option<PathBuf>,
    /// The settings of CMake, if that wrote the tree.
    pub(crate) cmake: Option<Arc<Settings>>,
    /// The steps. A fix is tried on a copy of the tree, which shares the steps that it does not change.
    pub(crate) steps: Vec<Arc<Step>>,
    /// The files before any step is checked: no output is predicted yet, and the response files and links exist.
    pub(crate) start: OverlayFs<'a>,
    /// The directories into which the build compiles objects, and those that a list of commands enters or reads
    /// objects from.
    pub(crate) object_directories: Arc<HashSet<PathBuf>>,
    /// Whether any object has been compiled.
    pub(crate) has_objects: bool,
    pub(crate) unknown_commands: Arc<Vec<UnknownCommand>>,
}

/// A command that has yet to run, and that may write libraries without declaring them.
pub(crate) struct UnknownCommand {
    pub(crate) position: Position,
    pub(crate) name: BString,
    /// The paths among its arguments, or `None` for an ExternalProject, which may write any.
    pub(crate) paths: Option<Vec<PathBuf>>,
}

impl Tree<'_> {
    pub(crate) fn add(&mut self, step: Step) -> StepId {
        let id = StepId::next(&self.steps);
        self.start.put(&step.output, step.position, OverlayEntry::Output(id));
        self.steps.push(Arc::new(step));
        id
    }

    /// Whether the real output is as new as the step's inputs and its command.
    pub(crate) fn is_current(&self, step: &Step) -> bool {
        let is_newer = |path: &PathBuf| self.system.modified(path).ok() > step.made;
        step.made.is_some() && !step.inputs.iter().any(is_newer)
    }

    /// Returns the directories to search for what a link lacks: those of the steps' outputs, then those of the
    /// libraries that links name by path, then those of the objects.
    /// The objects of shared libraries are included only with `takes_any_object`, which is for a device link.
    pub(crate) fn directories_for(&self, takes_any_object: bool) -> Vec<PathBuf> {
        let of_libraries = self.steps.iter().filter(|step| step.makes_library() && !takes_any_object);
        let of_libraries: HashSet<&Path> = of_libraries.filter_map(|step| step.target_directory.as_deref()).collect();
        let is_free = |directory: &&PathBuf| !directory.ancestors().any(|directory| of_libraries.contains(directory));
        let products = self.steps.iter().filter(|step| step.needs_verdict() && !step.is_device_link());
        let args = self.steps.iter().filter_map(|step| step.link()).flat_map(|link| &link.args);
        let outside = args.filter(|arg| arg.starts_with(b"/") && is_library(arg)).map(|arg| as_path(arg));
        let files = products.map(|step| step.output.as_path()).chain(outside);
        let of_objects = BTreeSet::from_iter(self.object_directories.iter().filter(is_free).map(PathBuf::as_path));
        IndexSet::from_iter(files.map(directory_of).chain(of_objects)).into_iter().map(Path::to_owned).collect()
    }
}

//! Reads a build tree into its steps, and notes the other files that the build makes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use hashbrown::{HashMap, HashSet};
use indexmap::IndexSet;
use nvar_formats::archive::base_name;
use nvar_input::{
    AtLocation, Bytes, FileSystem, InputError, Location, System, as_path, directory_of, path_bytes, reached,
};

use crate::ShellCommand;
use crate::budget::Budget;
use crate::overlay::{OverlayEntry, OverlayFs, resolve};
use crate::rules::{Rule, makefiles, ninja};
use crate::step::{Action, Step};

const CMAKE_CACHE: &str = "CMakeCache.txt";

/// A configured CMake or Ninja build directory.
pub struct Tree<'a> {
    pub(crate) system: &'a dyn System,
    pub(crate) top: PathBuf,
    /// The top source directory, if CMake wrote the tree.
    pub(crate) sources: Option<PathBuf>,
    pub(crate) steps: Vec<Step>,
    /// The response files and the symbolic links to libraries that the build writes along the way.
    by_products: Vec<(PathBuf, OverlayEntry)>,
    /// The directories into which the build compiles objects.
    object_directories: HashSet<PathBuf>,
    /// The libraries that rules other than the steps make, and the stamps of ExternalProjects.
    pub(crate) other_libraries: Vec<PathBuf>,
    /// The inputs that each of Ninja's phony outputs stands for.
    aliases: HashMap<PathBuf, Vec<PathBuf>>,
    /// Whether the generator is Ninja Multi-Config, whose build.ninja has only the default configuration.
    pub(crate) has_other_configurations: bool,
}

impl<'a> Tree<'a> {
    /// Returns the top of the CMake tree that contains `directory`, if there is one.
    pub fn around(files: &dyn FileSystem, directory: &Path) -> Option<PathBuf> {
        let is_top = |directory: &&Path| files.identity(&directory.join(CMAKE_CACHE)).is_ok();
        files.real_path(directory).ok()?.ancestors().find(is_top).map(Path::to_owned)
    }

    /// Reads the tree whose top is `directory`.
    pub fn read(system: &'a dyn System, directory: &Path) -> Result<Self, InputError> {
        let location = Location::file(directory);
        let top = system.list(directory).and_then(|_| system.real_path(directory)).at(&location)?;
        let cache = system.read(&top.join(CMAKE_CACHE)).ok();
        let setting = |name: &str| cache.as_ref()?.lines().find_map(|line| line.strip_prefix(name.as_bytes()));
        let written_for = setting("CMAKE_CACHEFILE_DIR:INTERNAL=").map(as_path);
        if let Some(other) = written_for.filter(|other| system.real_path(other).ok().as_ref() != Some(&top)) {
            return Err(format!("CMake configured this tree in {}, and its commands work only there", other.display()))
                .at(&location);
        }
        let has = |name| system.identity(&top.join(name)).is_ok();
        let uses_make = setting("CMAKE_GENERATOR:INTERNAL=").is_some_and(|name| name.ends_with(b"Makefiles"));
        let read_rules = if has(makefiles::TARGET_LIST) && (uses_make || !has(ninja::MANIFEST)) {
            makefiles::read
        } else if has(ninja::MANIFEST) {
            ninja::read
        } else {
            return Err("not the top of a build tree: it has neither build.ninja nor CMake's Makefiles").at(&location);
        };
        let sources = setting("CMAKE_HOME_DIRECTORY:INTERNAL=").map(|path| as_path(path).to_owned());
        let has_other_configurations =
            setting("CMAKE_GENERATOR:INTERNAL=").is_some_and(|name| name.ends_with(b"Multi-Config"));
        let mut tree = Self {
            system,
            top: top.clone(),
            sources,
            steps: Vec::new(),
            by_products: Vec::new(),
            object_directories: HashSet::new(),
            other_libraries: Vec::new(),
            aliases: HashMap::new(),
            has_other_configurations,
        };
        let budget = Budget::new();
        read_rules(system, &top, &budget, &mut |rule| tree.add(rule, &budget))?;
        // Several CMake targets may share one custom command.
        let mut seen = HashSet::new();
        tree.steps.retain(|step| seen.insert(step.output.clone()));
        tree.expand_aliases(&budget).at(&location)?;
        Ok(tree)
    }

    /// Replaces phony inputs with the files that they stand for. A phony output without inputs only tells Ninja that
    /// the file may be absent.
    fn expand_aliases(&mut self, budget: &Budget) -> Result<(), &'static str> {
        let aliases = std::mem::take(&mut self.aliases);
        for step in self.steps.iter_mut().filter(|step| step.inputs.iter().any(|input| aliases.contains_key(input))) {
            let all = reached(&step.inputs, |input| aliases.get(input).into_iter().flatten());
            budget.spend_on_args(all.len())?;
            let files =
                all.into_iter().filter(|&path| !aliases.contains_key(path) || self.system.identity(path).is_ok());
            step.inputs = files.map(|path| resolve(self.system, path)).collect();
        }
        Ok(())
    }

    /// Returns the file that a person would open to see the tree's rules.
    pub(crate) fn main_file(&self) -> PathBuf {
        self.sources.as_ref().map_or_else(|| self.top.join(ninja::MANIFEST), |sources| sources.join("CMakeLists.txt"))
    }

    fn add(&mut self, rule: Rule, budget: &Budget) -> Result<(), &'static str> {
        let (system, top) = (self.system, &self.top);
        if rule.is_alias {
            budget.spend_on_args(rule.outputs.len().saturating_mul(rule.inputs.len()))?;
            let inputs = Vec::from_iter(rule.inputs.iter().map(|input| top.join(input)));
            self.aliases.extend(rule.outputs.iter().map(|output| (top.join(output), inputs.clone())));
            return Ok(());
        }
        let mut with_own = OverlayFs::new(system);
        if let Some((path, text)) = &rule.response_file {
            let (path, bytes) = (resolve(system, &top.join(path)), Bytes::new(text.to_vec()));
            with_own.put(&path, OverlayEntry::File(bytes.clone()));
            self.by_products.push((path, OverlayEntry::File(bytes)));
        }
        for ShellCommand { directory, args, .. } in &rule.commands {
            if let [_, _, mode, file, links @ ..] = &args[..]
                && mode == "cmake_symlink_library"
            {
                budget.spend_on_args(links.len())?;
                let links = links
                    .iter()
                    .filter(|&link| link != file)
                    .map(|link| resolve(system, &directory.join(as_path(link))));
                self.by_products.extend(links.map(|link| (link, OverlayEntry::Link(as_path(base_name(file)).into()))));
            }
        }
        if let Some(step) = Step::of(&rule, top, &with_own.in_directory(top), budget)? {
            self.steps.push(step);
            return Ok(());
        }
        for output in rule.outputs.iter().map(|output| top.join(output)) {
            let name = base_name(path_bytes(&output));
            if name.ends_with(b".o") {
                self.object_directories.extend(output.parent().map(Path::to_owned));
            } else if [".a", ".so", "-complete"].iter().any(|ending| name.ends_with_str(ending)) {
                // An ExternalProject ends by writing a `-complete` stamp, and need not declare its libraries.
                self.other_libraries.push(output);
            }
        }
        Ok(())
    }

    /// Whether the real output is as new as the step's inputs and its command. Ninja has the command in build.ninja,
    /// and CMake's Makefiles list the file that holds it as an input.
    pub(crate) fn is_current(&self, step: &Step) -> bool {
        let Ok(made) = self.system.modified(&step.output) else { return false };
        let is_newer = |path: &PathBuf| self.system.modified(path).is_ok_and(|changed| changed > made);
        !step.inputs.iter().chain([&self.top.join(ninja::MANIFEST)]).any(is_newer)
    }

    /// Returns the overlay as it is before the first step: all outputs are hidden, and the by-products exist.
    pub(crate) fn start(&self) -> OverlayFs<'a> {
        let mut overlay = OverlayFs::new(self.system);
        for step in &self.steps {
            overlay.put(&step.output, OverlayEntry::Absent);
        }
        for (path, entry) in &self.by_products {
            overlay.put(path, entry.clone());
        }
        overlay
    }

    /// Returns the directories to search for what a link lacks: those of the steps' outputs, then those of the objects.
    /// The objects of shared libraries are included only with `takes_any_object`, which is for a device link.
    pub(crate) fn directories_for(&self, takes_any_object: bool) -> Vec<PathBuf> {
        let of_libraries = self.steps.iter().filter(|step| step.makes_library() && !takes_any_object);
        let of_libraries: HashSet<_> = of_libraries.filter_map(|step| step.target_directory.as_deref()).collect();
        let is_free = |directory: &&PathBuf| !directory.ancestors().any(|directory| of_libraries.contains(directory));
        let products = self.steps.iter().filter(|step| !matches!(step.action, Action::DeviceLink(_)));
        let products: IndexSet<_> = products.map(|step| directory_of(&step.output).to_owned()).collect();
        products
            .into_iter()
            .chain(BTreeSet::from_iter(self.object_directories.iter().filter(is_free).cloned()))
            .collect()
    }
}

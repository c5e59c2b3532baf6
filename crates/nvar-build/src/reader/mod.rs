//! Collects the steps of a `Tree` from a build tool's `rules`, or from a `list` of commands.

mod list;
mod rules;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use nvar_input::{Bytes, System, path_bytes, reached};

use crate::budget::Budget;
use crate::freshness::{Freshness, LastRun, Outdated};
use crate::libtool::Libtool;
use crate::names::is_link_input;
use crate::operation::{CommandReader, Operation};
use crate::overlay::{OverlayEntry, OverlayFs, Position};
use crate::rules::shell::ShellCommand;
use crate::step::{Action, Step, StepId};
use crate::tree::{Tree, UnknownCommand};

/// The state of reading one tree.
pub(crate) struct TreeReader<'a, 'b> {
    tree: Tree<'a>,
    budget: &'b Budget,
    position: Position,
    /// Whether the commands run in the order in which they are read. Otherwise each rule or line stands alone.
    is_ordered: bool,
    freshness: Freshness<'a>,
    object_directories: HashSet<PathBuf>,
    unknown_commands: Vec<UnknownCommand>,

    // Only rules need these fields.
    /// The inputs that each phony output stands for.
    aliases: HashMap<PathBuf, Vec<PathBuf>>,
    /// The rules that have no step and compile nothing, by their outputs.
    custom_rules: HashMap<PathBuf, Rc<CustomRule>>,
    /// The outputs of the rules that have steps. Several CMake targets may share one custom command.
    declared: HashSet<PathBuf>,

    // Only lists need these fields.
    /// Where each object was compiled, and a hash of that command.
    compilations: HashMap<PathBuf, (Position, u64)>,
    /// The commands of the latest link script, which a verbose log shows again.
    echoes: HashSet<ShellCommand>,
    libtool: Libtool,
}

/// A rule whose outputs nvar cannot predict.
struct CustomRule {
    position: Position,
    inputs: Vec<PathBuf>,
    last_run: LastRun,
}

impl<'a, 'b> TreeReader<'a, 'b> {
    pub(crate) fn new(system: &'a dyn System, top: &Path, is_ordered: bool, budget: &'b Budget) -> Self {
        let tree = Tree {
            system,
            top: top.to_owned(),
            main_file: None,
            cmake: None,
            steps: Vec::new(),
            start: OverlayFs::new(system, is_ordered),
            object_directories: Arc::default(),
            has_objects: false,
            unknown_commands: Arc::default(),
        };
        Self {
            tree,
            budget,
            position: Position::default(),
            is_ordered,
            freshness: Freshness::new(system),
            object_directories: HashSet::new(),
            unknown_commands: Vec::new(),
            aliases: HashMap::new(),
            custom_rules: HashMap::new(),
            declared: HashSet::new(),
            compilations: HashMap::new(),
            echoes: HashSet::new(),
            libtool: Libtool::default(),
        }
    }

    pub(crate) fn finish(mut self) -> Result<Tree<'a>, &'static str> {
        // A library of a custom rule may be found through `-l`, without being any step's declared input.
        let undeclared = self.custom_rules.keys().filter(|path| is_link_input(path_bytes(path))).cloned();
        let mut wanted = Vec::from_iter(BTreeSet::from_iter(undeclared));
        for step in StepId::all(&self.tree.steps) {
            let inputs = self.without_aliases(&self.tree.steps[step].inputs)?;
            wanted.extend(inputs.iter().filter(|input| self.custom_rules.contains_key(*input)).cloned());
            Arc::make_mut(&mut self.tree.steps[step]).inputs = inputs;
        }
        while let Some(output) = wanted.pop() {
            let Some(rule) = self.custom_rules.remove(&output) else { continue };
            // CMake 4's Makefiles have a rule that only touches each symbolic link that a library's own rule makes.
            if self.tree.start.view(&self.tree.top, Position::END).maker(&output).is_some() {
                continue;
            }
            let inputs = self.without_aliases(&rule.inputs)?;
            wanted.extend(inputs.iter().cloned());
            let (directory, made) = (self.tree.top.clone(), rule.last_run.time_of(self.tree.system, &output));
            let (position, action) = (rule.position, Action::Unmodelled);
            self.tree.add(Step {
                position,
                line: None,
                directory,
                output,
                inputs,
                target_directory: None,
                action,
                made,
            });
        }
        Ok(Tree {
            object_directories: self.object_directories.into(),
            unknown_commands: self.unknown_commands.into(),
            ..self.tree
        })
    }

    /// Replaces phony inputs with the files that they stand for. A phony output without inputs only tells Ninja that
    /// the file may be absent.
    fn without_aliases(&self, inputs: &[PathBuf]) -> Result<Vec<PathBuf>, &'static str> {
        self.budget.spend_on_args(inputs.len())?;
        if !inputs.iter().any(|input| self.aliases.contains_key(input)) {
            return Ok(inputs.to_vec());
        }
        let all = reached(inputs, |input| self.aliases.get(input).into_iter().flatten());
        self.budget.spend_on_args(all.len())?;
        let is_file = |path: &&PathBuf| {
            self.aliases.get(*path).is_none_or(|inputs| inputs.is_empty() && self.tree.system.identity(path).is_ok())
        };
        Ok(all.into_iter().filter(is_file).cloned().collect())
    }

    fn operations_of(&self, command: &ShellCommand, is_declared_link: bool) -> Result<Vec<Operation>, &'static str> {
        let files = &self.tree.start.view(&command.directory, self.position);
        CommandReader { command, files, is_declared_link, budget: self.budget }.operations()
    }

    /// Records an operation, other than a compilation. `template` has the fields of a step that come from its rule.
    fn apply(&mut self, operation: Operation, template: &Step) {
        let (position, overlay) = (self.position, &mut self.tree.start);
        match operation {
            Operation::Step { output, inputs, action } => {
                let inputs = if inputs.is_empty() && !matches!(action, Action::Archive(_)) {
                    template.inputs.clone()
                } else {
                    inputs
                };
                let (directory, target_directory) = (template.directory.clone(), template.target_directory.clone());
                self.add_step(Step { position, directory, output, inputs, target_directory, action, ..*template })
            }
            Operation::WriteText(path, text) => overlay.put(&path, position, OverlayEntry::Text(Bytes::new(text))),
            Operation::Symlink { link, target } => overlay.put(&link, position, OverlayEntry::Link(target)),
            Operation::Remove(path) => overlay.put(&path, position, OverlayEntry::Removed),
            Operation::MakeDirectory(path) => overlay.add_directory(&path),
            Operation::Compile(_) | Operation::Unknown(_) => {}
        }
        self.position.command += 1;
    }

    /// Adds a step. Commands that fill one archive in a row become one step, since there may be one for each member.
    fn add_step(&mut self, step: Step) {
        let previous = self.tree.start.view(&step.directory, step.position).maker(&step.output);
        if let Some(id) = previous.filter(|&id| Some(id) == StepId::all(&self.tree.steps).next_back())
            && let Action::Archive(more) = &step.action
            && self.tree.steps[id].position.rule == step.position.rule
            && let Step { action: Action::Archive(additions), inputs, position, output, .. } =
                Arc::make_mut(&mut self.tree.steps[id])
        {
            additions.extend(more);
            inputs.extend(step.inputs);
            // The step moves to the last command, by which time all its members are compiled.
            self.tree.start.withdraw(output, std::mem::replace(position, step.position));
            self.tree.start.put(output, step.position, OverlayEntry::Output(id));
            return;
        }
        self.tree.add(step);
    }

    /// Records a directory in which to search for what a link lacks.
    fn add_directory(&mut self, directory: &Path) {
        if !self.object_directories.contains(directory) {
            self.object_directories.insert(directory.to_owned());
        }
    }

    /// Records an object, and hides it if it has to be compiled first.
    fn add_object(&mut self, object: &Path, outdated: Option<Outdated>) {
        if let Some(directory) = object.parent() {
            self.add_directory(directory);
        }
        self.tree.has_objects |= outdated != Some(Outdated::Missing);
        let was_changed =
            || self.is_ordered && self.tree.start.view(&self.tree.top, self.position).entry(object).is_some();
        if let Some(entry) =
            outdated.map(OverlayEntry::Outdated).or_else(|| was_changed().then_some(OverlayEntry::Real))
        {
            self.tree.start.put(object, self.position, entry);
        }
    }
}

//! Searches for a device link command that passes.
//!
//! The search is depth first over trials, which are edited copies of the command. Each trial is simulated, and its
//! result gives the next ones: `errors` handles the first error, and `undefined` adds one layer of libraries. Where
//! several libraries define a symbol, the trial records a choice point, to which the search backtracks if the choice
//! fails.

mod directives;
mod errors;
mod undefined;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_formats::{GpuTarget, IndexMap, IndexSet};
use nvar_input::{LibraryPath, Symbol, UndefinedDeviceSymbol, directory_of, path_bytes};
use nvar_link::{Command, DeviceLink, DeviceLinker, Edit};

use crate::markup::list;
use crate::outcome::Outcome;
use crate::search::{Found, SearchPath, search};
use crate::wording::{host_library_flag, library_name};
use crate::{FixedCommand, shell_line};

/// A candidate command, with the edits that led to it.
#[derive(Clone)]
struct Trial {
    command: Command,
    /// The files that were added, each with the choice to undo in order to avoid it, if there is one.
    added: IndexMap<PathBuf, Option<ChoicePoint>>,
    /// The arguments that add those files: their paths, unless the driver accepts an archive only as `-l`.
    args: Vec<BString>,
    /// The real paths of the files that must not be added.
    excluded: BTreeSet<PathBuf>,
    /// The descriptions of all other edits.
    steps: IndexSet<String>,
    /// How many layers of libraries have been added.
    layers: usize,
}

impl Trial {
    /// Whether the trial adds files, and all of them by their paths.
    fn adds_paths(&self) -> bool {
        !self.added.is_empty()
            && self.added.keys().map(|file| path_bytes(file)).eq(self.args.iter().map(|arg| &arg[..]))
    }
}

/// A point at which the search chose one of several providers, and to which it can backtrack.
#[derive(Clone)]
struct ChoicePoint {
    before: Rc<Trial>,
    /// The real path of the provider.
    chosen: PathBuf,
}

/// How often the search may backtrack or hit a dead end. Trials that add libraries are not counted, because a link
/// takes one of those for each layer of libraries that it lacks.
const MAX_BACKTRACKS: usize = 64;

/// The search for a corrected command for one failing device link.
pub struct FixSearch<'a> {
    simulator: &'a dyn DeviceLinker,
    path: &'a SearchPath,
    command: &'a Command,
    link: &'a DeviceLink,
    /// Whether a fix may only add libraries, as for `nvar libs`. A link with an unknown verdict then counts as fixed.
    only_adds: bool,
    /// The result of the library search for each set of GPU targets.
    searches: RefCell<HashMap<Vec<GpuTarget>, Rc<Found>>>,
    /// The definitions of the original command that no fix may drop.
    essential: OnceCell<HashSet<Symbol>>,
}

impl<'a> FixSearch<'a> {
    /// Starts a search. `link` must be the simulation of `command`.
    pub fn new(
        simulator: &'a dyn DeviceLinker,
        path: &'a SearchPath,
        command: &'a Command,
        link: &'a DeviceLink,
    ) -> Self {
        Self {
            simulator,
            path,
            command,
            link,
            only_adds: false,
            searches: RefCell::default(),
            essential: OnceCell::new(),
        }
    }

    /// Restricts fixes to adding libraries.
    pub fn only_adding(self) -> Self {
        Self { only_adds: true, ..self }
    }

    /// Searches for the undefined symbols of `outcome`. The search path is read once for each set of targets.
    pub fn search(&self, outcome: &Outcome) -> Rc<Found> {
        let scan = || Rc::new(search(self.simulator.system(), self.path, std::slice::from_ref(outcome)));
        if outcome.device.is_empty() {
            return scan();
        }
        Rc::clone(self.searches.borrow_mut().entry(outcome.link_targets.clone()).or_insert_with(scan))
    }

    /// Returns the trials that undo the choices which added any of `files`, each with the chosen provider excluded.
    fn backtrack<'p>(&self, trial: &Trial, files: impl Iterator<Item = &'p PathBuf>) -> Vec<Trial> {
        let points = files.filter_map(|file| trial.added.get(file)?.as_ref());
        let points: IndexMap<_, _> = points.map(|point| (&point.chosen, &point.before)).collect();
        let undo = |(chosen, before): (&PathBuf, &Rc<Trial>)| Trial {
            excluded: trial.excluded.iter().chain([chosen]).cloned().collect(),
            ..Trial::clone(before)
        };
        points.into_iter().take(MAX_BACKTRACKS).map(undo).collect()
    }

    /// Applies edits other than adding libraries, unless the search is restricted to that. `step` describes them.
    fn change(&self, trial: &Trial, step: String, edits: &[Edit]) -> Option<Trial> {
        if self.only_adds {
            return None;
        }
        let mut next = Trial { command: trial.command.edited(edits, self.simulator.system()), ..trial.clone() };
        next.steps.insert(step);
        Some(next)
    }

    fn real_path(&self, file: &Path) -> Option<PathBuf> {
        self.simulator.system().real_path(file).ok()
    }
}

/// The budget for trials that add no file. Without it, an edit that does not fix its error could repeat for ever.
const MAX_CHANGES: usize = 256;
/// An edit costs one more for every so many arguments, because the command is parsed again after each edit.
const ARGUMENTS_PER_CHANGE: usize = 2000;

impl FixSearch<'_> {
    /// Searches depth first for a command whose device link passes.
    pub fn fix(&self) -> Option<FixedCommand> {
        let mut pending = vec![self.start()];
        let mut seen = HashSet::new();
        let (mut backtracks, mut changes) = (0, 0);
        while let Some(trial) = pending.pop()
            && backtracks < MAX_BACKTRACKS
            && changes < MAX_CHANGES
        {
            if !seen.insert((trial.command.args(), trial.excluded.clone())) {
                continue;
            }
            if let Some(fix) = self.first_layer_by_flags(&trial) {
                return Some(fix);
            }
            // The first trial is the original command, which has been simulated already.
            let link = if seen.len() == 1 { self.link } else { &self.simulator.simulate(&trial.command) };
            let next = match link.errors.first() {
                Some((error, targets)) => self.trials_for_error(&trial, link, error, targets),
                None if link.fails() => self.add_providers(&trial, link, &link.undefined),
                None if let Some(next) = self.resolve_likely_folded(&trial, link) => vec![next],
                None => match self.dropped_definitions(&trial, link) {
                    dropped if !dropped.is_empty() => self.add_providers(&trial, link, &dropped),
                    _ if self.is_fixed(&trial, link) => return Some(self.fixed_command(&trial, link)),
                    _ => self.backtrack(&trial, trial.added.keys().rev()),
                },
            };
            match next.first() {
                Some(first) if first.added.len() > trial.added.len() => {}
                Some(first) if first.added.len() == trial.added.len() => {
                    changes += 1 + first.command.argument_count() / ARGUMENTS_PER_CHANGE;
                }
                _ => backtracks += 1,
            }
            pending.extend(next.into_iter().rev());
        }
        None
    }

    /// Adds providers layer by layer until no more are found, and returns that command even if it still fails.
    pub fn furthest(&self) -> Command {
        let mut trial = self.start();
        loop {
            let link = self.simulator.simulate(&trial.command);
            let next = self.add_providers(&trial, &link, &link.undefined).pop();
            match next.filter(|next| next.added.len() > trial.added.len()) {
                Some(next) => trial = next,
                None => return trial.command,
            }
        }
    }

    fn start(&self) -> Trial {
        Trial {
            command: self.command.clone(),
            added: IndexMap::default(),
            args: Vec::new(),
            excluded: self.path.hidden_libraries(self.simulator.system()),
            steps: IndexSet::default(),
            layers: 0,
        }
    }

    /// Returns the essential definitions that the trial's edits have dropped from the link, as undefined symbols.
    fn dropped_definitions(&self, trial: &Trial, link: &DeviceLink) -> Vec<UndefinedDeviceSymbol> {
        if trial.steps.is_empty() {
            return Vec::new();
        }
        let defined = self.simulator.definitions(&trial.command);
        let essential = self.essential.get_or_init(|| self.simulator.essential_definitions(self.command));
        let mut dropped = Vec::from_iter(essential.difference(&defined));
        dropped.sort_by_key(|symbol| symbol.as_bytes());
        let undefined = |symbol: &Symbol| UndefinedDeviceSymbol {
            symbol: symbol.clone(),
            is_variable: false,
            targets: link.real_targets(),
            referenced_by: Vec::new(),
            call_chain: Vec::new(),
        };
        dropped.into_iter().map(undefined).collect()
    }

    /// Whether a passing link counts as fixed. It does not if an edit merely removed the code that used a symbol.
    fn is_fixed(&self, trial: &Trial, link: &DeviceLink) -> bool {
        let is_supplied = |symbol: &Symbol| {
            symbol.is_of_device_runtime()
                || symbol.is_of_openmp_device_runtime()
                || self.link.device_libraries.contains_key(symbol)
        };
        let defines_all = || {
            let defined = self.simulator.definitions(&trial.command);
            self.link
                .undefined
                .iter()
                .all(|undefined| is_supplied(&undefined.symbol) || defined.contains(&undefined.symbol))
        };
        (link.unknowns.is_empty() || self.only_adds) && (trial.steps.is_empty() || defines_all())
    }
}

impl FixSearch<'_> {
    /// Tries the commonest fix, one layer of libraries, in its final form at once. `-l` options come last in the link order,
    /// so the simulator can continue the link that has failed, which it cannot if their paths come before its libraries.
    fn first_layer_by_flags(&self, trial: &Trial) -> Option<FixedCommand> {
        if trial.layers != 1 || !trial.steps.is_empty() || !trial.adds_paths() {
            return None;
        }
        let (command, flags) = self.with_flags(self.command, trial, self.link, self.new_directories(trial, self.link));
        let link = self.simulator.simulate(&command);
        let mut expected = self.files_of(self.link);
        expected.extend(trial.added.keys().filter_map(|file| self.real_path(file)));
        let passes = !link.fails() && link.unknowns.is_empty() && link.likely_folded.is_empty();
        (passes && self.files_of(&link) == expected).then(|| self.describe(trial, command, flags))
    }

    /// Turns a passing trial into a fix, with `-L` and `-l` in place of the added paths where those find the same
    /// files.
    fn fixed_command(&self, trial: &Trial, link: &DeviceLink) -> FixedCommand {
        let with_flags = |new_directories| {
            let removals = trial.added.keys().filter_map(|file| link.argument_of(file)).map(Edit::Remove);
            let without_paths = trial.command.edited(&Vec::from_iter(removals), self.simulator.system());
            let (command, flags) = self.with_flags(&without_paths, trial, link, new_directories);
            let other = self.simulator.simulate(&command);
            (!other.fails() && other.unknowns == link.unknowns && self.files_of(&other) == self.files_of(link))
                .then_some((command, flags))
        };
        // A new `-L` may change what other `-l` flags find. The second attempt adds no directory.
        let attempts = || with_flags(self.new_directories(trial, link)).or_else(|| with_flags(Vec::new()));
        let (command, flags) =
            trial.adds_paths().then(attempts).flatten().unwrap_or_else(|| (trial.command.clone(), trial.args.clone()));
        self.describe(trial, command, flags)
    }

    /// Returns the real paths of a link's inputs.
    fn files_of(&self, link: &DeviceLink) -> HashSet<PathBuf> {
        link.inputs.iter().filter_map(|input| self.real_path(&input.path)).collect()
    }

    fn describe(&self, trial: &Trial, command: Command, flags: Vec<BString>) -> FixedCommand {
        let mut steps = Vec::from_iter(trial.steps.iter().cloned());
        if !flags.is_empty() {
            let is_named = |file: &&PathBuf| {
                self.link.libraries.iter().any(|library| library_name(file).is_some_and(|name| library.name == name))
            };
            let hosts =
                list(trial.added.keys().filter(|file| !is_named(file)).filter_map(|file| host_library_flag(file)));
            let hosts = if hosts.is_empty() { hosts } else { format!(" (and {hosts} to the host link)") };
            steps.push(format!("add {}{hosts}", shell_line(&flags)));
        }
        FixedCommand { description: steps.join("; "), command, flags, added: trial.added.keys().cloned().collect() }
    }

    /// Returns the directories of the added libraries that the link does not search yet. They are in search order, so
    /// that one SCRAM area shadows another as it should.
    fn new_directories(&self, trial: &Trial, link: &DeviceLink) -> Vec<PathBuf> {
        let searched: HashSet<_> = link.directories.iter().filter_map(|directory| self.real_path(directory)).collect();
        let wanted: HashSet<_> =
            trial.added.keys().filter(|file| library_name(file).is_some()).map(|file| directory_of(file)).collect();
        let searches = self.searches.borrow();
        let listed =
            searches.get(&link.real_targets()).or(searches.values().next()).into_iter().flat_map(|found| &found.files);
        let directories: IndexSet<&Path> =
            listed.map(|file| directory_of(file)).filter(|directory| wanted.contains(directory)).collect();
        directories
            .into_iter()
            .filter(|directory| self.real_path(directory).is_some_and(|real| !searched.contains(&real)))
            .map(Path::to_owned)
            .collect()
    }

    /// Adds the files of a trial to `command` as `-L` and `-l` where those find them, and otherwise by their paths. Returns
    /// the command and the flags.
    fn with_flags(
        &self,
        command: &Command,
        trial: &Trial,
        link: &DeviceLink,
        mut new_directories: Vec<PathBuf>,
    ) -> (Command, Vec<BString>) {
        let directories = [&link.directories[..], &new_directories].concat();
        let path = LibraryPath::new(self.simulator.system(), &directories);
        let named = HashSet::<_>::from_iter(link.libraries.iter().map(|library| library.name.as_slice()));
        let mut inputs = Vec::new();
        let mut used = HashSet::new();
        for file in trial.added.keys() {
            let finds_it = |name: &&str| {
                self.simulator
                    .find_library(name.as_bytes(), &path)
                    .is_some_and(|found| self.real_path(&found) == self.real_path(file))
            };
            let Some(name) = library_name(file).filter(finds_it) else {
                inputs.push(path_bytes(file).into());
                continue;
            };
            used.insert(directory_of(file));
            if !named.contains(name.as_bytes()) {
                inputs.push(format!("-l{name}").into());
            }
        }
        new_directories.retain(|directory| used.contains(directory.as_path()));
        let flags = new_directories
            .iter()
            .map(|directory| [b"-L", path_bytes(directory)].concat().into())
            .chain(inputs.clone())
            .collect();

        (
            command.edited(&[Edit::AddDirectories(new_directories), Edit::AddInputs(inputs)], self.simulator.system()),
            flags,
        )
    }
}

//! Finds a command that links. Each trial is simulated, and what it still fails on gives the next ones.

mod hip_driver;
mod host;
mod repairs;
mod spelling;
mod supply;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use nvar_formats::GpuTarget;
use nvar_link::{Command, DeviceLink, DeviceLinker, DeviceNeed, Edit, Found, Outcome, SearchPath, Symbol, search};

pub(crate) use self::hip_driver::relink_with_hip;
pub(crate) use self::host::HostMender;

/// Trials that get further are not counted: there are as many of those as the link lacks layers.
const MOST_SETBACKS: usize = 64;
/// Trials that add no file. A change that does not mend its fault could otherwise be made again for ever.
const MOST_CHANGES: usize = 256;

pub struct Mend {
    pub description: String,
    pub command: Command,
    /// The folders and libraries that it adds.
    pub flags: Vec<BString>,
    pub(crate) added: IndexSet<PathBuf>,
}

pub struct Mender<'a> {
    simulator: &'a dyn DeviceLinker,
    path: &'a SearchPath,
    command: &'a Command,
    link: &'a DeviceLink,
    /// Whether to stop at adding libraries, and to accept a link that is in doubt.
    only_adds: bool,
    searches: RefCell<HashMap<Vec<GpuTarget>, Rc<Found>>>,
    essential: OnceCell<HashSet<Symbol>>,
}

#[derive(Clone)]
struct Trial {
    command: Command,
    /// Each with the way back from it, if there is another choice.
    added: IndexMap<PathBuf, Option<Retreat>>,
    /// The arguments that bring those: their paths, unless the driver takes an archive only by `-l`.
    words: Vec<BString>,
    /// The real paths of files that are not to be added.
    barred: BTreeSet<PathBuf>,
    /// The other changes, in words.
    steps: IndexSet<String>,
    /// How many layers of libraries have been added.
    layers: usize,
}

/// A trial at which one of several providers was chosen, and that provider.
#[derive(Clone)]
struct Retreat {
    to: Rc<Trial>,
    without: PathBuf,
}

impl<'a> Mender<'a> {
    /// `link` is the simulation of `command`.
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

    pub fn only_adding(self) -> Self {
        Self { only_adds: true, ..self }
    }

    /// Reads the search path once for each set of targets, and not at all while nothing is missing.
    pub fn search(&self, outcome: &Outcome) -> Rc<Found> {
        let scan = || Rc::new(search(self.simulator.system(), self.path, std::slice::from_ref(outcome)));
        if outcome.device.is_empty() {
            return scan();
        }
        Rc::clone(self.searches.borrow_mut().entry(outcome.link_targets.clone()).or_insert_with(scan))
    }

    pub fn mend(&self) -> Option<Mend> {
        let mut pending = vec![self.start()];
        let mut seen = HashSet::new();
        let (mut setbacks, mut changes) = (0, 0);
        while let Some(trial) = pending.pop().filter(|_| setbacks < MOST_SETBACKS && changes < MOST_CHANGES) {
            if !seen.insert((trial.command.words(), trial.barred.clone())) {
                continue;
            }
            // The first trial is the command as it stands.
            let link = if seen.len() == 1 { self.link } else { &self.simulator.simulate(&trial.command) };
            let next = match link.faults.first() {
                Some((fault, targets)) => self.repair(&trial, link, fault, targets),
                None if link.fails() => self.supply(&trial, link, &link.undefined),
                None if let Some(next) = self.settle(&trial, link) => vec![next],
                None => match self.dropped_definitions(&trial, link) {
                    dropped if !dropped.is_empty() => self.supply(&trial, link, &dropped),
                    _ if self.is_cure(&trial, link) => return Some(self.spell(&trial, link)),
                    _ => self.bar(&trial, trial.added.keys().rev()),
                },
            };
            setbacks += usize::from(next.first().is_none_or(|first| first.added.len() < trial.added.len()));
            changes += usize::from(next.first().is_some_and(|first| first.added.len() == trial.added.len()));
            pending.extend(next.into_iter().rev());
        }
        None
    }

    /// The command with the first choice of providers added, layer by layer, until none will do.
    pub fn furthest(&self) -> Command {
        let mut trial = self.start();
        loop {
            let link = self.simulator.simulate(&trial.command);
            let next = self.supply(&trial, &link, &link.undefined).pop();
            match next.filter(|next| next.added.len() > trial.added.len()) {
                Some(next) => trial = next,
                None => return trial.command,
            }
        }
    }

    fn start(&self) -> Trial {
        Trial {
            command: self.command.clone(),
            added: IndexMap::new(),
            words: Vec::new(),
            barred: BTreeSet::new(),
            steps: IndexSet::new(),
            layers: 0,
        }
    }

    /// For each added file among these, the trial that makes another choice on the way to it.
    fn bar<'p>(&self, trial: &Trial, files: impl Iterator<Item = &'p PathBuf>) -> Vec<Trial> {
        let retreats = files.filter_map(|file| trial.added.get(file)?.as_ref());
        let retreats: IndexMap<_, _> = retreats.map(|retreat| (&retreat.without, &retreat.to)).collect();
        let retreat = |(without, to): (&PathBuf, &Rc<Trial>)| Trial {
            barred: trial.barred.iter().chain([without]).cloned().collect(),
            ..Trial::clone(to)
        };
        retreats.into_iter().take(MOST_SETBACKS).map(retreat).collect()
    }

    fn change(&self, trial: &Trial, step: String, edits: &[Edit]) -> Option<Trial> {
        let mut next = Trial { command: trial.command.edited(edits, self.simulator.system()), ..trial.clone() };
        next.steps.insert(step);
        Some(next).filter(|_| !self.only_adds)
    }

    /// What the original inputs defined that must stay, and the trial's do not.
    fn dropped_definitions(&self, trial: &Trial, link: &DeviceLink) -> Vec<DeviceNeed> {
        if trial.steps.is_empty() {
            return Vec::new();
        }
        let defined = self.simulator.definitions(&trial.command);
        let essential = self.essential.get_or_init(|| self.simulator.essential_definitions(self.command));
        let mut dropped = Vec::from_iter(essential.difference(&defined));
        dropped.sort_by_key(|symbol| symbol.as_bytes());
        let need = |symbol: &Symbol| DeviceNeed {
            symbol: symbol.clone(),
            is_variable: false,
            targets: link.real_targets(),
            referenced_by: Vec::new(),
            call_chain: Vec::new(),
        };
        dropped.into_iter().map(need).collect()
    }

    /// A link that passes because the code that needed a symbol is gone has not been mended.
    fn is_cure(&self, trial: &Trial, link: &DeviceLink) -> bool {
        let defines_all = || {
            let defined = self.simulator.definitions(&trial.command);
            self.link.undefined.iter().all(|need| need.symbol.is_of_device_runtime() || defined.contains(&need.symbol))
        };
        (link.doubts.is_empty() || self.only_adds) && (trial.steps.is_empty() || defines_all())
    }

    fn real_path(&self, file: &std::path::Path) -> Option<PathBuf> {
        self.simulator.system().real_path(file).ok()
    }
}

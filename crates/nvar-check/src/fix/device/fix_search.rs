//! The link to be fixed, and the ways from one trial to another.

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use hashbrown::{HashMap, HashSet};
use indexmap::IndexMap;
use nvar_formats::GpuTarget;
use nvar_input::Symbol;
use nvar_link::{Command, DeviceLink, DeviceLinker, Edit};

use super::trial::Trial;
use crate::outcome::Outcome;
use crate::search::{Found, SearchPath, search};

/// Trials that get further are not counted: there are as many of those as the link lacks layers.
pub(super) const MAX_SETBACKS: usize = 64;

pub struct FixSearch<'a> {
    pub(super) simulator: &'a dyn DeviceLinker,
    pub(super) path: &'a SearchPath,
    pub(super) command: &'a Command,
    pub(super) link: &'a DeviceLink,
    /// Whether to stop at adding libraries, and to accept a link that is in doubt.
    pub(super) only_adds: bool,
    pub(super) searches: RefCell<HashMap<Vec<GpuTarget>, Rc<Found>>>,
    pub(super) essential: OnceCell<HashSet<Symbol>>,
}

impl<'a> FixSearch<'a> {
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

    /// For each added file among these, the trial that makes another choice on the way to it.
    pub(super) fn bar<'p>(&self, trial: &Trial, files: impl Iterator<Item = &'p PathBuf>) -> Vec<Trial> {
        let retreats = files.filter_map(|file| trial.added.get(file)?.as_ref());
        let retreats: IndexMap<_, _> = retreats.map(|retreat| (&retreat.without, &retreat.to)).collect();
        let retreat = |(without, to): (&PathBuf, &Rc<Trial>)| Trial {
            barred: trial.barred.iter().chain([without]).cloned().collect(),
            ..Trial::clone(to)
        };
        retreats.into_iter().take(MAX_SETBACKS).map(retreat).collect()
    }

    pub(super) fn change(&self, trial: &Trial, step: String, edits: &[Edit]) -> Option<Trial> {
        let mut next = Trial { command: trial.command.edited(edits, self.simulator.system()), ..trial.clone() };
        next.steps.insert(step);
        Some(next).filter(|_| !self.only_adds)
    }

    pub(super) fn real_path(&self, file: &Path) -> Option<PathBuf> {
        self.simulator.system().real_path(file).ok()
    }
}

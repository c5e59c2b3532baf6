//! Finds a device link that passes. Each trial is simulated, and what it still fails on gives the next ones.

mod fix_search;
mod repairs;
mod spelling;
mod supply;
mod trial;

use std::collections::BTreeSet;

use hashbrown::HashSet;
use indexmap::{IndexMap, IndexSet};
use nvar_input::{Symbol, UndefinedDeviceSymbol};
use nvar_link::{Command, DeviceLink};

pub use self::fix_search::FixSearch;
use self::fix_search::MAX_SETBACKS;
use self::trial::Trial;
use crate::FixedCommand;

/// Trials that add no file. A change that does not fix its fault could otherwise be made again for ever.
const MAX_CHANGES: usize = 256;
/// A long command counts as several, since each change has all of it read again.
const ARGUMENTS_PER_CHANGE: usize = 2000;

impl FixSearch<'_> {
    pub fn fix(&self) -> Option<FixedCommand> {
        let mut pending = vec![self.start()];
        let mut seen = HashSet::new();
        let (mut setbacks, mut changes) = (0, 0);
        while let Some(trial) = pending.pop().filter(|_| setbacks < MAX_SETBACKS && changes < MAX_CHANGES) {
            if !seen.insert((trial.command.args(), trial.barred.clone())) {
                continue;
            }
            // The first trial is the command as it stands.
            let link = if seen.len() == 1 { self.link } else { &self.simulator.simulate(&trial.command) };
            let next = match link.errors.first() {
                Some((error, targets)) => self.repair(&trial, link, error, targets),
                None if link.fails() => self.supply(&trial, link, &link.undefined),
                None if let Some(next) = self.settle(&trial, link) => vec![next],
                None => match self.dropped_definitions(&trial, link) {
                    dropped if !dropped.is_empty() => self.supply(&trial, link, &dropped),
                    _ if self.is_cure(&trial, link) => return Some(self.spell(&trial, link)),
                    _ => self.bar(&trial, trial.added.keys().rev()),
                },
            };
            setbacks += usize::from(next.first().is_none_or(|first| first.added.len() < trial.added.len()));
            let change = next.first().filter(|first| first.added.len() == trial.added.len());
            changes += change.map_or(0, |change| 1 + change.command.argument_count() / ARGUMENTS_PER_CHANGE);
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
            args: Vec::new(),
            barred: BTreeSet::new(),
            steps: IndexSet::new(),
            layers: 0,
        }
    }

    /// What the original inputs defined that must stay, and the trial's do not.
    fn dropped_definitions(&self, trial: &Trial, link: &DeviceLink) -> Vec<UndefinedDeviceSymbol> {
        if trial.steps.is_empty() {
            return Vec::new();
        }
        let defined = self.simulator.definitions(&trial.command);
        let essential = self.essential.get_or_init(|| self.simulator.essential_definitions(self.command));
        let mut dropped = Vec::from_iter(essential.difference(&defined));
        dropped.sort_by_key(|symbol| symbol.as_bytes());
        let need = |symbol: &Symbol| UndefinedDeviceSymbol {
            symbol: symbol.clone(),
            is_variable: false,
            targets: link.real_targets(),
            referenced_by: Vec::new(),
            call_chain: Vec::new(),
        };
        dropped.into_iter().map(need).collect()
    }

    /// A link that passes because the code that needed a symbol is gone has not been fixed.
    fn is_cure(&self, trial: &Trial, link: &DeviceLink) -> bool {
        let defines_all = || {
            let defined = self.simulator.definitions(&trial.command);
            self.link.undefined.iter().all(|need| need.symbol.is_of_device_runtime() || defined.contains(&need.symbol))
        };
        (link.unknowns.is_empty() || self.only_adds) && (trial.steps.is_empty() || defines_all())
    }
}

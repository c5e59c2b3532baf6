//! Finds a host link that passes, by adding, moving and keeping inputs. Each trial is simulated.

mod fix_search;
mod repairs;
mod round;

use std::path::PathBuf;

use crate::outcome::Outcome;
use crate::search::Found;
use hashbrown::HashSet;
use indexmap::IndexSet;
use nvar_link::{Command, HostLink};

pub(crate) use self::fix_search::HostFixSearch;
use self::fix_search::is_cured;
use self::round::grouping;
use crate::FixedCommand;

/// A round adds one layer of libraries, and an attempt starts again without one provider.
const MAX_ROUNDS: usize = 32;
const MAX_ATTEMPTS: usize = 6;
/// Past this many rounds of naming archives again, a group is the plainer fix.
const MAX_REPEATS: usize = 2;

impl HostFixSearch<'_, '_> {
    /// `link` is the simulation of `command`, and `found` the search for what that lacks.
    pub(crate) fn fix(&self, command: &Command, link: &HostLink, found: &Found) -> Option<FixedCommand> {
        let mut barred = HashSet::new();
        for _ in 0..MAX_ATTEMPTS {
            match self.attempt(command, link, found, &barred) {
                Ok(fix) => return Some(fix),
                Err(last_added) => barred.insert(last_added?),
            };
        }
        None
    }

    /// Carries a fixed device link through its host link.
    pub(crate) fn complete(&self, device: FixedCommand) -> Option<FixedCommand> {
        let link = self.simulate(&device.command)?;
        if !link.fails() {
            return is_cured(&link, &link).then_some(device);
        }
        let found = self.search(&Outcome::of_host_link(&link, self.host.system));
        let host = self.fix(&device.command, &link, &found)?;
        Some(FixedCommand {
            description: format!("{}; {}", device.description, host.description),
            command: host.command,
            ..device
        })
    }

    /// The error is the provider to do without next time.
    fn attempt(
        &self,
        original: &Command,
        link: &HostLink,
        found: &Found,
        barred: &HashSet<PathBuf>,
    ) -> Result<FixedCommand, Option<PathBuf>> {
        let mut round = self.repair(original, link, found, barred);
        let mut command = original.clone();
        let mut steps = IndexSet::new();
        let mut last_added = None;
        let mut repeats = 0;
        for _ in 0..MAX_ROUNDS {
            repeats += usize::from(round.repeats_archive);
            if repeats == MAX_REPEATS + 1 {
                repeats += 1;
                (command, round) = (original.clone(), grouping(original, link));
                steps.clear();
            }
            let count = steps.len();
            steps.extend(round.steps);
            if steps.len() == count {
                break;
            }
            last_added = round.last_added.or(last_added);
            command = command.edited(&round.edits, self.host.system);
            let Some(next) = self.simulate(&command) else { break };
            if is_cured(&next, link) {
                let description = Vec::from_iter(steps).join("; ");
                return Ok(FixedCommand { description, command, flags: Vec::new(), added: IndexSet::new() });
            }
            let found = self.search(&Outcome::of_host_link(&next, self.host.system));
            round = self.repair(&command, &next, &found, barred);
        }
        Err(last_added)
    }
}

//! Finds a host link that passes, by adding, moving and keeping inputs. Each trial is simulated.

mod mender;
mod repairs;
mod round;

use std::path::PathBuf;

use hashbrown::HashSet;
use indexmap::IndexSet;
use nvar_link::{Command, Found, HostLink, Outcome};

pub(crate) use self::mender::HostMender;
use self::mender::is_cured;
use self::round::grouping;
use crate::Mend;

/// A round adds one layer of libraries, and an attempt starts again without one provider.
const MOST_ROUNDS: usize = 32;
const MOST_ATTEMPTS: usize = 6;
/// Past this many rounds of naming archives again, a group is the plainer fix.
const MOST_REPEATS: usize = 2;

impl HostMender<'_, '_> {
    /// `link` is the simulation of `command`, and `found` the search for what that lacks.
    pub(crate) fn mend(&self, command: &Command, link: &HostLink, found: &Found) -> Option<Mend> {
        let mut barred = HashSet::new();
        for _ in 0..MOST_ATTEMPTS {
            match self.attempt(command, link, found, &barred) {
                Ok(mend) => return Some(mend),
                Err(last_added) => barred.insert(last_added?),
            };
        }
        None
    }

    /// Carries a mended device link through its host link.
    pub(crate) fn complete(&self, device: Mend) -> Option<Mend> {
        let link = self.simulate(&device.command)?;
        if !link.fails() {
            return is_cured(&link, &link).then_some(device);
        }
        let found = self.search(&Outcome::of_host_link(&link, self.host.system));
        let host = self.mend(&device.command, &link, &found)?;
        Some(Mend {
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
    ) -> Result<Mend, Option<PathBuf>> {
        let mut round = self.repair(original, link, found, barred);
        let mut command = original.clone();
        let mut steps = IndexSet::new();
        let mut last_added = None;
        let mut repeats = 0;
        for _ in 0..MOST_ROUNDS {
            repeats += usize::from(round.repeats_archive);
            if repeats == MOST_REPEATS + 1 {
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
                return Ok(Mend { description, command, flags: Vec::new(), added: IndexSet::new() });
            }
            let found = self.search(&Outcome::of_host_link(&next, self.host.system));
            round = self.repair(&command, &next, &found, barred);
        }
        Err(last_added)
    }
}

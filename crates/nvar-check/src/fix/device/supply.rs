//! Trials for a link that lacks symbols.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use hashbrown::HashSet;
use indexmap::IndexSet;
use nvar_input::{Kept, Role, UndefinedDeviceSymbol};
use nvar_link::{DEVICE_RUNTIME, DeviceLink, Edit, SkippedInput};

use super::fix_search::FixSearch;
use super::trial::{Retreat, Trial};
use crate::outcome::Outcome;
use crate::providers::{Choice, choose, prefer};
use crate::search::{Exporter, Found};
use crate::unresolved::{PLAIN_LAYERS, further_libraries};
use crate::wording::shell_arg;
use crate::{file_name, shell_line};

impl FixSearch<'_> {
    pub(super) fn supply(&self, trial: &Trial, link: &DeviceLink, needs: &[UndefinedDeviceSymbol]) -> Vec<Trial> {
        let mut outcome = Outcome::of_device_link(link, self.simulator.system());
        outcome.device = needs.to_vec();
        let found = self.search(&outcome);
        if let Some(next) =
            self.without_earlier_link(trial, link, needs, &found).or_else(|| self.respell(trial, link, needs, &found))
        {
            return vec![next];
        }
        let args_for = |exporter: &Exporter| self.simulator.args_for(&exporter.source.location.file, link);
        let offers = |need: &UndefinedDeviceSymbol| {
            let mut offers = offers(&found, need, &outcome, &trial.barred);
            offers.retain(|exporter| args_for(exporter).is_some());
            offers
        };
        let choice = choose(Vec::from_iter(needs), |need| {
            let mut offers = offers(need);
            prefer(&mut offers, |file| link.fruitless_search_for(file).is_some());
            offers
        });
        if !choice.rest.is_empty() {
            let runtime = choice
                .rest
                .iter()
                .any(|need| need.symbol.is_of_device_runtime())
                .then(|| self.put_runtime_last(trial, link));
            let users = self.without_users(trial, link, &choice.rest);
            return runtime
                .flatten()
                .into_iter()
                .chain(users)
                .chain(self.without_failing_targets(trial, link, &choice.rest))
                .collect();
        }
        let providers: Vec<_> = choice.supplied.values().map(|(exporter, _)| &exporter.source).collect();
        let has_rival = |need: &&UndefinedDeviceSymbol| offers(need).len() > 1;
        let beside =
            self.with_providers(trial, link, &choice, has_rival, &self.further(trial, link, needs, &found, &outcome));

        // A library takes the place of an outdated one of its name, if the link can do without that.
        let names: HashSet<_> = providers
            .iter()
            .filter(|source| source.role == Role::Member)
            .map(|source| source.location.file.file_name())
            .collect();
        let stale = link.inputs.iter().map(|input| &input.path).filter(|path| names.contains(&path.file_name()));
        let (added, given): (Vec<_>, Vec<_>) = stale.partition(|&path| trial.added.contains_key(path));
        let instead = given
            .iter()
            .try_fold(beside.clone(), |next, file| self.remove(&next, &self.simulator.simulate(&next.command), file));
        let instead = instead.filter(|_| !given.is_empty());
        self.bar(trial, added.into_iter())
            .into_iter()
            .chain(instead)
            .chain([beside])
            .chain(self.without_failing_targets(trial, link, &Vec::from_iter(needs)))
            .collect()
    }

    /// The next layer of libraries, and `further` ones after it.
    fn with_providers(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        choice: &Choice<&UndefinedDeviceSymbol, Exporter>,
        has_rival: impl Fn(&&UndefinedDeviceSymbol) -> bool,
        further: &[&Exporter],
    ) -> Trial {
        let (mut next, before) = (trial.clone(), Rc::new(trial.clone()));
        for (Exporter { source, .. }, needs) in choice.supplied.values() {
            let own = needs
                .iter()
                .any(&has_rival)
                .then(|| Retreat { to: Rc::clone(&before), without: source.real_path.clone() });
            // Without one, the way back is that of a library which needs this one.
            let mut users = needs.iter().flat_map(|need| &need.referenced_by);
            let retreat = own.or_else(|| users.find_map(|user| trial.added.get(&user.location.file)?.clone()));
            next.added.insert(source.location.file.clone(), retreat);
        }
        let last_retreat = next.added.values().rev().flatten().next().cloned();
        for Exporter { source, .. } in further {
            next.added.entry(source.location.file.clone()).or_insert_with(|| last_retreat.clone());
        }
        let all = choice.supplied.values().map(|(exporter, _)| exporter).chain(further);
        let args: IndexSet<_> =
            all.filter_map(|each| self.simulator.args_for(&each.source.location.file, link)).flatten().collect();
        next.args.extend(args.iter().cloned());
        next.command = trial.command.edited(&[Edit::AddInputs(args.into_iter().collect())], self.simulator.system());
        next.layers += 1;
        next
    }

    /// In a long chain, the libraries that are certain to be needed next. They are spared a simulation each.
    fn further<'f>(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        needs: &[UndefinedDeviceSymbol],
        found: &'f Found,
        outcome: &Outcome,
    ) -> Vec<&'f Exporter> {
        let Some(&target) = needs.iter().flat_map(|need| &need.targets).next().filter(|_| trial.layers >= PLAIN_LAYERS)
        else {
            return Vec::new();
        };
        let symbols = needs.iter().map(|need| need.symbol.clone()).collect();
        further_libraries(self.simulator.system(), found, symbols, target, false, |exporter| {
            is_free(exporter, outcome, &trial.barred)
                && self.simulator.args_for(&exporter.source.location.file, link).is_some()
        })
    }

    /// Supplies what the optimiser might do without, if all of that is to be had.
    pub(super) fn settle(&self, trial: &Trial, link: &DeviceLink) -> Option<Trial> {
        let trials = (!link.unsettled.is_empty()).then(|| self.supply(trial, link, &link.unsettled))?;
        trials.into_iter().find(|next| next.added.len() > trial.added.len())
    }

    /// Names an input that has a definition in a way that the driver heeds.
    fn respell(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        needs: &[UndefinedDeviceSymbol],
        found: &Found,
    ) -> Option<Trial> {
        let definitions = needs.iter().filter_map(|need| found.device.get(&need.symbol)).flatten();
        let locations = definitions
            .map(|definition| &definition.source.location)
            .filter(|location| link.skipped_by_driver.contains_key(*location));
        locations.map(|location| &location.file).find_map(|file| {
            let args = self.simulator.args_for(file, link)?;
            let step = format!("give {} to the driver as {}", file_name(file), shell_line(&args));
            let edit = match link.argument_of(file) {
                _ if trial.steps.contains(&step) => return None,
                Some(argument) => Edit::Replace(argument, args),
                None => Edit::AddInputs(args),
            };
            self.change(trial, step, &[edit])
        })
    }

    /// A device-link object that covers the defining module would cover any other copy of it too.
    fn without_earlier_link(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        needs: &[UndefinedDeviceSymbol],
        found: &Found,
    ) -> Option<Trial> {
        let definitions = needs.iter().filter_map(|need| found.device.get(&need.symbol)).flatten();
        let by = definitions.filter_map(|definition| link.earlier_link_of(&definition.source.location)).next()?;
        self.remove(trial, link, &by.file)
    }

    /// Only where some module lacks an image, since otherwise the targets are not at fault.
    fn without_failing_targets(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        needs: &[&UndefinedDeviceSymbol],
    ) -> Option<Trial> {
        let lacks_images =
            !link.runtime_lacks.is_empty() || link.lost.keys().any(|lost| matches!(lost, SkippedInput::NoImage { .. }));
        let failing: BTreeSet<_> = needs.iter().flat_map(|need| need.targets.iter().copied()).collect();
        lacks_images.then(|| self.retarget(trial, link, &Vec::from_iter(failing))).flatten()
    }

    /// Backs away from the added files that brought these needs.
    fn without_users(&self, trial: &Trial, link: &DeviceLink, needs: &[&UndefinedDeviceSymbol]) -> Vec<Trial> {
        let users = needs.iter().flat_map(|need| need.referenced_by.iter().chain(need.call_chain.iter().rev()));
        let keepers = needs.iter().filter_map(|need| match link.kept_because.get(&need.symbol)? {
            Kept::NoHostList(location) => Some(&location.file),
            _ => None,
        });
        self.bar(trial, keepers.chain(users.map(|user| &user.location.file)))
    }

    /// Takes a file off the command. Nothing if a fix cannot change the argument that brings it.
    pub(super) fn remove(&self, trial: &Trial, link: &DeviceLink, file: &PathBuf) -> Option<Trial> {
        let argument = link.argument_of(file)?;
        let library = link.libraries.iter().find(|library| library.argument == Some(argument));
        let mut name = library
            .map_or_else(|| shell_arg(file.display()), |library| format!("-l{} ({})", library.name, file.display()));
        if link
            .inputs
            .iter()
            .filter(|input| input.path == *file && input.path.extension().is_some_and(|ending| ending != "a"))
            .count()
            > 1
        {
            name = format!("the second {name}");
        }
        let mut next = self.change(trial, format!("remove {name}"), &[Edit::Remove(argument)])?;
        next.barred.extend(self.real_path(file));
        Some(next)
    }
}

/// One for each file that is not yet in the link, and has the symbol for all targets that lack it.
fn offers<'a>(
    found: &'a Found,
    need: &UndefinedDeviceSymbol,
    outcome: &Outcome,
    barred: &BTreeSet<PathBuf>,
) -> Vec<&'a Exporter> {
    let exporters = found.exports.get(&need.symbol).map_or(&[][..], Vec::as_slice);
    let by_file = exporters.chunk_by(|a, b| a.source.real_path == b.source.real_path);
    let complete = by_file
        .filter(|images| need.targets.iter().all(|target| images.iter().any(|image| image.serves.contains(target))));
    complete.map(|images| &*images[0]).filter(|exporter| is_free(exporter, outcome, barred)).collect()
}

fn is_free(Exporter { source, .. }: &Exporter, outcome: &Outcome, barred: &BTreeSet<PathBuf>) -> bool {
    let is_runtime = file_name(&source.location.file).contains(DEVICE_RUNTIME);
    source.fits(outcome) && !source.is_part_of(outcome) && !barred.contains(&source.real_path) && !is_runtime
}

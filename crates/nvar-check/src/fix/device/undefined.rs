//! Trials for a device link that has undefined symbols.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use hashbrown::HashSet;
use nvar_formats::IndexSet;
use nvar_input::{Kept, Role, UndefinedDeviceSymbol};
use nvar_link::{DEVICE_RUNTIME, DeviceLink, Edit, SkippedInput};

use super::{ChoicePoint, FixSearch, Trial};
use crate::outcome::Outcome;
use crate::providers::{Choice, choose, prefer};
use crate::search::{Exporter, Found};
use crate::unresolved::{PLAIN_LAYERS, further_libraries};
use crate::wording::shell_arg;
use crate::{file_name, shell_line};

impl FixSearch<'_> {
    /// Returns the trials that may resolve these symbols, the likeliest first.
    pub(super) fn add_providers(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        unresolved: &[UndefinedDeviceSymbol],
    ) -> Vec<Trial> {
        if let Some(next) = self.with_device_libraries(trial, link, unresolved) {
            return vec![next];
        }
        let mut outcome = Outcome::of_device_link(link, self.simulator.system());
        outcome.device = unresolved.to_vec();
        let found = self.search(&outcome);
        if let Some(next) = self
            .without_earlier_link(trial, link, unresolved, &found)
            .or_else(|| self.pass_skipped_input(trial, link, unresolved, &found))
            .or_else(|| self.with_member_taken(trial, link, &outcome, &found))
        {
            return vec![next];
        }
        let args_for = |exporter: &Exporter| self.simulator.args_for(&exporter.source.location.file, link);
        let candidates = |undefined: &UndefinedDeviceSymbol| {
            let mut candidates = candidates(&found, undefined, &outcome, &trial.excluded);
            candidates.retain(|exporter| args_for(exporter).is_some());
            candidates
        };
        let choice = choose(Vec::from_iter(unresolved), |undefined| {
            let mut candidates = candidates(undefined);
            prefer(&mut candidates, |file| link.fruitless_search_for(file).is_some());
            candidates
        });
        if !choice.rest.is_empty() {
            let mut trials = Vec::new();
            if choice.rest.iter().any(|undefined| undefined.symbol.is_of_device_runtime()) {
                trials.extend(self.put_runtime_last(trial, link));
            }
            trials.extend(self.without_users(trial, link, &choice.rest));
            trials.extend(self.without_failing_targets(trial, link, &choice.rest));
            return trials;
        }
        let providers: Vec<_> = choice.supplied.values().map(|(exporter, _)| &exporter.source).collect();
        let has_alternative = |undefined: &&UndefinedDeviceSymbol| candidates(undefined).len() > 1;
        let chain = self.chained_libraries(trial, link, unresolved, &found, &outcome);
        let extended = self.with_providers(trial, link, &choice, has_alternative, &chain);

        // An input with the same file name as a provider is probably an outdated copy, so try to replace it first.
        let names: HashSet<_> = providers
            .iter()
            .filter(|source| source.role == Role::Member)
            .map(|source| source.location.file.file_name())
            .collect();
        let stale = link.inputs.iter().map(|input| &input.path).filter(|path| names.contains(&path.file_name()));
        let (added, given): (Vec<_>, Vec<_>) = stale.partition(|&path| trial.added.contains_key(path));
        let mut trials = self.backtrack(trial, added.into_iter());
        if !given.is_empty() {
            let remove = |next: Trial, file| self.remove(&next, &self.simulator.simulate(&next.command), file);
            trials.extend(given.into_iter().try_fold(extended.clone(), remove));
        }
        trials.push(extended);
        trials.extend(self.without_failing_targets(trial, link, &Vec::from_iter(unresolved)));
        trials
    }

    /// Adds the chosen providers as the next layer of libraries, followed by the `chain` that they depend on.
    fn with_providers(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        choice: &Choice<&UndefinedDeviceSymbol, Exporter>,
        has_alternative: impl Fn(&&UndefinedDeviceSymbol) -> bool,
        chain: &[&Exporter],
    ) -> Trial {
        let (mut next, before) = (trial.clone(), Rc::new(trial.clone()));
        for (Exporter { source, .. }, unresolved) in choice.supplied.values() {
            let point = if unresolved.iter().any(&has_alternative) {
                Some(ChoicePoint { before: Rc::clone(&before), chosen: source.real_path.clone() })
            } else {
                // The only way to avoid a sole provider is to undo the choice of a library that uses it.
                let mut users = unresolved.iter().flat_map(|undefined| &undefined.referenced_by);
                users.find_map(|user| trial.added.get(&user.location.file)?.clone())
            };
            next.added.insert(source.location.file.clone(), point);
        }
        let last_point = next.added.values().rev().flatten().next().cloned();
        for Exporter { source, .. } in chain {
            next.added.entry(source.location.file.clone()).or_insert_with(|| last_point.clone());
        }
        let all = choice.supplied.values().map(|(exporter, _)| exporter).chain(chain);
        let args: IndexSet<_> =
            all.filter_map(|each| self.simulator.args_for(&each.source.location.file, link)).flatten().collect();
        next.args.extend(args.iter().cloned());
        next.command = trial.command.edited(&[Edit::AddInputs(args.into_iter().collect())], self.simulator.system());
        next.layers += 1;
        next
    }

    /// In a long dependency chain, returns the libraries that must follow, which saves one simulation for each.
    fn chained_libraries<'f>(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        unresolved: &[UndefinedDeviceSymbol],
        found: &'f Found,
        outcome: &Outcome,
    ) -> Vec<&'f Exporter> {
        if trial.layers < PLAIN_LAYERS {
            return Vec::new();
        }
        let Some(&target) = unresolved.iter().flat_map(|undefined| &undefined.targets).next() else {
            return Vec::new();
        };
        let symbols = unresolved.iter().map(|undefined| undefined.symbol.clone()).collect();
        further_libraries(self.simulator.system(), found, symbols, target, false, |exporter| {
            can_add(exporter, outcome, &trial.excluded)
                && self.simulator.args_for(&exporter.source.location.file, link).is_some()
        })
    }

    /// Adds providers for the undefined symbols whose references the optimiser may or may not remove, if all have one.
    pub(super) fn resolve_likely_folded(&self, trial: &Trial, link: &DeviceLink) -> Option<Trial> {
        if link.likely_folded.is_empty() {
            return None;
        }
        self.add_providers(trial, link, &link.likely_folded).into_iter().find(|next| next.args.len() > trial.args.len())
    }

    /// If the driver skips an input that has a definition, passes that input in a form that the driver accepts.
    fn pass_skipped_input(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        unresolved: &[UndefinedDeviceSymbol],
        found: &Found,
    ) -> Option<Trial> {
        let definitions = unresolved.iter().filter_map(|undefined| found.device.get(&undefined.symbol)).flatten();
        let locations = definitions
            .map(|definition| &definition.source.location)
            .filter(|location| link.skipped_by_driver.contains_key(*location));
        locations.map(|location| &location.file).find_map(|file| {
            let args = self.simulator.args_for(file, link)?;
            let step = format!("pass {} to the driver as {}", file_name(file), shell_line(&args));
            if trial.steps.contains(&step) {
                return None;
            }
            let edit = match link.argument_of(file) {
                Some(argument) => Edit::Replace(argument, args),
                None => Edit::AddInputs(args),
            };
            self.change(trial, step, &[edit])
        })
    }

    /// Removes an earlier device-link object that covers the defining module. Adding another copy of the module would
    /// not help, because that object would cover the copy too.
    fn without_earlier_link(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        unresolved: &[UndefinedDeviceSymbol],
        found: &Found,
    ) -> Option<Trial> {
        let definitions = unresolved.iter().filter_map(|undefined| found.device.get(&undefined.symbol)).flatten();
        let by = definitions.filter_map(|definition| link.earlier_link_of(&definition.source.location)).next()?;
        self.remove(trial, link, &by.file)
    }

    /// Drops the targets for which these symbols are undefined. This can help only if some module lacks an image.
    fn without_failing_targets(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        unresolved: &[&UndefinedDeviceSymbol],
    ) -> Option<Trial> {
        let lacks_images = !link.runtime_lacks.is_empty()
            || link.skipped.keys().any(|skipped| matches!(skipped, SkippedInput::NoImage { .. }));
        if !lacks_images {
            return None;
        }
        let failing: BTreeSet<_> = unresolved.iter().flat_map(|undefined| undefined.targets.iter().copied()).collect();
        self.retarget(trial, link, &Vec::from_iter(failing))
    }

    /// Backtracks from the added files that refer to these symbols, or that keep such a reference alive.
    fn without_users(&self, trial: &Trial, link: &DeviceLink, unresolved: &[&UndefinedDeviceSymbol]) -> Vec<Trial> {
        let users = unresolved
            .iter()
            .flat_map(|undefined| undefined.referenced_by.iter().chain(undefined.call_chain.iter().rev()));
        let keepers = unresolved.iter().filter_map(|undefined| match link.kept_because.get(&undefined.symbol)? {
            Kept::NoHostList(location) => Some(&location.file),
            _ => None,
        });
        self.backtrack(trial, keepers.chain(users.map(|user| &user.location.file)))
    }

    /// Removes a file from the command. Returns `None` if the file comes from an argument that a fix cannot edit.
    pub(super) fn remove(&self, trial: &Trial, link: &DeviceLink, file: &PathBuf) -> Option<Trial> {
        let argument = link.argument_of(file)?;
        let library = link.libraries.iter().find(|library| library.argument == Some(argument));
        let mut name = library
            .map_or_else(|| shell_arg(file.display()), |library| format!("-l{} ({})", library.name, file.display()));
        let is_object = file.extension().is_some_and(|ending| ending != "a");
        if is_object && link.inputs.iter().filter(|input| input.path == *file).count() > 1 {
            name = format!("the second {name}");
        }
        let mut next = self.change(trial, format!("remove {name}"), &[Edit::Remove(argument)])?;
        next.excluded.extend(self.real_path(file));
        Some(next)
    }
}

/// Returns one exporter for each file that may be added and that defines the symbol for all the targets that lack it.
fn candidates<'a>(
    found: &'a Found,
    undefined: &UndefinedDeviceSymbol,
    outcome: &Outcome,
    excluded: &BTreeSet<PathBuf>,
) -> Vec<&'a Exporter> {
    let exporters = Vec::from_iter(found.exports.of(undefined.symbol.as_bytes()));
    let by_file = exporters.chunk_by(|a, b| a.source.real_path == b.source.real_path);
    let complete = by_file.filter(|images| {
        // Only GCC's code has no targets.
        images[0].targets.is_empty() == undefined.targets.is_empty()
            && undefined.targets.iter().all(|target| images.iter().any(|image| image.targets.contains(target)))
    });
    complete.map(|images| images[0]).filter(|exporter| can_add(exporter, outcome, excluded)).collect()
}

/// Whether a fix may add this file. libcudadevrt.a is handled separately, because it must come last.
fn can_add(Exporter { source, .. }: &Exporter, outcome: &Outcome, excluded: &BTreeSet<PathBuf>) -> bool {
    let is_runtime = file_name(&source.location.file).contains(DEVICE_RUNTIME);
    source.fits(outcome) && !source.is_part_of(outcome) && !excluded.contains(&source.real_path) && !is_runtime
}

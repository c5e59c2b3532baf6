//! Turns the paths that a trial added into `-L` and `-l` flags, where those find the same files.

use std::path::{Path, PathBuf};

use bstr::BString;
use hashbrown::HashSet;
use indexmap::IndexSet;
use nvar_input::{directory_of, path_bytes};
use nvar_link::{Command, DeviceLink, Edit};

use super::fix_search::FixSearch;
use super::trial::Trial;
use crate::wording::{host_library_flag, library_name};
use crate::{FixedCommand, list, shell_line};

impl FixSearch<'_> {
    /// `link` is the trial's, and passes.
    pub(super) fn spell(&self, trial: &Trial, link: &DeviceLink) -> FixedCommand {
        let are_paths = trial.added.keys().map(|file| path_bytes(file)).eq(trial.args.iter().map(|arg| &arg[..]));
        // A new directory may hide or reveal other libraries, and then paths have to do.
        let (command, flags) = [self.new_directories(trial, link), Vec::new()]
            .into_iter()
            .filter(|_| are_paths && !trial.added.is_empty())
            .find_map(|directories| self.with_flags(trial, link, directories))
            .unwrap_or_else(|| (trial.command.clone(), trial.args.clone()));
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

    /// In the order of the search, which is that of the SCRAM areas.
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

    fn with_flags(
        &self,
        trial: &Trial,
        link: &DeviceLink,
        mut new_directories: Vec<PathBuf>,
    ) -> Option<(Command, Vec<BString>)> {
        let directories = [&link.directories[..], &new_directories].concat();
        let mut inputs = Vec::new();
        let mut used = HashSet::new();
        for file in trial.added.keys() {
            let finds_it = |name: &&str| {
                self.simulator
                    .find_library(name.as_bytes(), &directories)
                    .is_some_and(|found| self.real_path(&found) == self.real_path(file))
            };
            let Some(name) = library_name(file).filter(finds_it) else {
                inputs.push(path_bytes(file).into());
                continue;
            };
            used.insert(directory_of(file));
            if !link.libraries.iter().any(|library| library.name == name) {
                inputs.push(format!("-l{name}").into());
            }
        }
        new_directories.retain(|directory| used.contains(directory.as_path()));
        let flags = new_directories
            .iter()
            .map(|directory| [b"-L", path_bytes(directory)].concat().into())
            .chain(inputs.clone())
            .collect();

        let system = self.simulator.system();
        let removals: Vec<_> = trial.added.keys().filter_map(|file| link.argument_of(file)).map(Edit::Remove).collect();
        let command = trial
            .command
            .edited(&removals, system)
            .edited(&[Edit::AddDirectories(new_directories), Edit::AddInputs(inputs)], system);
        let respelled = self.simulator.simulate(&command);
        let files = |link: &DeviceLink| {
            HashSet::<PathBuf>::from_iter(link.inputs.iter().filter_map(|input| self.real_path(&input.path)))
        };
        (!respelled.fails() && respelled.unknowns == link.unknowns && files(&respelled) == files(link))
            .then_some((command, flags))
    }
}

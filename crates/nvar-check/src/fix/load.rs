//! Searches for a change of the environment that makes the loader take a better copy of a library.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::BString;
use hashbrown::HashSet;
use nvar_formats::IndexMap;
use nvar_input::known_libraries::is_stub_library;
use nvar_input::{Role, System, directory_of};
use nvar_link::{LoadedLibrary, LoaderEnv, SearchSource};

use crate::file_name;
use crate::outcome::Outcome;
use crate::search::Found;
use crate::unresolved::{Load, Sides};

/// Each copy costs up to three more loads.
const MAX_COPIES: usize = 8;

/// A change of the loader's variables.
pub(crate) enum LoadFix {
    RemoveFromLibraryPath(PathBuf),
    PutFirstInLibraryPath(PathBuf),
    Preload(PathBuf),
}

impl LoadFix {
    fn applied_to(&self, env: &LoaderEnv, system: &dyn System) -> LoaderEnv {
        let prepended = |path: &Path, list: &OsString| {
            let separator = if list.is_empty() { "" } else { ":" };
            OsString::from_iter([path.as_os_str(), separator.as_ref(), list])
        };
        let mut env = env.clone();
        match self {
            Self::RemoveFromLibraryPath(directory) => {
                let is_other = |each: &PathBuf| system.identity(each).ok() != system.identity(directory).ok();
                let others = std::env::split_paths(&env.library_path).filter(is_other);
                env.library_path = std::env::join_paths(others).unwrap_or_default();
            }
            Self::PutFirstInLibraryPath(directory) => env.library_path = prepended(directory, &env.library_path),
            Self::Preload(file) => env.preload = prepended(file, &env.preload),
        }
        env
    }
}

impl Found {
    /// Simulates the ways to load each copy of a library that defines what the loaded copy lacks, and keeps those that work.
    pub(crate) fn add_load_fixes(&mut self, system: &dyn System, outcome: &Outcome) {
        let Some(load) = &outcome.load else { return };
        let mut copies = IndexMap::default();
        for undef in &outcome.host {
            let definitions = self.host.get(&undef.symbol).into_iter().flatten();
            for source in definitions.filter(|each| each.satisfies.contains(&undef.version)).map(|each| &each.source) {
                let (file, name) = (&source.location.file, file_name(&source.location.file));
                let taken = outcome.loaded.iter().find(|taken| taken.name == name);
                if let Some(taken) = taken.filter(|_| source.role == Role::SharedLibrary && !is_stub_library(file)) {
                    let (.., symbols) =
                        copies.entry(source.real_path.clone()).or_insert((taken, file.clone(), Vec::new()));
                    symbols.push(BString::from(undef.symbol.as_bytes()));
                }
            }
        }
        // The outcome may hold only the symbols that the user asked about.
        let Some(before) = (!copies.is_empty()).then(|| failures(load, system)).flatten() else { return };
        for (real_path, (taken, copy, symbols)) in copies.into_iter().take(MAX_COPIES) {
            let works = |fix: &LoadFix| {
                let changed = load.with_env(fix.applied_to(&load.env, system));
                failures(&changed, system)
                    .is_some_and(|after| after.is_subset(&before) && !symbols.iter().any(|name| after.contains(name)))
            };
            let fixes = candidates(taken, &copy).into_iter().filter(works).collect();
            self.load_fixes.insert((load.binary.clone(), real_path), fixes);
        }
    }
}

fn candidates(taken: &LoadedLibrary, copy: &Path) -> Vec<LoadFix> {
    let in_variable =
        taken.found_in.as_ref().filter(|(step, _)| taken.searched[*step].source == SearchSource::LibraryPath);
    let removal = in_variable.map(|(_, directory)| LoadFix::RemoveFromLibraryPath(directory.clone()));
    // The loader searches for a preloaded name that has no slash.
    let preloaded = if copy.components().count() == 1 { Path::new(".").join(copy) } else { copy.to_owned() };
    removal
        .into_iter()
        .chain([LoadFix::PutFirstInLibraryPath(directory_of(copy).to_owned()), LoadFix::Preload(preloaded)])
        .collect()
}

/// Returns the names of the symbols, versions and libraries that a load lacks.
fn failures(load: &Load, system: &dyn System) -> Option<HashSet<BString>> {
    let Outcome { host, versions, libraries, .. } = load.resolve(system, Sides::HOST, None).ok()?;
    let symbols = host.iter().map(|undef| undef.symbol.as_bytes().into());
    Some(
        symbols
            .chain(versions.into_iter().map(|each| each.version))
            .chain(libraries.into_iter().map(|each| each.name))
            .collect(),
    )
}

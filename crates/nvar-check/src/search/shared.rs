//! Searches the directories of a build once for all its failing links.
//!
//! Each link still makes a search of its own, in its own order, but opens only the files that the common search has shown
//! to concern it. Otherwise each of a thousand links would read the outputs of all the others.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use nvar_input::known_libraries::{is_stub_library, library_stem};
use nvar_input::{FileSystem, InputError, NameParts, Symbol, as_path, conventions, directory_of};

use super::{Found, SearchPath, search, source_key};
use crate::outcome::Outcome;
use crate::wording::library_name;

/// A smaller directory is read in full by each link that names it, which then sees the files as they are when it runs.
const MIN_FILES_TO_SELECT: usize = 32;

/// Directories that several links search after their own.
#[derive(Clone)]
pub struct SharedSearch {
    pub(crate) directories: Arc<[PathBuf]>,
    index: Option<Arc<Index>>,
    /// The files that have changed since the index was made.
    changed: Vec<PathBuf>,
}

/// The result of the common search. A position is one in `found.files`.
struct Index {
    found: Found,
    /// What the search has looked for, each with the files that define a similar name.
    wanted: HashMap<Symbol, Vec<PathBuf>>,
    by_real_path: HashMap<PathBuf, Vec<usize>>,
    libraries_by_stem: HashMap<String, Vec<usize>>,
    /// The stub libraries, which any link may be told to use.
    stubs: Vec<usize>,
    real_directories: Vec<PathBuf>,
    large_directories: HashSet<PathBuf>,
}

/// The files that concern one link.
pub(super) struct Selection<'s> {
    /// Each file with the real path of its directory, in search order.
    pub(super) files: Vec<(&'s Path, &'s Path)>,
    pub(super) changed: &'s [PathBuf],
    /// The real paths of the directories that need not be listed.
    pub(super) large_directories: &'s HashSet<PathBuf>,
    pub(super) skipped: &'s [InputError],
}

impl SharedSearch {
    pub fn new(directories: Vec<PathBuf>) -> Self {
        Self { directories: directories.into(), index: None, changed: Vec::new() }
    }

    /// Searches `path`, which must include these directories, for all that the links of `outcomes` lack.
    pub(crate) fn indexed(&self, files: &dyn FileSystem, path: &SearchPath, mut outcomes: Vec<Outcome>) -> Self {
        for outcome in &mut outcomes {
            // The links have their own working directories and toolkits.
            (outcome.files, outcome.nearby, outcome.release) = Default::default();
        }
        let found = search(files, path, &outcomes);
        let mut wanted =
            HashMap::<_, Vec<_>>::from_iter(symbols_of(&outcomes).map(|symbol| (symbol.clone(), Vec::new())));
        let unfound = outcomes.iter().flat_map(|outcome| &outcome.device).map(|undefined| &undefined.symbol);
        let unfound = HashSet::<_>::from_iter(unfound.filter(|&symbol| !found.device.contains_key(symbol)));
        let names = Vec::from_iter(unfound.into_iter().map(|symbol| (symbol, NameParts::of(symbol))));
        let similar = found.exports.with_identifiers(names.iter().map(|(_, name)| name.identifier().as_bytes()));
        for (symbol, name) in &names {
            let exporters = similar[name.identifier().as_bytes()].iter().flat_map(|(name, _)| found.exports.of(name));
            wanted.insert((*symbol).clone(), exporters.map(|exporter| exporter.source.real_path.clone()).collect());
        }
        drop(similar);

        let (mut by_real_path, mut libraries_by_stem) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        let real_path = |path: &Path| files.real_path(path).unwrap_or_default();
        let real_directories = Vec::from_iter(found.files.iter().map(|file| real_path(directory_of(file))));
        let mut counts = HashMap::<_, usize>::new();
        for (position, file) in found.files.iter().enumerate() {
            by_real_path.entry(real_path(file)).or_default().push(position);
            *counts.entry(&real_directories[position]).or_default() += 1;
            if library_stem(file) != file.file_name().unwrap_or_default() {
                libraries_by_stem.entry(library_stem(file).to_owned()).or_default().push(position);
            }
        }
        let large_directories = counts
            .into_iter()
            .filter(|&(_, count)| count >= MIN_FILES_TO_SELECT)
            .map(|(directory, _)| directory.clone())
            .collect();
        let stubs = (0..found.files.len()).filter(|&position| is_stub_library(&found.files[position])).collect();
        let index =
            Index { found, wanted, by_real_path, libraries_by_stem, stubs, real_directories, large_directories };
        Self { directories: Arc::clone(&self.directories), index: Some(Arc::new(index)), changed: Vec::new() }
    }

    /// Returns the search for a variant of the build, in which these files are new or different.
    pub fn with_changed(&self, changed: Vec<PathBuf>) -> Self {
        Self { changed, ..self.clone() }
    }

    /// Returns `None` if the common search has not looked for all that `outcomes` lack.
    pub(super) fn select(&self, outcomes: &[&Outcome]) -> Option<Selection<'_>> {
        let index = self.index.as_deref()?;
        let found = &index.found;
        let mut concerned = Vec::new();
        for symbol in symbols_of(outcomes.iter().copied()) {
            concerned.extend(index.wanted.get(symbol)?);
            concerned.extend(found.host.get(symbol).into_iter().flatten().map(|each| &each.source.real_path));
            concerned.extend(found.device.get(symbol).into_iter().flatten().map(|each| &each.source.real_path));
            let units = symbol.as_module_symbol().and_then(|module| found.by_source_file.get(&source_key(module.id())));
            concerned.extend(units.into_iter().flatten().map(|unit| &unit.source.real_path));
        }
        // The rules follow a library's name to its other copies, and from a device archive to its shared library.
        let mut positions =
            BTreeSet::from_iter(concerned.into_iter().filter_map(|path| index.by_real_path.get(path)).flatten());
        let inputs = outcomes.iter().flat_map(|outcome| outcome.files.values()).map(PathBuf::as_path);
        let missing = outcomes.iter().flat_map(|outcome| &outcome.libraries).map(|library| as_path(&library.name));
        let mut stems =
            HashSet::<String>::from_iter(outcomes.iter().flat_map(|outcome| &outcome.nearby.stems).cloned());
        for file in positions.iter().map(|&&position| &*found.files[position]).chain(inputs).chain(missing) {
            stems.insert(library_stem(file).to_owned());
            stems.extend(library_name(file).and_then(conventions::host_library_name).map(|name| format!("lib{name}")));
        }
        positions
            .extend(stems.iter().filter_map(|stem| index.libraries_by_stem.get(stem)).flatten().chain(&index.stubs));
        outcomes.iter().all(|outcome| outcome.called_modules.is_empty()).then(|| Selection {
            files: positions.into_iter().map(|&at| (&*found.files[at], &*index.real_directories[at])).collect(),
            changed: &self.changed,
            large_directories: &index.large_directories,
            skipped: &found.skipped,
        })
    }
}

fn symbols_of<'o>(outcomes: impl IntoIterator<Item = &'o Outcome>) -> impl Iterator<Item = &'o Symbol> {
    let of_outcome = |outcome: &'o Outcome| {
        outcome.symbols_to_search().map(|each| &each.symbol).chain(outcome.device.iter().map(|each| &each.symbol))
    };
    outcomes.into_iter().flat_map(of_outcome)
}

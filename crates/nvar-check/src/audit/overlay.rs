//! Decides which copy of each file of a release is the one that loads.
//!
//! The library path takes the areas in turn. Within a SCRAM area it takes `biglib` and then `lib`, and before each of
//! those the directory for the machine's micro-architecture. A release is therefore checked once for each of those.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use hashbrown::HashMap;
use nvar_formats::IndexSet;
use nvar_input::FileSystem;
use nvar_input::conventions::{self, POISONED_PLUGINS, POISONED_PREFIX};

use super::listing::File;

/// Whether a file is the one that loads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Visibility {
    Visible,
    /// A file of the same name comes first.
    Hidden,
    /// An earlier area has dropped this plugin, so the framework never opens it.
    Poisoned,
}

/// Returns `None`, which stands for a machine that loads the plain copies, and then each micro-architecture.
pub(crate) fn microarchitectures(files: &[File]) -> IndexSet<Option<&OsString>> {
    [None].into_iter().chain(files.iter().map(|file| file.microarchitecture.as_ref())).collect()
}

/// Returns the files that a machine of one micro-architecture searches, in the order of its library path.
pub(crate) fn searched(files: &[File], microarchitecture: Option<&OsString>) -> Vec<File> {
    let is_searched = |file: &&File| file.microarchitecture.as_ref().is_none_or(|own| Some(own) == microarchitecture);
    let mut own = Vec::from_iter(files.iter().filter(is_searched).cloned());
    own.sort_by_key(rank);
    own
}

/// Files of the same rank do not hide each other, as a `bin/fit` and a `test/fit` do not.
fn rank(file: &File) -> (usize, bool, bool) {
    (file.area, !conventions::is_big_plugin(&file.path), file.microarchitecture.is_none())
}

/// Returns the visibility of each of `files`, which `searched` has put in order.
pub(crate) fn visibilities(system: &dyn FileSystem, files: &[File]) -> Vec<Visibility> {
    let mut poisoned_by: HashMap<(&PathBuf, Vec<u8>), usize> = HashMap::new();
    for list in files.iter().filter(|file| file.name == POISONED_PLUGINS) {
        for line in system.read(&list.path).iter().flat_map(|text| text.lines()) {
            let mut words = line.fields_with(|letter| letter.is_ascii_whitespace());
            if let Some(name) = words.next().and_then(|word| word.strip_prefix(POISONED_PREFIX.as_bytes())) {
                poisoned_by.entry((&list.variant, [b"plugin", name].concat())).or_insert(list.area);
            }
        }
    }
    let mut first: HashMap<(&Path, &str), _> = HashMap::new();
    let is_poisoned = |file: &File| {
        !poisoned_by.is_empty()
            && poisoned_by.get(&(&file.variant, file.name.as_bytes().to_vec())).is_some_and(|&area| area < file.area)
    };
    let visibilities = files.iter().map(|file| match *first.entry((&file.variant, &file.name)).or_insert(rank(file)) {
        earlier if earlier != rank(file) => Visibility::Hidden,
        _ if is_poisoned(file) => Visibility::Poisoned,
        _ => Visibility::Visible,
    });
    visibilities.collect()
}

//! Looks beyond the inputs for what they lack.

mod directories;
mod found;
mod scan;

use std::path::PathBuf;

use indexmap::IndexMap;

pub use self::directories::{ReleaseArea, SearchPath};
pub use self::found::{DeviceDefinition, Exporter, Found, HostDefinition, ModuleHolder, Source};
use self::scan::Wanted;
use crate::outcome::Outcome;
use nvar_input::{FileSystem, map_in_order};

/// Opens nothing unless something is missing.
pub fn search(files: &dyn FileSystem, path: &SearchPath, outcomes: &[Outcome]) -> Found {
    let mut found = Found::default();
    let outcomes: Vec<_> = outcomes.iter().filter(|outcome| outcome.needs_search()).collect();
    if outcomes.is_empty() {
        return found;
    }
    let mut candidates: IndexMap<&PathBuf, &PathBuf> = IndexMap::new();
    for (real_path, path) in outcomes.iter().flat_map(|outcome| &outcome.files) {
        candidates.entry(real_path).or_insert(path);
    }
    let own_count = candidates.len();
    let listed = path.files(files, &mut found.skipped);
    // A dangling link is no library.
    let listed: Vec<_> = listed.into_iter().filter_map(|path| Some((files.real_path(&path).ok()?, path))).collect();
    for (real_path, path) in &listed {
        candidates.entry(real_path).or_insert(path);
    }

    let wanted = Wanted::of(&outcomes);
    let candidates: Vec<_> = candidates.into_iter().enumerate().filter(|_| !wanted.is_empty()).collect();
    for result in map_in_order(&candidates, |&(position, (real_path, path))| {
        wanted.scan(files, path, real_path, position < own_count)
    }) {
        match result {
            Ok(in_file) => found.add(in_file),
            Err(error) => found.skipped.push(error),
        }
    }
    found.files = listed.into_iter().map(|(_, path)| path).collect();
    found
}

//! Chooses among the files that could provide an undefined symbol or a missing library.

use std::path::{Path, PathBuf};

use bstr::{BStr, ByteSlice};
use hashbrown::HashMap;
use nvar_formats::archive::base_name;
use nvar_formats::{IndexMap, IndexSet};
use nvar_input::known_libraries::{is_driver_library, is_stub_library};
use nvar_input::{Role, conventions, library_file_names, path_bytes};

use crate::search::{DeviceDefinition, Exporter, HostDefinition, Source};

/// A search result that makes its file a possible provider.
pub(crate) trait Candidate {
    fn source(&self) -> &Source;
}

impl Candidate for Source {
    fn source(&self) -> &Source {
        self
    }
}

impl Candidate for Exporter {
    fn source(&self) -> &Source {
        &self.source
    }
}

impl Candidate for HostDefinition {
    fn source(&self) -> &Source {
        &self.source
    }
}

impl Candidate for DeviceDefinition {
    fn source(&self) -> &Source {
        &self.source
    }
}

/// Keeps only the candidates in preferred files, if there are any.
pub(crate) fn prefer<C: Candidate>(candidates: &mut Vec<&C>, is_preferred: impl Fn(&Path) -> bool) {
    let is_preferred = |candidate: &&C| is_preferred(&candidate.source().location.file);
    if candidates.iter().any(is_preferred) {
        candidates.retain(is_preferred);
    }
}

/// Returns the files that `-l<name>` would find if it searched their directories.
pub(crate) fn files_for_flag<'a>(
    files: &'a [PathBuf],
    name: &BStr,
    only_archives: bool,
) -> impl Iterator<Item = &'a PathBuf> + use<'a> {
    let names = library_file_names(name, if only_archives { &["a"] } else { &["so", "a"] });
    files.iter().filter(move |file| names.iter().any(|name| name == base_name(path_bytes(file))))
}

/// Returns the file with the soname of the library that `-l<name>` means. A wheel or a runtime package has no other.
pub(crate) fn versioned_file_for_flag<'a>(files: &'a [PathBuf], name: &BStr) -> Option<&'a PathBuf> {
    let start = [b"lib", name.as_bytes(), b".so."].concat();
    let versioned = files.iter().filter(|file| base_name(path_bytes(file)).starts_with(&start));
    versioned.min_by_key(|file| base_name(path_bytes(file)).len())
}

/// Undefined symbols, grouped by the provider that was chosen for each.
pub(crate) struct Choice<'a, Undefined, C> {
    /// For the real path of each provider, its candidate for the first of its symbols, and all its symbols.
    pub(crate) supplied: IndexMap<&'a Path, (&'a C, Vec<Undefined>)>,
    /// The symbols without a provider.
    pub(crate) rest: Vec<Undefined>,
}

/// Chooses for each symbol the file that defines the most symbols, so that an outdated copy loses to a complete one.
/// In a tie, a library wins over an object, and then the search order decides.
pub(crate) fn choose<'a, Undefined, C: Candidate>(
    unresolved: Vec<Undefined>,
    candidates: impl Fn(&Undefined) -> Vec<&'a C>,
) -> Choice<'a, Undefined, C> {
    let file_of = |candidate: &'a C| candidate.source().real_path.as_path();
    let mut candidates: Vec<_> = unresolved.iter().map(candidates).collect();
    // Nothing can link a plugin, and one of SCRAM's big plugins has the symbols of many libraries.
    candidates.iter_mut().for_each(|own| prefer(own, |file| !conventions::is_plugin(file)));
    // A stub serves only where the real library is absent, except that a link should never depend on the installed driver.
    candidates.iter_mut().for_each(|own| prefer(own, |file| is_stub_library(file) == is_driver_library(file)));
    let mut counts: HashMap<&Path, usize> = HashMap::new();
    for candidates in &candidates {
        for file in candidates.iter().copied().map(file_of).collect::<IndexSet<_>>() {
            *counts.entry(file).or_default() += 1;
        }
    }
    let mut choice = Choice { supplied: IndexMap::default(), rest: Vec::new() };
    for (undefined, candidates) in unresolved.into_iter().zip(candidates) {
        let merit = |&candidate: &&'a C| (counts[file_of(candidate)], candidate.source().role != Role::Object);
        match candidates.into_iter().rev().max_by_key(merit) {
            Some(candidate) => {
                choice.supplied.entry(file_of(candidate)).or_insert((candidate, Vec::new())).1.push(undefined)
            }
            None => choice.rest.push(undefined),
        }
    }
    choice
}

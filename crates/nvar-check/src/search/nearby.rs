//! Finds a library in the places that a linker or the loader just misses, and under the names that it does not try.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use hashbrown::HashSet;
use nvar_formats::IndexSet;
use nvar_input::known_libraries::{KnownLibrary, is_driver_library, library_stem};
use nvar_input::{FileSystem, UndefinedHostSymbol, as_path, directory_of, has_ending, path_bytes};
use nvar_link::{HostLink, HostLinkError};

/// Files and directories beyond the search path that may explain a failure.
#[derive(Default)]
pub(crate) struct Nearby {
    pub(crate) files: Vec<PathBuf>,
    /// The searched directories that do not exist.
    pub(crate) absent: Vec<PathBuf>,
    /// The stems of the libraries that were looked for.
    pub(crate) stems: HashSet<String>,
}

impl Nearby {
    /// Finds every version of the libraries with these stems, in and beside `directories`.
    pub(crate) fn versions_of(stems: &HashSet<String>, directories: &[PathBuf], files: &dyn FileSystem) -> Self {
        if stems.is_empty() {
            return Self::default();
        }
        let has_driver = stems.iter().any(|stem| is_driver_library(Path::new(stem)));
        let around = directories.iter().flat_map(|directory| beside(directory, has_driver));
        let all: IndexSet<_> = directories.iter().cloned().chain(around).map(|each| tidy(each, files)).collect();
        let entries = all.iter().flat_map(|directory| files.list(directory).unwrap_or_default());
        let is_wanted = |path: &PathBuf| {
            let is_library = has_ending(path_bytes(path), &[".a"]) || crate::file_name(path).contains(".so");
            let is_useless_stub = path.parent().is_some_and(|own| own.ends_with("stubs")) && !is_driver_library(path);
            is_library && stems.contains(library_stem(path)) && !is_useless_stub
        };
        Self {
            files: entries.map(|entry| tidy(entry.path, files)).filter(is_wanted).collect(),
            absent: directories.iter().filter(|directory| files.identity(directory).is_err()).cloned().collect(),
            stems: stems.clone(),
        }
    }

    /// Finds the libraries that a link lacks, and the other copies of its inputs in the directories that its driver adds.
    pub(crate) fn of_link(link: &HostLink, undefs: &[UndefinedHostSymbol], files: &dyn FileSystem) -> Self {
        let stem = |name: &[u8]| library_stem(as_path(name)).to_owned();
        let mut stems = stems_of_symbols(undefs);
        stems.extend(link.missing_dependencies.keys().map(|name| stem(name)));
        for error in &link.errors {
            if let HostLinkError::NoLibrary { name, .. } = error {
                stems.insert(stem(name.strip_prefix(b":").unwrap_or(&[b"lib", &name[..]].concat())));
            }
        }
        let mut nearby = Self::versions_of(&stems, &link.search_path, files);
        if !link.undefined.is_empty() {
            let own: HashSet<_> = link.directories.iter().collect();
            let inputs = link.found_by_name.iter().chain(&link.indirect);
            let names = BTreeSet::from_iter(inputs.filter_map(|path| path.file_name()));
            let added = link.search_path.iter().filter(|directory| !own.contains(directory));
            let copies = added.flat_map(|directory| names.iter().map(|name| directory.join(name)));
            nearby.files.extend(copies.filter(|path| files.identity(path).is_ok()).map(|path| tidy(path, files)));
        }
        nearby
    }
}

/// Returns the stems of the well-known libraries that these symbols belong to.
pub(crate) fn stems_of_symbols(undefs: &[UndefinedHostSymbol]) -> HashSet<String> {
    let libraries = undefs.iter().filter_map(|undef| KnownLibrary::of_symbol(&undef.symbol)?.link);
    libraries.map(|name| format!("lib{name}")).collect()
}

/// NVIDIA's installer has `lib64`, where conda and pip have `lib`. The driver's stub is in a directory of its own.
fn beside(directory: &Path, with_stubs: bool) -> Vec<PathBuf> {
    let other = [("lib64", "lib"), ("lib", "lib64")].into_iter().find(|(own, _)| directory.ends_with(own));
    let mut all = Vec::from_iter(other.map(|(_, other)| directory.with_file_name(other)));
    if with_stubs {
        all.extend(Vec::from_iter(all.iter().map(PathBuf::as_path).chain([directory]).map(|each| each.join("stubs"))));
    }
    all
}

/// Spells a path as the rest of the search does. A compiler driver's directories are full of `..`.
fn tidy(path: PathBuf, files: &dyn FileSystem) -> PathBuf {
    let real = || Some(files.real_path(directory_of(&path)).ok()?.join(path.file_name()?));
    let is_roundabout = path.is_absolute() && path.components().any(|part| part == Component::ParentDir);
    let plain = path.strip_prefix(".").ok().filter(|rest| !rest.as_os_str().is_empty()).map(Path::to_owned);
    is_roundabout.then(real).flatten().or(plain).unwrap_or(path)
}

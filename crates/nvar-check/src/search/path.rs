//! Decides which files a search opens, and in what order.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use hashbrown::{HashMap, HashSet};
use nvar_input::{AtLocation, DirectoryEntry, FileSystem, InputError, Location, conventions, directory_of};

use super::shared::{Selection, SharedSearch};
use crate::outcome::Outcome;

/// One of the areas of CMS's build tool, SCRAM.
pub struct ReleaseArea {
    /// The environment variable that names the area.
    pub variable: &'static str,
    pub root: PathBuf,
}

/// The directories that a search looks in.
pub struct SearchPath {
    pub areas: Vec<ReleaseArea>,
    scram_arch: Option<OsString>,
    /// The directories that are searched without their subdirectories.
    directories: Vec<PathBuf>,
    /// Further such directories, which other links search too.
    shared: Option<SharedSearch>,
    /// The directories that are searched recursively.
    trees: Vec<PathBuf>,
    /// The output of the link, which the search ignores.
    output: Option<PathBuf>,
}

impl SearchPath {
    /// Returns a path of the SCRAM areas in their order, then the directories of the inputs, then everything below
    /// `trees`.
    pub fn new(inputs: &[PathBuf], trees: &[PathBuf], variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let area = |name| Some(ReleaseArea { variable: name, root: variable(name)?.into() });
        Self {
            areas: conventions::AREA_VARIABLES.into_iter().filter_map(area).collect(),
            scram_arch: variable(conventions::ARCHITECTURE_VARIABLE),
            directories: inputs.iter().map(|input| directory_of(input).to_owned()).collect(),
            shared: None,
            trees: trees.to_vec(),
            output: None,
        }
    }

    /// Puts a command's `-L` directories ahead of those of its inputs. For each `lib` or `lib/<arch>`, also adds
    /// the `static` or `static/<arch>` in which SCRAM keeps the device archives.
    pub fn with_library_directories(mut self, directories: &[PathBuf]) -> Self {
        let archive_directory = |directory: &PathBuf| {
            let library = directory.ancestors().take(2).find(|ancestor| ancestor.ends_with("lib"))?;
            Some(
                library
                    .with_file_name(conventions::ARCHIVE_DIRECTORY)
                    .join(directory.strip_prefix(library).ok()?)
                    .components()
                    .collect(),
            )
        };
        self.directories
            .splice(..0, directories.iter().cloned().chain(directories.iter().filter_map(archive_directory)));
        self
    }

    /// Adds directories to search without their subdirectories.
    pub fn with_directories(mut self, directories: impl IntoIterator<Item = PathBuf>) -> Self {
        self.directories.extend(directories);
        self
    }

    pub(crate) fn with_shared(self, shared: Option<&SharedSearch>) -> Self {
        Self { shared: shared.cloned(), ..self }
    }

    /// Returns the directories that are searched without their subdirectories, apart from those of the areas.
    pub(crate) fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        self.directories.iter().chain(self.shared.iter().flat_map(|shared| shared.directories.iter()))
    }

    /// Excludes the output of the link, which an earlier run may have left behind.
    pub fn without(self, output: Option<&Path>) -> Self {
        Self { output: output.map(Path::to_owned), ..self }
    }

    /// Lists the files that are named like libraries or objects. Directories that cannot be read go to `skipped`.
    pub fn files(&self, files: &dyn FileSystem, skipped: &mut Vec<InputError>) -> Vec<PathBuf> {
        self.list(None, files, skipped)
    }

    /// Works as `files` does, but may leave out files that do not concern `outcomes`.
    pub(super) fn files_for(
        &self,
        outcomes: &[&Outcome],
        files: &dyn FileSystem,
        skipped: &mut Vec<InputError>,
    ) -> Vec<PathBuf> {
        self.list(self.shared.as_ref().and_then(|shared| shared.select(outcomes)), files, skipped)
    }

    fn list(
        &self,
        selection: Option<Selection>,
        files: &dyn FileSystem,
        skipped: &mut Vec<InputError>,
    ) -> Vec<PathBuf> {
        let mut pending = Vec::from_iter(
            self.areas.iter().flat_map(|area| self.directories_of(area, files)).map(|each| (each, false)),
        );
        if selection.is_some() {
            pending.extend(self.directories.iter().map(|directory| (directory.clone(), false)));
        } else {
            pending.extend(self.directories().map(|directory| (directory.clone(), false)));
            pending.extend(self.trees.iter().map(|tree| (tree.clone(), true)));
        }
        pending.reverse();
        let mut visited = HashSet::new();
        let mut found = Vec::new();
        while let Some((directory, is_recursive)) = pending.pop() {
            let entries = files.real_path(&directory).and_then(|real| match &selection {
                _ if !visited.insert((real.clone(), is_recursive)) => Ok(Vec::new()),
                Some(selection) if selection.large_directories.contains(&real) => {
                    let names =
                        selection.files.iter().filter(|(_, own)| *own == real).filter_map(|(file, _)| file.file_name());
                    Ok(names.map(|name| DirectoryEntry { path: directory.join(name), is_directory: false }).collect())
                }
                _ => files.list(&directory),
            });
            match entries {
                Ok(entries) => {
                    let (below, here): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.is_directory);
                    let here = here.into_iter().map(|entry| entry.path).filter(|path| is_linkable(path));
                    found.extend(here.map(|path| path.strip_prefix(".").unwrap_or(&path).to_owned()));
                    if is_recursive {
                        pending.extend(below.into_iter().rev().map(|entry| (entry.path, true)));
                    }
                }
                // An area need not have every directory.
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                error => skipped.extend(error.at(&Location::file(&directory)).err()),
            }
        }
        if let Some(selection) = selection {
            let elsewhere =
                selection.files.iter().filter(|(_, directory)| !visited.contains(&(directory.to_path_buf(), false)));
            found.extend(elsewhere.map(|(file, _)| file.to_path_buf()));
            found.extend(selection.changed.iter().filter(|file| is_linkable(file)).cloned());
            skipped.extend_from_slice(selection.skipped);
        }
        if let Some(output) = self.output.as_ref().and_then(|output| files.identity(output).ok()) {
            found.retain(|path| files.identity(path).ok() != Some(output));
        }
        found
    }

    /// Returns the real paths of the libraries that an earlier area has a namesake of. They hold superseded code, so no
    /// fix may use them.
    pub(crate) fn hidden_libraries(&self, files: &dyn FileSystem) -> BTreeSet<PathBuf> {
        let (mut first_of_name, mut hidden) = (HashMap::new(), BTreeSet::new());
        for area in &self.areas {
            let directories = self.directories_of(area, files);
            for entry in directories.iter().filter_map(|directory| files.list(directory).ok()).flatten() {
                let name = entry.path.strip_prefix(&area.root).unwrap_or(&entry.path).to_owned();
                let first = first_of_name.entry(name).or_insert_with(|| entry.path.clone());
                if *first != entry.path && files.identity(first).ok() != files.identity(&entry.path).ok() {
                    hidden.extend(files.real_path(&entry.path));
                }
            }
        }
        hidden
    }

    fn directories_of(&self, area: &ReleaseArea, files: &dyn FileSystem) -> Vec<PathBuf> {
        let mut directories = Vec::new();
        for kind in [conventions::ARCHIVE_DIRECTORY, "lib", conventions::BIG_PLUGIN_DIRECTORY, "external"] {
            let parent = area.root.join(kind);
            let by_arch = match &self.scram_arch {
                Some(arch) => vec![parent.join(arch)],
                None => files
                    .list(&parent)
                    .into_iter()
                    .flatten()
                    .filter(|entry| entry.is_directory)
                    .map(|entry| entry.path)
                    .collect(),
            };
            directories.extend(
                by_arch.into_iter().map(|directory| if kind == "external" { directory.join("lib") } else { directory }),
            );
        }
        directories
    }
}

/// Whether a file is named like a library or an object. It is not opened, because that is slow on the network file
/// systems that hold releases.
fn is_linkable(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    [".a", ".so", ".o", ".obj", ".rocm_o"].iter().any(|ending| name.ends_with_str(ending)) || name.contains_str(".so.")
}

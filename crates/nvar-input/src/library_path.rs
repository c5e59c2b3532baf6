//! Finds the files that `-l` names in a list of directories.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use bstr::BString;
use hashbrown::HashMap;

use crate::{FileSystem, as_path};

/// Trying each of a few directories costs less than listing them, however many libraries there are.
const MIN_INDEXED_DIRECTORIES: usize = 32;
/// Listing a directory costs about as much as this many lookups in it.
const LOOKUPS_PER_LISTING: usize = 4;

/// The directories of `-L` options, in one file system.
pub struct LibraryPath<'a> {
    files: &'a dyn FileSystem,
    directories: Directories,
}

/// Directories in search order.
///
/// A linker tries every directory for every library, which takes quadratic time if each library has a directory of its
/// own. After a few searches of a long list, nvar therefore lists the directories, and tries only those that have the name.
#[derive(Default)]
pub struct Directories {
    pub paths: Vec<PathBuf>,
    searches: AtomicUsize,
    index: OnceLock<Index>,
}

/// The positions of the directories that may have a file.
#[derive(Default)]
struct Index {
    /// The keys are in lower case, since a file system may ignore case.
    by_name: HashMap<OsString, Vec<usize>>,
    /// A directory may be searchable and yet not readable.
    unlisted: Vec<usize>,
}

impl<'a> LibraryPath<'a> {
    pub fn new(files: &'a dyn FileSystem, directories: &[PathBuf]) -> Self {
        Self { files, directories: directories.iter().cloned().collect() }
    }

    /// Returns the first file with one of these endings that `-l<name>` finds.
    pub fn find(&self, name: &[u8], endings: &[&str]) -> Option<PathBuf> {
        self.existing(library_file_names(name, endings)).next()
    }

    /// Returns the files with any of these names, in the order in which a linker finds them.
    pub fn existing(&self, names: Vec<BString>) -> impl Iterator<Item = PathBuf> {
        self.possible(names).filter(|path| self.files.identity(path).is_ok())
    }

    /// Works as `existing` does, but may also return paths that lead to no file.
    pub fn possible(&self, names: Vec<BString>) -> impl Iterator<Item = PathBuf> {
        self.directories.possible(self.files, names)
    }
}

impl FromIterator<PathBuf> for Directories {
    fn from_iter<I: IntoIterator<Item = PathBuf>>(paths: I) -> Self {
        Self { paths: paths.into_iter().collect(), ..Self::default() }
    }
}

impl Directories {
    /// Returns paths among which are all the files with these names, in search order. `files` must be the same each time.
    pub fn possible(&self, files: &dyn FileSystem, names: Vec<BString>) -> impl Iterator<Item = PathBuf> + use<'_> {
        let directories = &self.paths;
        let candidates = self.positions_of(files, &names).unwrap_or_else(|| (0..directories.len()).collect());
        candidates
            .into_iter()
            .flat_map(move |at| Vec::from_iter(names.iter().map(|name| directories[at].join(as_path(name)))))
    }

    fn positions_of(&self, files: &dyn FileSystem, names: &[BString]) -> Option<Vec<usize>> {
        let is_plain = |name: &BString| name.is_ascii() && !name.contains(&b'/');
        if self.paths.len() < MIN_INDEXED_DIRECTORIES
            || !names.iter().all(is_plain)
            || self.searches.fetch_add(1, Ordering::Relaxed) < LOOKUPS_PER_LISTING
        {
            return None;
        }
        let index = self.index.get_or_init(|| self.list(files));
        let having = names.iter().filter_map(|name| index.by_name.get(&as_path(name).as_os_str().to_ascii_lowercase()));
        let mut positions = Vec::from_iter(having.flatten().chain(&index.unlisted).copied());
        positions.sort_unstable();
        positions.dedup();
        Some(positions)
    }

    fn list(&self, files: &dyn FileSystem) -> Index {
        let mut index = Index::default();
        for (position, directory) in self.paths.iter().enumerate() {
            // An empty `-L` means the working directory.
            match files.possible_names(&Path::new(".").join(directory)) {
                Ok(names) => {
                    for name in names.iter() {
                        index.by_name.entry(name.to_ascii_lowercase()).or_default().push(position);
                    }
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(_) => index.unlisted.push(position),
            }
        }
        index
    }
}

/// Returns the file names that `-l<name>` looks for in each directory, in order.
pub fn library_file_names(name: &[u8], endings: &[&str]) -> Vec<BString> {
    match name.strip_prefix(b":") {
        Some(literal) => vec![literal.into()],
        None => endings.iter().map(|ending| [b"lib", name, b".", ending.as_bytes()].concat().into()).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemoryFs;

    #[test]
    fn a_long_path_finds_the_same_files_before_and_after_it_is_listed() {
        let names =
            ["7/libA.so", "3/libA.a", "30/libA.a", "5/libB.a", "5/libB.so", "9/liba.a", "4/sub/c.o", "libD.a", "6"];
        let files = names.iter().fold(MemoryFs::default(), |all, name| all.with(name, b""));
        let directories = (0..MIN_INDEXED_DIRECTORIES).map(|number| number.to_string()).chain([String::new()]);
        let path = LibraryPath::new(&files, &Vec::from_iter(directories.map(PathBuf::from)));
        for _ in 0..=LOOKUPS_PER_LISTING {
            for (name, expected) in [
                ("A", &["3/libA.a", "7/libA.so", "30/libA.a"][..]),
                ("B", &["5/libB.so", "5/libB.a"]),
                ("a", &["9/liba.a"]),
                (":sub/c.o", &["4/sub/c.o"]),
                ("D", &["libD.a"]),
                ("E", &[]),
            ] {
                let found = Vec::from_iter(path.existing(library_file_names(name.as_bytes(), &["so", "a"])));
                assert_eq!(found, Vec::from_iter(expected.iter().map(Path::new)), "{name}");
            }
        }
        assert!(path.directories.index.get().is_some());
    }
}

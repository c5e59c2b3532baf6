//! The traits through which all library crates reach files, the environment and other programs, and a cache for them.
//! No library crate does I/O of its own, so `check --build` and the fuzz targets can run everything on files that do
//! not exist.

use std::ffi::OsString;
use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::SystemTime;

use bstr::BString;
use hashbrown::HashMap;

use crate::{Bytes, path_bytes};

/// Read-only access to files.
pub trait FileSystem: Sync {
    fn read(&self, path: &Path) -> io::Result<Bytes>;
    fn size(&self, path: &Path) -> io::Result<u64> {
        Ok(self.read(path)?.len() as u64)
    }
    /// Returns a directory's entries, sorted by name.
    fn list(&self, directory: &Path) -> io::Result<Vec<DirectoryEntry>>;
    /// Returns names among which are all those in a directory that `identity` finds, or has to wait for.
    fn possible_names(&self, directory: &Path) -> io::Result<Arc<[OsString]>> {
        Ok(self.list(directory)?.iter().filter_map(|entry| entry.path.file_name()).map(OsString::from).collect())
    }
    /// Returns the absolute path with all symbolic links resolved.
    fn real_path(&self, path: &Path) -> io::Result<PathBuf>;
    /// Returns the target of a symbolic link, as `readlink` does.
    fn link_target(&self, path: &Path) -> io::Result<PathBuf>;
    /// Returns the identity of the file that a path leads to, following symbolic links.
    fn identity(&self, path: &Path) -> io::Result<FileId>;
    fn modified(&self, path: &Path) -> io::Result<SystemTime>;
}

/// In the arguments of a probe, this name is replaced with the path of an empty object.
pub const SAMPLE_OBJECT: &str = "nvar-sample.o";

/// The environment of a command: its files, its environment variables and the programs that nvar may probe.
pub trait System: FileSystem {
    fn variable(&self, name: &str) -> Option<OsString>;
    /// Runs a compiler driver or a linker in `directory` with a query such as `-###` or `--version`. Returns what it
    /// printed on both streams, in English.
    fn probe_in(
        &self,
        directory: &Path,
        driver: &Path,
        probe_args: &[BString],
        variables: &Variables,
    ) -> Option<BString>;

    fn probe(&self, driver: &Path, probe_args: &[BString], variables: &Variables) -> Option<BString> {
        self.probe_in(Path::new("."), driver, probe_args, variables)
    }
}

/// Environment variables to set, or to unset if the value is `None`.
pub type Variables = [(BString, Option<BString>)];

/// Identifies a file, whichever path or link leads to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

/// One entry of a directory.
pub struct DirectoryEntry {
    pub path: PathBuf,
    /// Whether the entry is a directory or a symbolic link to one.
    pub is_directory: bool,
}

/// Linux limits a process to about 65,000 mappings (`vm.max_map_count`).
const MAX_FILES_KEPT: usize = 40_000;
const MAX_PATHS_KEPT: usize = 400_000;

/// Opens each file once, however many links, searches and loads read it, because a release is often on a network file
/// system. Later changes to a file are not seen.
pub struct CachedFs<'a> {
    system: &'a dyn System,
    contents: Cache<FileId, Bytes, MAX_FILES_KEPT>,
    identities: Cache<BString, FileId, MAX_PATHS_KEPT>,
    real_paths: Cache<BString, PathBuf, MAX_PATHS_KEPT>,
    names: Cache<BString, Arc<[OsString]>, MAX_FILES_KEPT>,
}

/// A cache of at most `MAX` results. `io::Error` cannot be cloned, so an error is stored as its `errno`.
struct Cache<K, T, const MAX: usize>(RwLock<HashMap<K, Result<T, i32>>>);

impl<K: Hash + Eq, T: Clone, const MAX: usize> Cache<K, T, MAX> {
    fn get(&self, key: K, compute: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let cached = self.0.read().unwrap_or_else(PoisonError::into_inner).get(&key).cloned();
        let result = match cached {
            Some(cached) => cached,
            None => {
                let result = match compute() {
                    Ok(result) => Ok(result),
                    Err(error) => Err(error.raw_os_error().ok_or(error)?),
                };
                let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
                if all.len() < MAX { all.entry(key).or_insert(result).clone() } else { result }
            }
        };
        result.map_err(io::Error::from_raw_os_error)
    }
}

impl<'a> CachedFs<'a> {
    pub fn new(system: &'a dyn System) -> Self {
        let (contents, identities, real_paths, names) = Default::default();
        Self {
            system,
            contents: Cache(contents),
            identities: Cache(identities),
            real_paths: Cache(real_paths),
            names: Cache(names),
        }
    }
}

impl FileSystem for CachedFs<'_> {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        self.contents.get(self.identity(path)?, || self.system.read(path))
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        self.system.size(path)
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        self.real_paths.get(path_bytes(path).into(), || self.system.real_path(path))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<DirectoryEntry>> {
        self.system.list(directory)
    }

    fn possible_names(&self, directory: &Path) -> io::Result<Arc<[OsString]>> {
        self.names.get(path_bytes(directory).into(), || self.system.possible_names(directory))
    }

    fn link_target(&self, path: &Path) -> io::Result<PathBuf> {
        self.system.link_target(path)
    }

    fn identity(&self, path: &Path) -> io::Result<FileId> {
        self.identities.get(path_bytes(path).into(), || self.system.identity(path))
    }

    fn modified(&self, path: &Path) -> io::Result<SystemTime> {
        self.system.modified(path)
    }
}

impl System for CachedFs<'_> {
    fn variable(&self, name: &str) -> Option<OsString> {
        self.system.variable(name)
    }

    fn probe_in(
        &self,
        directory: &Path,
        driver: &Path,
        probe_args: &[BString],
        variables: &Variables,
    ) -> Option<BString> {
        self.system.probe_in(directory, driver, probe_args, variables)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_or_an_errno_is_cached_while_there_is_room() {
        let cache = Cache::<u8, u8, 2>(RwLock::default());
        let get = |key, result| cache.get(key, || result).map_err(|error| error.to_string());
        let absent = || Err(io::Error::from_raw_os_error(2));
        assert_eq!([get(1, Ok(7)), get(1, Ok(8))], [Ok(7), Ok(7)]);
        assert_eq!(get(2, Err(io::Error::other("a directory"))), Err("a directory".to_owned()));
        assert_eq!(get(2, absent()), Err("No such file or directory (os error 2)".to_owned()));
        assert_eq!(get(2, Ok(8)), get(2, absent()));
        assert_eq!([get(3, Ok(7)), get(3, Ok(8))], [Ok(7), Ok(8)]);
    }
}

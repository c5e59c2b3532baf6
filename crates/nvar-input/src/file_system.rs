//! This crate's only way to files and to the environment.

use std::ffi::OsString;
use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};
use std::time::SystemTime;

use bstr::BString;
use hashbrown::HashMap;

use crate::{Bytes, path_bytes};

pub trait FileSystem: Sync {
    fn read(&self, path: &Path) -> io::Result<Bytes>;
    /// A directory's entries, sorted by name.
    fn list(&self, directory: &Path) -> io::Result<Vec<Entry>>;
    /// The absolute path without symbolic links.
    fn real_path(&self, path: &Path) -> io::Result<PathBuf>;
    /// What a symbolic link holds.
    fn link_target(&self, path: &Path) -> io::Result<PathBuf>;
    /// Follows symbolic links.
    fn identity(&self, path: &Path) -> io::Result<FileId>;
    fn modified(&self, path: &Path) -> io::Result<SystemTime>;
}

/// In a question to a driver, this word stands for an empty object.
pub const SAMPLE_OBJECT: &str = "nvar-sample.o";

/// What a command would find around it, besides files.
pub trait System: FileSystem {
    fn variable(&self, name: &str) -> Option<OsString>;
    /// What a compiler driver prints on both streams, in English, when it runs in `directory`.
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

/// To set, or to unset.
pub type Variables = [(BString, Option<BString>)];

/// The same under all names of one file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

pub struct Entry {
    pub path: PathBuf,
    /// Also true of a link to a directory.
    pub is_directory: bool,
}

/// A process may hold only about 65,000 mappings.
const MAX_FILES_KEPT: usize = 40_000;
const MAX_PATHS_KEPT: usize = 400_000;

/// The files as they were when first asked for.
pub struct CachedFs<'a> {
    system: &'a dyn System,
    contents: Answers<FileId, Bytes, MAX_FILES_KEPT>,
    identities: Answers<BString, FileId, MAX_PATHS_KEPT>,
    real_paths: Answers<BString, PathBuf, MAX_PATHS_KEPT>,
}

/// An error is kept by its number.
struct Answers<K, T, const MAX: usize>(RwLock<HashMap<K, Result<T, i32>>>);

impl<K: Hash + Eq, T: Clone, const MAX: usize> Answers<K, T, MAX> {
    fn get(&self, key: K, probe: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner).get(&key).cloned();
        let answer = match known {
            Some(known) => known,
            None => {
                let answer = match probe() {
                    Ok(answer) => Ok(answer),
                    Err(error) => Err(error.raw_os_error().ok_or(error)?),
                };
                let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
                if all.len() < MAX { all.entry(key).or_insert(answer).clone() } else { answer }
            }
        };
        answer.map_err(io::Error::from_raw_os_error)
    }
}

impl<'a> CachedFs<'a> {
    pub fn new(system: &'a dyn System) -> Self {
        let (contents, identities, real_paths) = Default::default();
        Self { system, contents: Answers(contents), identities: Answers(identities), real_paths: Answers(real_paths) }
    }
}

impl FileSystem for CachedFs<'_> {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        self.contents.get(self.identity(path)?, || self.system.read(path))
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        self.real_paths.get(path_bytes(path).into(), || self.system.real_path(path))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<Entry>> {
        self.system.list(directory)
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
    fn an_answer_or_an_error_of_the_system_is_asked_for_once_while_there_is_room() {
        let answers = Answers::<u8, u8, 2>(RwLock::default());
        let get = |key, answer| answers.get(key, || answer).map_err(|error| error.to_string());
        let absent = || Err(io::Error::from_raw_os_error(2));
        assert_eq!([get(1, Ok(7)), get(1, Ok(8))], [Ok(7), Ok(7)]);
        assert_eq!(get(2, Err(io::Error::other("a directory"))), Err("a directory".to_owned()));
        assert_eq!(get(2, absent()), Err("No such file or directory (os error 2)".to_owned()));
        assert_eq!(get(2, Ok(8)), get(2, absent()));
        assert_eq!([get(3, Ok(7)), get(3, Ok(8))], [Ok(7), Ok(8)]);
    }
}

//! Opens each file once, however many loads take it. A release is often on a network file system.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};
use std::time::SystemTime;

use bstr::BString;
use nvar_link::{Bytes, Entry, FileId, FileSystem, System, Variables};

/// A process may hold only about 65,000 mappings.
const MOST_KEPT: usize = 40_000;

pub(crate) struct Opened<'a> {
    system: &'a dyn System,
    contents: Answers<Bytes>,
    real_paths: Answers<PathBuf>,
}

/// `None` for a file that is not there.
struct Answers<T>(RwLock<HashMap<PathBuf, Option<T>>>);

impl<T: Clone> Answers<T> {
    fn get(&self, path: &Path, ask: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if let Some(known) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(path) {
            return known.clone().ok_or(ErrorKind::NotFound.into());
        }
        let answer = ask();
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if known.len() < MOST_KEPT && answer.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::NotFound) {
            known.insert(path.to_owned(), answer.as_ref().ok().cloned());
        }
        answer
    }
}

impl<'a> Opened<'a> {
    pub(crate) fn new(system: &'a dyn System) -> Self {
        Self { system, contents: Answers(RwLock::default()), real_paths: Answers(RwLock::default()) }
    }
}

impl FileSystem for Opened<'_> {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        self.contents.get(path, || self.system.read(path))
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        self.real_paths.get(path, || self.system.real_path(path))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        self.system.list(folder)
    }

    fn link_target(&self, path: &Path) -> io::Result<PathBuf> {
        self.system.link_target(path)
    }

    fn identity(&self, path: &Path) -> io::Result<FileId> {
        self.system.identity(path)
    }

    fn modified(&self, path: &Path) -> io::Result<SystemTime> {
        self.system.modified(path)
    }
}

impl System for Opened<'_> {
    fn variable(&self, name: &str) -> Option<OsString> {
        self.system.variable(name)
    }

    fn ask_in(&self, folder: &Path, driver: &Path, question: &[BString], variables: &Variables) -> Option<BString> {
        self.system.ask_in(folder, driver, question, variables)
    }
}

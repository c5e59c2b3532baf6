//! This crate's only way to files and to the environment.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::BString;

use super::bytes::Bytes;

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
    fn ask_in(&self, directory: &Path, driver: &Path, question: &[BString], variables: &Variables) -> Option<BString>;

    fn ask(&self, driver: &Path, question: &[BString], variables: &Variables) -> Option<BString> {
        self.ask_in(Path::new("."), driver, question, variables)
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

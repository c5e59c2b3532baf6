//! Filling a folder whole or not at all: in a hidden folder inside it first.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nvar_edit::Output;
use tempfile::TempDir;

use crate::staged_file::{DATA_MODE, cannot_write};

/// Dropping it leaves the folder empty, or gone if it was not there before.
pub(crate) struct StagedFolder {
    staging: TempDir,
    /// After `staging`, so that it is empty by the time that this is dropped.
    folder: Folder,
}

struct Folder {
    path: PathBuf,
    is_new: bool,
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.is_new {
            let _ = fs::remove_dir(&self.path);
        }
    }
}

impl StagedFolder {
    /// A folder that has anything in it is refused: it may be someone's work.
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let folder = Folder { path: path.to_owned(), is_new: !path.exists() };
        let is_empty = fs::create_dir_all(path).and_then(|()| Ok(fs::read_dir(path)?.next().is_none()));
        ensure!(is_empty.with_context(|| cannot_write(path))?, "{} is not empty; name a new folder", path.display());
        let staging = tempfile::Builder::new().prefix(".nvar").tempdir_in(path).with_context(|| cannot_write(path))?;
        Ok(Self { staging, folder })
    }

    pub(crate) fn write(&self, name: &Path, contents: &Output, run_bits: u32) -> Result<()> {
        let path = self.staging.path().join(name);
        let write = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            contents.write_to(&mut File::options().write(true).create_new(true).mode(DATA_MODE | run_bits).open(&path)?)
        };
        write().with_context(|| cannot_write(&self.folder.path.join(name)))
    }

    /// The file named `last` shows that the folder is whole.
    pub(crate) fn commit(mut self, last: &str) -> Result<()> {
        let place = || {
            let mut names =
                fs::read_dir(&self.staging)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
            names.sort_by_key(|name| name == last);
            names.iter().try_for_each(|name| fs::rename(self.staging.path().join(name), self.folder.path.join(name)))
        };
        place().with_context(|| cannot_write(&self.folder.path))?;
        self.folder.is_new = false;
        Ok(())
    }
}

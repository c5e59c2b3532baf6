//! One output: where it goes, and what it keeps of the file that it replaces.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use nvar_edit::Output;
use nvar_input::directory_of;

use super::attributes::inherit;
use super::draft::{DATA_MODE, Draft, cannot_write};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// A finished file that is not yet in its place. Dropping it leaves no trace.
#[must_use]
pub(crate) struct StagedFile {
    /// `None` for a device or a pipe, which was written directly.
    draft: Option<Draft>,
    path: PathBuf,
}

impl StagedFile {
    /// Like GNU ar, this writes through symbolic links and keeps an existing file's mode, owner and extended attributes.
    pub(crate) fn new(path: &Path, contents: &Output) -> Result<Self> {
        Self::with_mode(path, contents, DATA_MODE)
    }

    /// A new file can be run if `model` can, as after `cp`.
    pub(crate) fn like(path: &Path, contents: &Output, model: &Path) -> Result<Self> {
        Self::with_mode(path, contents, DATA_MODE | run_bits(model))
    }

    /// Like GNU objcopy, this keeps nothing of an earlier output that has contents, not even a link to it.
    pub(crate) fn afresh(path: &Path, contents: &Output) -> Result<Self> {
        let is_stream = || links_from(path).any(|link| link.starts_with("/proc") || link.starts_with("/dev/fd"));
        match fs::metadata(path).is_ok_and(|old| old.is_file() && old.len() > 0) && !is_stream() {
            true => Self::stage(path.to_owned(), DATA_MODE, |file| contents.write_to(file)),
            false => Self::new(path, contents),
        }
    }

    /// Takes the place of whatever has this name, be it a link.
    pub(crate) fn with_attributes(
        path: &Path,
        contents: &Output,
        mode: u32,
        modified: Option<SystemTime>,
    ) -> Result<Self> {
        Self::stage(path.to_owned(), DATA_MODE, |file| {
            file.set_permissions(Permissions::from_mode(mode))?;
            contents.write_to(file)?;
            modified.map_or(Ok(()), |time| file.set_modified(time))
        })
    }

    pub(crate) fn commit(self) -> Result<()> {
        self.draft.map_or(Ok(()), |draft| draft.name(&self.path)).with_context(|| cannot_write(&self.path))
    }

    /// For a file that did not exist. `false` if another writer has made it meanwhile.
    pub(crate) fn commit_new(self) -> Result<bool> {
        match self.draft.map_or(Ok(()), |draft| draft.name_new(&self.path)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|()| true).with_context(|| cannot_write(&self.path)),
        }
    }

    /// `mode` is for a new file.
    fn with_mode(path: &Path, contents: &Output, mode: u32) -> Result<Self> {
        let target = || links_from(path).last().unwrap_or_default();
        match fs::metadata(path) {
            Ok(old) if old.is_file() => {
                Self::stage(target(), 0o600, |file| contents.write_to(file).and_then(|()| inherit(file, path, &old)))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Self::stage(target(), mode, |file| contents.write_to(file))
            }
            other => other
                .and_then(|_| contents.write_to(&mut File::options().write(true).open(path)?))
                .map(|()| Self { draft: None, path: path.to_owned() })
                .with_context(|| cannot_write(path)),
        }
    }

    fn stage(path: PathBuf, mode: u32, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<Self> {
        let draft = Draft::write(directory_of(&path), mode, fill).with_context(|| cannot_write(&path))?;
        Ok(Self { draft: Some(draft), path })
    }
}

pub(crate) fn run_bits(path: &Path) -> u32 {
    fs::metadata(path).map_or(0, |metadata| metadata.permissions().mode() & 0o111)
}

/// The path, and each that its links lead to. The last may dangle.
fn links_from(path: &Path) -> impl Iterator<Item = PathBuf> {
    let follow = |link: &PathBuf| fs::read_link(link).ok().map(|target| link.with_file_name(target));
    std::iter::successors(Some(path.to_owned()), follow).take(MAX_LINKS + 1)
}

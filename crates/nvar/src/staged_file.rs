//! Writing a file whole or not at all: beside its place first, then renamed into it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use nvar_edit::Output;
use tempfile::TempPath;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
pub(crate) const DATA_MODE: u32 = 0o666;

/// A finished file that is not yet in its place. Dropping it leaves no trace.
#[must_use]
pub(crate) struct StagedFile {
    /// `None` for a device or a pipe, which was written directly.
    temporary: Option<TempPath>,
    path: PathBuf,
}

impl StagedFile {
    /// Like the GNU tools, this writes through symbolic links and keeps an existing file's mode.
    pub(crate) fn new(path: &Path, contents: &Output) -> Result<Self> {
        Self::with_mode(path, contents, DATA_MODE)
    }

    /// A new file can be run if `model` can, as after `cp`.
    pub(crate) fn like(path: &Path, contents: &Output, model: &Path) -> Result<Self> {
        Self::with_mode(path, contents, DATA_MODE | run_bits(model))
    }

    /// `mode` is for a new file, and the umask applies to it.
    fn with_mode(path: &Path, contents: &Output, mode: u32) -> Result<Self> {
        let stage = || match fs::metadata(path) {
            Ok(existing) if !existing.is_file() => {
                contents.write_to(&mut File::options().write(true).open(path)?)?;
                Ok(Self { temporary: None, path: path.to_owned() })
            }
            Ok(existing) => Self::stage(link_target(path), contents, mode, Some(existing.permissions()), None),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Self::stage(link_target(path), contents, mode, None, None)
            }
            Err(error) => Err(error),
        };
        stage().with_context(|| cannot_write(path))
    }

    /// Takes the place of whatever has this name, be it a link.
    pub(crate) fn with_attributes(
        path: &Path,
        contents: &Output,
        mode: u32,
        modified: Option<SystemTime>,
    ) -> Result<Self> {
        Self::stage(path.to_owned(), contents, DATA_MODE, Some(Permissions::from_mode(mode)), modified)
            .with_context(|| cannot_write(path))
    }

    pub(crate) fn commit(self) -> Result<()> {
        let Some(temporary) = self.temporary else { return Ok(()) };
        temporary.persist(&self.path).map_err(|failure| failure.error).with_context(|| cannot_write(&self.path))
    }

    fn stage(
        path: PathBuf,
        contents: &Output,
        mode: u32,
        permissions: Option<Permissions>,
        modified: Option<SystemTime>,
    ) -> io::Result<Self> {
        // Opened here, so that the mode follows the umask and errors do not name the temporary file.
        let create = |path: &Path| File::options().write(true).create_new(true).mode(mode).open(path);
        let (mut file, temporary) =
            tempfile::Builder::new().prefix(".nvar").make_in(path.with_file_name(""), create)?.into_parts();
        permissions.map(|permissions| file.set_permissions(permissions)).transpose()?;
        contents.write_to(&mut file)?;
        modified.map(|time| file.set_modified(time)).transpose()?;
        Ok(Self { temporary: Some(temporary), path })
    }
}

pub(crate) fn run_bits(path: &Path) -> u32 {
    fs::metadata(path).map_or(0, |metadata| metadata.permissions().mode() & 0o111)
}

/// Follows links as far as they go; the last may dangle.
fn link_target(path: &Path) -> PathBuf {
    let follow = |link: &PathBuf| fs::read_link(link).ok().map(|target| link.with_file_name(target));
    std::iter::successors(Some(path.to_owned()), follow).take(MAX_LINKS + 1).last().unwrap_or_default()
}

pub(crate) fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

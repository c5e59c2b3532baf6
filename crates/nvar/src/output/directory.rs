//! A directory of outputs, which shows only once all of them are written.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use nvar_edit::Output;
use tempfile::TempDir;

use super::draft::{DATA_MODE, Draft, HIDDEN_PREFIX, cannot_write, hidden, nameless_in};

/// Dropping it leaves no trace.
pub(crate) struct StagedDirectory {
    path: PathBuf,
    /// The directory itself, or else the nearest above it that exists.
    near: PathBuf,
    drafts: Mutex<Vec<(PathBuf, Draft)>>,
    /// Where drafts need names, this keeps them together.
    hiding_location: Option<TempDir>,
}

impl StagedDirectory {
    /// A directory that has anything in it is refused, since that may be someone's work. What a killed run left is not.
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let is_empty = match names_in(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => true,
            names => {
                let names = names.with_context(|| cannot_write(path))?;
                names.iter().all(|name| name.as_os_str().as_encoded_bytes().starts_with(HIDDEN_PREFIX.as_bytes()))
            }
        };
        ensure!(is_empty, "{} is not empty; name a new directory", path.display());
        let near = path.ancestors().find(|directory| directory.is_dir()).unwrap_or(Path::new(".")).to_owned();
        let hiding_location = nameless_in(&near, DATA_MODE).is_none().then(|| hidden().tempdir_in(&near)).transpose();
        let hiding_location = hiding_location.with_context(|| cannot_write(path))?;
        Ok(Self { path: path.to_owned(), near, drafts: Mutex::default(), hiding_location })
    }

    pub(crate) fn write(&self, name: &Path, contents: &Output, run_bits: u32) -> Result<()> {
        let directory = self.hiding_location.as_ref().map_or(&*self.near, TempDir::path);
        let draft = Draft::write(directory, DATA_MODE | run_bits, |file| contents.write_to(file));
        let draft = draft.with_context(|| cannot_write(&self.path.join(name)))?;
        self.drafts.lock().unwrap_or_else(PoisonError::into_inner).push((name.to_owned(), draft));
        Ok(())
    }

    /// A directory that exists is filled a name at a time, and there the file named `last` shows that it is whole.
    pub(crate) fn commit(self, last: &str) -> Result<()> {
        let location = || {
            let tree = hidden().permissions(Permissions::from_mode(0o777)).tempdir_in(&self.near)?;
            for (name, draft) in self.drafts.into_inner().unwrap_or_else(PoisonError::into_inner) {
                let path = tree.path().join(name);
                path.parent().map(fs::create_dir_all).transpose()?;
                draft.name(&path)?;
            }
            self.path.parent().map(fs::create_dir_all).transpose()?;
            if self.near != self.path {
                return fs::rename(&tree, self.path.components().collect::<PathBuf>());
            }
            let mut names = names_in(tree.path())?;
            names.sort_by_key(|name| name == last);
            names.iter().try_for_each(|name| fs::rename(tree.path().join(name), self.path.join(name)))
        };
        location().with_context(|| cannot_write(&self.path))
    }
}

fn names_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().into())).collect()
}

//! Copies the rest of a directory around its rewritten files, as `cp -a` would.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hashbrown::HashMap;
use nvar_input::FileSystem;
use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::disk::Disk;
use crate::output::{StagedDirectory, inherit_attributes};
use crate::sparse::{self, Original};

const OWNER_BITS: u32 = 0o700;

/// Completes and commits a copy of `from`. `staged` has the files at the relative paths `written` already.
pub(super) fn commit_copy(from: &Path, staged: StagedDirectory, written: &[PathBuf]) -> Result<()> {
    let (to, mut read_only) = (staged.path().to_owned(), Vec::new());
    staged.commit_after("", |hidden| copy_rest(from, hidden, written).map(|directories| read_only = directories))?;
    read_only.into_iter().try_for_each(|(relative, mode)| {
        let path = to.join(relative);
        fs::set_permissions(&path, mode).with_context(|| format!("cannot set the mode of {}", path.display()))
    })
}

/// Returns the directories that are to be read-only, with their modes. They stay writable for their owner here, since they
/// could be neither moved, nor deleted after an error.
fn copy_rest(from: &Path, to: &Path, written: &[PathBuf]) -> Result<Vec<(PathBuf, Permissions)>> {
    let cannot_copy = |relative: &Path| format!("cannot copy {}", from.join(relative).display());
    // Other users are kept out until the directories have their modes.
    fs::set_permissions(to, Permissions::from_mode(OWNER_BITS))?;
    // This has the copy of each file that further hard links may lead to.
    let mut copies = HashMap::new();
    for relative in written {
        let old = fs::metadata(from.join(relative)).with_context(|| cannot_copy(relative))?;
        copies.insert((old.dev(), old.ino()), to.join(relative));
    }
    let (mut directories, mut next) = (vec![PathBuf::new()], 0);
    while let Some(directory) = directories.get(next).cloned() {
        next += 1;
        for entry in Disk.list(&from.join(&directory)).with_context(|| cannot_copy(&directory))? {
            let relative = directory.join(entry.path.file_name().unwrap_or_default());
            if copy_entry(&entry.path, &to.join(&relative), &mut copies).with_context(|| cannot_copy(&relative))? {
                directories.push(relative);
            }
        }
    }
    let mut read_only = Vec::new();
    for relative in directories.iter().rev() {
        let mode = copy_directory_attributes(&from.join(relative), &to.join(relative))
            .with_context(|| cannot_copy(relative))?;
        read_only.extend((mode & OWNER_BITS != OWNER_BITS).then(|| (relative.clone(), Permissions::from_mode(mode))));
    }
    Ok(read_only)
}

/// Leaves the owner all permissions, and returns the mode that the copy should have.
fn copy_directory_attributes(from: &Path, to: &Path) -> io::Result<u32> {
    let new = File::open(to)?;
    copy_attributes(&new, from, &fs::metadata(from)?)?;
    let mode = new.metadata()?.mode();
    new.set_permissions(Permissions::from_mode(mode | OWNER_BITS)).map(|()| mode)
}

/// Returns whether the entry is a directory.
fn copy_entry(from: &Path, to: &Path, copies: &mut HashMap<(u64, u64), PathBuf>) -> io::Result<bool> {
    let old = fs::symlink_metadata(from)?;
    match copies.get(&(old.dev(), old.ino())) {
        Some(copy) if copy == to => {}
        Some(copy) => fs::hard_link(copy, to)?,
        None if old.is_dir() => fs::create_dir_all(to)?,
        None if old.is_symlink() => {
            symlink(fs::read_link(from)?, to)?;
            // Only root may change an owner.
            let _ = lchown(to, Some(old.uid()), Some(old.gid()));
        }
        None if old.is_file() => {
            let mut new = File::options().write(true).create_new(true).mode(0o600).open(to)?;
            if old.blocks() * 512 < old.len() {
                let bytes = Disk.read(from)?;
                sparse::write(&bytes[..].into(), Original { path: from, bytes: Some(&bytes) }, &mut new)?;
            } else {
                io::copy(&mut File::open(from)?, &mut new)?;
            }
            copy_attributes(&new, from, &old)?;
            if old.nlink() > 1 {
                copies.insert((old.dev(), old.ino()), to.to_owned());
            }
        }
        None => mknodat(CWD, to, FileType::from_raw_mode(old.mode()), Mode::from_raw_mode(old.mode()), old.rdev())?,
    }
    Ok(old.is_dir())
}

/// The time is kept too, since Python uses a `.pyc` file only if its source has the time that it records.
fn copy_attributes(new: &File, old_path: &Path, old: &Metadata) -> io::Result<()> {
    new.set_modified(old.modified()?)?;
    inherit_attributes(new, old_path, old)
}

//! Writes output files and directories atomically: even if nvar is killed or another process writes the same path, a
//! reader sees the old contents or the new ones.
//!
//! An output is first staged: it is written to a `TempFile` in the destination's file system. Committing it then gives
//! it its name. A command with several outputs stages all of them before it commits any.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use nvar_edit::Output;
use nvar_input::{TEMPORARY_PREFIX, directory_of};
use rustix::fs::{
    AtFlags, CWD, FlockOperation, Mode, OFlags, XattrFlags, fcntl_lock, fremovexattr, fsetxattr, getxattr, linkat,
    listxattr,
};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::{Builder, TempDir, TempPath};

use crate::sparse::{self, Original};

/// The number of symbolic links that Linux follows in one path.
const MAX_SYMLINKS: usize = 40;

const DATA_MODE: u32 = 0o666;
const PROC_SELF_FD: &str = "/proc/self/fd";

const SET_ID_BITS: u32 = 0o6000;
const GROUP_BITS: u32 = 0o070;
const ACL: &str = "system.posix_acl_access";
/// These attributes hold digests of the old contents, so they are not copied.
const DIGEST_ATTRIBUTES: [&str; 2] = ["security.ima", "security.evm"];
/// A failure to copy this attribute is ignored: the policy may forbid the label, and then assigns its own.
const SELINUX_LABEL: &str = "security.selinux";
/// The limit that Linux puts on an extended attribute's value, and on the list of names.
const MAX_XATTR_BYTES: usize = 64 << 10;

/// A file that is completely written but does not have its name yet. Dropping it deletes it.
#[must_use]
pub(crate) struct StagedFile {
    /// This is `None` for a device or a pipe, which has already been written directly.
    temp_file: Option<TempFile>,
    path: PathBuf,
}

impl StagedFile {
    /// Stages a file as GNU ar does: follows symbolic links, and keeps an existing file's mode, owner and extended
    /// attributes.
    pub(crate) fn new(path: &Path, contents: &Output) -> Result<Self> {
        Self::with_mode(path, contents, DATA_MODE, &|file| contents.write_to(file))
    }

    /// Works as `new` does, except that a new file gets the execute bits of the original, as with `cp`, and that blocks
    /// of zeros become holes.
    pub(crate) fn like(path: &Path, contents: &Output, original: Original) -> Result<Self> {
        Self::with_mode(path, contents, DATA_MODE | execute_bits(original.path), &|file| {
            sparse::write(contents, original, file)
        })
    }

    /// Stages a file as GNU objcopy does: an existing non-empty file, or a symbolic link to one, is replaced, and its
    /// attributes are not kept.
    pub(crate) fn replacing(path: &Path, contents: &Output) -> Result<Self> {
        let is_stream = || links_from(path).any(|link| link.starts_with("/proc") || link.starts_with("/dev/fd"));
        if fs::metadata(path).is_ok_and(|old| old.is_file() && old.len() > 0) && !is_stream() {
            return Self::stage(path.to_owned(), DATA_MODE, &|file| contents.write_to(file));
        }
        Self::new(path, contents)
    }

    /// Stages a file with the given mode and time. It replaces whatever is at `path`, even a symbolic link.
    pub(crate) fn with_attributes(
        path: &Path,
        contents: &Output,
        mode: u32,
        modified: Option<SystemTime>,
    ) -> Result<Self> {
        Self::stage(path.to_owned(), DATA_MODE, &|file| {
            file.set_permissions(Permissions::from_mode(mode))?;
            contents.write_to(file)?;
            modified.map_or(Ok(()), |time| file.set_modified(time))
        })
    }

    pub(crate) fn commit(self) -> Result<()> {
        self.temp_file
            .map_or(Ok(()), |temp_file| temp_file.persist(&self.path))
            .with_context(|| cannot_write(&self.path))
    }

    /// Commits the file, and then replaces each of `links` with a hard link to it.
    pub(crate) fn commit_with_links(self, links: &[PathBuf]) -> Result<()> {
        let path = self.path.clone();
        self.commit()?;
        links.iter().try_for_each(|link| {
            let hidden = hidden_names().make_in(directory_of(link), |name| fs::hard_link(&path, name));
            hidden.and_then(|hidden| Ok(hidden.persist(link)?)).with_context(|| cannot_write(link))
        })
    }

    /// Commits a file that did not exist before. Returns `false` if another process has created it in the meantime.
    pub(crate) fn commit_new(self) -> Result<bool> {
        match self.temp_file.map_or(Ok(()), |temp_file| temp_file.persist_new(&self.path)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|()| true).with_context(|| cannot_write(&self.path)),
        }
    }

    /// Stages a file that gets `mode` if it is new, and otherwise inherits the old file's attributes.
    fn with_mode(
        path: &Path,
        contents: &Output,
        mode: u32,
        write: &dyn Fn(&mut File) -> io::Result<()>,
    ) -> Result<Self> {
        let target = || links_from(path).last().unwrap_or_default();
        match fs::metadata(path) {
            Ok(old) if old.is_file() => {
                Self::stage(target(), 0o600, &|file| write(file).and_then(|()| inherit_attributes(file, path, &old)))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Self::stage(target(), mode, write),
            other => other
                .and_then(|_| contents.write_to(&mut File::options().write(true).open(path)?))
                .map(|()| Self { temp_file: None, path: path.to_owned() })
                .with_context(|| cannot_write(path)),
        }
    }

    fn stage(path: PathBuf, mode: u32, fill: &dyn Fn(&mut File) -> io::Result<()>) -> Result<Self> {
        let temp_file = TempFile::write(directory_of(&path), mode, fill).with_context(|| cannot_write(&path))?;
        Ok(Self { temp_file: Some(temp_file), path })
    }
}

/// Returns the execute permission bits of a file.
pub(crate) fn execute_bits(path: &Path) -> u32 {
    fs::metadata(path).map_or(0, |metadata| metadata.permissions().mode() & 0o111)
}

/// Yields `path`, and then the target of each symbolic link in the chain. The last target may not exist.
fn links_from(path: &Path) -> impl Iterator<Item = PathBuf> {
    let follow = |link: &PathBuf| fs::read_link(link).ok().map(|target| link.with_file_name(target));
    std::iter::successors(Some(path.to_owned()), follow).take(MAX_SYMLINKS + 1)
}

/// A directory of outputs that appears only when all of them are written. Dropping it deletes them.
pub(crate) struct StagedDirectory {
    path: PathBuf,
    /// The directory itself if it exists, and otherwise its nearest existing ancestor.
    existing: PathBuf,
    temp_files: Mutex<Vec<(PathBuf, TempFile)>>,
    /// A hidden directory for the temporary files, on a file system that lacks `O_TMPFILE`.
    temp_directory: Option<TempDir>,
}

impl StagedDirectory {
    /// Refuses a directory that is not empty, since it may hold someone's work. Temporary files that a killed nvar left
    /// behind do not count.
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let is_empty = match names_in(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => true,
            names => {
                let names = names.with_context(|| cannot_write(path))?;
                names.iter().all(|name| name.as_os_str().as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes()))
            }
        };
        ensure!(is_empty, "{} is not empty; name a new directory", path.display());
        let existing = path.ancestors().find(|directory| directory.is_dir()).unwrap_or(Path::new(".")).to_owned();
        let mut temp_directory = None;
        if open_unnamed(&existing, DATA_MODE).is_none() {
            temp_directory = Some(hidden_names().tempdir_in(&existing).with_context(|| cannot_write(path))?);
        }
        Ok(Self { path: path.to_owned(), existing, temp_files: Mutex::default(), temp_directory })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn write(&self, name: &Path, contents: &Output, execute_bits: u32) -> Result<()> {
        self.stage(name, DATA_MODE | execute_bits, &|file| contents.write_to(file))
    }

    /// Stages a file with the owner, the mode and the extended attributes of `old`. Blocks of zeros become holes.
    pub(crate) fn write_in_place_of(&self, name: &Path, contents: &Output, old: Original) -> Result<()> {
        self.stage(name, 0o600, &|file| {
            sparse::write(contents, old, file)?;
            inherit_attributes(file, old.path, &fs::metadata(old.path)?)
        })
    }

    fn stage(&self, name: &Path, mode: u32, fill: &dyn Fn(&mut File) -> io::Result<()>) -> Result<()> {
        let directory = self.temp_directory.as_ref().map_or(&*self.existing, TempDir::path);
        let temp_file = TempFile::write(directory, mode, fill);
        let temp_file = temp_file.with_context(|| cannot_write(&self.path.join(name)))?;
        self.temp_files.lock().unwrap_or_else(PoisonError::into_inner).push((name.to_owned(), temp_file));
        Ok(())
    }

    /// Moves the files into place. A new directory appears in one rename. An existing one is filled an entry at a time,
    /// and the file named `last` comes last, so that its presence shows that the directory is complete.
    pub(crate) fn commit(self, last: &str) -> Result<()> {
        self.commit_after(last, |_| Ok(()))
    }

    /// Works as `commit` does, but first lets `complete` add to the hidden directory that has the files.
    pub(crate) fn commit_after(self, last: &str, complete: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let move_files = || -> Result<()> {
            let tree = hidden_names().permissions(Permissions::from_mode(0o777)).tempdir_in(&self.existing)?;
            for (name, temp_file) in self.temp_files.into_inner().unwrap_or_else(PoisonError::into_inner) {
                let path = tree.path().join(name);
                path.parent().map(fs::create_dir_all).transpose()?;
                temp_file.persist(&path)?;
            }
            complete(tree.path())?;
            self.path.parent().map(fs::create_dir_all).transpose()?;
            if self.existing != self.path {
                return Ok(fs::rename(&tree, self.path.components().collect::<PathBuf>())?);
            }
            let mut names = names_in(tree.path())?;
            names.sort_by_key(|name| name == last);
            Ok(names.iter().try_for_each(|name| fs::rename(tree.path().join(name), self.path.join(name)))?)
        };
        move_files().with_context(|| cannot_write(&self.path))
    }
}

fn names_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().into())).collect()
}

/// A file that is written first and named afterwards, so that a killed nvar leaves no partial output. Dropping it
/// deletes it.
enum TempFile {
    /// A file opened with `O_TMPFILE`, which the kernel deletes even if nvar is killed.
    Unnamed(File),
    /// A hidden file, used if the file system lacks `O_TMPFILE` (as NFS does) or too many files are open.
    Hidden(TempPath),
}

impl TempFile {
    /// Creates a file in `directory` and lets `fill` write it. The umask applies to `mode`.
    fn write(directory: &Path, mode: u32, fill: &dyn Fn(&mut File) -> io::Result<()>) -> io::Result<Self> {
        if let Some(mut file) = open_unnamed(directory, mode) {
            fill(&mut file)?;
            return if may_stay_open(&file) {
                Ok(Self::Unnamed(file))
            } else {
                link_hidden(&file, directory).map(Self::Hidden)
            };
        }
        // The file is opened here and not by `tempfile`, whose errors would mention the temporary name.
        let create = |path: &Path| File::options().write(true).create_new(true).mode(mode).open(path);
        let (mut file, path) = hidden_names().make_in(directory, create)?.into_parts();
        // A network file system may not report a full disk until the file is synced.
        fill(&mut file).and_then(|()| file.sync_data()).map(|()| Self::Hidden(path))
    }

    /// Gives the file its name, replacing any file that has it.
    fn persist(self, path: &Path) -> io::Result<()> {
        let hidden = match self {
            Self::Unnamed(file) => match link(&file, path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => link_hidden(&file, &path.with_file_name(""))?,
                result => return result,
            },
            Self::Hidden(hidden) => hidden,
        };
        Ok(hidden.persist(path)?)
    }

    /// Gives the file its name, or fails with `AlreadyExists` if the name is in use.
    fn persist_new(self, path: &Path) -> io::Result<()> {
        match self {
            Self::Unnamed(file) => link(&file, path),
            Self::Hidden(hidden) => match hidden.persist_noclobber(path) {
                // Some file systems cannot rename without replacing, so fall back to a plain rename.
                Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Ok(failure.path.persist(path)?),
                result => Ok(result?),
            },
        }
    }
}

fn hidden_names() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(TEMPORARY_PREFIX);
    builder
}

/// Opens a file with `O_TMPFILE`. Returns `None` if that fails, or if `/proc`, which is needed to name the file, is
/// absent.
fn open_unnamed(directory: &Path, mode: u32) -> Option<File> {
    static CAN_BE_NAMED: LazyLock<bool> = LazyLock::new(|| Path::new(PROC_SELF_FD).is_dir());
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    if *CAN_BE_NAMED {
        rustix::fs::open(directory, flags, Mode::from_raw_mode(mode)).ok().map(File::from)
    } else {
        None
    }
}

/// Tells whether `file` may stay open. Temporary files use at most half of the process's file descriptors.
fn may_stay_open(file: &File) -> bool {
    static MAX_OPEN: LazyLock<Option<u64>> = LazyLock::new(|| {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).map_or(current, |()| maximum)
    });
    MAX_OPEN.is_none_or(|limit| u64::from(file.as_raw_fd().unsigned_abs()) < limit / 2)
}

fn link_hidden(file: &File, directory: &Path) -> io::Result<TempPath> {
    Ok(hidden_names().make_in(directory, |path| link(file, path))?.into_temp_path())
}

fn link(file: &File, path: &Path) -> io::Result<()> {
    Ok(linkat(CWD, format!("{PROC_SELF_FD}/{}", file.as_raw_fd()), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Gives `file` the owner, group, extended attributes and mode of the file that it replaces.
///
/// Nobody may gain access through the replacement. If the owner or group cannot be kept (only root can change an
/// owner), the set-id bits are cleared, and a different group gets no more permissions than other users.
pub(crate) fn inherit_attributes(file: &File, old_path: &Path, old: &Metadata) -> io::Result<()> {
    let has_group = fchown(file, None, Some(old.gid())).is_ok();
    let has_owner = fchown(file, Some(old.uid()), None).is_ok();
    let mut mode = if has_owner && has_group { old.mode() } else { old.mode() & !SET_ID_BITS };
    if !has_group {
        mode &= !GROUP_BITS | mode << 3;
    }
    // Changing the owner clears file capabilities, so the extended attributes are copied afterwards.
    copy_extended_attributes(file, old_path)?;
    file.set_permissions(Permissions::from_mode(mode))
}

fn copy_extended_attributes(file: &File, old: &Path) -> io::Result<()> {
    let (mut list, mut value) = (vec![0; MAX_XATTR_BYTES], vec![0; MAX_XATTR_BYTES]);
    let size = match listxattr(old, &mut list[..]) {
        Err(Errno::NOTSUP) => return Ok(()),
        size => size?,
    };
    let mut names = Vec::from_iter(list[..size].split_str("\0").filter(|name| !name.is_empty()));
    names.retain(|&name| !DIGEST_ATTRIBUTES.iter().any(|digest| name == digest.as_bytes()));
    // The ACL comes last, because it may remove the permission to write the other attributes.
    names.sort_by_key(|&name| name == ACL.as_bytes());
    // The new file may have inherited the directory's default ACL, which the old file need not have had.
    let _ = fremovexattr(file, ACL);
    for name in names {
        let copied = getxattr(old, name, &mut value[..])
            .and_then(|size| fsetxattr(file, name, &value[..size], XattrFlags::empty()));
        if let Err(error) = copied
            && name != SELINUX_LABEL.as_bytes()
        {
            return Err(io::Error::other(format!("its attribute {} cannot be kept: {error}", name.as_bstr())));
        }
    }
    Ok(())
}

/// An exclusive lock on an archive, which keeps concurrent writers from undoing each other's changes. Dropping it
/// unlocks the file. Nothing is locked if the file does not exist, is not writable or does not support locks.
#[must_use]
pub(crate) struct FileLock {
    _locked: Option<File>,
}

/// Locks a file, and returns the result of `read` for the version that is locked.
///
/// An `fcntl` lock is used because it works over NFS and does not deadlock if nvar runs under `flock`. Closing any
/// descriptor of the file releases such a lock, so `read` runs before the lock is taken, and runs again if the file was
/// replaced in between.
pub(crate) fn read_and_lock<T>(path: &Path, read: &dyn Fn() -> Result<T>) -> Result<(T, FileLock)> {
    let identity = |file: Metadata| file.is_file().then(|| (file.dev(), file.ino()));
    let current = || fs::metadata(path).ok().and_then(identity);
    loop {
        let named = current();
        let file = named.and_then(|_| File::options().write(true).open(path).ok());
        // While the file is open, its inode number cannot be reused.
        let seen = file.as_ref().and_then(|file| file.metadata().ok()).and_then(identity).or(named);
        let contents = read()?;
        if let Some(file) = &file {
            let _ = fcntl_lock(file, FlockOperation::LockExclusive);
        }
        if current() == seen {
            return Ok((contents, FileLock { _locked: file }));
        }
    }
}

//! A file that is written first and named afterwards, so that not even a kill leaves a part of it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::{Builder, TempPath};

pub(super) const HIDDEN_PREFIX: &str = ".nvar";
pub(super) const DATA_MODE: u32 = 0o666;
const OWN_FILES: &str = "/proc/self/fd";

/// Dropping it leaves no trace.
pub(super) enum Draft {
    Nameless(File),
    /// Where there are no nameless files, as on NFS, or too many are open.
    Hidden(TempPath),
}

impl Draft {
    /// The umask applies to `mode`.
    pub(super) fn write(
        directory: &Path,
        mode: u32,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<Self> {
        if let Some(mut file) = nameless_in(directory, mode) {
            fill(&mut file)?;
            return if may_stay_open(&file) {
                Ok(Self::Nameless(file))
            } else {
                hide(&file, directory).map(Self::Hidden)
            };
        }
        // Opened here, so that errors do not name the hidden file.
        let create = |path: &Path| File::options().write(true).create_new(true).mode(mode).open(path);
        let (mut file, path) = hidden().make_in(directory, create)?.into_parts();
        // A network file system may tell of a full disk only now.
        fill(&mut file).and_then(|()| file.sync_data()).map(|()| Self::Hidden(path))
    }

    /// Takes the place of whatever has this name.
    pub(super) fn name(self, path: &Path) -> io::Result<()> {
        let hidden = match self {
            Self::Nameless(file) => match link(&file, path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => hide(&file, &path.with_file_name(""))?,
                result => return result,
            },
            Self::Hidden(hidden) => hidden,
        };
        Ok(hidden.persist(path)?)
    }

    /// Fails with `AlreadyExists` if something has this name.
    pub(super) fn name_new(self, path: &Path) -> io::Result<()> {
        match self {
            Self::Nameless(file) => link(&file, path),
            Self::Hidden(hidden) => match hidden.persist_noclobber(path) {
                // Not every file system can promise that.
                Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Ok(failure.path.persist(path)?),
                result => Ok(result?),
            },
        }
    }
}

pub(super) fn hidden() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(HIDDEN_PREFIX);
    builder
}

pub(super) fn nameless_in(directory: &Path, mode: u32) -> Option<File> {
    static CAN_BE_NAMED: LazyLock<bool> = LazyLock::new(|| Path::new(OWN_FILES).is_dir());
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    rustix::fs::open(directory, flags, Mode::from_raw_mode(mode)).ok().filter(|_| *CAN_BE_NAMED).map(File::from)
}

/// Drafts take at most half of what a process may open.
fn may_stay_open(file: &File) -> bool {
    static MAX_OPEN: LazyLock<Option<u64>> = LazyLock::new(|| {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).map_or(current, |()| maximum)
    });
    MAX_OPEN.is_none_or(|most| u64::from(file.as_raw_fd().unsigned_abs()) < most / 2)
}

fn hide(file: &File, directory: &Path) -> io::Result<TempPath> {
    Ok(hidden().make_in(directory, |path| link(file, path))?.into_temp_path())
}

fn link(file: &File, path: &Path) -> io::Result<()> {
    Ok(linkat(CWD, format!("{OWN_FILES}/{}", file.as_raw_fd()), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

pub(super) fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

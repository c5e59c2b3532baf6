//! Reading the real file system and environment.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use bstr::BString;
use nvar_gpu::inspect::Binary;
use nvar_input::{
    AtLocation, Bytes, CachedFs, Entry, FileId, FileSystem, InputError, Location, SAMPLE_OBJECT, System, Variables,
    as_path,
};
use rustix::fs::OFlags;

use crate::mapping::Mapping;
use crate::time_limit;

/// A process may hold only about 65,000 mappings, and a small file is quicker to read anyway.
const SMALLEST_MAPPED: usize = 64 << 10;

/// A driver answers in milliseconds, or in seconds from a cold network file system.
const LONGEST_ANSWER: Duration = Duration::from_secs(10);

pub(crate) struct Disk;

impl Disk {
    /// For a command that only reads. It is never freed, since the end of the process does that faster.
    pub(crate) fn opened_once() -> &'static dyn System {
        static OPENED: LazyLock<CachedFs> = LazyLock::new(|| CachedFs::new(&Disk));
        &*OPENED
    }

    /// Reads a file that the user named.
    pub(crate) fn input(path: &Path) -> Result<Bytes, InputError> {
        Self.read(path).at(&Location::file(path))
    }

    /// A thin archive may name one file any number of times.
    pub(crate) fn binary(path: &Path) -> Result<Binary, InputError> {
        Binary::open(&CachedFs::new(&Disk), path)
    }
}

impl FileSystem for Disk {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        // Even to open a pipe and close it again may end the program that writes to it.
        let metadata = fs::metadata(path)?;
        if metadata.is_dir() {
            return Err(io::Error::other("a directory, not a file"));
        } else if !metadata.is_file() {
            return Err(io::Error::new(ErrorKind::Unsupported, "not a regular file"));
        }
        // If a pipe has taken the file's place meanwhile, these flags keep the open from waiting for ever.
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        let metadata = file.metadata()?;
        match usize::try_from(metadata.len()) {
            Ok(size @ ..SMALLEST_MAPPED) => {
                let mut contents = Vec::with_capacity(size);
                file.take(metadata.len()).read_to_end(&mut contents)?;
                Ok(Bytes::new(contents))
            }
            _ => Mapping::of(&file).map(Bytes::new),
        }
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let (path, kind) = (entry.path(), entry.file_type()?);
            entries.push(Entry { is_directory: kind.is_dir() || kind.is_symlink() && path.is_dir(), path });
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn link_target(&self, path: &Path) -> io::Result<PathBuf> {
        fs::read_link(path)
    }

    fn identity(&self, path: &Path) -> io::Result<FileId> {
        fs::metadata(path).map(|metadata| FileId { device: metadata.dev(), inode: metadata.ino() })
    }

    fn modified(&self, path: &Path) -> io::Result<SystemTime> {
        fs::metadata(path)?.modified()
    }
}

impl System for Disk {
    fn variable(&self, name: &str) -> Option<OsString> {
        std::env::var_os(name)
    }

    fn probe_in(
        &self,
        directory: &Path,
        driver: &Path,
        probe_args: &[BString],
        variables: &Variables,
    ) -> Option<BString> {
        static HANGING: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
        let hanging = || HANGING.lock().unwrap_or_else(PoisonError::into_inner);
        if hanging().iter().any(|known| known == driver) {
            return None;
        }
        let mut command = Command::new(driver);
        command.current_dir(directory);
        for (name, value) in variables {
            match value {
                Some(value) => command.env(as_path(name), as_path(value)),
                None => command.env_remove(as_path(name)),
            };
        }
        // While it plans an offloading link, clang makes temporary directories that it never removes.
        let scratch = probe_args.iter().any(|word| word == SAMPLE_OBJECT).then(tempfile::tempdir).transpose().ok()?;
        let sample = scratch.as_ref().map(|scratch| scratch.path().join(SAMPLE_OBJECT));
        sample.iter().try_for_each(|sample| fs::write(sample, "")).ok()?;
        command.envs(scratch.iter().map(|scratch| ("TMPDIR", scratch.path())));
        command.args(
            probe_args.iter().map(|word| sample.as_deref().filter(|_| word == SAMPLE_OBJECT).unwrap_or(as_path(word))),
        );
        let output = time_limit::run(command.env("LC_ALL", "C"), LONGEST_ANSWER);
        if output.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut) {
            hanging().push(driver.to_owned());
        }
        let output = output.ok()?;
        Some([output.stdout, output.stderr].concat().into())
    }
}

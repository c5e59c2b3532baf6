//! Implements `FileSystem` and `System` with the real files, environment and programs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use bstr::BString;
use nvar_gpu::inspect::Binary;
use nvar_input::{
    AtLocation, Bytes, CachedFs, DirectoryEntry, FileId, FileSystem, InputError, Location, SAMPLE_OBJECT, System,
    Variables, WheelFs, as_path,
};
use rustix::fs::OFlags;

use crate::mapping::Mapping;
use crate::time_limit;

/// Smaller files are read into memory. A process can have only about 65,000 mappings, and reading a small file is
/// faster anyway.
const MIN_MAPPED_SIZE: usize = 64 << 10;

/// A compiler driver or linker answers a probe in milliseconds, or in seconds from a cold network file system.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// The real system, without a cache of files.
pub(crate) struct Disk;

impl Disk {
    /// Returns the process-wide cache of files, for commands that only read. It is never freed, because exiting is
    /// faster.
    pub(crate) fn opened_once() -> &'static dyn System {
        static CACHE: LazyLock<CachedFs> = LazyLock::new(|| CachedFs::new(&Disk));
        &*CACHE
    }

    /// Returns the real system with each wheel as a directory too, and without a cache of files.
    pub(crate) fn with_wheels() -> &'static dyn System {
        static SYSTEM: LazyLock<WheelFs> = LazyLock::new(|| WheelFs::new(&Disk));
        &*SYSTEM
    }

    /// Reads a file that the user named.
    pub(crate) fn input(path: &Path) -> Result<Bytes, InputError> {
        Self.read(path).at(&Location::file(path))
    }

    /// Opens a file for inspection. The cache is there because a thin archive may list one file many times.
    pub(crate) fn binary(path: &Path) -> Result<Binary, InputError> {
        Binary::open(&CachedFs::new(Self::with_wheels()), path)
    }
}

/// Opens a regular file.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    // Check the type before opening: opening and closing a FIFO can kill its writer with SIGPIPE.
    let metadata = fs::metadata(path)?;
    if metadata.is_dir() {
        return Err(io::Error::other("a directory, not a file"));
    } else if !metadata.is_file() {
        return Err(io::Error::new(ErrorKind::Unsupported, "not a regular file"));
    }
    // If the file has been replaced by a FIFO since that check, `O_NONBLOCK` keeps `open` from blocking forever.
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    File::options().read(true).custom_flags(flags).open(path)
}

pub(crate) fn identity_of(metadata: &Metadata) -> FileId {
    FileId { device: metadata.dev(), inode: metadata.ino() }
}

impl FileSystem for Disk {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        let file = open(path)?;
        let metadata = file.metadata()?;
        match usize::try_from(metadata.len()) {
            Ok(size @ ..MIN_MAPPED_SIZE) => {
                let mut contents = Vec::with_capacity(size);
                file.take(metadata.len()).read_to_end(&mut contents)?;
                Ok(Bytes::new(contents))
            }
            _ => Mapping::of(&file, identity_of(&metadata)).map(Bytes::new),
        }
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        Ok(fs::metadata(path)?.len())
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<DirectoryEntry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let (path, kind) = (entry.path(), entry.file_type()?);
            entries.push(DirectoryEntry { is_directory: kind.is_dir() || kind.is_symlink() && path.is_dir(), path });
        }
        // The paths differ only in their last component, so their bytes sort as they do, and far quicker.
        entries.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        Ok(entries)
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn link_target(&self, path: &Path) -> io::Result<PathBuf> {
        fs::read_link(path)
    }

    fn identity(&self, path: &Path) -> io::Result<FileId> {
        fs::metadata(path).map(|metadata| identity_of(&metadata))
    }

    fn modified(&self, path: &Path) -> io::Result<SystemTime> {
        fs::metadata(path)?.modified()
    }
}

impl System for Disk {
    fn variable(&self, name: &str) -> Option<OsString> {
        std::env::var_os(name)
    }

    /// Runs each distinct probe once in the process. Threads that need the same one wait for its output.
    fn probe_in(&self, directory: &Path, program: &Path, args: &[BString], variables: &Variables) -> Option<BString> {
        type Key = (PathBuf, PathBuf, Vec<BString>, Vec<(BString, Option<BString>)>);
        static OUTPUTS: Mutex<BTreeMap<Key, Arc<OnceLock<Option<BString>>>>> = Mutex::new(BTreeMap::new());
        // A linker's version, its options and its default script are the same in every directory of a build tree.
        let describes_program =
            program.is_absolute() && args.last().is_some_and(|arg| arg == "--version" || args == ["--verbose"]);
        let key_directory = if describes_program { PathBuf::new() } else { directory.to_owned() };
        let key = (key_directory, program.to_owned(), args.to_vec(), variables.to_vec());
        let output = Arc::clone(OUTPUTS.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default());
        output.get_or_init(|| run_probe(directory, program, args, variables)).clone()
    }
}

/// Runs a compiler driver or linker in the C locale. A program that has timed out once is not run again.
fn run_probe(directory: &Path, program: &Path, args: &[BString], variables: &Variables) -> Option<BString> {
    static TIMED_OUT: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    let timed_out = || TIMED_OUT.lock().unwrap_or_else(PoisonError::into_inner);
    if timed_out().iter().any(|known| known == program) {
        return None;
    }
    let mut command = Command::new(program);
    command.current_dir(directory);
    for (name, value) in variables {
        match value {
            Some(value) => command.env(as_path(name), as_path(value)),
            None => command.env_remove(as_path(name)),
        };
    }
    // While it plans an offloading link, clang creates temporary directories that it never removes.
    let scratch = if args.iter().any(|arg| arg == SAMPLE_OBJECT) { Some(tempfile::tempdir().ok()?) } else { None };
    let mut sample = PathBuf::new();
    if let Some(scratch) = &scratch {
        sample = scratch.path().join(SAMPLE_OBJECT);
        fs::write(&sample, "").ok()?;
        command.env("TMPDIR", scratch.path());
    }
    command.args(args.iter().map(|arg| if arg == SAMPLE_OBJECT { sample.as_path() } else { as_path(arg) }));
    let output = time_limit::run(command.env("LC_ALL", "C"), b"", PROBE_TIMEOUT);
    if output.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut) {
        timed_out().push(program.to_owned());
    }
    output.ok().map(|output| [output.stdout, output.stderr].concat().into())
}

//! Reading the real file system and environment.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nvar_link::{AtPlace, Bytes, Entry, FileId, FileSystem, InputError, Place, System};

/// A process may hold only about 65,000 mappings, and a small file is quicker to read anyway.
const SMALLEST_MAPPED: u64 = 64 << 10;

pub(crate) struct Disk;

impl Disk {
    /// Reads a file that the user named.
    pub(crate) fn input(path: &Path) -> Result<Bytes, InputError> {
        Self.read(path).at(&Place::file(path))
    }
}

impl FileSystem for Disk {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        // Checked before the open, which on a pipe would wait for ever.
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other(if metadata.is_dir() {
                "a folder, not a file"
            } else {
                "not a regular file"
            }));
        }
        let mut file = File::open(path)?;
        if metadata.len() < SMALLEST_MAPPED {
            let mut contents = Vec::new();
            file.read_to_end(&mut contents)?;
            return Ok(Bytes::new(contents));
        }
        // SAFETY: the mapping is only read. As with any linker, a file must not be changed in place meanwhile.
        #[expect(unsafe_code)]
        let mapping = unsafe { memmap2::Mmap::map(&file) }?;
        Ok(Bytes::new(mapping))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (path, kind) = (entry.path(), entry.file_type()?);
            entries.push(Entry { is_folder: kind.is_dir() || kind.is_symlink() && path.is_dir(), path });
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn identity(&self, path: &Path) -> io::Result<FileId> {
        fs::metadata(path).map(|metadata| FileId { device: metadata.dev(), inode: metadata.ino() })
    }
}

impl System for Disk {
    fn variable(&self, name: &str) -> Option<OsString> {
        std::env::var_os(name)
    }

    fn version_text(&self, driver: &Path) -> Option<String> {
        // nvcc would read these too, and stop at a fault in them.
        let mut command = Command::new(driver);
        command.arg("--version").env_remove("NVCC_PREPEND_FLAGS").env_remove("NVCC_APPEND_FLAGS");
        Some(String::from_utf8_lossy(&command.stdin(Stdio::null()).output().ok()?.stdout).into_owned())
    }
}

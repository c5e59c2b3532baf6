//! A file system that shows the predicted outputs of a build on top of the real files.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use nvar_input::{Bytes, DirectoryEntry, FileId, FileSystem, System, Variables, path_bytes};

use crate::rules::shell::MAX_PATH;

/// How many symbolic links one lookup follows, as in Linux.
const MAX_LINKS: usize = 40;
/// The device number of the overlay's files. No real file has it.
const NO_DEVICE: u64 = u64::MAX;

/// The directory, the driver, the arguments and the environment of a driver probe.
type ProbeKey = (PathBuf, PathBuf, Vec<BString>, Vec<(BString, Option<BString>)>);

/// The files as they will be partway through a build. Use `in_directory` to read them.
pub(crate) struct OverlayFs<'a> {
    system: &'a dyn System,
    /// The entries, each with a made-up inode number. They hide what an earlier build left at their paths.
    entries: HashMap<PathBuf, (u64, OverlayEntry)>,
    /// The file names of the entries, so that most paths need not be resolved to rule out an entry.
    names: HashSet<OsString>,
    /// The names of the entries in each directory.
    directories: HashMap<PathBuf, BTreeSet<OsString>>,
    /// The output of each driver probe. The links of a build repeat the same few probes.
    probes: Mutex<HashMap<ProbeKey, Arc<OnceLock<Option<BString>>>>>,
}

/// What the overlay has at a path.
#[derive(Clone)]
pub(crate) enum OverlayEntry {
    /// An output that has not been predicted. An old file at its path is hidden.
    Absent,
    File(Bytes),
    Link(PathBuf),
    Directory,
}

/// The overlay as seen from one working directory.
pub(crate) struct WithCwd<'f> {
    overlay: &'f OverlayFs<'f>,
    directory: PathBuf,
}

/// Makes a path absolute, and resolves the symbolic links in those of its directories that exist.
pub(crate) fn resolve(files: &dyn FileSystem, path: &Path) -> PathBuf {
    let mut parts = path.components();
    let last = parts.next_back();
    let parent = Path::new(".").join(parts.as_path());
    let (mut resolved, rest) = parent
        .ancestors()
        .take_while(|_| path_bytes(path).len() <= MAX_PATH)
        .find_map(|known| Some((files.real_path(known).ok()?, parent.strip_prefix(known).ok()?)))
        .unwrap_or((PathBuf::new(), &parent));
    for part in rest.components().chain(last) {
        match part {
            Component::ParentDir => {
                resolved.pop();
            }
            Component::CurDir => {}
            _ => resolved.push(part),
        }
    }
    resolved
}

/// Makes the user's directories absolute, so that they hold in any working directory.
pub(crate) fn absolute(files: &dyn FileSystem, directories: &[PathBuf]) -> Vec<PathBuf> {
    directories.iter().map(|directory| resolve(files, directory)).collect()
}

impl<'a> OverlayFs<'a> {
    pub(crate) fn new(system: &'a dyn System) -> Self {
        Self {
            system,
            entries: HashMap::new(),
            names: HashSet::new(),
            directories: HashMap::new(),
            probes: Mutex::default(),
        }
    }

    pub(crate) fn in_directory(&self, directory: &Path) -> WithCwd<'_> {
        WithCwd { overlay: self, directory: directory.to_owned() }
    }

    /// Sets the entry at a resolved path. Missing parent directories are added, since the build tool creates them.
    pub(crate) fn put(&mut self, path: &Path, new_entry: OverlayEntry) {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return };
        if path_bytes(path).len() > MAX_PATH {
            return;
        }
        let next = self.entries.len() as u64;
        self.entries.entry(path.to_owned()).or_insert((next, OverlayEntry::Absent)).1 = new_entry;
        self.names.insert(name.to_owned());
        let is_first = !self.directories.contains_key(parent);
        self.directories.entry(parent.to_owned()).or_default().insert(name.to_owned());
        if is_first && self.system.identity(parent).is_err() {
            self.put(parent, OverlayEntry::Directory);
        }
    }

    /// Shows the real file at a path that the overlay was hiding.
    pub(crate) fn uncover(&mut self, path: &Path) {
        if let Ok(bytes) = self.system.read(path) {
            self.put(path, OverlayEntry::File(bytes));
        }
    }

    /// Whether any entry has this file name.
    pub(crate) fn has_name(&self, name: &Path) -> bool {
        self.names.contains(name.as_os_str())
    }

    /// Returns the entry that a path leads to. Follows the overlay's symbolic links, and the real ones of shared
    /// libraries.
    pub(crate) fn find(&self, path: &Path) -> Option<(&PathBuf, &(u64, OverlayEntry))> {
        if self.entries.is_empty() {
            return None;
        }
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let name = path.file_name()?;
            let entry = self.names.contains(name).then(|| self.entries.get_key_value(&resolve(self.system, &path)));
            let target = match entry.flatten() {
                Some((_, (_, OverlayEntry::Link(target)))) => target.clone(),
                Some(entry) => return Some(entry),
                None if name.as_encoded_bytes().contains_str(".so") => self.system.link_target(&path).ok()?,
                None => return None,
            };
            path.set_file_name(target);
        }
        None
    }
}

impl WithCwd<'_> {
    /// Calls `in_overlay` if the overlay has the path, with the contents unless it is a directory. Otherwise calls
    /// `real`.
    fn look<T>(
        &self,
        path: &Path,
        in_overlay: impl FnOnce(&PathBuf, u64, Option<&Bytes>) -> io::Result<T>,
        real: impl FnOnce(&dyn System, &Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let path = self.directory.join(path);
        match self.overlay.find(&path) {
            Some((found, (inode, OverlayEntry::File(bytes)))) => in_overlay(found, *inode, Some(bytes)),
            Some((found, (inode, OverlayEntry::Directory))) => in_overlay(found, *inode, None),
            Some(_) => Err(ErrorKind::NotFound.into()),
            None => real(self.overlay.system, &path),
        }
    }
}

impl FileSystem for WithCwd<'_> {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        self.look(
            path,
            |_, _, bytes| bytes.cloned().ok_or(ErrorKind::IsADirectory.into()),
            |system, path| system.read(path),
        )
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<DirectoryEntry>> {
        let added = self.overlay.directories.get(&self.real_path(directory)?);
        let real = self.look(directory, |_, _, _| Ok(Vec::new()), |system, path| system.list(path))?;
        let mut entries = Vec::new();
        for DirectoryEntry { path, is_directory } in real {
            let name = path.file_name().filter(|&name| !added.is_some_and(|added| added.contains(name)));
            entries.extend(name.map(|name| DirectoryEntry { path: directory.join(name), is_directory }));
        }
        for path in added.into_iter().flatten().map(|name| directory.join(name)) {
            let is_directory = self.look(
                &path,
                |_, _, bytes| Ok(bytes.is_none()),
                |system, path| system.identity(path).map(|_| false),
            );
            entries.extend(is_directory.map(|is_directory| DirectoryEntry { path, is_directory }));
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        self.look(path, |found, _, _| Ok(found.clone()), |system, path| system.real_path(path))
    }

    fn link_target(&self, path: &Path) -> io::Result<PathBuf> {
        self.overlay.system.link_target(&self.directory.join(path))
    }

    fn identity(&self, path: &Path) -> io::Result<FileId> {
        self.look(path, |_, inode, _| Ok(FileId { device: NO_DEVICE, inode }), |system, path| system.identity(path))
    }

    fn modified(&self, path: &Path) -> io::Result<SystemTime> {
        self.overlay.system.modified(&self.directory.join(path))
    }
}

impl System for WithCwd<'_> {
    fn variable(&self, name: &str) -> Option<OsString> {
        self.overlay.system.variable(name)
    }

    fn probe_in(
        &self,
        directory: &Path,
        driver: &Path,
        probe_args: &[BString],
        variables: &Variables,
    ) -> Option<BString> {
        let names_file = |arg: &BString| ["-B", "specs", "sysroot", "/"].iter().any(|mark| arg.contains_str(mark));
        let needs_directory = !path_bytes(driver).starts_with(b"/") || probe_args.iter().any(names_file);
        let directory = if needs_directory { self.directory.join(directory) } else { directory.to_owned() };

        let key = (directory.clone(), driver.to_owned(), probe_args.to_vec(), variables.to_vec());
        // The lock is released before the driver runs, so that only threads with the same probe wait for it.
        let output =
            Arc::clone(self.overlay.probes.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default());
        output.get_or_init(|| self.overlay.system.probe_in(&directory, driver, probe_args, variables)).clone()
    }
}

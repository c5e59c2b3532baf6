//! The files as they will be once a build has got some way, seen from any working directory.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use nvar_input::{Bytes, Entry, FileId, FileSystem, System, Variables, path_bytes};

use crate::rules::shell::LONGEST_PATH;

/// As in Linux.
const MAX_LINKS: usize = 40;
/// No real file is on this device.
const NO_DEVICE: u64 = u64::MAX;

type Question = (PathBuf, PathBuf, Vec<BString>, Vec<(BString, Option<BString>)>);

pub(crate) struct OverlayFs<'a> {
    system: &'a dyn System,
    /// Each with a number of its own. They hide what an earlier build has left under their names.
    entries: HashMap<PathBuf, (u64, Planned)>,
    /// The last parts of those paths, so that most files cost no lookup.
    names: HashSet<OsString>,
    directories: HashMap<PathBuf, BTreeSet<OsString>>,
    /// All the links of a build ask their few drivers the same.
    answers: Mutex<HashMap<Question, Arc<OnceLock<Option<BString>>>>>,
}

pub(crate) enum Planned {
    Absent,
    File(Bytes),
    Link(PathBuf),
    Directory,
}

pub(crate) struct WithCwd<'f> {
    overlay: &'f OverlayFs<'f>,
    directory: PathBuf,
}

/// An absolute path without links in its directories, as far as those exist.
pub(crate) fn resolve(files: &dyn FileSystem, path: &Path) -> PathBuf {
    let mut parts = path.components();
    let last = parts.next_back();
    let parent = Path::new(".").join(parts.as_path());
    let (mut resolved, rest) = parent
        .ancestors()
        .take_while(|_| path_bytes(path).len() <= LONGEST_PATH)
        .find_map(|known| Some((files.real_path(known).ok()?, parent.strip_prefix(known).ok()?)))
        .unwrap_or((PathBuf::new(), &parent));
    for part in rest.components().chain(last) {
        match part {
            Component::ParentDir => drop(resolved.pop()),
            Component::CurDir => {}
            _ => resolved.push(part),
        }
    }
    resolved
}

/// For the user's directories, where another is the working one.
pub(crate) fn absolute(files: &dyn FileSystem, directories: &[PathBuf]) -> Vec<PathBuf> {
    directories.iter().map(|directory| resolve(files, directory)).collect()
}

impl<'a> OverlayFs<'a> {
    pub(crate) fn new(system: &'a dyn System) -> Self {
        let (entries, names, directories, answers) = Default::default();
        Self { system, entries, names, directories, answers }
    }

    pub(crate) fn in_directory(&self, directory: &Path) -> WithCwd<'_> {
        WithCwd { overlay: self, directory: directory.to_owned() }
    }

    /// `path` is resolved. The build tool makes the directories on the way to it.
    pub(crate) fn put(&mut self, path: &Path, planned: Planned) {
        let Some((parent, name)) =
            path.parent().zip(path.file_name()).filter(|_| path_bytes(path).len() <= LONGEST_PATH)
        else {
            return;
        };
        let next = self.entries.len() as u64;
        self.entries.entry(path.to_owned()).or_insert((next, Planned::Absent)).1 = planned;
        self.names.insert(name.to_owned());
        let is_first = !self.directories.contains_key(parent);
        self.directories.entry(parent.to_owned()).or_default().insert(name.to_owned());
        if is_first && self.system.identity(parent).is_err() {
            self.put(parent, Planned::Directory);
        }
    }

    /// Leaves the path to the real file.
    pub(crate) fn uncover(&mut self, path: &Path) {
        if let Ok(bytes) = self.system.read(path) {
            self.put(path, Planned::File(bytes));
        }
    }

    pub(crate) fn has_name(&self, name: &Path) -> bool {
        self.names.contains(name.as_os_str())
    }

    /// The planned file that a path leads to, through planned links and through a library's real ones.
    pub(crate) fn find(&self, path: &Path) -> Option<(&PathBuf, &(u64, Planned))> {
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let name = path.file_name().filter(|_| !self.entries.is_empty())?;
            let entry = self.names.contains(name).then(|| self.entries.get_key_value(&resolve(self.system, &path)));
            let target = match entry.flatten() {
                Some((_, (_, Planned::Link(target)))) => target.clone(),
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
    /// Answers from the forecast if that has the path, and else from the real files.
    fn look<T>(
        &self,
        path: &Path,
        planned: impl FnOnce(&PathBuf, u64, Option<&Bytes>) -> io::Result<T>,
        real: impl FnOnce(&dyn System, &Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let path = self.directory.join(path);
        match self.overlay.find(&path) {
            Some((found, (number, Planned::File(bytes)))) => planned(found, *number, Some(bytes)),
            Some((found, (number, Planned::Directory))) => planned(found, *number, None),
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

    fn list(&self, directory: &Path) -> io::Result<Vec<Entry>> {
        let planned = self.overlay.directories.get(&self.real_path(directory)?);
        let real = self.look(directory, |_, _, _| Ok(Vec::new()), |system, path| system.list(path))?;
        let mut entries = Vec::new();
        for Entry { path, is_directory } in real {
            let name = path.file_name().filter(|&name| !planned.is_some_and(|planned| planned.contains(name)));
            entries.extend(name.map(|name| Entry { path: directory.join(name), is_directory }));
        }
        for path in planned.into_iter().flatten().map(|name| directory.join(name)) {
            let is_directory = self.look(
                &path,
                |_, _, bytes| Ok(bytes.is_none()),
                |system, path| system.identity(path).map(|_| false),
            );
            entries.extend(is_directory.map(|is_directory| Entry { path, is_directory }));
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
        // Only the threads with the same question wait for a slow driver.
        let answer =
            Arc::clone(self.overlay.answers.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default());
        answer.get_or_init(|| self.overlay.system.probe_in(&directory, driver, probe_args, variables)).clone()
    }
}

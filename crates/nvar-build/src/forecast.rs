//! The files as they will be once a build has got some way, seen from any working folder.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use nvar_link::{Bytes, Entry, FileId, FileSystem, System, Variables, as_word};

use crate::rules::shell::LONGEST_PATH;

/// As in Linux.
const MAX_LINKS: usize = 40;
/// No real file is on this device.
const NO_DEVICE: u64 = u64::MAX;

type Question = (PathBuf, PathBuf, Vec<BString>, Vec<(BString, Option<BString>)>);

pub(crate) struct Forecast<'a> {
    system: &'a dyn System,
    /// Each with a number of its own. They hide what an earlier build has left under their names.
    entries: HashMap<PathBuf, (u64, Planned)>,
    /// The last parts of those paths, so that most files cost no lookup.
    names: HashSet<OsString>,
    folders: HashMap<PathBuf, BTreeSet<OsString>>,
    /// All the links of a build ask their few drivers the same.
    answers: Mutex<HashMap<Question, Arc<OnceLock<Option<BString>>>>>,
}

pub(crate) enum Planned {
    Absent,
    File(Bytes),
    Link(PathBuf),
    Folder,
}

pub(crate) struct InFolder<'f> {
    forecast: &'f Forecast<'f>,
    folder: PathBuf,
}

/// An absolute path without links in its folders, as far as those exist.
pub(crate) fn resolve(files: &dyn FileSystem, path: &Path) -> PathBuf {
    let mut parts = path.components();
    let last = parts.next_back();
    let parent = Path::new(".").join(parts.as_path());
    let (mut resolved, rest) = parent
        .ancestors()
        .take_while(|_| as_word(path).len() <= LONGEST_PATH)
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

/// For the user's folders, where another is the working one.
pub(crate) fn absolute(files: &dyn FileSystem, folders: &[PathBuf]) -> Vec<PathBuf> {
    folders.iter().map(|folder| resolve(files, folder)).collect()
}

impl<'a> Forecast<'a> {
    pub(crate) fn new(system: &'a dyn System) -> Self {
        let (entries, names, folders, answers) = Default::default();
        Self { system, entries, names, folders, answers }
    }

    pub(crate) fn in_folder(&self, folder: &Path) -> InFolder<'_> {
        InFolder { forecast: self, folder: folder.to_owned() }
    }

    /// `path` is resolved. The build tool makes the folders on the way to it.
    pub(crate) fn put(&mut self, path: &Path, planned: Planned) {
        let Some((parent, name)) = path.parent().zip(path.file_name()).filter(|_| as_word(path).len() <= LONGEST_PATH)
        else {
            return;
        };
        let next = self.entries.len() as u64;
        self.entries.entry(path.to_owned()).or_insert((next, Planned::Absent)).1 = planned;
        self.names.insert(name.to_owned());
        let is_first = !self.folders.contains_key(parent);
        self.folders.entry(parent.to_owned()).or_default().insert(name.to_owned());
        if is_first && self.system.identity(parent).is_err() {
            self.put(parent, Planned::Folder);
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

impl InFolder<'_> {
    /// Answers from the forecast if that has the path, and else from the real files.
    fn look<T>(
        &self,
        path: &Path,
        planned: impl FnOnce(&PathBuf, u64, Option<&Bytes>) -> io::Result<T>,
        real: impl FnOnce(&dyn System, &Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let path = self.folder.join(path);
        match self.forecast.find(&path) {
            Some((found, (number, Planned::File(bytes)))) => planned(found, *number, Some(bytes)),
            Some((found, (number, Planned::Folder))) => planned(found, *number, None),
            Some(_) => Err(ErrorKind::NotFound.into()),
            None => real(self.forecast.system, &path),
        }
    }
}

impl FileSystem for InFolder<'_> {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        self.look(
            path,
            |_, _, bytes| bytes.cloned().ok_or(ErrorKind::IsADirectory.into()),
            |system, path| system.read(path),
        )
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        let planned = self.forecast.folders.get(&self.real_path(folder)?);
        let real = self.look(folder, |_, _, _| Ok(Vec::new()), |system, path| system.list(path))?;
        let mut entries = Vec::new();
        for Entry { path, is_folder } in real {
            let name = path.file_name().filter(|&name| !planned.is_some_and(|planned| planned.contains(name)));
            entries.extend(name.map(|name| Entry { path: folder.join(name), is_folder }));
        }
        for path in planned.into_iter().flatten().map(|name| folder.join(name)) {
            let is_folder = self.look(
                &path,
                |_, _, bytes| Ok(bytes.is_none()),
                |system, path| system.identity(path).map(|_| false),
            );
            entries.extend(is_folder.map(|is_folder| Entry { path, is_folder }));
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        self.look(path, |found, _, _| Ok(found.clone()), |system, path| system.real_path(path))
    }

    fn link_target(&self, path: &Path) -> io::Result<PathBuf> {
        self.forecast.system.link_target(&self.folder.join(path))
    }

    fn identity(&self, path: &Path) -> io::Result<FileId> {
        self.look(path, |_, inode, _| Ok(FileId { device: NO_DEVICE, inode }), |system, path| system.identity(path))
    }

    fn modified(&self, path: &Path) -> io::Result<SystemTime> {
        self.forecast.system.modified(&self.folder.join(path))
    }
}

impl System for InFolder<'_> {
    fn variable(&self, name: &str) -> Option<OsString> {
        self.forecast.system.variable(name)
    }

    fn ask_in(&self, folder: &Path, driver: &Path, question: &[BString], variables: &Variables) -> Option<BString> {
        let names_file = |word: &BString| ["-B", "specs", "sysroot", "/"].iter().any(|mark| word.contains_str(mark));
        let needs_folder = !as_word(driver).starts_with(b"/") || question.iter().any(names_file);
        let folder = if needs_folder { self.folder.join(folder) } else { folder.to_owned() };

        let key = (folder.clone(), driver.to_owned(), question.to_vec(), variables.to_vec());
        // Only the threads with the same question wait for a slow driver.
        let answer =
            Arc::clone(self.forecast.answers.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default());
        answer.get_or_init(|| self.forecast.system.ask_in(&folder, driver, question, variables)).clone()
    }
}

//! A file system that shows the predicted outputs of a build on top of the real files.
//!
//! A build may write one path several times, so the overlay keeps a version for each write. A `View` shows the files as
//! they are when one command starts, whatever the order in which the commands are checked.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use nvar_formats::IndexMap;
use nvar_input::{
    Bytes, DirectoryEntry, FileId, FileSystem, System, Variables, directory_of, join_lexically, path_bytes,
};

use crate::freshness::Outdated;
use crate::rules::shell::MAX_PATH;
use crate::step::StepId;

/// How many symbolic links one lookup follows, as in Linux.
const MAX_LINKS: usize = 40;
/// The device number of the overlay's files. No real file has it.
const NO_DEVICE: u64 = u64::MAX;

/// The directory, the driver, the arguments and the environment of a driver probe.
type ProbeKey = (PathBuf, PathBuf, Vec<BString>, Vec<(BString, Option<BString>)>);
/// What a probe has printed. Threads that ask at once wait for the first of them.
type ProbeAnswer = Arc<OnceLock<Option<BString>>>;

/// The place of a command in a build. The commands of one rule run in order, and different rules in whatever order
/// their files require. A list of commands is one long rule.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) rule: usize,
    pub(crate) command: usize,
}

impl Position {
    /// The end of the build, at which the last version of every file shows.
    pub(crate) const END: Self = Self { rule: usize::MAX, command: 0 };
    /// The rule from which on the steps that a fix adds are numbered.
    pub(crate) const FIRST_ADDED: usize = usize::MAX / 2;
    /// The place of the directories, which exist for every command.
    const ALWAYS: Self = Self { rule: usize::MAX - 1, command: 0 };
}

/// The files of a build. Use `view` to read them.
#[derive(Clone)]
pub(crate) struct OverlayFs<'a> {
    system: &'a dyn System,
    /// Whether a real file shows until the build first writes its path. Otherwise it is an earlier build's, and hidden.
    shows_old_files: bool,
    /// The paths that all copies of the overlay share, and those that this copy has written since it was made.
    shared: Arc<Layer>,
    own: Layer,
    inodes: u64,
    /// The predicted output of each step so far.
    outputs: Vec<Option<Bytes>>,
    /// The output of each driver probe. The links of a build repeat the same few probes.
    probes: Arc<Mutex<HashMap<ProbeKey, ProbeAnswer>>>,
}

/// The paths that a build writes.
#[derive(Clone, Default)]
struct Layer {
    /// The versions of each path, in the order of their positions.
    versions: HashMap<PathBuf, Vec<Version>>,
    /// The file names of those paths, so that most other paths need not be resolved.
    names: HashSet<OsString>,
    /// The same names for each directory.
    directories: HashMap<PathBuf, BTreeSet<OsString>>,
}

/// What one command leaves at a path.
#[derive(Clone)]
struct Version {
    position: Position,
    inode: u64,
    entry: OverlayEntry,
}

/// What the overlay has at a path.
#[derive(Clone)]
pub(crate) enum OverlayEntry {
    /// The output of a step, which exists once its contents are predicted.
    Output(StepId),
    /// An object that has to be compiled first.
    Outdated(Outdated),
    /// A file that the build writes from known text, such as a response file.
    Text(Bytes),
    /// The real file, which the build has written again after it removed it.
    Real,
    Removed,
    Link(PathBuf),
    Directory,
}

/// The overlay as one command sees it.
pub(crate) struct View<'f> {
    overlay: &'f OverlayFs<'f>,
    directory: PathBuf,
    position: Position,
    /// Whether a file shows even if only a later command of the same rule writes it.
    looks_ahead: bool,
    lookups: Mutex<Lookups>,
}

/// The files of the build that were opened by name through a view. A command's arguments do not show them all.
#[derive(Default)]
pub(crate) struct Lookups {
    /// The steps that make them, each with whether its output was there.
    pub(crate) steps: IndexMap<StepId, bool>,
    pub(crate) outdated: IndexMap<PathBuf, Outdated>,
}

/// Where a path leads.
enum Target<'f> {
    Version(&'f PathBuf, &'f Version),
    Real(PathBuf),
    Hidden,
}

/// Makes a path absolute, and resolves the symbolic links in those of its directories that exist.
pub(crate) fn resolve(files: &dyn FileSystem, path: &Path) -> PathBuf {
    let mut parts = path.components();
    let last = parts.next_back();
    let parent = Path::new(".").join(parts.as_path());
    let (resolved, rest) = parent
        .ancestors()
        .take_while(|_| path_bytes(path).len() <= MAX_PATH)
        .find_map(|known| Some((files.real_path(known).ok()?, parent.strip_prefix(known).ok()?)))
        .unwrap_or((PathBuf::new(), &parent));
    join_lexically(resolved, rest.components().chain(last))
}

/// Makes the user's directories absolute, so that they hold in any working directory.
pub(crate) fn absolute(files: &dyn FileSystem, directories: &[PathBuf]) -> Vec<PathBuf> {
    directories.iter().map(|directory| resolve(files, directory)).collect()
}

impl<'a> OverlayFs<'a> {
    pub(crate) fn new(system: &'a dyn System, shows_old_files: bool) -> Self {
        Self {
            system,
            shows_old_files,
            shared: Arc::default(),
            own: Layer::default(),
            inodes: 0,
            outputs: Vec::new(),
            probes: Arc::default(),
        }
    }

    pub(crate) fn view(&self, directory: &Path, position: Position) -> View<'_> {
        View { overlay: self, directory: directory.to_owned(), position, looks_ahead: false, lookups: Mutex::default() }
    }

    /// Sets what the command at `position` leaves at a resolved path. Missing parent directories are added, since the
    /// build tool creates them.
    pub(crate) fn put(&mut self, path: &Path, position: Position, entry: OverlayEntry) {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return };
        if path_bytes(path).len() > MAX_PATH {
            return;
        }
        let (inode, is_first) = (self.inodes, self.names_in(parent).next().is_none());
        self.inodes += 1;
        let layer = self.layer_for(path);
        let versions = layer.versions.entry(path.to_owned()).or_default();
        match versions.binary_search_by_key(&position, |version| version.position) {
            Ok(index) => versions[index].entry = entry,
            Err(index) => versions.insert(index, Version { position, inode, entry }),
        }
        layer.names.insert(name.to_owned());
        layer.directories.entry(parent.to_owned()).or_default().insert(name.to_owned());
        if is_first {
            self.add_directory(parent);
        }
    }

    /// Returns the layer in which to change the versions of a path.
    fn layer_for(&mut self, path: &Path) -> &mut Layer {
        if self.own.versions.is_empty() && Arc::strong_count(&self.shared) == 1 {
            return Arc::make_mut(&mut self.shared);
        }
        let shared = || self.shared.versions.get(path).cloned().unwrap_or_default();
        self.own.versions.entry(path.to_owned()).or_insert_with(shared);
        &mut self.own
    }

    fn layers(&self) -> [&Layer; 2] {
        [&self.own, &self.shared]
    }

    /// Takes back what the command at `position` leaves at a path, which must be the last version.
    pub(crate) fn withdraw(&mut self, path: &Path, position: Position) {
        self.layer_for(path)
            .versions
            .get_mut(path)
            .and_then(|versions| versions.pop_if(|last| last.position == position));
    }

    pub(crate) fn add_directory(&mut self, path: &Path) {
        if self.system.identity(path).is_err() {
            self.put(path, Position::ALWAYS, OverlayEntry::Directory);
        }
    }

    pub(crate) fn output_of(&self, step: StepId) -> Option<&Bytes> {
        step.get(&self.outputs)?.as_ref()
    }

    pub(crate) fn set_output(&mut self, step: StepId, output: Bytes) {
        while step.get(&self.outputs).is_none() {
            self.outputs.push(None);
        }
        self.outputs[step] = Some(output);
    }

    /// Whether the build writes or removes any file with this name.
    pub(crate) fn has_name(&self, name: &OsStr) -> bool {
        self.layers().iter().any(|layer| layer.names.contains(name))
    }

    /// Returns the names that the build has written so far in a resolved directory.
    pub(crate) fn names_in(&self, directory: &Path) -> impl Iterator<Item = &OsString> {
        self.layers().map(|layer| layer.directories.get(directory)).into_iter().flatten().flatten()
    }
}

impl<'f> View<'f> {
    pub(crate) fn looking_ahead(self) -> Self {
        Self { looks_ahead: true, ..self }
    }

    pub(crate) fn into_lookups(self) -> Lookups {
        self.lookups.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns what the build has put at a path, after following symbolic links.
    pub(crate) fn entry(&self, path: &Path) -> Option<&'f OverlayEntry> {
        if let Target::Version(_, version) = self.follow(path) { Some(&version.entry) } else { None }
    }

    /// Returns the step whose output a path leads to.
    pub(crate) fn maker(&self, path: &Path) -> Option<StepId> {
        if let Some(OverlayEntry::Output(step)) = self.entry(path) { Some(*step) } else { None }
    }

    pub(crate) fn is_directory(&self, path: &Path) -> bool {
        match self.follow(path) {
            Target::Version(_, version) => matches!(version.entry, OverlayEntry::Directory),
            Target::Real(path) => self.overlay.system.identity(&path.join(".")).is_ok(),
            Target::Hidden => false,
        }
    }

    /// Returns the last version from an earlier command of the same rule, or else the last from another rule.
    fn choose(&self, versions: &'f [Version]) -> Option<&'f Version> {
        let (earlier, later) = versions.split_at(versions.partition_point(|version| version.position < self.position));
        let is_own = |version: &&Version| version.position.rule == self.position.rule;
        let ahead = later.first().filter(|version| self.looks_ahead && version.position != self.position);
        earlier.last().filter(is_own).or(later.last().filter(|last| !is_own(last))).or(earlier.last()).or(ahead)
    }

    /// Follows the overlay's symbolic links, and the real ones of shared libraries.
    fn follow(&self, path: &Path) -> Target<'f> {
        let overlay = self.overlay;
        // The real file system can follow its own links, so `real` changes only with one of the overlay's.
        let mut real = self.directory.join(path);
        if overlay.inodes == 0 {
            return Target::Real(real);
        }
        let mut path = real.clone();
        for _ in 0..MAX_LINKS {
            let Some(name) = path.file_name() else { break };
            let resolved = overlay.has_name(name).then(|| resolve(overlay.system, &path));
            let known = resolved
                .and_then(|path| overlay.layers().into_iter().find_map(|layer| layer.versions.get_key_value(&path)));
            match known.map(|(found, versions)| (found, self.choose(versions))) {
                Some((_, Some(Version { entry: OverlayEntry::Link(target), .. }))) => {
                    path.set_file_name(target);
                    real.clone_from(&path);
                }
                Some((_, Some(Version { entry: OverlayEntry::Real, .. }))) => break,
                Some((found, Some(version))) => return Target::Version(found, version),
                Some((_, None)) if !overlay.shows_old_files => return Target::Hidden,
                _ if name.as_encoded_bytes().contains_str(".so")
                    && let Ok(target) = overlay.system.link_target(&path) =>
                {
                    path.set_file_name(target)
                }
                _ => break,
            }
        }
        Target::Real(real)
    }

    /// Calls `in_overlay` if the overlay has the path, with the contents unless it is a directory. Otherwise calls
    /// `real`.
    fn look<T>(
        &self,
        path: &Path,
        in_overlay: impl FnOnce(&PathBuf, u64, Option<&Bytes>) -> io::Result<T>,
        real: impl FnOnce(&dyn System, &Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let (found, Version { inode, entry, .. }) = match self.follow(path) {
            Target::Version(found, version) => (found, version),
            Target::Real(path) => return real(self.overlay.system, &path),
            Target::Hidden => return Err(ErrorKind::NotFound.into()),
        };
        let lookups = || self.lookups.lock().unwrap_or_else(PoisonError::into_inner);
        match entry {
            OverlayEntry::Output(step) => drop(lookups().steps.insert(*step, self.overlay.output_of(*step).is_some())),
            OverlayEntry::Outdated(why) => drop(lookups().outdated.insert(found.clone(), why.clone())),
            _ => {}
        }
        match entry {
            OverlayEntry::Output(step) if let Some(bytes) = self.overlay.output_of(*step) => {
                in_overlay(found, *inode, Some(bytes))
            }
            OverlayEntry::Text(bytes) => in_overlay(found, *inode, Some(bytes)),
            OverlayEntry::Directory => in_overlay(found, *inode, None),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }
}

impl FileSystem for View<'_> {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        self.look(
            path,
            |_, _, bytes| bytes.cloned().ok_or(ErrorKind::IsADirectory.into()),
            |system, path| system.read(path),
        )
    }

    /// A listing is no lookup of its entries, because a search lists files that the command would never open.
    fn list(&self, directory: &Path) -> io::Result<Vec<DirectoryEntry>> {
        let real_directory = self.real_path(directory)?;
        let added = BTreeSet::from_iter(self.overlay.names_in(&real_directory).map(OsString::as_os_str));
        let real = self.look(directory, |_, _, _| Ok(Vec::new()), |system, path| system.list(path))?;
        let real = real.iter().filter_map(|entry| Some((entry.path.file_name()?, entry.is_directory)));
        let real = real.filter(|&(name, _)| !added.contains(name));
        let mut entries = Vec::new();
        for (name, is_directory) in real.chain(added.iter().map(|&name| (name, false))) {
            let path = directory.join(name);
            let is_directory = match self.follow(&path) {
                Target::Real(real) if added.contains(name) => self.overlay.system.identity(&real).ok().map(|_| false),
                Target::Real(_) => Some(is_directory),
                Target::Version(_, version) => match version.entry {
                    OverlayEntry::Output(step) => self.overlay.output_of(step).map(|_| false),
                    OverlayEntry::Text(_) => Some(false),
                    OverlayEntry::Directory => Some(true),
                    _ => None,
                },
                Target::Hidden => None,
            };
            entries.extend(is_directory.map(|is_directory| DirectoryEntry { path, is_directory }));
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    /// The outputs that are not predicted yet are included, so that a link which looks for one waits for it.
    fn possible_names(&self, directory: &Path) -> io::Result<Arc<[OsString]>> {
        let (system, directory) = (self.overlay.system, self.directory.join(directory));
        let real = match system.possible_names(&directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => Arc::default(),
            real => real?,
        };
        let resolved = resolve(system, &directory.join("file"));
        Ok(real.iter().chain(self.overlay.names_in(directory_of(&resolved))).cloned().collect())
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

impl System for View<'_> {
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
        let names_file = |arg: &BString| ["-B", "specs", "sysroot", "/", "."].iter().any(|mark| arg.contains_str(mark));
        let needs_directory = !path_bytes(driver).starts_with(b"/") || probe_args.iter().any(names_file);
        let directory = if needs_directory { self.directory.join(directory) } else { directory.to_owned() };

        let key = (directory.clone(), driver.to_owned(), probe_args.to_vec(), variables.to_vec());
        // The lock is released before the driver runs, so that only threads with the same probe wait for it.
        let output =
            Arc::clone(self.overlay.probes.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default());
        output.get_or_init(|| self.overlay.system.probe_in(&directory, driver, probe_args, variables)).clone()
    }
}

//! The result of a load: the binaries of a process, and the libraries that could not be loaded.

use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};
use hashbrown::HashMap;
use index_vec::IndexVec;
use nvar_formats::{IndexMap, Machine};
use nvar_gpu::compat::BinaryId;
use nvar_input::{InputError, Unit, as_path, known_libraries};

use super::order::{LoadGroup, LoadOrder};
use super::search::Subdirectories;

/// A simulated process, with the state that the loader keeps between one `dlopen` and the next.
pub struct Process {
    pub(super) machine: Machine,
    /// The binaries in the order in which they were loaded.
    pub binaries: IndexVec<BinaryId, Binary>,
    pub missing: IndexMap<BString, MissingLibrary>,
    pub(super) groups: Vec<LoadGroup>,
    /// Each name by which a binary was requested, and each SONAME.
    pub(super) by_name: HashMap<BString, BinaryId>,
    pub(super) by_real_path: HashMap<PathBuf, BinaryId>,
    /// The expanded directories of `LD_LIBRARY_PATH`.
    pub(super) library_path: Vec<PathBuf>,
    /// The program's PT_INTERP.
    pub(super) interpreter: Option<PathBuf>,
    pub(super) paths_tried: usize,
    /// The subdirectories of each directory that was searched so far.
    pub(super) subdirectories: HashMap<PathBuf, Subdirectories>,
    /// The binaries from this id on were loaded by `dlopen`. It is `None` until startup is complete.
    pub(super) first_plugin: Option<BinaryId>,
}

/// A program or shared library in a process.
pub struct Binary {
    pub unit: Unit,
    pub real_path: PathBuf,
    /// The binary that first requested it, whose RPATH it inherits.
    pub(super) loaded_by: Option<BinaryId>,
    /// The value of `$ORIGIN`.
    pub(super) origin: PathBuf,
    /// The DT_NEEDED entries that have not been searched for yet.
    pub(super) needed: Vec<BString>,
    /// The DT_AUXILIARY entries that have not been searched for yet. Their libraries may be missing.
    pub(super) auxiliaries: Vec<BString>,
    /// The libraries that were found for both kinds of entry.
    pub(super) dependencies: Vec<BinaryId>,
    /// The loader ignores the RPATH of a binary that has a RUNPATH, so this is empty then.
    pub(super) rpath: Vec<PathBuf>,
    pub(super) runpath: Option<Vec<PathBuf>>,
    /// Whether it was linked with `-z nodefaultlib`.
    pub(super) skips_system_directories: bool,
}

/// A file that a process requires, and that could not be loaded.
pub struct MissingLibrary {
    pub name: BString,
    pub needed_by: Vec<PathBuf>,
    /// The directories that were searched for the first of `needed_by`, apart from the system's.
    pub searched: Vec<SearchStep>,
    pub failure: LoadFailure,
}

/// One list of directories in the search for a library.
#[derive(Clone)]
pub struct SearchStep {
    pub source: SearchSource,
    pub directories: Vec<PathBuf>,
}

/// Where a list of directories comes from. The path is that of the binary with the RPATH or the RUNPATH.
#[derive(Clone, PartialEq)]
pub enum SearchSource {
    Rpath(PathBuf),
    LibraryPath,
    Runpath(PathBuf),
}

/// Why a file could not be loaded.
pub enum LoadFailure {
    NotFound,
    /// The search ended at a file of that name which the loader cannot use.
    Unusable(InputError),
    /// The program's PT_INTERP does not exist, so Linux does not start the program.
    NoInterpreter,
    /// This file has DT_RELR, but does not require the symbol version `GLIBC_ABI_DT_RELR`.
    UnversionedRelr(PathBuf),
    /// This file requires an executable stack, and glibc will not make the stack executable for it.
    ExecutableStack(PathBuf),
}

impl Process {
    pub(super) fn new(machine: Machine) -> Self {
        Self {
            machine,
            binaries: IndexVec::default(),
            missing: IndexMap::default(),
            groups: Vec::new(),
            by_name: HashMap::new(),
            by_real_path: HashMap::new(),
            library_path: Vec::new(),
            interpreter: None,
            paths_tried: 0,
            subdirectories: HashMap::new(),
            first_plugin: None,
        }
    }

    pub(super) fn add_missing(&mut self, name: &BStr, user: BinaryId, searched: Vec<SearchStep>, failure: LoadFailure) {
        let missing = MissingLibrary { name: name.to_owned(), needed_by: Vec::new(), searched, failure };
        let user = self.binaries[user].unit.location.file.clone();
        self.missing.entry(name.to_owned()).or_insert(missing).needed_by.push(user);
    }

    /// Whether startup is complete, so that any further load is by `dlopen`.
    pub(super) fn is_running(&self) -> bool {
        self.first_plugin.is_some()
    }

    pub(super) fn order(&self) -> LoadOrder {
        LoadOrder::new(self.binaries.iter().map(|binary| binary.dependencies.clone()).collect(), self.groups.clone())
    }

    /// Returns the directories that are searched for the libraries of `user`, before the system's. With a RUNPATH,
    /// these are `LD_LIBRARY_PATH` and then the RUNPATH. Otherwise they are the RPATHs of `user` and of the binaries
    /// that loaded it, and then `LD_LIBRARY_PATH`.
    pub(super) fn search_path(&self, user: Option<BinaryId>) -> Vec<SearchStep> {
        let step = |source, directories: &[PathBuf]| SearchStep { source, directories: directories.to_vec() };
        let file = |binary: &Binary| binary.unit.location.file.clone();
        let (user, variable) =
            (user.map(|user| &self.binaries[user]), step(SearchSource::LibraryPath, &self.library_path));
        if let Some(user @ Binary { runpath: Some(runpath), .. }) = user {
            return vec![variable, step(SearchSource::Runpath(file(user)), runpath)];
        }
        let ancestors = std::iter::successors(user, |binary| binary.loaded_by.map(|parent| &self.binaries[parent]));
        let with_rpath = ancestors.filter(|binary| !binary.rpath.is_empty());
        with_rpath.map(|binary| step(SearchSource::Rpath(file(binary)), &binary.rpath)).chain([variable]).collect()
    }

    /// Whether all of the user's CUDA modules are loaded. A missing library may contain some, unless it is NVIDIA's.
    pub fn has_all_modules(&self) -> bool {
        self.missing.keys().all(|name| known_libraries::is_nvidia_library(as_path(name)))
    }

    /// Whether the first binary is for musl or another C library, whose loader has different rules from glibc's.
    pub fn is_for_other_libc(&self) -> bool {
        let interpreter = self.interpreter.as_deref().and_then(Path::file_name).unwrap_or_default();
        let needed =
            self.binaries.first().and_then(|first| first.unit.dynamic().ok()?.needed().ok()).unwrap_or_default();
        interpreter.as_encoded_bytes().starts_with(b"ld-musl")
            || needed.iter().any(|name| *name == "libc.so" || name.starts_with(b"libc.musl-"))
    }

    /// Whether a library with this name or SONAME is loaded.
    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name.as_bytes().as_bstr())
    }
}

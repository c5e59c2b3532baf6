//! The binaries that the loader has brought together, and the libraries that it has missed.

use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};
use hashbrown::HashMap;
use indexmap::IndexMap;
use nvar_formats::Machine;
use nvar_input::{InputError, Unit, as_path, supplied};

use super::order::{Opening, Order};

/// The binaries of a process, in the order in which they are loaded.
pub struct Process {
    pub(super) machine: Machine,
    pub binaries: Vec<Binary>,
    pub missing: IndexMap<BString, MissingLibrary>,
    pub(super) openings: Vec<Opening>,
    /// Each name that a binary was asked for by, and each SONAME.
    pub(super) by_name: HashMap<BString, usize>,
    pub(super) by_real_path: HashMap<PathBuf, usize>,
    pub(super) library_path: Vec<PathBuf>,
    pub(super) interpreter: Option<PathBuf>,
    pub(super) paths_tried: usize,
    /// By directory, the subdirectories that are tried before it, and those that are tried after all directories.
    pub(super) subdirectories: HashMap<PathBuf, (Vec<PathBuf>, Vec<PathBuf>)>,
    /// Once the program has started, this many binaries were there at its start. The others came by `dlopen`.
    pub(super) loaded_at_start: Option<usize>,
}

pub struct Binary {
    pub unit: Unit,
    pub real_path: PathBuf,
    pub(super) loaded_by: Option<usize>,
    pub(super) origin: PathBuf,
    pub(super) needed: Vec<BString>,
    pub(super) auxiliaries: Vec<BString>,
    /// Those of them that were found.
    pub(super) dependencies: Vec<usize>,

    pub(super) rpath: Vec<PathBuf>,
    pub(super) runpath: Option<Vec<PathBuf>>,
    pub(super) skips_system_directories: bool,
}

impl Process {
    pub(super) fn miss(&mut self, name: &BStr, user: usize, searched: Vec<PathBuf>, failure: LoadFailure) {
        let missing = MissingLibrary { name: name.to_owned(), needed_by: Vec::new(), searched, failure };
        let user = self.binaries[user].unit.location.file.clone();
        self.missing.entry(name.to_owned()).or_insert(missing).needed_by.push(user);
    }

    pub(super) fn is_running(&self) -> bool {
        self.loaded_at_start.is_some()
    }

    pub(super) fn order(&self) -> Order {
        Order::new(self.binaries.iter().map(|binary| binary.dependencies.clone()).collect(), self.openings.clone())
    }

    /// A library that is not at hand may have anything, but NVIDIA's have none of the user's modules.
    pub fn has_all_modules(&self) -> bool {
        self.missing.keys().all(|name| supplied::is_nvidia_library(as_path(name)))
    }

    /// Whether the first binary is for musl or another C library, whose loader has other rules than glibc's.
    pub fn is_for_other_libc(&self) -> bool {
        let by_interpreter = self
            .interpreter
            .as_deref()
            .and_then(Path::file_name)
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-musl"));
        let needed =
            self.binaries.first().and_then(|first| first.unit.dynamic().ok()?.needed().ok()).unwrap_or_default();
        by_interpreter || needed.iter().any(|name| *name == "libc.so" || name.starts_with(b"libc.musl-"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name.as_bytes().as_bstr())
    }
}

/// The RPATH of the user and of those that loaded it, unless it has a RUNPATH; LD_LIBRARY_PATH; its RUNPATH.
pub(super) fn own_directories(process: &Process, user: Option<usize>) -> Vec<PathBuf> {
    let user = user.map(|user| &process.binaries[user]);
    let runpath = user.and_then(|user| user.runpath.as_ref());
    let loaders = std::iter::successors(user, |binary| binary.loaded_by.map(|loader| &process.binaries[loader]));
    let inherited = loaders.filter(|_| runpath.is_none()).flat_map(|binary| &binary.rpath);
    inherited.chain(&process.library_path).chain(runpath.into_iter().flatten()).cloned().collect()
}

pub struct MissingLibrary {
    pub name: BString,
    pub needed_by: Vec<PathBuf>,
    /// The directories tried for its first user, ahead of the system's.
    pub searched: Vec<PathBuf>,
    pub failure: LoadFailure,
}

pub enum LoadFailure {
    NotFound,
    /// The loader gives up at this file of that name.
    Unusable(InputError),
    /// It is the program's PT_INTERP, without which the kernel does not start the program.
    NoInterpreter,
    /// This file has DT_RELR, and does not need glibc's version for that.
    UnversionedRelr(PathBuf),
    /// This file needs an executable stack, and glibc will not make one for it.
    ExecutableStack(PathBuf),
}

//! Simulates glibc's dynamic loader: which files a binary brings into a process, and where its symbols are bound.
//!
//! A load has these phases:
//!
//! 1. **Loading.** [`Loader::load`] starts from the given binaries and `LD_PRELOAD`, and follows DT_NEEDED breadth
//!    first. `search` finds each library as glibc does: RPATH, `LD_LIBRARY_PATH`, RUNPATH, `ld.so.cache`, and the
//!    system directories. `environment` holds the variables and the sysroot. The result is a [`Process`], which also
//!    records the libraries that are missing, so that one run reports all of them.
//! 2. **Plugins.** [`Loader::open_plugin`] does the same for each `dlopen`.
//! 3. **Ordering.** `order` derives each binary's lookup scope from the dependencies and from `RTLD_GLOBAL`, and the
//!    order in which constructors run.
//! 4. **Binding.** [`Scope`] looks symbols up in the dynamic symbol tables. The first definition in the lookup scope
//!    preempts the others. [`missing_versions`] checks the required symbol versions, and `undefined` lists the
//!    references that nothing defines, as `ldd -r` does.
//! 5. **Refusals.** [`Loader::add_refusals`] adds the files that Linux or glibc finds, but refuses to load.
//!
//! After a load that fails, `copies` tells why each library was taken, and which other copies the loader passed over.
//!
//! Nothing is run, and every file is read through a [`FileSystem`], so a process may include the stubs of binaries
//! that are not built yet. The launch simulator continues from the `Scope`. docs/reference/load.md lists the rules.

mod binding;
mod copies;
mod environment;
mod order;
mod process;
mod refusals;
mod search;
#[cfg(test)]
mod tests;
mod undefined;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bstr::{BStr, ByteSlice};
use nvar_formats::elf::{Dynamic, Elf};
use nvar_formats::{Error, FileKind, IndexSet, LoaderCache, Machine};
use nvar_gpu::compat::BinaryId;
use nvar_input::{
    AtLocation, FileSystem, InputCause, InputError, Location, Role, Unit, as_path, directory_of, linked_role,
    path_bytes,
};

pub use self::binding::{MissingVersion, Scope, missing_versions, satisfies};
pub use self::copies::{LoadReason, LoadedLibrary};
pub use self::environment::LoaderEnv;
pub(crate) use self::environment::configured_directories;
use self::order::LoadGroup;
pub(crate) use self::order::LoadOrder;
pub use self::process::{Binary, LoadFailure, MissingLibrary, Process, SearchSource, SearchStep};
pub(crate) use self::search::expand_directory;
pub use self::undefined::undefined_host_symbols;
pub(crate) use self::undefined::{functions_using, unbound_symbols};

/// Bounds the search, since each library is tried in each directory, and one file can name many thousands of both.
const MAX_PATHS_TRIED: usize = 2_000_000;

/// The dynamic loader of one system. It can load any number of processes.
pub struct Loader<'a> {
    pub files: &'a dyn FileSystem,
    env: &'a LoaderEnv,
    cache: LoaderCache<'a>,
}

/// A library that the running program opens with `dlopen` and `RTLD_NOW`.
#[derive(Clone)]
pub struct Plugin {
    pub name: PathBuf,
    /// Whether it is opened with `RTLD_GLOBAL`, which adds it and its dependencies to the global lookup scope.
    pub is_global: bool,
}

impl<'a> Loader<'a> {
    /// `cache` is the contents of `ld.so.cache`. Like glibc, nvar ignores a cache that it cannot parse.
    pub fn new(files: &'a dyn FileSystem, env: &'a LoaderEnv, cache: Option<&'a [u8]>) -> Self {
        Self { files, env, cache: cache.and_then(|cache| LoaderCache::parse(cache).ok()).unwrap_or_default() }
    }

    /// Whether the system libraries for `machine` can be searched, so that a library that is not found is missing.
    pub fn has_system_of(&self, machine: Machine) -> bool {
        self.env.sysroot.is_some() || Some(machine) == Machine::native()
    }

    /// Loads `roots`, then `LD_PRELOAD`, then the libraries in `names`, and then the dependencies of all these.
    pub fn load(&self, machine: Machine, roots: &[&Unit], names: &[&str]) -> Result<Process, InputError> {
        let mut process = Process::new(machine);
        for &root in roots {
            self.add(&mut process, root.clone(), None)?;
        }
        let origin = process.binaries.first().map_or(Path::new("."), |first| &first.origin);
        let library_path = self.env.library_path.as_encoded_bytes().replace(";", ":");
        process.library_path = self.expand_search_path(&library_path, origin, machine);
        // The loader skips a library that it cannot preload, so a failure here is not recorded.
        let preloaded = self.env.preload.as_encoded_bytes().fields_with(|letter| letter == ' ' || letter == ':');
        for name in preloaded.chain(names.iter().map(|name| name.as_bytes())) {
            self.require(&mut process, name.as_bstr(), None);
        }
        let initial = process.binaries.indices().collect();
        self.load_dependencies(&mut process, initial, true)?;
        process.first_plugin = Some(process.binaries.next_idx());
        Ok(process)
    }

    /// Opens the file at the plugin's path if there is one, and otherwise searches as `dlopen` in the program would.
    pub fn open_plugin(&self, process: &mut Process, plugin: &Plugin) -> Result<(), InputError> {
        let (name, program) = (path_bytes(&plugin.name).as_bstr(), BinaryId::ROOT);
        let opened = if name.contains(&b'/') || self.files.identity(&plugin.name).is_ok() {
            let location = Location::file(&plugin.name);
            self.files.identity(&plugin.name).at(&location)?;
            let added = self.open(&plugin.name, process.machine).and_then(|unit| {
                let unit = unit.ok_or(InputCause::WrongMachine(process.machine)).at(&location)?;
                self.add(process, unit, Some(program))
            });
            added.map_err(|error| process.add_missing(name, program, Vec::new(), LoadFailure::Unusable(error))).ok()
        } else {
            self.require(process, name, Some(program))
        };
        self.load_dependencies(process, opened.into_iter().collect(), plugin.is_global)
    }

    /// Starts a load group with the binaries in `group`, and loads their dependencies breadth first.
    fn load_dependencies(
        &self,
        process: &mut Process,
        mut group: IndexSet<BinaryId>,
        is_global: bool,
    ) -> Result<(), InputError> {
        process.groups.push(LoadGroup { roots: group.iter().copied().collect(), is_global });
        let mut next = 0;
        while let Some(&user) = group.get_index(next) {
            for name in std::mem::take(&mut process.binaries[user].needed) {
                let found = self.require(process, name.as_ref(), Some(user));
                process.binaries[user].dependencies.extend(found);
                if process.paths_tried > MAX_PATHS_TRIED {
                    return Err(InputCause::TooManySearchPaths).at(&process.binaries[user].unit.location);
                }
            }
            for name in std::mem::take(&mut process.binaries[user].auxiliaries) {
                let found = self.find(process, name.as_ref(), Some(user), &process.search_path(Some(user)));
                process.binaries[user].dependencies.extend(found.ok());
            }
            group.extend(&process.binaries[user].dependencies);
            next += 1;
        }
        Ok(())
    }

    /// Loads a library by name. If that fails and `user` requires it, the library is recorded as missing.
    fn require(&self, process: &mut Process, name: &BStr, user: Option<BinaryId>) -> Option<BinaryId> {
        if let Some(&loaded) = process.by_name.get(name) {
            return Some(loaded);
        }
        let searched = process.search_path(user);
        match self.find(process, name, user, &searched) {
            Ok(loaded) => Some(loaded),
            Err(failure) => {
                process.add_missing(name, user?, searched, failure);
                None
            }
        }
    }

    /// Returns `None` where the loader goes on searching: the file is absent, or is for another machine. Any other
    /// error ends the search.
    fn open(&self, path: &Path, machine: Machine) -> Result<Option<Unit>, InputError> {
        const ABSENT: [ErrorKind; 3] = [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::PermissionDenied];
        let location = Location::file(path.strip_prefix(".").unwrap_or(path));
        let bytes = match self.files.read(&self.env.follow(self.files, path)) {
            Err(error) if ABSENT.contains(&error.kind()) => return Ok(None),
            result => result.at(&location)?,
        };
        match Elf::machine_of(&bytes) {
            Ok(other) if other != machine => return Ok(None),
            Err(Error::Unsupported(_)) if FileKind::of(&bytes) == FileKind::Elf => return Ok(None),
            _ => {}
        }
        let role = linked_role(&Dynamic::parse(&bytes).at(&location)?);
        Ok(Some(Unit::new(location, role, machine, bytes)))
    }

    /// Adds a binary to the process. A file is loaded only once, however many names lead to it.
    fn add(&self, process: &mut Process, unit: Unit, loaded_by: Option<BinaryId>) -> Result<BinaryId, InputError> {
        let location = &unit.location;
        let real_path = self.files.real_path(&self.env.follow(self.files, &location.file)).at(location)?;
        if let Some(&loaded) = process.by_real_path.get(&real_path) {
            return Ok(loaded);
        }
        let id = process.binaries.next_idx();
        let dynamic = unit.dynamic()?;
        if loaded_by.is_some() && dynamic.is_marked_as_program() {
            let cause = if process.is_running() { InputCause::DlopenOfProgram } else { InputCause::ProgramAsLibrary };
            return Err(cause).at(location);
        }
        if process.is_running() && dynamic.refuses_dlopen() {
            return Err(InputCause::NoDlopen).at(location);
        }
        // Linux resolves the symbolic links to a program. A library's `$ORIGIN` is where the search found it.
        let is_program = unit.role == Role::Program;
        let mut origin = directory_of(&location.file);
        if is_program && self.files.real_path(origin).at(location)? != directory_of(&real_path) {
            origin = directory_of(&real_path);
        }
        if is_program && id == BinaryId::ROOT {
            process.interpreter = dynamic.interpreter().at(location)?.map(|path| as_path(path).to_owned());
        }
        let expand = |list: &BStr| self.expand_search_path(list, origin, process.machine);
        let runpath = dynamic.runpath().at(location)?.map(expand);
        let rpath = match dynamic.rpath().at(location)? {
            Some(list) if runpath.is_none() => expand(list),
            _ => Vec::new(),
        };
        let needed = dynamic.needed().at(location)?.into_iter().map(BStr::to_owned).collect();
        let auxiliaries = dynamic.auxiliaries().at(location)?.into_iter().map(BStr::to_owned).collect();
        if let Some(soname) = dynamic.soname().at(location)? {
            process.by_name.entry(soname.to_owned()).or_insert(id);
        }
        let (origin, skips_system_directories) = (origin.to_owned(), dynamic.skips_system_directories());
        process.by_real_path.insert(real_path.clone(), id);
        Ok(process.binaries.push(Binary {
            unit,
            real_path,
            loaded_by,
            origin,
            needed,
            auxiliaries,
            dependencies: Vec::new(),
            rpath,
            runpath,
            skips_system_directories,
        }))
    }
}

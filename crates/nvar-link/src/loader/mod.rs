//! A model of glibc's loader: which files a binary brings into a process.

mod binding;
mod capabilities;
mod directories;
mod index;
mod loader_env;
mod order;
mod process;
mod refusals;
mod undefined;

use nvar_input::InputCause;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bstr::{BStr, ByteSlice};
use hashbrown::HashMap;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::elf::{Dynamic, Elf};
use nvar_formats::{Error, FileKind, LoaderCache, Machine};

pub use self::binding::MissingVersion;
pub use self::binding::{Scope, missing_versions, satisfies};
pub(crate) use self::directories::expand_directory;
pub use self::loader_env::LoaderEnv;
pub(crate) use self::loader_env::configured_directories;
use self::order::Opening;
pub(crate) use self::order::Order;
use self::process::own_directories;
pub use self::process::{Binary, Process};
pub use self::process::{LoadFailure, MissingLibrary};
pub use self::undefined::undefined_host_symbols;
pub(crate) use self::undefined::{functions_using, unbound_symbols};
use nvar_input::Bytes;
use nvar_input::{AtLocation, FileSystem, InputError, Location, Role, as_path, directory_of, path_bytes};
use nvar_input::{Unit, linked_role};

/// Each library is looked for in each directory, and one file can name many thousands of both.
const MAX_PATHS_TRIED: usize = 2_000_000;

pub struct Loader<'a> {
    pub files: &'a dyn FileSystem,
    loader_env: &'a LoaderEnv,
    cache: LoaderCache<'a>,
}

/// A library that the running program opens with `RTLD_NOW`.
pub struct Plugin {
    pub name: PathBuf,
    /// `RTLD_GLOBAL`: it and its libraries serve all that come later.
    pub is_global: bool,
}

impl<'a> Loader<'a> {
    pub fn new(files: &'a dyn FileSystem, loader_env: &'a LoaderEnv, cache: Option<&'a [u8]>) -> Self {
        Self { files, loader_env, cache: cache.and_then(|cache| LoaderCache::parse(cache).ok()).unwrap_or_default() }
    }

    /// Whether a library that is not found is missing indeed.
    pub fn has_system_of(&self, machine: Machine) -> bool {
        self.loader_env.sysroot.is_some() || Some(machine) == Machine::native()
    }

    /// Only some builds of the loader have this assertion, and its text with it.
    pub fn asserts_versions(&self, machine: Machine) -> bool {
        let has_it = |binary: &Binary| binary.unit.bytes.contains_str("_dl_name_match_p (version->filename, map)");
        self.load(machine, &[], &["libc.so.6"]).is_ok_and(|process| process.binaries.iter().any(has_it))
    }

    /// Loads the binaries given, then the libraries named, then all that those need, breadth first.
    pub fn load(&self, machine: Machine, roots: &[&Unit], names: &[&str]) -> Result<Process, InputError> {
        let mut process = Process {
            machine,
            binaries: Vec::new(),
            missing: IndexMap::new(),
            openings: Vec::new(),
            by_name: HashMap::new(),
            by_real_path: HashMap::new(),
            library_path: Vec::new(),
            interpreter: None,
            paths_tried: 0,
            subdirectories: HashMap::new(),
            loaded_at_start: None,
        };
        for &root in roots {
            self.add(&mut process, root.clone(), None)?;
        }
        let origin = process.binaries.first().map_or(Path::new("."), |first| &first.origin);
        let list = self.loader_env.library_path.as_encoded_bytes().replace(";", ":");
        process.library_path = self.directories(&list, origin, machine);
        // One that it cannot preload, the loader passes over.
        let preloaded = self.loader_env.preload.as_encoded_bytes().fields_with(|letter| letter == ' ' || letter == ':');
        for name in preloaded.chain(names.iter().map(|name| name.as_bytes())) {
            self.require(&mut process, name.as_bstr(), None);
        }
        let started = (0..process.binaries.len()).collect();
        self.complete(&mut process, started, true)?;
        process.loaded_at_start = Some(process.binaries.len());
        Ok(process)
    }

    fn interpreter_of(&self, process: &Process) -> Option<Bytes> {
        let path = process.interpreter.as_deref().unwrap_or(directories::usual_interpreter(process.machine));
        self.files.read(&self.loader_env.follow(self.files, &self.loader_env.rooted(path))).ok()
    }

    /// A file at that path is taken. Any other name is looked for as `dlopen` in the program would.
    pub fn open_plugin(&self, process: &mut Process, plugin: &Plugin) -> Result<(), InputError> {
        let name = path_bytes(&plugin.name).as_bstr();
        let position = if name.contains(&b'/') || self.files.identity(&plugin.name).is_ok() {
            let location = Location::file(&plugin.name);
            self.files.identity(&plugin.name).at(&location)?;
            let unit = self.open(&plugin.name, process.machine);
            let unit =
                unit.and_then(|unit| unit.ok_or_else(|| InputCause::WrongMachine(process.machine)).at(&location));
            let position = unit.and_then(|unit| self.add(process, unit, Some(0)));
            position.map_err(|error| process.miss(name, 0, Vec::new(), LoadFailure::Unusable(error))).ok()
        } else {
            self.require(process, name, Some(0))
        };
        self.complete(process, position.into_iter().collect(), plugin.is_global)
    }

    /// Loads all that these binaries need, breadth first.
    fn complete(&self, process: &mut Process, mut members: IndexSet<usize>, is_global: bool) -> Result<(), InputError> {
        process.openings.push(Opening { roots: members.iter().copied().collect(), is_global });
        let mut next = 0;
        while let Some(&user) = members.get_index(next) {
            for name in std::mem::take(&mut process.binaries[user].needed) {
                let found = self.require(process, name.as_ref(), Some(user));
                process.binaries[user].dependencies.extend(found);
                if process.paths_tried > MAX_PATHS_TRIED {
                    let cause = InputCause::TooManySearchPaths;
                    return Err(cause).at(&process.binaries[user].unit.location);
                }
            }
            for name in std::mem::take(&mut process.binaries[user].auxiliaries) {
                let found = self.find(process, name.as_ref(), Some(user), &own_directories(process, Some(user)));
                process.binaries[user].dependencies.extend(found.ok());
            }
            members.extend(&process.binaries[user].dependencies);
            next += 1;
        }
        Ok(())
    }

    fn require(&self, process: &mut Process, name: &BStr, user: Option<usize>) -> Option<usize> {
        if let Some(&position) = process.by_name.get(name) {
            return Some(position);
        }
        let searched = own_directories(process, user);
        let failure = match self.find(process, name, user, &searched) {
            Ok(position) => return Some(position),
            Err(failure) => failure,
        };
        process.miss(name, user?, searched, failure);
        None
    }

    /// `own` are the directories that are tried ahead of the system's.
    fn find(
        &self,
        process: &mut Process,
        name: &BStr,
        user: Option<usize>,
        own: &[PathBuf],
    ) -> Result<usize, LoadFailure> {
        if let Some(&position) = process.by_name.get(name) {
            return Ok(position);
        }
        let (file, machine) = (as_path(name), process.machine);
        let mut found = None;
        if name.contains(&b'/') {
            let origin = user.map_or(Path::new("."), |user| &process.binaries[user].origin);
            let paths = expand_directory(path_bytes(&self.loader_env.rooted(file)), origin, machine);
            found = self.first_of(process, paths, user)?;
        } else {
            if let Some(interpreter) = process.interpreter.as_ref().filter(|path| path.ends_with(file)) {
                found = self.first_of(process, vec![self.loader_env.rooted(interpreter)], user)?;
            }
            let (mut directories, mut last_resorts) = (own.iter(), Vec::new());
            while let (None, Some(directory)) = (found, directories.next()) {
                let (before, after) = self.subdirectories(process, directory);
                process.paths_tried += capabilities::LEVELS.len();
                found = self.first_of(process, before.iter().chain([directory]).map(|each| each.join(file)), user)?;
                last_resorts.extend(after);
            }
            if found.is_none() {
                let fallback = self.loader_env.fallback.iter().map(|directory| directory.join(file));
                let paths = fallback.chain(self.system_paths(process, name, user));
                found = self.first_of(process, paths.chain(last_resorts.iter().map(|each| each.join(file))), user)?;
            }
        }
        let position = found.ok_or(LoadFailure::NotFound)?;
        process.by_name.insert(name.to_owned(), position);
        Ok(position)
    }

    fn first_of(
        &self,
        process: &mut Process,
        paths: impl IntoIterator<Item = PathBuf>,
        user: Option<usize>,
    ) -> Result<Option<usize>, LoadFailure> {
        for path in paths {
            process.paths_tried += 1;
            if let Some(unit) = self.open(&path, process.machine).map_err(LoadFailure::Unusable)? {
                return self.add(process, unit, user).map(Some).map_err(LoadFailure::Unusable);
            }
        }
        Ok(None)
    }

    fn subdirectories(&self, process: &mut Process, directory: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
        if let Some(known) = process.subdirectories.get(directory) {
            return known.clone();
        }
        let (mut before, after) = capabilities::levels(self.files, directory);
        let legacy = capabilities::legacy(self.files, directory, process.machine);
        if !legacy.is_empty() && self.interpreter_of(process).is_some_and(|loader| capabilities::tries_legacy(&loader))
        {
            before.extend(legacy);
        }
        process.subdirectories.entry(directory.to_owned()).or_insert((before, after)).clone()
    }

    /// Gives the paths in the loader's cache, and then those in its own directories.
    fn system_paths(&self, process: &Process, name: &BStr, user: Option<usize>) -> Vec<PathBuf> {
        let (user, file) = (user.map(|user| &process.binaries[user]), as_path(name));
        let may_use_system = !user.is_some_and(|user| user.skips_system_directories);
        let system = directories::system(process.machine);
        let is_allowed = |path: &PathBuf| may_use_system || !system.iter().any(|directory| path.starts_with(directory));
        let cached = self.cache.paths(name).iter().map(|path| as_path(path).to_owned());
        let paths = cached.chain(system.iter().map(|directory| directory.join(file))).filter(is_allowed);
        paths.map(|path| self.loader_env.rooted(&path)).collect()
    }

    /// The loader passes over a file that is absent or for another processor, and stops at any other fault.
    fn open(&self, path: &Path, machine: Machine) -> Result<Option<Unit>, InputError> {
        let location = Location::file(path.strip_prefix(".").unwrap_or(path));
        let bytes = match self.files.read(&self.loader_env.follow(self.files, path)) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied
                ) =>
            {
                return Ok(None);
            }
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

    /// Returns the binary's position. A file is loaded once, under however many names.
    fn add(&self, process: &mut Process, unit: Unit, loaded_by: Option<usize>) -> Result<usize, InputError> {
        let location = &unit.location;
        let real_path = self.files.real_path(&self.loader_env.follow(self.files, &location.file)).at(location)?;
        if let Some(&position) = process.by_real_path.get(&real_path) {
            return Ok(position);
        }
        let position = process.binaries.len();
        let dynamic = unit.dynamic()?;
        if loaded_by.is_some() && dynamic.is_marked_as_program() {
            let cause = if process.is_running() { InputCause::DlopenOfProgram } else { InputCause::ProgramAsLibrary };
            return Err(cause).at(location);
        }
        if process.is_running() && dynamic.refuses_dlopen() {
            return Err(InputCause::NoDlopen).at(location);
        }
        // The kernel resolves links to a program; a library's origin is the path that led to it.
        let is_program = unit.role == Role::Program;
        let mut origin = directory_of(&location.file);
        if is_program && self.files.real_path(origin).at(location)? != directory_of(&real_path) {
            origin = directory_of(&real_path);
        }
        if is_program && position == 0 {
            process.interpreter = dynamic.interpreter().at(location)?.map(|path| as_path(path).to_owned());
        }
        let expand = |list: &BStr| self.directories(list, origin, process.machine);
        let runpath = dynamic.runpath().at(location)?.map(expand);
        let rpath = dynamic.rpath().at(location)?.filter(|_| runpath.is_none()).map(expand).unwrap_or_default();
        let needed = dynamic.needed().at(location)?.into_iter().map(BStr::to_owned).collect();
        let auxiliaries = dynamic.auxiliaries().at(location)?.into_iter().map(BStr::to_owned).collect();
        if let Some(soname) = dynamic.soname().at(location)? {
            process.by_name.entry(soname.to_owned()).or_insert(position);
        }
        let (origin, skips_system_directories) = (origin.to_owned(), dynamic.skips_system_directories());
        process.by_real_path.insert(real_path.clone(), position);
        process.binaries.push(Binary {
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
        });
        Ok(position)
    }

    fn directories(&self, list: &[u8], origin: &Path, machine: Machine) -> Vec<PathBuf> {
        let elements = list.split_str(":").filter(|_| !list.is_empty());
        elements
            .flat_map(|element| {
                expand_directory(path_bytes(&self.loader_env.rooted(as_path(element))), origin, machine)
            })
            .map(|directory| directories::tidy(self.files, directory))
            .collect()
    }
}

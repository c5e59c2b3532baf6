//! The load of a binary that the user has named, which can be repeated to try a fix.
//!
//! A Python extension is loaded as the interpreter imports it: with `dlopen`, after the libraries of the packages that it
//! needs.

use std::path::{Path, PathBuf};

use hashbrown::HashSet;
use nvar_formats::{IndexMap, IndexSet};
use nvar_input::known_libraries::{Family, KnownLibrary, is_nvidia_library, is_other_vendors_library, library_stem};
use nvar_input::supplied::SPLIT_LIBRARIES;
use nvar_input::{InputError, System, Unit, as_path};
use nvar_link::{LaunchSimulator, LoadFailure, Loader, LoaderEnv, Plugin, Process};

use super::python::{Environment, is_for_python, is_of_python};
use super::{Sides, resolve_together};
use crate::file_name;
use crate::outcome::Outcome;
use crate::search::{Nearby, stems_of_symbols};

/// Each round finds the packages for one more layer of missing libraries.
const MAX_ROUNDS: usize = 8;
/// The variables that name an installation of CUDA or ROCm, which the loader does not read.
const TOOLKIT_VARIABLES: [&str; 4] = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "ROCM_PATH"];

/// A binary, with all that is loaded before and after it.
#[derive(Clone)]
pub(crate) struct Load {
    pub(crate) binary: PathBuf,
    /// The first binary of the process. For an extension, that is the interpreter, or else libc in its place.
    root: Unit,
    plugins: Vec<Plugin>,
    pub(crate) env: LoaderEnv,
    pub(crate) host: Host,
    /// The libraries of Python packages that the extension needs an earlier import to load.
    pub(crate) loaded_first: Vec<PathBuf>,
}

/// What loads a binary.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Host {
    Itself,
    Interpreter,
    /// An interpreter that nvar did not find, and that is taken to define all of Python's symbols.
    AnyInterpreter,
}

impl Load {
    pub(super) fn of(
        system: &dyn System,
        unit: &Unit,
        plugins: &[Plugin],
        env: &LoaderEnv,
    ) -> Result<Self, InputError> {
        let (binary, root, plugins, env) = (unit.location.file.clone(), unit.clone(), plugins.to_vec(), env.clone());
        let alone = Self { binary, root, plugins, env, host: Host::Itself, loaded_first: Vec::new() };
        if is_for_python(unit, system) { alone.into_import(system) } else { Ok(alone) }
    }

    fn into_import(mut self, system: &dyn System) -> Result<Self, InputError> {
        self.host = Host::AnyInterpreter;
        let Some(machine) = self.root.machine else { return Ok(self) };
        let (env, environment) = (self.env.clone(), Environment::of(&self.binary, system, &self.env));
        let cache = env.cache(system);
        let loader = Loader::new(system, &env, cache.as_deref());
        let read = |path: &PathBuf| Unit::of_file(path, system.read(&env.follow(system, path)).ok()?).ok();
        let interpreter = environment.interpreter.as_ref().and_then(read).filter(|own| own.machine == Some(machine));
        // Every interpreter has these libraries, and many extensions use them without linking them.
        let common = loader.load(machine, &[], &[&["libc.so.6", "libm.so.6"], &SPLIT_LIBRARIES[..]].concat())?;
        let mut common = common.binaries.into_iter().map(|binary| binary.unit);
        let Some(libc) = common.next().filter(|_| !self.process(&loader).is_ok_and(|own| own.is_for_other_libc()))
        else {
            return Ok(self);
        };
        let open = |name: &Path, is_global| Plugin { name: name.to_owned(), is_global };
        self.plugins.insert(0, open(&self.binary, false));
        let mut start = 0;
        if let Some(interpreter) = interpreter {
            (self.root, self.host) = (interpreter, Host::Interpreter);
        } else {
            let others = Vec::from_iter(common.map(|unit| open(&unit.location.file, true)));
            (self.root, start) = (libc, others.len());
            self.plugins.splice(..0, others);
        }

        // The libraries of earlier imports, in order. One that is needed again must come before its user, and moves.
        let (own_package, mut imported) = (environment.package_of(&self.binary), HashSet::new());
        let (mut earlier, later) = (IndexMap::default(), self.plugins.split_off(start));
        for round in 0.. {
            self.plugins.truncate(start);
            self.plugins.extend(
                earlier.iter().map(|(path, &is_global): (&PathBuf, _)| open(path, is_global)).chain(later.clone()),
            );
            let process = self.process(&loader)?;
            let packages = process.binaries.iter().filter_map(|each| environment.package_of(&each.unit.location.file));
            let globals = packages
                .filter(|package| imported.insert(package.clone()))
                .flat_map(|new| environment.opened_globally_by(&new));
            let missing = process.missing.values().filter(|missing| matches!(missing.failure, LoadFailure::NotFound));
            let providers =
                missing.filter_map(|missing| environment.provider_of(missing.name.as_ref(), own_package.as_deref()));
            let mut first = IndexMap::from_iter(globals.map(|path| (path, true)));
            for path in providers {
                first.entry(path.clone()).or_insert(earlier.get(path) == Some(&true));
            }
            first.retain(|path, _| read(path).is_some_and(|unit| unit.machine == Some(machine)));
            if first.is_empty() || round == MAX_ROUNDS {
                break;
            }
            earlier.retain(|path, _| !first.contains_key(path));
            earlier = first.into_iter().chain(earlier).collect();
        }
        self.loaded_first = earlier.into_keys().collect();
        if !self.is_module(system) {
            self.add_hosts(&environment, system, self.plugins.len() - later.len())?;
        }
        Ok(self)
    }

    /// Opens the libraries of its own package that define a plugin's symbols, at `position` among the plugins.
    fn add_hosts(&mut self, environment: &Environment, system: &dyn System, position: usize) -> Result<(), InputError> {
        let Outcome { host, .. } = self.resolve(system, Sides::HOST, None)?;
        let own = host.iter().filter(|undef| {
            undef.referenced_by.iter().any(|user| file_name(&user.location.file) == file_name(&self.binary))
        });
        let hosts = environment.opened_before(&self.binary, &Vec::from_iter(own.map(|undef| &undef.symbol)));
        self.plugins
            .splice(position..position, hosts.iter().map(|path| Plugin { name: path.clone(), is_global: true }));
        self.loaded_first.extend(hosts);
        Ok(())
    }

    pub(crate) fn with_env(&self, env: LoaderEnv) -> Self {
        Self { env, ..self.clone() }
    }

    fn process(&self, loader: &Loader) -> Result<Process, InputError> {
        let machine = self.root.dynamic()?.machine();
        let mut process = loader.load(machine, &[&self.root], &[])?;
        self.plugins.iter().try_for_each(|plugin| loader.open_plugin(&mut process, plugin))?;
        Ok(process)
    }

    /// Returns what the load leaves unresolved.
    pub(crate) fn resolve(
        &self,
        system: &dyn System,
        sides: Sides,
        launcher: Option<&LaunchSimulator>,
    ) -> Result<Outcome, InputError> {
        let cache = self.env.cache(system);
        let loader = Loader::new(system, &self.env, cache.as_deref());
        let mut outcome =
            resolve_together(&loader, &[&self.root], &self.plugins, IndexMap::default(), sides, launcher)?;
        if self.host == Host::AnyInterpreter {
            outcome.host.retain(|undef| !is_of_python(undef.symbol.as_bytes()));
            // An interpreter that was built as a shared library has loaded it.
            let is_python =
                |name: &[u8]| KnownLibrary::of_file(as_path(name)).is_some_and(|own| own.family == Family::Python);
            outcome.libraries.retain(|library| !(is_python(&library.name) && self.is_module(system)));
        }
        Ok(outcome)
    }

    /// Whether the binary has the entry point of a Python module.
    fn is_module(&self, system: &dyn System) -> bool {
        let entry = format!("PyInit_{}", file_name(&self.binary).split('.').next().unwrap_or_default());
        let unit = system.read(&self.binary).ok().and_then(|bytes| Unit::of_file(&self.binary, bytes).ok());
        unit.is_some_and(|unit| {
            unit.dynamic().is_ok_and(|own| own.exports(entry.as_bytes()).is_ok_and(|all| !all.is_empty()))
        })
    }

    /// Like `resolve`, but for a load that fails it also finds why each library was taken, and what lies nearby.
    pub(super) fn diagnose(
        self,
        system: &dyn System,
        sides: Sides,
        launcher: Option<&LaunchSimulator>,
    ) -> Result<Outcome, InputError> {
        let mut outcome = self.resolve(system, sides, launcher)?;
        if !(outcome.host.is_empty() && outcome.versions.is_empty() && outcome.libraries.is_empty()) {
            let cache = self.env.cache(system);
            let loader = Loader::new(system, &self.env, cache.as_deref());
            let references = outcome.host.iter().flat_map(|undef| &undef.referenced_by);
            let users = references.map(|user| user.location.file.as_path());
            let users: IndexSet<_> =
                users.chain(outcome.versions.iter().map(|each| each.needed_by.as_path())).collect();
            if !users.is_empty() {
                outcome.loaded = loader.loaded_libraries(&self.process(&loader)?, &users);
            }
            outcome.nearby = self.nearby(&outcome, &loader, system);
        }
        Ok(Outcome { load: Some(self), ..outcome })
    }

    fn nearby(&self, outcome: &Outcome, loader: &Loader, system: &dyn System) -> Nearby {
        let names = || outcome.libraries.iter().map(|library| as_path(&library.name));
        let mut stems = HashSet::from_iter(names().map(|name| library_stem(name).to_owned()));
        let steps = outcome.libraries.iter().flat_map(|library| &library.searched);
        let mut directories = IndexSet::from_iter(steps.flat_map(|step| step.directories.iter().cloned()));
        directories.extend(outcome.machine.iter().flat_map(|&machine| loader.system_directories(machine)));
        if names().any(|name| is_nvidia_library(name) || is_other_vendors_library(name)) {
            let toolkits = TOOLKIT_VARIABLES.into_iter().filter_map(|name| system.variable(name));
            directories.extend(toolkits.map(|root| Path::new(&root).join("lib")));
        }
        let mut nearby = Nearby::versions_of(&stems, &Vec::from_iter(directories), system);
        nearby.files.extend(outcome.loaded.iter().flat_map(|library| &library.copies).cloned());
        if self.host != Host::Itself {
            stems.extend(stems_of_symbols(&outcome.host));
            stems.extend(outcome.loaded.iter().map(|library| library_stem(&library.file).to_owned()));
            // A framework has several libraries, and an extension may lack any of them.
            let owners =
                HashSet::<_>::from_iter(outcome.host.iter().filter_map(|undef| KnownLibrary::of_symbol(&undef.symbol)));
            let is_wanted = |path: &&PathBuf| {
                stems.contains(library_stem(path))
                    || KnownLibrary::of_file(path).is_some_and(|own| owners.contains(own))
            };
            nearby
                .files
                .extend(Environment::of(&self.binary, system, &self.env).libraries().iter().filter(is_wanted).cloned());
        }
        nearby
    }
}

//! Finds what a set of files leaves undefined, on the host and on the device, without a link command.
//!
//! The simulators predict what one tool does with one command, where link order and archive extraction matter. This
//! module instead answers what is undefined in any order: every member of every archive counts, and any input may
//! define a symbol.
//!
//! 1. Read the inputs, and load the binaries among them with their libraries and plugins, as the dynamic loader would.
//!    `load` and `python` add what a Python process has loaded before an extension.
//! 2. Resolve the host symbols and their versions.
//! 3. For a load, simulate the registration and the launch of the kernels.
//! 4. Resolve the device symbols of the modules that still await a device link, target by target (`device`).
//!
//! `dependencies` repeats the last step with a search, to build the graph of the libraries' device code.

mod dependencies;
mod device;
mod gcc_offload;
mod load;
mod python;

use std::path::{Path, PathBuf};

use hashbrown::HashSet;
use nvar_formats::OffloadKind;
use nvar_formats::cuda::{self, ModuleId};
use nvar_formats::elf::Elf;
use nvar_formats::{IndexMap, Machine};
use nvar_gpu::{InputModule, has_hidden_module};
use nvar_input::supplied::{IMPLICIT_LIBRARIES, SPLIT_LIBRARIES};
use nvar_input::{
    AtLocation, FileSystem, InputError, Location, System, Unit, Unknown, is_foreign_elf, try_map_in_order,
};
use nvar_link::{
    Binary, LaunchSimulator, LoadFailure, Loader, LoaderEnv, Plugin, Process, Scope, launch, missing_versions,
    undefined_host_symbols,
};

pub use self::dependencies::{Dependencies, Dependency, Library, PLAIN_LAYERS, dependencies, further_libraries};
use self::device::add_undefined;
pub(crate) use self::load::{Host, Load};
use crate::outcome::{Outcome, Stage};

/// Whether to resolve host symbols, device symbols, or both.
#[derive(Clone, Copy)]
pub struct Sides {
    pub host: bool,
    pub device: bool,
}

impl Sides {
    pub(crate) const HOST: Self = Self { host: true, device: false };
}

/// Finds what `inputs` leave undefined. Programs and shared libraries are each loaded alone, as by `ldd -r`. If any
/// input is an object or an archive, all inputs count as one link.
pub fn resolve(
    files: &dyn System,
    inputs: &[PathBuf],
    plugins: &[Plugin],
    loader_env: &LoaderEnv,
    sides: Sides,
) -> Result<Vec<Outcome>, InputError> {
    let mut distinct = IndexMap::default();
    for path in inputs {
        distinct
            .entry(files.real_path(&loader_env.follow(files, path)).at(&Location::file(path))?)
            .or_insert(path.clone());
    }
    let paths: Vec<_> = distinct.values().collect();
    let contents = try_map_in_order(&paths, |path| {
        Unit::all_in(files, path, files.read(&loader_env.follow(files, path)).at(&Location::file(path))?)
    })?;
    let units: Vec<&Unit> = contents.iter().flatten().collect();

    if units.iter().all(|unit| unit.role.is_linked()) {
        try_map_in_order(&units, |unit| Load::of(files, unit, plugins, loader_env)?.diagnose(files, sides, None))
    } else if let Some(plugin) = plugins.first() {
        Err("a plugin can be loaded only by a program or a shared library, and the inputs include an object or an \
             archive")
        .at(&Location::file(&plugin.name))
    } else {
        let cache = loader_env.cache(files);
        let loader = Loader::new(files, loader_env, cache.as_deref());
        Ok(vec![resolve_together(&loader, &units, &[], distinct.clone(), sides, None)?])
    }
}

/// Loads a binary that the user has named, then the plugins in order, and runs their constructors.
pub(crate) fn load_named(
    system: &dyn System,
    binary: &Path,
    plugins: &[Plugin],
    loader_env: &LoaderEnv,
    launcher: &LaunchSimulator,
) -> Result<Outcome, InputError> {
    load_with(system, binary, loader_env, launcher, |unit| {
        Load::of(system, unit, plugins, loader_env)?.diagnose(system, Sides::HOST, Some(launcher))
    })
}

/// Loads one of many binaries alone, and runs its constructors.
pub(crate) fn load(
    files: &dyn FileSystem,
    binary: &Path,
    loader_env: &LoaderEnv,
    launcher: &LaunchSimulator,
) -> Result<Outcome, InputError> {
    load_with(files, binary, loader_env, launcher, |unit| {
        let cache = loader_env.cache(files);
        let loader = Loader::new(files, loader_env, cache.as_deref());
        resolve_together(&loader, &[unit], &[], IndexMap::default(), Sides::HOST, Some(launcher))
    })
}

/// Calls `load` for a program or a shared library. A HIP code object, or an object with HIP code, is only checked against
/// the GPUs.
fn load_with(
    files: &dyn FileSystem,
    binary: &Path,
    loader_env: &LoaderEnv,
    launcher: &LaunchSimulator,
    load: impl FnOnce(&Unit) -> Result<Outcome, InputError>,
) -> Result<Outcome, InputError> {
    let location = Location::file(binary);
    let bytes = files.read(&loader_env.follow(files, binary)).at(&location)?;
    if let Some(launch) = nvar_gpu::launch_of_device_code(&location, &bytes, &launcher.hardware)? {
        return Ok(Outcome::of_launch(launch));
    }
    if is_foreign_elf(&bytes) {
        let unknowns = vec![Unknown::ForeignBinary(location)];
        return Ok(Outcome { unknowns, ..Outcome::new(Stage::Load, None, IndexMap::default()) });
    }
    let units = Unit::all_in(files, binary, bytes)?;
    let unit = units.first().filter(|unit| unit.role.is_linked());
    let unit = unit
        .ok_or("not a program or a shared library; `nvar why-undefined` takes objects and archives")
        .at(&location)?;
    load(unit)
}

/// Loads the plugins into a program without GPU code, using the C library as that program. Returns `None` if there is
/// no plugin or no C library.
pub fn load_plugins(
    files: &dyn FileSystem,
    plugins: &[Plugin],
    loader_env: &LoaderEnv,
) -> Result<Option<Outcome>, InputError> {
    let Some(first) = plugins.first().map(|first| Location::file(&first.name)) else { return Ok(None) };
    let machine = Elf::machine_of(&files.read(&first.file).at(&first)?).at(&first)?;
    let cache = loader_env.cache(files);
    let loader = Loader::new(files, loader_env, cache.as_deref());
    let process = loader.load(machine, &[], &["libc.so.6"])?;
    let open = |root: &Binary| {
        resolve_together(
            &loader,
            &[&root.unit],
            plugins,
            IndexMap::default(),
            Sides::HOST,
            Some(&LaunchSimulator::default()),
        )
    };
    process.binaries.first().map(open).transpose()
}

/// Resolves `units` as one link or one process. `files` holds the inputs that are known already.
fn resolve_together(
    loader: &Loader,
    units: &[&Unit],
    plugins: &[Plugin],
    files: IndexMap<PathBuf, PathBuf>,
    sides: Sides,
    launcher: Option<&LaunchSimulator>,
) -> Result<Outcome, InputError> {
    let (binaries, objects): (Vec<&Unit>, Vec<&Unit>) = units.iter().partition(|unit| unit.role.is_linked());
    let stage = if objects.is_empty() { Stage::Load } else { Stage::HostLink };
    let mut outcome = Outcome::new(stage, common_machine(units)?, files);
    let mut loaded = Vec::new();
    if let Some(machine) = outcome.machine {
        let mut process = loader.load(machine, &binaries, &[])?;
        plugins.iter().try_for_each(|plugin| loader.open_plugin(&mut process, plugin))?;
        let scope = Scope::new(&process)?;
        resolve_host(loader, machine, &objects, &process, &scope, &mut outcome)?;
        let lacks_module = outcome.host.iter().any(|undefined| undefined.symbol.as_module_symbol().is_some());
        let is_for_other_libc = process.is_for_other_libc();
        match launcher {
            Some(_) if process.has_all_modules() && !lacks_module => {
                outcome.launch = launch::simulate(&scope, None, launcher)?
            }
            Some(launcher) if !launcher.hardware.all_gpus().is_empty() => {
                outcome.launch = launch::without_device_links(&scope, launcher);
                let has_links =
                    |unit: &Unit| unit.elf().is_ok_and(|elf| elf.is_some_and(|elf| cuda::has_modules(&elf)));
                // A missing library may have GPU code of its own.
                if !process.has_all_modules() || scope.tables.iter().flat_map(|(unit, _)| unit.parts()).any(has_links) {
                    outcome.unknowns.push(Unknown::LaunchAfterFailedLoad);
                }
            }
            _ => {}
        }
        loader.add_refusals(&mut process)?;
        outcome.with_executable_stack = process.opened_with_executable_stack()?;
        if is_for_other_libc {
            process.missing.retain(|_, library| matches!(library.failure, LoadFailure::NoInterpreter));
            outcome.host.retain(|undefined| undefined.symbol.is_of_registration());
            outcome.versions.clear();
            outcome.unknowns.extend(binaries.first().map(|first| Unknown::OtherLoader(first.location.clone())));
        }
        if loader.has_system_of(machine) {
            outcome.libraries.extend(process.missing.into_values());
        }
        for binary in process.binaries {
            outcome.files.entry(binary.real_path).or_insert(binary.unit.location.file.clone());
            loaded.push(binary.unit);
        }
    }
    let unlinked: HashSet<_> =
        outcome.host.iter().filter_map(|undefined| undefined.symbol.as_module_symbol()?.registered()).collect();
    if sides.device {
        gcc_offload::add_undefined(&objects, &loaded, &mut outcome)?;
    }
    if !sides.host {
        outcome.host.clear();
        outcome.libraries.clear();
        outcome.versions.clear();
        outcome.unknowns.clear();
    }
    if sides.device {
        resolve_device(&objects, &loaded, &unlinked, &mut outcome)?;
        // The host's libraries show which of OpenMP's undefined symbols are library functions.
        if let Some(machine) = outcome.machine
            && outcome.device.iter().any(|undefined| outcome.offload_kind(undefined) == Some(OffloadKind::OpenMp))
        {
            let implicit = loader.load(machine, &[], &IMPLICIT_LIBRARIES)?.binaries;
            outcome.nearby.files.extend(implicit.into_iter().map(|binary| binary.unit.location.file));
        }
    }
    Ok(outcome)
}

fn common_machine(units: &[&Unit]) -> Result<Option<Machine>, InputError> {
    let mut machines = units.iter().filter_map(|unit| Some((unit.machine?, &unit.location)));
    let Some((machine, first)) = machines.next() else { return Ok(None) };
    match machines.find(|&(other, _)| other != machine) {
        Some((other, location)) => {
            Err(format!("code for {other} cannot be linked with {first}, which is for {machine}")).at(location)
        }
        None => Ok(Some(machine)),
    }
}

/// Adds the undefined host symbols and the missing symbol versions to `outcome`.
fn resolve_host(
    loader: &Loader,
    machine: Machine,
    objects: &[&Unit],
    process: &Process,
    scope: &Scope,
    outcome: &mut Outcome,
) -> Result<(), InputError> {
    let implicit_names = if objects.is_empty() { Vec::new() } else { [IMPLICIT_LIBRARIES, SPLIT_LIBRARIES].concat() };
    let implicit = loader.load(machine, &[], &implicit_names)?;

    outcome.host = undefined_host_symbols(objects, scope, &Scope::new(&implicit)?)?;
    if !outcome.host.is_empty() {
        let hidden = objects.iter().filter(|object| has_hidden_module(&object.bytes));
        outcome.hidden_by_lto = hidden.map(|object| object.location.clone()).collect();
    }
    outcome.versions = missing_versions(scope, || loader.asserts_versions(machine))?;

    // Without the system libraries, only the registration symbols can be checked, since those never define one.
    let lacks_implicit = !objects.is_empty() && !IMPLICIT_LIBRARIES.iter().all(|name| implicit.has(name));
    let lacks_needed = !process.missing.is_empty() && !loader.has_system_of(machine);
    if lacks_implicit || lacks_needed {
        let count = outcome.host.len();
        outcome.host.retain(|undefined| !lacks_needed && undefined.symbol.is_of_registration());
        if lacks_needed || outcome.host.len() < count {
            outcome.unknowns.push(Unknown::SystemLibraries(machine));
        }
    }
    Ok(())
}

/// Adds the undefined device symbols to `outcome`. Modules that a device link covers were resolved by that link.
fn resolve_device(
    objects: &[&Unit],
    loaded: &[Unit],
    unlinked: &HashSet<ModuleId>,
    outcome: &mut Outcome,
) -> Result<(), InputError> {
    let mut covered = HashSet::new();
    let mut modules = Vec::new();
    for &object in objects {
        covered.extend(object.elf()?.iter().flat_map(cuda::linked_module_ids));
        let (own, unread) = InputModule::all_of(object)?;
        modules.extend(own);
        let passed_through = |label| Unknown::UnreadCode(object.location.clone(), label);
        outcome.unknowns.extend(unread.into_iter().map(passed_through));
    }
    if !unlinked.is_empty() {
        for binary in loaded {
            modules.extend(InputModule::all_of(binary)?.0);
        }
    }
    outcome
        .offload_kinds
        .extend(modules.iter().filter_map(|module| Some((module.unit.location.clone(), module.offload_kind()?))));
    let awaits_link = |module: &InputModule| match &module.id {
        Some(id) if module.unit.role.is_linked() => unlinked.contains(id),
        Some(id) => !covered.contains(id),
        None => !module.unit.role.is_linked(),
    };
    add_undefined(&modules, awaits_link, unlinked, outcome)
}

//! Resolves a set of input files, on the host and on the device.

mod chain;
mod dependencies;
mod device;
mod graph;

use nvar_input::Unknown;
use nvar_link::LaunchSimulator;
use std::path::{Path, PathBuf};

use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::Machine;
use nvar_formats::cuda::{self, ModuleId};
use nvar_formats::elf::Elf;

pub use self::chain::{PLAIN_LAYERS, further_libraries};
pub use self::dependencies::{Dependencies, Dependency, Library, dependencies};
use self::device::add_undefined;
use crate::outcome::{Outcome, Stage};
use nvar_gpu::SkippedModule;
use nvar_gpu::{InputModule, has_hidden_module};
use nvar_input::supplied::{IMPLICIT_LIBRARIES, SPLIT_LIBRARIES};
use nvar_input::{AtLocation, FileSystem, InputError, Location, try_map_in_order};
use nvar_input::{Unit, is_foreign_elf};
use nvar_link::LoadFailure;
use nvar_link::{Binary, Loader, Process, Scope, missing_versions, undefined_host_symbols};
use nvar_link::{LoaderEnv, Plugin, launch};

/// Which kinds of symbol are wanted.
#[derive(Clone, Copy)]
pub struct Sides {
    pub host: bool,
    pub device: bool,
}

/// Programs and shared libraries are each loaded alone, as by `ldd -r`. With any object or archive
/// among them, all inputs are one link.
pub fn resolve(
    files: &dyn FileSystem,
    inputs: &[PathBuf],
    plugins: &[Plugin],
    loader_env: &LoaderEnv,
    sides: Sides,
) -> Result<Vec<Outcome>, InputError> {
    let mut distinct = IndexMap::new();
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

    let cache = loader_env.cache(files);
    let loader = Loader::new(files, loader_env, cache.as_deref());
    if units.iter().all(|unit| unit.role.is_linked()) {
        try_map_in_order(&units, |unit| resolve_together(&loader, &[unit], plugins, IndexMap::new(), sides, None))
    } else if let Some(plugin) = plugins.first() {
        Err("only a program or a shared library can open it, and not an object or an archive")
            .at(&Location::file(&plugin.name))
    } else {
        Ok(vec![resolve_together(&loader, &units, &[], distinct.clone(), sides, None)?])
    }
}

/// Loads a program or a shared library, then the plugins in their order, and runs their constructors. HIP
/// code that is a file of its own, or in an object, is only matched with the GPUs.
pub fn load(
    files: &dyn FileSystem,
    binary: &Path,
    plugins: &[Plugin],
    loader_env: &LoaderEnv,
    launcher: &LaunchSimulator,
) -> Result<Outcome, InputError> {
    let location = Location::file(binary);
    let bytes = files.read(&loader_env.follow(files, binary)).at(&location)?;
    if let Some(launch) = nvar_gpu::of_device_code(&location, &bytes, &launcher.hardware)? {
        return Ok(Outcome::of_launch(launch));
    }
    if is_foreign_elf(&bytes) {
        let unknowns = vec![Unknown::ForeignBinary(location)];
        return Ok(Outcome { unknowns, ..Outcome::new(Stage::Load, None, IndexMap::new()) });
    }
    let units = Unit::all_in(files, binary, bytes)?;
    let unit = units.first().filter(|unit| unit.role.is_linked());
    let unit = unit
        .ok_or("not a program or a shared library; `nvar why-undefined` takes objects and archives")
        .at(&location)?;
    let cache = loader_env.cache(files);
    let sides = Sides { host: true, device: false };
    resolve_together(
        &Loader::new(files, loader_env, cache.as_deref()),
        &[unit],
        plugins,
        IndexMap::new(),
        sides,
        Some(launcher),
    )
}

/// Opens the plugins in a program that has no GPU code, for which the C library stands. `None` without that library.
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
    let sides = Sides { host: true, device: false };
    let open = |root: &Binary| {
        resolve_together(&loader, &[&root.unit], plugins, IndexMap::new(), sides, Some(&LaunchSimulator::default()))
    };
    process.binaries.first().map(open).transpose()
}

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
        let lacks_module = outcome.host.iter().any(|need| need.symbol.as_module_symbol().is_some());
        let is_for_other_libc = process.is_for_other_libc();
        match launcher {
            Some(_) if process.has_all_modules() && !lacks_module => {
                outcome.launch = launch::simulate(&scope, None, launcher)?
            }
            Some(launcher) if !launcher.hardware.all_gpus().is_empty() => {
                outcome.launch = launch::without_device_links(&scope, launcher);
                let has_links =
                    |unit: &Unit| unit.elf().is_ok_and(|elf| elf.is_some_and(|elf| cuda::has_modules(&elf)));
                if !lacks_module && scope.tables.iter().flat_map(|(unit, _)| unit.parts()).any(has_links) {
                    outcome.unknowns.push(Unknown::LaunchAfterFailedLoad);
                }
            }
            _ => {}
        }
        loader.add_refusals(&mut process)?;
        if is_for_other_libc {
            process.missing.retain(|_, library| matches!(library.failure, LoadFailure::NoInterpreter));
            outcome.host.retain(|need| need.symbol.is_of_registration());
            outcome.versions.clear();
            outcome.unknowns.extend(binaries.first().map(|first| Unknown::OtherLoader(first.location.clone())));
        }
        outcome.libraries.extend(process.missing.into_values().filter(|_| loader.has_system_of(machine)));
        for binary in process.binaries {
            outcome.files.entry(binary.real_path).or_insert(binary.unit.location.file.clone());
            loaded.push(binary.unit);
        }
    }
    let unlinked: HashSet<_> =
        outcome.host.iter().filter_map(|need| need.symbol.as_module_symbol()?.registered()).collect();
    if !sides.host {
        outcome.host.clear();
        outcome.libraries.clear();
        outcome.versions.clear();
        outcome.unknowns.clear();
    }
    if sides.device {
        resolve_device(&objects, &loaded, &unlinked, &mut outcome)?;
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
    let hidden = objects.iter().filter(|object| !outcome.host.is_empty() && has_hidden_module(&object.bytes));
    outcome.hidden_by_lto = hidden.map(|object| object.location.clone()).collect();
    outcome.versions = missing_versions(scope, || loader.asserts_versions(machine))?;

    // Without the system's libraries, only the symbols that they cannot hold can be judged.
    let lacks_implicit = !objects.is_empty() && !IMPLICIT_LIBRARIES.iter().all(|name| implicit.has(name));
    let lacks_needed = !process.missing.is_empty() && !loader.has_system_of(machine);
    if lacks_implicit || lacks_needed {
        let count = outcome.host.len();
        outcome.host.retain(|need| !lacks_needed && need.symbol.is_of_registration());
        if lacks_needed || outcome.host.len() < count {
            outcome.unknowns.push(Unknown::SystemLibraries(machine));
        }
    }
    Ok(())
}

/// A module that a device link covers has had its references resolved there.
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
    for binary in loaded.iter().filter(|_| !unlinked.is_empty()) {
        modules.extend(InputModule::all_of(binary)?.0);
    }
    outcome.has_offloaded_cuda = modules.iter().any(|module| module.skipped == Some(SkippedModule::Offloaded));
    let awaits_link = |module: &InputModule| match &module.id {
        Some(id) if module.unit.role.is_linked() => unlinked.contains(id),
        Some(id) => !covered.contains(id),
        None => !module.unit.role.is_linked(),
    };
    add_undefined(&modules, awaits_link, unlinked, outcome)
}

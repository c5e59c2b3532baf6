//! Resolves a set of input files, on the host and on the device.

mod chain;
mod dependencies;
mod device;
mod graph;

use std::path::{Path, PathBuf};

use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::Machine;
use nvar_formats::cuda::{self, ModuleId};
use nvar_formats::elf::Elf;

pub use self::chain::{PLAIN_LAYERS, further_libraries};
pub use self::dependencies::{Dependencies, Dependency, Library, dependencies};
use self::device::add_undefined;
use crate::LoadFailure;
use crate::files::{Unit, is_foreign_elf};
use crate::gpu::{Module, has_hidden_module};
use crate::loader::{Binary, Loader, Process, Scope, missing_versions, undefined_host_symbols};
use crate::symbols::supplied::{IMPLICIT_LIBRARIES, SPLIT_LIBRARIES};
use crate::{
    AtPlace, BlindSpot, FileSystem, Hardware, InputError, Outcome, Place, Plugin, Site, Stage, Unseen, launch,
    try_map_in_order,
};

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
    site: &Site,
    sides: Sides,
) -> Result<Vec<Outcome>, InputError> {
    let mut distinct = IndexMap::new();
    for path in inputs {
        distinct.entry(files.real_path(&site.follow(files, path)).at(&Place::file(path))?).or_insert(path.clone());
    }
    let paths: Vec<_> = distinct.values().collect();
    let contents = try_map_in_order(&paths, |path| {
        Unit::all_in(files, path, files.read(&site.follow(files, path)).at(&Place::file(path))?)
    })?;
    let units: Vec<&Unit> = contents.iter().flatten().collect();

    let cache = site.cache(files);
    let loader = Loader::new(files, site, cache.as_deref());
    if units.iter().all(|unit| unit.role.is_linked()) {
        try_map_in_order(&units, |unit| resolve_together(&loader, &[unit], plugins, IndexMap::new(), sides, None))
    } else if let Some(plugin) = plugins.first() {
        Err("only a program or a shared library can open it, and not an object or an archive")
            .at(&Place::file(&plugin.name))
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
    site: &Site,
    hardware: &Hardware,
) -> Result<Outcome, InputError> {
    let place = Place::file(binary);
    let bytes = files.read(&site.follow(files, binary)).at(&place)?;
    if let Some(launch) = launch::of_device_code(&place, &bytes, hardware)? {
        return Ok(Outcome::of_launch(launch));
    }
    if is_foreign_elf(&bytes) {
        let blind_spots = vec![BlindSpot::ForeignBinary(place)];
        return Ok(Outcome { blind_spots, ..Outcome::new(Stage::Load, None, IndexMap::new()) });
    }
    let units = Unit::all_in(files, binary, bytes)?;
    let unit = units.first().filter(|unit| unit.role.is_linked());
    let unit =
        unit.ok_or("not a program or a shared library; `nvar why-undefined` takes objects and archives").at(&place)?;
    let cache = site.cache(files);
    let sides = Sides { host: true, device: false };
    resolve_together(
        &Loader::new(files, site, cache.as_deref()),
        &[unit],
        plugins,
        IndexMap::new(),
        sides,
        Some(hardware),
    )
}

/// Opens the plugins in a program that has no GPU code, for which the C library stands. `None` without that library.
pub fn load_plugins(files: &dyn FileSystem, plugins: &[Plugin], site: &Site) -> Result<Option<Outcome>, InputError> {
    let Some(first) = plugins.first().map(|first| Place::file(&first.name)) else { return Ok(None) };
    let machine = Elf::machine_of(&files.read(&first.file).at(&first)?).at(&first)?;
    let cache = site.cache(files);
    let loader = Loader::new(files, site, cache.as_deref());
    let process = loader.load(machine, &[], &["libc.so.6"])?;
    let sides = Sides { host: true, device: false };
    let open = |root: &Binary| {
        resolve_together(&loader, &[&root.unit], plugins, IndexMap::new(), sides, Some(Hardware::UNKNOWN))
    };
    process.binaries.first().map(open).transpose()
}

fn resolve_together(
    loader: &Loader,
    units: &[&Unit],
    plugins: &[Plugin],
    files: IndexMap<PathBuf, PathBuf>,
    sides: Sides,
    hardware: Option<&Hardware>,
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
        match hardware {
            Some(_) if process.has_all_modules() && !lacks_module => {
                outcome.launch = launch::simulate(&scope, None, hardware)?
            }
            Some(hardware) if !hardware.all_gpus().is_empty() => {
                outcome.launch = launch::without_device_links(&scope, hardware);
                let has_links =
                    |unit: &Unit| unit.elf().is_ok_and(|elf| elf.is_some_and(|elf| cuda::has_modules(&elf)));
                if !lacks_module && scope.tables.iter().flat_map(|(unit, _)| unit.parts()).any(has_links) {
                    outcome.blind_spots.push(BlindSpot::LaunchAfterFailedLoad);
                }
            }
            _ => {}
        }
        loader.add_refusals(&mut process)?;
        if is_for_other_libc {
            process.missing.retain(|_, library| matches!(library.failure, LoadFailure::NoInterpreter));
            outcome.host.retain(|need| need.symbol.is_of_registration());
            outcome.versions.clear();
            outcome.blind_spots.extend(binaries.first().map(|first| BlindSpot::OtherLoader(first.place.clone())));
        }
        outcome.libraries.extend(process.missing.into_values().filter(|_| loader.has_system_of(machine)));
        for binary in process.binaries {
            outcome.files.entry(binary.real_path).or_insert(binary.unit.place.file.clone());
            loaded.push(binary.unit);
        }
    }
    let unlinked: HashSet<_> =
        outcome.host.iter().filter_map(|need| need.symbol.as_module_symbol()?.registered()).collect();
    if !sides.host {
        outcome.host.clear();
        outcome.libraries.clear();
        outcome.versions.clear();
        outcome.blind_spots.clear();
    }
    if sides.device {
        resolve_device(&objects, &loaded, &unlinked, &mut outcome)?;
    }
    Ok(outcome)
}

fn common_machine(units: &[&Unit]) -> Result<Option<Machine>, InputError> {
    let mut machines = units.iter().filter_map(|unit| Some((unit.machine?, &unit.place)));
    let Some((machine, first)) = machines.next() else { return Ok(None) };
    match machines.find(|&(other, _)| other != machine) {
        Some((other, place)) => {
            Err(format!("code for {other} cannot be linked with {first}, which is for {machine}")).at(place)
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
    outcome.hidden_by_lto = hidden.map(|object| object.place.clone()).collect();
    outcome.versions = missing_versions(scope, || loader.asserts_versions(machine))?;

    // Without the system's libraries, only the symbols that they cannot hold can be judged.
    let lacks_implicit = !objects.is_empty() && !IMPLICIT_LIBRARIES.iter().all(|name| implicit.has(name));
    let lacks_needed = !process.missing.is_empty() && !loader.has_system_of(machine);
    if lacks_implicit || lacks_needed {
        let count = outcome.host.len();
        outcome.host.retain(|need| !lacks_needed && need.symbol.is_of_registration());
        if lacks_needed || outcome.host.len() < count {
            outcome.blind_spots.push(BlindSpot::SystemLibraries(machine));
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
        let (own, unread) = Module::all_of(object)?;
        modules.extend(own);
        let passed_through = |label| BlindSpot::PassedThrough { place: object.place.clone(), label };
        outcome.blind_spots.extend(unread.into_iter().map(passed_through));
    }
    for binary in loaded.iter().filter(|_| !unlinked.is_empty()) {
        modules.extend(Module::all_of(binary)?.0);
    }
    outcome.has_offloaded_cuda = modules.iter().any(|module| module.unseen == Some(Unseen::Offloaded));
    let awaits_link = |module: &Module| match &module.id {
        Some(id) if module.unit.role.is_linked() => unlinked.contains(id),
        Some(id) => !covered.contains(id),
        None => !module.unit.role.is_linked(),
    };
    add_undefined(&modules, awaits_link, unlinked, outcome)
}

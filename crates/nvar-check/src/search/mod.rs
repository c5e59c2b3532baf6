//! Searches beyond the inputs of a link for the symbols, modules and libraries that they lack.
//!
//! 1. `path` lists the candidate files: those in the SCRAM areas, the `-L` directories, the inputs' own directories and
//!    the `--search` trees. `nearby` adds the other copies and versions of the libraries concerned. In a build, `shared`
//!    leaves out the files that do not concern the link.
//! 2. `scan` reads the inputs and the candidates in parallel, and keeps what concerns the undefined symbols.
//! 3. `Found` holds the results in search order. The rules and the fix search choose among them with `providers`.
//! 4. `near_misses` looks for similar names, for the host symbols that were not found.
//!
//! A file that cannot be read is listed as skipped, and does not stop the search.

mod exports;
mod near_misses;
mod nearby;
mod path;
mod scan;
mod shared;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;
use hashbrown::HashMap;
use nvar_formats::cuda::ModuleId;
use nvar_formats::{GpuCode, GpuTarget, IndexMap, IndexSet, Machine};
use nvar_gpu::SkippedModule;
use nvar_input::{FileSystem, InputError, Location, Role, Symbol, Unit, map_in_order};

pub use self::exports::Exporter;
use self::exports::Exports;
pub(crate) use self::near_misses::NearMiss;
pub(crate) use self::nearby::{Nearby, stems_of_symbols};
pub use self::path::{ReleaseArea, SearchPath};
use self::scan::Wanted;
pub use self::shared::SharedSearch;
use crate::fix::LoadFix;
use crate::outcome::Outcome;

/// Searches the inputs and then `path` for what `outcomes` leave undefined. If nothing is missing, opens no file.
pub fn search(files: &dyn FileSystem, path: &SearchPath, outcomes: &[Outcome]) -> Found {
    let mut found = Found::default();
    let outcomes: Vec<_> = outcomes.iter().filter(|outcome| outcome.is_anything_missing()).collect();
    if outcomes.is_empty() {
        return found;
    }
    let mut candidates: IndexMap<&PathBuf, &PathBuf> = IndexMap::default();
    for (real_path, path) in outcomes.iter().flat_map(|outcome| &outcome.files) {
        candidates.entry(real_path).or_insert(path);
    }
    let own_count = candidates.len();
    let mut listed = IndexSet::from_iter(path.files_for(&outcomes, files, &mut found.skipped));
    listed.extend(outcomes.iter().flat_map(|outcome| &outcome.nearby.files).cloned());
    // Dangling symbolic links are dropped here.
    let listed: Vec<_> = listed.into_iter().filter_map(|path| Some((files.real_path(&path).ok()?, path))).collect();
    for (real_path, path) in &listed {
        candidates.entry(real_path).or_insert(path);
    }

    let wanted = Wanted::of(&outcomes);
    if !wanted.is_empty() {
        let candidates = Vec::from_iter(candidates.into_iter().enumerate());
        for result in map_in_order(&candidates, |&(position, (real_path, path))| {
            wanted.scan(files, path, real_path, position < own_count)
        }) {
            match result {
                Ok(in_file) => found.add(in_file),
                Err(error) => found.skipped.push(error),
            }
        }
    }
    found.skipped = IndexSet::from_iter(found.skipped).into_iter().collect();
    found.files = listed.into_iter().map(|(_, path)| path).collect();
    found
}

/// The result of a search. Every list is in search order, with the inputs of the link itself first.
#[derive(Default)]
pub struct Found {
    /// The host definitions of each wanted symbol.
    pub host: HashMap<Symbol, Vec<HostDefinition>>,
    /// The device definitions of each wanted symbol.
    pub device: HashMap<Symbol, Vec<DeviceDefinition>>,
    /// Every device symbol, wanted or not, that is available to a link for the wanted targets.
    pub(crate) exports: Exports,
    /// For each source file, the units that contain or device-link one of its modules.
    by_source_file: HashMap<String, Vec<Arc<FileWithModules>>>,
    /// The units with a device link that are inputs, or that concern a wanted module.
    pub device_links: Vec<Arc<FileWithModules>>,
    /// Every file on the search path, under each of its names.
    pub files: Vec<PathBuf>,
    /// For host symbols that nothing defines, the nearest definition among the inputs.
    pub(crate) near_misses: HashMap<Symbol, NearMiss>,
    /// For such symbols, the one input that defines others in the same namespace.
    pub(crate) namespace_owners: HashMap<Symbol, PathBuf>,
    /// The simulated ways to make the loader take a copy of a library, for the first binary of a load and the copy's
    /// real path.
    pub(crate) load_fixes: HashMap<(PathBuf, PathBuf), Vec<LoadFix>>,
    /// What the search could not read.
    pub skipped: Vec<InputError>,
}

impl Found {
    /// Returns the units that contain or device-link any build of the source file of a wanted module.
    pub fn files_with_module(&self, id: &ModuleId) -> impl Iterator<Item = &FileWithModules> + use<'_> {
        self.by_source_file.get(&source_key(id)).into_iter().flatten().map(Arc::as_ref)
    }

    fn add(&mut self, in_file: InFile) {
        for (symbol, definition) in in_file.host {
            self.host.entry(symbol).or_default().push(definition);
        }
        for (symbol, definition) in in_file.device {
            self.device.entry(symbol).or_default().push(definition);
        }
        self.exports.exporters.extend(in_file.exporters);
        for unit in in_file.module_units.into_iter().map(Arc::new) {
            for source in unit.modules.iter().chain(&unit.linked).map(source_key).collect::<IndexSet<_>>() {
                self.by_source_file.entry(source).or_default().push(Arc::clone(&unit));
            }
            if !unit.linked.is_empty() {
                self.device_links.push(unit);
            }
        }
    }
}

/// The object, archive member or binary in which the search found something.
#[derive(Clone)]
pub struct Source {
    pub location: Location,
    pub real_path: PathBuf,
    pub role: Role,
    pub machine: Option<Machine>,
}

impl Source {
    fn of(unit: &Unit, real_path: &Path) -> Self {
        Self {
            location: unit.location.clone(),
            real_path: real_path.to_owned(),
            role: unit.role,
            machine: unit.machine,
        }
    }

    /// Whether the file is already part of the link or the load.
    pub fn is_part_of(&self, outcome: &Outcome) -> bool {
        outcome.files.contains_key(&self.real_path)
    }

    /// Whether the file is for the same host architecture as the link or the load.
    pub fn fits(&self, outcome: &Outcome) -> bool {
        self.machine.zip(outcome.machine).is_none_or(|(own, wanted)| own == wanted)
    }
}

/// A definition of a wanted symbol in host code.
pub struct HostDefinition {
    pub source: Source,
    /// False for a local symbol, which is also what a link makes of a hidden one.
    pub is_exported: bool,
    /// The wanted symbol versions that this definition satisfies. `None` stands for an unversioned reference.
    pub satisfies: Vec<Option<BString>>,
    pub gpu_code: GpuCode,
    /// Whether the symbol is the host's handle for a kernel or a device variable.
    pub is_device_shadow: bool,
    /// Whether the object's module has no image at all. Only a search for device symbols finds that out.
    pub is_in_empty_module: bool,
}

/// A definition of a wanted symbol in one module's device code.
pub struct DeviceDefinition {
    pub source: Source,
    /// The targets of the images that define it.
    pub targets: Vec<GpuTarget>,
    /// The wanted targets for which a device link would select one of those images.
    pub satisfies: Vec<GpuTarget>,
    /// Why a device link would skip the module, if it would.
    pub skipped: Option<SkippedModule>,
}

/// A unit that contains relocatable CUDA modules, or a device link of them.
pub struct FileWithModules {
    pub source: Source,
    /// The modules whose device code the unit contains.
    pub modules: IndexSet<ModuleId>,
    /// The modules whose host code the unit contains too. A device-only copy has none.
    pub hosted: IndexSet<ModuleId>,
    /// The modules that the unit's device links cover.
    pub linked: IndexSet<ModuleId>,
}

/// What the scan of one file found.
#[derive(Default)]
struct InFile {
    host: Vec<(Symbol, HostDefinition)>,
    device: Vec<(Symbol, DeviceDefinition)>,
    module_units: Vec<FileWithModules>,
    exporters: Vec<Exporter>,
}

/// Returns a key that is the same for all builds of the module's source file.
fn source_key(id: &ModuleId) -> String {
    id.source_file([]).unwrap_or_else(|| id.to_string())
}

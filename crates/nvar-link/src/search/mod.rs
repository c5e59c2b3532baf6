//! Looks beyond the inputs for what they lack.

mod folders;
mod scan;

use std::collections::HashMap;
use std::path::PathBuf;

use bstr::BString;
use indexmap::IndexMap;
use nvar_formats::cuda::{ModuleId, Target};
use nvar_formats::{GpuCode, Machine};

pub use self::folders::{Area, SearchPath};
use self::scan::Wanted;
use crate::parallel::map_in_order;
use crate::{FileSystem, InputError, Loss, Outcome, Place, Role, Symbol};

/// All lists are in search order, with the files of the outcomes themselves first.
#[derive(Default)]
pub struct Found {
    pub host: HashMap<Symbol, Vec<HostDefinition>>,
    pub device: HashMap<Symbol, Vec<DeviceDefinition>>,
    /// Units that have to do with the source file of a wanted module.
    pub holders: Vec<ModuleHolder>,
    /// Every file on the search path, under each of its names.
    pub files: Vec<PathBuf>,
    /// What the search could not read.
    pub skipped: Vec<InputError>,
}

/// A unit in which something was found.
#[derive(Clone)]
pub struct Source {
    pub place: Place,
    pub real_path: PathBuf,
    pub role: Role,
    pub machine: Option<Machine>,
}

impl Source {
    pub fn is_part_of(&self, outcome: &Outcome) -> bool {
        outcome.files.contains_key(&self.real_path)
    }

    /// Whether it is for the same processor.
    pub fn fits(&self, outcome: &Outcome) -> bool {
        self.machine.zip(outcome.machine).is_none_or(|(own, wanted)| own == wanted)
    }
}

pub struct HostDefinition {
    pub source: Source,
    /// False for a local symbol, which is also what a link makes of a hidden one.
    pub is_exported: bool,
    /// Those of the wanted versions that it serves; `None` stands for a reference without one.
    pub serves: Vec<Option<BString>>,
    pub gpu_code: GpuCode,
}

pub struct DeviceDefinition {
    pub source: Source,
    /// The targets of the images that define it.
    pub targets: Vec<Target>,
    /// Those of the wanted targets that it serves.
    pub serves: Vec<Target>,
    pub loss: Option<Loss>,
}

pub struct ModuleHolder {
    pub source: Source,
    /// The modules whose device code it has.
    pub modules: Vec<ModuleId>,
    /// Those of them whose host code it has too, which a device-only copy lacks.
    pub hosted: Vec<ModuleId>,
    /// The modules that its device links cover.
    pub linked: Vec<ModuleId>,
}

/// Opens nothing unless something is missing.
pub fn search(files: &dyn FileSystem, path: &SearchPath, outcomes: &[Outcome]) -> Found {
    let mut found = Found::default();
    let outcomes: Vec<_> = outcomes.iter().filter(|outcome| outcome.needs_search()).collect();
    if outcomes.is_empty() {
        return found;
    }
    let mut candidates: IndexMap<&PathBuf, &PathBuf> = IndexMap::new();
    for (real_path, path) in outcomes.iter().flat_map(|outcome| &outcome.files) {
        candidates.entry(real_path).or_insert(path);
    }
    let own_count = candidates.len();
    let listed = path.files(files, &mut found.skipped);
    // A dangling link is no library.
    let listed: Vec<_> =
        listed.into_iter().filter_map(|path| Some((files.real_path(&path).ok()?, path))).collect();
    for (real_path, path) in &listed {
        candidates.entry(real_path).or_insert(path);
    }

    let wanted = Wanted::of(&outcomes);
    let candidates: Vec<_> =
        candidates.into_iter().enumerate().filter(|_| !wanted.is_empty()).collect();
    for result in map_in_order(&candidates, |&(position, (real_path, path))| {
        wanted.scan(files, path, real_path, position < own_count)
    }) {
        match result {
            Ok(in_file) => {
                in_file.host.into_iter().for_each(|(symbol, definition)| {
                    found.host.entry(symbol).or_default().push(definition)
                });
                in_file.device.into_iter().for_each(|(symbol, definition)| {
                    found.device.entry(symbol).or_default().push(definition)
                });
                found.holders.extend(in_file.holders);
            }
            Err(error) => found.skipped.push(error),
        }
    }
    found.files = listed.into_iter().map(|(_, path)| path).collect();
    found
}

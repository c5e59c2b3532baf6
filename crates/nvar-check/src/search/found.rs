//! What a search found, and where.

use std::path::PathBuf;
use std::sync::Arc;

use bstr::BString;
use hashbrown::HashMap;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::ModuleId;
use nvar_formats::{GpuCode, GpuTarget, Machine};
use nvar_gpu::SkippedModule;
use nvar_input::{InputError, Location, Role, Symbol};

use crate::outcome::Outcome;

/// All lists are in search order, with the files of the outcomes themselves first.
#[derive(Default)]
pub struct Found {
    pub host: HashMap<Symbol, Vec<HostDefinition>>,
    pub device: HashMap<Symbol, Vec<DeviceDefinition>>,
    /// Every device symbol, wanted or not, that a link for the wanted targets could get.
    pub exports: IndexMap<Symbol, Vec<Arc<Exporter>>, hashbrown::DefaultHashBuilder>,
    /// By source file.
    pub(super) holders: HashMap<String, Vec<Arc<ModuleHolder>>>,
    /// The units with a device link, of the outcomes' own files and among the holders.
    pub device_links: Vec<Arc<ModuleHolder>>,
    /// Every file on the search path, under each of its names.
    pub files: Vec<PathBuf>,
    /// What the search could not read.
    pub skipped: Vec<InputError>,
}

impl Found {
    /// The units that have to do with any build of a wanted module's source file.
    pub fn holders_of(&self, id: &ModuleId) -> impl Iterator<Item = &ModuleHolder> + use<'_> {
        self.holders.get(&source_key(id)).into_iter().flatten().map(Arc::as_ref)
    }

    pub(super) fn add(&mut self, in_file: InFile) {
        for (symbol, definition) in in_file.host {
            self.host.entry(symbol).or_default().push(definition);
        }
        for (symbol, definition) in in_file.device {
            self.device.entry(symbol).or_default().push(definition);
        }
        for (exporter, symbols) in in_file.exports {
            let exporter = Arc::new(exporter);
            symbols.into_iter().for_each(|symbol| self.exports.entry(symbol).or_default().push(Arc::clone(&exporter)));
        }
        for holder in in_file.holders.into_iter().map(Arc::new) {
            for source in holder.modules.iter().chain(&holder.linked).map(source_key).collect::<IndexSet<_>>() {
                self.holders.entry(source).or_default().push(Arc::clone(&holder));
            }
            self.device_links.extend((!holder.linked.is_empty()).then_some(holder));
        }
    }
}

/// A unit in which something was found.
#[derive(Clone)]
pub struct Source {
    pub location: Location,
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
    /// It is the host's handle for a kernel or a device variable.
    pub stands_for_device: bool,
}

pub struct DeviceDefinition {
    pub source: Source,
    /// The targets of the images that define it.
    pub targets: Vec<GpuTarget>,
    /// Those of the wanted targets that it serves.
    pub serves: Vec<GpuTarget>,
    pub skipped: Option<SkippedModule>,
}

/// The images of a module that a device link would take for these of the wanted targets, and that export alike.
pub struct Exporter {
    pub source: Source,
    pub serves: Vec<GpuTarget>,
}

pub struct ModuleHolder {
    pub source: Source,
    /// The modules whose device code it has.
    pub modules: IndexSet<ModuleId>,
    /// Those of them whose host code it has too, which a device-only copy lacks.
    pub hosted: IndexSet<ModuleId>,
    /// The modules that its device links cover.
    pub linked: IndexSet<ModuleId>,
}

#[derive(Default)]
pub(crate) struct InFile {
    pub(crate) host: Vec<(Symbol, HostDefinition)>,
    pub(crate) device: Vec<(Symbol, DeviceDefinition)>,
    pub(crate) holders: Vec<ModuleHolder>,
    pub(crate) exports: Vec<(Exporter, Vec<Symbol>)>,
}

/// The same for all builds of one source file.
pub(super) fn source_key(id: &ModuleId) -> String {
    id.source_file([]).unwrap_or_else(|| id.to_string())
}

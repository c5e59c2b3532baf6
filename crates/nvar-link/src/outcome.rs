//! What a resolution leaves open.

use std::path::PathBuf;

use bstr::BString;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::Machine;
use nvar_formats::cuda::{ModuleId, Target};

use crate::{InputError, Place, Symbol};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stage {
    DeviceLink,
    HostLink,
    Load,
}

/// The result for one link, or for the load of one binary.
pub struct Outcome {
    /// Where its host symbols are resolved.
    pub stage: Stage,
    pub machine: Option<Machine>,
    /// The inputs and the libraries that they load: each real path, with the path it was reached by.
    pub files: IndexMap<PathBuf, PathBuf>,
    pub host: Vec<HostNeed>,
    pub device: Vec<DeviceNeed>,
    /// The other modules that a device link of the unlinked ones would have to take.
    pub called_modules: IndexSet<ModuleId>,
    pub libraries: Vec<MissingLibrary>,
    pub versions: Vec<MissingVersion>,
    pub blind_spots: Vec<BlindSpot>,
}

impl Outcome {
    pub(crate) fn needs_search(&self) -> bool {
        !(self.host.is_empty() && self.device.is_empty() && self.libraries.is_empty())
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Reference {
    pub place: Place,
    /// The function or variable that makes it. Linked files do not tell.
    pub from: Option<Symbol>,
}

pub struct HostNeed {
    pub symbol: Symbol,
    pub version: Option<BString>,
    /// The library that was to supply that version.
    pub versioned_by: Option<BString>,
    pub referenced_by: Vec<Reference>,
}

pub struct DeviceNeed {
    pub symbol: Symbol,
    pub is_variable: bool,
    /// The targets for which no input defines it.
    pub targets: Vec<Target>,
    pub referenced_by: Vec<Reference>,
    /// The shortest way to it from a kernel, which comes first. Empty if no kernel reaches it.
    pub call_chain: Vec<Reference>,
}

pub struct MissingLibrary {
    pub name: BString,
    pub needed_by: Vec<PathBuf>,
    /// The folders tried for its first user, ahead of the system's.
    pub searched: Vec<PathBuf>,
    /// The file of that name at which the loader gives up.
    pub unusable: Option<InputError>,
}

pub struct MissingVersion {
    pub version: BString,
    pub library: PathBuf,
    pub needed_by: PathBuf,
}

/// Something that nvar cannot see into, and that may hide a reference or a definition.
pub enum BlindSpot {
    /// A module whose only code for some target is an LTO image, or of an unknown kind.
    OpaqueImage { place: Place, might_define: Vec<Symbol> },
    /// Relocatable device code in clang's containers.
    Offloaded(Place),
    /// This machine lacks the system libraries of the inputs' processor.
    SystemLibraries(Machine),
}

//! What a simulated device link did.

use std::path::{Path, PathBuf};

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use nvar_edit::device_link_stub;
use nvar_formats::cuda::ModuleId;
use nvar_formats::{GpuTarget, Machine};
use nvar_input::{
    AtLocation, Bytes, InputCause, InputError, Kept, Location, NVCC_DEVICE_LINK, Stub, Symbol, UndefinedDeviceSymbol,
    Unknown,
};

use super::error::DeviceLinkError;
use super::loss::{SkippedByDriver, SkippedInput};
use crate::command::host::Line;
use crate::{ArgumentId, Input, Toolchain};

pub struct DeviceLink {
    pub toolchain: Toolchain,
    pub machine: Option<Machine>,
    /// The real targets, each with the argument that asks for it, unless it is the default.
    pub targets: Vec<(GpuTarget, Option<ArgumentId>)>,
    /// Where `-l` looks, in order.
    pub directories: Vec<PathBuf>,
    /// Those of them that the command names with `-L`.
    pub own_directories: Vec<PathBuf>,
    pub libraries: Vec<LibrarySearch>,
    /// In the linker's order, under each spelling.
    pub inputs: Vec<Input>,
    /// Each with the targets that it holds for, or none if it holds for any.
    pub errors: IndexMap<DeviceLinkError, Vec<GpuTarget>>,
    pub undefined: Vec<UndefinedDeviceSymbol>,
    /// Those of them whose every use hangs on something that the optimiser may learn in the link.
    pub foldable: HashSet<Symbol>,
    /// Undefined too, and so likely to be optimised away that they are only a doubt.
    pub unsettled: Vec<UndefinedDeviceSymbol>,
    /// The first target that fails, where the driver goes no further.
    pub stops_at: Option<GpuTarget>,
    /// Why the code that needs an undefined function was not dropped, where no launch explains it.
    pub kept_because: HashMap<Symbol, Kept>,
    /// The targets for which the device runtime has no code.
    pub runtime_lacks: Vec<GpuTarget>,
    /// Some symbols are those of the code that was compiled beside an LTO image.
    pub has_lto: bool,
    pub lost: IndexMap<SkippedInput, Vec<GpuTarget>>,
    /// The inputs whose device code a HIP driver does not see.
    pub skipped_by_driver: IndexMap<Location, SkippedByDriver>,
    /// The modules of the host object that it writes, if it writes one.
    pub registered: Option<Vec<RegisteredModule>>,
    /// `None` if nvar cannot see them.
    pub(crate) toolkit_directories: Option<Vec<PathBuf>>,
    /// For the last target, which is the one whose list of modules counts.
    pub(crate) keeps_runtime: bool,
    /// The host link that a HIP driver goes on to.
    pub(crate) host_half: Option<Result<HostHalf, Unknown>>,
    pub unknowns: IndexSet<Unknown>,
}

impl DeviceLink {
    pub(crate) fn new(toolchain: Toolchain, machine: Option<Machine>) -> Self {
        Self {
            toolchain,
            machine,
            targets: Vec::new(),
            directories: Vec::new(),
            own_directories: Vec::new(),
            libraries: Vec::new(),
            inputs: Vec::new(),
            errors: IndexMap::new(),
            undefined: Vec::new(),
            foldable: HashSet::new(),
            unsettled: Vec::new(),
            stops_at: None,
            kept_because: HashMap::new(),
            runtime_lacks: Vec::new(),
            has_lto: false,
            lost: IndexMap::new(),
            skipped_by_driver: IndexMap::new(),
            registered: None,
            toolkit_directories: None,
            keeps_runtime: false,
            host_half: None,
            unknowns: IndexSet::new(),
        }
    }

    pub fn fails(&self) -> bool {
        !self.errors.is_empty() || !self.undefined.is_empty()
    }

    /// Each once.
    pub fn real_targets(&self) -> Vec<GpuTarget> {
        Vec::from_iter(IndexSet::<GpuTarget>::from_iter(self.targets.iter().map(|&(target, _)| target)))
    }

    pub fn argument_of(&self, file: &Path) -> Option<ArgumentId> {
        Input::argument_of(&self.inputs, file)
    }

    /// The `-l` that was meant to find an archive of this name, and gave nothing.
    pub fn fruitless_search_for(&self, archive: &Path) -> Option<&LibrarySearch> {
        let file_name = archive.file_name()?.as_encoded_bytes();
        let names = [file_name.strip_prefix(b"lib")?.strip_suffix(b".a")?, &[b":", file_name].concat()];
        self.libraries.iter().find(|search| search.taken().is_none() && names.contains(&search.name.as_slice()))
    }

    /// The device-link object among the inputs that makes nvlink leave this module out.
    pub fn earlier_link_of(&self, module: &Location) -> Option<&Location> {
        self.lost.keys().find_map(|lost| match lost {
            SkippedInput::AlreadyLinked { location, by } if location == module => Some(by),
            _ => None,
        })
    }

    pub(crate) fn add_error(&mut self, error: DeviceLinkError, target: Option<GpuTarget>) {
        add_target(self.errors.entry(error).or_default(), target);
    }

    pub(crate) fn add_skipped(&mut self, lost: SkippedInput, target: Option<GpuTarget>) {
        add_target(self.lost.entry(lost).or_default(), target);
    }
}

fn add_target(targets: &mut Vec<GpuTarget>, target: Option<GpuTarget>) {
    targets.extend(target.filter(|target| !targets.contains(target)));
}

pub struct RegisteredModule {
    pub id: Option<ModuleId>,
    pub location: Location,
    /// A device-only copy does not.
    pub has_host_code: bool,
}

/// What one `-l` came to.
pub struct LibrarySearch {
    pub name: BString,
    pub argument: Option<ArgumentId>,
    /// The first that the link would accept.
    pub archive: Option<PathBuf>,
    /// With one of these, it takes nothing.
    pub shared: Option<PathBuf>,
}

impl LibrarySearch {
    pub fn taken(&self) -> Option<&PathBuf> {
        self.archive.as_ref().filter(|_| self.shared.is_none())
    }
}

/// A linker's line, and those of its inputs that the driver has yet to write.
#[derive(Clone)]
pub(crate) struct HostHalf {
    pub(crate) line: Line,
    pub(crate) unwritten: Vec<(PathBuf, Bytes)>,
}

impl DeviceLink {
    /// For the host object that nvcc writes, if it writes one.
    pub fn stub(&self) -> Result<Option<Bytes>, InputError> {
        let (Some(modules), Some(machine)) = (&self.registered, self.machine) else { return Ok(None) };
        let ids = modules.iter().map(|module| module.id.clone().ok_or(InputCause::NoModuleId).at(&module.location));
        let bytes =
            device_link_stub(machine, &ids.collect::<Result<Vec<_>, _>>()?).at(&Location::file(NVCC_DEVICE_LINK))?;
        Ok(Some(Bytes::of_stub(bytes, Stub::DeviceLink(self.real_targets()))))
    }
}

//! What a resolution leaves open.

use std::path::PathBuf;

use hashbrown::HashSet;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::ModuleId;
use nvar_formats::{GpuTarget, Machine};
use nvar_gpu::{Launch, Release};
use nvar_input::{FileSystem, Location, UndefinedDeviceSymbol, UndefinedHostSymbol, Unknown};
use nvar_link::{DeviceLink, HostLink, HostLinkError, MissingLibrary, MissingVersion};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stage {
    DeviceLink,
    HostLink,
    Load,
    Launch,
}

/// The result for one link, or for the load of one binary.
pub struct Outcome {
    /// Where its host symbols are resolved.
    pub stage: Stage,
    pub machine: Option<Machine>,
    /// The toolkit and the targets of a device link, where a command tells them.
    pub release: Option<Release>,
    pub link_targets: Vec<GpuTarget>,
    /// The inputs and the libraries that they load: each real path, with the path it was reached by.
    pub files: IndexMap<PathBuf, PathBuf>,
    pub host: Vec<UndefinedHostSymbol>,
    pub device: Vec<UndefinedDeviceSymbol>,
    /// The other modules that a device link of the unlinked ones would have to take.
    pub called_modules: IndexSet<ModuleId>,
    pub libraries: Vec<MissingLibrary>,
    pub versions: Vec<MissingVersion>,
    pub unknowns: Vec<Unknown>,
    /// The objects whose device code is still in the host compiler's intermediate code.
    pub hidden_by_lto: HashSet<Location>,
    /// Some input is CUDA code of clang's new offload driver, which other such code can serve.
    pub(crate) has_offloaded_cuda: bool,
    /// A search is wanted for the names of the files alone.
    pub(crate) lists_files: bool,
    pub launch: Launch,
}

impl Outcome {
    pub(crate) fn new(stage: Stage, machine: Option<Machine>, files: IndexMap<PathBuf, PathBuf>) -> Self {
        let (host, device, called_modules, libraries, versions, unknowns) = Default::default();
        Self {
            stage,
            machine,
            release: None,
            link_targets: Vec::new(),
            files,
            host,
            device,
            called_modules,
            libraries,
            versions,
            unknowns,
            hidden_by_lto: HashSet::new(),
            has_offloaded_cuda: false,
            lists_files: false,
            launch: Launch::default(),
        }
    }

    /// For GPU code that is judged without a load.
    pub fn of_launch(launch: Launch) -> Self {
        Self { launch, ..Self::new(Stage::Load, None, IndexMap::new()) }
    }

    /// Its files are all that the command offers, the shared libraries too.
    pub fn of_device_link(link: &DeviceLink, files: &dyn FileSystem) -> Self {
        let shared = link.libraries.iter().filter_map(|library| library.shared.as_ref());
        let offered = link.inputs.iter().map(|input| &input.path).chain(shared);
        let offered = offered.filter_map(|path| Some((files.real_path(path).ok()?, path.clone())));
        Self {
            release: link.toolchain.cuda(),
            link_targets: link.real_targets(),
            device: link.undefined.clone(),
            ..Self::new(Stage::DeviceLink, link.machine, offered.collect())
        }
    }

    /// The stage is that at which its needs are missed.
    pub fn of_host_link(link: &HostLink, files: &dyn FileSystem) -> Self {
        let mut offered = IndexMap::new();

        let lacks_library = link.errors.iter().any(|error| matches!(error, HostLinkError::NoLibrary { .. }));
        let host: Vec<_> = link.undefined.iter().chain(&link.deferred).cloned().collect();
        let paths = link.inputs.iter().map(|input| &input.path).chain(&link.indirect);
        for path in paths.filter(|_| !host.is_empty() || link.launch.unhosted().next().is_some()) {
            if let Ok(real) = files.real_path(path) {
                offered.entry(real).or_insert(path.clone());
            }
        }
        let stage = if link.fails() { Stage::HostLink } else { Stage::Load };
        Self {
            host,
            lists_files: lacks_library,
            launch: link.launch.clone(),
            hidden_by_lto: link.hidden_by_lto.clone(),
            ..Self::new(stage, link.machine, offered)
        }
    }

    /// The host symbols to look for.
    pub(crate) fn sought(&self) -> impl Iterator<Item = &UndefinedHostSymbol> {
        self.host.iter().chain(self.launch.unhosted())
    }

    pub(crate) fn needs_search(&self) -> bool {
        self.lists_files || !(self.sought().next().is_none() && self.device.is_empty() && self.libraries.is_empty())
    }
}

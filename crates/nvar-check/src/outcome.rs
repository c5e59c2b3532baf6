//! What a link or a load leaves unresolved, in the one form that the search and the rules read.

use std::path::PathBuf;

use hashbrown::{HashMap, HashSet};
use nvar_formats::cuda::ModuleId;
use nvar_formats::{GpuTarget, IndexMap, IndexSet, Machine, OffloadKind};
use nvar_gpu::{Launch, Release};
use nvar_input::supplied::IMPLICIT_LIBRARIES;
use nvar_input::{FileSystem, Location, Symbol, UndefinedDeviceSymbol, UndefinedHostSymbol, Unknown};
use nvar_link::{DeviceLink, HostLink, HostLinkError, LoadedLibrary, MissingLibrary, MissingVersion};

use crate::search::Nearby;
use crate::unresolved::Load;

/// The step at which an error shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stage {
    DeviceLink,
    HostLink,
    Load,
    Launch,
}

/// What one link, or the load of one binary, leaves unresolved.
pub struct Outcome {
    /// The stage at which the undefined host symbols cause an error.
    pub stage: Stage,
    pub machine: Option<Machine>,
    /// The CUDA release of a device link, if there is a command to tell it.
    pub release: Option<Release>,
    /// The targets of a device link, if there is a command to tell them.
    pub link_targets: Vec<GpuTarget>,
    /// The inputs and the libraries that they load. Each real path maps to the path by which the file was found.
    pub files: IndexMap<PathBuf, PathBuf>,
    pub host: Vec<UndefinedHostSymbol>,
    pub device: Vec<UndefinedDeviceSymbol>,
    /// The modules that those without a device link call, and that such a link would have to include.
    pub called_modules: IndexSet<ModuleId>,
    pub libraries: Vec<MissingLibrary>,
    pub versions: Vec<MissingVersion>,
    pub unknowns: Vec<Unknown>,
    /// The objects whose device code is hidden inside the host compiler's LTO bytecode.
    pub hidden_by_lto: HashSet<Location>,
    /// The kind of each input whose device code clang or GCC links.
    pub(crate) offload_kinds: HashMap<Location, OffloadKind>,
    /// Whether to list the search path even if no symbol is undefined, so as to find a missing `-l` library.
    pub(crate) lists_files: bool,
    /// Whether the symbols are undefined by a linker's own word, and not by a simulation.
    pub(crate) is_from_log: bool,
    /// The libraries that need an executable stack, and that `dlopen` loads.
    pub(crate) with_executable_stack: Vec<PathBuf>,
    pub launch: Launch,
    pub(crate) nearby: Nearby,
    /// How to repeat a load with other settings. It is `None` for a link, and where the settings are nvar's own guess.
    pub(crate) load: Option<Load>,
    /// If that load fails, why the loader took each library.
    pub(crate) loaded: Vec<LoadedLibrary>,
}

impl Outcome {
    pub(crate) fn new(stage: Stage, machine: Option<Machine>, files: IndexMap<PathBuf, PathBuf>) -> Self {
        Self {
            stage,
            machine,
            release: None,
            link_targets: Vec::new(),
            files,
            host: Vec::new(),
            device: Vec::new(),
            called_modules: IndexSet::default(),
            libraries: Vec::new(),
            versions: Vec::new(),
            unknowns: Vec::new(),
            hidden_by_lto: HashSet::new(),
            offload_kinds: HashMap::new(),
            lists_files: false,
            is_from_log: false,
            with_executable_stack: Vec::new(),
            launch: Launch::default(),
            nearby: Nearby::default(),
            load: None,
            loaded: Vec::new(),
        }
    }

    /// Returns the outcome for GPU code that is checked without a load.
    pub fn of_launch(launch: Launch) -> Self {
        Self { launch, ..Self::new(Stage::Load, None, IndexMap::default()) }
    }

    /// Returns the outcome of a device link. Its files include the shared libraries, which a device link skips.
    pub fn of_device_link(link: &DeviceLink, files: &dyn FileSystem) -> Self {
        let shared = link.libraries.iter().filter_map(|library| library.shared.as_ref());
        let inputs = link.inputs.iter().map(|input| &input.path).chain(shared);
        let inputs = inputs.filter_map(|path| Some((files.real_path(path).ok()?, path.clone())));
        // The host's libraries show which of OpenMP's undefined symbols are library functions.
        let mut nearby = Nearby::default();
        if !link.undefined.is_empty() && link.offload_kinds.values().any(|&kind| kind == OffloadKind::OpenMp) {
            let find = |name| {
                link.directories.iter().map(|directory| directory.join(name)).find(|path| files.identity(path).is_ok())
            };
            nearby.files.extend(IMPLICIT_LIBRARIES.into_iter().filter_map(find));
        }
        Self {
            nearby,
            offload_kinds: link.offload_kinds.clone(),
            release: link.toolchain.cuda(),
            link_targets: link.real_targets(),
            device: link.undefined.clone(),
            ..Self::new(Stage::DeviceLink, link.machine, inputs.collect())
        }
    }

    /// Returns the outcome of a host link. If the link passes, its undefined symbols belong to the load.
    pub fn of_host_link(link: &HostLink, files: &dyn FileSystem) -> Self {
        let lacks_library = link.errors.iter().any(|error| matches!(error, HostLinkError::NoLibrary { .. }));
        let host: Vec<_> = link.undefined.iter().chain(&link.deferred).cloned().collect();
        let mut inputs = IndexMap::default();
        if !host.is_empty() || link.launch.missing_host_code().next().is_some() {
            for path in link.inputs.iter().map(|input| &input.path).chain(&link.indirect) {
                if let Ok(real) = files.real_path(path) {
                    inputs.entry(real).or_insert(path.clone());
                }
            }
        }
        let stage = if link.fails() { Stage::HostLink } else { Stage::Load };
        Self {
            nearby: if link.fails() || !host.is_empty() {
                Nearby::of_link(link, &host, files)
            } else {
                Nearby::default()
            },
            host,
            lists_files: lacks_library,
            launch: link.launch.clone(),
            hidden_by_lto: link.hidden_by_lto.clone(),
            ..Self::new(stage, link.machine, inputs)
        }
    }

    /// Returns the outcome that a host link has unless LTO removes the code with its undefined symbols, if it has such code.
    pub(crate) fn unless_lto_removes(link: &HostLink, files: &dyn FileSystem) -> Option<Self> {
        let symbols =
            link.unknowns.iter().find_map(|each| if let Unknown::HostLto(all) = each { Some(all) } else { None })?;
        let undefined = |symbol: &Symbol| UndefinedHostSymbol {
            symbol: symbol.clone(),
            version: None,
            versioned_by: None,
            referenced_by: Vec::new(),
        };
        let inputs =
            link.inputs.iter().filter_map(|input| Some((files.real_path(&input.path).ok()?, input.path.clone())));
        Some(Self {
            host: symbols.iter().map(undefined).collect(),
            ..Self::new(Stage::HostLink, link.machine, inputs.collect())
        })
    }

    /// Returns the kind of the code that refers to a symbol, unless it is for nvlink.
    pub(crate) fn offload_kind(&self, undefined: &UndefinedDeviceSymbol) -> Option<OffloadKind> {
        let mut users = undefined.referenced_by.iter().chain(&undefined.call_chain);
        // A reference from the device's own libraries is for the link's objects.
        let of_link = || {
            self.offload_kinds
                .iter()
                .filter(|_| self.stage == Stage::DeviceLink)
                .min_by_key(|(location, _)| location.to_string())
        };
        users.find_map(|user| self.offload_kinds.get(&user.location)).or_else(|| Some(of_link()?.1)).copied()
    }

    /// Returns the host symbols to search for.
    pub(crate) fn symbols_to_search(&self) -> impl Iterator<Item = &UndefinedHostSymbol> {
        self.host.iter().chain(self.launch.missing_host_code())
    }

    /// Whether anything is missing that a search could find.
    pub(crate) fn is_anything_missing(&self) -> bool {
        self.lists_files
            || !(self.symbols_to_search().next().is_none() && self.device.is_empty() && self.libraries.is_empty())
    }
}

//! Defines what the simulators in `nvlink/`, `clang_link/` and `gcc_link/` have in common: their interface and their result.

mod diagnostics;

use std::path::{Path, PathBuf};

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_edit::device_link_stub;
use nvar_formats::cuda::ModuleId;
use nvar_formats::{GpuTarget, IndexMap, IndexSet, Machine, OffloadKind};
use nvar_input::{
    AtLocation, Bytes, InputCause, InputError, Kept, LibraryPath, Location, NVCC_DEVICE_LINK, Stub, Symbol, System,
    UndefinedDeviceSymbol, Unknown, path_bytes,
};

pub(crate) use self::diagnostics::Diagnostics;
pub use self::diagnostics::{
    Clash, ClashKind, DeviceLinkError, NoOffloading, Share, SkippedByDriver, SkippedInput, Warning,
};
use crate::command::host::CommandLine;
use crate::{ArgumentId, Command, Input, Toolchain};

/// Simulates a command's device link, and the edited commands that the search for a fix tries.
pub trait DeviceLinker {
    fn system(&self) -> &dyn System;

    fn simulate(&self, command: &Command) -> DeviceLink;

    /// Whether the command's inputs have relocatable device code.
    fn has_modules(&self, command: &Command) -> bool;

    /// Returns the targets that some module was compiled for, and for which every module has a compatible image.
    fn common_targets(&self, command: &Command) -> Vec<GpuTarget>;

    /// Returns the device symbols that the inputs define.
    fn definitions(&self, command: &Command) -> HashSet<Symbol>;

    /// Returns the definitions that a fix must keep: those that host code refers to, and the strong definitions of
    /// objects. Unlike a library's, an object's definitions are all meant to be in the link.
    fn essential_definitions(&self, command: &Command) -> HashSet<Symbol>;

    /// Returns the archive that `-l<name>` would link.
    fn find_library(&self, name: &[u8], path: &LibraryPath) -> Option<PathBuf> {
        path.find(name, &["so", "a"]).filter(|found| found.extension().is_some_and(|ending| ending == "a"))
    }

    fn toolkit_directories(&self) -> &[PathBuf] {
        &[]
    }

    /// Returns the arguments that add a file's device code to a link like this one, or `None` if no arguments can.
    fn args_for(&self, file: &Path, _link: &DeviceLink) -> Option<Vec<BString>> {
        Some(vec![path_bytes(file).into()])
    }
}

/// The result of simulating one command's device link, for all its targets.
pub struct DeviceLink {
    pub toolchain: Toolchain,
    pub machine: Option<Machine>,
    /// The real targets, each with the argument that requests it. A default target has no argument.
    pub targets: Vec<(GpuTarget, Option<ArgumentId>)>,
    /// The directories that `-l` searches, in order.
    pub directories: Vec<PathBuf>,
    /// The directories that the command names with `-L`.
    pub own_directories: Vec<PathBuf>,
    pub libraries: Vec<LibrarySearch>,
    /// The input files in link order. A file appears once for each time that it is named.
    pub inputs: Vec<Input>,
    /// The errors, each with the targets that it applies to. An empty list means all targets.
    pub errors: IndexMap<DeviceLinkError, Vec<GpuTarget>>,
    pub undefined: Vec<UndefinedDeviceSymbol>,
    /// The reason why the code that refers to an undefined function is live, unless a launched kernel calls it.
    pub kept_because: HashMap<Symbol, Kept>,
    /// The device code that is left out, each with the targets that this applies to.
    pub skipped: IndexMap<SkippedInput, Vec<GpuTarget>>,
    pub unknowns: IndexSet<Unknown>,

    /// The targets for which the device runtime, CUDA's or OpenMP's, has no image or is not linked.
    pub runtime_lacks: Vec<GpuTarget>,

    // Only the nvlink simulator sets these fields.
    /// Whether some symbols were read from the PTX or cubin that accompanies an LTO image.
    pub has_lto: bool,
    /// The objects and archives that nvcc passes to the host linker alone.
    pub for_host_linker: Vec<PathBuf>,
    /// The modules that the device-link object registers, if nvcc writes such an object.
    pub registered: Option<Vec<RegisteredModule>>,
    /// The toolkit's library directories, or `None` if they were not found.
    pub(crate) toolkit_directories: Option<Vec<PathBuf>>,

    // Only the simulators of clang and GCC set these fields.
    /// The kind of each input's device code.
    pub offload_kinds: HashMap<Location, OffloadKind>,
    /// For each of GCC's undefined symbols that a library for the device defines, that library's `-l` name.
    pub device_libraries: HashMap<Symbol, &'static str>,
    /// The symbols of `undefined` whose every reference depends in part on what LTO learns from other modules.
    pub foldable: HashSet<Symbol>,
    /// Further undefined symbols. LTO will probably remove their references, so they only make the verdict unknown.
    pub likely_folded: Vec<UndefinedDeviceSymbol>,
    /// The first target that fails, if the driver stops there.
    pub stops_at: Option<GpuTarget>,
    pub skipped_by_driver: IndexMap<Location, SkippedByDriver>,
    /// The host link that the driver runs next.
    pub(crate) host_line: Option<Result<HostLinkLine, Unknown>>,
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
            errors: IndexMap::default(),
            undefined: Vec::new(),
            kept_because: HashMap::new(),
            skipped: IndexMap::default(),
            unknowns: IndexSet::default(),
            runtime_lacks: Vec::new(),
            has_lto: false,
            for_host_linker: Vec::new(),
            registered: None,
            toolkit_directories: None,
            offload_kinds: HashMap::new(),
            device_libraries: HashMap::new(),
            foldable: HashSet::new(),
            likely_folded: Vec::new(),
            stops_at: None,
            skipped_by_driver: IndexMap::default(),
            host_line: None,
        }
    }

    pub fn fails(&self) -> bool {
        !self.errors.is_empty() || !self.undefined.is_empty()
    }

    /// Returns the targets without repeats.
    pub fn real_targets(&self) -> Vec<GpuTarget> {
        Vec::from_iter(IndexSet::<GpuTarget>::from_iter(self.targets.iter().map(|&(target, _)| target)))
    }

    pub fn argument_of(&self, file: &Path) -> Option<ArgumentId> {
        Input::argument_of(&self.inputs, file)
    }

    /// Returns the `-l` that matches this archive's file name, if that `-l` linked nothing.
    pub fn fruitless_search_for(&self, archive: &Path) -> Option<&LibrarySearch> {
        let file_name = archive.file_name()?.as_encoded_bytes();
        let names = [file_name.strip_prefix(b"lib")?.strip_suffix(b".a")?, &[b":", file_name].concat()];
        self.libraries.iter().find(|search| search.linked().is_none() && names.contains(&search.name.as_slice()))
    }

    /// Returns the device-link object among the inputs that makes nvlink skip this module.
    pub fn earlier_link_of(&self, module: &Location) -> Option<&Location> {
        self.skipped.keys().find_map(|input| match input {
            SkippedInput::AlreadyLinked { location, by } if location == module => Some(by),
            _ => None,
        })
    }

    /// Returns a stub for the device-link object, if nvcc writes one.
    pub fn stub(&self) -> Result<Option<Bytes>, InputError> {
        let (Some(modules), Some(machine)) = (&self.registered, self.machine) else { return Ok(None) };
        let ids = modules.iter().map(|module| module.id.clone().ok_or(InputCause::NoModuleId).at(&module.location));
        let bytes =
            device_link_stub(machine, &ids.collect::<Result<Vec<_>, _>>()?).at(&Location::file(NVCC_DEVICE_LINK))?;
        Ok(Some(Bytes::of_stub(bytes, Stub::DeviceLink(self.real_targets()))))
    }

    pub(crate) fn add_error(&mut self, error: DeviceLinkError, target: Option<GpuTarget>) {
        add_target(self.errors.entry(error).or_default(), target);
    }

    pub(crate) fn add_skipped(&mut self, input: SkippedInput, target: Option<GpuTarget>) {
        add_target(self.skipped.entry(input).or_default(), target);
    }

    /// Makes the verdict unknown because of one input.
    pub(crate) fn add_unknown(&mut self, error: InputError) {
        self.unknowns.insert(Unknown::Input(error));
    }

    /// Adds what a back end reported for one target.
    pub(crate) fn add_diagnostics(&mut self, diagnostics: Diagnostics, target: GpuTarget) {
        for error in diagnostics.errors {
            self.add_error(error, Some(target));
        }
        for input in diagnostics.skipped {
            self.add_skipped(input, Some(target));
        }
        self.unknowns.extend(diagnostics.unknowns);
    }
}

fn add_target(targets: &mut Vec<GpuTarget>, target: Option<GpuTarget>) {
    if let Some(target) = target
        && !targets.contains(&target)
    {
        targets.push(target);
    }
}

/// A module that a device-link object registers with the CUDA runtime.
pub struct RegisteredModule {
    pub id: Option<ModuleId>,
    pub location: Location,
    /// This is false for a copy of an object that has only the device sections.
    pub has_host_code: bool,
}

/// The result of one `-l` option.
pub struct LibrarySearch {
    pub name: BString,
    pub argument: Option<ArgumentId>,
    /// The first archive that the linker would accept.
    pub archive: Option<PathBuf>,
    /// A shared library that takes precedence, so that the option links no device code.
    pub shared: Option<PathBuf>,
}

impl LibrarySearch {
    /// Returns the archive that the option adds to the link.
    pub fn linked(&self) -> Option<&PathBuf> {
        if self.shared.is_some() { None } else { self.archive.as_ref() }
    }
}

/// A host linker's command line, with the contents of those inputs that the driver has yet to write.
#[derive(Clone)]
pub(crate) struct HostLinkLine {
    pub(crate) line: CommandLine,
    pub(crate) stubs: Vec<(PathBuf, Bytes)>,
}

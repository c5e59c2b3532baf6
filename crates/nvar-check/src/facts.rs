//! What a finding is about, independent of its wording. Baselines and CI annotations are made from these facts.
//!
//! Baselines store each `cause`, so none may be renamed. Every match here is exhaustive, so that a new error has to
//! state what distinguishes it from others.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use nvar_formats::GpuTarget;
use nvar_gpu::{HipError, ImageError, LaunchError};
use nvar_input::Location;
use nvar_link::{DeviceLinkError, HostLinkError, Refusal, Rejection, SkippedInput, Warning};

use crate::wording::file_name;

/// The identity of a finding that names no symbol or library.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Facts {
    /// A stable name that distinguishes the causes of one code.
    pub cause: &'static str,
    /// The files that cause the finding. A baseline has an entry for each.
    pub files: Vec<PathBuf>,
    /// The options, programs, modules or tool messages that cause the finding. A baseline has an entry for each.
    pub names: Vec<String>,
    pub gpus: Vec<GpuTarget>,
}

impl Facts {
    pub fn new(cause: &'static str) -> Self {
        Self { cause, ..Self::default() }
    }

    pub fn file(mut self, file: impl AsRef<Path>) -> Self {
        self.files.push(file.as_ref().to_owned());
        self
    }

    pub fn location(self, location: &Location) -> Self {
        self.locations([location])
    }

    pub fn locations<'p>(mut self, locations: impl IntoIterator<Item = &'p Location>) -> Self {
        self.files.extend(locations.into_iter().filter_map(Location::path).map(Path::to_owned));
        self
    }

    pub fn name(self, name: impl Display) -> Self {
        self.names([name])
    }

    pub fn names(mut self, names: impl IntoIterator<Item = impl Display>) -> Self {
        self.names.extend(names.into_iter().map(|name| name.to_string()));
        self
    }

    pub fn gpus<T: Copy + Into<GpuTarget>>(mut self, gpus: &[T]) -> Self {
        self.gpus.extend(gpus.iter().map(|&gpu| gpu.into()));
        self
    }

    /// Adds a program by its file name, since its directory differs between machines.
    pub(crate) fn program(self, program: &[u8]) -> Self {
        self.name(file_name(nvar_input::as_path(program)))
    }
}

impl From<&DeviceLinkError> for Facts {
    fn from(error: &DeviceLinkError) -> Self {
        match error {
            DeviceLinkError::Rejected(rejection) => rejection.into(),
            DeviceLinkError::Unusable(error) => Self::new("unusable").location(&error.location),
            DeviceLinkError::ThinMember(location) => Self::new("thin-member").location(location),
            DeviceLinkError::TooNew(location, _) => Self::new("too-new").location(location),
            DeviceLinkError::WrongTarget(location, own) => Self::new("wrong-target").location(location).name(own),
            DeviceLinkError::NeedsLto(location) => Self::new("needs-lto").location(location),
            DeviceLinkError::NoNvvm(_) => Self::new("no-nvvm"),
            DeviceLinkError::AfterRuntime { module, .. } => Self::new("after-runtime").location(module),
            DeviceLinkError::LtoWithoutRuntime => Self::new("lto-without-runtime"),
            DeviceLinkError::Clash(clash) => Self::new("clash").locations(&clash.locations),
            DeviceLinkError::ModuleTwice { locations, .. } => Self::new("module-twice").locations(locations),
            DeviceLinkError::Registers { .. } => Self::new("registers"),
            DeviceLinkError::SharedMemory { .. } => Self::new("shared-memory"),
            DeviceLinkError::ConstantMemory { .. } => Self::new("constant-memory"),
            DeviceLinkError::Warning(Warning::NoImage(location)) => Self::new("no-image").location(location),
            DeviceLinkError::Warning(Warning::SkippedLibrary { path, .. }) => Self::new("skipped-library").file(path),
            DeviceLinkError::Warning(Warning::Recursion(_)) => Self::new("recursion"),
            DeviceLinkError::Warning(Warning::NoLtoInput) => Self::new("no-lto-input"),
            DeviceLinkError::NoBitcode => Self::new("no-bitcode"),
            DeviceLinkError::JoinedBitcode(location) => Self::new("joined-bitcode").location(location),
            DeviceLinkError::ConflictingTargets(sides) => {
                Self::new("conflicting-targets").locations(sides.iter().map(|(_, location)| location))
            }
            DeviceLinkError::NoDeviceLibrary(name) => Self::new("no-device-library").name(format_args!("-l{name}")),
            DeviceLinkError::NoOffloadCompiler(name) => Self::new("no-offload-compiler").name(name),
            DeviceLinkError::OpenMpAndOpenAcc(locations) => Self::new("openmp-and-openacc").locations(locations),
            DeviceLinkError::ControlFlowProtection(location) => Self::new("control-flow-protection").location(location),
            DeviceLinkError::DroppedLibgomp(_) => Self::new("dropped-libgomp"),
            DeviceLinkError::OptimisedDebugging(location) => Self::new("optimised-debugging").location(location),
            DeviceLinkError::NoOffloadOption(..) => Self::new("no-offload-option"),
            DeviceLinkError::NoLibrary(name) => Self::new("no-library").name(format_args!("-l{name}")),
        }
    }
}

impl From<&Rejection> for Facts {
    fn from(rejection: &Rejection) -> Self {
        match rejection {
            Rejection::NoInputs => Self::new("no-inputs"),
            Rejection::MissingOption(option) => Self::new("lacks-option").name(option),
            Rejection::MissingValue(option) => Self::new("missing-value").name(option),
            Rejection::UnreadableOptionsFile(error) => Self::new("options-file").location(&error.location),
            Rejection::NoOutputDirectory(directory) => Self::new("output-directory").file(directory),
            Rejection::UnknownFileType(name, _) => Self::new("file-type").file(nvar_input::as_path(name)),
            Rejection::HostOption(option, _) => Self::new("host-option").name(option),
            Rejection::LaterOption(_, option) => Self::new("later-option").name(format!("-{option}")),
            Rejection::Conflict(one, other, _) => Self::new("conflict").names([one, other]),
            Rejection::Target(name, ..) => Self::new("target").name(name),
            Rejection::ByDriver(refusal) | Rejection::OffloadTargets(refusal) => refusal.into(),
        }
    }
}

impl From<&Refusal> for Facts {
    fn from(refusal: &Refusal) -> Self {
        match refusal {
            Refusal::NoInputs => Self::new("no-inputs"),
            Refusal::MissingValue(option) => Self::new("missing-value").name(option),
            Refusal::NoLinker(program) => Self::new("no-linker").name(program),
            Refusal::NoOutputDirectory(directory) => {
                Self::new("output-directory").name(directory.file_name().unwrap_or_default().display())
            }
            Refusal::Unbalanced { option, .. } => Self::new("unbalanced").name(option),
            Refusal::Nested(option) => Self::new("unbalanced").name(option),
            Refusal::UnknownOption(option) | Refusal::CompilerOption(option) => Self::new("linker-option").name(option),
            Refusal::ByDriver(message) => Self::new("by-tool").name(message),
        }
    }
}

impl From<&HostLinkError> for Facts {
    fn from(error: &HostLinkError) -> Self {
        match error {
            HostLinkError::Rejected(refusal) => refusal.into(),
            HostLinkError::NoLibrary { name, .. } => Self::new("no-library").name(format_args!("-l{name}")),
            HostLinkError::Unusable(error) => Self::new("unusable").location(&error.location),
            HostLinkError::NoIndex(archive) => Self::new("no-index").file(archive),
            HostLinkError::SharedInStaticLink(library) => Self::new("shared-in-static-link").file(library),
            HostLinkError::Duplicate { locations, .. } => Self::new("duplicate").locations(locations),
            HostLinkError::HiddenFromLibrary { location, .. } => Self::new("hidden").location(location),
            HostLinkError::NotPositionIndependent { location, .. } => {
                Self::new("not-position-independent").location(location)
            }
            HostLinkError::ExecutableStack(location) => Self::new("executable-stack").location(location),
            HostLinkError::WritableCode { location, .. } => Self::new("writable-code").location(location),
            HostLinkError::TooLarge(_) => Self::new("too-large"),
            HostLinkError::LtoModules(locations) => Self::new("lto-modules").locations(locations),
            HostLinkError::UndefinedExport { symbol, script } => {
                Self::new("undefined-export").file(script).name(symbol)
            }
            HostLinkError::UndefinedVersion { symbol, location } => {
                Self::new("undefined-version").location(location).name(symbol)
            }
        }
    }
}

impl From<&SkippedInput> for Facts {
    fn from(skipped: &SkippedInput) -> Self {
        match skipped {
            SkippedInput::NoImage { location, .. } => Self::new("no-image").location(location),
            SkippedInput::NotRelocatable(location) => Self::new("not-relocatable").location(location),
            SkippedInput::Offloaded(location) => Self::new("offloaded").location(location),
            SkippedInput::HiddenArchive { archive, .. } => Self::new("hidden-archive").file(archive),
            SkippedInput::AfterForeignMember(location, _) => Self::new("foreign-member").location(location),
            SkippedInput::Truncated(error) => Self::new("truncated").location(&error.location),
            SkippedInput::Misnamed(error) => Self::new("misnamed").location(&error.location),
            SkippedInput::LaterModules(location, _) => Self::new("later-modules").location(location),
            SkippedInput::NoWrapper(location) => Self::new("no-wrapper").location(location),
            SkippedInput::HiddenByHostLto(location) => Self::new("host-lto").location(location),
            SkippedInput::BareImage(location) => Self::new("bare-image").location(location),
            SkippedInput::DiscardedRegions(locations) => Self::new("discarded-regions").locations(locations),
            SkippedInput::UnboundedRegions(_) => Self::new("no-offload-option"),
            SkippedInput::OtherEntries(location) => Self::new("other-release").location(location),
            SkippedInput::NotOffloaded(locations, _) => Self::new("not-offloaded").locations(locations),
            SkippedInput::AlreadyLinked { location, .. } => Self::new("already-linked").location(location),
        }
    }
}

impl From<&LaunchError> for Facts {
    fn from(error: &LaunchError) -> Self {
        match error {
            LaunchError::Unregistered { link, .. } => Self::new("unregistered").location(&link.location),
            LaunchError::ExtraCalls(repeats) => Self::new("surplus").location(&repeats.link.location),
            LaunchError::Overflow(repeats) => Self::new("overflow").location(&repeats.link.location),
            LaunchError::RuntimeMix { link, user, .. } => Self::new("runtime-mix").file(&link.binary).file(user),
            LaunchError::ForeignStub { user, owner } => Self::new("foreign-stub").file(user).file(owner),
            LaunchError::Image { location, gpus, error, .. } => {
                let cause = match error {
                    ImageError::NoCode { .. } => "no-code",
                    ImageError::LeftOutByNvlink => "left-out-by-nvlink",
                    ImageError::LeftOutByDriver => "left-out-by-driver",
                    ImageError::Undefined { .. } => "undefined-in-driver",
                    ImageError::Duplicate(_) => "duplicate-in-driver",
                    ImageError::TooNew { .. } => "too-new",
                    ImageError::Zstd { .. } => "compression",
                };
                Self::new(cause).location(location).gpus(gpus)
            }
            LaunchError::OldDriver { location, .. } => Self::new("old-driver").location(location),
            LaunchError::KernelsWithoutCode { location, kernels, gpus } => {
                Self::new("kernels-without-code").location(location).names(kernels).gpus(gpus)
            }
            LaunchError::HostPassOnly { location, kernels, callers } => {
                Self::new("host-pass-only").location(location).names(kernels).names(callers)
            }
            LaunchError::NoRegionTable(location) => Self::new("discarded-regions").location(location),
            LaunchError::NeverLinked { locations, .. } => Self::new("never-linked").locations(locations),
            LaunchError::Stale(stale) => {
                Self::new("stale").location(stale.copy.as_ref().unwrap_or(&stale.link.location))
            }
            LaunchError::VariableCopies { links, .. } => {
                Self::new("variable-copies").locations(links.iter().map(|link| &link.location))
            }
            LaunchError::Hip { location, gpus, error } => {
                let cause = match error {
                    HipError::NoCode(_) => "no-code",
                    HipError::NeedsSetting(_) => "needs-setting",
                    HipError::NoKernels(_) => "no-kernels",
                    HipError::Compressed { .. } => "compression",
                };
                Self::new(cause).location(location).gpus(gpus)
            }
            LaunchError::OtherPlatform(_) => Self::new("other-vendor"),
        }
    }
}

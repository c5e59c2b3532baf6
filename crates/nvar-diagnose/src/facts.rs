//! What a finding is about, apart from its words. Baselines and CI locations are made of these facts.
//!
//! Baselines store each `cause`, so none may be renamed. Every match here is exhaustive, so that a new fault must say
//! what tells it from others.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use nvar_formats::GpuTarget;
use nvar_link::{
    Doubt, Fault, HipFault, HostDoubt, HostFault, ImageFault, LaunchDoubt, LaunchFault, Lost, Place, Rejection, Warning,
};

use crate::wording::{file_name, module_name};

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Facts {
    /// Tells the causes of one code apart.
    pub cause: &'static str,
    /// The files at fault. Each counts alone in a baseline.
    pub files: Vec<PathBuf>,
    /// The options, programs, modules or messages of other tools at fault. Each counts alone too.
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

    pub fn place(self, place: &Place) -> Self {
        self.places([place])
    }

    pub fn places<'p>(mut self, places: impl IntoIterator<Item = &'p Place>) -> Self {
        self.files.extend(places.into_iter().filter_map(Place::path).map(Path::to_owned));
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

    /// For a program, whose directory differs between machines.
    fn program(self, program: &[u8]) -> Self {
        self.name(file_name(nvar_link::as_path(program)))
    }
}

impl From<&Fault> for Facts {
    fn from(fault: &Fault) -> Self {
        match fault {
            Fault::Rejected(rejection) => rejection.into(),
            Fault::Unusable(error) => Self::new("unusable").place(&error.place),
            Fault::ThinMember(place) => Self::new("thin-member").place(place),
            Fault::TooNew(place, _) => Self::new("too-new").place(place),
            Fault::WrongTarget(place, own) => Self::new("wrong-target").place(place).name(own),
            Fault::NeedsLto(place) => Self::new("needs-lto").place(place),
            Fault::NoNvvm(_) => Self::new("no-nvvm"),
            Fault::AfterRuntime { module, .. } => Self::new("after-runtime").place(module),
            Fault::LtoWithoutRuntime => Self::new("lto-without-runtime"),
            Fault::Clash(clash) => Self::new("clash").places(&clash.places),
            Fault::ModuleTwice { places, .. } => Self::new("module-twice").places(places),
            Fault::Registers { .. } => Self::new("registers"),
            Fault::SharedMemory { .. } => Self::new("shared-memory"),
            Fault::ConstantMemory { .. } => Self::new("constant-memory"),
            Fault::Warning(Warning::NoImage(place)) => Self::new("no-image").place(place),
            Fault::Warning(Warning::SkippedLibrary { path, .. }) => Self::new("skipped-library").file(path),
            Fault::Warning(Warning::Recursion(_)) => Self::new("recursion"),
            Fault::Warning(Warning::NoLtoInput) => Self::new("no-lto-input"),
            Fault::NoBitcode => Self::new("no-bitcode"),
            Fault::JoinedBitcode(place) => Self::new("joined-bitcode").place(place),
            Fault::ConflictingTargets(sides) => {
                Self::new("conflicting-targets").places(sides.iter().map(|(_, place)| place))
            }
            Fault::NoLibrary(name) => Self::new("no-library").name(format_args!("-l{name}")),
        }
    }
}

impl From<&Rejection> for Facts {
    fn from(rejection: &Rejection) -> Self {
        match rejection {
            Rejection::NoInputs => Self::new("no-inputs"),
            Rejection::Lacks(option) => Self::new("lacks-option").name(option),
            Rejection::MissingValue(option) => Self::new("missing-value").name(option),
            Rejection::UnreadableOptionsFile(error) => Self::new("options-file").place(&error.place),
            Rejection::NoOutputDirectory(directory) => Self::new("output-directory").file(directory),
            Rejection::UnknownFileType(name, _) => Self::new("file-type").file(nvar_link::as_path(name)),
            Rejection::HostOption(option, _) => Self::new("host-option").name(option),
            Rejection::Conflict(one, other, _) => Self::new("conflict").names([one, other]),
            Rejection::Target(name, ..) => Self::new("target").name(name),
            Rejection::ByDriver(refusal) | Rejection::OffloadTargets(refusal) => {
                Self::new(refusal.kind).names(&refusal.about)
            }
        }
    }
}

impl From<&Doubt> for Facts {
    fn from(doubt: &Doubt) -> Self {
        match doubt {
            Doubt::Program(program) => Self::new("program").program(program),
            Doubt::Option(option) => Self::new("option").name(option),
            Doubt::Source(path) => Self::new("source").file(path),
            Doubt::NativeTarget => Self::new("native-target"),
            Doubt::Input(error) => Self::new("input").place(&error.place),
            Doubt::ToolkitLibrary(name) => Self::new("toolkit-library").name(format_args!("-l{name}")),
            Doubt::Opaque(place) => Self::new("opaque").place(place),
            Doubt::Optimiser => Self::new("optimiser"),
            Doubt::Registers { kernel, .. } => Self::new("registers").names(&kernel.from),
            Doubt::WeakCopies => Self::new("weak-copies"),
            Doubt::ReplacedCopy(copy) => Self::new("replaced-copy").place(&copy.place),
            Doubt::NearSharedLimit(kernel) => Self::new("near-shared-limit").names(&kernel.from),
            Doubt::NearConstantLimit => Self::new("near-constant-limit"),
            Doubt::NoPlan(driver) => Self::new("no-plan").program(driver),
            Doubt::PassedThrough(place, label) => Self::new("passed-through").places(place).name(label),
            Doubt::OffloadedCuda(place) => Self::new("offloaded-cuda").place(place),
            Doubt::Folding => Self::new("folding"),
        }
    }
}

impl From<&HostFault> for Facts {
    fn from(fault: &HostFault) -> Self {
        match fault {
            HostFault::Rejected(refusal) => Self::new(refusal.kind).names(&refusal.about),
            HostFault::NoLibrary { name, .. } => Self::new("no-library").name(format_args!("-l{name}")),
            HostFault::Unusable(error) => Self::new("unusable").place(&error.place),
            HostFault::NoIndex(archive) => Self::new("no-index").file(archive),
            HostFault::SharedInStaticLink(library) => Self::new("shared-in-static-link").file(library),
            HostFault::Duplicate { places, .. } => Self::new("duplicate").places(places),
            HostFault::HiddenFromLibrary { place, .. } => Self::new("hidden").place(place),
            HostFault::NotPositionIndependent { place, .. } => Self::new("not-position-independent").place(place),
            HostFault::TooLarge(_) => Self::new("too-large"),
            HostFault::LtoModules(places) => Self::new("lto-modules").places(places),
            HostFault::UndefinedExport { symbol, script } => Self::new("undefined-export").file(script).name(symbol),
            HostFault::UndefinedVersion { symbol, place } => Self::new("undefined-version").place(place).name(symbol),
        }
    }
}

impl From<&HostDoubt> for Facts {
    fn from(doubt: &HostDoubt) -> Self {
        match doubt {
            HostDoubt::Option(option) => Self::new("option").name(option),
            HostDoubt::Source(path) => Self::new("source").file(path),
            HostDoubt::NoPlan(driver) => Self::new("no-plan").program(driver),
            HostDoubt::Linker(program) => Self::new("linker").program(program),
            HostDoubt::NoToolkit => Self::new("no-toolkit"),
            HostDoubt::Input(error) => Self::new("input").place(&error.place),
            HostDoubt::GccOffload(places) => Self::new("gcc-offload").places(places),
            HostDoubt::Optimiser(symbols) => Self::new("optimiser").names(symbols),
            HostDoubt::Release(_) => Self::new("release"),
            HostDoubt::DemangledPatterns(script) => Self::new("demangled-patterns").file(script),
            HostDoubt::NearSizeLimit(_) => Self::new("near-size-limit"),
        }
    }
}

impl From<&Lost> for Facts {
    fn from(lost: &Lost) -> Self {
        match lost {
            Lost::NoImage { place, .. } => Self::new("no-image").place(place),
            Lost::NotRelocatable(place) => Self::new("not-relocatable").place(place),
            Lost::Offloaded(place) => Self::new("offloaded").place(place),
            Lost::HiddenArchive { archive, .. } => Self::new("hidden-archive").file(archive),
            Lost::AfterForeignMember(place, _) => Self::new("foreign-member").place(place),
            Lost::Truncated(error) => Self::new("truncated").place(&error.place),
            Lost::Misnamed(error) => Self::new("misnamed").place(&error.place),
            Lost::LaterModules(place, _) => Self::new("later-modules").place(place),
            Lost::NoWrapper(place) => Self::new("no-wrapper").place(place),
            Lost::HiddenByHostLto(place) => Self::new("host-lto").place(place),
            Lost::BareImage(place) => Self::new("bare-image").place(place),
            Lost::AlreadyLinked { place, .. } => Self::new("already-linked").place(place),
        }
    }
}

impl From<&LaunchFault> for Facts {
    fn from(fault: &LaunchFault) -> Self {
        match fault {
            LaunchFault::Unregistered { link, .. } => Self::new("unregistered").place(&link.place),
            LaunchFault::Surplus(repeats) => Self::new("surplus").place(&repeats.link.place),
            LaunchFault::Overflow(repeats) => Self::new("overflow").place(&repeats.link.place),
            LaunchFault::RuntimeMix { link, user, .. } => Self::new("runtime-mix").file(&link.binary).file(user),
            LaunchFault::ForeignStub { user, owner } => Self::new("foreign-stub").file(user).file(owner),
            LaunchFault::Image { place, gpus, fault, .. } => {
                let cause = match fault {
                    ImageFault::NoCode { .. } => "no-code",
                    ImageFault::LeftOutByNvlink => "left-out-by-nvlink",
                    ImageFault::LeftOutByDriver => "left-out-by-driver",
                    ImageFault::Undefined { .. } => "undefined-in-driver",
                    ImageFault::Duplicate(_) => "duplicate-in-driver",
                    ImageFault::TooNew { .. } => "too-new",
                    ImageFault::Zstd { .. } => "compression",
                };
                Self::new(cause).place(place).gpus(gpus)
            }
            LaunchFault::OldDriver { place, .. } => Self::new("old-driver").place(place),
            LaunchFault::KernelsWithoutCode { place, kernels, gpus } => {
                Self::new("kernels-without-code").place(place).names(kernels).gpus(gpus)
            }
            LaunchFault::HostPassOnly { place, kernels, callers } => {
                Self::new("host-pass-only").place(place).names(kernels).names(callers)
            }
            LaunchFault::OffloadEntriesWithoutCode(place) => Self::new("never-linked").place(place),
            LaunchFault::Stale(stale) => Self::new("stale").place(stale.copy.as_ref().unwrap_or(&stale.link.place)),
            LaunchFault::VariableCopies { links, .. } => {
                Self::new("variable-copies").places(links.iter().map(|link| &link.place))
            }
            LaunchFault::Hip { place, gpus, fault } => {
                let cause = match fault {
                    HipFault::NoCode(_) => "no-code",
                    HipFault::NeedsSetting(_) => "needs-setting",
                    HipFault::NoKernels(_) => "no-kernels",
                    HipFault::NeverLinked => "never-linked",
                    HipFault::Compressed { .. } => "compression",
                };
                Self::new(cause).place(place).gpus(gpus)
            }
            LaunchFault::OtherPlatform(_) => Self::new("other-vendor"),
        }
    }
}

impl From<&LaunchDoubt> for Facts {
    fn from(doubt: &LaunchDoubt) -> Self {
        match doubt {
            LaunchDoubt::Unreadable(error) => Self::new("unreadable").place(&error.place),
            LaunchDoubt::HipCompression { place, .. } => Self::new("compression").place(place),
            LaunchDoubt::PassedThrough(place, _) => Self::new("passed-through").place(place),
            LaunchDoubt::Kpacked(place) => Self::new("kpack").place(place),
            LaunchDoubt::NoSections(place) => Self::new("no-sections").place(place),
            LaunchDoubt::Constructors(place) => Self::new("constructors").place(place),
            LaunchDoubt::Lists(place) => Self::new("several-links").place(place),
            LaunchDoubt::NoLink { module, definer } => Self::new("no-link").place(definer).name(module_name(module)),
            LaunchDoubt::Code { module, link } => {
                Self::new("link-code").place(link).names(module.iter().map(module_name))
            }
        }
    }
}

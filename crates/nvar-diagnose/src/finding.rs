//! Findings: one for each cause. Every output format renders these, so no two can disagree.

use bstr::BString;
use nvar_formats::GpuTarget;
use nvar_link::{
    Affected, Coverage, DeviceNeed, Flavour, HostNeed, Place, Reference, Share, Source, Stage, Symbol, Toolchain,
};

use crate::{HostInput, Mend, demangle};

/// Codes are stable. docs/codes.md explains each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Code {
    UndefinedDeviceSymbol,
    UndefinedHostSymbol,
    MissingDeviceLink,
    MissingHostLibrary,
    StaleDeviceLink,
    HiddenSymbol,
    MissingSharedLibrary,
    MissingSymbolVersion,
    LinkOrder,
    MissingLibrary,
    DuplicateHostSymbol,
    RegisteredTwice,
    DeviceOnlyCopy,
    ModuleCopies,
    RegistrationOverflow,
    RuntimeMix,
    NoKernelImage,
    DriverTooOld,
    NotPositionIndependent,
    HostLto,
    BinaryTooLarge,
    VersionScript,
    DuplicateDeviceSymbol,
    MismatchedDeviceSymbol,
    DuplicateModule,
    DeviceRuntimeOrder,
    ToolkitTooOld,
    LtoMismatch,
    TargetMismatch,
    RegisterLimit,
    SharedMemoryLimit,
    ConstantMemoryLimit,
    UnusableInput,
    RejectedCommand,
    WarningAsError,
    MissingTarget,
    HiddenArchive,
    LostDeviceCode,
    DeviceVariableCopies,
    UnmodelledCommand,
    UndecidedLink,
    UndecidedLaunch,
    OpaqueDeviceCode,
    MissingSystemLibraries,
    UnreadableFile,
}

impl Code {
    pub fn name(self) -> &'static str {
        match self {
            Self::UndefinedDeviceSymbol => "undefined-device-symbol",
            Self::UndefinedHostSymbol => "undefined-host-symbol",
            Self::MissingDeviceLink => "missing-device-link",
            Self::MissingHostLibrary => "missing-host-library",
            Self::StaleDeviceLink => "stale-device-link",
            Self::HiddenSymbol => "hidden-symbol",
            Self::MissingSharedLibrary => "missing-shared-library",
            Self::MissingSymbolVersion => "missing-symbol-version",
            Self::LinkOrder => "link-order",
            Self::MissingLibrary => "missing-library",
            Self::DuplicateHostSymbol => "duplicate-host-symbol",
            Self::RegisteredTwice => "registered-twice",
            Self::DeviceOnlyCopy => "device-only-copy",
            Self::ModuleCopies => "module-copies",
            Self::RegistrationOverflow => "registration-overflow",
            Self::RuntimeMix => "runtime-mix",
            Self::NoKernelImage => "no-kernel-image",
            Self::DriverTooOld => "driver-too-old",
            Self::NotPositionIndependent => "not-position-independent",
            Self::HostLto => "host-lto",
            Self::BinaryTooLarge => "binary-too-large",
            Self::VersionScript => "version-script",
            Self::DuplicateDeviceSymbol => "duplicate-device-symbol",
            Self::MismatchedDeviceSymbol => "mismatched-device-symbol",
            Self::DuplicateModule => "duplicate-module",
            Self::DeviceRuntimeOrder => "device-runtime-order",
            Self::ToolkitTooOld => "toolkit-too-old",
            Self::LtoMismatch => "lto-mismatch",
            Self::TargetMismatch => "target-mismatch",
            Self::RegisterLimit => "register-limit",
            Self::SharedMemoryLimit => "shared-memory-limit",
            Self::ConstantMemoryLimit => "constant-memory-limit",
            Self::UnusableInput => "unusable-input",
            Self::RejectedCommand => "rejected-command",
            Self::WarningAsError => "warning-as-error",
            Self::MissingTarget => "missing-target",
            Self::HiddenArchive => "hidden-archive",
            Self::LostDeviceCode => "lost-device-code",
            Self::DeviceVariableCopies => "device-variable-copies",
            Self::UnmodelledCommand => "unmodelled-command",
            Self::UndecidedLink => "undecided-link",
            Self::UndecidedLaunch => "undecided-launch",
            Self::OpaqueDeviceCode => "opaque-device-code",
            Self::MissingSystemLibraries => "missing-system-libraries",
            Self::UnreadableFile => "unreadable-file",
        }
    }

    /// Where it concerns the stage that was asked about.
    fn severity(self) -> Severity {
        let is_loss = matches!(self, Self::MissingTarget | Self::HiddenArchive | Self::LostDeviceCode);
        if is_loss || self.is_blind_spot() || self == Self::UnreadableFile {
            Severity::Warning
        } else {
            Severity::Error
        }
    }

    fn is_blind_spot(self) -> bool {
        matches!(
            self,
            Self::UnmodelledCommand
                | Self::UndecidedLink
                | Self::UndecidedLaunch
                | Self::OpaqueDeviceCode
                | Self::MissingSystemLibraries
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    Error,
    Warning,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub stage: Stage,
    pub cause: String,
    /// What this cause concerns.
    pub subjects: Vec<Subject>,
    /// The kernels that a fault of the launch concerns.
    pub affected: Vec<Affected>,
    pub notes: Vec<String>,
    /// Alternatives, the likeliest first.
    pub fixes: Vec<String>,
}

impl Finding {
    pub(crate) fn new(code: Code, stage: Stage, cause: String, subjects: Vec<Subject>) -> Self {
        Self {
            code,
            severity: code.severity(),
            stage,
            cause,
            subjects,
            affected: Vec::new(),
            notes: Vec::new(),
            fixes: Vec::new(),
        }
    }

    /// For a device link's cause that concerns no symbol.
    pub(crate) fn for_targets(code: Code, cause: String, targets: &[GpuTarget]) -> Self {
        let subject = (!targets.is_empty()).then(|| Subject { targets: targets.to_vec(), ..Subject::default() });
        Self::new(code, Stage::DeviceLink, cause, Vec::from_iter(subject))
    }

    /// For trouble that a command stores up for a later stage.
    pub(crate) fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub(crate) fn notes(mut self, notes: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(notes);
        self
    }

    pub(crate) fn note(self, note: impl Into<String>) -> Self {
        self.notes([note.into()])
    }

    /// Lists first, among the definitions, the one that the fix uses.
    pub(crate) fn leading_with(mut self, source: &Source) -> Self {
        for subject in &mut self.subjects {
            subject.defined_in.sort_by_key(|place| place.file != source.place.file);
        }
        self
    }

    pub(crate) fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fixes.push(fix.into());
        self
    }
}

/// One symbol, library or kernel.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Subject {
    /// A sentence that stands alone.
    pub message: String,
    pub symbol: Option<Symbol>,
    pub version: Option<BString>,
    pub library: Option<BString>,
    /// The source file that a module's symbol stands for.
    pub source_file: Option<String>,
    pub targets: Vec<GpuTarget>,
    pub referenced_by: Vec<Reference>,
    pub call_chain: Vec<Reference>,
    pub defined_in: Vec<Place>,
    /// The kernel that is over a limit, and who contributes how much.
    pub kernel: Option<Symbol>,
    pub shares: Vec<Share>,
}

impl Subject {
    pub(crate) fn of_device(need: &DeviceNeed) -> Self {
        Self {
            message: format!("{} is used on the device, and no input defines it", demangle(&need.symbol)),
            symbol: Some(need.symbol.clone()),
            targets: need.targets.clone(),
            referenced_by: need.referenced_by.clone(),
            call_chain: need.call_chain.clone(),
            ..Self::default()
        }
    }

    pub(crate) fn of_host(need: &HostNeed, source_file: Option<String>, defined_in: Vec<Place>) -> Self {
        let origin = source_file.iter().map(|file| format!(", of {file},")).collect::<String>();
        Self {
            message: format!("{}{origin} is used on the host, and no input defines it", demangle(&need.symbol)),
            symbol: Some(need.symbol.clone()),
            version: need.version.clone(),
            source_file,
            referenced_by: need.referenced_by.clone(),
            defined_in,
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Fail,
    Unknown,
}

/// Errors come first.
pub struct Report {
    pub findings: Vec<Finding>,
    /// What a device link was checked for.
    pub toolchain: Option<Toolchain>,
    /// The linker that a host link was checked for.
    pub linker: Option<Flavour>,
    /// What a device link that passes leaves for the host link to supply.
    pub host_inputs: Vec<HostInput>,
    /// A command that mends every error.
    pub mend: Option<Mend>,
    /// The GPUs that have code, if none was named.
    pub coverage: Option<Coverage>,
}

impl Report {
    pub(crate) fn new(findings: impl IntoIterator<Item = Finding>) -> Self {
        let mut findings = Vec::from_iter(findings);
        findings.sort_by_key(|finding| finding.severity);
        Self { findings, toolchain: None, linker: None, host_inputs: Vec::new(), mend: None, coverage: None }
    }

    /// Joins the two halves of a whole link.
    pub fn followed_by(self, host: Self) -> Self {
        let findings = self.findings.into_iter().chain(host.findings);
        Self { toolchain: self.toolchain, linker: host.linker, mend: host.mend, ..Self::new(findings) }
    }

    pub fn verdict(&self) -> Verdict {
        if self.findings.iter().any(|finding| finding.severity == Severity::Error) {
            Verdict::Fail
        } else if self.findings.iter().any(|finding| finding.code.is_blind_spot()) {
            Verdict::Unknown
        } else {
            Verdict::Pass
        }
    }
}

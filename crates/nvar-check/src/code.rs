//! The stable codes of findings. docs/codes.md explains each.

use crate::outcome::Stage;

macro_rules! codes {
    ($($variant:ident => $name:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Code { $($variant,)* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

codes! {
    UndefinedDeviceSymbol => "undefined-device-symbol",
    UndefinedHostSymbol => "undefined-host-symbol",
    MissingDeviceLink => "missing-device-link",
    MissingHostLibrary => "missing-host-library",
    StaleDeviceLink => "stale-device-link",
    HiddenSymbol => "hidden-symbol",
    MissingSharedLibrary => "missing-shared-library",
    MissingSymbolVersion => "missing-symbol-version",
    LinkOrder => "link-order",
    MissingLibrary => "missing-library",
    DuplicateHostSymbol => "duplicate-host-symbol",
    RegisteredTwice => "registered-twice",
    DeviceOnlyCopy => "device-only-copy",
    ModuleCopies => "module-copies",
    RegistrationOverflow => "registration-overflow",
    RuntimeMix => "runtime-mix",
    NoKernelImage => "no-kernel-image",
    DriverTooOld => "driver-too-old",
    NotPositionIndependent => "not-position-independent",
    HostLto => "host-lto",
    BinaryTooLarge => "binary-too-large",
    VersionScript => "version-script",
    DuplicateDeviceSymbol => "duplicate-device-symbol",
    MismatchedDeviceSymbol => "mismatched-device-symbol",
    DuplicateModule => "duplicate-module",
    DeviceRuntimeOrder => "device-runtime-order",
    ToolkitTooOld => "toolkit-too-old",
    LtoMismatch => "lto-mismatch",
    TargetMismatch => "target-mismatch",
    RegisterLimit => "register-limit",
    SharedMemoryLimit => "shared-memory-limit",
    ConstantMemoryLimit => "constant-memory-limit",
    UnusableInput => "unusable-input",
    RejectedCommand => "rejected-command",
    WarningAsError => "warning-as-error",
    MissingDeviceArchive => "missing-device-archive",
    StaleDeviceArchive => "stale-device-archive",
    ShadowedDeviceArchive => "shadowed-device-archive",
    PluginConflict => "plugin-conflict",
    LoggedError => "logged-error",
    MissingTarget => "missing-target",
    HiddenArchive => "hidden-archive",
    LostDeviceCode => "lost-device-code",
    DeviceVariableCopies => "device-variable-copies",
    UnmodelledCommand => "unmodelled-command",
    UndecidedLink => "undecided-link",
    UndecidedLaunch => "undecided-launch",
    OpaqueDeviceCode => "opaque-device-code",
    MissingSystemLibraries => "missing-system-libraries",
    UnreadableFile => "unreadable-file",
    NothingChecked => "nothing-checked",
}

impl Code {
    /// Where it concerns the stage that was asked about.
    pub(crate) fn severity(self) -> Severity {
        let is_loss = matches!(self, Self::MissingTarget | Self::HiddenArchive | Self::LostDeviceCode);
        if is_loss || self.is_blind_spot() || self == Self::UnreadableFile {
            Severity::Warning
        } else {
            Severity::Error
        }
    }

    /// The stage of a failed link that has this code, where nothing else tells it.
    pub(crate) fn link_stage(self) -> Stage {
        match self {
            Self::UndefinedDeviceSymbol
            | Self::DuplicateDeviceSymbol
            | Self::MismatchedDeviceSymbol
            | Self::DuplicateModule
            | Self::DeviceRuntimeOrder
            | Self::ToolkitTooOld
            | Self::LtoMismatch
            | Self::TargetMismatch
            | Self::RegisterLimit
            | Self::SharedMemoryLimit
            | Self::ConstantMemoryLimit
            | Self::WarningAsError => Stage::DeviceLink,
            _ => Stage::HostLink,
        }
    }

    pub(crate) fn is_blind_spot(self) -> bool {
        matches!(
            self,
            Self::UnmodelledCommand
                | Self::UndecidedLink
                | Self::UndecidedLaunch
                | Self::OpaqueDeviceCode
                | Self::MissingSystemLibraries
                | Self::NothingChecked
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

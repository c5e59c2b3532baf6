//! Why a host link fails, or why that cannot be told.

use std::path::PathBuf;

use bstr::BString;
use nvar_formats::Addressing;
use nvar_input::{InputError, Location, Symbol, Unknown};

/// Why the command fails, apart from undefined symbols.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum HostLinkError {
    /// By the driver or the linker, for this reason.
    Rejected(Refusal),
    NoLibrary {
        /// What follows `-l`.
        name: BString,
        only_archives: bool,
    },
    Unusable(InputError),
    NoIndex(PathBuf),
    SharedInStaticLink(PathBuf),
    Duplicate {
        symbol: Symbol,
        locations: [Location; 2],
    },
    /// A program keeps to itself what a shared library needs.
    HiddenFromLibrary {
        symbol: Symbol,
        location: Location,
        library: PathBuf,
    },
    /// The object's first such reference. A local symbol may have no name.
    NotPositionIndependent {
        location: Location,
        symbol: Option<Symbol>,
        addressing: Addressing,
    },
    /// The bytes of device code in each input that has some.
    TooLarge(Vec<(Location, u64)>),
    /// Objects of nvcc whose assembly GCC's LTO puts in one file, where it clashes.
    LtoModules(Vec<Location>),
    /// A version script exports it by name.
    UndefinedExport {
        symbol: Symbol,
        script: PathBuf,
    },
    /// An object gives it a version that no script has.
    UndefinedVersion {
        symbol: Symbol,
        location: Location,
    },
}

/// Why a compiler driver or a host linker refuses its command.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Refusal {
    NoInputs,
    /// This option is the last argument, and requires a value.
    MissingValue(BString),
    /// The linker that the driver would run is not on the `PATH`.
    NoLinker(BString),
    NoOutputDirectory(PathBuf),
    /// The first option, such as `--end-group`, lacks the second.
    Unbalanced {
        option: &'static str,
        partner: &'static str,
    },
    /// `--start-group` is inside another group, which gold and lld reject.
    NestedGroup,
    /// The driver printed this error when nvar probed it with `-###`.
    ByDriver(String),
}

/// What ends the reading of a command.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Problem {
    Error(HostLinkError),
    Unknown(Unknown),
}

impl From<HostLinkError> for Problem {
    fn from(error: HostLinkError) -> Self {
        Self::Error(error)
    }
}

impl From<Unknown> for Problem {
    fn from(unknown: Unknown) -> Self {
        Self::Unknown(unknown)
    }
}

//! Lists the errors of a host link. The command parsers report them too, so they are not in `host_link`.

use std::path::PathBuf;

use bstr::BString;
use nvar_formats::Addressing;
use nvar_input::{InputError, Location, Symbol, Unknown};

/// A reason why a host link fails, other than an undefined symbol.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum HostLinkError {
    /// The driver or the linker rejects its command line.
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
    /// The output defines a symbol that a shared library refers to, but does not export it.
    HiddenFromLibrary {
        symbol: Symbol,
        location: Location,
        library: PathBuf,
    },
    /// An object needs `-fPIC`. The fields describe its first bad relocation, whose symbol may have no name.
    NotPositionIndependent {
        location: Location,
        symbol: Option<Symbol>,
        addressing: Addressing,
    },
    /// A relocation overflows. The list has the bytes of device code in each input.
    TooLarge(Vec<(Location, u64)>),
    /// GCC's LTO puts the inline assembly of these nvcc objects in one file, where their labels conflict.
    LtoModules(Vec<Location>),
    /// `--error-execstack` is given, and this object or the command line asks for an executable stack.
    ExecutableStack(Location),
    /// `--error-rwx-segments` is given, and this section is both writable and executable.
    WritableCode {
        location: Location,
        section: BString,
    },
    /// A version script exports an undefined symbol by name.
    UndefinedExport {
        symbol: Symbol,
        script: PathBuf,
    },
    /// An object gives a symbol a version that no version script defines.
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
    /// This `--start-group` or `--start-lib` is inside another of either kind, which gold and lld reject.
    Nested(&'static str),
    /// The option belongs to another linker, or to another release of this one.
    UnknownOption(BString),
    /// The option is a compiler's, but was passed to the linker.
    CompilerOption(BString),
    /// The driver printed this error when nvar probed it with `-###`.
    ByDriver(String),
}

/// An error, or a reason why the verdict is unknown.
#[derive(Clone, PartialEq, Eq, Hash)]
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

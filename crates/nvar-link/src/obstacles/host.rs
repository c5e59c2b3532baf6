//! Why a host link fails, or why that cannot be told.

use std::path::PathBuf;

use bstr::BString;
use nvar_formats::Addressing;

use crate::{Flavour, InputError, Place, Symbol};

/// Why the command fails, apart from undefined symbols.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum HostFault {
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
        places: [Place; 2],
    },
    /// A program keeps to itself what a shared library needs.
    HiddenFromLibrary {
        symbol: Symbol,
        place: Place,
        library: PathBuf,
    },
    /// The object's first such reference. A local symbol may have no name.
    NotPositionIndependent {
        place: Place,
        symbol: Option<Symbol>,
        addressing: Addressing,
    },
    /// The bytes of device code in each input that has some.
    TooLarge(Vec<(Place, u64)>),
    /// Objects of nvcc whose assembly GCC's LTO puts in one file, where it clashes.
    LtoModules(Vec<Place>),
    /// A version script exports it by name.
    UndefinedExport {
        symbol: Symbol,
        script: PathBuf,
    },
    /// An object gives it a version that no script has.
    UndefinedVersion {
        symbol: Symbol,
        place: Place,
    },
}

/// Why a compiler driver or a host linker refuses its command.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Refusal {
    /// Baselines store it, so it may not change with the text.
    pub kind: &'static str,
    /// The option, program or message of the tool's own that it concerns.
    pub about: Option<String>,
    pub text: String,
}

impl Refusal {
    pub(crate) fn new(kind: &'static str, about: impl std::fmt::Display, text: impl Into<String>) -> Self {
        Self { kind, about: Some(about.to_string()), text: text.into() }
    }

    pub(crate) fn no_inputs() -> Self {
        Self { kind: "no-inputs", about: None, text: "there are no input files".to_owned() }
    }

    /// For an error in the tool's own words.
    pub(crate) fn by_tool(message: String) -> Self {
        Self::new("by-tool", &message, &message)
    }
}

/// Why the verdict cannot be certain.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum HostDoubt {
    Option(BString),
    /// The driver would compile this first.
    Source(PathBuf),
    /// This driver is absent, or did not name one linker command.
    NoPlan(BString),
    /// This program is none of the four linkers.
    Linker(BString),
    NoToolkit,
    /// The linker may read what nvar cannot, or do what was not tried.
    Input(InputError),
    /// These objects have GCC's offload code, which GCC's plugin links for the device.
    GccOffload(Vec<Place>),
    /// Only intermediate code refers to these undefined symbols, and the optimiser may drop that.
    Optimiser(Vec<Symbol>),
    /// The releases that were tried, on either side of this one, differ about this link.
    Release(Flavour),
    /// It depends on how the linker demangles names for this version script.
    DemangledPatterns(PathBuf),
    NearSizeLimit(u64),
}

/// What ends the reading of a command.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Obstacle {
    Fault(HostFault),
    Doubt(HostDoubt),
}

impl From<HostFault> for Obstacle {
    fn from(fault: HostFault) -> Self {
        Self::Fault(fault)
    }
}

impl From<HostDoubt> for Obstacle {
    fn from(doubt: HostDoubt) -> Self {
        Self::Doubt(doubt)
    }
}

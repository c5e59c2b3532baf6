//! Why a device linker refuses its command line.

use std::path::PathBuf;

use bstr::BString;
use nvar_input::InputError;

use super::named::ArgumentId;
use crate::problem::Refusal;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Rejection {
    NoInputs,
    /// nvlink has no default for this option.
    Lacks(&'static str),
    MissingValue(BString),
    UnreadableOptionsFile(InputError),
    NoOutputDirectory(PathBuf),
    /// nvcc goes by the end of a file's name.
    UnknownFileType(BString, ArgumentId),
    /// An option of the host compiler, given to nvcc as its own.
    HostOption(BString, ArgumentId),
    /// Two options that exclude each other, and the second one's argument.
    Conflict(&'static str, &'static str, Option<ArgumentId>),
    Target(BString, TargetError, ArgumentId),
    /// In the words of a compiler driver.
    ByDriver(Refusal),
    /// The same, of its `--offload-arch` options.
    OffloadTargets(Refusal),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TargetError {
    /// Not one of this toolkit's.
    Unsupported,
    /// `-code`, or `code=`, needs a virtual architecture beside it.
    NeedsVirtualArchitecture,
    /// It cannot be made from the virtual architecture given.
    Incompatible,
    /// A `-gencode` that is not `arch=...,code=...`.
    Malformed,
    /// `lto_80`: a form for compiling, not for linking.
    NotLinkable,
}

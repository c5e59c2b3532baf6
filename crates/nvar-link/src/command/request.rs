//! Describes what a command asks of nvlink, independently of the release, and why a tool may reject the command.

use std::path::PathBuf;

use bstr::BString;
use nvar_formats::Machine;
use nvar_input::{InputError, Unknown};

use super::arguments::{ArgumentId, Named};
use super::targets::TargetOptions;
use crate::nvlink::link::Options;
use crate::problem::Refusal;

/// The parsed options of nvcc or nvlink.
#[derive(Clone, Default)]
pub(crate) struct Request {
    pub(crate) files: Vec<Named<PathBuf>>,
    pub(crate) libraries: Vec<Named<BString>>,
    pub(crate) directories: Vec<PathBuf>,
    pub(crate) targets: TargetOptions,
    pub(crate) output: Option<PathBuf>,
    pub(crate) machine: Option<Machine>,
    pub(crate) product: Product,
    pub(crate) options: Options,
    /// Whether `--nvvmpath` names the library that does LTO.
    pub(crate) has_own_nvvm: bool,
    pub(crate) rejections: Vec<Rejection>,
    /// The arguments that nvar does not model. With any of them, nothing else about the command is certain.
    pub(crate) unknowns: Vec<Unknown>,
}

/// What the command writes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Product {
    /// A cubin or a fatbin.
    #[default]
    Image,
    /// A cubin, and nvlink's list of the modules to register.
    ModuleList,
    /// A host object, which nvcc compiles from that list.
    Object,
    /// A program or a shared library, after a host link.
    Binary,
    /// A program or a shared library, with `-nodlink` or `-cudart none`.
    BinaryWithoutDeviceLink,
}

/// Why a device linker rejects its command line.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Rejection {
    NoInputs,
    /// nvlink has no default for this option.
    MissingOption(&'static str),
    MissingValue(BString),
    UnreadableOptionsFile(InputError),
    NoOutputDirectory(PathBuf),
    /// nvcc does not know the extension of this file.
    UnknownFileType(BString, ArgumentId),
    /// An option of the host compiler, given to nvcc as its own.
    HostOption(BString, ArgumentId),
    /// Two options that exclude each other, and the second one's argument.
    Conflict(&'static str, &'static str, Option<ArgumentId>),
    Target(BString, TargetError, ArgumentId),
    /// A compiler driver rejects the command.
    ByDriver(Refusal),
    /// A compiler driver rejects the `--offload-arch` options.
    OffloadTargets(Refusal),
}

/// What is wrong with the value of `-arch`, `-code` or `-gencode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TargetError {
    /// The toolkit does not support the target.
    Unsupported,
    /// `-code`, or `code=`, needs a virtual architecture beside it.
    NeedsVirtualArchitecture,
    /// The target cannot be compiled from the given virtual architecture.
    Incompatible,
    /// A `-gencode` that is not `arch=...,code=...`.
    Malformed,
    /// A target such as `lto_80` can be compiled for, but not linked for.
    NotLinkable,
}

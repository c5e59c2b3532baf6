//! What a command asks of nvlink, in terms that hold for every version of it.

use std::path::PathBuf;

use bstr::BString;
use nvar_formats::Machine;

use super::{ArgumentId, TargetOptions};
use crate::{Doubt, InputError};

/// Something that a command names, with its argument if a fix can change that.
#[derive(Clone)]
pub(crate) struct Named<T> {
    pub(crate) value: T,
    pub(crate) argument: Option<ArgumentId>,
}

#[derive(Clone, Default)]
pub(crate) struct Request {
    pub(crate) files: Vec<Named<PathBuf>>,
    pub(crate) libraries: Vec<Named<BString>>,
    pub(crate) folders: Vec<PathBuf>,
    pub(crate) targets: TargetOptions,
    pub(crate) output: Option<PathBuf>,
    pub(crate) machine: Option<Machine>,
    pub(crate) product: Product,
    pub(crate) switches: Switches,
    /// `--kernels-used` and `--variables-used`, which together replace the objects' own lists.
    pub(crate) kernels_used: Option<Vec<BString>>,
    pub(crate) variables_used: Option<Vec<BString>>,
    pub(crate) rejections: Vec<Rejection>,
    /// With any of these, nothing else about the command is certain.
    pub(crate) doubts: Vec<Doubt>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Product {
    /// Device code alone.
    #[default]
    Image,
    /// That, and nvlink's list of the modules to register.
    ModuleList,
    /// A host object, which nvcc compiles from that list.
    Object,
    /// A program or a shared library, after a host link.
    Binary,
    /// The same, with no device link before it.
    BinaryAlone,
}

#[derive(Clone, Default)]
pub(crate) struct Switches {
    pub(crate) debug: bool,
    pub(crate) relocatable: bool,
    pub(crate) lto: bool,
    pub(crate) has_own_nvvm: bool,
    pub(crate) ignore_host_info: bool,
    pub(crate) keep_system_libraries: bool,
    pub(crate) warnings_are_errors: bool,
    pub(crate) no_warnings: bool,
    pub(crate) no_target_warning: bool,
    pub(crate) no_stack_warning: bool,
}

/// Why the tool refuses its command line.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Rejection {
    NoInputs,
    /// nvlink has no default for this option.
    Lacks(&'static str),
    MissingValue(BString),
    UnreadableOptionsFile(InputError),
    NoOutputFolder(PathBuf),
    /// nvcc goes by the end of a file's name.
    UnknownFileType(BString, ArgumentId),
    /// An option of the host compiler, given to nvcc as its own.
    HostOption(BString, ArgumentId),
    /// Two options that exclude each other, and the second one's argument.
    Conflict(&'static str, &'static str, Option<ArgumentId>),
    Target(BString, TargetFault, ArgumentId),
    /// In the words of a compiler driver.
    ByDriver(String),
    /// The same, of its `--offload-arch` options.
    OffloadTargets(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TargetFault {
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

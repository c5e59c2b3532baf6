//! What a command asks of nvlink, in terms that hold for every version of it.

use std::path::PathBuf;

use bstr::BString;
use nvar_formats::Machine;
use nvar_input::Unknown;

use super::named::Named;
use super::rejection::Rejection;
use super::targets::TargetOptions;

#[derive(Clone, Default)]
pub(crate) struct Request {
    pub(crate) files: Vec<Named<PathBuf>>,
    pub(crate) libraries: Vec<Named<BString>>,
    pub(crate) directories: Vec<PathBuf>,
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
    pub(crate) unknowns: Vec<Unknown>,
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

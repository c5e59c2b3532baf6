//! Describes what a command asks of nvlink, independently of the release, and why a tool may reject the command.

use std::path::PathBuf;

use bstr::BString;
use nvar_formats::Machine;
use nvar_gpu::Rules;
use nvar_input::{InputError, Unknown};

use super::arguments::{ArgumentId, Named};
use super::invocation::Tool;
use super::nvcc::DEVICE_RUNTIME;
use super::targets::TargetOptions;
use crate::nvlink::link::Options;
use crate::problem::Refusal;

/// The parsed options of nvcc or nvlink.
#[derive(Clone, Default)]
pub(crate) struct Request {
    pub(crate) files: Vec<Named<PathBuf>>,
    pub(crate) libraries: Vec<Named<BString>>,
    pub(crate) directories: Vec<PathBuf>,
    /// How many of the first `libraries` and `directories` come from `-Xnvlink`.
    pub(super) passed_on: (usize, usize),
    /// The options by their short names, each with the tool that reads it.
    pub(super) names: Vec<(Tool, &'static str)>,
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

impl Request {
    /// Returns the `-l` libraries in the order of nvlink's command line.
    pub(crate) fn libraries_in_order(&self, rules: &Rules) -> Vec<&Named<BString>> {
        let mut libraries = Vec::from_iter(&self.libraries);
        if !rules.nvlink_options_lead {
            // The device runtime that nvcc adds stays last.
            let adds_runtime =
                libraries.last().is_some_and(|last| last.argument.is_none() && last.value == DEVICE_RUNTIME);
            let end = (libraries.len() - usize::from(adds_runtime)).max(self.passed_on.0);
            libraries[..end].rotate_left(self.passed_on.0);
        }
        libraries
    }

    /// Returns the `-L` directories in the order of nvlink's command line. nvcc adds those of its `toolkit`.
    pub(crate) fn directories_in_order(&self, toolkit: &[PathBuf], rules: &Rules) -> Vec<PathBuf> {
        let mut directories = [&self.directories, toolkit].concat();
        if !rules.nvlink_options_lead {
            directories.rotate_left(self.passed_on.1);
        }
        directories
    }

    /// Returns the options that only later releases have.
    pub(crate) fn later_options(&self, rules: &Rules) -> impl Iterator<Item = (Tool, &'static str)> {
        let lacks = |tool| if tool == Tool::Nvcc { rules.nvcc_lacks } else { rules.nvlink_lacks };
        self.names.iter().copied().filter(move |(tool, name)| lacks(*tool).contains(name))
    }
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
    /// An option of nvcc or nvlink that only later releases have.
    LaterOption(Tool, &'static str),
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

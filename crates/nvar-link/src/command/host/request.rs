//! What a command asks of a host linker, in terms that hold for all four.

use std::path::PathBuf;

use bstr::BString;
use nvar_formats::Machine;
use nvar_input::{Unknown, as_path, path_bytes};

use crate::command::named::ArgumentId;
use crate::problem::HostLinkError;

#[derive(Default)]
pub(crate) struct HostRequest {
    pub(crate) items: Vec<Item>,
    pub(crate) directories: Vec<PathBuf>,
    /// Without those that a driver adds.
    pub(crate) typed_directories: Vec<PathBuf>,
    /// Each is a list with colons.
    pub(crate) rpath: Vec<BString>,
    pub(crate) rpath_link: Vec<BString>,
    /// An RPATH, and not a RUNPATH.
    pub(crate) writes_old_rpath: bool,
    pub(crate) soname: Option<BString>,
    pub(crate) sysroot: Option<PathBuf>,
    pub(crate) no_default_directories: bool,
    pub(crate) output: Option<PathBuf>,
    pub(crate) kind: OutputKind,
    pub(crate) machine: Option<Machine>,
    /// `-static` holds for the whole link, and not only from its place.
    pub(crate) is_static: bool,
    /// It names the loader, or says that there is none.
    pub(crate) chooses_loader: bool,
    /// Whether undefined symbols are errors, where the command says so.
    pub(crate) checks_objects: Option<bool>,
    pub(crate) checks_libraries: Option<bool>,
    pub(crate) only_warns_of_undefined: bool,
    pub(crate) allows_duplicates: bool,
    pub(crate) allows_undefined_versions: Option<bool>,
    pub(crate) allows_text_relocations: Option<bool>,
    pub(crate) collects_garbage: bool,
    pub(crate) exports_all: bool,
    pub(crate) symbolic: Symbolic,
    pub(crate) version_scripts: Vec<PathBuf>,
    pub(crate) dynamic_lists: Vec<PathBuf>,
    pub(crate) exported: Vec<BString>,
    pub(crate) hidden_archives: Vec<BString>,
    pub(crate) entry: Option<BString>,
    /// Of `-u` and `--require-defined`.
    pub(crate) wanted: Vec<BString>,
    pub(crate) required: Vec<BString>,
    /// Of `--defsym`.
    pub(crate) assigned: Vec<BString>,
    pub(crate) wrapped: Vec<BString>,
    pub(crate) has_gcc_plugin: bool,
    pub(crate) has_llvm_plugin: bool,
    /// An option that can fail a link for reasons that nvar does not see.
    pub(crate) risky_option: Option<BString>,
    pub(crate) errors: Vec<HostLinkError>,
    /// With any of these, nothing else about the command is certain.
    pub(crate) unknowns: Vec<Unknown>,
}

impl HostRequest {
    /// The linkers join the two as text.
    pub(crate) fn below_sysroot(&self, path: &[u8]) -> PathBuf {
        as_path(&[self.sysroot.as_deref().map_or(&[][..], path_bytes), path].concat()).into()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OutputKind {
    #[default]
    Executable,
    Pie,
    Library,
    Object,
}

impl OutputKind {
    pub fn is_program(self) -> bool {
        matches!(self, Self::Executable | Self::Pie)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Symbolic {
    #[default]
    Nothing,
    Functions,
    All,
}

pub(crate) enum Item {
    Input { source: Source, mode: Mode, argument: Option<ArgumentId> },
    StartGroup,
    EndGroup,
}

#[derive(Clone)]
pub(crate) enum Source {
    File(PathBuf),
    /// What follows `-l`.
    Library(BString),
}

/// The options that hold from their place in the line onward, and that `--push-state` saves.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mode {
    pub(crate) as_needed: bool,
    pub(crate) whole_archive: bool,
    pub(crate) only_archives: bool,
}

//! Describes what a command asks of a host linker, in the same terms for GNU ld, gold, lld and mold.

use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_formats::Machine;
use nvar_input::{Unknown, as_path, path_bytes};

use crate::command::arguments::ArgumentId;
use crate::problem::Refusal;

/// The parsed options of a host linker. Most fields are named after their option.
#[derive(Default)]
pub(crate) struct HostRequest {
    pub(crate) items: Vec<Item>,
    pub(crate) directories: Vec<PathBuf>,
    /// The `-L` directories of the user's command, without those that a driver adds.
    pub(crate) user_directories: Vec<PathBuf>,
    /// The values of `-rpath`, each of which is a colon-separated list.
    pub(crate) rpath: Vec<BString>,
    pub(crate) rpath_link: Vec<BString>,
    /// Whether the output gets an RPATH rather than a RUNPATH.
    pub(crate) disable_new_dtags: bool,
    pub(crate) soname: Option<BString>,
    pub(crate) sysroot: Option<PathBuf>,
    pub(crate) nostdlib: bool,
    pub(crate) output: Option<PathBuf>,
    pub(crate) kind: OutputKind,
    pub(crate) machine: Option<Machine>,
    /// Whether `-static` applies to the entire link, and not only to the inputs after it.
    pub(crate) is_static: bool,
    /// Whether the command has `--dynamic-linker` or `--no-dynamic-linker`.
    pub(crate) sets_dynamic_linker: bool,
    /// Whether undefined references in objects, and in shared libraries, are errors. `None` means the default.
    pub(crate) checks_objects: Option<bool>,
    pub(crate) checks_libraries: Option<bool>,
    pub(crate) warns_unresolved: bool,
    pub(crate) allows_duplicates: bool,
    pub(crate) allows_undefined_versions: Option<bool>,
    pub(crate) allows_text_relocations: Option<bool>,
    pub(crate) gc_sections: bool,
    /// The last of `-z start-stop-gc` and `-z nostart-stop-gc`.
    pub(crate) start_stop_gc: Option<bool>,
    pub(crate) export_dynamic: bool,
    pub(crate) symbolic: Symbolic,
    pub(crate) version_scripts: Vec<PathBuf>,
    pub(crate) dynamic_lists: Vec<PathBuf>,
    pub(crate) export_dynamic_symbols: Vec<BString>,
    pub(crate) exclude_libs: Vec<BString>,
    pub(crate) entry: Option<BString>,
    /// The symbols of `-u` and `--require-defined`.
    pub(crate) undefined: Vec<BString>,
    pub(crate) required: Vec<BString>,
    pub(crate) defsyms: Vec<BString>,
    pub(crate) wrapped: Vec<BString>,
    pub(crate) has_gcc_plugin: bool,
    pub(crate) has_llvm_plugin: bool,
    /// `--fatal-warnings` can fail a link for reasons that nvar does not model.
    pub(crate) fatal_warnings: bool,
    /// The last of `-z execstack` and `-z noexecstack`. Without either, the objects decide.
    pub(crate) has_executable_stack: Option<bool>,
    pub(crate) execstack: WarningOptions,
    pub(crate) rwx_segments: WarningOptions,
    pub(crate) refusals: Vec<Refusal>,
    /// The arguments that nvar does not model. With any of them, nothing else about the command is certain.
    pub(crate) unknowns: Vec<Unknown>,
}

impl HostRequest {
    pub(crate) fn output_path(&self) -> &Path {
        self.output.as_deref().unwrap_or(Path::new("a.out"))
    }

    /// Prefixes a path with the sysroot. The linkers join the two as text, without a separator.
    pub(crate) fn in_sysroot(&self, path: &[u8]) -> PathBuf {
        as_path(&[self.sysroot.as_deref().map_or(&[][..], path_bytes), path].concat()).into()
    }
}

/// The options `--warn-X` and `--error-X` of one of GNU ld's warnings, and their negations.
#[derive(Clone, Copy, Default)]
pub(crate) struct WarningOptions {
    pub(crate) warns: Option<bool>,
    pub(crate) is_error: bool,
}

impl WarningOptions {
    pub(crate) fn is_fatal(self) -> bool {
        self.is_error && self.warns != Some(false)
    }
}

/// What a host link writes. An `Executable` is not position-independent, and an `Object` comes from `-r`.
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

/// The definitions that `-Bsymbolic` or `-Bsymbolic-functions` binds within the library.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Symbolic {
    #[default]
    None,
    Functions,
    All,
}

/// One element of the link order.
pub(crate) enum Item {
    Input { source: Source, flags: PositionalFlags, argument: Option<ArgumentId> },
    StartGroup,
    EndGroup,
    StartLib,
    EndLib,
}

/// How a command names an input.
#[derive(Clone)]
pub(crate) enum Source {
    File(PathBuf),
    /// What follows `-l`.
    Library(BString),
}

/// The options that apply to the inputs after them, and that `--push-state` saves.
#[derive(Clone, Copy, Default)]
pub(crate) struct PositionalFlags {
    pub(crate) as_needed: bool,
    pub(crate) whole_archive: bool,
    pub(crate) only_archives: bool,
}

//! The forms of a fix other than a sentence: an action, a corrected command, and lines for a build system's files.

use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_formats::{GpuTarget, IndexSet, OffloadKind};
use nvar_gpu::LaunchFix;
use nvar_input::Location;
use nvar_link::Command;

use crate::wording::library_name;

/// A fix as data, which the advice for CMake and SCRAM translates into their own terms.
#[derive(PartialEq, Eq, Hash)]
pub enum FixAction {
    /// Give this file's device code to the device link, and its host code to the host link.
    LinkDeviceCode(PathBuf),
    LinkHostCode(PathBuf),
    /// Link a GPU runtime, which has this name after `-l`.
    LinkRuntime(&'static str),
    CompileRelocatable(Location),
    CompilePositionIndependent(Vec<PathBuf>),
    CompileFor(Vec<PathBuf>, Vec<GpuTarget>),
    /// Device-link the modules that refer to the finding's symbols. The flag is set if archives that are not inputs
    /// hold all of those modules.
    AddDeviceLink {
        has_static_copies: bool,
    },
    /// Link with a compiler driver that runs the device link of this kind, for these objects.
    AddOffloadLink(OffloadKind, Vec<Location>),
    /// Leave out the options that keep GCC's LTO plugin, and so its device link, from running.
    UseGccPlugin,
    /// Add this option to the end of the link, without which it loses its device code.
    AddOption(&'static str),
    /// Apply this fix, and link the listed binaries with the shared CUDA runtime instead of the static one.
    Rearrange(LaunchFix, Vec<PathBuf>),
    ShareRuntime(Vec<PathBuf>),
    /// Rerun the device link in this file, which is stale.
    Relink(PathBuf),
    /// Use the copy of a library that another of the same name hides.
    UseHiddenCopy {
        used: PathBuf,
        hidden: PathBuf,
    },
    /// Make this library a dependency, although a device-only copy defines all that the link needs from it.
    KeepLibrary(PathBuf),
    /// Make device-only objects that have a `.note.GNU-stack` section.
    KeepStackNote,
}

impl FixAction {
    /// Whether the link loses device code without this change, even if it passes.
    pub(crate) fn keeps_device_code(&self) -> bool {
        matches!(self, Self::AddOffloadLink(..) | Self::UseGccPlugin | Self::AddOption(_))
    }
}

/// A fix in the language of a build system.
#[derive(PartialEq, Eq, Hash)]
pub struct BuildSnippet {
    pub language: Language,
    pub description: String,
    /// The lines to add. There are none if the fix is not a matter of adding lines.
    pub lines: Vec<String>,
}

/// A build system that nvar has advice for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Language {
    Cmake,
    Scram,
}

/// One of a finding's fixes, as a renderer gets it.
pub enum Fix<'f> {
    Plain(&'f str),
    BuildSnippet(&'f BuildSnippet),
}

impl BuildSnippet {
    pub(crate) fn for_scram(description: String, lines: impl IntoIterator<Item = String>) -> Self {
        Self { language: Language::Scram, description, lines: lines.into_iter().collect() }
    }

    pub fn heading(&self) -> String {
        let location = if self.language == Language::Cmake { "in CMakeLists.txt, " } else { "" };
        format!("{location}{}{}", self.description, if self.lines.is_empty() { "" } else { ":" })
    }
}

/// A corrected link command, whose simulation passes.
pub struct FixedCommand {
    pub description: String,
    pub command: Command,
    /// The directories and libraries that the fix adds to the command.
    pub flags: Vec<BString>,
    pub(crate) added: IndexSet<PathBuf>,
}

impl FixedCommand {
    /// Returns whether a finding's `fix` already says what the description says: it starts with the same verb, and
    /// names all the same flags and files. A report then shows only one of the two.
    pub fn is_described_by(&self, fix: &str) -> bool {
        /// Splits a text into words. A library's path counts as its `-l` flag, since either may name it.
        fn words(text: &str) -> impl Iterator<Item = String> {
            let words = text.split(' ').map(|word| word.trim_end_matches([',', ':', ';']));
            words.map(|word| library_name(Path::new(word)).map_or_else(|| word.to_owned(), |name| format!("-l{name}")))
        }
        let without_remark = self.description.split(" (").next().unwrap_or_default();
        let operands = words(without_remark).filter(|word| word.starts_with('-') || word.contains(['.', '/']));
        let operands = IndexSet::from_iter(operands);
        !self.description.contains("; ")
            && !operands.is_empty()
            && words(without_remark).next() == words(fix).next()
            && operands.is_subset(&IndexSet::from_iter(words(fix)))
    }
}

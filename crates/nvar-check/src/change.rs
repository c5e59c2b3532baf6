//! Fixes as facts: as changes, as a corrected command, and as lines for a build system's own files.

use std::path::PathBuf;

use bstr::BString;
use indexmap::IndexSet;
use nvar_formats::GpuTarget;
use nvar_gpu::LaunchFix;
use nvar_input::Location;
use nvar_link::Command;

#[derive(PartialEq, Eq, Hash)]
pub enum FixAction {
    /// Give this file's device code to the device link, and its host code to the host link.
    LinkDeviceCode(PathBuf),
    LinkHostCode(PathBuf),
    LinkCudaRuntime,
    CompileRelocatable(Location),
    CompilePositionIndependent(Vec<PathBuf>),
    CompileFor(Vec<PathBuf>, Vec<GpuTarget>),
    /// Of the modules in the files that need the finding's symbols. `has_twins` if other archives hold them all.
    AddDeviceLink {
        has_twins: bool,
    },
    /// With it, these binaries must give up their static runtimes.
    Rearrange(LaunchFix, Vec<PathBuf>),
    ShareRuntime(Vec<PathBuf>),
}

#[derive(PartialEq, Eq, Hash)]
pub struct BuildSnippet {
    pub language: Language,
    pub description: String,
    /// None for a change that no added line can make.
    pub lines: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Language {
    Cmake,
    Scram,
}

pub enum Fix<'f> {
    Plain(&'f str),
    BuildSnippet(&'f BuildSnippet),
}

impl BuildSnippet {
    pub fn heading(&self) -> String {
        let location = if self.language == Language::Cmake { "in CMakeLists.txt, " } else { "" };
        format!("{location}{}{}", self.description, if self.lines.is_empty() { "" } else { ":" })
    }
}

pub struct FixedCommand {
    pub description: String,
    pub command: Command,
    /// The directories and libraries that it adds.
    pub flags: Vec<BString>,
    pub(crate) added: IndexSet<PathBuf>,
}

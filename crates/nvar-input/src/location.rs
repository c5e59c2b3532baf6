//! The location of an input: a file, or a member of an archive.

use std::fmt;
use std::path::{Path, PathBuf};

use bstr::BString;

use crate::{InputCause, InputError};

/// These are the names of inputs that are not files. Baselines store them, so they must not change.
const COMMAND_LINE: &str = "the command";
pub const NVCC_DEVICE_LINK: &str = "nvcc's device link";
pub const HIP_DEVICE_LINK: &str = "the HIP device link";
pub const OFFLOAD_LINK: &str = "the offload link";
pub const OWN_OBJECTS: &str = "the objects";
pub const OWN_SOURCES: &str = "the sources";

/// A file, or a member of an archive.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Location {
    pub file: PathBuf,
    pub member: Option<BString>,
}

impl Location {
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self { file: path.as_ref().to_owned(), member: None }
    }

    /// Returns the location for a symbol or a limit that comes from the command line itself.
    pub fn command_line() -> Self {
        Self::file(COMMAND_LINE)
    }

    /// Returns `None` for the command line, and for the temporary objects that a driver creates and removes.
    pub fn path(&self) -> Option<&Path> {
        Some(self.file.as_path()).filter(|&file| {
            ![COMMAND_LINE, NVCC_DEVICE_LINK, HIP_DEVICE_LINK, OFFLOAD_LINK, OWN_OBJECTS, OWN_SOURCES]
                .map(Path::new)
                .contains(&file)
        })
    }

    pub fn error(&self, cause: impl Into<InputCause>) -> InputError {
        InputError { location: self.clone(), cause: cause.into() }
    }

    pub fn member(archive: &Path, name: &[u8]) -> Self {
        Self { file: archive.to_owned(), member: Some(name.into()) }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.display().fmt(f)?;
        self.member.iter().try_for_each(|member| write!(f, "({member})"))
    }
}

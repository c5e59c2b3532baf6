//! Where in the inputs something is, and the errors that say so.

use std::fmt;
use std::path::{Path, PathBuf};

use bstr::BString;

/// These name the inputs that are no files. Baselines store them.
const COMMAND_LINE: &str = "the command";
pub(crate) const NVCC_DEVICE_LINK: &str = "nvcc's device link";
pub(crate) const HIP_DEVICE_LINK: &str = "the HIP device link";

/// A file, or a member of an archive.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Place {
    pub file: PathBuf,
    pub member: Option<BString>,
}

impl Place {
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self { file: path.as_ref().to_owned(), member: None }
    }

    /// For a symbol or a limit that comes from the command line itself.
    pub(crate) fn command_line() -> Self {
        Self::file(COMMAND_LINE)
    }

    /// Gives `None` for the command line, and for the objects that a driver makes and removes on its way.
    pub fn path(&self) -> Option<&Path> {
        Some(self.file.as_path())
            .filter(|&file| ![COMMAND_LINE, NVCC_DEVICE_LINK, HIP_DEVICE_LINK].map(Path::new).contains(&file))
    }

    pub fn member(archive: &Path, name: &[u8]) -> Self {
        Self { file: archive.to_owned(), member: Some(name.into()) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.display().fmt(f)?;
        self.member.iter().try_for_each(|member| write!(f, "({member})"))
    }
}

/// An input that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct InputError {
    pub place: Place,
    pub cause: String,
}

/// Says of an error where it was met.
pub trait AtPlace<T> {
    fn at(self, place: &Place) -> Result<T, InputError>;
}

impl<T, E: fmt::Display> AtPlace<T> for Result<T, E> {
    fn at(self, place: &Place) -> Result<T, InputError> {
        self.map_err(|cause| InputError { place: place.clone(), cause: cause.to_string() })
    }
}

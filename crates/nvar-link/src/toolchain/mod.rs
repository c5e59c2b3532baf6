//! The tools whose verdicts are predicted, and how their releases differ.

mod clang;

use nvar_gpu::Release;
use std::fmt;

use nvar_formats::Platform;

pub use self::clang::Clang;
pub(crate) use self::clang::NEWEST_TRIED;

/// Whose verdict is predicted.
#[derive(Clone, Copy)]
pub enum Toolchain {
    Cuda(Release),
    Hip(Clang),
}

impl Toolchain {
    pub fn platform(self) -> Platform {
        match self {
            Self::Cuda(_) => Platform::Cuda,
            Self::Hip(_) => Platform::Hip,
        }
    }

    /// Whether the command's own tool told its version, and the rules are known to suit that.
    pub fn is_trusted(self) -> bool {
        match self {
            Self::Cuda(release) => release.is_trusted(),
            Self::Hip(clang) => !clang.is_assumed && clang.version <= NEWEST_TRIED,
        }
    }

    pub fn cuda(self) -> Option<Release> {
        if let Self::Cuda(release) = self { Some(release) } else { None }
    }
}

impl fmt::Display for Toolchain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(release) => write!(f, "CUDA {}", release.version),
            Self::Hip(clang) => write!(f, "clang {}", clang.version),
        }
    }
}

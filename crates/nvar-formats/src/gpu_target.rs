//! Names GPU platforms and targets for both vendors, and classifies the GPU code in a host object.

use std::fmt;

use crate::cuda::Target;
use crate::hip::TargetId;

/// The GPU programming platform that code belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Platform {
    Cuda,
    Hip,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cuda => "CUDA",
            Self::Hip => "HIP",
        })
    }
}

/// A GPU architecture that device code is compiled for, linked for or run on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GpuTarget {
    Cuda(Target),
    Hip(TargetId),
}

impl GpuTarget {
    pub fn platform(self) -> Platform {
        match self {
            Self::Cuda(_) => Platform::Cuda,
            Self::Hip(_) => Platform::Hip,
        }
    }

    /// Returns the target without its suffix (CUDA) or feature settings (HIP).
    pub fn processor(self) -> Self {
        match self {
            Self::Cuda(target) => Target::plain(target.number).into(),
            Self::Hip(target) => target.processor().into(),
        }
    }

    /// Whether the filter `named` selects this target. A filter without a suffix or settings selects all variants of
    /// its processor.
    pub fn is_meant_by(self, named: Self) -> bool {
        self == named || self.processor() == named
    }

    pub fn cuda(self) -> Option<Target> {
        if let Self::Cuda(target) = self { Some(target) } else { None }
    }

    pub fn hip(self) -> Option<TargetId> {
        if let Self::Hip(target) = self { Some(target) } else { None }
    }
}

impl From<Target> for GpuTarget {
    fn from(target: Target) -> Self {
        Self::Cuda(target)
    }
}

impl From<TargetId> for GpuTarget {
    fn from(target: TargetId) -> Self {
        Self::Hip(target)
    }
}

impl fmt::Display for GpuTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(target) => target.fmt(f),
            Self::Hip(target) => target.fmt(f),
        }
    }
}

//! Classifies GPU code by its format and by its stage in the build.

use crate::elf::Elf;
use crate::{FileKind, GpuTarget};

/// The format of an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CodeKind {
    Cubin,
    Ptx,
    Lto,
    CodeObject,
    Bitcode,
    SpirV,
    /// The bytecode of CUDA's tile kernels, which the driver compiles as it does PTX.
    TileIr,
    /// GCC's intermediate code, which its device link compiles.
    Gimple,
    Unknown,
}

impl CodeKind {
    pub const ALL: [Self; 9] = [
        Self::Cubin,
        Self::Ptx,
        Self::Lto,
        Self::CodeObject,
        Self::Bitcode,
        Self::SpirV,
        Self::TileIr,
        Self::Gimple,
        Self::Unknown,
    ];

    /// Whether this is a kind of fatbin image that nvar can copy, but can neither read nor recompress.
    pub fn is_opaque(self) -> bool {
        matches!(self, Self::Lto | Self::TileIr | Self::Unknown)
    }

    /// Identifies the format from the contents. LTO code can be recognised only by its fatbin entry.
    pub fn of(code: &[u8]) -> Self {
        match (FileKind::of(code), Elf::machine_of(code).map(|machine| machine.0)) {
            (_, Ok(object::elf::EM_CUDA)) => Self::Cubin,
            (_, Ok(object::elf::EM_AMDGPU)) => Self::CodeObject,
            (FileKind::Ptx, _) => Self::Ptx,
            (FileKind::Bitcode, _) => Self::Bitcode,
            _ if code.starts_with(&0x0723_0203_u32.to_le_bytes()) => Self::SpirV,
            _ => Self::Unknown,
        }
    }

    /// Returns the kind's name in options and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cubin => "cubin",
            Self::Ptx => "ptx",
            Self::Lto => "lto",
            Self::CodeObject => "code-object",
            Self::Bitcode => "bitcode",
            Self::SpirV => "spirv",
            Self::TileIr => "tile-ir",
            Self::Gimple => "gimple",
            Self::Unknown => "unknown",
        }
    }

    /// Spells a target as compiler options do for this kind of code: `sm_80`, `compute_80` or `lto_80`.
    pub fn target_name(self, target: GpuTarget) -> String {
        match (target, self) {
            (GpuTarget::Cuda(target), Self::Ptx) => target.virtual_name(),
            (GpuTarget::Cuda(target), Self::Lto) => target.to_string().replace("sm_", "lto_"),
            _ => target.to_string(),
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Cubin | Self::Ptx | Self::Lto => self.name(),
            Self::CodeObject => "hsaco",
            Self::Bitcode => "bc",
            Self::SpirV => "spv",
            Self::TileIr | Self::Gimple | Self::Unknown => "bin",
        }
    }
}

/// The stage of the build that a container's code has reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CodeStage {
    /// The code still needs a device link.
    Relocatable,
    /// The code is the output of a device link.
    Linked,
    /// The code is non-RDC, and needs no device link.
    WholeProgram,
    /// The code is either device-linked or non-RDC, and the file does not show which.
    Finished,
}

impl CodeStage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Relocatable => "relocatable",
            Self::Linked => "linked",
            Self::WholeProgram => "whole-program",
            Self::Finished => "finished",
        }
    }
}

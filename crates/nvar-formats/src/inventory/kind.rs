use crate::FileKind;
use crate::cuda::ImageKind;
use crate::elf::Elf;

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
    Unknown,
}

impl CodeKind {
    pub const ALL: [Self; 8] =
        [Self::Cubin, Self::Ptx, Self::Lto, Self::CodeObject, Self::Bitcode, Self::SpirV, Self::TileIr, Self::Unknown];

    /// Whether it is one of the kinds in a fatbin that nvar can copy, and can neither read nor compress again.
    pub fn is_opaque(self) -> bool {
        matches!(self, Self::Lto | Self::TileIr | Self::Unknown)
    }

    /// From its content. LTO code is known only by its entry in a fatbin.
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

    /// As options and JSON spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cubin => "cubin",
            Self::Ptx => "ptx",
            Self::Lto => "lto",
            Self::CodeObject => "code-object",
            Self::Bitcode => "bitcode",
            Self::SpirV => "spirv",
            Self::TileIr => "tile-ir",
            Self::Unknown => "unknown",
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Cubin | Self::Ptx | Self::Lto => self.name(),
            Self::CodeObject => "hsaco",
            Self::Bitcode => "bc",
            Self::SpirV => "spv",
            Self::TileIr | Self::Unknown => "bin",
        }
    }
}

impl From<ImageKind> for CodeKind {
    fn from(kind: ImageKind) -> Self {
        match kind {
            ImageKind::Cubin => Self::Cubin,
            ImageKind::Ptx => Self::Ptx,
            ImageKind::Lto => Self::Lto,
            ImageKind::Unknown => Self::Unknown,
        }
    }
}

/// How far along its code is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CodeStage {
    /// It awaits a device link.
    Relocatable,
    /// A device link wrote it.
    Linked,
    /// It was compiled to need no device link.
    WholeProgram,
    /// Linked or whole-program: the file does not tell which.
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

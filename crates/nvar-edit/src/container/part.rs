//! What goes into a container, and why it may not fit.

use nvar_formats::inventory::{CodeKind, LooseImage};

use crate::Error;

/// The old images are known by their positions.
pub enum Part {
    Kept(usize),
    New { image: LooseImage, replaces: Option<usize> },
}

pub(super) fn misfit(kind: CodeKind, container: &'static str) -> Error {
    let image = match kind {
        CodeKind::Cubin => "a cubin",
        CodeKind::Ptx => "PTX",
        CodeKind::CodeObject => "a code object",
        CodeKind::Bitcode => "bitcode",
        CodeKind::SpirV => "SPIR-V",
        CodeKind::Lto | CodeKind::TileIr | CodeKind::Unknown => "a part of an obfuscated group",
    };
    Error::Misfit(image, container)
}

pub(super) fn narrow(size: usize) -> Result<u32, Error> {
    u32::try_from(size).map_err(|_| Error::TooLarge(format!("GPU code of {size} bytes")))
}

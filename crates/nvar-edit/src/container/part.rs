//! What goes into a container, and why it may not fit.

use nvar_formats::inventory::{CodeKind, LooseImage};

use crate::Error;

/// One image of a rebuilt container. Existing images are identified by their index in the old container.
pub enum Part {
    Kept(usize),
    New { image: LooseImage, replaces: Option<usize> },
}

/// Returns the error for an image of a kind that `container` cannot hold.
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

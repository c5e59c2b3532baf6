//! The new offload driver's section: a run of binaries, one for each target.
//!
//! | record | fields; offsets count from the binary's magic |
//! |---|---|
//! | header | magic, `u32 version`, `u64 size`, `u64 entry offset`, `u64` entry size or count |
//! | entry | `u16 image kind`, `u16 producer`, `u32 flags`, `u64` place and size of strings, of image |
//! | string | `u64` offsets of a key and of its value; from version 2, `u64 value size` |

use super::{Container, Piece, TargetId};
use crate::bytes::View;
use crate::cuda::Target;
use crate::{Error, GpuTarget, Result};

const MAGIC: &[u8] = b"\x10\xff\x10\xad";
const ENTRY_SIZE: u64 = 40;
/// The numbers of the other producers differ between releases.
const OPENMP: u16 = 1;
/// clang writes two or three.
const MOST_STRINGS: u64 = 64;

pub(super) fn pieces(section: &[u8]) -> Result<Vec<Piece<'_>>> {
    let mut rest = View::new(section, "an offload binary");
    let mut pieces = Vec::new();
    while !rest.is_empty() {
        if !rest.bytes().starts_with(MAGIC) {
            return Err(Error::damaged("an offload binary lacks its magic"));
        }
        let binary = rest.slice(0u64, rest.u64(8)?)?;
        let (count, string_size) = if binary.u32(4)? == 1 { (1, 16) } else { (binary.u64(24)?, 24) };
        let entries = binary.skip(binary.u64(16)?)?;
        for index in 0..count {
            pieces.push(piece(binary, entries.skip(index * ENTRY_SIZE)?, string_size)?);
        }
        rest = rest.skip(binary.len())?.skip_zeros();
    }
    Ok(pieces)
}

fn piece<'data>(binary: View<'data>, entry: View, string_size: u64) -> Result<Piece<'data>> {
    let code = binary.slice(entry.u64(24)?, entry.u64(32)?)?.bytes().into();
    let strings = binary.skip(entry.u64(8)?)?;
    let (mut triple, mut arch) = (&b""[..], &b""[..]);
    for index in 0..entry.u64(16)?.min(MOST_STRINGS) {
        let string = strings.skip(index * string_size)?;
        match &**binary.c_string(string.u64(0)?)? {
            b"triple" => triple = binary.c_string(string.u64(8)?)?,
            b"arch" => arch = binary.c_string(string.u64(8)?)?,
            _ => {}
        }
    }
    let (producer, target) = match entry.u16(2)? {
        OPENMP => ("openmp", None),
        _ if triple.starts_with(b"nvptx") => {
            ("cuda", str::from_utf8(arch).ok().and_then(Target::parse).map(GpuTarget::from))
        }
        _ => ("hip", TargetId::parse(arch).filter(|_| triple.starts_with(b"amdgcn")).map(GpuTarget::from)),
    };
    let label = bstr::join("-", [producer.as_bytes(), triple, b"", arch]).into();
    Ok(Piece { container: Container::Offloading, label, target, code })
}

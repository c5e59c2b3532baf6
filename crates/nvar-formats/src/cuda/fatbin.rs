//! Fatbins: `u32 magic`, `u16 version`, `u16 header size`, `u64 size of the entries`, then entries.
//!
//! | offset in an entry | field |
//! |---|---|
//! | 0 | `u16` kind |
//! | 4, 8 | `u32` header size, `u64` padded payload size |
//! | 16 | `u32` exact compressed size |
//! | 20 | `u32` offset of `{u32 offset, u32 length}` of the options, or 0 |
//! | 24, 26 | `u16` minor and major version of PTX |
//! | 28 | `u32` architecture |
//! | 32, 36 | `u32` offset and length of an identifier |
//! | 40 | `u64` flags |
//! | 56 | `u64` decompressed size |
//!
//! A group (`nvcc --concat`) compresses several images as one payload. In place of options it has
//! `{u32 count, u32 size}` and a header for each image, whose field at 4 is the image's offset.

use std::collections::BTreeMap;

use super::image::Payload;
use super::{CudaVersion, Image, ImageKind, Suffix, Target};
use crate::bytes::View;
use crate::compression::Compression;
use crate::{Error, Result};

pub(crate) const MAGIC: &[u8] = b"\x50\xed\x55\xba";

const FATBIN_HEADER_SIZE: u16 = 16;
const ENTRY_HEADER_SIZE: u64 = 64;
const GROUP_KIND: u16 = 0x100;

const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const OBFUSCATED: u64 = 0x1_0000;
const A_SUFFIX: u64 = 0x10_0000;
const F_SUFFIX: u64 = 0x20_0000;

/// The images of each fatbin in a section. Reads headers only.
pub(super) fn parse_all(section: &[u8]) -> Result<Vec<Vec<Image<'_>>>> {
    Ok(parse_placed(section)?.into_values().collect())
}

/// By each fatbin's offset.
pub(super) fn parse_placed(section: &[u8]) -> Result<BTreeMap<u64, Vec<Image<'_>>>> {
    let mut rest = View::new(section, "a fatbin").skip_zeros();
    let mut fatbins = BTreeMap::new();
    while !rest.is_empty() {
        if !rest.bytes().starts_with(MAGIC) || rest.u16(6)? < FATBIN_HEADER_SIZE {
            return Err(Error::damaged("a fatbin's header is not valid"));
        }
        let body = rest.skip(rest.u16(6)?)?;
        let entries = body.slice(0u64, rest.u64(8)?)?;
        fatbins.insert(section.len() as u64 - rest.len(), images(entries)?);
        rest = body.skip(entries.len())?.skip_zeros();
    }
    Ok(fatbins)
}

fn images(mut entries: View<'_>) -> Result<Vec<Image<'_>>> {
    let mut images = Vec::new();
    while !entries.is_empty() {
        let header = entries.slice(0u64, entries.u32(4)?)?;
        let decoded_size = header.u64(56)?;
        let padded = entries.slice(header.len(), header.u64(8)?)?;
        let compression = match header.u64(40)? {
            flags if flags & ZSTD != 0 => Compression::Zstd,
            flags if flags & LZ4 != 0 => Compression::Lz4Block,
            _ => Compression::None,
        };
        let stored = if compression == Compression::None { padded } else { padded.slice(0u64, header.u32(16)?)? };
        let payload = Payload { stored: stored.bytes(), compression, decoded_size };
        if header.u16(0)? == GROUP_KIND {
            read_group(header.skip(header.u32(20)?)?, payload, &mut images)?;
        } else {
            images.push(image(header, payload, None)?);
        }
        entries = entries.skip(header.len() + padded.len())?;
    }
    Ok(images)
}

fn read_group<'data>(list: View<'data>, payload: Payload<'data>, images: &mut Vec<Image<'data>>) -> Result<()> {
    let mut header = list.skip(8u64)?;
    for _ in 0..list.u32(0)? {
        images.push(image(header, payload, Some((header.u32(4)?.into(), header.u64(8)?)))?);
        // No field gives this header's size: it ends after the last of its strings.
        let string_end =
            |field: u64| Ok::<_, Error>(u64::from(header.u32(field)?) + u64::from(header.u32(field + 4)?) + 1);
        let mut end = ENTRY_HEADER_SIZE.max(string_end(32)?);
        if let options @ 1.. = u64::from(header.u32(20)?) {
            end = end.max(options + 8).max(string_end(options)?);
        }
        header = header.skip(end.next_multiple_of(8))?;
    }
    Ok(())
}

fn image<'data>(header: View<'data>, payload: Payload<'data>, part: Option<(u64, u64)>) -> Result<Image<'data>> {
    let flags = header.u64(40)?;
    let kind = match header.u16(0)? {
        8 => ImageKind::Lto,
        _ if flags & OBFUSCATED != 0 => ImageKind::Unknown,
        1 => ImageKind::Ptx,
        2 => ImageKind::Cubin,
        _ => ImageKind::Unknown,
    };
    let suffix = match flags {
        _ if flags & A_SUFFIX != 0 => Suffix::Architecture,
        _ if flags & F_SUFFIX != 0 => Suffix::Family,
        _ => Suffix::None,
    };
    let options = match u64::from(header.u32(20)?) {
        at @ 1.. if kind == ImageKind::Ptx => header.slice(header.u32(at)?, header.u32(at + 4)?)?.bytes(),
        _ => &[],
    };
    let version = CudaVersion::new(header.u16(26)?.into(), header.u16(24)?.into());
    let first_to_read_ptx =
        CudaVersion::first_to_read_ptx(version).filter(|_| kind == ImageKind::Ptx && version.major > 0);
    Ok(Image { kind, target: Target { number: header.u32(28)?, suffix }, first_to_read_ptx, payload, part, options })
}

//! Reads cubins, which are ELF files of NVIDIA GPU machine code. Where a header field is stored depends on the ABI
//! version:
//!
//! | | ABI 7 (CUDA 12 up to sm_90) | ABI 8 |
//! |---|---|---|
//! | `e_ident[8]` | 7 | 8 |
//! | architecture | `e_flags` bits 0 to 7 | bits 8 to 15 |
//! | `a` suffix | `e_flags & 0x800` | `e_flags & 0x8` in 12.9; later, attribute 9 of `.nv.compat` |
//! | virtual architecture | `e_flags` bits 16 to 23 | at 2 in `.note.nv.cuver` in 12.9; later, in `.note.nv.cuinfo` |
//! | toolkit | `e_version` | first in `.note.nv.tkinfo` in 12.9; later, at 4 in `.note.nv.cuinfo` |

mod bodies;
mod listing;
mod start;
mod symbols;

use object::LittleEndian as LE;

pub use self::bodies::{Bodies, Body};
pub(crate) use self::listing::listed_symbols;
pub(crate) use self::start::PrefixScanner;
use super::{CudaVersion, DeviceCode, Suffix, Target};
use crate::bytes::View;
use crate::elf::Elf;
use crate::{Error, Result};

pub(crate) fn target(cubin: &Elf) -> Result<Target> {
    let flags = cubin.header.e_flags.get(LE).0;
    let (number, is_specific) = match cubin.header.e_ident.abi_version {
        7 => (flags & 0xff, flags & 0x800 != 0),
        8 => {
            let attributes = attributes(cubin.section_data(".nv.compat").unwrap_or_default());
            let attributes = attributes.collect::<Result<Vec<_>>>()?;
            let is_marked = attributes.iter().any(|attribute| attribute.number == 9 && attribute.value == 1);
            (flags >> 8 & 0xff, flags & 0x8 != 0 || is_marked)
        }
        version => {
            return Err(Error::unsupported(format!("a cubin of unknown ABI version {version}")));
        }
    };
    Ok(Target { number, suffix: if is_specific { Suffix::Architecture } else { Suffix::None } })
}

pub(crate) fn code(data: &[u8]) -> Result<DeviceCode> {
    let cubin = parse(data)?;
    let (toolkit, virtual_number) = origin(&cubin)?;
    Ok(DeviceCode {
        symbols: symbols::read(&cubin)?.into(),
        toolkit,
        virtual_number: virtual_number.unwrap_or(0),
        is_finished: !cubin.is_relocatable(),
    })
}

pub(crate) fn parse(data: &[u8]) -> Result<Elf<'_>> {
    Elf::parse(data).ok().filter(Elf::is_cubin).ok_or_else(|| Error::damaged("a cubin is not valid ELF"))
}

/// Returns the toolkit that wrote the cubin, and the number of its virtual architecture.
pub(crate) fn origin(cubin: &Elf) -> Result<(Option<CudaVersion>, Option<u32>)> {
    let info = note(cubin, ".note.nv.cuinfo");
    let (toolkit, virtual_number) = if cubin.header.e_ident.abi_version == 7 {
        (Some(cubin.header.e_version.get(LE)), Some(cubin.header.e_flags.get(LE).0 >> 16 & 0xff))
    } else {
        let toolkit = info.map(|info| info.u32(4)).or_else(|| Some(note(cubin, ".note.nv.tkinfo")?.u32(0)));
        let virtual_number = info.or_else(|| note(cubin, ".note.nv.cuver")).map(|info| info.u16(2));
        (toolkit.transpose()?, virtual_number.transpose()?.map(u32::from))
    };
    Ok((toolkit.map(CudaVersion::from_number), virtual_number))
}

/// Returns the descriptor of a note, which follows the header and the owner's name.
fn note<'data>(cubin: &Elf<'data>, section: &str) -> Option<View<'data>> {
    let note = View::new(cubin.section_data(section)?, "a cubin's note");
    note.skip(12 + u64::from(note.u32(0).ok()?).next_multiple_of(4)).ok()
}

const ATTRIBUTES: &str = "a cubin's list of attributes";

/// A record of `.nv.info` or `.nv.compat`: `u8 format`, `u8 attribute`, `u16 value`. In format 4, the value is the size
/// of the data that follows.
struct Attribute<'data> {
    number: u8,
    value: u16,
    data: View<'data>,
}

/// Iterates over the attributes of a section. The iteration ends after an error.
fn attributes(section: &[u8]) -> impl Iterator<Item = Result<Attribute<'_>>> {
    let mut rest = section;
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let list = std::mem::take(&mut rest);
        let first = first_attribute(list).ok_or_else(|| Error::truncated(ATTRIBUTES));
        Some(first.map(|(attribute, others)| {
            rest = others;
            attribute
        }))
    })
}

fn first_attribute(list: &[u8]) -> Option<(Attribute<'_>, &[u8])> {
    let (&[format, number, low, high], rest) = list.split_first_chunk()?;
    let value = u16::from_le_bytes([low, high]);
    let (data, rest) = rest.split_at_checked(if format == 4 { value.into() } else { 0 })?;
    Some((Attribute { number, value, data: View::new(data, ATTRIBUTES) }, rest))
}

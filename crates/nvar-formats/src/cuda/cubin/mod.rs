//! Cubins: ELF files of GPU machine code.
//!
//! | | ABI 7 (CUDA 12 up to sm_90) | ABI 8 |
//! |---|---|---|
//! | `e_ident[8]` | 7 | 8 |
//! | architecture | `e_flags` bits 0 to 7 | bits 8 to 15 |
//! | `a` suffix | `e_flags & 0x800` | `e_flags & 0x8` in 12.9; later, attribute 9 of `.nv.compat` |
//! | toolkit | `e_version` | first in `.note.nv.tkinfo` in 12.9; later, at 4 in `.note.nv.cuinfo` |

mod attributes;
mod symbols;

use object::LittleEndian as LE;

use super::{CudaVersion, DeviceCode, Suffix, Target};
use crate::bytes::View;
use crate::elf::Elf;
use crate::{Error, Result};

pub(super) fn target(cubin: &Elf) -> Result<Target> {
    let flags = cubin.header.e_flags.get(LE).0;
    let (number, is_specific) = match cubin.header.e_ident.abi_version {
        7 => (flags & 0xff, flags & 0x800 != 0),
        8 => {
            let attributes = attributes::parse(cubin.section_data(".nv.compat").unwrap_or_default())?;
            let is_marked = attributes.iter().any(|attribute| attribute.number == 9 && attribute.value == 1);
            (flags >> 8 & 0xff, flags & 0x8 != 0 || is_marked)
        }
        version => {
            return Err(Error::unsupported(format!("a cubin of unknown ABI version {version}")));
        }
    };
    Ok(Target { number, suffix: if is_specific { Suffix::Architecture } else { Suffix::None } })
}

pub(super) fn code(data: &[u8]) -> Result<DeviceCode> {
    let cubin =
        Elf::parse(data).ok().filter(Elf::is_cubin).ok_or_else(|| Error::damaged("a cubin is not valid ELF"))?;
    Ok(DeviceCode { symbols: symbols::read(&cubin)?, toolkit: toolkit(&cubin), is_finished: !cubin.is_relocatable() })
}

fn toolkit(cubin: &Elf) -> Option<CudaVersion> {
    let in_note = |section, offset: u64| {
        let note = View::new(cubin.section_data(section)?, "a note");
        note.u32(12 + u64::from(note.u32(0).ok()?).next_multiple_of(4) + offset).ok()
    };
    let number = match cubin.header.e_ident.abi_version {
        7 => cubin.header.e_version.get(LE),
        _ => in_note(".note.nv.cuinfo", 4).or_else(|| in_note(".note.nv.tkinfo", 0))?,
    };
    Some(CudaVersion::from_number(number))
}

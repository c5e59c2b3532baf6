//! Cubins: ELF files of GPU machine code.
//!
//! | | ABI 7 (CUDA 12 up to sm_90) | ABI 8 |
//! |---|---|---|
//! | `e_ident[8]` | 7 | 8 |
//! | architecture | `e_flags` bits 0 to 7 | bits 8 to 15 |
//! | `a` suffix | `e_flags & 0x800` | `e_flags & 0x8` in 12.9; later, attribute 9 of `.nv.compat` |

use object::{LittleEndian as LE, elf};

use super::{DeviceSymbol, DeviceSymbolKind, Linkage, Suffix, Target};
use crate::bytes::View;
use crate::elf::{Elf, Symbol};
use crate::{Error, Result};

const VARIABLE_TYPE: elf::SymbolType = elf::SymbolType(13);
/// Bits of `st_other`.
const KERNEL: u8 = 0x10;
const MEMORY_SPACE: u8 = 0xe0;
const SHARED_SPACE: u8 = 0x40;

pub(super) fn target(cubin: &Elf) -> Result<Target> {
    let flags = cubin.header.e_flags.get(LE).0;
    let (number, is_specific) = match cubin.header.e_ident.abi_version {
        7 => (flags & 0xff, flags & 0x800 != 0),
        8 => (flags >> 8 & 0xff, flags & 0x8 != 0 || compatibility_attribute(cubin, 9)? == Some(1)),
        version => {
            return Err(Error::unsupported(format!("a cubin of unknown ABI version {version}")));
        }
    };
    Ok(Target { number, suffix: if is_specific { Suffix::Architecture } else { Suffix::None } })
}

/// Records are `u8 format, u8 attribute, u16 value`; in format 4 the value counts further bytes.
fn compatibility_attribute(cubin: &Elf, wanted: u8) -> Result<Option<u16>> {
    let mut rest = View::new(cubin.section_data(".nv.compat").unwrap_or_default(), "section .nv.compat");
    while !rest.is_empty() {
        let value = rest.u16(2)?;
        if rest.u8(1)? == wanted {
            return Ok(Some(value));
        }
        rest = rest.skip(4 + if rest.u8(0)? == 4 { u64::from(value) } else { 0 })?;
    }
    Ok(None)
}

pub(super) fn symbols(data: &[u8]) -> Result<Vec<DeviceSymbol>> {
    let cubin =
        Elf::parse(data).ok().filter(Elf::is_cubin).ok_or_else(|| Error::damaged("a cubin is not valid ELF"))?;
    let table = cubin.symbols()?;
    let mut symbols = Vec::new();
    let mut positions = Vec::with_capacity(table.len());
    for symbol in &table {
        let described = describe(symbol);
        positions.push(described.is_some().then_some(symbols.len()));
        symbols.extend(described);
    }
    // `.nv.callgraph` leaves out variables and initialisers; relocations cover both.
    for reference in cubin.references(&table)? {
        if let (Some(from), Some(to)) = (reference.from.and_then(|from| positions[from]), positions[reference.to])
            && from != to
        {
            symbols[from].uses.push(to);
        }
    }
    Ok(symbols)
}

fn describe(symbol: &Symbol) -> Option<DeviceSymbol> {
    let other = symbol.entry.st_other.0;
    let kind = match symbol.entry.st_type() {
        _ if symbol.name.is_empty() => return None,
        elf::STT_FUNC if other & KERNEL != 0 => DeviceSymbolKind::Kernel,
        elf::STT_FUNC => DeviceSymbolKind::Function,
        elf::STT_OBJECT | VARIABLE_TYPE => DeviceSymbolKind::Variable,
        _ => return None,
    };
    let is_sized_at_launch = other & MEMORY_SPACE == SHARED_SPACE && symbol.entry.st_size.get(LE) == 0;
    let linkage = match symbol.is_defined() {
        _ if symbol.is_local() || is_sized_at_launch => Linkage::Local,
        true => Linkage::Exported,
        false => Linkage::Undefined,
    };
    Some(DeviceSymbol { name: symbol.name.to_owned(), kind, linkage, uses: Vec::new() })
}

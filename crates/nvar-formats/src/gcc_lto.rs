//! The symbols of a `gcc -flto` object, which its ELF symbol table may lack.
//!
//! An entry is a name and a comdat key, both ending in NUL, then `u8 kind`, `u8 visibility`,
//! `u64 size` and `u32 slot`.

use bstr::ByteSlice;
use hashbrown::HashMap;

use crate::bytes::View;
use crate::elf::Elf;
use crate::{Error, Intermediate, LinkerSymbol, Result, SymbolState, Visibility};

pub(crate) const SECTION_PREFIX: &[u8] = b".gnu.lto_.symtab";

/// Lists the symbols of a `gcc -flto` object as GCC's linker plugin does, since the ELF symbol table may lack them.
///
/// An entry is a name and a comdat key, both ending in NUL, then `u8 kind`, `u8 visibility`, `u64 size` and `u32 slot`.
/// `ld -r` leaves one table for each input; a name is then listed once, at its first mention.
pub(crate) fn symbols<'data>(tables: &[&'data [u8]]) -> Result<Vec<LinkerSymbol<'data>>> {
    let mut symbols: Vec<LinkerSymbol> = Vec::new();
    let mut positions = HashMap::new();
    for table in tables {
        let mut rest = View::new(table, "GCC's LTO symbol table");
        while !rest.is_empty() {
            let name = rest.c_string(0u64)?;
            let comdat = rest.c_string(name.len() as u64 + 1)?;
            let fields = rest.skip((name.len() + comdat.len() + 2) as u64)?;
            let kind = fields.u8(0)?;
            let state = match kind {
                0 | 1 | 4 => SymbolState::Defined,
                2 => SymbolState::Undefined,
                3 => SymbolState::Optional,
                _ => {
                    return Err(Error::damaged(format!("LTO symbol {name} is of unknown kind {kind}")));
                }
            };
            let visibility = match fields.u8(1)? {
                0 => Visibility::Default,
                1 => Visibility::Protected,
                _ => Visibility::Hidden,
            };
            let symbol =
                LinkerSymbol { name, state, is_weak: matches!(kind, 1 | 3 | 4) || !comdat.is_empty(), visibility };
            let position =
                if tables.len() > 1 { *positions.entry(name).or_insert(symbols.len()) } else { symbols.len() };
            match symbols.get_mut(position) {
                Some(earlier) if earlier.state < state => *earlier = symbol,
                Some(_) => {}
                None => symbols.push(symbol),
            }
            rest = fields.skip(14u64)?;
        }
    }
    Ok(symbols)
}

/// Reads the options that GCC recorded, each in single quotes. The last `-O` level wins.
pub(crate) fn describe(elf: &Elf) -> Intermediate {
    let options = elf.section_data(".gnu.lto_.opts").unwrap_or(b"'-O'");
    Intermediate::Gcc {
        is_optimised: options.rsplit_once_str("'-O").is_some_and(|(_, level)| !level.starts_with(b"0'")),
        is_for_libraries: options.contains_str("'-fPIC'") || options.contains_str("'-fpic'"),
    }
}

/// Whether the object has OpenMP or OpenACC device code, which GCC keeps as LTO code in sections of its own.
pub(crate) fn has_offload_code(elf: &Elf) -> bool {
    elf.sections().iter().any(|section| section.name.starts_with(b".gnu.offload_lto_"))
}

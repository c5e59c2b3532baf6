//! The symbols of a `gcc -flto` object, which its ELF symbol table may lack.
//!
//! An entry is a name and a comdat key, both ending in NUL, then `u8 kind`, `u8 visibility`,
//! `u64 size` and `u32 slot`.

use std::collections::HashMap;

use crate::bytes::View;
use crate::{Error, LinkerSymbol, Result, SymbolState};

pub(crate) const SECTION_PREFIX: &[u8] = b".gnu.lto_.symtab";

/// Lists the symbols as GCC's linker plugin does. `ld -r` leaves a table for each input; then a
/// name stands once, where it was first mentioned.
pub(crate) fn symbols<'data>(tables: &[&'data [u8]]) -> Result<Vec<LinkerSymbol<'data>>> {
    let mut symbols: Vec<LinkerSymbol> = Vec::new();
    let mut positions = HashMap::new();
    for table in tables {
        let mut rest = View::new(table, "GCC's LTO symbol table");
        while !rest.is_empty() {
            let name = rest.c_string(0u64)?;
            let comdat = rest.c_string(name.len() as u64 + 1)?;
            let fields = rest.skip((name.len() + comdat.len() + 2) as u64)?;
            let state = match fields.u8(0)? {
                0 | 1 | 4 => SymbolState::Defined,
                2 => SymbolState::Undefined,
                3 => SymbolState::Optional,
                kind => {
                    return Err(Error::damaged(format!("LTO symbol {name} is of unknown kind {kind}")));
                }
            };
            let position =
                if tables.len() > 1 { *positions.entry(name).or_insert(symbols.len()) } else { symbols.len() };
            match symbols.get_mut(position) {
                Some(earlier) => earlier.state = earlier.state.max(state),
                None => symbols.push(LinkerSymbol { name, state }),
            }
            rest = fields.skip(14u64)?;
        }
    }
    Ok(symbols)
}

//! The symbol table that LLVM stores beside a bitcode module, for linkers and archivers.
//!
//! The file is the magic, then blocks: a word with the block's id and abbreviation width, its
//! length in words, and its body. Two of them hold one blob each: the table, and its strings.
//!
//! | record | fields (a string is `u32 offset, u32 length`; a list is `u32 offset, u32 count`) |
//! |---|---|
//! | table | `u32 version`, producer, lists of modules, comdats, symbols and extras, triple |
//! | symbol | name, name in the IR, `u32 comdat`, `u32 flags` |

use bstr::{BStr, ByteSlice};

use crate::bytes::View;
use crate::{Error, LinkerSymbol, Result, SymbolState, Visibility};

pub(crate) const MAGIC: &[u8] = b"BC\xc0\xde";

const STRINGS_BLOCK: u32 = 23;
const SYMBOLS_BLOCK: u32 = 25;
const SYMBOL_SIZE: u64 = 24;

const UNDEFINED: u32 = 1 << 3;
const WEAK: u32 = 1 << 4;
const COMMON: u32 = 1 << 5;
const GLOBAL: u32 = 1 << 10;
const LLVM_INTERNAL: u32 = 1 << 11;

pub(crate) struct SymbolTable<'data> {
    table: View<'data>,
    strings: View<'data>,
}

impl<'data> SymbolTable<'data> {
    pub(crate) fn parse(data: &'data [u8]) -> Result<Self> {
        let (mut table, mut strings) = (None, None);
        let mut rest = View::new(data, "a block of LLVM bitcode").skip(MAGIC.len() as u64)?;
        while !rest.skip_zeros().is_empty() {
            let header = rest.u32(0)?;
            if header & 3 != 1 {
                return Err(Error::damaged("LLVM bitcode has something other than a block at its top level"));
            }
            let body = rest.slice(8u64, u64::from(rest.u32(4)?) * 4)?;
            match header >> 2 & 0xff {
                SYMBOLS_BLOCK => table = Some(blob(body, header >> 10 & 0xf)?),
                STRINGS_BLOCK => strings = Some(blob(body, header >> 10 & 0xf)?),
                _ => {}
            }
            rest = rest.skip(8 + body.len())?;
        }
        let (Some(table), Some(strings)) = (table, strings) else {
            return Err(Error::unsupported("LLVM bitcode without a symbol table"));
        };
        match table.u32(0)? {
            ..=3 => Ok(Self { table, strings }),
            version => {
                Err(Error::unsupported(format!("LLVM bitcode with a symbol table of unknown version {version}")))
            }
        }
    }

    pub(crate) fn triple(&self) -> Result<&'data BStr> {
        self.string(self.table.skip(44u64)?)
    }

    pub(crate) fn symbols(&self) -> Result<Vec<LinkerSymbol<'data>>> {
        let records = self.table.skip(self.table.u32(28)?)?;
        let mut symbols = Vec::new();
        for index in 0..u64::from(self.table.u32(32)?) {
            let record = records.slice(index * SYMBOL_SIZE, SYMBOL_SIZE)?;
            let flags = record.u32(20)?;
            if flags & (GLOBAL | LLVM_INTERNAL) == GLOBAL {
                let state = SymbolState::new(flags & UNDEFINED == 0, flags & WEAK != 0);
                let is_weak = flags & (WEAK | COMMON) != 0 || record.u32(16)? != u32::MAX;
                let visibility = match flags & 3 {
                    0 => Visibility::Default,
                    1 => Visibility::Hidden,
                    _ => Visibility::Protected,
                };
                symbols.push(LinkerSymbol { name: self.string(record)?, state, is_weak, visibility });
            }
        }
        Ok(symbols)
    }

    fn string(&self, field: View<'data>) -> Result<&'data BStr> {
        Ok(self.strings.slice(field.u32(0)?, field.u32(4)?)?.bytes().as_bstr())
    }
}

/// Reads a block that defines the abbreviation `[literal, blob]` and uses it once.
fn blob(body: View<'_>, id_width: u32) -> Result<View<'_>> {
    const DEFINE_ABBREVIATION: u64 = 2;
    const FIRST_ABBREVIATION: u64 = 4;
    const BLOB_ENCODING: u64 = 5;
    let mut bits = Bits { body, position: 0 };
    let definition =
        [bits.fixed(id_width)?, bits.variable(5)?, bits.fixed(1)?, bits.variable(8)?, bits.fixed(1)?, bits.fixed(3)?];
    if definition != [DEFINE_ABBREVIATION, 2, 1, 1, 0, BLOB_ENCODING] || bits.fixed(id_width)? != FIRST_ABBREVIATION {
        return Err(Error::damaged("a table of LLVM bitcode is not stored as a blob"));
    }
    let size = bits.variable(6)?;
    body.slice(bits.position.next_multiple_of(32) / 8, size)
}

struct Bits<'data> {
    body: View<'data>,
    position: u64,
}

impl Bits<'_> {
    fn fixed(&mut self, width: u32) -> Result<u64> {
        let mut value = 0;
        for place in 0..width {
            value |= u64::from(self.body.u8(self.position / 8)? >> (self.position % 8) & 1) << place;
            self.position += 1;
        }
        Ok(value)
    }

    /// Chunks of `width` bits, whose top bit says that another follows.
    fn variable(&mut self, width: u32) -> Result<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(width as usize - 1) {
            value |= self.fixed(width - 1)? << shift;
            if self.fixed(1)? == 0 {
                return Ok(value);
            }
        }
        Err(Error::damaged("a number in LLVM bitcode has over 64 bits"))
    }
}

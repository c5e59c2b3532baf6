//! Reads the symbol table that LLVM stores beside a bitcode module for linkers and archivers.
//!
//! Two blocks at the top level hold one blob each: the table, and its strings.
//!
//! | record | fields (a string is `u32 offset, u32 length`; a list is `u32 offset, u32 count`) |
//! |---|---|
//! | table | `u32 version`, producer, lists of modules, comdats, symbols and extras, triple |
//! | symbol | name, name in the IR, `u32 comdat`, `u32 flags` |

use bstr::BStr;

use super::stream::{Block, Item};
use crate::budget::Budget;
use crate::bytes::View;
use crate::{Error, IndexSymbol, Result, SymbolState, Visibility};

pub(super) const STRINGS_BLOCK: u64 = 23;
const SYMBOLS_BLOCK: u64 = 25;
const SYMBOL_SIZE: u64 = 24;

const UNDEFINED: u32 = 1 << 3;
const WEAK: u32 = 1 << 4;
const COMMON: u32 = 1 << 5;
const GLOBAL: u32 = 1 << 10;
const LLVM_INTERNAL: u32 = 1 << 11;

/// The symbol table of a bitcode file, with its strings.
pub(crate) struct SymbolTable<'data> {
    table: View<'data>,
    strings: View<'data>,
    budget: Budget,
}

impl<'data> SymbolTable<'data> {
    pub(crate) fn parse(data: &'data [u8]) -> Result<Self> {
        let (mut table, mut strings) = (None, None);
        let mut file = Block::top_level(data)?;
        while let Some(item) = file.next()? {
            match item {
                Item::Block(block) if block.kind == SYMBOLS_BLOCK => table = Some(blob(block)?),
                Item::Block(block) if block.kind == STRINGS_BLOCK => strings = Some(blob(block)?),
                Item::Block(_) => {}
                Item::Record(_) => {
                    return Err(Error::damaged("LLVM bitcode has something other than a block at its top level"));
                }
            }
        }
        let (Some(table), Some(strings)) = (table, strings) else {
            return Err(Error::unsupported("LLVM bitcode without a symbol table"));
        };
        match table.u32(0)? {
            ..=3 => Ok(Self { table, strings, budget: Budget::for_file(data, "LLVM bitcode") }),
            version => {
                Err(Error::unsupported(format!("LLVM bitcode with a symbol table of unknown version {version}")))
            }
        }
    }

    pub(crate) fn triple(&self) -> Result<&'data BStr> {
        self.string(self.table.skip(44u64)?)
    }

    pub(crate) fn symbols(&self) -> Result<Vec<IndexSymbol<'data>>> {
        let records = self.table.skip(self.table.u32(28)?)?;
        let mut symbols = Vec::new();
        for index in 0..u64::from(self.table.u32(32)?) {
            let record = records.slice(index * SYMBOL_SIZE, SYMBOL_SIZE)?;
            let flags = record.u32(20)?;
            if flags & (GLOBAL | LLVM_INTERNAL) == GLOBAL {
                let state = SymbolState::new(flags & UNDEFINED == 0, flags & WEAK != 0);
                let is_weak = flags & (WEAK | COMMON) != 0 || record.u32(16)? != u32::MAX;
                let visibility = Visibility::of_bitcode((flags & 3).into());
                symbols.push(IndexSymbol { name: self.string(record)?, state, is_weak, visibility });
            }
        }
        Ok(symbols)
    }

    fn string(&self, field: View<'data>) -> Result<&'data BStr> {
        self.budget.take(self.strings.slice(field.u32(0)?, field.u32(4)?)?.bytes())
    }
}

/// Returns the blob of a block's first record.
pub(super) fn blob(mut block: Block<'_>) -> Result<View<'_>> {
    block.next_record()?;
    Ok(block.blob)
}

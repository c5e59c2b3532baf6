//! The static symbol table.

use bstr::BStr;
use object::{LittleEndian as LE, elf};

use super::sections::{Elf, allowance};
use crate::Result;

/// An entry of an ELF symbol table, with its name and section resolved.
pub struct Symbol<'data> {
    pub name: &'data BStr,
    pub entry: &'data elf::Sym64<LE>,
    /// The index of the symbol's section. Undefined, absolute and common symbols have none.
    pub section: Option<usize>,
}

impl Symbol<'_> {
    pub fn is_defined(&self) -> bool {
        self.entry.st_shndx.get(LE) != elf::SHN_UNDEF
    }

    pub fn is_strong(&self) -> bool {
        self.entry.st_bind() == elf::STB_GLOBAL
    }

    pub fn is_local(&self) -> bool {
        self.entry.st_bind() == elf::STB_LOCAL
    }
}

impl<'data> Elf<'data> {
    /// Returns all symbols of `.symtab`, indexed by symbol number.
    pub fn symbols(&self) -> Result<Vec<Symbol<'data>>> {
        self.symbols_in(elf::SHT_SYMTAB)
    }

    pub(crate) fn symbols_in(&self, kind: elf::SectionType) -> Result<Vec<Symbol<'data>>> {
        let table = self.table.symbols(LE, self.data, kind)?;
        let (mut symbols, allowance) = (Vec::with_capacity(table.len()), allowance(self.data));
        for (index, entry) in table.enumerate() {
            let section = table.symbol_section(LE, entry, index)?.map(|section| section.0);
            symbols.push(Symbol { name: allowance.take(table.symbol_name(LE, entry)?)?, entry, section });
        }
        Ok(symbols)
    }
}

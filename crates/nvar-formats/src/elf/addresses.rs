//! Finds the pointers and the instructions that refer to an address. It works without symbols, since a linked file may
//! be stripped.

use hashbrown::{HashMap, HashSet};
use object::{LittleEndian as LE, elf};

use super::{Elf, Section};
use crate::Result;

impl Section<'_> {
    pub fn address(&self) -> u64 {
        self.header.sh_addr.get(LE)
    }
}

impl Elf<'_> {
    /// Maps the offset of each pointer in section `from` that points into section `into` to the offset that it points
    /// at.
    pub(crate) fn pointers(&self, from: &str, into: &str) -> Result<HashMap<u64, u64>> {
        let find = |name| self.sections().iter().enumerate().find(|(_, section)| section.name == name);
        let (Some((number, from)), Some((target, into))) = (find(from), find(into)) else { return Ok(HashMap::new()) };
        let offset_in = |section: &Section, address: u64| {
            address.checked_sub(section.address()).filter(|&offset| offset < section.header.sh_size.get(LE))
        };
        let mut pointers = HashMap::new();
        let mut symbols = None;
        if self.is_relocatable() {
            symbols = Some(self.table.symbols(LE, self.data, elf::SHT_SYMTAB)?);
        } else {
            for (at, &word) in (0..).step_by(8).zip(from.data.as_chunks::<8>().0) {
                if let Some(to) = offset_in(into, u64::from_le_bytes(word)) {
                    pointers.insert(at, to);
                }
            }
        }
        let value_in_target = |number| {
            let (symbols, number) = (symbols.as_ref()?, object::SymbolIndex(number));
            let symbol = symbols.symbol(number).ok()?;
            (symbols.symbol_section(LE, symbol, number).ok()??.0 == target).then(|| symbol.st_value.get(LE))
        };
        let applies = |table: &&Section| {
            if self.is_relocatable() {
                table.header.sh_info.get(LE) as usize == number
            } else {
                table.header.sh_flags.get(LE).contains(elf::SHF_ALLOC)
            }
        };
        let tables = self.sections().iter().filter(|table| table.header.sh_type.get(LE) == elf::SHT_RELA);
        for table in tables.filter(applies) {
            for relocation in table.records::<elf::Rela64<LE>>()? {
                let base = match relocation.r_sym(LE, false) as usize {
                    0 => Some(0),
                    symbol => value_in_target(symbol),
                };
                let to = base.and_then(|base| offset_in(into, base.wrapping_add_signed(relocation.r_addend.get(LE))));
                pointers.extend(offset_in(from, relocation.r_offset.get(LE)).zip(to));
            }
        }
        Ok(pointers)
    }

    /// Maps each wanted address to the instructions that compute it. The code is scanned, not disassembled, so there
    /// may be false positives but no misses. Returns `None` for an architecture other than x86-64 and AArch64.
    pub fn uses_of(&self, wanted: &HashSet<u64>) -> Option<HashMap<u64, Vec<u64>>> {
        let range = *wanted.iter().min().unwrap_or(&0)..=*wanted.iter().max().unwrap_or(&0);
        let mut uses: HashMap<_, Vec<_>> = HashMap::new();
        let mut note = |from, to| {
            if range.contains(&to) && wanted.contains(&to) {
                uses.entry(to).or_default().push(from);
            }
        };
        // The large code model addresses data by its offset from the GOT.
        let tables = self.sections().iter().filter(|section| section.name == ".got.plt" || section.name == ".got");
        let bases = Vec::from_iter(tables.map(Section::address));
        let is_non_pie = self.header.e_type.get(LE) == elf::ET_EXEC;
        let is_code = |section: &&Section| section.header.sh_flags.get(LE).contains(elf::SHF_EXECINSTR);
        for section in self.sections().iter().filter(is_code) {
            match self.header.e_machine.get(LE) {
                elf::EM_X86_64 => scan_x86_64(section, &bases, is_non_pie, &mut note),
                elf::EM_AARCH64 => scan_aarch64(section, &mut note),
                _ => return None,
            }
        }
        Some(uses)
    }
}

/// Finds RIP-relative `lea`, `mov` of a GOT-relative immediate and, in a non-PIE executable, any 32-bit constant.
fn scan_x86_64(code: &Section, bases: &[u64], is_non_pie: bool, note: &mut impl FnMut(u64, u64)) {
    for (offset, &[opcode, next, a, b, c, d]) in code.data.array_windows().enumerate() {
        let here = code.address().wrapping_add(offset as u64);
        if is_non_pie {
            note(here, u32::from_le_bytes([a, b, c, d]).into());
        }
        if opcode == 0x8d && next & 0xc7 == 0x05 {
            note(here, here.wrapping_add(6).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()));
        } else if opcode & 0xf8 == 0xb8 {
            let constant = i32::from_le_bytes([next, a, b, c]).into();
            for base in bases {
                note(here, base.wrapping_add_signed(constant));
            }
        }
    }
}

/// Finds `adr`, and `adrp` or `adr` followed by `add`. Any other word may be an address in a literal pool.
fn scan_aarch64(code: &Section, note: &mut impl FnMut(u64, u64)) {
    let mut registers = [0u64; 32];
    for (offset, &word) in code.data.as_chunks::<4>().0.iter().enumerate() {
        let (here, word) = (code.address().wrapping_add(offset as u64 * 4), u32::from_le_bytes(word));
        let (target, source) = (word as usize & 31, word as usize >> 5 & 31);
        let distance = i64::from((word << 8).cast_signed() >> 13) << 2 | i64::from(word >> 29 & 3);
        match word {
            _ if word & 0x9f00_0000 == 0x9000_0000 => {
                registers[target] = (here & !0xfff).wrapping_add_signed(distance << 12);
            }
            _ if word & 0x9f00_0000 == 0x1000_0000 => {
                registers[target] = here.wrapping_add_signed(distance);
                note(here, registers[target]);
            }
            _ if word & 0xffc0_0000 == 0x9100_0000 => {
                let sum = registers[source].wrapping_add(u64::from(word >> 10 & 0xfff));
                registers[target] = sum;
                note(here, sum);
            }
            _ => note(here, word.into()),
        }
    }
}

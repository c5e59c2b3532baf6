//! Reads a cubin's symbols with their references, calls and prototypes. The call tables consist of pairs of `i32`:
//!
//! | table | pairs |
//! |---|---|
//! | `.nv.callgraph`, after `{0, -1}` | caller, callee |
//! | after `{0, -2}` | function whose address is taken, prototype |
//! | after `{0, -3}` | function that calls through a pointer, prototype |
//! | `.nv.prototype` | function, prototype |
//!
//! A prototype is an offset in `.strtab`.

use hashbrown::HashMap;
use object::{LittleEndian as LE, elf};

use super::attributes;
use crate::Result;
use crate::bytes::View;
use crate::cuda::{DeviceSymbol, DeviceSymbolKind, Linkage, MemorySpace, Prototype, Storage};
use crate::elf::{Elf, Symbol, budget};

const VARIABLE_TYPE: elf::SymbolType = elf::SymbolType(13);
/// The bit of `st_other` that marks a kernel.
const KERNEL: u8 = 0x10;
/// This `.nv.info` attribute has a function's symbol index and its register count.
pub(super) const REGISTER_COUNT: u8 = 0x2f;
/// This `.nv.info.<kernel>` attribute has the kernel's register limit. `ALL_REGISTERS` means that there is no limit.
const REGISTER_LIMIT: u8 = 0x1b;
const ALL_REGISTERS: u16 = 255;

pub(super) fn read(cubin: &Elf) -> Result<Vec<DeviceSymbol>> {
    let entries = cubin.symbols()?;
    let mut table =
        SymbolTable { symbols: Vec::with_capacity(entries.len()), positions: Vec::with_capacity(entries.len()) };
    for entry in &entries {
        let symbol = describe(cubin, entry);
        table.positions.push(symbol.is_some().then_some(table.symbols.len()));
        table.symbols.extend(symbol);
    }
    // `.nv.callgraph` omits variables and initialisers, so uses are read from the relocations.
    for reference in cubin.references(&entries)? {
        if let (Some(from), Some(to)) =
            (reference.from.and_then(|from| table.position(from)), table.position(reference.to))
            && from != to
        {
            table.symbols[from].uses.push(to);
        }
    }
    for number in cubin.symbols_in_debug_info()? {
        if let Some(position) = table.position(number) {
            table.symbols[position].is_in_debug_info = true;
        }
    }
    table.add_calls(cubin)?;
    table.add_resources(cubin, &entries)?;
    Ok(table.symbols)
}

struct SymbolTable {
    symbols: Vec<DeviceSymbol>,
    /// Maps an index in `.symtab` to a position in `symbols`.
    positions: Vec<Option<usize>>,
}

impl SymbolTable {
    fn position(&self, number: impl TryInto<usize>) -> Option<usize> {
        *self.positions.get(number.try_into().ok()?)?
    }

    fn add_calls(&mut self, cubin: &Elf) -> Result<()> {
        let strings = View::new(cubin.section_data(".strtab").unwrap_or_default(), "a cubin's prototype");
        let budget = budget(cubin.bytes());
        let prototype = |offset: i32| budget.c_string(strings, offset.cast_unsigned()).map(|text| Prototype::new(text));
        for (function, offset) in pairs(cubin, ".nv.prototype") {
            if let Some(function) = self.position(function) {
                self.symbols[function].prototype = Some(prototype(offset)?);
            }
        }
        let mut group = 0;
        for (first, second) in pairs(cubin, ".nv.callgraph") {
            if first == 0 {
                group = second;
            }
            let (Some(function), callee) = (self.position(first), self.position(second)) else { continue };
            let function = &mut self.symbols[function];
            match group {
                -1 => function.calls.extend(callee),
                -2 => (function.is_address_taken, function.prototype) = (true, Some(prototype(second)?)),
                -3 => function.indirect_calls.push(prototype(second)?),
                _ => {}
            }
        }
        Ok(())
    }

    /// Adds register counts, register limits and shared variables. A section that belongs to one kernel has that
    /// kernel's text section in `sh_info`.
    fn add_resources(&mut self, cubin: &Elf, entries: &[Symbol]) -> Result<()> {
        let described = || entries.iter().zip(&self.positions).filter_map(|(entry, at)| Some((entry.section?, (*at)?)));
        let kernels: HashMap<_, _> =
            described().filter(|&(_, at)| self.symbols[at].kind == DeviceSymbolKind::Kernel).collect();
        let owner = |section: usize| kernels.get(&(cubin.sections().get(section)?.header.sh_info.get(LE) as usize));
        // A kernel's own shared variables have fixed addresses, so no relocation refers to them.
        for (section, variable) in described() {
            if self.symbols[variable].storage().is_some_and(|storage| storage.space == MemorySpace::Shared)
                && let Some(&kernel) = owner(section)
                && !self.symbols[kernel].uses.contains(&variable)
            {
                self.symbols[kernel].uses.push(variable);
            }
        }
        for (number, section) in cubin.sections().iter().enumerate() {
            if !section.name.starts_with(b".nv.info") {
                continue;
            }
            for attribute in attributes(section.data) {
                let attribute = attribute?;
                if attribute.number == REGISTER_COUNT
                    && let Some(function) = self.position(attribute.data.u32(0)?)
                {
                    self.symbols[function].registers = Some(attribute.data.u32(4)?);
                } else if attribute.number == REGISTER_LIMIT
                    && attribute.value < ALL_REGISTERS
                    && let Some(&kernel) = owner(number)
                {
                    self.symbols[kernel].register_limit = Some(attribute.value.into());
                }
            }
        }
        Ok(())
    }
}

fn pairs<'data>(cubin: &Elf<'data>, section: &str) -> impl Iterator<Item = (i32, i32)> + use<'data> {
    let (words, _) = cubin.section_data(section).unwrap_or_default().as_chunks::<4>();
    words.chunks_exact(2).map(|pair| (i32::from_le_bytes(pair[0]), i32::from_le_bytes(pair[1])))
}

pub(super) fn describe(cubin: &Elf, symbol: &Symbol) -> Option<DeviceSymbol> {
    let kind = match symbol.entry.st_type() {
        _ if symbol.name.is_empty() => return None,
        elf::STT_FUNC if symbol.entry.st_other.0 & KERNEL != 0 => DeviceSymbolKind::Kernel,
        elf::STT_FUNC => DeviceSymbolKind::Function,
        elf::STT_OBJECT | VARIABLE_TYPE => DeviceSymbolKind::Variable(storage(cubin, symbol)),
        _ => return None,
    };
    let linkage = match kind {
        _ if symbol.is_local() => Linkage::Local,
        DeviceSymbolKind::Variable(Storage { space: MemorySpace::Shared, size: 0, .. }) => Linkage::BoundAtLaunch,
        _ if symbol.is_defined() => Linkage::Exported,
        _ => Linkage::Undefined,
    };
    let is_weak = symbol.entry.st_bind() == elf::STB_WEAK || symbol.entry.st_shndx.get(LE) == elf::SHN_COMMON;
    Some(DeviceSymbol::new(symbol.name, kind, linkage, is_weak))
}

fn storage(cubin: &Elf, symbol: &Symbol) -> Storage {
    let space = match symbol.entry.st_other.0 {
        0x20 => MemorySpace::Global,
        0x24 => MemorySpace::Managed,
        0x40 => MemorySpace::Shared,
        0x80 => MemorySpace::Constant,
        _ => MemorySpace::Other,
    };
    let section = symbol.section.and_then(|section| cubin.sections().get(section));
    let alignment = match space {
        MemorySpace::Shared => symbol.entry.st_value.get(LE),
        _ => section.map_or(1, |section| section.header.sh_addralign.get(LE)),
    };
    Storage { space, size: symbol.entry.st_size.get(LE), alignment }
}

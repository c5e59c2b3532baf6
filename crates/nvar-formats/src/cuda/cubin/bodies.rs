//! Compares the bytes of functions and variables, to tell whether a linked cubin was made from a given relocatable one.
//!
//! nvlink normally changes only the bytes that relocations apply to. From sm_100 on it also reschedules each function,
//! and may add or remove instructions. For those targets, only the same opcodes with different operands prove that the
//! source changed.

use std::ops::Range;

use bstr::{BStr, ByteSlice};
use hashbrown::{HashMap, HashSet};
use object::{LittleEndian as LE, elf};

use super::symbols::describe;
use crate::Result;
use crate::cuda::{CudaVersion, DeviceSymbolKind, MemorySpace};
use crate::elf::{Elf, Symbol, relocations};

/// The prefix of the sections for the constants that the compiler takes out of a function. nvlink pools them for each
/// kernel.
const LITERALS: &[u8] = b".nv.constant2";
/// An instruction has 16 bytes, of which the last 3 are scheduling control. Before sm_70, 16 bytes are two
/// instructions.
const INSTRUCTION: usize = 16;
const UNSCHEDULED: usize = 13;
const POINTER: usize = 8;

/// The function and variable definitions of one cubin.
pub struct Bodies<'data> {
    pub toolkit: Option<CudaVersion>,
    pub list: Vec<Body<'data>>,
    /// Every aligned four-byte word of the literal pools.
    literals: HashSet<[u8; 4]>,
    is_rescheduled: bool,
}

/// The contents of one function or variable.
pub struct Body<'data> {
    pub name: &'data BStr,
    pub kind: DeviceSymbolKind,
    /// Whether the symbol is `STB_GLOBAL`, so that no other module can define it.
    pub is_strong: bool,
    size: u64,
    /// The contents, which are empty for a variable without an initialiser.
    bytes: &'data [u8],
    relocated: Vec<Range<usize>>,
    /// The user symbols that the relocations refer to, sorted.
    names: Vec<&'data BStr>,
    literals: Vec<[u8; 4]>,
}

impl<'data> Bodies<'data> {
    /// From this architecture on nvlink reschedules code, so only small changes to a function can be detected.
    pub const FIRST_RESCHEDULED: u32 = 100;

    pub fn read(data: &'data [u8]) -> Result<Self> {
        let cubin = super::parse(data)?;
        let symbols = cubin.symbols()?;
        let mut by_section: HashMap<usize, Vec<(u64, &BStr)>> = HashMap::new();
        for table in
            cubin.sections().iter().filter(|table| matches!(table.header.sh_type.get(LE), elf::SHT_REL | elf::SHT_RELA))
        {
            let name = |info: u64| symbols.get((info >> 32) as usize).map_or(b"".as_bstr(), |symbol| symbol.name);
            let entries = relocations(table)?.map(|(offset, info)| (offset, name(info)));
            by_section.entry(table.header.sh_info.get(LE) as usize).or_default().extend(entries);
        }
        for entries in by_section.values_mut() {
            entries.sort_unstable_by_key(|&(offset, _)| offset);
        }
        let relocations_of = |symbol: &Symbol| {
            let all = symbol.section.and_then(|section| by_section.get(&section)).map_or(&[][..], Vec::as_slice);
            let (start, size) = (symbol.entry.st_value.get(LE), symbol.entry.st_size.get(LE));
            let from = all[all.partition_point(|&(offset, _)| offset < start)..].iter();
            from.map(move |&(offset, name)| (offset - start, name)).take_while(move |&(offset, _)| offset < size)
        };

        // A pool's `sh_info` is the section of its function. Entries over 8 bytes are jump tables, which change in a
        // link.
        let mut literals: HashMap<usize, Vec<[u8; 4]>> = HashMap::new();
        for symbol in symbols.iter().filter(|symbol| symbol.entry.st_size.get(LE) <= 8) {
            if let Some(pool) = symbol.section.and_then(|section| cubin.sections().get(section))
                && pool.name.starts_with(LITERALS)
                && relocations_of(symbol).next().is_none()
            {
                let own = literals.entry(pool.header.sh_info.get(LE) as usize).or_default();
                own.extend(contents(&cubin, symbol).as_chunks().0);
            }
        }

        let mut list = Vec::new();
        let mut budget = data.len();
        for symbol in symbols.iter().filter(|symbol| symbol.section.is_some() && is_user_symbol(symbol.name)) {
            let Some(kind) = describe(&cubin, symbol).map(|described| described.kind) else { continue };
            let width = match kind {
                DeviceSymbolKind::Variable(storage) if storage.space == MemorySpace::Shared => continue,
                DeviceSymbolKind::Variable(_) => POINTER,
                DeviceSymbolKind::Kernel | DeviceSymbolKind::Function => INSTRUCTION,
            };
            let bytes = contents(&cubin, symbol);
            // Only aliases overlap, but a damaged file may have any number of them, so the total size is bounded.
            let Some(rest) = budget.checked_sub(bytes.len()) else { continue };
            budget = rest;
            let starts = relocations_of(symbol).filter_map(|(offset, _)| usize::try_from(offset & !7).ok());
            let mut names = Vec::from_iter(relocations_of(symbol).map(|(_, name)| name));
            names.dedup();
            names.retain(|name| is_user_symbol(name));
            names.sort_unstable();
            list.push(Body {
                name: symbol.name,
                kind,
                is_strong: symbol.is_strong(),
                size: symbol.entry.st_size.get(LE),
                bytes,
                relocated: starts.map(|start| start..start.saturating_add(width)).collect(),
                names,
                literals: symbol.section.and_then(|section| literals.remove(&section)).unwrap_or_default(),
            });
        }
        let pools = cubin.sections().iter().filter(|section| section.name.starts_with(LITERALS));
        Ok(Self {
            toolkit: super::origin(&cubin)?.0,
            list,
            literals: pools.flat_map(|pool| pool.data.as_chunks().0).copied().collect(),
            is_rescheduled: super::target(&cubin)?.number >= Self::FIRST_RESCHEDULED,
        })
    }

    /// Whether a comparison is meaningful. Where code is rescheduled, another nvlink release may choose other
    /// instructions.
    pub fn can_be_compared_with(&self, linked: &Bodies) -> bool {
        !self.is_rescheduled || self.toolkit == linked.toolkit
    }

    /// Whether `linked`, which is a body of this cubin, could be what nvlink makes of the relocatable body `own`.
    pub fn could_link_to(&self, own: &Body, linked: &Body) -> bool {
        let is_variable = matches!(own.kind, DeviceSymbolKind::Variable(_));
        let comparable = |body: &Body| {
            let mut bytes = body.bytes.to_vec();
            bytes.resize(own.bytes.len().max(linked.bytes.len()), 0);
            for range in &own.relocated {
                let end = range.end.min(bytes.len());
                bytes[range.start.min(end)..end].fill(0);
            }
            if self.is_rescheduled && !is_variable {
                for instruction in bytes.chunks_exact_mut(INSTRUCTION) {
                    instruction[UNSCHEDULED..].fill(0);
                }
            }
            bytes
        };
        let may_be_rewritten = self.is_rescheduled && !is_variable && !own.operations().eq(linked.operations());
        // nvlink resolves some relocations, so the linked body may refer to fewer symbols.
        linked.names.iter().all(|name| own.names.binary_search(name).is_ok())
            && (may_be_rewritten || own.size == linked.size && comparable(own) == comparable(linked))
    }

    /// Whether this cubin's pools have all the literals of `own`. This is meaningful only if a kernel can reach `own`.
    pub fn has_literals_of(&self, own: &Body) -> bool {
        own.literals.iter().all(|literal| self.literals.contains(literal))
    }
}

impl Body<'_> {
    /// Returns the opcodes, which are the low 12 bits of each instruction.
    fn operations(&self) -> impl Iterator<Item = (u8, u8)> {
        self.bytes.chunks_exact(INSTRUCTION).map(|instruction| (instruction[0], instruction[1] & 0xf))
    }
}

/// Whether a symbol comes from the user's source. The compiler's helpers and strings have the same names in every
/// module.
fn is_user_symbol(name: &[u8]) -> bool {
    let is_helper = name.starts_with(b"__") && !name.starts_with(b"__nv_static_");
    !(is_helper || name.is_empty() || name.find_byteset(b"$.").is_some() || matches!(name, b"_param" | b"_SREG"))
}

fn contents<'data>(cubin: &Elf<'data>, symbol: &Symbol) -> &'data [u8] {
    let part = || {
        let section = cubin.sections().get(symbol.section?)?;
        if section.name == ".nv.global" || section.header.sh_type.get(LE) == elf::SHT_NOBITS {
            return None;
        }
        let [start, size] =
            [symbol.entry.st_value, symbol.entry.st_size].map(|field| usize::try_from(field.get(LE)).ok());
        section.data.get(start?..)?.get(..size?)
    };
    part().unwrap_or_default()
}

//! Derives the references between the symbols of a relocatable file from its relocations.

use std::cell::LazyCell;
use std::cmp::Reverse;

use object::{LittleEndian as LE, elf};

use super::{Elf, Section, Symbol};
use crate::{Error, Result};

/// A reference from one symbol to another, as two indices into the symbol table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    /// The function or variable that contains the relocation, if a symbol covers its offset.
    pub from: Option<usize>,
    pub to: usize,
}

impl Elf<'_> {
    /// Returns the references from allocated sections, which excludes debug information, sorted and without duplicates.
    pub fn references(&self, symbols: &[Symbol]) -> Result<Vec<Reference>> {
        let extents = Extents::new(symbols);
        let mut references = Vec::new();
        for section in self.sections() {
            let patched = section.header.sh_info.get(LE) as usize;
            let is_loaded = |section: &Section| section.header.sh_flags.get(LE).contains(elf::SHF_ALLOC);
            if !self.sections().get(patched).is_some_and(is_loaded) {
                continue;
            }
            let extents = LazyCell::new(|| extents.of_section(patched));
            for (offset, info) in relocations(section)? {
                let to = (info >> 32) as usize;
                if to >= symbols.len() {
                    return Err(Error::damaged(format!(
                        "section {} refers to a symbol that does not exist",
                        section.name
                    )));
                }
                let reference = Reference { from: symbol_at(&extents, offset), to };
                // Duplicates are usually close together: an address takes two relocations, and a function's relocations
                // are adjacent.
                if !references.iter().rev().take(4).any(|&recent| recent == reference) {
                    references.push(reference);
                }
            }
        }
        references.sort_unstable();
        references.dedup();
        Ok(references)
    }

    /// Returns the indices of the symbols that the relocations of `.debug_info` refer to.
    pub(crate) fn symbols_in_debug_info(&self) -> Result<Vec<u64>> {
        let tables = self
            .sections()
            .iter()
            .filter(|section| section.name.starts_with(b".rel") && section.name.ends_with(b".debug_info"));
        Ok(tables
            .map(relocations)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .map(|(_, info)| info >> 32)
            .collect())
    }
}

/// Returns `r_offset` and `r_info` of each relocation in a `SHT_REL` or `SHT_RELA` section.
pub(crate) fn relocations<'data>(section: &Section<'data>) -> Result<impl Iterator<Item = (u64, u64)> + use<'data>> {
    let (short, long): (&[elf::Rel64<LE>], &[elf::Rela64<LE>]) = match section.header.sh_type.get(LE) {
        elf::SHT_REL => (section.records()?, &[]),
        elf::SHT_RELA => (&[], section.records()?),
        _ => (&[], &[]),
    };
    let fields = short.iter().map(|each| (each.r_offset, each.r_info));
    let fields = fields.chain(long.iter().map(|each| (each.r_offset, each.r_info)));
    Ok(fields.map(|(offset, info)| (offset.get(LE), info.get(LE))))
}

struct Extent {
    section: usize,
    start: u64,
    end: u64,
    symbol: usize,
}

/// The ranges of the symbols that are not nested in others, sorted by section and offset.
struct Extents(Vec<Extent>);

impl Extents {
    fn new(symbols: &[Symbol]) -> Self {
        let extent = |(index, symbol): (usize, &Symbol)| {
            let start = symbol.entry.st_value.get(LE);
            let end = start.checked_add(symbol.entry.st_size.get(LE))?;
            (start < end && !symbol.name.is_empty()).then_some(Extent {
                section: symbol.section?,
                start,
                end,
                symbol: index,
            })
        };
        let mut extents: Vec<_> = symbols.iter().enumerate().filter_map(extent).collect();
        extents.sort_unstable_by_key(|extent| (extent.section, extent.start, Reverse(extent.end), extent.symbol));
        extents.dedup_by(|inner, outer| inner.section == outer.section && inner.end <= outer.end);
        Self(extents)
    }

    fn of_section(&self, section: usize) -> &[Extent] {
        let from = &self.0[self.0.partition_point(|extent| extent.section < section)..];
        &from[..from.partition_point(|extent| extent.section == section)]
    }
}

/// Returns the symbol that covers `offset`. `extents` must all belong to one section.
fn symbol_at(extents: &[Extent], offset: u64) -> Option<usize> {
    let last = extents[..extents.partition_point(|extent| extent.start <= offset)].last()?;
    (offset < last.end).then_some(last.symbol)
}

//! Rewrites the GPU sections of a relocatable object. Sections keep their order, and symbols keep their indices.

use std::collections::BTreeMap;

use nvar_formats::elf::{Elf, Section, Symbol};
use object::pod::{bytes_of, bytes_of_slice};
use object::{LittleEndian as LE, U32, elf};

use super::layout::{SectionLayout, StoredContainer};
use crate::container::SectionChanges;
use crate::new_object::{HEADER_SIZE, SectionHeader, section_header};
use crate::object_writer::{MAX_ALIGNMENT, assemble, field};
use crate::output::{Splice, bad_layout};
use crate::{Error, Output};

/// The changes to an object. Sections are identified by their old indices.
struct Changes<'data> {
    layouts: BTreeMap<usize, SectionLayout<'data>>,
    /// The new index of each section, or `None` if it is removed.
    numbers: Vec<Option<u32>>,
    has_removed: bool,
    symbols: Vec<Symbol<'data>>,
}

pub(super) fn rewrite<'data>(
    elf: &Elf<'data>,
    mut file: Splice<'data>,
    layouts: BTreeMap<usize, Vec<StoredContainer<'data>>>,
    sections: SectionChanges<'data>,
) -> Result<Output<'data>, Error> {
    let pack = |(number, containers): (usize, _)| {
        let header = elf.sections()[number].header;
        Ok((number, SectionLayout::pack(containers, header.sh_offset.get(LE), header.sh_addralign.get(LE), |_| false)?))
    };
    let layouts = layouts.into_iter().map(pack).collect::<Result<_, Error>>()?;
    let (numbers, has_removed) = (renumbered(elf.sections().len(), &sections.removed), !sections.removed.is_empty());
    let mut changes = Changes { layouts, numbers, has_removed, symbols: elf.symbols()? };
    let mut kept = Vec::with_capacity(elf.sections().len());
    for (number, section) in elf.sections().iter().enumerate().filter(|&(number, _)| changes.numbers[number].is_some())
    {
        let start = if section.data.is_empty() { 0 } else { section.header.sh_offset.get(LE) };
        let contents = match changes.table(section)? {
            _ if changes.layouts.contains_key(&number) => Output::default(),
            Some(table) => table.into(),
            None => file.take(start..start + section.data.len() as u64)?,
        };
        kept.push((changes.header(section)?, contents));
    }
    let names = changes.number(field(elf.names_section()?)?)?;
    // The new contents are moved in only now, because building the tables above needed `changes.layouts`.
    for (number, layout) in std::mem::take(&mut changes.layouts) {
        kept[changes.number(field(number)?)? as usize].1 = layout.contents;
    }
    for (name, contents) in sections.added {
        let mut header = section_header(elf::SHT_PROGBITS, 1, 0);
        let table = &mut kept[names as usize].1;
        header.sh_name.set(LE, u32::try_from(table.size()).map_err(|_| bad_layout())?);
        header.sh_flags.set(LE, elf::SHF_EXCLUDE);
        header.sh_offset.set(LE, u64::MAX);
        table.push([&name[..], b"\0"].concat());
        kept.push((header, contents));
    }
    let (body, headers) = lay_out(kept);
    assemble(*elf.header, body, headers, names)
}

fn renumbered(count: usize, removed: &[usize]) -> Vec<Option<u32>> {
    let mut numbers = vec![Some(0); count];
    for &number in removed {
        numbers[number] = None;
    }
    for (number, next) in numbers.iter_mut().flatten().zip(0..) {
        *number = next;
    }
    numbers
}

/// Assigns file offsets to the sections, in the order of their old offsets.
fn lay_out(sections: Vec<(SectionHeader, Output<'_>)>) -> (Output<'_>, Vec<SectionHeader>) {
    let mut headers = Vec::from_iter(sections.iter().map(|&(header, _)| header));
    let mut in_file = Vec::from_iter(sections.into_iter().enumerate().skip(1));
    in_file.sort_by_key(|(_, (header, _))| header.sh_offset.get(LE));
    let (mut body, start) = (Output::default(), u64::from(HEADER_SIZE));
    for (number, (old, contents)) in in_file {
        // A section is aligned no more than it was in the old file, so that a corrupt header cannot demand huge
        // padding.
        let had = 1 << (old.sh_offset.get(LE) | MAX_ALIGNMENT).trailing_zeros();
        let alignment = if contents.size() == 0 { 1 } else { old.sh_addralign.get(LE).clamp(1, had) };
        body.pad_to((start + body.size()).next_multiple_of(alignment) - start);
        headers[number].sh_offset.set(LE, start + body.size());
        if old.sh_type.get(LE) != elf::SHT_NOBITS {
            headers[number].sh_size.set(LE, contents.size());
        }
        body.append(contents);
    }
    (body, headers)
}

impl Changes<'_> {
    fn number(&self, old: u32) -> Result<u32, Error> {
        let refusal = || {
            nvar_formats::Error::unsupported(format!(
                "section {old} is still referred to, but is removed or does not exist"
            ))
        };
        Ok(self.numbers.get(old as usize).copied().flatten().ok_or_else(refusal)?)
    }

    fn header(&self, section: &Section) -> Result<SectionHeader, Error> {
        let mut header = *section.header;
        let kind = header.sh_type.get(LE);
        if kind != elf::SHT_NULL {
            header.sh_link.set(LE, self.number(header.sh_link.get(LE))?);
        }
        if matches!(kind, elf::SHT_RELA | elf::SHT_REL | elf::SHT_CREL)
            || header.sh_flags.get(LE).contains(elf::SHF_INFO_LINK)
        {
            header.sh_info.set(LE, self.number(header.sh_info.get(LE))?);
        }
        Ok(header)
    }

    /// Returns the new contents of a section that holds offsets or section indices, or `None` if it needs no change.
    fn table(&self, section: &Section) -> Result<Option<Vec<u8>>, Error> {
        let numbers = |skipped: usize| {
            let mut words = section.records::<U32<LE>>()?.to_vec();
            for word in words.iter_mut().skip(skipped) {
                word.set(LE, self.numbers.get(word.get(LE) as usize).copied().flatten().unwrap_or(0));
            }
            Ok::<_, Error>(bytes_of_slice(&words).to_vec())
        };
        Ok(Some(match section.header.sh_type.get(LE) {
            elf::SHT_SYMTAB => self.symbol_table()?,
            elf::SHT_SYMTAB_SHNDX => numbers(0)?,
            elf::SHT_GROUP if self.has_removed => numbers(1)?,
            elf::SHT_RELA if self.refers_to_changed_section(section)? => self.relocations(section)?,
            elf::SHT_CREL if self.layouts.values().any(SectionLayout::has_several) => {
                return Err(
                    nvar_formats::Error::unsupported("its compact relocations (SHT_CREL) cannot be rewritten").into()
                );
            }
            _ => return Ok(None),
        }))
    }

    fn symbol_table(&self) -> Result<Vec<u8>, Error> {
        let mut entries = Vec::with_capacity(size_of::<elf::Sym64<LE>>() * self.symbols.len());
        for symbol in &self.symbols {
            let mut entry = *symbol.entry;
            if let Some(layout) = symbol.section.and_then(|section| self.layouts.get(&section)) {
                let (value, size) = layout.symbol(entry.st_value.get(LE), entry.st_size.get(LE));
                entry.st_value.set(LE, value);
                entry.st_size.set(LE, size);
            }
            match symbol.section.map(|section| self.number(field(section)?)) {
                // This is the symbol of a removed section. It stays as a placeholder, since relocations refer to
                // symbols by index.
                Some(Err(_)) if symbol.is_local() => {
                    entry = elf::Sym64::default();
                    entry.st_shndx.set(LE, elf::SHN_ABS);
                }
                Some(number) if entry.st_shndx.get(LE) != elf::SHN_XINDEX => {
                    entry.st_shndx.set(LE, elf::SymbolSection::new(number?));
                }
                _ => {}
            }
            entries.extend_from_slice(bytes_of(&entry));
        }
        Ok(entries)
    }

    fn layout_referenced_by(&self, relocation: &elf::Rela64<LE>) -> Option<(&Symbol<'_>, &SectionLayout<'_>)> {
        let symbol = self.symbols.get(relocation.r_sym(LE, false) as usize)?;
        Some((symbol, self.layouts.get(&symbol.section?)?))
    }

    fn refers_to_changed_section(&self, relocations: &Section) -> Result<bool, Error> {
        Ok(relocations.records()?.iter().any(|relocation| self.layout_referenced_by(relocation).is_some()))
    }

    fn relocations(&self, section: &Section) -> Result<Vec<u8>, Error> {
        let mut relocations = section.records::<elf::Rela64<LE>>()?.to_vec();
        for relocation in &mut relocations {
            let Some((symbol, layout)) = self.layout_referenced_by(relocation) else { continue };
            let old = symbol.entry.st_value.get(LE);
            let target = layout.near(old.wrapping_add_signed(relocation.r_addend.get(LE)));
            relocation.r_addend.set(LE, target.wrapping_sub(layout.symbol(old, 0).0).cast_signed());
        }
        Ok(bytes_of_slice(&relocations).to_vec())
    }
}

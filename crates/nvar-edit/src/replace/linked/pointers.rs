//! Finds and updates the references to the containers of a linked file. Wrappers, relocations and symbols can be
//! updated. A reference from other host code or data cannot, and pins its container to its address.

use std::collections::BTreeMap;

use hashbrown::HashSet;
use nvar_formats::elf::{Elf, Section};
use nvar_formats::inventory::HostFile;
use object::pod::{Pod, bytes_of};
use object::{LittleEndian as LE, U64, elf};

use super::ChangedSection;
use super::moved_sections::MovedSections;
use crate::Error;
use crate::output::Splice;
use crate::replace::layout::StoredContainer;

/// Returns the addresses of the containers that must not move.
pub(super) fn pinned_addresses(elf: &Elf, layouts: &BTreeMap<usize, Vec<StoredContainer>>) -> HashSet<u64> {
    let addresses = |(&number, containers): (&usize, &Vec<StoredContainer>)| {
        let section = &elf.sections()[number];
        let distance = section.address().wrapping_sub(section.header.sh_offset.get(LE));
        Vec::from_iter(containers.iter().map(|stored| stored.offset.wrapping_add(distance)))
    };
    let all: HashSet<_> = layouts.iter().flat_map(addresses).collect();
    let Some(uses) = elf.uses_of(&all) else {
        // This machine's code cannot be scanned, so assume that it refers to every container without a wrapper.
        let wrapped: HashSet<_> =
            elf.sections().iter().filter(|section| has_wrappers(section)).flat_map(words).collect();
        return &all - &wrapped;
    };
    let mut pinned: HashSet<_> = uses.into_keys().collect();
    pinned.extend(ambiguous_starts(elf, layouts.keys().map(|&number| elf.sections()[number].address()).collect()));
    // In a non-PIE executable, or with `SHT_RELR`, a pointer has no RELA relocation and cannot be told from a number.
    let has_bare_pointers = elf.header.e_type.get(LE) == elf::ET_EXEC
        || elf.sections().iter().any(|section| section.header.sh_type.get(LE) == elf::SHT_RELR);
    let is_data = |&(number, section): &(usize, &Section)| {
        let flags = section.header.sh_flags.get(LE);
        section.header.sh_type.get(LE) == elf::SHT_PROGBITS
            && flags.contains(elf::SHF_ALLOC)
            && !(layouts.contains_key(&number) || has_wrappers(section))
    };
    let data = elf.sections().iter().enumerate().filter(|section| has_bare_pointers && is_data(section));
    let range = *all.iter().min().unwrap_or(&0)..=*all.iter().max().unwrap_or(&0);
    pinned
        .extend(data.flat_map(|(_, section)| words(section)).filter(|word| range.contains(word) && all.contains(word)));
    pinned
}

/// Returns the section starts that a pointer outside a wrapper points at. Such a pointer may mean the end of the
/// previous section.
fn ambiguous_starts(elf: &Elf, starts: Vec<u64>) -> Vec<u64> {
    let wrappers = Vec::from_iter(elf.sections().iter().filter(|section| has_wrappers(section)));
    let is_in = |address: u64, section: &Section| address.wrapping_sub(section.address()) < section.data.len() as u64;
    let tables = elf.sections().iter().filter(|section| is_dynamic_relocations(section));
    let relocations = tables.flat_map(|table| table.records::<elf::Rela64<LE>>().unwrap_or_default());
    relocations
        .filter(|each| is_relative(elf, each) && !wrappers.iter().any(|section| is_in(each.r_offset.get(LE), section)))
        .map(|each| each.r_addend.get(LE).cast_unsigned())
        .filter(|address| starts.contains(address))
        .collect()
}

fn is_dynamic_relocations(section: &Section) -> bool {
    section.header.sh_type.get(LE) == elf::SHT_RELA && section.header.sh_flags.get(LE).contains(elf::SHF_ALLOC)
}

/// Updates the wrappers, relocations, symbols and dynamic entries that point at anything that has moved.
pub(super) fn fix(
    elf: &Elf,
    changed: &BTreeMap<usize, ChangedSection>,
    moved_sections: &MovedSections,
    file: &mut Splice,
) -> Result<(), Error> {
    let moved = |old: u64| {
        let own = |section: &ChangedSection| {
            Some(section.address.wrapping_add(section.layout.moved(old.checked_sub(section.old_address)?)?))
        };
        changed.values().find_map(own).unwrap_or(old)
    };
    for section in elf.sections() {
        match section.header.sh_type.get(LE) {
            elf::SHT_PROGBITS if has_wrappers(section) => {
                each_record(section, file, |word: &mut U64<LE>| word.set(LE, moved(word.get(LE))))?;
            }
            _ if is_dynamic_relocations(section) => {
                each_record(section, file, |relocation: &mut elf::Rela64<LE>| {
                    if is_relative(elf, relocation) {
                        relocation.r_addend.set(LE, moved(relocation.r_addend.get(LE).cast_unsigned()).cast_signed());
                    }
                })?;
            }
            elf::SHT_SYMTAB | elf::SHT_DYNSYM => {
                each_record(section, file, |symbol| fix_symbol(symbol, changed, moved_sections))?;
            }
            elf::SHT_DYNAMIC => each_record(section, file, |entry: &mut elf::Dyn64<LE>| {
                let tag = entry.d_tag.get(LE);
                let tables = [elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_SYMTAB, elf::DT_STRTAB];
                if tables.contains(&tag) || [elf::DT_VERSYM, elf::DT_VERDEF, elf::DT_VERNEED].contains(&tag) {
                    entry.d_val.set(LE, moved_sections.moved(entry.d_val.get(LE)).unwrap_or(entry.d_val.get(LE)));
                }
            })?,
            _ => {}
        }
    }
    Ok(())
}

fn fix_symbol(symbol: &mut elf::Sym64<LE>, changed: &BTreeMap<usize, ChangedSection>, moved_sections: &MovedSections) {
    let (Some(number), old) = (symbol.st_shndx.get(LE).index().map(usize::from), symbol.st_value.get(LE)) else {
        return;
    };
    if let Some(section) = changed.get(&number) {
        let (offset, size) = section.layout.symbol(old.wrapping_sub(section.old_address), symbol.st_size.get(LE));
        symbol.st_value.set(LE, section.address.wrapping_add(offset));
        symbol.st_size.set(LE, size);
    } else if moved_sections.has(number) {
        symbol.st_value.set(LE, moved_sections.moved(old).unwrap_or(old));
    }
}

fn is_relative(elf: &Elf, relocation: &elf::Rela64<LE>) -> bool {
    let relative = match elf.header.e_machine.get(LE) {
        elf::EM_X86_64 => elf::R_X86_64_RELATIVE,
        elf::EM_AARCH64 => elf::R_AARCH64_RELATIVE,
        _ => elf::R_PPC64_RELATIVE,
    };
    relocation.r_type(LE, false) == relative
}

fn each_record<T: Pod>(section: &Section, file: &mut Splice, change: impl Fn(&mut T)) -> Result<(), Error> {
    let offsets = (section.header.sh_offset.get(LE)..).step_by(size_of::<T>());
    for (old, offset) in section.records::<T>()?.iter().zip(offsets) {
        let mut new = *old;
        change(&mut new);
        if bytes_of(&new) != bytes_of(old) {
            file.overwrite(offset, bytes_of(&new))?;
        }
    }
    Ok(())
}

fn has_wrappers(section: &Section) -> bool {
    HostFile::WRAPPER_SECTIONS.iter().any(|&name| section.name == name)
}

fn words<'data>(section: &Section<'data>) -> impl Iterator<Item = u64> + use<'data> {
    let skipped = usize::from(section.address().wrapping_neg().to_le_bytes()[0] % 8);
    section.data.get(skipped..).unwrap_or_default().as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

//! Merges relocatable objects as `ld -r` does, so that the links which read its output can be checked before it has run.
//!
//! The result has the sections, symbols and relocations that decide a link. It leaves out debug information, and is not
//! byte for byte what any linker writes.

use bstr::BStr;
use hashbrown::{HashMap, HashSet};
use nvar_formats::{Error as FormatError, IndexMap, Machine};
use object::{LittleEndian as LE, U64, elf};

use crate::new_object::{Group, NewObject, NewSection, NewSymbol, Relocations};
use crate::object_writer::{MAX_ALIGNMENT, MAX_PADDING};
use crate::{Error, SectionPatterns, keep_sections};

/// Returns the object that a relocatable link of these objects writes.
pub fn partial_link(machine: Machine, objects: &[&[u8]]) -> Result<Vec<u8>, Error> {
    let mut merger = Merger::default();
    for object in objects {
        merger.add(keep_sections(object, &SectionPatterns::new(["*"]))?)?;
    }
    Ok(merger.finish(machine).write()?.into_bytes())
}

/// A symbol of the output. Its index is known only at the end, because all local symbols come first.
#[derive(Clone, Copy)]
enum SymbolId {
    Local(usize),
    Global(usize),
}

/// Where an input section is in the output.
#[derive(Clone, Copy)]
struct Placement {
    section: usize,
    offset: u64,
}

/// One relocation of the output.
struct Relocation {
    offset: u64,
    symbol: Option<SymbolId>,
    kind: u64,
    addend: u64,
}

#[derive(Default)]
struct Merger<'data> {
    sections: Vec<NewSection<'data>>,
    /// The relocations of each section.
    relocations: Vec<Vec<Relocation>>,
    /// The sections that input sections of the same name are appended to. Those of groups stay separate.
    by_name: HashMap<Vec<u8>, usize>,
    /// Each group's section, its signature and its members.
    groups: Vec<(usize, SymbolId, Vec<usize>)>,
    /// The signatures of the COMDAT groups so far.
    signatures: HashSet<Vec<u8>>,
    locals: Vec<NewSymbol<'data>>,
    globals: IndexMap<&'data BStr, NewSymbol<'data>>,
    padding: u64,
}

impl<'data> Merger<'data> {
    fn add(&mut self, object: NewObject<'data>) -> Result<(), Error> {
        let is_kept = self.kept_sections(&object);
        let mut placements = Vec::new();
        for (section, is_kept) in object.sections.iter().zip(is_kept) {
            placements.push(is_kept.then(|| self.place(section)).transpose()?);
        }
        let ids = Vec::from_iter(object.symbols.iter().map(|symbol| self.add_symbol(symbol, &placements)));
        let id_of = |index: usize| *ids.get(index.checked_sub(1)?)?;
        let position_of = |&input: &usize| Some(placements[input]?.section);
        for (section, placement) in object.sections.iter().zip(&placements) {
            let Some(Placement { section: position, offset }) = *placement else { continue };
            self.sections[position].ordered_by = section.ordered_by.as_ref().and_then(position_of);
            if let Some(Group { signature, members }) = &section.group
                && let Some(signature) = id_of(*signature)
            {
                self.groups.push((position, signature, members.iter().filter_map(position_of).collect()));
            }
            let Some(Relocations { has_addends, bytes }) = &section.relocations else { continue };
            if !has_addends {
                return Err(FormatError::unsupported("relocations without addends").into());
            }
            for record in bytes.as_chunks::<8>().0.as_chunks::<3>().0 {
                let [own_offset, info, addend] = record.map(u64::from_le_bytes);
                // A reference into a discarded group, which only unwind tables have, is left without a symbol.
                let symbol = id_of((info >> 32) as usize);
                let kind = if symbol.is_some() { info & 0xffff_ffff } else { 0 };
                self.relocations[position].push(Relocation {
                    offset: offset.wrapping_add(own_offset),
                    symbol,
                    kind,
                    addend,
                });
            }
        }
        Ok(())
    }

    /// Decides for each section whether the output has it. Only the first COMDAT group with each signature is kept.
    fn kept_sections(&mut self, object: &NewObject) -> Vec<bool> {
        let mut is_kept = Vec::from_iter(object.sections.iter().map(|section| !section.name.starts_with(b".debug_")));
        for (position, section) in object.sections.iter().enumerate() {
            let Some(Group { signature, members }) = &section.group else { continue };
            let Some(symbol) = signature.checked_sub(1).and_then(|index| object.symbols.get(index)) else { continue };
            let name = match symbol.section {
                Some(section) if symbol.name.is_empty() => object.sections[section].name.to_vec(),
                _ => symbol.name.to_vec(),
            };
            let is_comdat = section.data.first().is_some_and(|flags| flags & 1 != 0);
            if is_comdat && !self.signatures.insert(name) {
                members.iter().chain([&position]).for_each(|&member| is_kept[member] = false);
            }
        }
        is_kept
    }

    /// Appends an input section to the output section of its name, or starts a new one.
    fn place(&mut self, input: &NewSection<'data>) -> Result<Placement, Error> {
        let flags = input.header.sh_flags.get(LE);
        let is_separate = input.group.is_some() || input.ordered_by.is_some() || flags.contains(elf::SHF_GROUP);
        let next = self.sections.len();
        let section = if is_separate { next } else { *self.by_name.entry(input.name.to_vec()).or_insert(next) };
        if section == next {
            let (name, header, data) = (input.name.clone(), input.header, input.data.clone());
            self.sections.push(NewSection { name, header, data, relocations: None, group: None, ordered_by: None });
            self.relocations.push(Vec::new());
            return Ok(Placement { section, offset: 0 });
        }
        let NewSection { header, data, .. } = &mut self.sections[section];
        let (end, alignment) = (header.sh_size.get(LE), input.header.sh_addralign.get(LE).clamp(1, MAX_ALIGNMENT));
        let too_large = || Error::TooLarge("a merged section".to_owned());
        let offset = end.checked_next_multiple_of(alignment).ok_or_else(too_large)?;
        self.padding += offset - end;
        let is_stored = |header: &elf::SectionHeader64<LE>| header.sh_type.get(LE) != elf::SHT_NOBITS;
        if self.padding > MAX_PADDING || is_stored(header) != is_stored(&input.header) {
            return Err(too_large());
        }
        if is_stored(header) {
            data.to_mut().extend((end..offset).map(|_| 0).chain(input.data.iter().copied()));
        }
        header.sh_size.set(LE, offset.checked_add(input.header.sh_size.get(LE)).ok_or_else(too_large)?);
        header.sh_addralign.set(LE, header.sh_addralign.get(LE).max(alignment));
        header.sh_flags.set(LE, header.sh_flags.get(LE) | flags);
        Ok(Placement { section, offset })
    }

    /// Returns `None` for a local symbol of a section that is not kept. A global one becomes a reference.
    fn add_symbol(&mut self, input: &NewSymbol<'data>, placements: &[Option<Placement>]) -> Option<SymbolId> {
        let mut new = NewSymbol { name: input.name, entry: input.entry, section: None };
        match input.section.map(|section| placements[section]) {
            Some(Some(Placement { section, offset })) => {
                new.section = Some(section);
                new.entry.st_value.set(LE, input.entry.st_value.get(LE).wrapping_add(offset));
            }
            Some(None) if input.is_local() => return None,
            Some(None) => new.entry.st_shndx.set(LE, elf::SHN_UNDEF),
            None => {}
        }
        if new.is_local() {
            self.locals.push(new);
            return Some(SymbolId::Local(self.locals.len() - 1));
        }
        let Some((index, _, old)) = self.globals.get_full_mut(new.name) else {
            return Some(SymbolId::Global(self.globals.insert_full(new.name, new).0));
        };
        // The most restrictive visibility applies, whichever symbol wins.
        let visibilities = [old.entry.st_visibility(), new.entry.st_visibility()];
        if precedence(&new) > precedence(old) {
            *old = new;
        }
        let by_restriction = [elf::STV_INTERNAL, elf::STV_HIDDEN, elf::STV_PROTECTED];
        if let Some(visibility) = by_restriction.into_iter().find(|each| visibilities.contains(each)) {
            old.entry.st_other = old.entry.st_other.with_visibility(visibility);
        }
        Some(SymbolId::Global(index))
    }

    fn finish(mut self, machine: Machine) -> NewObject<'data> {
        let index = |id| match id {
            SymbolId::Local(position) => 1 + position,
            SymbolId::Global(position) => 1 + self.locals.len() + position,
        };
        for (section, signature, members) in self.groups {
            self.sections[section].group = Some(Group { signature: index(signature), members });
        }
        for (section, relocations) in self.sections.iter_mut().zip(self.relocations) {
            let record = |Relocation { offset, symbol, kind, addend }| {
                [offset, (symbol.map_or(0, index) as u64) << 32 | kind, addend].map(|word| U64::new(LE, word))
            };
            let words = Vec::from_iter(relocations.into_iter().flat_map(record));
            let bytes = object::pod::bytes_of_slice(&words).to_vec();
            section.relocations = (!bytes.is_empty()).then_some(Relocations { has_addends: true, bytes });
        }
        let symbols = self.locals.into_iter().chain(self.globals.into_values()).collect();
        NewObject { sections: self.sections, symbols, ..NewObject::empty(machine) }
    }
}

/// Of two symbols with one name, the one with the higher precedence stays.
fn precedence(symbol: &NewSymbol) -> u8 {
    let is_weak = symbol.entry.st_bind() == elf::STB_WEAK;
    match symbol.entry.st_shndx.get(LE) {
        elf::SHN_UNDEF => u8::from(!is_weak),
        elf::SHN_COMMON => 3,
        _ if is_weak => 2,
        _ => 4,
    }
}

//! Selects the parts of a relocatable object that `objcopy -j` would keep.
//!
//! A section is kept if its name matches, with its relocations and the symbols defined in it.
//! Symbols without a section belong to BFD's `*UND*`, `*ABS*` and `*COM*`, which patterns match
//! like any other name.

use std::borrow::Cow;

use bstr::{BString, ByteSlice};
use glob::Pattern;
use nvar_formats::Error as FormatError;
use nvar_formats::elf::{Elf, Section, Symbol};
use object::{LittleEndian as LE, U32, elf};

use crate::new_object::{Group, NewSection, NewSymbol, Relocations};
use crate::{Error, NewObject};

/// Returns an object with only the sections that `patterns` match.
pub fn keep_sections<'data>(object: &'data [u8], patterns: &SectionPatterns) -> Result<NewObject<'data>, Error> {
    let elf = Elf::parse(object)?;
    elf.host_machine()?;
    if !elf.is_relocatable() {
        return Err(Error::NotRelocatable);
    }
    let mut filter = Filter::new(&elf, patterns)?;
    let symbols = filter.choose_symbols(patterns);
    let kept = (0..elf.sections().len()).filter(|&index| filter.sections[index].is_some());
    let sections = kept.map(|index| filter.copy_section(index)).collect::<Result<_, _>>()?;
    Ok(NewObject { header: *elf.header, sections, symbols })
}

struct Filter<'elf, 'data> {
    input: &'elf [Section<'data>],
    input_symbols: Vec<Symbol<'data>>,
    /// For each input section, its position among the kept sections.
    sections: Vec<Option<usize>>,
    /// For each input section, its relocation section.
    relocations: Vec<Option<&'elf Section<'data>>>,
    /// For each input section, whether a kept group lists it.
    grouped: Vec<bool>,
    /// For each input symbol, its index in the new symbol table.
    symbols: Vec<Option<usize>>,
}

impl<'elf, 'data> Filter<'elf, 'data> {
    fn new(elf: &'elf Elf<'data>, patterns: &SectionPatterns) -> Result<Self, Error> {
        let input = elf.sections();
        let mut relocations = vec![None; input.len()];
        let mut is_kept = Vec::with_capacity(input.len());
        for section in input {
            is_kept.push(match section.header.sh_type.get(LE) {
                elf::SHT_REL | elf::SHT_RELA => {
                    let patched = relocations.get_mut(section.header.sh_info.get(LE) as usize);
                    *patched.ok_or_else(|| dangling(section, "section"))? =
                        if section.data.is_empty() { None } else { Some(section) };
                    false
                }
                // The writer generates these sections again.
                elf::SHT_NULL | elf::SHT_SYMTAB | elf::SHT_SYMTAB_SHNDX => false,
                elf::SHT_STRTAB if section.name == ".strtab" || section.name == ".shstrtab" => false,
                _ => patterns.matches(section.name),
            });
        }
        let mut grouped = vec![false; input.len()];
        for (index, group) in input.iter().enumerate() {
            if is_kept[index] && group.header.sh_type.get(LE) == elf::SHT_GROUP {
                is_kept[index] = false;
                for member in group_members(group)? {
                    *grouped.get_mut(member).ok_or_else(|| dangling(group, "section"))? = true;
                    is_kept[index] |= is_kept[member];
                }
            }
        }
        let mut positions = 0..;
        let sections = is_kept.iter().map(|&is_kept| if is_kept { positions.next() } else { None }).collect();
        Ok(Self { input, input_symbols: elf.symbols()?, sections, relocations, grouped, symbols: Vec::new() })
    }

    /// Returns the kept symbols: the local ones first, and otherwise in input order.
    fn choose_symbols(&mut self, patterns: &SectionPatterns) -> Vec<NewSymbol<'data>> {
        let [undefined, common, absolute] = ["*UND*", "*COM*", "*ABS*"].map(|name| patterns.matches(name.as_bytes()));
        let mut chosen = Vec::new();
        for (index, symbol) in self.input_symbols.iter().enumerate().skip(1) {
            let section = symbol.section.and_then(|section| *self.sections.get(section)?);
            let is_kept = match symbol.entry.st_shndx.get(LE) {
                _ if symbol.section.is_some() => section.is_some(),
                elf::SHN_UNDEF => undefined,
                elf::SHN_COMMON => common,
                _ => absolute,
            };
            if is_kept {
                chosen.push((index, NewSymbol { name: symbol.name, entry: *symbol.entry, section }));
            }
        }
        chosen.sort_by_key(|(_, symbol)| !symbol.is_local());

        self.symbols = vec![None; self.input_symbols.len()];
        for (position, &(index, _)) in chosen.iter().enumerate() {
            self.symbols[index] = Some(position + 1);
        }
        chosen.into_iter().map(|(_, symbol)| symbol).collect()
    }

    fn copy_section(&self, index: usize) -> Result<NewSection<'data>, Error> {
        let section = &self.input[index];
        let mut header = *section.header;
        if !self.grouped[index] {
            header.sh_flags.set(LE, header.sh_flags.get(LE).without(elf::SHF_GROUP));
        }
        let mut ordered_by = None;
        if let link @ 1.. = header.sh_link.get(LE) as usize
            && header.sh_flags.get(LE).contains(elf::SHF_LINK_ORDER)
        {
            let kept = self.sections.get(link).copied().flatten();
            ordered_by = Some(kept.ok_or_else(|| Error::DroppedLink(section.name.to_owned()))?);
        }
        let is_group = header.sh_type.get(LE) == elf::SHT_GROUP;
        Ok(NewSection {
            name: Cow::Borrowed(section.name),
            header,
            data: Cow::Borrowed(section.data),
            relocations: self.relocations[index].map(|table| self.copy_relocations(table, section)).transpose()?,
            group: if is_group { Some(self.copy_group(section)?) } else { None },
            ordered_by,
        })
    }

    fn copy_group(&self, group: &Section) -> Result<Group, Error> {
        let signature =
            self.symbols.get(group.header.sh_info.get(LE) as usize).ok_or_else(|| dangling(group, "symbol"))?;
        Ok(Group {
            signature: signature.ok_or_else(|| Error::DroppedLink(group.name.to_owned()))?,
            members: group_members(group)?.filter_map(|member| self.sections[member]).collect(),
        })
    }

    fn copy_relocations(&self, table: &Section, patched: &Section) -> Result<Relocations, Error> {
        let has_addends = table.header.sh_type.get(LE) == elf::SHT_RELA;
        let mut words = table.records::<object::U64<LE>>()?.to_vec();
        // A relocation is `r_offset`, `r_info` with the symbol index in its upper half, and in RELA an addend.
        for info in words.iter_mut().skip(1).step_by(if has_addends { 3 } else { 2 }) {
            if let old @ 1.. = (info.get(LE) >> 32) as usize {
                let new = self.symbols.get(old).ok_or_else(|| dangling(table, "symbol"))?;
                let new = new.ok_or_else(|| Error::DroppedSymbol {
                    symbol: self.symbol_name(old),
                    section: patched.name.to_owned(),
                })?;
                info.set(LE, (new as u64) << 32 | info.get(LE) & 0xffff_ffff);
            }
        }
        Ok(Relocations { has_addends, bytes: object::pod::bytes_of_slice(&words).to_vec() })
    }

    /// Returns a symbol's name for a message. A section symbol is called by the name of its section.
    fn symbol_name(&self, index: usize) -> BString {
        let symbol = &self.input_symbols[index];
        match symbol.section.and_then(|section| self.input.get(section)) {
            Some(section) if symbol.name.is_empty() => section.name.to_owned(),
            _ => symbol.name.to_owned(),
        }
    }
}

fn group_members(group: &Section) -> Result<impl Iterator<Item = usize>, Error> {
    Ok(group.records::<U32<LE>>()?.iter().skip(1).map(|member| member.get(LE) as usize))
}

fn dangling(section: &Section, what: &str) -> FormatError {
    FormatError::damaged(format!("section {} refers to a {what} that does not exist", section.name))
}

/// The shell patterns of `objcopy -j` for section names. A pattern that starts with `!` excludes sections, regardless
/// of its position.
pub struct SectionPatterns {
    included: Vec<Pattern>,
    excluded: Vec<Pattern>,
}

impl SectionPatterns {
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut this = Self { included: Vec::new(), excluded: Vec::new() };
        for pattern in patterns {
            match pattern.as_ref().strip_prefix('!') {
                Some(pattern) => this.excluded.extend(compile(pattern)),
                None => this.included.extend(compile(pattern.as_ref())),
            }
        }
        this
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        let name = name.to_str_lossy();
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(&name));
        any(&self.included) && !any(&self.excluded)
    }
}

/// Translates a pattern for `glob`. objcopy uses `fnmatch`, where `**` is `*`, `[^` is `[!`, and `\` quotes. A pattern
/// with an unclosed bracket matches nothing.
fn compile(pattern: &str) -> Option<Pattern> {
    let mut glob = String::new();
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => glob.push_str(&Pattern::escape(&letters.next()?.to_string())),
            '*' if glob.ends_with('*') => {}
            '^' if glob.ends_with('[') => glob.push('!'),
            _ => glob.push(letter),
        }
    }
    Pattern::new(&glob).ok()
}

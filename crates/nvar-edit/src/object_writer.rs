//! Writes relocatable ELF objects with the same layout as BFD, so that the bytes match objcopy's.
//!
//! Sections are numbered in this order: the groups, every other section followed by its relocations, and the symbol and
//! string tables. The file has the header, the sections, the symbols and their names, the relocations, the section
//! names, and the section headers.

use std::borrow::Cow;

use bstr::ByteSlice;
use nvar_formats::Error as FormatError;
use nvar_formats::IndexSet;
use object::pod::{bytes_of, bytes_of_slice};
use object::{LittleEndian as LE, U32, elf};

use crate::new_object::{
    Group, HEADER_SIZE, NewObject, NewSection, NewSymbol, Relocations, SectionHeader, section_header,
};
use crate::{Error, Output};

/// The largest section alignment that is accepted. No compiler asks for more, and padding costs disk space.
pub(crate) const MAX_ALIGNMENT: u64 = 1 << 24;
/// The limit on the padding of all of an object's sections together.
pub(crate) const MAX_PADDING: u64 = 256 << 20;
/// This is `SHN_LORESERVE`. Section indices from here on do not fit the 16-bit fields.
const FIRST_RESERVED: u32 = 0xff00;

impl<'data> NewObject<'data> {
    pub fn write(self) -> Result<Output<'data>, Error> {
        let numbers = SectionIndices::assign(&self.sections, !self.symbols.is_empty())?;
        let relocation_names: Vec<_> = self.sections.iter().map(relocation_name).collect();
        let mut names: Vec<(u32, &[u8])> = numbers.symbols.iter().map(|&number| (number, &b".symtab"[..])).collect();
        names.extend(numbers.symbols.map(|_| (numbers.symbol_names(), &b".strtab"[..])));
        names.push((numbers.section_names, b".shstrtab"));
        for ((section, &number), relocation_name) in self.sections.iter().zip(&numbers.sections).zip(&relocation_names)
        {
            names.push((number, &section.name));
            names.extend(relocation_name.as_deref().map(|name| (number + 1, name)));
        }
        names.extend(numbers.extended_indices().map(|number| (number, &b".symtab_shndx"[..])));
        let name_table = StringTable::new(names.iter().map(|&(_, name)| name))?;
        let mut name_offsets = vec![0; numbers.section_names as usize + 1];
        for (&(number, _), &offset) in names.iter().zip(&name_table.offsets) {
            name_offsets[number as usize] = offset;
        }

        let headers = vec![section_header(elf::SHT_NULL, 0, 0); name_offsets.len()];
        let mut layout = Layout { body: Output::default(), padding: 0, headers, name_offsets };
        let relocations = layout.place_sections(self.sections, &numbers)?;
        layout.place_symbols(&self.symbols, &numbers)?;
        for (number, header, bytes) in relocations {
            layout.place(number, header, bytes.into())?;
        }
        layout.place(numbers.section_names, section_header(elf::SHT_STRTAB, 1, 0), name_table.bytes.into())?;
        assemble(self.header, layout.body, layout.headers, numbers.section_names)
    }
}

/// The section indices of the output.
struct SectionIndices {
    /// The index of each section, by its position in the object. Its relocation section has the next index.
    sections: Vec<u32>,
    has_relocations: Vec<bool>,
    symbols: Option<u32>,
    section_names: u32,
}

impl SectionIndices {
    fn assign(sections: &[NewSection], has_symbols: bool) -> Result<Self, Error> {
        field(sections.len().saturating_mul(2).saturating_add(5))?;
        let has_relocations: Vec<_> = sections.iter().map(|section| section.relocations.is_some()).collect();
        let mut order: Vec<_> = (0..sections.len()).collect();
        order.sort_by_key(|&position| sections[position].group.is_none());
        let mut numbers = vec![0; sections.len()];
        let mut next = 1;
        for position in order {
            numbers[position] = next;
            next += 1 + u32::from(has_relocations[position]);
        }
        let symbols = (has_symbols || has_relocations.contains(&true)).then_some(next);
        let mut this = Self { sections: numbers, has_relocations, symbols, section_names: next };
        if symbols.is_some() {
            this.section_names += 2 + u32::from(this.extended_indices().is_some());
        }
        Ok(this)
    }

    fn extended_indices(&self) -> Option<u32> {
        self.symbols.filter(|&number| number >= FIRST_RESERVED - 2).map(|number| number + 1)
    }

    fn symbol_names(&self) -> u32 {
        self.section_names - 1
    }

    fn group_contents(&self, flags: &[u8], group: &Group) -> Vec<u8> {
        let with_relocations =
            |&member: &usize| self.sections[member]..=self.sections[member] + u32::from(self.has_relocations[member]);
        let members = group.members.iter().flat_map(with_relocations).flat_map(u32::to_le_bytes);
        flags.iter().copied().take(4).chain(members).collect()
    }
}

struct Layout<'data> {
    /// The bytes that follow the file header.
    body: Output<'data>,
    padding: u64,
    headers: Vec<SectionHeader>,
    name_offsets: Vec<u32>,
}

impl<'data> Layout<'data> {
    /// Writes the sections' contents. Returns the relocation sections, which come later in the file.
    fn place_sections(
        &mut self,
        sections: Vec<NewSection<'data>>,
        numbers: &SectionIndices,
    ) -> Result<Vec<(u32, SectionHeader, Vec<u8>)>, Error> {
        let symbol_table = numbers.symbols.unwrap_or(0);
        let mut numbered: Vec<_> = numbers.sections.iter().copied().zip(sections).collect();
        numbered.sort_by_key(|&(number, _)| number);
        let mut relocations = Vec::new();
        for (number, NewSection { mut header, mut data, relocations: table, group, ordered_by, .. }) in numbered {
            header.sh_link.set(LE, ordered_by.map_or(0, |position| numbers.sections[position]));
            header.sh_info.set(LE, 0);
            if let elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY | elf::SHT_PREINIT_ARRAY = header.sh_type.get(LE) {
                header.sh_entsize.set(LE, 8);
            }
            if let Some(group) = group {
                header.sh_link.set(LE, symbol_table);
                header.sh_info.set(LE, field(group.signature)?);
                data = numbers.group_contents(&data, &group).into();
            }
            if let Some(Relocations { has_addends, bytes }) = table {
                let mut table = if has_addends {
                    section_header(elf::SHT_RELA, 8, 24)
                } else {
                    section_header(elf::SHT_REL, 8, 16)
                };
                table.sh_flags.set(LE, elf::SHF_INFO_LINK | header.sh_flags.get(LE) & elf::SHF_GROUP);
                table.sh_link.set(LE, symbol_table);
                table.sh_info.set(LE, number);
                relocations.push((number + 1, table, bytes));
            }
            self.place(number, header, data)?;
        }
        Ok(relocations)
    }

    fn place_symbols(&mut self, symbols: &[NewSymbol], numbers: &SectionIndices) -> Result<(), Error> {
        let Some(number) = numbers.symbols else { return Ok(()) };
        let stored_name = |symbol: &NewSymbol<'_>| symbol.entry.st_type() != elf::STT_SECTION;
        let names = StringTable::new(
            symbols.iter().map(|symbol| if stored_name(symbol) { symbol.name.as_bytes() } else { b"" }),
        )?;
        let mut entries = vec![elf::Sym64::<LE>::default()];
        let mut extended = vec![U32::<LE>::default()];
        for (symbol, &name) in symbols.iter().zip(&names.offsets) {
            let mut entry = symbol.entry;
            entry.st_name.set(LE, name);
            let section = symbol.section.map(|position| numbers.sections[position]);
            if let Some(section) = section {
                entry.st_shndx.set(LE, elf::SymbolSection::new(section));
            }
            entries.push(entry);
            extended.push(U32::new(LE, section.filter(|&section| section >= FIRST_RESERVED).unwrap_or(0)));
        }

        let mut header = section_header(elf::SHT_SYMTAB, 8, 24);
        header.sh_link.set(LE, numbers.symbol_names());
        header.sh_info.set(LE, field(1 + symbols.partition_point(NewSymbol::is_local))?);
        self.place(number, header, bytes_of_slice(&entries).to_vec().into())?;
        if let Some(extended_number) = numbers.extended_indices() {
            let mut header = section_header(elf::SHT_SYMTAB_SHNDX, 4, 4);
            header.sh_link.set(LE, number);
            self.place(extended_number, header, bytes_of_slice(&extended).to_vec().into())?;
        }
        self.place(numbers.symbol_names(), section_header(elf::SHT_STRTAB, 1, 0), names.bytes.into())
    }

    fn place(&mut self, number: u32, mut header: SectionHeader, data: Cow<'data, [u8]>) -> Result<(), Error> {
        let alignment = header.sh_addralign.get(LE).max(1);
        if alignment > MAX_ALIGNMENT {
            return Err(Error::TooLarge(format!("a section alignment of {alignment}")));
        }
        header.sh_name.set(LE, self.name_offsets[number as usize]);
        header.sh_addralign.set(LE, alignment);
        header.sh_offset.set(LE, self.align(alignment)?);
        if header.sh_type.get(LE) != elf::SHT_NOBITS {
            header.sh_size.set(LE, data.len() as u64);
        }
        self.body.push(data);
        self.headers[number as usize] = header;
        Ok(())
    }

    /// Pads the file to `alignment`, and returns the new offset.
    fn align(&mut self, alignment: u64) -> Result<u64, Error> {
        let start = u64::from(HEADER_SIZE);
        let offset = (start + self.body.size()).next_multiple_of(alignment);
        self.padding += offset - start - self.body.size();
        if self.padding > MAX_PADDING {
            let limit = MAX_PADDING >> 20;
            return Err(FormatError::unsupported(format!(
                "the padding for its sections' alignment is over the limit of {limit} MiB"
            ))
            .into());
        }
        self.body.pad_to(offset - start);
        Ok(offset)
    }
}

/// Joins the file header, `body` and the section headers into a file.
pub(crate) fn assemble(
    mut header: elf::FileHeader64<LE>,
    mut body: Output<'_>,
    mut headers: Vec<SectionHeader>,
    section_names: u32,
) -> Result<Output<'_>, Error> {
    body.pad_to(body.size().next_multiple_of(8));
    header.e_shoff.set(LE, u64::from(HEADER_SIZE) + body.size());
    header.e_shentsize.set(LE, HEADER_SIZE);
    // A count or an index that does not fit the file header goes into the header of the null section.
    let count = field(headers.len())?;
    let short_count = if count < FIRST_RESERVED { u16::try_from(count).ok() } else { None };
    header.e_shnum.set(LE, short_count.unwrap_or(0));
    headers[0].sh_size.set(LE, short_count.map_or(count.into(), |_| 0));
    header.e_shstrndx.set(LE, elf::SymbolSection::new(section_names));
    headers[0].sh_link.set(LE, if section_names >= FIRST_RESERVED { section_names } else { 0 });
    let mut output = Output::from(bytes_of(&header).to_vec());
    output.append(body);
    output.push(bytes_of_slice(&headers).to_vec());
    Ok(output)
}

fn relocation_name(section: &NewSection) -> Option<Vec<u8>> {
    let prefix: &[u8] = if section.relocations.as_ref()?.has_addends { b".rela" } else { b".rel" };
    Some([prefix, &section.name].concat())
}

pub(crate) fn field(number: usize) -> Result<u32, Error> {
    u32::try_from(number).map_err(|_| Error::TooLarge("the count of sections or symbols".into()))
}

/// An ELF string table as BFD lays it out. Names are in order of first use, and a name that is a suffix of another
/// shares its bytes.
pub(crate) struct StringTable {
    pub(crate) bytes: Vec<u8>,
    /// The offset of each name, in the order in which the names were given.
    pub(crate) offsets: Vec<u32>,
}

impl StringTable {
    pub(crate) fn new<'name>(names: impl IntoIterator<Item = &'name [u8]>) -> Result<Self, Error> {
        let mut distinct = IndexSet::from_iter([&b""[..]]);
        let uses: Vec<usize> = names.into_iter().map(|name| distinct.insert_full(name).0).collect();

        // When sorted by reversed text, a name comes directly before the names that end in it.
        let mut by_ending: Vec<usize> = (1..distinct.len()).collect();
        by_ending.sort_unstable_by(|&a, &b| distinct[a].iter().rev().cmp(distinct[b].iter().rev()));
        let mut shares_with: Vec<usize> = (0..distinct.len()).collect();
        for pair in by_ending.windows(2).rev() {
            if distinct[pair[1]].ends_with(distinct[pair[0]]) {
                shares_with[pair[0]] = shares_with[pair[1]];
            }
        }

        let mut bytes = Vec::new();
        let mut ends = vec![0; distinct.len()];
        for (index, name) in distinct.iter().enumerate().filter(|&(index, _)| shares_with[index] == index) {
            bytes.extend_from_slice(name);
            ends[index] = bytes.len();
            bytes.push(0);
        }
        let offsets = uses.iter().map(|&name| u32::try_from(ends[shares_with[name]] - distinct[name].len()));
        let offsets = offsets.collect::<Result<_, _>>().map_err(|_| Error::TooLarge("a string table".into()))?;
        Ok(Self { bytes, offsets })
    }
}

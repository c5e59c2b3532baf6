//! Reads the file header, the sections and the symbol tables of an ELF file.

use bstr::BStr;
use object::read::elf::{FileHeader, SectionHeader, SectionTable};
use object::{LittleEndian as LE, elf};

use crate::budget::Budget;
use crate::bytes::View;
use crate::{Error, FileKind, Machine, Result};

pub(super) type Header = elf::FileHeader64<LE>;

/// The section type of `.nv.info`, which is the first of NVIDIA's processor-specific types.
const CUBIN_ATTRIBUTES: u32 = 0x7000_0000;

/// A parsed ELF file, whose sections are known to lie within it.
pub struct Elf<'data> {
    pub header: &'data Header,
    pub(super) data: &'data [u8],
    pub(super) table: SectionTable<'data, Header>,
    sections: Vec<Section<'data>>,
}

/// A section's name, header and contents.
pub struct Section<'data> {
    pub name: &'data BStr,
    pub header: &'data elf::SectionHeader64<LE>,
    pub data: &'data [u8],
}

impl<'data> Elf<'data> {
    pub fn parse(data: &'data [u8]) -> Result<Self> {
        let header = file_header(data)?;
        check_section_table::<Header>(data)?;
        let table = header.sections(LE, data)?;
        let budget = budget(data);
        let mut sections = Vec::with_capacity(table.len());
        for section in table.iter() {
            let name = budget.take(table.section_name(LE, section)?)?;
            sections.push(Section { name, header: section, data: section_data(header, section, name, data, &budget)? });
        }
        Ok(Self { header, data, table, sections })
    }

    /// Returns the machine of a little-endian ELF64 file. Only the header is read.
    pub fn machine_of(data: &[u8]) -> Result<Machine> {
        file_header(data).map(|header| Machine(header.e_machine(LE)))
    }

    /// Whether `data` is an executable or a shared library. Only the header is read.
    pub fn is_linked(data: &[u8]) -> bool {
        file_header(data).is_ok_and(|header| header.e_type(LE) != elf::ET_REL)
    }

    pub fn host_machine(&self) -> Result<Machine> {
        let machine = Machine(self.header.e_machine(LE));
        if !machine.is_host() {
            return Err(Error::unsupported(format!(
                "code for {machine}; the supported hosts are x86-64, aarch64 and ppc64le"
            )));
        }
        Ok(machine)
    }

    pub fn is_relocatable(&self) -> bool {
        self.header.e_type(LE) == elf::ET_REL
    }

    pub fn is_cubin(&self) -> bool {
        self.header.e_machine(LE) == elf::EM_CUDA
    }

    pub fn bytes(&self) -> &'data [u8] {
        self.data
    }

    /// Returns all sections, indexed by section number.
    pub fn sections(&self) -> &[Section<'data>] {
        &self.sections
    }

    pub fn segments(&self) -> Result<&'data [elf::ProgramHeader64<LE>]> {
        Ok(self.header.program_headers(LE, self.data)?)
    }

    /// Returns the index of the section name table (`e_shstrndx`).
    pub fn names_section(&self) -> Result<usize> {
        Ok(self.header.shstrndx(LE, self.data)? as usize)
    }

    pub(crate) fn section_data(&self, name: &str) -> Option<&'data [u8]> {
        self.sections.iter().find(|section| section.name == name).map(|section| section.data)
    }
}

impl<'data> Section<'data> {
    /// Returns the section's contents as a table of records.
    pub fn records<T: object::Pod>(&self) -> Result<&'data [T]> {
        object::pod::slice_from_all_bytes(self.data).map_err(|()| Error::truncated(format!("section {}", self.name)))
    }
}

pub(crate) fn budget(data: &[u8]) -> Budget {
    Budget::for_file(data, "an ELF file")
}

pub(crate) fn file_header(data: &[u8]) -> Result<&Header> {
    let kind = FileKind::of(data);
    if kind != FileKind::Elf {
        return Err(Error::unsupported(format!("not an ELF file, but {kind}")));
    }
    let header: &Header = View::new(data, "the ELF header").record(0)?;
    if !header.is_class_64() || !header.is_little_endian() {
        return Err(Error::unsupported("a 32-bit or big-endian ELF file; only little-endian ELF64 is supported"));
    }
    Ok(header)
}

/// Checks that the section headers are present. They come last in a file, so most truncation is detected here.
pub(crate) fn check_section_table<H: FileHeader>(data: &[u8]) -> Result<&H> {
    View::new(data, "the ELF header").record::<H>(0)?;
    let header = H::parse(data)?;
    header.section_headers(header.endian()?, data).map_err(|_| Error::truncated("the ELF section header table"))?;
    Ok(header)
}

pub(crate) fn section_data<'data, H: FileHeader>(
    file: &H,
    section: &H::SectionHeader,
    name: &BStr,
    data: &'data [u8],
    budget: &Budget,
) -> Result<&'data [u8]> {
    let endian = file.endian()?;
    let kind = section.sh_type(endian);
    // A cubin's uninitialised memory has section types of its own, with a size but no contents.
    let may_be_memory = file.e_machine(endian) == elf::EM_CUDA && kind.0 > CUBIN_ATTRIBUTES;
    match section.data(endian, data) {
        // The null section has no contents: its `sh_size` holds the section count when that is too large for `e_shnum`.
        _ if kind == elf::SHT_NULL => Ok(&[]),
        contents if may_be_memory => Ok(contents.unwrap_or_default()),
        Ok(contents) => budget.spend(contents.len()).map(|()| contents),
        Err(_) => Err(Error::truncated(format!("section {name}"))),
    }
}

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
        let (mut symbols, budget) = (Vec::with_capacity(table.len()), budget(self.data));
        for (index, entry) in table.enumerate() {
            let section = table.symbol_section(LE, entry, index)?.map(|section| section.0);
            symbols.push(Symbol { name: budget.take(table.symbol_name(LE, entry)?)?, entry, section });
        }
        Ok(symbols)
    }
}

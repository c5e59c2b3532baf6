//! A relocatable ELF object that is not yet laid out.

use std::borrow::Cow;

use bstr::BStr;
use nvar_formats::Machine;
use object::{LittleEndian as LE, U16, U32, U64, elf};

/// A little-endian ELF64 section header.
pub(crate) type SectionHeader = elf::SectionHeader64<LE>;

/// The size of both the ELF file header and a section header.
pub(crate) const HEADER_SIZE: u16 = 64;

/// A relocatable ELF object that is not yet laid out.
pub struct NewObject<'data> {
    pub(crate) header: elf::FileHeader64<LE>,
    pub(crate) sections: Vec<NewSection<'data>>,
    /// The symbols, local ones first, without the null symbol.
    pub(crate) symbols: Vec<NewSymbol<'data>>,
}

/// A section of a [`NewObject`]. It refers to other sections by their position in [`NewObject::sections`].
pub(crate) struct NewSection<'data> {
    pub(crate) name: Cow<'data, [u8]>,
    pub(crate) header: SectionHeader,
    pub(crate) data: Cow<'data, [u8]>,
    pub(crate) relocations: Option<Relocations>,
    pub(crate) group: Option<Group>,
    pub(crate) ordered_by: Option<usize>,
}

/// The encoded `SHT_REL` or `SHT_RELA` records that apply to one section.
pub(crate) struct Relocations {
    pub(crate) has_addends: bool,
    pub(crate) bytes: Vec<u8>,
}

/// A section group: the index of its signature symbol, and the positions of its sections.
pub(crate) struct Group {
    pub(crate) signature: usize,
    pub(crate) members: Vec<usize>,
}

/// A symbol of a [`NewObject`]. The writer fills in `st_name`, and `st_shndx` if there is a `section`.
pub(crate) struct NewSymbol<'data> {
    pub(crate) name: &'data BStr,
    pub(crate) entry: elf::Sym64<LE>,
    pub(crate) section: Option<usize>,
}

impl<'data> NewSection<'data> {
    pub(crate) fn new(name: impl Into<Cow<'data, [u8]>>, flags: elf::SectionFlags, data: Vec<u8>) -> Self {
        let mut header = section_header(elf::SHT_PROGBITS, 1, 0);
        header.sh_flags.set(LE, flags);
        Self { name: name.into(), header, data: data.into(), relocations: None, group: None, ordered_by: None }
    }
}

impl NewSymbol<'_> {
    pub(crate) fn is_local(&self) -> bool {
        self.entry.st_bind() == elf::STB_LOCAL
    }
}

impl<'data> NewObject<'data> {
    pub(crate) fn empty(machine: Machine) -> Self {
        let header = elf::FileHeader64 {
            e_ident: elf::Ident {
                magic: elf::ELFMAG,
                class: elf::ELFCLASS64,
                data: elf::ELFDATA2LSB,
                version: elf::EV_CURRENT,
                os_abi: elf::ELFOSABI_NONE,
                abi_version: 0,
                padding: [0; 7],
            },
            e_type: U16::new(LE, elf::ET_REL),
            e_machine: U16::new(LE, machine.0),
            e_version: U32::new(LE, 1),
            e_entry: U64::default(),
            e_phoff: U64::default(),
            e_shoff: U64::default(),
            e_flags: U32::default(),
            e_ehsize: U16::new(LE, HEADER_SIZE),
            e_phentsize: U16::default(),
            e_phnum: U16::default(),
            e_shentsize: U16::default(),
            e_shnum: U16::default(),
            e_shstrndx: U16::default(),
        };
        Self { header, sections: Vec::new(), symbols: Vec::new() }
    }

    /// Returns the symbols that an archive index lists for this object.
    pub(crate) fn indexed_symbols(&self) -> Vec<&'data BStr> {
        let is_defined = |symbol: &&NewSymbol| symbol.entry.st_shndx.get(LE) != elf::SHN_UNDEF;
        self.symbols.iter().filter(|symbol| !symbol.is_local()).filter(is_defined).map(|symbol| symbol.name).collect()
    }
}

pub(crate) fn section_header(kind: elf::SectionType, alignment: u64, entry_size: u64) -> SectionHeader {
    SectionHeader {
        sh_name: U32::default(),
        sh_type: U32::new(LE, kind),
        sh_flags: U64::default(),
        sh_addr: U64::default(),
        sh_offset: U64::default(),
        sh_size: U64::default(),
        sh_link: U32::default(),
        sh_info: U32::default(),
        sh_addralign: U64::new(LE, alignment),
        sh_entsize: U64::new(LE, entry_size),
    }
}

//! Reads the global symbols and the machine of a host object, which may be ELF of any class, GCC LTO code or LLVM
//! bitcode.

use bstr::BStr;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Endianness, elf};

use crate::elf::{Elf, allowance, check_section_table, section_data};
use crate::hip::Bundle;
use crate::{Error, FileKind, LinkerSymbol, Machine, Result, SymbolState, Visibility, bitcode, gcc_lto};

/// Returns the global symbols in the order in which an archive index lists them, or `None` if `data` is not a host
/// object.
pub fn linker_symbols(data: &[u8]) -> Result<Option<Vec<LinkerSymbol<'_>>>> {
    match FileKind::of(data) {
        FileKind::Elf if data.get(4) == Some(&elf::ELFCLASS32.0) => {
            elf_symbols::<elf::FileHeader32<Endianness>>(data).map(Some)
        }
        FileKind::Elf => elf_symbols::<elf::FileHeader64<Endianness>>(data).map(Some),
        FileKind::Bitcode => bitcode::SymbolTable::parse(data)?.symbols().map(Some),
        kind @ FileKind::ForeignObject(_) => Err(Error::unsupported(format!("{kind}, whose symbols nvar cannot read"))),
        _ => Ok(None),
    }
}

/// Returns the machine that an object's host code is for.
pub fn host_machine(data: &[u8]) -> Result<Machine> {
    let of_triple = |triple: &BStr| {
        Machine::from_triple(triple)
            .ok_or_else(|| Error::unsupported(format!("code for {triple}, which is no supported host")))
    };
    match FileKind::of(data) {
        FileKind::Elf => Elf::parse(data)?.host_machine(),
        FileKind::Bitcode => of_triple(bitcode::SymbolTable::parse(data)?.triple()?),
        FileKind::OffloadBundle => {
            let bundle = Bundle::parse(data)?;
            let triple = bundle.entries()?.iter().find_map(|entry| entry.host_triple());
            of_triple(triple.ok_or_else(|| Error::unsupported("an offload bundle without host code"))?)
        }
        kind => Err(Error::unsupported(format!("not an ELF object, but {kind}"))),
    }
}

fn elf_symbols<Header: FileHeader<Endian = Endianness>>(data: &[u8]) -> Result<Vec<LinkerSymbol<'_>>> {
    let header: &Header = check_section_table(data)?;
    let endian = header.endian()?;
    let sections = header.sections(endian, data)?;
    let (mut lto_tables, allowance) = (Vec::new(), allowance(data));
    for section in sections.iter() {
        let name = allowance.take(sections.section_name(endian, section)?)?;
        let contents = section_data(header, section, name, data, &allowance)?;
        if name.starts_with(gcc_lto::SECTION_PREFIX) && section.sh_type(endian) == elf::SHT_PROGBITS {
            lto_tables.push(contents);
        }
    }
    if !lto_tables.is_empty() {
        return gcc_lto::symbols(&lto_tables);
    }
    let table = sections.symbols(endian, data, elf::SHT_SYMTAB)?;
    let is_visible =
        |symbol: &&Header::Sym| matches!(symbol.st_bind(), elf::STB_GLOBAL | elf::STB_WEAK | elf::STB_GNU_UNIQUE);
    let describe = |symbol: &Header::Sym| {
        let state = SymbolState::new(symbol.st_shndx(endian) != elf::SHN_UNDEF, symbol.is_weak());
        let (is_weak, visibility) = (symbol.is_weak(), Visibility::of(symbol.st_visibility()));
        Ok(LinkerSymbol { name: allowance.take(table.symbol_name(endian, symbol)?)?, state, is_weak, visibility })
    };
    table.iter().filter(is_visible).map(describe).collect()
}

/// Whether an object holds GCC or LLVM LTO code.
pub(crate) fn is_lto(data: &[u8]) -> Result<bool> {
    Ok(match FileKind::of(data) {
        FileKind::Elf => has_gcc_lto(&Elf::parse(data)?),
        kind => kind == FileKind::Bitcode,
    })
}

pub(crate) fn has_gcc_lto(elf: &Elf) -> bool {
    elf.sections().iter().any(|section| section.name.starts_with(gcc_lto::SECTION_PREFIX))
}

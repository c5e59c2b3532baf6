//! Reads the global symbols and the machine of a host object, which may be ELF of any class, GCC LTO code or LLVM
//! bitcode.

use bstr::{BStr, ByteSlice};
use hashbrown::HashMap;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Endianness, elf};

use crate::bytes::View;
use crate::elf::{Elf, budget, check_section_table, section_data};
use crate::hip::Bundle;
use crate::{Error, FileKind, IndexSymbol, LtoKind, Machine, Result, SymbolState, Visibility, bitcode};

const LTO_SYMBOLS_PREFIX: &[u8] = b".gnu.lto_.symtab";

/// Returns the global symbols in the order in which an archive index lists them, or `None` if `data` is not a host
/// object.
pub fn linker_symbols(data: &[u8]) -> Result<Option<Vec<IndexSymbol<'_>>>> {
    match FileKind::of(data) {
        FileKind::Elf if data.get(4) == Some(&elf::ELFCLASS32.0) => {
            elf_symbols::<elf::FileHeader32<Endianness>>(data).map(Some)
        }
        FileKind::Elf => elf_symbols::<elf::FileHeader64<Endianness>>(data).map(Some),
        FileKind::Bitcode => bitcode::SymbolTable::parse(data)?.symbols().map(Some),
        kind @ (FileKind::Coff | FileKind::ForeignObject(_)) => {
            Err(Error::unsupported(format!("{kind}, whose symbols nvar cannot read")))
        }
        _ => Ok(None),
    }
}

/// Returns the machine that an object's host code is for.
pub fn host_machine(data: &[u8]) -> Result<Machine> {
    let of_triple = |triple: &BStr| {
        Machine::from_triple(triple)
            .ok_or_else(|| Error::unsupported(format!("code for {triple}, which is not a supported host")))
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

fn elf_symbols<Header: FileHeader<Endian = Endianness>>(data: &[u8]) -> Result<Vec<IndexSymbol<'_>>> {
    let header: &Header = check_section_table(data)?;
    let endian = header.endian()?;
    let sections = header.sections(endian, data)?;
    let (mut lto_tables, budget) = (Vec::new(), budget(data));
    for section in sections.iter() {
        let name = budget.take(sections.section_name(endian, section)?)?;
        let contents = section_data(header, section, name, data, &budget)?;
        if name.starts_with(LTO_SYMBOLS_PREFIX) && section.sh_type(endian) == elf::SHT_PROGBITS {
            lto_tables.push(contents);
        }
    }
    if !lto_tables.is_empty() {
        return gcc_lto_symbols(&lto_tables);
    }
    let table = sections.symbols(endian, data, elf::SHT_SYMTAB)?;
    let is_visible =
        |symbol: &&Header::Sym| matches!(symbol.st_bind(), elf::STB_GLOBAL | elf::STB_WEAK | elf::STB_GNU_UNIQUE);
    let describe = |symbol: &Header::Sym| {
        let state = SymbolState::new(symbol.st_shndx(endian) != elf::SHN_UNDEF, symbol.is_weak());
        let (is_weak, visibility) = (symbol.is_weak(), Visibility::of(symbol.st_visibility()));
        Ok(IndexSymbol { name: budget.take(table.symbol_name(endian, symbol)?)?, state, is_weak, visibility })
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
    elf.sections().iter().any(|section| section.name.starts_with(LTO_SYMBOLS_PREFIX))
}

/// Lists the symbols of a `gcc -flto` object as GCC's linker plugin does, since the ELF symbol table may lack them.
///
/// An entry is a name and a comdat key, both ending in NUL, then `u8 kind`, `u8 visibility`, `u64 size` and `u32 slot`.
/// `ld -r` leaves one table for each input; a name is then listed once, at its first mention.
pub(crate) fn gcc_lto_symbols<'data>(tables: &[&'data [u8]]) -> Result<Vec<IndexSymbol<'data>>> {
    let mut symbols: Vec<IndexSymbol> = Vec::new();
    let mut positions = HashMap::new();
    for table in tables {
        let mut rest = View::new(table, "GCC's LTO symbol table");
        while !rest.is_empty() {
            let name = rest.c_string(0u64)?;
            let comdat = rest.c_string(name.len() as u64 + 1)?;
            let fields = rest.skip((name.len() + comdat.len() + 2) as u64)?;
            let kind = fields.u8(0)?;
            let state = match kind {
                0 | 1 | 4 => SymbolState::Defined,
                2 => SymbolState::Undefined,
                3 => SymbolState::Optional,
                _ => {
                    return Err(Error::damaged(format!("LTO symbol {name} is of unknown kind {kind}")));
                }
            };
            let visibility = match fields.u8(1)? {
                0 => Visibility::Default,
                1 => Visibility::Protected,
                _ => Visibility::Hidden,
            };
            let symbol =
                IndexSymbol { name, state, is_weak: matches!(kind, 1 | 3 | 4) || !comdat.is_empty(), visibility };
            let position =
                if tables.len() > 1 { *positions.entry(name).or_insert(symbols.len()) } else { symbols.len() };
            match symbols.get_mut(position) {
                Some(earlier) if earlier.state < state => *earlier = symbol,
                Some(_) => {}
                None => symbols.push(symbol),
            }
            rest = fields.skip(14u64)?;
        }
    }
    Ok(symbols)
}

/// Reads the options that GCC recorded, each in single quotes. The last `-O` level wins.
pub(super) fn gcc_lto_options(elf: &Elf) -> LtoKind {
    let options = elf.section_data(".gnu.lto_.opts").unwrap_or(b"'-O'");
    LtoKind::Gcc {
        is_optimised: options.rsplit_once_str("'-O").is_some_and(|(_, level)| !level.starts_with(b"0'")),
        is_pic: options.contains_str("'-fPIC'") || options.contains_str("'-fpic'"),
    }
}

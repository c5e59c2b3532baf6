//! Writes a stub of an executable or a shared library. The stub has no code, but shows linkers and the loader the same
//! dynamic symbols and dependencies as the real file will.

use bstr::{BStr, ByteSlice};
use hashbrown::HashMap;
use nvar_formats::{Binding, IndexMap, IndexSet, Machine, SymbolKind, Visibility};
use object::pod::{bytes_of, bytes_of_slice};
use object::{LittleEndian as LE, U16, U32, U64, elf};

use crate::new_object::{HEADER_SIZE, SectionHeader, section_header};
use crate::{Error, NewObject};

const SEGMENT_SIZE: u16 = 56;
const VERSION_RECORD_SIZE: u32 = 16;
const UNVERSIONED: u16 = 1;
/// The sections in file order, after the null section. `.dynstr` holds all names, including those of the sections.
const SECTIONS: [&str; 8] =
    [".dynstr", ".dynsym", ".symtab", ".hash", ".gnu.version", ".gnu.version_r", ".rela.dyn", ".dynamic"];

/// The description of a stub executable or shared library.
pub struct BinaryStub<'a> {
    pub machine: Machine,
    pub is_program: bool,
    pub soname: Option<&'a [u8]>,
    pub needed: Vec<&'a [u8]>,
    /// The library search path, as a colon-separated list.
    pub search_path: Option<&'a [u8]>,
    /// Whether the search path is written as DT_RPATH rather than DT_RUNPATH.
    pub is_rpath: bool,
    pub symbols: Vec<DynamicSymbol<'a>>,
    /// The symbols that the binary defines but does not export. They are written to `.symtab` as local symbols.
    pub hidden: Vec<&'a [u8]>,
}

/// An entry of a stub's `.dynsym`.
pub struct DynamicSymbol<'a> {
    pub name: &'a [u8],
    pub binding: Binding,
    pub kind: SymbolKind,
    pub visibility: Visibility,
    pub is_defined: bool,
    /// Whether a dynamic relocation refers to the symbol, so that the loader must bind it.
    pub is_looked_up: bool,
    /// The library that must define the symbol, and the version that is required of it.
    pub version: Option<(&'a [u8], &'a BStr)>,
}

struct Strings<'a>(HashMap<&'a [u8], u32>);

impl<'a> BinaryStub<'a> {
    pub fn write(&self) -> Result<Vec<u8>, Error> {
        let versions: IndexSet<_> = self.symbols.iter().filter_map(|symbol| symbol.version).collect();
        let names = (SECTIONS.iter().map(|name| name.as_bytes()))
            .chain(self.soname.into_iter().chain(self.search_path))
            .chain(self.needed.iter().copied())
            .chain(self.symbols.iter().map(|symbol| symbol.name))
            .chain(versions.iter().flat_map(|&(library, version)| [library, version.as_bytes()]));
        // Unlike a linker, this shares no endings of names, since finding those would take most of the time.
        let mut table = vec![0];
        let mut add = |name: &[u8]| {
            let offset = u32::try_from(table.len()).map_err(|_| too_large());
            table.extend_from_slice(name);
            table.push(0);
            offset
        };
        let strings = Strings(names.map(|name| Ok((name, add(name)?))).collect::<Result<_, Error>>()?);
        let hidden = self.hidden.iter().map(|name| Ok(entry(add(name)?, Binding::Local, SymbolKind::Untyped, true)));
        let hidden = hidden.collect::<Result<Vec<_>, Error>>()?;
        let number = |position: usize| u16::try_from(position + 2).map_err(|_| too_large());

        let mut numbers = vec![U16::new(LE, 0)];
        for symbol in &self.symbols {
            let position = symbol.version.and_then(|version| versions.get_index_of(&version));
            numbers.push(U16::new(LE, position.map_or(Ok(UNVERSIONED), number)?));
        }
        let mut by_library: IndexMap<_, Vec<_>> = IndexMap::default();
        for (position, &(library, version)) in versions.iter().enumerate() {
            by_library.entry(library).or_default().push((version.as_bytes(), number(position)?));
        }
        // A relocation is an offset, a symbol and type, and an addend. Type 0 is `R_*_NONE` on every machine.
        let looked_up = (1u64..).zip(&self.symbols).filter(|(_, symbol)| symbol.is_looked_up);
        let relocations =
            Vec::from_iter(looked_up.flat_map(|(index, _)| [0, index << 32, 0]).flat_map(u64::to_le_bytes));

        let mut file = StubFile { bytes: vec![0; usize::from(HEADER_SIZE + 2 * SEGMENT_SIZE)], sections: Vec::new() };
        let mut tags = vec![
            (elf::DT_STRTAB, file.add(elf::SHT_STRTAB, 0, &table)),
            (elf::DT_SYMTAB, file.add_symbols(elf::SHT_DYNSYM, self.symbols.iter().map(|each| each.entry(&strings)))),
        ];
        file.add_symbols(elf::SHT_SYMTAB, hidden.into_iter());
        tags.push((elf::DT_HASH, file.add(elf::SHT_HASH, 4, &self.hash_table()?)));
        tags.push((elf::DT_VERSYM, file.add(elf::SHT_GNU_VERSYM, 2, bytes_of_slice(&numbers))));
        let needs = file.add(elf::SHT_GNU_VERNEED, 0, &version_needs(&by_library, &strings)?);
        if !by_library.is_empty() {
            tags.push((elf::DT_VERNEED, needs));
        }
        tags.push((elf::DT_RELA, file.add(elf::SHT_RELA, 24, &relocations)));
        tags.push((elf::DT_RELASZ, relocations.len() as u64));
        let path_tag = if self.is_rpath { elf::DT_RPATH } else { elf::DT_RUNPATH };
        let named = self.needed.iter().map(|&name| (elf::DT_NEEDED, name));
        let named = named.chain(self.soname.map(|name| (elf::DT_SONAME, name)));
        let named = named.chain(self.search_path.map(|path| (path_tag, path)));
        tags.extend(named.map(|(tag, name)| (tag, strings.0[name].into())));
        if self.is_program {
            tags.push((elf::DT_DEBUG, 0));
        }
        tags.push((elf::DT_NULL, 0));
        let entries = tags.iter().flat_map(|(tag, value)| [tag.0.to_le_bytes(), value.to_le_bytes()]).flatten();
        let dynamic = file.add(elf::SHT_DYNAMIC, 16, &Vec::from_iter(entries));
        Ok(file.finish(self.machine, dynamic, &strings))
    }

    /// Builds DT_HASH: the two counts, the first symbol of each bucket, and then each symbol's successor in its chain.
    fn hash_table(&self) -> Result<Vec<u8>, Error> {
        let count = u32::try_from(self.symbols.len() + 1).map_err(|_| too_large())?;
        let (mut buckets, mut successors) = (vec![0; count as usize], vec![0]);
        for (index, symbol) in (1..).zip(&self.symbols) {
            successors.push(std::mem::replace(&mut buckets[(elf::hash(symbol.name) % count) as usize], index));
        }
        Ok([count, count].into_iter().chain(buckets).chain(successors).flat_map(u32::to_le_bytes).collect())
    }
}

fn too_large() -> Error {
    Error::TooLarge("the dynamic symbol table".into())
}

fn version_needs(by_library: &IndexMap<&[u8], Vec<(&[u8], u16)>>, strings: &Strings) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let unless_last = |position: usize, count: usize, distance| if position + 1 < count { distance } else { 0 };
    for (position, (library, versions)) in by_library.iter().enumerate() {
        let count = u16::try_from(versions.len()).map_err(|_| too_large())?;
        let next = unless_last(position, by_library.len(), (u32::from(count) + 1) * VERSION_RECORD_SIZE);
        let mut words = vec![1 | u32::from(count) << 16, strings.0[library], VERSION_RECORD_SIZE, next];
        for (position, &(version, number)) in versions.iter().enumerate() {
            let next = unless_last(position, versions.len(), VERSION_RECORD_SIZE);
            words.extend([elf::hash(version), u32::from(number) << 16, strings.0[version], next]);
        }
        bytes.extend(words.into_iter().flat_map(u32::to_le_bytes));
    }
    Ok(bytes)
}

impl DynamicSymbol<'_> {
    fn entry(&self, strings: &Strings) -> elf::Sym64<LE> {
        let mut entry = entry(strings.0[self.name], self.binding, self.kind, self.is_defined);
        if self.visibility == Visibility::Protected {
            entry.st_other = entry.st_other.with_visibility(elf::STV_PROTECTED);
        }
        entry
    }
}

/// Returns the entry of the symbol whose name is at this offset in `.dynstr`.
fn entry(name: u32, binding: Binding, kind: SymbolKind, is_defined: bool) -> elf::Sym64<LE> {
    let mut entry = elf::Sym64 { st_name: U32::new(LE, name), ..Default::default() };
    let binding = match binding {
        Binding::Local => elf::STB_LOCAL,
        Binding::Global => elf::STB_GLOBAL,
        Binding::Weak => elf::STB_WEAK,
        Binding::Unique => elf::STB_GNU_UNIQUE,
    };
    let kind = match kind {
        SymbolKind::Function => elf::STT_FUNC,
        SymbolKind::Data => elf::STT_OBJECT,
        SymbolKind::ThreadLocal => elf::STT_TLS,
        SymbolKind::Untyped => elf::STT_NOTYPE,
    };
    entry.set_st_info(binding, kind);
    entry.st_shndx.set(LE, if is_defined { elf::SHN_ABS } else { elf::SHN_UNDEF });
    entry
}

/// The file under construction. It is one segment at address 0, so file offsets are addresses too.
struct StubFile {
    bytes: Vec<u8>,
    sections: Vec<SectionHeader>,
}

impl StubFile {
    /// Appends a section, and returns its address.
    fn add(&mut self, kind: elf::SectionType, entry_size: u64, data: &[u8]) -> u64 {
        let (mut header, start) = (section_header(kind, 8, entry_size), self.bytes.len() as u64);
        header.sh_offset.set(LE, start);
        header.sh_size.set(LE, data.len() as u64);
        self.sections.push(header);
        self.bytes.extend_from_slice(data);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        start
    }

    fn add_symbols(&mut self, kind: elf::SectionType, symbols: impl Iterator<Item = elf::Sym64<LE>>) -> u64 {
        let symbols = Vec::from_iter(std::iter::once(Default::default()).chain(symbols));
        let start = self.add(kind, 24, bytes_of_slice(&symbols));
        if let Some(header) = self.sections.last_mut() {
            header.sh_link.set(LE, 1);
        }
        start
    }

    fn finish(mut self, machine: Machine, dynamic: u64, strings: &Strings) -> Vec<u8> {
        let end = self.bytes.len() as u64;
        let header = elf::FileHeader64 {
            e_type: U16::new(LE, elf::ET_DYN),
            e_phoff: U64::new(LE, HEADER_SIZE.into()),
            e_phentsize: U16::new(LE, SEGMENT_SIZE),
            e_phnum: U16::new(LE, 2),
            e_shoff: U64::new(LE, end),
            e_shentsize: U16::new(LE, HEADER_SIZE),
            e_shnum: U16::new(LE, SECTIONS.iter().fold(1, |count, _| count + 1)),
            e_shstrndx: U16::new(LE, elf::SymbolSection(1)),
            ..NewObject::empty(machine).header
        };
        let segment = |kind: elf::ProgramType, start| [kind.0.into(), start, start, start, end - start, end - start, 8];
        let segments = [segment(elf::PT_LOAD, 0), segment(elf::PT_DYNAMIC, dynamic)].into_iter().flatten();
        let headers = Vec::from_iter(bytes_of(&header).iter().copied().chain(segments.flat_map(u64::to_le_bytes)));
        self.bytes[..headers.len()].copy_from_slice(&headers);
        for (section, name) in self.sections.iter_mut().zip(SECTIONS) {
            section.sh_name.set(LE, strings.0[name.as_bytes()]);
        }
        // A build keeps the stubs of all its outputs. `concat` leaves no spare capacity, where `shrink_to_fit` may.
        [&self.bytes, &[0; HEADER_SIZE as usize][..], bytes_of_slice(&self.sections)].concat()
    }
}

//! Reads an executable or a shared library as the dynamic loader does, through its program headers.
//!
//! Section headers may have been stripped, and the loader never looks at them. The `object` crate finds symbol and
//! version tables through the sections, so this reader is written by hand.

use bstr::BStr;
use object::read::elf::FileHeader;
use object::{LittleEndian as LE, elf};

use super::dynamic_tables::{HashTable, NameHash, VersionNeed, Versions};
use super::file::{Elf, budget, file_header};
use crate::bytes::View;
use crate::{Error, Machine, ObjectSymbol, Result, SymbolSection};

const HIDDEN_VERSION: u16 = 0x8000;

/// The dynamic section of an executable or a shared library, with the tables that it points to.
pub struct Dynamic<'data> {
    header: &'data elf::FileHeader64<LE>,
    file: View<'data>,
    segments: &'data [elf::ProgramHeader64<LE>],
    entries: &'data [elf::Dyn64<LE>],
    strings: View<'data>,
    symbols: View<'data>,
    version_numbers: Option<View<'data>>,
    versions: Versions<'data>,
    hash: Option<HashTable<'data>>,
}

/// A symbol that the loader must look up for a dynamic relocation.
pub struct Import<'data> {
    pub name: &'data BStr,
    pub version: Option<&'data BStr>,
    pub is_weak: bool,
    /// Whether the symbol is bound lazily through the PLT, at its first call.
    pub is_lazy: bool,
}

/// An entry of `.dynsym`, as a linker reads it.
pub struct LibrarySymbol<'data> {
    pub symbol: ObjectSymbol<'data>,
    pub version: Option<&'data BStr>,
    /// Whether the version is not the default one: `name@V` rather than `name@@V`.
    pub is_hidden_version: bool,
}

/// One definition of a dynamic symbol. A library may define a name once for each version.
pub struct Export<'data> {
    pub(crate) address: u64,
    pub version: Option<&'data BStr>,
    /// Whether the version is not the default one: `name@V` rather than `name@@V`.
    pub is_hidden: bool,
    /// Whether the definition is unversioned or has the library's first version.
    pub is_oldest: bool,
}

impl<'data> Dynamic<'data> {
    /// Parses the file. A static executable is accepted, and has no dependencies and no exports.
    pub fn parse(data: &'data [u8]) -> Result<Self> {
        let header = file_header(data)?;
        if !matches!(header.e_type(LE), elf::ET_EXEC | elf::ET_DYN) {
            return Err(Error::unsupported("an ELF file that is neither an executable nor a shared library"));
        }
        let file = View::new(data, "a loadable segment");
        let segments =
            header.program_headers(LE, data).map_err(|_| Error::truncated("the ELF program header table"))?;
        let empty = file.slice(0u64, 0u64)?;
        let mut this = Self {
            header,
            file,
            segments,
            entries: &[],
            strings: empty,
            symbols: empty,
            version_numbers: None,
            versions: Versions::default(),
            hash: None,
        };
        for segment in this.segments_of(elf::PT_LOAD) {
            segment?;
        }
        let table = this.segments_of(elf::PT_DYNAMIC).next().transpose()?;
        if let Some(table) = table {
            let entries: &[elf::Dyn64<LE>] = table.array(0, table.len() / 16)?;
            this.entries = entries.split(|entry| entry.d_tag.get(LE) == elf::DT_NULL).next().unwrap_or_default();
        }
        this.strings = this.table(elf::DT_STRTAB)?.unwrap_or(empty);
        this.symbols = this.table(elf::DT_SYMTAB)?.unwrap_or(empty);
        this.version_numbers = this.table(elf::DT_VERSYM)?;
        this.hash =
            this.table(elf::DT_GNU_HASH)?.map(HashTable::Gnu).or(this.table(elf::DT_HASH)?.map(HashTable::SystemV));
        if let Some(table) = this.table(elf::DT_VERNEED)? {
            this.versions.read_needs(table, this.names())?;
        }
        if let Some(table) = this.table(elf::DT_VERDEF)? {
            this.versions.read_definitions(table, this.names())?;
        }
        Ok(this)
    }

    pub fn machine(&self) -> Machine {
        Machine(self.header.e_machine(LE))
    }

    pub fn is_program(&self) -> bool {
        // Older linkers do not set DF_1_PIE, but only executables get DT_DEBUG.
        self.header.e_type(LE) == elf::ET_EXEC
            || self.has_flag(elf::DF_1_PIE)
            || self.values(elf::DT_DEBUG).next().is_some()
    }

    pub fn interpreter(&self) -> Result<Option<&'data BStr>> {
        self.segments_of(elf::PT_INTERP).next().map(|segment| segment?.c_string(0u64)).transpose()
    }

    /// Returns the DT_NEEDED entries, followed by the DT_FILTER entries.
    pub fn needed(&self) -> Result<Vec<&'data BStr>> {
        self.values(elf::DT_NEEDED).chain(self.values(elf::DT_FILTER)).map(self.names()).collect()
    }

    /// Returns the DT_AUXILIARY entries, which the loader loads only if it finds them.
    pub fn auxiliaries(&self) -> Result<Vec<&'data BStr>> {
        self.values(elf::DT_AUXILIARY).map(self.names()).collect()
    }

    pub fn has_packed_relocations(&self) -> bool {
        self.values(elf::DT_RELR).next().is_some()
    }

    pub fn soname(&self) -> Result<Option<&'data BStr>> {
        self.string(elf::DT_SONAME)
    }

    pub fn rpath(&self) -> Result<Option<&'data BStr>> {
        self.string(elf::DT_RPATH)
    }

    pub fn runpath(&self) -> Result<Option<&'data BStr>> {
        self.string(elf::DT_RUNPATH)
    }

    /// Whether the file was linked with `-z nodefaultlib`.
    pub fn skips_system_directories(&self) -> bool {
        self.has_flag(elf::DF_1_NODEFLIB)
    }

    /// Whether glibc can tell that the file is an executable, and so refuses to load it as a library.
    pub fn is_marked_as_program(&self) -> bool {
        self.header.e_type(LE) == elf::ET_EXEC || self.has_flag(elf::DF_1_PIE)
    }

    pub fn refuses_dlopen(&self) -> bool {
        self.has_flag(elf::DF_1_NOOPEN)
    }

    /// A binary without PT_GNU_STACK gets its ABI's default, which is an executable stack only on x86-64.
    pub fn needs_executable_stack(&self) -> bool {
        match self.segments.iter().rfind(|segment| segment.p_type.get(LE) == elf::PT_GNU_STACK) {
            Some(stack) => stack.p_flags.get(LE).0 & elf::PF_X.0 != 0,
            None => self.header.e_machine(LE) == elf::EM_X86_64,
        }
    }

    pub fn needed_versions(&self) -> &[VersionNeed<'data>] {
        &self.versions.needed
    }

    pub fn has_version_table(&self) -> bool {
        self.version_numbers.is_some()
    }

    pub fn defined_versions(&self) -> &[&'data BStr] {
        &self.versions.defined
    }

    /// Returns the symbols that dynamic relocations refer to. The loader looks up no others.
    pub fn imports(&self) -> Result<Vec<Import<'data>>> {
        self.imports_where(|_, _| true)
    }

    /// Returns the imports that another binary must define: those that are not weak, and are undefined or
    /// copy-relocated.
    pub fn needed_imports(&self) -> Result<Vec<Import<'data>>> {
        self.imports_where(|symbol, is_copy| {
            symbol.st_bind() != elf::STB_WEAK && (is_copy || symbol.st_shndx.get(LE) == elf::SHN_UNDEF)
        })
    }

    /// Returns the imports that `is_wanted` accepts. Its second argument says whether the relocation is a copy
    /// relocation.
    fn imports_where(&self, is_wanted: impl Fn(&elf::Sym64<LE>, bool) -> bool) -> Result<Vec<Import<'data>>> {
        let mut named = Vec::new();
        for (table, size) in [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)] {
            let Some(size @ 1..) = self.values(size).next() else { continue };
            let is_lazy = table == elf::DT_JMPREL && !self.binds_now();
            let Some(table) = self.table(table)? else { continue };
            for relocation in table.array::<elf::Rela64<LE>>(0, size / 24)? {
                let (index, is_copy) = (relocation.r_sym(LE, false), self.is_copy(relocation.r_type(LE, false)));
                if index > 0 && is_wanted(self.symbol(index)?, is_copy) {
                    named.push((index, is_lazy));
                }
            }
        }
        // A symbol is lazy only if all its relocations are.
        named.sort_unstable();
        named.dedup_by_key(|(index, ..)| *index);
        let (mut imports, name_at) = (Vec::new(), self.names());
        for (index, is_lazy) in named {
            let symbol = self.symbol(index)?;
            if symbol.st_bind() != elf::STB_LOCAL {
                imports.push(Import {
                    name: name_at(symbol.st_name.get(LE))?,
                    version: self.version_name(self.version_number(index)?),
                    is_weak: symbol.st_bind() == elf::STB_WEAK,
                    is_lazy,
                });
            }
        }
        Ok(imports)
    }

    /// Returns the non-local symbols of `.dynsym`. Unlike the loader, linkers find that table through the section
    /// headers.
    pub fn linker_symbols(&self) -> Result<Vec<LibrarySymbol<'data>>> {
        let elf = Elf::parse(self.file.bytes())?;
        let table = elf.sections().iter().find(|section| section.header.sh_type.get(LE) == elf::SHT_DYNSYM);
        let table = table.ok_or_else(|| Error::unsupported("a shared library without a .dynsym section"))?;
        let (mut symbols, name_at) = (Vec::new(), self.names());
        for (index, entry) in (0..).zip(table.records::<elf::Sym64<LE>>()?) {
            if entry.st_bind() != elf::STB_LOCAL {
                let mut symbol = ObjectSymbol::new(name_at(entry.st_name.get(LE))?, entry, None);
                if symbol.is_defined() {
                    symbol.section = SymbolSection::NoInputSection;
                }
                let number = self.version_number(index)?;
                let is_hidden_version = number & HIDDEN_VERSION != 0;
                symbols.push(LibrarySymbol { symbol, version: self.version_name(number), is_hidden_version });
            }
        }
        Ok(symbols)
    }

    /// Looks up the definitions of `name` in the hash table.
    pub fn exports(&self, name: &[u8]) -> Result<Vec<Export<'data>>> {
        let mut exports = Vec::new();
        for index in self.hash.map_or(Ok(Vec::new()), |table| table.candidates(name))? {
            let symbol = self.symbol(index)?;
            let is_exported = symbol.st_shndx.get(LE) != elf::SHN_UNDEF && symbol.st_bind() != elf::STB_LOCAL;
            if is_exported && self.strings.c_string(symbol.st_name.get(LE))? == name {
                let number = self.version_number(index)?;
                exports.push(Export {
                    address: symbol.st_value.get(LE),
                    version: self.version_name(number),
                    is_hidden: number & HIDDEN_VERSION != 0,
                    is_oldest: number & !HIDDEN_VERSION <= 2,
                });
            }
        }
        Ok(exports)
    }

    /// Returns the hash of every name that `exports` can find, and possibly of other names.
    pub fn export_hashes(&self) -> Result<Vec<NameHash>> {
        if let Some(stored) = self.hash.map(HashTable::stored_hashes).transpose()?.flatten() {
            return Ok(stored);
        }
        let (mut hashes, name_at) = (Vec::new(), self.names());
        for index in self.hash.map_or(Ok(0..0), HashTable::symbols)? {
            let symbol = self.symbol(index)?;
            if symbol.st_shndx.get(LE) != elf::SHN_UNDEF {
                hashes.push(NameHash::of(name_at(symbol.st_name.get(LE))?));
            }
        }
        Ok(hashes)
    }

    /// Returns a function from a string table offset to a name. It has the work budget for one pass over a table.
    fn names<T: Into<u64>>(&self) -> impl Fn(T) -> Result<&'data BStr> + use<'data, T> {
        let (strings, budget) = (self.strings, budget(self.file.bytes()));
        move |offset| budget.c_string(strings, offset)
    }

    fn is_copy(&self, kind: elf::RelocationType) -> bool {
        matches!(
            (self.header.e_machine(LE), kind),
            (elf::EM_X86_64, elf::R_X86_64_COPY)
                | (elf::EM_AARCH64, elf::R_AARCH64_COPY)
                | (elf::EM_PPC64, elf::R_PPC64_COPY)
        )
    }

    fn symbol(&self, index: u32) -> Result<&'data elf::Sym64<LE>> {
        self.symbols.record(u64::from(index) * 24)
    }

    fn version_number(&self, symbol: u32) -> Result<u16> {
        self.version_numbers.map_or(Ok(0), |table| table.u16(u64::from(symbol) * 2))
    }

    fn version_name(&self, number: u16) -> Option<&'data BStr> {
        self.versions.names.get(&(number & !HIDDEN_VERSION)).copied()
    }

    fn binds_now(&self) -> bool {
        self.has_flag(elf::DF_1_NOW)
            || self.values(elf::DT_BIND_NOW).next().is_some()
            || self.values(elf::DT_FLAGS).any(|flags| flags & elf::DF_BIND_NOW.0 != 0)
    }

    fn has_flag(&self, flag: elf::DynamicFlags1) -> bool {
        self.values(elf::DT_FLAGS_1).any(|flags| flags & flag.0 != 0)
    }

    fn values(&self, tag: elf::DynamicTag) -> impl Iterator<Item = u64> {
        self.entries.iter().filter(move |entry| entry.d_tag.get(LE) == tag).map(|entry| entry.d_val.get(LE))
    }

    fn string(&self, tag: elf::DynamicTag) -> Result<Option<&'data BStr>> {
        self.values(tag).last().map(|offset| self.strings.c_string(offset)).transpose()
    }

    /// Returns the bytes from the address that `tag` gives to the end of that segment.
    fn table(&self, tag: elf::DynamicTag) -> Result<Option<View<'data>>> {
        let Some(address) = self.values(tag).next() else { return Ok(None) };
        for segment in self.segments.iter().filter(|segment| segment.p_type.get(LE) == elf::PT_LOAD) {
            if let Some(offset) = address.checked_sub(segment.p_vaddr.get(LE))
                && offset < segment.p_filesz.get(LE)
            {
                return self.contents(segment)?.skip(offset).map(Some);
            }
        }
        Err(Error::damaged(format!("the dynamic section points to {address:#x}, outside every segment")))
    }

    fn segments_of(&self, kind: elf::ProgramType) -> impl Iterator<Item = Result<View<'data>>> {
        // A separate debug file keeps the headers of segments whose contents were removed.
        let is_wanted =
            move |segment: &&elf::ProgramHeader64<LE>| segment.p_type.get(LE) == kind && segment.p_filesz.get(LE) > 0;
        self.segments.iter().filter(is_wanted).map(|segment| self.contents(segment))
    }

    fn contents(&self, segment: &elf::ProgramHeader64<LE>) -> Result<View<'data>> {
        self.file.slice(segment.p_offset.get(LE), segment.p_filesz.get(LE))
    }
}

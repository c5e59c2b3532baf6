//! Reads what a host linker needs from an object to decide whether it links: its symbols, sections and relocations.

use bstr::BStr;
use object::{LittleEndian as LE, elf};

use super::objects::{gcc_lto_options, has_gcc_lto};
use crate::bytes::View;
use crate::elf::{Elf, Section};
use crate::{
    Binding, Error, FileKind, IndexSymbol, LtoKind, Machine, ObjectSymbol, Result, SymbolKind, SymbolSection,
    SymbolState, gcc_offload, host_machine,
};

/// A relocatable host object, as a linker sees it.
pub struct Linkable<'data> {
    pub machine: Machine,
    /// The sections, indexed by section number. `symbols` is likewise indexed by symbol number.
    pub sections: Vec<LinkSection<'data>>,
    pub symbols: Vec<ObjectSymbol<'data>>,
    pub groups: Vec<SectionGroup<'data>>,
    /// The kind of LTO code, if this describes an object's LTO symbols in place of its machine code.
    pub intermediate: Option<LtoKind>,
    /// Whether the object has OpenMP or OpenACC code, which GCC device-links during the host link.
    pub has_gcc_offload_code: bool,
}

/// An input section with its relocations.
pub struct LinkSection<'data> {
    pub name: &'data BStr,
    pub size: u64,
    /// The `SHF_LINK_ORDER` parent: this section is kept exactly if that one is.
    pub follows: Option<usize>,
    header: &'data elf::SectionHeader64<LE>,
    data: &'data [u8],
    relocations: &'data [elf::Rela64<LE>],
}

/// An `SHT_GROUP` section.
pub struct SectionGroup<'data> {
    /// The signature, if the group is a COMDAT. A link keeps only the first group with each signature.
    pub signature: Option<&'data BStr>,
    pub members: Vec<usize>,
}

/// The symbol index and the addressing class of one relocation.
#[derive(Clone, Copy)]
pub struct Relocation {
    pub symbol: usize,
    pub addressing: Addressing,
}

impl<'data> Linkable<'data> {
    /// Reads an object's LTO code if it has some and the linker `can_compile` that, and otherwise its machine code.
    pub fn parse(data: &'data [u8], can_compile: impl Fn(LtoKind) -> bool) -> Result<Self> {
        let elf = Elf::parse(data);
        let intermediate = match &elf {
            Ok(elf) => has_gcc_lto(elf).then(|| gcc_lto_options(elf)),
            Err(_) => (FileKind::of(data) == FileKind::Bitcode).then_some(LtoKind::Llvm),
        };
        match intermediate {
            Some(kind) if can_compile(kind) => Self::of_lto(data, kind),
            _ => Self::of_code(&elf?),
        }
    }

    fn of_code(elf: &Elf<'data>) -> Result<Self> {
        let describe =
            |symbol: &crate::elf::Symbol<'data>| ObjectSymbol::new(symbol.name, symbol.entry, symbol.section);
        let mut this = Self {
            machine: elf.host_machine()?,
            sections: elf.sections().iter().map(LinkSection::new).collect(),
            symbols: elf.symbols()?.iter().map(describe).collect(),
            groups: Vec::new(),
            intermediate: None,
            has_gcc_offload_code: gcc_offload::kind(elf).is_some(),
        };
        let count = this.sections.len();
        let is_dangling =
            |symbol: &ObjectSymbol| matches!(symbol.section, SymbolSection::Section(number) if number >= count);
        if this.symbols.iter().any(is_dangling) || this.sections.iter().any(|section| section.follows >= Some(count)) {
            return Err(Error::damaged("it refers to a section that does not exist"));
        }
        for section in elf.sections() {
            let dangling = || {
                Error::damaged(format!("section {} refers to a section or symbol that does not exist", section.name))
            };
            let subject = section.header.sh_info.get(LE) as usize;
            match section.header.sh_type.get(LE) {
                elf::SHT_RELA => {
                    this.sections.get_mut(subject).ok_or_else(dangling)?.relocations = section.records()?
                }
                elf::SHT_GROUP => this.groups.push(this.group(section, subject).ok_or_else(dangling)?),
                elf::SHT_REL | SHT_CREL => {
                    return Err(Error::unsupported(format!(
                        "unsupported relocation format (SHT_REL or SHT_CREL) in section {}",
                        section.name
                    )));
                }
                _ => {}
            }
        }
        Ok(this)
    }

    fn of_lto(data: &'data [u8], intermediate: LtoKind) -> Result<Self> {
        let describe = |symbol: IndexSymbol<'data>| ObjectSymbol {
            name: symbol.name,
            binding: if symbol.is_weak { Binding::Weak } else { Binding::Global },
            visibility: symbol.visibility,
            kind: SymbolKind::Untyped,
            section: if symbol.state == SymbolState::Defined {
                SymbolSection::NoInputSection
            } else {
                SymbolSection::Undefined
            },
        };
        Ok(Self {
            machine: host_machine(data)?,
            sections: Vec::new(),
            symbols: crate::linker_symbols(data)?.unwrap_or_default().into_iter().map(describe).collect(),
            groups: Vec::new(),
            intermediate: Some(intermediate),
            has_gcc_offload_code: Elf::parse(data).is_ok_and(|elf| gcc_offload::kind(&elf).is_some()),
        })
    }

    /// Whether this is a slim GCC LTO object, which has no machine code.
    pub fn is_slim(&self) -> bool {
        self.symbols.iter().any(|symbol| symbol.name == "__gnu_lto_slim")
    }

    /// Checks the symbol index of every relocation, which `relocations` and `unwind_references` rely on. It is separate
    /// from parsing because most archive members are never extracted.
    pub fn check_relocations(&self) -> Result<()> {
        let is_dangling = |relocation: &elf::Rela64<LE>| relocation.r_sym(LE, false) as usize >= self.symbols.len();
        match self.sections.iter().find(|section| section.relocations.iter().any(is_dangling)) {
            Some(section) => {
                Err(Error::damaged(format!("section {} refers to a symbol that does not exist", section.name)))
            }
            None => Ok(()),
        }
    }

    pub fn relocations(&self, section: usize) -> impl Iterator<Item = Relocation> + use<'data> {
        let machine = self.machine;
        self.sections[section].relocations.iter().map(move |relocation| Relocation {
            symbol: relocation.r_sym(LE, false) as usize,
            addressing: Addressing::of(machine, relocation.r_type(LE, false)),
        })
    }

    /// Returns the symbols that `.eh_frame` refers to, each as the section of a function and a symbol that its
    /// unwinding needs.
    ///
    /// A record is a `u32` length, followed by 0 in a CIE, or in an FDE by the distance back to its CIE. The first
    /// relocation of an FDE refers to the function.
    pub fn unwind_references(&self, section: usize) -> Result<Vec<(usize, usize)>> {
        let LinkSection { data, relocations, .. } = self.sections[section];
        let table = View::new(data, "a record of .eh_frame");
        let mut relocations = relocations.iter().peekable();
        let mut shared = hashbrown::HashMap::new();
        let mut references = Vec::new();
        let mut start = 0;
        while start < table.len()
            && let length @ 1.. = table.u32(start)?
        {
            let end = start + 4 + u64::from(length);
            let named = std::iter::from_fn(|| relocations.next_if(|relocation| relocation.r_offset.get(LE) < end));
            let named: Vec<_> = named.map(|relocation| relocation.r_sym(LE, false) as usize).collect();
            match (table.u32(start + 4)?, named.first().map(|&first| self.symbols[first].section)) {
                (0, _) => {
                    shared.insert(start, named.first().copied());
                }
                (distance, Some(SymbolSection::Section(code))) => {
                    let personality = shared.get(&(start + 4).wrapping_sub(distance.into())).copied().flatten();
                    references.extend(named[1..].iter().copied().chain(personality).map(|symbol| (code, symbol)));
                }
                _ => {}
            }
            start = end;
        }
        Ok(references)
    }

    fn group(&self, section: &Section<'data>, signature: usize) -> Option<SectionGroup<'data>> {
        let mut words = section.data.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        let is_comdat = words.next()? & 1 != 0;
        let signature = match *self.symbols.get(signature)? {
            ObjectSymbol { name, section: SymbolSection::Section(number), .. } if name.is_empty() => {
                self.sections[number].name
            }
            symbol => symbol.name,
        };
        let members = words.map(|member| Some(member as usize).filter(|&member| member < self.sections.len()));
        Some(SectionGroup { signature: is_comdat.then_some(signature), members: members.collect::<Option<_>>()? })
    }
}

/// The section type of LLVM's compact relocations.
const SHT_CREL: elf::SectionType = elf::SectionType(0x4000_0014);

impl<'data> LinkSection<'data> {
    fn new(&Section { name, header, data }: &Section<'data>) -> Self {
        let link = header.sh_link.get(LE) as usize;
        let follows =
            if link != 0 && header.sh_flags.get(LE).contains(elf::SHF_LINK_ORDER) { Some(link) } else { None };
        Self { name, size: header.sh_size.get(LE), follows, header, data, relocations: &[] }
    }

    pub fn is_loaded(&self) -> bool {
        self.has(elf::SHF_ALLOC)
    }

    pub fn is_writable(&self) -> bool {
        self.has(elf::SHF_WRITE)
    }

    pub fn is_code(&self) -> bool {
        self.has(elf::SHF_EXECINSTR)
    }

    pub fn is_excluded(&self) -> bool {
        self.has(elf::SHF_EXCLUDE)
    }

    /// Whether the section has `SHF_X86_64_LARGE`: data of `-mcmodel=medium` or `large`, which may be any distance from
    /// the code.
    pub fn is_far(&self) -> bool {
        self.has(elf::SectionFlags(0x1000_0000))
    }

    /// Whether the section's type or flags make it a root for `--gc-sections`.
    pub fn is_retained(&self) -> bool {
        let kinds = [elf::SHT_NOTE, elf::SHT_INIT_ARRAY, elf::SHT_FINI_ARRAY, elf::SHT_PREINIT_ARRAY];
        self.has(elf::SHF_GNU_RETAIN) || kinds.contains(&self.header.sh_type.get(LE))
    }

    fn has(&self, flag: elf::SectionFlags) -> bool {
        self.header.sh_flags.get(LE).contains(flag)
    }
}

/// How a relocation refers to its symbol. This decides whether the symbol may be preemptible or in another binary.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Addressing {
    /// An absolute address of fewer than 64 bits, such as `R_X86_64_32`.
    Absolute32,
    Absolute,
    /// A PC-relative (on ppc64, TOC-relative) offset of at most 32 bits, such as `R_X86_64_PC32`.
    PcRelative,
    /// A local-exec TLS offset, such as `R_X86_64_TPOFF32`, which only an executable can use.
    LocalExecTls,
    /// A reference through the GOT or the PLT, or any other relocation that works for every symbol.
    Indirect,
}

impl Addressing {
    fn of(machine: Machine, kind: elf::RelocationType) -> Self {
        match (machine.0, kind) {
            (elf::EM_X86_64, elf::R_X86_64_8 | elf::R_X86_64_16 | elf::R_X86_64_32 | elf::R_X86_64_32S)
            | (elf::EM_AARCH64, elf::R_AARCH64_ABS32 | elf::R_AARCH64_MOVW_UABS_G0_NC)
            | (elf::EM_PPC64, elf::R_PPC64_ADDR32 | elf::R_PPC64_ADDR16_HA) => Self::Absolute32,
            (elf::EM_X86_64, elf::R_X86_64_64)
            | (elf::EM_AARCH64, elf::R_AARCH64_ABS64)
            | (elf::EM_PPC64, elf::R_PPC64_ADDR64) => Self::Absolute,
            (elf::EM_X86_64, elf::R_X86_64_PC8 | elf::R_X86_64_PC16 | elf::R_X86_64_PC32)
            | (elf::EM_AARCH64, elf::R_AARCH64_ADR_PREL_PG_HI21 | elf::R_AARCH64_ADR_PREL_LO21)
            | (elf::EM_PPC64, elf::R_PPC64_TOC16_HA) => Self::PcRelative,
            (elf::EM_X86_64, elf::R_X86_64_TPOFF32)
            | (elf::EM_AARCH64, elf::R_AARCH64_TLSLE_ADD_TPREL_HI12)
            | (elf::EM_PPC64, elf::R_PPC64_TPREL16_HA) => Self::LocalExecTls,
            _ => Self::Indirect,
        }
    }
}

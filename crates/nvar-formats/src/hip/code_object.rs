//! Reads AMDGPU code objects: linked ELF files in which each kernel has a descriptor named `<kernel>.kd`. A note holds
//! the resource usage of each kernel, as MessagePack.
//!
//! `e_flags` has the processor in bits 0-7, and from version 4 of the format xnack in 8-9 and sramecc in 10-11.

use bstr::{BStr, ByteSlice};
use hashbrown::{HashMap, HashSet};
use object::read::elf::SectionHeader;
use object::{LittleEndian as LE, elf};
use rmpv::ValueRef;

use super::TargetId;
use crate::cuda::{DeviceSymbolKind, Linkage, MemorySpace, Storage};
use crate::elf::{Elf, Symbol};
use crate::{Error, ListedSymbol, Resources, Result};

const FIRST_PROCESSOR: u32 = 0x20;
/// The processor names in order of their `EF_AMDGPU_MACH` numbers, with `-` for an unused number.
pub(super) const PROCESSORS: &str = "\
    600 601 700 701 702 703 704 - 801 802 803 810 900 902 904 906 \
    908 909 90c 1010 1011 1012 1030 1031 1032 1033 602 705 805 1035 1034 90a \
    940 1100 1013 1150 1103 1036 1101 1102 1200 1250 1151 941 942 - 1201 950 \
    1310 9-generic 10-1-generic 10-3-generic 11-generic 1152 - 1154 1153 12-generic 1251 12-5-generic 1172 1170 1171 \
    9-4-generic - - 11-7-generic 13-generic";

/// The target and the kernel names of a linked code object.
pub struct CodeObject<'data> {
    /// The target, or `None` for a processor that is newer than nvar.
    pub target: Option<TargetId>,
    pub kernels: Vec<&'data BStr>,
}

impl<'data> CodeObject<'data> {
    pub fn is_one(data: &[u8]) -> bool {
        Elf::is_linked(data) && Elf::machine_of(data).is_ok_and(|machine| machine.0 == elf::EM_AMDGPU)
    }

    pub fn parse(data: &'data [u8]) -> Result<Self> {
        let elf = Elf::parse(data)?;
        if !Self::is_one(data) || elf.sections().is_empty() {
            return Err(Error::unsupported("not a linked AMDGPU code object with section headers"));
        }
        let symbols = elf.symbols_in(elf::SHT_DYNSYM)?.into_iter().filter(|symbol| symbol.is_defined());
        let kernels = symbols.filter_map(|symbol| symbol.name.strip_suffix(b".kd")).map(<[u8]>::as_bstr).collect();
        Ok(Self { target: target(&elf), kernels })
    }
}

pub(crate) fn target(elf: &Elf) -> Option<TargetId> {
    const VERSION_4: u8 = 2;
    let flags = elf.header.e_flags.get(LE).0;
    let name = PROCESSORS.split(' ').nth((flags & 0xff).checked_sub(FIRST_PROCESSOR)? as usize)?;
    let mut id = TargetId::parse(format!("gfx{name}").as_bytes())?;
    if elf.header.e_ident.abi_version >= VERSION_4 {
        let setting = |bits: u32| (bits & 2 != 0).then_some(bits & 1 != 0);
        (id.xnack, id.sramecc) = (setting(flags >> 8), setting(flags >> 10));
    }
    Some(id)
}

const METADATA_NOTE: u32 = 32;
/// The metadata is five levels deep, and rmpv counts two for each.
const MAX_DEPTH: usize = 32;

pub(crate) fn listed_symbols(object: &Elf) -> Result<Vec<ListedSymbol>> {
    let mut symbols = object.symbols()?;
    if symbols.is_empty() {
        symbols = object.symbols_in(elf::SHT_DYNSYM)?;
    }
    let kernels: HashSet<_> = symbols.iter().filter_map(|symbol| symbol.name.strip_suffix(b".kd")).collect();
    let mut resources = kernel_resources(object)?;
    let list = |symbol: &Symbol| {
        let size = symbol.entry.st_size.get(LE);
        let kind = match symbol.entry.st_type() {
            elf::STT_FUNC if kernels.contains(symbol.name.as_bytes()) => DeviceSymbolKind::Kernel,
            elf::STT_FUNC => DeviceSymbolKind::Function,
            elf::STT_OBJECT if !symbol.name.ends_with(b".kd") => {
                DeviceSymbolKind::Variable(Storage { space: MemorySpace::Global, size, alignment: 1 })
            }
            elf::STT_NOTYPE if !symbol.is_defined() && !symbol.name.is_empty() => DeviceSymbolKind::Function,
            _ => return None,
        };
        let linkage = if !symbol.is_defined() {
            Linkage::Undefined
        } else if symbol.is_local() {
            Linkage::Local
        } else {
            Linkage::Exported
        };
        let section = symbol.section.and_then(|section| object.sections().get(section));
        Some(ListedSymbol {
            name: symbol.name.into(),
            kind,
            linkage,
            is_weak: symbol.entry.st_bind() == elf::STB_WEAK,
            size: symbol.is_defined().then_some(size),
            footprint: size.min(section.map_or(0, |section| section.data.len() as u64)),
            resources: resources.remove(symbol.name.as_bytes()),
        })
    };
    Ok(symbols.iter().filter_map(list).collect())
}

fn kernel_resources(object: &Elf) -> Result<HashMap<Vec<u8>, Resources>> {
    let mut resources = HashMap::new();
    for section in object.sections() {
        let Some(mut notes) = section.header.notes(LE, object.bytes())? else { continue };
        while let Some(note) = notes.next()? {
            if note.name() != b"AMDGPU" || note.n_type(LE).0 != METADATA_NOTE {
                continue;
            }
            let metadata = rmpv::decode::read_value_ref_with_max_depth(&mut note.desc(), MAX_DEPTH)
                .map_err(|_| Error::damaged("a code object's metadata is not valid"))?;
            let kernels = field(&metadata, "amdhsa.kernels").and_then(ValueRef::as_array);
            resources.extend(kernels.into_iter().flatten().filter_map(kernel));
        }
    }
    Ok(resources)
}

fn kernel(kernel: &ValueRef) -> Option<(Vec<u8>, Resources)> {
    let ValueRef::String(symbol) = field(kernel, ".symbol")? else { return None };
    let number = |key| field(kernel, key).and_then(ValueRef::as_u64).unwrap_or(0);
    let has_dynamic_stack = field(kernel, ".uses_dynamic_stack") == Some(&ValueRef::Boolean(true));
    let resources = Resources {
        registers: number(".vgpr_count"),
        scalar_registers: Some(number(".sgpr_count")),
        stack: (!has_dynamic_stack).then(|| number(".private_segment_fixed_size")),
        shared: number(".group_segment_fixed_size"),
        frame: 0,
        local: 0,
        constant_banks: vec![(0, number(".kernarg_segment_size"))],
    };
    Some((symbol.as_bytes().strip_suffix(b".kd")?.to_owned(), resources))
}

fn field<'v>(map: &'v ValueRef, key: &str) -> Option<&'v ValueRef<'v>> {
    let ValueRef::Map(pairs) = map else { return None };
    pairs.iter().find(|(own, _)| *own == ValueRef::from(key)).map(|(_, value)| value)
}

/// Returns the major version of the clang that compiled a code object, from its `.comment`.
pub(crate) fn clang_version(object: &Elf) -> Option<u32> {
    let (_, rest) = object.section_data(".comment")?.split_once_str("clang version ")?;
    rest.split_str(".").next()?.to_str().ok()?.parse().ok()
}

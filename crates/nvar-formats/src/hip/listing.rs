//! A code object's symbols with their sizes. A note holds what each kernel takes, as MessagePack.

use bstr::ByteSlice;
use hashbrown::{HashMap, HashSet};
use object::read::elf::SectionHeader;
use object::{LittleEndian as LE, elf};
use rmpv::ValueRef;

use crate::cuda::{DeviceSymbolKind, Linkage, MemorySpace, Storage};
use crate::elf::{Elf, Symbol};
use crate::{Error, ListedSymbol, Resources, Result};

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
        let linkage = match symbol.is_defined() {
            true if symbol.is_local() => Linkage::Local,
            true => Linkage::Exported,
            false => Linkage::Undefined,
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
    let is_open = field(kernel, ".uses_dynamic_stack") == Some(&ValueRef::Boolean(true));
    let resources = Resources {
        registers: number(".vgpr_count"),
        scalar_registers: Some(number(".sgpr_count")),
        stack: (!is_open).then(|| number(".private_segment_fixed_size")),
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

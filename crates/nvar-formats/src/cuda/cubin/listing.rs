//! Lists a cubin's symbols with their sizes and resource usage. The data of one function is in sections named
//! `<stem>.<function>`.

use bstr::ByteSlice;
use hashbrown::HashMap;
use object::{LittleEndian as LE, elf};

use super::attributes;
use super::symbols::{REGISTER_COUNT, describe};
use crate::cuda::{DeviceSymbol, DeviceSymbolKind, Linkage, MemorySpace, Storage};
use crate::elf::{Elf, Section, Symbol};
use crate::{ListedSymbol, Resources, Result};

/// This `.nv.info` attribute has a kernel's symbol index and the stack that it needs, including its callees.
const STACK_SIZE: u8 = 0x12;
/// This `.nv.info` attribute has a function's symbol index and the size of its own stack frame.
const FRAME_SIZE: u8 = 0x11;

/// The totals of the sections that belong to one function.
#[derive(Default)]
struct FunctionSections {
    footprint: u64,
    resources: Resources,
}

pub(crate) fn listed_symbols(cubin: &Elf) -> Result<Vec<ListedSymbol>> {
    let mut owned = by_function(cubin);
    let mut counts: HashMap<(u8, usize), u32> = HashMap::new();
    for attribute in attributes(cubin.section_data(".nv.info").unwrap_or_default()) {
        let attribute = attribute?;
        if matches!(attribute.number, REGISTER_COUNT | STACK_SIZE | FRAME_SIZE) {
            counts.insert((attribute.number, attribute.data.u32(0)? as usize), attribute.data.u32(4)?);
        }
    }
    let mut listed = Vec::new();
    for (number, entry) in cubin.symbols()?.iter().enumerate() {
        let Some(mut symbol) = describe(cubin, entry).or_else(|| other(entry)).map(ListedSymbol::from) else {
            continue;
        };
        let (size, section) = (entry.entry.st_size.get(LE), entry.section.and_then(|at| cubin.sections().get(at)));
        match (&mut symbol.kind, section) {
            (_, None) => {}
            (DeviceSymbolKind::Variable(storage), Some(section)) => {
                if !cubin.is_relocatable() {
                    storage.space = space_after_linking(entry, section);
                }
                let is_stored = section.name == ".nv.global.init" || bank(section.name).is_some();
                symbol.footprint = if is_stored { size } else { 0 };
            }
            (_, Some(section)) => {
                symbol.size = Some(size);
                if let Some(FunctionSections { footprint, mut resources }) = owned.remove(entry.name.as_bytes()) {
                    let count = |attribute| counts.get(&(attribute, number)).copied();
                    // Before sm_90, the top byte of `sh_info` also has the register count.
                    resources.registers = count(REGISTER_COUNT).unwrap_or(section.header.sh_info.get(LE) >> 24).into();
                    let stack = count(STACK_SIZE).unwrap_or(0);
                    resources.stack = if stack == u32::MAX { None } else { Some(stack.into()) };
                    resources.frame = count(FRAME_SIZE).unwrap_or(0).into();
                    (symbol.footprint, symbol.resources) = (footprint, Some(resources));
                }
            }
        }
        listed.push(symbol);
    }
    Ok(listed)
}

fn by_function<'data>(cubin: &Elf<'data>) -> HashMap<&'data [u8], FunctionSections> {
    let mut owned: HashMap<_, FunctionSections> = HashMap::new();
    for section in cubin.sections() {
        let Some(dot) = section.name.rfind_byte(b'.') else { continue };
        let (stem, function) = (section.name[..dot].as_bytes(), section.name[dot + 1..].as_bytes());
        let size = section.header.sh_size.get(LE);
        let last = stem.rsplit(|&byte| byte == b'.').next().unwrap_or(stem);
        if stem == b".nv.shared" {
            owned.entry(function).or_default().resources.shared = size;
        } else if stem == b".nv.local" {
            owned.entry(function).or_default().resources.local = size;
        } else if matches!(last, b"text" | b"info") || last.starts_with(b"constant") {
            let own = owned.entry(function).or_default();
            own.footprint += section.data.len() as u64;
            own.resources.constant_banks.extend(bank(stem).map(|bank| (bank, size)));
        }
    }
    for own in owned.values_mut() {
        own.resources.constant_banks.sort_unstable();
    }
    owned
}

fn bank(name: &[u8]) -> Option<u32> {
    name.strip_prefix(b".nv.constant")?.to_str().ok()?.parse().ok()
}

/// Derives a variable's memory space from its section. nvlink clears the `st_other` bits for it, except the managed
/// bit.
fn space_after_linking(symbol: &Symbol, section: &Section) -> MemorySpace {
    match section.name {
        _ if symbol.entry.st_other.0 & 0x4 != 0 => MemorySpace::Managed,
        name if name.starts_with(b".nv.global") => MemorySpace::Global,
        name if name == ".nv.constant3" => MemorySpace::Constant,
        name if name.contains_str(".shared") => MemorySpace::Shared,
        _ => MemorySpace::Other,
    }
}

/// Describes a symbol that is neither a function nor a variable, such as an alias without a type, or a texture
/// reference, which has no section even where it is defined.
fn other(symbol: &Symbol) -> Option<DeviceSymbol> {
    let size = symbol.entry.st_size.get(LE);
    let kind = DeviceSymbolKind::Variable(Storage { space: MemorySpace::Other, size, alignment: 1 });
    let linkage = if !symbol.is_defined() {
        Linkage::BoundAtLaunch
    } else if symbol.is_local() {
        Linkage::Local
    } else {
        Linkage::Exported
    };
    let is_listed = !(symbol.name.is_empty() || matches!(symbol.entry.st_type(), elf::STT_SECTION | elf::STT_FILE));
    is_listed.then(|| DeviceSymbol::new(symbol.name, kind, linkage, symbol.entry.st_bind() == elf::STB_WEAK))
}

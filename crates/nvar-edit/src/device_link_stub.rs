//! Writes stub objects that have no code, but define and refer to the same host symbols as the output of a device link.

use bstr::{BString, ByteSlice};
use nvar_formats::Machine;
use nvar_formats::cuda::{self, ModuleId, ModuleSymbol};
use object::elf;

use crate::Error;
use crate::new_object::{NewObject, NewSection, NewSymbol, Relocations};

/// The functions that a device link's object calls. A link of no modules calls only the first.
const RUNTIME_CALLS: [&str; 4] =
    ["__cudaUnregisterFatBinary", "__cudaRegisterFatBinary", "__cudaRegisterFatBinaryEnd", "atexit"];

/// Writes a stub of the object that `nvcc -dlink` produces for `modules`.
pub fn device_link_stub(machine: Machine, modules: &[ModuleId]) -> Result<Vec<u8>, Error> {
    let names = |symbol: fn(ModuleId) -> ModuleSymbol| modules.iter().map(move |id| symbol(id.clone()).name());
    let defined: Vec<_> = names(ModuleSymbol::Register).collect();
    let calls = RUNTIME_CALLS[..if modules.is_empty() { 1 } else { RUNTIME_CALLS.len() }].iter();
    let undefined: Vec<_> = names(ModuleSymbol::Wrapper).chain(calls.map(|&name| BString::from(name))).collect();

    let (name, ids) = cuda::linked_ids_section(modules);
    let mut object = object_with(machine, &undefined, &defined, elf::STV_DEFAULT);
    object.sections.push(NewSection::new(name.as_bytes(), elf::SHF_ALLOC, ids));
    Ok(object.write()?.into_bytes())
}

/// Writes a stub of the temporary object that clang passes from its device link to the host link.
/// It has a constructor that walks each of the sections `walked`, from its `__start_` symbol to its `__stop_` symbol.
pub fn clang_link_stub(
    machine: Machine,
    undefined: &[BString],
    defined: &[BString],
    walked: &[&str],
) -> Result<Vec<u8>, Error> {
    let bounds = walked.iter().flat_map(|name| ["__start_", "__stop_"].map(|end| BString::from([end, name].concat())));
    let bounds = Vec::from_iter(bounds);
    let undefined = [undefined, &bounds].concat();
    let mut object = object_with(machine, &undefined, defined, elf::STV_PROTECTED);
    for symbol in object.symbols.iter_mut().filter(|symbol| bounds.iter().any(|bound| bound == symbol.name)) {
        symbol.entry.st_other = symbol.entry.st_other.with_visibility(elf::STV_HIDDEN);
    }
    if !walked.is_empty() {
        // No linker discards a section of constructors.
        object.sections[0].name = (&b".init_array"[..]).into();
    }
    object.sections.extend(walked.iter().map(|name| NewSection::new(name.as_bytes(), elf::SHF_ALLOC, Vec::new())));
    Ok(object.write()?.into_bytes())
}

fn object_with<'a>(
    machine: Machine,
    undefined: &'a [BString],
    defined: &'a [BString],
    visibility: elf::SymbolVisibility,
) -> NewObject<'a> {
    let mut object = NewObject::empty(machine);
    let mut relocations = Vec::new();
    for (name, section) in undefined.iter().map(|name| (name, None)).chain(defined.iter().map(|name| (name, Some(0)))) {
        let mut entry = elf::Sym64::default();
        entry.set_st_info(elf::STB_GLOBAL, elf::STT_NOTYPE);
        entry.st_other = entry.st_other.with_visibility(if section.is_some() { visibility } else { elf::STV_DEFAULT });
        object.symbols.push(NewSymbol { name: name.as_bstr(), entry, section });
        // A relocation is an offset, a symbol and type, and an addend. Type 0 is `R_*_NONE`, which suits every machine
        // and address.
        if section.is_none() {
            let fields = [0, (object.symbols.len() as u64) << 32, 0];
            relocations.extend(fields.into_iter().flat_map(u64::to_le_bytes));
        }
    }
    let mut text = NewSection::new(&b".text"[..], elf::SHF_ALLOC | elf::SHF_EXECINSTR, vec![0]);
    text.relocations = Some(Relocations { has_addends: true, bytes: relocations });
    object.sections = vec![text];
    object
}

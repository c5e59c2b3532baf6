//! Builds small x86-64 objects, archives and shared libraries for the unit tests of the host link and the loader.

use nvar_edit::archive::{self, NewMember, Style};
use nvar_edit::{BinaryStub, DynamicSymbol};
use nvar_formats::{Binding, Machine, SymbolKind, Visibility};
use object::write::{Object, Relocation, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags, SymbolScope, elf};

pub(crate) fn x86_64() -> Machine {
    Machine::from_triple(b"x86_64").unwrap()
}

/// Returns an object with each function in its own section. In `"f:g,h i"`, `f` calls `g` and `h`, and `i` calls
/// nothing. A name that starts with `?` is weak, and a reference that starts with `&` is a 32-bit absolute address.
pub(crate) fn object(functions: &str) -> Vec<u8> {
    let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let add_symbol = |object: &mut Object, name: &str, section| {
        let bare = name.trim_start_matches(['?', '&']).as_bytes();
        object.symbol_id(bare).unwrap_or_else(|| {
            object.add_symbol(Symbol {
                name: bare.to_vec(),
                value: 0,
                size: 0,
                kind: object::SymbolKind::Text,
                scope: SymbolScope::Dynamic,
                weak: name.starts_with('?'),
                section,
                flags: SymbolFlags::None,
            })
        })
    };
    let mut references = Vec::new();
    for function in functions.split(' ') {
        let (name, callees) = function.split_once(':').unwrap_or((function, ""));
        let section = object.add_section(Vec::new(), format!(".text.{name}").into_bytes(), SectionKind::Text);
        object.append_section_data(section, &[0; 4], 1);
        add_symbol(&mut object, name, SymbolSection::Section(section));
        references.extend(callees.split_terminator(',').map(|callee| (section, callee)));
    }
    for (section, name) in references {
        let symbol = add_symbol(&mut object, name, SymbolSection::Undefined);
        let r_type = if name.starts_with('&') { elf::R_X86_64_32 } else { elf::R_X86_64_PLT32 };
        let relocation = Relocation { offset: 0, symbol, addend: 0, flags: RelocationFlags::Elf { r_type } };
        object.add_relocation(section, relocation).unwrap();
    }
    object.write().unwrap()
}

/// Returns an indexed archive with one member for each description that [`object`] accepts.
pub(crate) fn archive(objects: &[&str]) -> Vec<u8> {
    let objects = Vec::from_iter(objects.iter().copied().map(object));
    let members = objects.iter().map(|bytes| NewMember::from_bytes("member.o".into(), bytes).unwrap());
    archive::write(members.collect(), Style::INDEXED).unwrap().into_bytes()
}

/// Returns a shared library. `"f -g libx.so"` defines `f`, imports `g`, and has a DT_NEEDED entry for `libx.so`. It may
/// also have `rpath=LIST` or `runpath=LIST`.
pub(crate) fn library(description: &str) -> Vec<u8> {
    let mut library = BinaryStub {
        machine: x86_64(),
        is_program: false,
        soname: None,
        needed: Vec::new(),
        search_path: None,
        is_rpath: false,
        symbols: Vec::new(),
        hidden: Vec::new(),
    };
    for item in description.split_whitespace() {
        if let Some((tag, list)) = item.split_once('=') {
            (library.search_path, library.is_rpath) = (Some(list.as_bytes()), tag == "rpath");
        } else if item.ends_with(".so") {
            library.needed.push(item.as_bytes());
        } else {
            library.symbols.push(DynamicSymbol {
                name: item.trim_start_matches('-').as_bytes(),
                binding: Binding::Global,
                kind: SymbolKind::Function,
                visibility: Visibility::Default,
                is_defined: !item.starts_with('-'),
                is_looked_up: true,
                version: None,
            });
        }
    }
    library.write().unwrap()
}

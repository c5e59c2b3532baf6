//! A host symbol with its binding, kind and section, as objects and shared libraries both give it to a link.

use bstr::BStr;
use object::{LittleEndian as LE, elf};

use crate::Visibility;

/// A host symbol with its binding, type and section, as an object or a shared library presents it to a link.
#[derive(Clone, Copy)]
pub struct LinkSymbol<'data> {
    pub name: &'data BStr,
    pub binding: Binding,
    pub visibility: Visibility,
    pub kind: SymbolKind,
    pub home: Home,
}

/// An ELF symbol's binding (`STB_*`).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    Local,
    Global,
    Weak,
    /// `STB_GNU_UNIQUE`: the process has only one copy, as for the static variable of an inline function.
    Unique,
}

/// An ELF symbol's type (`STT_*`), reduced to the cases that a link distinguishes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    Data,
    ThreadLocal,
    Untyped,
}

/// The section that defines a symbol (`st_shndx`).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Home {
    Undefined,
    Common,
    Absolute,
    Section(usize),
    /// The symbol is defined in LTO code or in a shared library, and so has no input section.
    Unplaced,
}

impl<'data> LinkSymbol<'data> {
    pub(crate) fn new(name: &'data BStr, entry: &elf::Sym64<LE>, section: Option<usize>) -> Self {
        Self {
            name,
            binding: match entry.st_bind() {
                elf::STB_LOCAL => Binding::Local,
                elf::STB_WEAK => Binding::Weak,
                elf::STB_GNU_UNIQUE => Binding::Unique,
                _ => Binding::Global,
            },
            visibility: Visibility::of(entry.st_visibility()),
            kind: match entry.st_type() {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => SymbolKind::Function,
                elf::STT_OBJECT | elf::STT_COMMON => SymbolKind::Data,
                elf::STT_TLS => SymbolKind::ThreadLocal,
                _ => SymbolKind::Untyped,
            },
            home: match (section, entry.st_shndx.get(LE)) {
                (Some(section), _) => Home::Section(section),
                (_, elf::SHN_UNDEF) => Home::Undefined,
                (_, elf::SHN_ABS) => Home::Absolute,
                _ => Home::Common,
            },
        }
    }

    pub fn is_defined(&self) -> bool {
        self.home != Home::Undefined
    }

    pub fn is_weak(&self) -> bool {
        self.binding == Binding::Weak
    }
}

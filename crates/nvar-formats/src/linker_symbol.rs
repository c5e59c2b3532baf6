//! Models host symbols in two levels of detail: what an archive index needs, and what symbol resolution needs.

use bstr::BStr;
use object::elf;

/// A global symbol of an object, in the form that machine code and LTO code share. Archive indexes are built from
/// these.
#[derive(Debug, Clone, Copy)]
pub struct LinkerSymbol<'data> {
    pub name: &'data BStr,
    pub state: SymbolState,
    /// Whether the symbol is weak. In LTO code, common symbols and symbols in a COMDAT count as weak too.
    pub(crate) is_weak: bool,
    pub(crate) visibility: Visibility,
}

/// Whether an object defines a symbol or refers to it. The variants are ordered by precedence, lowest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolState {
    /// A weak reference, which may stay unresolved.
    Optional,
    Undefined,
    Defined,
}

impl SymbolState {
    pub(crate) fn new(is_defined: bool, is_weak: bool) -> Self {
        match (is_defined, is_weak) {
            (true, _) => Self::Defined,
            (false, false) => Self::Undefined,
            (false, true) => Self::Optional,
        }
    }
}

/// ELF symbol visibility. The variants are ordered from the least to the most restrictive.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Visibility {
    #[default]
    Default,
    Protected,
    Hidden,
}

impl Visibility {
    pub(crate) fn of_bitcode(visibility: u64) -> Self {
        match visibility {
            0 => Self::Default,
            1 => Self::Hidden,
            _ => Self::Protected,
        }
    }

    pub(crate) fn of(visibility: elf::SymbolVisibility) -> Self {
        match visibility {
            elf::STV_DEFAULT => Self::Default,
            elf::STV_PROTECTED => Self::Protected,
            _ => Self::Hidden,
        }
    }
}

/// The compiler whose LTO code an object holds. For GCC, `is_for_libraries` means `-fPIC` or `-fpic`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intermediate {
    Gcc { is_optimised: bool, is_for_libraries: bool },
    Llvm,
}

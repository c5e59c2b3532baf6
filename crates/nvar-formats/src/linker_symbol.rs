//! A host symbol, in the one form that machine code and intermediate code share.

use bstr::BStr;
use object::elf;

/// A symbol that is visible outside its object.
#[derive(Debug, Clone, Copy)]
pub struct LinkerSymbol<'data> {
    pub name: &'data BStr,
    pub state: SymbolState,
    /// Also true of a common symbol and of one in a comdat, where intermediate code has them.
    pub(crate) is_weak: bool,
    pub(crate) visibility: Visibility,
}

/// From the weakest claim to the strongest.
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

/// From the widest to the narrowest.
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intermediate {
    Gcc { is_optimised: bool, is_for_libraries: bool },
    Llvm,
}

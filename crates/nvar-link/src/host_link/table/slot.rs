//! One name of a link, and all that is known of it.

use bstr::{BStr, ByteSlice};
use nvar_formats::elf::LibrarySymbol;
use nvar_formats::{ObjectSymbol, SymbolSection, Visibility};
use nvar_input::Flavour;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Name<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) version: Option<&'a BStr>,
}

impl<'a> Name<'a> {
    pub(crate) fn plain(text: &'a [u8]) -> Self {
        Self { text, version: None }
    }

    /// Objects spell a version into the name. `name@@V` also answers to `name`, which comes first.
    pub(crate) fn all_in(spelling: &'a [u8]) -> impl Iterator<Item = Self> {
        match spelling.split_once_str("@") {
            Some((text, version)) => {
                let default = version.strip_prefix(b"@");
                Self::all(text, Some(default.unwrap_or(version).as_bstr()), default.is_some())
            }
            None => Self::all(spelling, None, true),
        }
    }

    /// The names that a library's definition answers to.
    pub(crate) fn all_of(exported: &LibrarySymbol<'a>) -> impl Iterator<Item = Self> + use<'a> {
        Self::all(exported.symbol.name, exported.version, !exported.is_hidden_version)
    }

    fn all(text: &'a [u8], version: Option<&'a BStr>, is_default: bool) -> impl Iterator<Item = Self> {
        is_default.then_some(Self::plain(text)).into_iter().chain(version.map(|_| Self { text, version }))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    #[default]
    None,
    Weak,
    Strong,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Referrer {
    MachineCode,
    IntermediateCode,
    Library,
}

/// From the weakest claim to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strength {
    Weak,
    Common,
    Strong,
}

/// A symbol, and the position of the object or library that has it.
#[derive(Clone, Copy)]
pub(crate) struct Definition<'a> {
    pub(crate) file: usize,
    pub(crate) symbol: ObjectSymbol<'a>,
}

impl Definition<'_> {
    /// For one in an object. `is_live` is by object, then by section.
    pub(crate) fn is_dead(&self, is_live: &[Vec<bool>]) -> bool {
        matches!(self.symbol.section, SymbolSection::Section(section) if !is_live[self.file][section])
    }
}

#[derive(Default)]
pub(crate) struct Slot<'a> {
    pub(crate) in_object: Option<Definition<'a>>,
    pub(crate) in_library: Option<Definition<'a>>,
    /// Of that definition.
    pub(crate) library_version: Option<&'a BStr>,
    /// By the command or the linker itself.
    pub(crate) is_assigned: bool,
    /// By `-u`, or as the entry point.
    pub(crate) is_wanted: bool,
    pub(crate) by_object: Need,
    pub(crate) by_library: Need,
    /// By an object that is not intermediate code.
    pub(crate) by_machine_code: Need,
    first_need: Need,
    /// The position of the first library that refers to it.
    pub(crate) first_library_user: Option<usize>,
    /// The narrowest that any object gives it.
    pub(crate) visibility: Visibility,
    /// GNU ld met its definition in a library that is not on the line.
    pub(crate) is_only_indirect: bool,
}

impl Slot<'_> {
    pub(crate) fn is_own(&self) -> bool {
        self.in_object.is_some() || self.is_assigned
    }

    pub(crate) fn is_defined(&self) -> bool {
        self.is_own() || self.in_library.is_some() && self.visibility == Visibility::Default
    }

    pub(crate) fn is_common(&self) -> bool {
        self.in_object.is_some_and(|definition| definition.symbol.section == SymbolSection::Common)
    }

    /// Whether the references so far add up to one that is not weak.
    pub(crate) fn is_required(&self, flavour: Flavour) -> bool {
        self.by_object == Need::Strong
            || match flavour {
                Flavour::Gnu => self.by_library == Need::Strong || self.is_wanted,
                Flavour::Mold => self.by_library == Need::Strong,
                Flavour::Gold => self.first_need == Need::Strong,
                Flavour::Lld => self.first_need == Need::Strong && self.by_object == Need::None,
            }
    }

    pub(super) fn note(&mut self, symbol: &ObjectSymbol, referrer: Referrer) {
        let need = if symbol.is_weak() { Need::Weak } else { Need::Strong };
        let own = if referrer == Referrer::Library { &mut self.by_library } else { &mut self.by_object };
        *own = need.max(*own);
        if referrer == Referrer::MachineCode {
            self.by_machine_code = need.max(self.by_machine_code);
        }
        if self.first_need == Need::None {
            self.first_need = need;
        }
    }
}

pub(super) fn strength(symbol: &ObjectSymbol) -> Strength {
    match symbol.section {
        SymbolSection::Common => Strength::Common,
        _ if symbol.is_weak() => Strength::Weak,
        _ => Strength::Strong,
    }
}

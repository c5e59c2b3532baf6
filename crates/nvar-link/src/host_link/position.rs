//! References that cannot be filled in once the output may be loaded anywhere: "recompile with -fPIC".

use nvar_formats::{Addressing, LinkSection, ObjectSymbol, SymbolKind, SymbolSection, Visibility};
use nvar_input::Flavour;

use super::exports::Exports;
use super::table::{Name, Slot};
use crate::OutputKind;

/// Where a reference leads, as far as the link can know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Number,
    Within,
    /// In a library, or displaceable by one.
    Elsewhere {
        kind: SymbolKind,
        is_protected: bool,
    },
    /// In a program, a weak reference that nothing defines.
    Nothing,
    /// Likewise any other, where the command lets that pass.
    Unresolved,
}

impl Reach {
    pub(super) fn of_local(symbol: &ObjectSymbol) -> Self {
        if let SymbolSection::Section(_) = symbol.section { Self::Within } else { Self::Number }
    }

    pub(super) fn of(name: Name, slot: &Slot, exports: &Exports) -> Self {
        let elsewhere = |symbol: ObjectSymbol| Self::Elsewhere {
            kind: symbol.kind,
            is_protected: symbol.visibility == Visibility::Protected,
        };
        match (slot.in_object, slot.in_library) {
            (Some(own), _) if own.symbol.section == SymbolSection::Absolute => Self::Number,
            (Some(own), _) if exports.is_preemptible(name, slot) => elsewhere(own.symbol),
            _ if slot.is_own() || slot.visibility != Visibility::Default => Self::Within,
            (_, Some(other)) => elsewhere(other.symbol),
            _ if exports.job.request.kind.is_program() => {
                if slot.is_required(exports.job.flavour) {
                    Self::Unresolved
                } else {
                    Self::Nothing
                }
            }
            _ => Self::Elsewhere { kind: SymbolKind::Untyped, is_protected: false },
        }
    }
}

/// By the rules for x86-64.
pub(super) fn is_refused(addressing: Addressing, reach: Reach, section: &LinkSection, exports: &Exports) -> bool {
    let (flavour, request) = (exports.job.flavour, exports.job.request);
    let (is_movable, is_library) = (request.kind != OutputKind::Executable, request.kind == OutputKind::Library);
    match (addressing, reach) {
        (Addressing::Indirect, _) | (_, Reach::Number) => false,
        (Addressing::LocalExecTls, _) => is_library,
        (_, Reach::Elsewhere { is_protected, .. }) if flavour == Flavour::Lld && !is_library => {
            is_protected && (addressing != Addressing::Absolute || !section.is_writable())
        }
        (Addressing::Absolute, _) => {
            let allows_text = request.allows_text_relocations.unwrap_or(flavour != Flavour::Lld);
            is_movable && !section.is_writable() && !allows_text && reach != Reach::Nothing
        }
        (Addressing::Absolute32, Reach::Nothing) => is_movable && flavour == Flavour::Gnu,
        (Addressing::Absolute32, _) if is_movable => true,
        (Addressing::PcRelative, Reach::Nothing) => is_movable && matches!(flavour, Flavour::Gnu | Flavour::Mold),
        (_, Reach::Unresolved) => {
            is_movable
                && (flavour == Flavour::Lld
                    || flavour == Flavour::Gnu && request.allows_text_relocations == Some(false))
        }
        (_, Reach::Within) => false,
        (_, Reach::Elsewhere { kind, .. }) if is_library => match flavour {
            Flavour::Gnu => !section.is_writable(),
            Flavour::Lld => true,
            Flavour::Gold | Flavour::Mold => kind != SymbolKind::Function,
        },
        // A program gets its own copy of a variable, and a stub for a function.
        (_, Reach::Elsewhere { kind: SymbolKind::Function, .. }) => {
            flavour == Flavour::Gnu && is_movable && !section.is_writable()
        }
        (_, Reach::Elsewhere { is_protected, .. }) => is_protected,
    }
}

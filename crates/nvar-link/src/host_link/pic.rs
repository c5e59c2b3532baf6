//! Decides which relocations the linker rejects with "recompile with -fPIC". The rules were recorded on x86-64.

use nvar_formats::{Addressing, LinkSection, ObjectSymbol, SymbolKind, SymbolSection, Visibility};
use nvar_input::Flavour;

use super::exports::Exports;
use super::job::Job;
use super::table::{GlobalSymbol, SymbolName};
use crate::OutputKind;

/// Where the target of a relocation will be at run time, as far as the linker can know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SymbolLocality {
    /// The symbol is a constant, which does not depend on the load address.
    Absolute,
    /// The symbol is in the output, and cannot be preempted.
    NonPreemptible,
    /// The symbol is in a shared library, or a definition there may preempt it.
    Preemptible { kind: SymbolKind, is_protected: bool },
    /// The output is an executable, and nothing defines this weak symbol.
    UndefinedWeak,
    /// The output is an executable, and nothing defines this strong symbol, which an option may allow.
    Undefined,
}

impl SymbolLocality {
    pub(super) fn of_local(symbol: &ObjectSymbol) -> Self {
        if let SymbolSection::Section(_) = symbol.section { Self::NonPreemptible } else { Self::Absolute }
    }

    pub(super) fn of_global(name: SymbolName, global: &GlobalSymbol, exports: &Exports) -> Self {
        let preemptible = |symbol: ObjectSymbol| Self::Preemptible {
            kind: symbol.kind,
            is_protected: symbol.visibility == Visibility::Protected,
        };
        let job = exports.job;
        match (global.in_object, global.in_library) {
            (Some(own), _) if own.symbol.section == SymbolSection::Absolute => Self::Absolute,
            (Some(own), _) if exports.is_preemptible(name, global) => preemptible(own.symbol),
            _ if global.is_defined_in_output() || global.visibility != Visibility::Default => Self::NonPreemptible,
            (_, Some(shared)) => preemptible(shared.symbol),
            _ if !job.request.kind.is_program() => Self::Preemptible { kind: SymbolKind::Untyped, is_protected: false },
            _ if global.is_required(job.flavour) => Self::Undefined,
            _ => Self::UndefinedWeak,
        }
    }
}

/// Whether the linker rejects a relocation in `section` that has this kind of addressing and this target.
pub(super) fn is_rejected(addressing: Addressing, target: SymbolLocality, section: &LinkSection, job: &Job) -> bool {
    use SymbolLocality::{Absolute, NonPreemptible, Preemptible, Undefined, UndefinedWeak};

    let (flavour, request) = (job.flavour, job.request);
    // The output is position-independent if it is a PIE or a shared library.
    let (is_pic, is_library) = (request.kind != OutputKind::Executable, request.kind == OutputKind::Library);
    match (addressing, target) {
        (Addressing::Indirect, _) | (_, Absolute) => false,
        (Addressing::LocalExecTls, _) => is_library,
        (_, Preemptible { is_protected, .. }) if flavour == Flavour::Lld && !is_library => {
            is_protected && (addressing != Addressing::Absolute || !section.is_writable())
        }
        // A 64-bit address becomes a dynamic relocation, which in a read-only section is a text relocation.
        (Addressing::Absolute, _) => {
            let allows_text = request.allows_text_relocations.unwrap_or(flavour != Flavour::Lld);
            is_pic && !section.is_writable() && !allows_text && target != UndefinedWeak
        }
        (Addressing::Absolute32, UndefinedWeak) => is_pic && flavour == Flavour::Gnu,
        (Addressing::Absolute32, _) if is_pic => true,
        (Addressing::PcRelative, UndefinedWeak) => is_pic && matches!(flavour, Flavour::Gnu | Flavour::Mold),
        (_, Undefined) => {
            let has_z_text = request.allows_text_relocations == Some(false);
            is_pic && (flavour == Flavour::Lld || flavour == Flavour::Gnu && has_z_text)
        }
        (_, NonPreemptible) => false,
        (_, Preemptible { kind, .. }) if is_library => match flavour {
            Flavour::Gnu => !section.is_writable(),
            Flavour::Lld => true,
            Flavour::Gold | Flavour::Mold => kind != SymbolKind::Function,
        },
        // An executable gets a PLT entry for a shared library's function, and a copy relocation for its variable.
        (_, Preemptible { kind: SymbolKind::Function, .. }) => {
            flavour == Flavour::Gnu && is_pic && !section.is_writable()
        }
        (_, Preemptible { is_protected, .. }) => is_protected,
    }
}

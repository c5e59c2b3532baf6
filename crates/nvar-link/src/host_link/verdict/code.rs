//! The references of an object's machine code.

use nvar_formats::{Machine, ObjectSymbol, SymbolKind};
use nvar_input::{Flavour, InputCause, InputError, Symbol, Unknown};

use super::judge::{Judge, User};
use crate::host_link::liveness::note_on_dead_code;
use crate::host_link::position::{self, Reach};
use crate::host_link::table::{Slot, Taken};
use crate::problem::{HostLinkError, Problem};

impl Judge<'_, '_> {
    pub(super) fn check_code(&mut self, file: usize, is_live: &[bool], reaches: &[Reach]) {
        let Taken { object, slots, .. } = &self.table.objects[file];
        let mut is_used = vec![false; slots.len()];
        let mut refused = None;
        for (number, section) in object.code.sections.iter().enumerate().filter(|&(number, _)| is_live[number]) {
            for relocation in object.code.relocations(number) {
                is_used[relocation.symbol] = true;
                let symbol = &object.code.symbols[relocation.symbol];
                let slot = slots[relocation.symbol];
                let reach = slot.map_or_else(|| Reach::of_local(symbol), |slot| reaches[slot]);
                if refused.is_none()
                    && position::is_refused(relocation.addressing, reach, section, self.exports)
                    && !slot.is_some_and(|slot| self.is_undefined(symbol, &self.table.slots[slot]))
                {
                    refused = Some((symbol.name, relocation.addressing));
                }
            }
        }
        let location = || object.unit.location.clone();
        let unknown = |cause: InputCause| Problem::from(Unknown::Input(InputError { location: location(), cause }));
        if self.table.job.flavour == Flavour::Gold && self.table.job.request.collects_garbage {
            let note = note_on_dead_code(&object.code, is_live);
            self.verdict.problems.extend(note.map(|name| unknown(InputCause::RefersToDiscardedCode(name.into()))));
        }
        self.verdict.problems.extend(refused.map(|(name, addressing)| {
            if Some(self.table.job.machine) != Machine::from_triple(b"x86_64") {
                return unknown(InputCause::MaybeNotPic);
            }
            let symbol = (!name.is_empty()).then(|| Symbol::new(name));
            HostLinkError::NotPositionIndependent { location: location(), symbol, addressing }.into()
        }));
        for ((symbol, slot), _) in object.code.symbols.iter().zip(slots).zip(is_used).filter(|&(_, is_used)| is_used) {
            let Some(position) = *slot else { continue };
            self.note_use(symbol, position, User::Object(file));
            if self.may_be_copied(&self.table.slots[position]) {
                let cause = InputCause::HiddenInSharedLibrary(Symbol::new(symbol.name));
                self.verdict.problems.push(unknown(cause));
            }
            if differs_in_storage(symbol, &self.table.slots[position]) {
                let cause = InputCause::TlsMismatch(Symbol::new(symbol.name));
                self.verdict.problems.push(unknown(cause));
            }
        }
    }
}

fn differs_in_storage(symbol: &ObjectSymbol, slot: &Slot) -> bool {
    let Some(definition) = slot.in_object.or(slot.in_library).filter(|own| own.symbol.kind != SymbolKind::Untyped)
    else {
        return false;
    };
    (symbol.kind == SymbolKind::ThreadLocal) != (definition.symbol.kind == SymbolKind::ThreadLocal)
}

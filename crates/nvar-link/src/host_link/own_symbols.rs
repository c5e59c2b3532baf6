//! The symbols that a linker makes itself.

use hashbrown::HashSet;
use nvar_input::{Flavour, InputCause, InputError, Unknown, supplied};

use super::exports::Exports;
use super::liveness::{bounded_section, live_sections};
use super::table::{Name, Need, Slot, Table};
use crate::OutputKind;

/// Marks them. Gives a doubt if intermediate code may hold a section that one needs.
pub(super) fn assign<'a>(table: &mut Table<'_, 'a>, exports: &Exports<'_, 'a>) -> Option<Unknown> {
    let flavour = table.job.flavour;
    // What a library exports of its own does not serve an object.
    let is_open = |slot: &Slot| !slot.is_own() && (slot.by_object != Need::None || !slot.is_defined());
    let is_bound = |(name, slot): (&Name, &Slot)| is_open(slot) && bounded_section(name.text).is_some();
    let mut sections = HashSet::new();
    if table.slots.iter().any(is_bound) {
        // Only GNU ld keeps a section whenever its ends are named.
        let is_live = (flavour != Flavour::Gnu).then(|| live_sections(table, exports));
        for (file, taken) in table.objects.iter().enumerate() {
            let numbered = taken.object.code.sections.iter().enumerate();
            let present = numbered.filter(|&(number, _)| is_live.as_ref().is_none_or(|is_live| is_live[file][number]));
            sections.extend(present.map(|(_, section)| &**section.name));
        }
    }
    let intermediate = table.objects.iter().find(|taken| taken.object.code.intermediate.is_some());
    let is_dynamic =
        table.job.request.kind != OutputKind::Executable || !table.libraries.is_empty() || flavour == Flavour::Mold;
    let mut unknown = None;
    for (name, slot) in table.slots.iter_mut().filter(|(_, slot)| is_open(slot)) {
        let section = bounded_section(name.text);
        slot.is_assigned = supplied::by_linker(name.text, flavour) && (is_dynamic || name.text != b"_DYNAMIC")
            || section.is_some_and(|section| sections.contains(section))
            || intermediate.is_some() && name.text == supplied::FATBIN_LABEL;
        if let Some((section, taken)) =
            section.zip(intermediate).filter(|_| !slot.is_defined() && slot.is_required(flavour))
        {
            slot.is_assigned = true;
            let cause = InputCause::LtoSection(section.into());
            unknown = Some(Unknown::Input(InputError { location: taken.object.unit.location.clone(), cause }));
        }
    }
    unknown
}

//! Marks the symbols that the linker defines itself, such as `_end`, `_DYNAMIC` and `__start_SECTION`.

use hashbrown::HashSet;
use nvar_input::{Flavour, InputCause, Unknown, supplied};

use super::exports::Exports;
use super::gc_sections::{live_sections, start_stop_section};
use super::table::{GlobalSymbol, Referenced, SectionId, SymbolTable};
use crate::OutputKind;

/// Marks those symbols. Returns an `Unknown` if the section of a `__start_` or `__stop_` symbol may be in an LTO object,
/// whose sections cannot be seen.
pub(super) fn mark<'a>(table: &mut SymbolTable<'_, 'a>, exports: &Exports<'_, 'a>) -> Option<Unknown> {
    let flavour = table.job.flavour;
    // A shared library may export its own `_end`, but that does not resolve a reference from an object.
    let is_unresolved = |global: &GlobalSymbol| {
        !global.is_defined_in_output() && (global.by_object != Referenced::No || !global.is_defined())
    };
    let mut section_names = HashSet::new();
    if table.symbols.iter().any(|(name, global)| is_unresolved(global) && start_stop_section(name.text).is_some()) {
        // By default only GNU ld always keeps a section whose `__start_` or `__stop_` symbol is referenced.
        let live = (flavour != Flavour::Gnu || table.job.has_start_stop_gc()).then(|| live_sections(table, exports));
        for (object, linked) in table.objects_with_ids() {
            for (index, section) in linked.code().sections.iter().enumerate() {
                if live.as_ref().is_none_or(|live| live.contains(SectionId { object, index })) {
                    section_names.insert(&**section.name);
                }
            }
        }
    }
    let lto_object = table.objects.iter().find(|object| object.is_lto());
    let is_dynamic =
        table.job.request.kind != OutputKind::Executable || !table.libraries.is_empty() || flavour == Flavour::Mold;
    let mut unknown = None;
    for (name, global) in table.symbols.iter_mut().filter(|(_, global)| is_unresolved(global)) {
        let section = start_stop_section(name.text);
        global.is_linker_defined = supplied::by_linker(name.text, flavour) && (is_dynamic || name.text != b"_DYNAMIC")
            || section.is_some_and(|section| section_names.contains(section))
            || lto_object.is_some() && name.text == supplied::FATBIN_LABEL;
        if let Some((section, object)) = section.zip(lto_object)
            && !global.is_defined()
            && global.is_required(flavour)
        {
            global.is_linker_defined = true;
            unknown = Some(Unknown::Input(object.location().error(InputCause::LtoSection(section.into()))));
        }
    }
    unknown
}

//! What the shared libraries of a link leave undefined. Here the four linkers differ most.

use hashbrown::HashSet;
use nvar_formats::{SymbolSection, Visibility};
use nvar_input::{Flavour, InputCause, InputError, Symbol, Unknown};

use super::judge::{Judge, User};
use crate::host_link::liveness::bounded_section;
use crate::host_link::table::{Loaded, Need};
use crate::problem::HostLinkError;

impl Judge<'_, '_> {
    /// `offered` has the names of the libraries on the line.
    pub(super) fn check_libraries(&mut self, offered: &HashSet<&[u8]>, is_live: &[Vec<bool>]) {
        let (table, job) = (self.table, self.table.job);
        let is_complete = |loaded: &Loaded| loaded.offered.library.needed.iter().all(|name| offered.contains(&***name));
        if job.flavour == Flavour::Mold && !table.libraries.iter().all(is_complete) {
            return;
        }
        for (number, loaded) in table.libraries.iter().enumerate() {
            // Only GNU ld has seen what a library's own libraries define.
            let is_checked = match job.flavour {
                Flavour::Gnu | Flavour::Mold => true,
                Flavour::Gold => is_complete(loaded) && !job.is_in_default_directory(loaded.offered.library.path()),
                Flavour::Lld => is_complete(loaded),
            };
            for &position in loaded.needs.iter().filter(|_| is_checked) {
                self.check_need_of(number, position, is_live);
            }
        }
    }

    fn check_need_of(&mut self, library: usize, position: usize, is_live: &[Vec<bool>]) {
        let (table, job) = (self.table, self.table.job);
        let Some((&name, slot)) = table.slots.get_index(position) else { return };
        if slot.in_library.is_some() {
            return;
        }
        let is_examined = job.examines_libraries() && !job.request.only_warns_of_undefined;
        if let Some(definition) = slot.in_object {
            let is_checked = job.rules.checks_hidden
                && if job.flavour == Flavour::Gnu { job.request.kind.is_program() } else { is_examined };
            if is_checked && self.exports.is_local(name, slot) {
                let location = table.objects[definition.file].object.unit.location.clone();
                // Whether GNU ld has hidden it by the time that it collects garbage depends on the order of the inputs.
                let may_be_collected =
                    job.flavour == Flavour::Gnu && slot.visibility == Visibility::Hidden && definition.is_dead(is_live);
                if may_be_collected || definition.symbol.section == SymbolSection::NoInputSection {
                    let cause = InputCause::HiddenDefinitionMayBeDropped(Symbol::new(definition.symbol.name));
                    return self.verdict.problems.push(Unknown::Input(InputError { location, cause }).into());
                }
                let library = table.libraries[library].offered.library.path().to_owned();
                self.verdict.problems.push(
                    HostLinkError::HiddenFromLibrary { symbol: Symbol::new(name.text), location, library }.into(),
                );
            }
            return;
        }
        // Once an object mentions it, GNU ld and gold hold that object to account.
        let is_reported = match job.flavour {
            Flavour::Gnu => slot.by_object == Need::None && !slot.is_wanted || job.request.collects_garbage,
            // It remembers one user of each symbol.
            Flavour::Gold => {
                slot.by_object != Need::Strong
                    && slot.is_required(job.flavour)
                    && slot.first_library_user == Some(library)
            }
            Flavour::Lld => slot.is_required(job.flavour),
            Flavour::Mold => true,
        };
        // mold looks before it marks the ends of sections.
        let is_supplied = slot.is_assigned && !(job.flavour == Flavour::Mold && bounded_section(name.text).is_some());
        if is_examined && !is_supplied && (is_reported || self.verdict.undefined.contains_key(&position)) {
            self.verdict.undefined.entry(position).or_default().insert(User::Library(library));
        }
    }
}

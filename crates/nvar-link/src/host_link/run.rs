//! The course of one job: list, select, judge, look ahead.

use hashbrown::HashSet;

use super::exports::{Exports, Scripts};
use super::inputs::{self, Entry, flat};
use super::job::Job;
use super::outcome::HostLink;
use super::table::Table;
use super::verdict::{self, Verdict};
use super::{aftermath, needs, own_symbols, selection, stand_in};
use crate::gpu::has_hidden_module;
use crate::{Flavour, HostDoubt, HostFault, InputError, OutputKind};

impl Job<'_, '_> {
    /// A failure is certain only if it does not hang on what LTO makes of the code.
    pub(super) fn run(&self) -> HostLink {
        let link = self.run_once();
        match link.first_intermediate.clone().filter(|_| link.fails()) {
            Some(place) => {
                let cause = "the link fails unless LTO removes some of its code".to_owned();
                let fewest =
                    HostLink { doubts: Default::default(), ..Self { lto_keeps_all: false, ..*self }.run_once() };
                link.shared_with(&fewest, HostDoubt::Input(InputError { place, cause }))
            }
            None => link,
        }
    }

    fn run_once(&self) -> HostLink {
        let mut link = HostLink::default();
        let entries = inputs::list(self, &mut link);
        let scripts = Scripts::read(self).map_err(|obstacle| link.add(obstacle));
        let stops_early =
            self.flavour == Flavour::Gnu && link.faults.iter().any(|fault| matches!(fault, HostFault::NoIndex(_)));
        let goes_on = link.faults.iter().all(|fault| self.goes_on_after(fault)) && link.doubts.is_empty();
        let (Ok(scripts), true) = (scripts, goes_on) else { return link };

        let mut table = selection::select(self, &entries, &mut link);
        std::mem::take(&mut table.obstacles).into_iter().for_each(|obstacle| link.add(obstacle));
        link.doubts.extend(table.doubtful_wrap());
        if !link.doubts.is_empty() {
            return link;
        }
        let exports = Exports { job: self, scripts: &scripts, hides_mangled: false };
        link.doubts.extend(own_symbols::assign(&mut table, &exports));
        scripts.faults(&table, &entries).into_iter().for_each(|obstacle| link.add(obstacle));

        let offered = library_names(&entries);
        let mut verdict = verdict::judge(&table, &exports, &offered);
        if let Some(script) = &scripts.demangling
            && verdict.keep_shared_with(&verdict::judge(&table, &Exports { hides_mangled: true, ..exports }, &offered))
        {
            link.doubts.insert(HostDoubt::DemangledPatterns(script.clone()));
        }
        let Verdict { obstacles, undefined, imports } = verdict;
        obstacles.into_iter().for_each(|obstacle| link.add(obstacle));
        if stops_early {
            return link;
        }
        link.undefined = needs::describe(&table, &undefined);
        let offloading =
            table.objects.iter().map(|taken| &taken.object).filter(|object| object.code.has_gcc_offload_code);
        let offloading = Vec::from_iter(offloading.map(|object| object.unit.place.clone()));
        if !offloading.is_empty() && self.request.kind != OutputKind::Object {
            link.doubts.insert(HostDoubt::GccOffload(offloading));
        }
        if link.fails() {
            note_suspects(&table, &mut link);
        } else if self.request.kind != OutputKind::Object && self.stands_in {
            link.stand_in = stand_in::write(&table, &exports, &entries, &imports);
        } else if self.request.kind != OutputKind::Object {
            // What cannot be read there is no concern of this command.
            drop(aftermath::foresee(&table, &exports, &entries, &imports, &mut link));
        }
        link.passed_over = needs::passed_over(&table, &entries, link.undefined.iter().chain(&link.deferred));
        link
    }

    /// Only gold goes on without a file, and GNU ld has met duplicates by the time that it meets an archive without
    /// an index. Without a library, undefined symbols would be noise.
    fn goes_on_after(&self, fault: &HostFault) -> bool {
        match self.flavour {
            Flavour::Gold => !matches!(fault, HostFault::NoLibrary { .. }),
            Flavour::Gnu => matches!(fault, HostFault::NoIndex(_) | HostFault::SharedInStaticLink(_)),
            Flavour::Lld | Flavour::Mold => false,
        }
    }
}

fn library_names<'e>(entries: &'e [Entry]) -> HashSet<&'e [u8]> {
    let name = |entry: &'e Entry| if let Entry::Library(offered) = entry { Some(&offered.name[..]) } else { None };
    flat(entries).into_iter().filter_map(name).collect()
}

/// What may be behind a failure: intermediate code, and the libraries that are not on the line.
fn note_suspects(table: &Table, link: &mut HostLink) {
    let objects = table.objects.iter().map(|taken| &taken.object);
    let units = objects.filter(|object| object.code.intermediate.is_some()).map(|object| &object.unit);
    link.first_intermediate = units.clone().next().map(|unit| unit.place.clone());
    link.hidden_by_lto = units.filter(|unit| has_hidden_module(&unit.bytes)).map(|unit| unit.place.clone()).collect();
    let indirect = table.libraries.iter().filter(|loaded| loaded.is_indirect);
    link.indirect = indirect.map(|loaded| loaded.offered.library.path().to_owned()).collect();
}

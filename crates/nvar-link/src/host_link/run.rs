//! The course of one job: list, select, judge, look ahead.

use hashbrown::HashSet;
use nvar_gpu::has_hidden_module;
use nvar_input::{Flavour, InputCause, InputError, Unknown};

use super::exports::{Exports, Scripts};
use super::inputs::{self, Entry, flat};
use super::job::Job;
use super::outcome::HostLink;
use super::table::Table;
use super::verdict::{self, Verdict};
use super::{needs, own_symbols, post_link, selection, stub};
use crate::OutputKind;
use crate::problem::HostLinkError;

impl Job<'_, '_> {
    /// A failure is certain only if it does not hang on what LTO makes of the code.
    pub(super) fn run(&self) -> HostLink {
        let link = self.run_once();
        match link.first_intermediate.clone().filter(|_| link.fails()) {
            Some(location) => {
                let cause = InputCause::DependsOnLto;
                let fewest =
                    HostLink { unknowns: Default::default(), ..Self { lto_keeps_all: false, ..*self }.run_once() };
                link.shared_with(&fewest, Unknown::Input(InputError { location, cause }))
            }
            None => link,
        }
    }

    fn run_once(&self) -> HostLink {
        let mut link = HostLink::default();
        let entries = inputs::list(self, &mut link);
        let scripts = Scripts::read(self).map_err(|problem| link.add(problem));
        let stops_early =
            self.flavour == Flavour::Gnu && link.errors.iter().any(|error| matches!(error, HostLinkError::NoIndex(_)));
        let goes_on = link.errors.iter().all(|error| self.goes_on_after(error)) && link.unknowns.is_empty();
        let (Ok(scripts), true) = (scripts, goes_on) else { return link };

        let mut table = selection::select(self, &entries, &mut link);
        std::mem::take(&mut table.problems).into_iter().for_each(|problem| link.add(problem));
        link.unknowns.extend(table.doubtful_wrap());
        if !link.unknowns.is_empty() {
            return link;
        }
        let exports = Exports { job: self, scripts: &scripts, hides_mangled: false };
        link.unknowns.extend(own_symbols::assign(&mut table, &exports));
        scripts.errors(&table, &entries).into_iter().for_each(|problem| link.add(problem));

        let offered = library_names(&entries);
        let mut verdict = verdict::judge(&table, &exports, &offered);
        if let Some(script) = &scripts.demangling
            && verdict.keep_shared_with(&verdict::judge(&table, &Exports { hides_mangled: true, ..exports }, &offered))
        {
            link.unknowns.insert(Unknown::DemangledPatterns(script.clone()));
        }
        let Verdict { problems, undefined, imports } = verdict;
        problems.into_iter().for_each(|problem| link.add(problem));
        if stops_early {
            return link;
        }
        link.undefined = needs::describe(&table, &undefined);
        let offloading =
            table.objects.iter().map(|taken| &taken.object).filter(|object| object.code.has_gcc_offload_code);
        let offloading = Vec::from_iter(offloading.map(|object| object.unit.location.clone()));
        if !offloading.is_empty() && self.request.kind != OutputKind::Object {
            link.unknowns.insert(Unknown::GccOffload(offloading));
        }
        if link.fails() {
            note_suspects(&table, &mut link);
        } else if self.request.kind != OutputKind::Object && self.stands_in {
            link.stub = stub::write(&table, &exports, &entries, &imports);
        } else if self.request.kind != OutputKind::Object {
            // What cannot be read there is no concern of this command.
            drop(post_link::check_load_and_launch(&table, &exports, &entries, &imports, &mut link));
        }
        link.passed_over = needs::passed_over(&table, &entries, link.undefined.iter().chain(&link.deferred));
        link
    }

    /// Only gold goes on without a file, and GNU ld has met duplicates by the time that it meets an archive without
    /// an index. Without a library, undefined symbols would be noise.
    fn goes_on_after(&self, error: &HostLinkError) -> bool {
        match self.flavour {
            Flavour::Gold => !matches!(error, HostLinkError::NoLibrary { .. }),
            Flavour::Gnu => matches!(error, HostLinkError::NoIndex(_) | HostLinkError::SharedInStaticLink(_)),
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
    link.first_intermediate = units.clone().next().map(|unit| unit.location.clone());
    link.hidden_by_lto =
        units.filter(|unit| has_hidden_module(&unit.bytes)).map(|unit| unit.location.clone()).collect();
    let indirect = table.libraries.iter().filter(|loaded| loaded.is_indirect);
    link.indirect = indirect.map(|loaded| loaded.offered.library.path().to_owned()).collect();
}

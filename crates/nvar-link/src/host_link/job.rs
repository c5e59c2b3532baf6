//! One host link under the rules of one release: list, select, judge, look ahead.

use std::path::{Path, PathBuf};

use bstr::BString;
use hashbrown::HashSet;
use nvar_formats::Machine;

use super::exports::{Exports, Scripts};
use super::inputs::{self, Entry, flat};
use super::rules::Rules;
use super::store::Store;
use super::table::Table;
use super::verdict::{self, Verdict};
use super::{Flavour, HostDoubt, HostFault, HostLink, aftermath, needs, own_symbols, selection, stand_in};
use crate::command::Environment;
use crate::command::host::HostRequest;
use crate::modules::has_hidden_module;
use crate::{Hardware, InputError, OutputKind, System};

pub(super) struct Job<'j, 'a> {
    pub(super) request: &'j HostRequest,
    pub(super) flavour: Flavour,
    pub(super) rules: &'static Rules,
    pub(super) machine: Machine,
    /// Those of `-L`, then the linker's own.
    pub(super) folders: &'j [PathBuf],
    pub(super) has_stand_in: bool,
    /// Whether to stand in for the output, and not to look ahead to its load.
    pub(super) stands_in: bool,
    pub(super) hardware: Option<&'j Hardware>,
    /// Whether to take it that LTO keeps every reference of intermediate code, or as few as it may.
    pub(super) lto_keeps_all: bool,
    pub(super) store: &'j Store<'a>,
    pub(super) system: &'a dyn System,
    pub(super) environment: &'j Environment,
}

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

    pub(super) fn checks_objects(&self) -> bool {
        let request = self.request;
        request.checks_objects.unwrap_or(request.kind.is_program()) && !request.only_warns_of_undefined
    }

    /// Also where what it finds is only a warning.
    pub(super) fn examines_libraries(&self) -> bool {
        self.request.checks_libraries.unwrap_or(self.request.kind.is_program()) && self.rules.checks_libraries
    }

    /// The names that are needed before any input is read.
    pub(super) fn roots(&self) -> impl Iterator<Item = &[u8]> {
        let default = self.request.kind.is_program().then_some(&b"_start"[..]);
        let entry = self.request.entry.as_ref().map(|name| &name[..]).or(default);
        self.request.wanted.iter().map(|name| &name[..]).chain(entry)
    }

    pub(super) fn default_folders(&self) -> &[PathBuf] {
        &self.folders[self.request.folders.len()..]
    }

    pub(super) fn is_in_default_folder(&self, file: &Path) -> bool {
        self.default_folders().iter().any(|folder| file.starts_with(folder))
    }

    pub(super) fn variable(&self, name: &str) -> Option<BString> {
        self.environment.get(self.system, name)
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

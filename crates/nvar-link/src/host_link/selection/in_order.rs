//! GNU ld and gold: from left to right, and an archive serves only what is undefined at its place.

use std::collections::BTreeSet;
use std::ptr;

use bstr::{BStr, BString};
use hashbrown::{HashMap, HashSet};
use nvar_formats::{Binding, SymbolKind, SymbolSection, Visibility};
use nvar_input::{Flavour, InputCause, InputError, Unknown};

use crate::host_link::inputs::{Entry, Offered};
use crate::host_link::store::{Member, Members};
use crate::host_link::table::{Name, Need, Table};

const PLAIN_ROUNDS: usize = 3;

pub(super) fn select<'a>(table: &mut Table<'_, 'a>, entries: &[Entry<'a>]) {
    let mut pass = Pass {
        table,
        taken: HashSet::new(),
        loaded: HashSet::new(),
        needed_by_loaded: HashSet::new(),
        is_after_lto: false,
    };
    let mut last_file = 0;
    let mut second_start = None;
    for (position, entry) in entries.iter().enumerate() {
        let before = pass.table.objects.len();
        pass.visit(entry, true);
        if pass.table.objects[before..].iter().any(|taken| taken.object.code.intermediate.is_some()) {
            second_start.get_or_insert(if let Entry::Object(_) = entry { position } else { last_file });
        }
        if matches!(entry, Entry::Object(_) | Entry::Library(_)) {
            last_file = position;
        }
    }
    // GNU ld puts the code that LTO made behind the last file that precedes any intermediate code, and goes on from there.
    if let Some(position) = second_start.filter(|_| pass.table.job.flavour == Flavour::Gnu) {
        pass.is_after_lto = true;

        entries[position + 1..].iter().for_each(|entry| pass.visit(entry, false));
    }
}

struct Pass<'t, 'j, 'a> {
    table: &'t mut Table<'j, 'a>,
    /// An archive that is named twice is two archives.
    taken: HashSet<(*const Entry<'a>, usize)>,
    loaded: HashSet<BString>,
    needed_by_loaded: HashSet<&'a BStr>,
    is_after_lto: bool,
}

impl<'a> Pass<'_, '_, 'a> {
    fn visit(&mut self, entry: &Entry<'a>, is_first_visit: bool) {
        match entry {
            Entry::Object(object) if is_first_visit => self.table.add_object(object),
            Entry::Archive { members, is_whole: true } if is_first_visit => {
                members.list.iter().for_each(|member| self.table.add_member(member));
            }
            Entry::Archive { members, is_whole: false } => self.search(entry, members),
            Entry::Library(offered) => self.offer(offered),
            Entry::Group(entries) => self.visit_group(entries, is_first_visit),
            Entry::Object(_) | Entry::Archive { .. } => {}
        }
    }

    /// Goes round until nothing more is taken. After a few rounds, only to the files that have what is newly needed.
    fn visit_group(&mut self, entries: &[Entry<'a>], is_first_visit: bool) {
        let mut offers = HashMap::new();
        let mut is_due = vec![true; entries.len()];
        for round in 0.. {
            if round == PLAIN_ROUNDS {
                offers = offers_of(entries);
            }
            let at_start = self.counts();
            for (position, entry) in entries.iter().enumerate() {
                if !is_due[position] {
                    continue;
                }
                let before = self.counts();
                self.visit(entry, is_first_visit && round == 0);
                if round >= PLAIN_ROUNDS {
                    is_due[position] = matches!(entry, Entry::Group(_));
                    self.needs_since(before)
                        .filter_map(|name| offers.get(name))
                        .flatten()
                        .for_each(|&other| is_due[other] = true);
                }
            }
            if self.counts() == at_start {
                return;
            }
        }
    }

    fn counts(&self) -> (usize, usize) {
        (self.table.objects.len(), self.table.libraries.len())
    }

    fn needs_since(&self, (objects, libraries): (usize, usize)) -> impl Iterator<Item = &'a [u8]> {
        let of_objects = self.table.objects[objects..].iter().flat_map(|taken| taken.slots.iter().flatten());
        let of_libraries = self.table.libraries[libraries..].iter().flat_map(|loaded| &loaded.needs);
        let named = of_objects.chain(of_libraries).filter_map(|&position| self.table.slots.get_index(position));
        named.filter(|(_, slot)| !slot.is_defined() || slot.is_common()).map(|(name, _)| name.text)
    }

    /// Goes through the index until nothing more is taken. After a few rounds, only to the names that are newly needed.
    fn search(&mut self, entry: &Entry<'a>, members: &Members<'a>) {
        let index = members.index.as_deref().unwrap_or_default();
        for _ in 0..PLAIN_ROUNDS {
            let before = self.taken.len();
            index.iter().for_each(|&line| self.consider(entry, members, line));
            if self.taken.len() == before {
                return;
            }
        }
        let mut lines_of: HashMap<_, Vec<_>> = HashMap::new();
        for (line, &(spelling, _)) in index.iter().enumerate() {
            Name::all_in(spelling).take(1).for_each(|name| lines_of.entry(name.text).or_default().push(line));
        }
        let (mut due, mut location) = (BTreeSet::from_iter(0..index.len()), 0);
        while let Some(&line) = due.range(location..).next().or(due.first()) {
            due.remove(&line);
            location = line + 1;
            let before = self.counts();
            self.consider(entry, members, index[line]);
            due.extend(self.needs_since(before).filter_map(|name| lines_of.get(name)).flatten());
        }
    }

    fn consider(&mut self, entry: &Entry<'a>, members: &Members<'a>, (spelling, position): (&'a BStr, usize)) {
        let member = &members.list[position];
        if Name::all_in(spelling).any(|name| self.wants(name, member))
            && self.taken.insert((ptr::from_ref(entry), position))
        {
            self.take(member);
        }
    }

    /// Once LTO has run, GNU ld takes any machine code that an intermediate object has too, and nothing else of it.
    fn take(&mut self, member: &Member<'a>) {
        if self.is_after_lto && member.is_intermediate() {
            let error = InputError { location: member.location.clone(), cause: InputCause::ExtractedAfterLto };
            return self.table.problems.push(Unknown::Input(error).into());
        }
        self.table.add_member(member);
    }

    fn wants(&self, name: Name<'a>, member: &Member<'a>) -> bool {
        let Some(slot) = self.table.slots.get(&name) else { return false };
        match self.table.job.flavour {
            // It takes a member for the data that a common symbol stands for.
            Flavour::Gnu if slot.is_common() => member.object().is_some_and(|object| {
                object.code.symbols.iter().any(|symbol| {
                    let is_data = symbol.kind != SymbolKind::Function
                        && !matches!(symbol.section, SymbolSection::Undefined | SymbolSection::Common);
                    symbol.name == name.text && symbol.binding == Binding::Global && is_data
                })
            }),
            Flavour::Gnu if self.is_after_lto && self.table.lacks(name) => {
                let is_certain = slot.by_machine_code == Need::Strong || slot.by_library == Need::Strong;
                is_certain || self.table.job.lto_keeps_all
            }
            Flavour::Gold if slot.in_library.is_some() => false,
            _ => self.table.lacks(name),
        }
    }

    /// gold reads every library's symbols. GNU ld forgets one that `--as-needed` finds no use for at its place.
    fn offer(&mut self, offered: &Offered<'a>) {
        let may_drop = offered.as_needed && self.table.job.flavour == Flavour::Gnu;
        if self.loaded.contains(&offered.name) || may_drop && !self.has_use_for(offered) {
            return;
        }
        self.loaded.insert(offered.name.clone());
        self.needed_by_loaded.extend(&offered.library.needed);
        self.table.add_library(offered, false);
    }

    /// Another library's need counts only if no library so far would bring this one along.
    fn has_use_for(&self, offered: &Offered<'a>) -> bool {
        let comes_along = self.needed_by_loaded.contains(BStr::new(&offered.name));
        let definitions = offered.library.definitions();
        definitions.flat_map(|each| Name::all_of(each).map(move |name| (each, name))).any(|(each, name)| {
            let Some(slot) = self.table.slots.get(&name) else { return false };
            // Before LTO, intermediate code does not keep a library for a symbol that has a version.
            let counts_all = if self.is_after_lto { self.table.job.lto_keeps_all } else { each.version.is_none() };
            let by_object = if counts_all { slot.by_object } else { slot.by_machine_code };
            let is_open = !slot.is_defined() && slot.visibility == Visibility::Default;
            is_open && (by_object == Need::Strong || slot.by_library == Need::Strong && !comes_along)
        })
    }
}

/// The positions of the archives and libraries that define each name.
fn offers_of<'a>(entries: &[Entry<'a>]) -> HashMap<&'a [u8], Vec<usize>> {
    let mut offers: HashMap<_, Vec<_>> = HashMap::new();
    for (position, entry) in entries.iter().enumerate() {
        let offer = |text| offers.entry(text).or_default().push(position);
        match entry {
            Entry::Archive { members, .. } => {
                members
                    .index
                    .iter()
                    .flatten()
                    .filter_map(|&(name, _)| Name::all_in(name).next())
                    .map(|name| name.text)
                    .for_each(offer);
            }
            Entry::Library(offered) => {
                offered.library.definitions().map(|each| &**each.symbol.name).for_each(offer);
            }
            Entry::Object(_) | Entry::Group(_) => {}
        }
    }
    offers
}

//! What a linker objects to, once it has taken its inputs.

mod code;
mod intermediate;
mod libraries;

use hashbrown::HashSet;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::{Home, LinkSymbol, SymbolKind, Visibility};

use super::exports::Exports;
use super::liveness::live_sections;
use super::position::Reach;
use super::table::{Name, Slot, Table};
use super::{Flavour, HostFault, Obstacle, size};
use crate::{OutputKind, Symbol};

/// An object or a library, by its position in the table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum User {
    Object(usize),
    Library(usize),
    Command,
}

/// By slot.
pub(super) type Users = IndexMap<usize, IndexSet<User>>;

#[derive(Default)]
pub(super) struct Verdict {
    pub(super) obstacles: Vec<Obstacle>,
    pub(super) undefined: Users,
    /// What the output's code leaves to the loader.
    pub(super) imports: Users,
}

impl Verdict {
    /// Drops the objections that `other` does not share. Tells whether that leaves the outcome open.
    pub(super) fn keep_shared_with(&mut self, other: &Self) -> bool {
        let objects = |verdict: &Self| !verdict.obstacles.is_empty() || !verdict.undefined.is_empty();
        let either_objects = objects(self) || objects(other);
        let shared = HashSet::<_>::from_iter(&other.obstacles);
        self.obstacles.retain(|obstacle| shared.contains(obstacle));
        self.undefined.retain(|position, _| other.undefined.contains_key(position));
        either_objects && !objects(self)
    }
}

pub(super) fn judge<'a>(table: &Table<'_, 'a>, exports: &Exports<'_, 'a>, offered: &HashSet<&[u8]>) -> Verdict {
    let mut judge = Judge { table, exports, verdict: Verdict::default() };
    let request = table.job.request;
    let is_live = live_sections(table, exports);
    if request.kind != OutputKind::Object || table.job.flavour != Flavour::Mold {
        judge.check_duplicates(&is_live);
    }
    if request.kind == OutputKind::Object {
        return judge.verdict;
    }
    let reaches: Vec<_> = table.slots.iter().map(|(&name, slot)| Reach::of(name, slot, exports)).collect();
    for (file, is_live) in is_live.iter().enumerate() {
        judge.check_code(file, is_live, &reaches);
    }
    judge.check_intermediate_code();
    judge.check_mentions();
    judge.check_libraries(offered, &is_live);
    judge.verdict.obstacles.extend(size::check(table, &is_live));
    judge.verdict
}

struct Judge<'j, 'a> {
    table: &'j Table<'j, 'a>,
    exports: &'j Exports<'j, 'a>,
    verdict: Verdict,
}

impl Judge<'_, '_> {
    fn check_duplicates(&mut self, is_live: &[Vec<bool>]) {
        let table = self.table;
        for &(name, both @ [_, later]) in &table.duplicates {
            // mold lets LTO drop the loser, and looks for duplicates afterwards.
            let is_dropped = table.job.flavour == Flavour::Mold && later.symbol.home == Home::Unplaced;
            if !is_dropped && (!later.is_dead(is_live) || table.job.rules.checks_dead_duplicates) {
                let places = both.map(|definition| table.objects[definition.file].object.unit.place.clone());
                self.verdict.obstacles.push(HostFault::Duplicate { symbol: Symbol::new(name.text), places }.into());
            }
        }
    }

    fn note_use(&mut self, symbol: &LinkSymbol, position: usize, user: User) {
        let slot = &self.table.slots[position];
        let list = match self.is_undefined(symbol, slot) {
            // A program's calls to this one are rewritten.
            _ if self.table.job.request.kind.is_program() && symbol.name == "__tls_get_addr" => return,
            true => &mut self.verdict.undefined,
            false if !slot.is_own() && !symbol.is_weak() => &mut self.verdict.imports,
            false => return,
        };
        list.entry(position).or_default().insert(user);
    }

    /// Whether a reference from live code is an error. The loader cannot serve a hidden one.
    fn is_undefined(&self, symbol: &LinkSymbol, slot: &Slot) -> bool {
        let job = self.table.job;
        let is_required = if job.flavour == Flavour::Mold { !symbol.is_weak() } else { slot.is_required(job.flavour) };
        // mold takes a hidden one like any other in a program, and where it only warns.
        let is_lenient =
            job.flavour == Flavour::Mold && (job.request.kind.is_program() || job.request.only_warns_of_undefined);
        let is_forgotten = job.rules.forgets_visibility && slot.in_library.is_some();
        let is_checked = job.checks_objects() || slot.visibility != Visibility::Default && !is_lenient && !is_forgotten;
        !slot.is_defined() && is_required && is_checked && !self.may_be_copied(slot)
    }

    /// If gold gives a program its own copy of a library's variable, that serves a hidden reference too.
    fn may_be_copied(&self, slot: &Slot) -> bool {
        let job = self.table.job;
        let is_variable = slot.in_library.is_some_and(|definition| definition.symbol.kind == SymbolKind::Data);
        job.flavour == Flavour::Gold && job.request.kind.is_program() && is_variable && !slot.is_defined()
    }

    /// The errors for which no live code has to refer to the symbol.
    fn check_mentions(&mut self) {
        let table = self.table;
        for (file, taken) in table.objects.iter().enumerate() {
            for &position in taken.slots.iter().flatten().filter(|&&position| table.slots[position].is_only_indirect) {
                self.verdict.undefined.entry(position).or_default().insert(User::Object(file));
            }
        }
        for name in &table.job.request.required {
            if let Some((position, _, _)) =
                table.slots.get_full(&Name::plain(name)).filter(|(.., slot)| !slot.is_defined())
            {
                self.verdict.undefined.entry(position).or_default().insert(User::Command);
            }
        }
    }
}

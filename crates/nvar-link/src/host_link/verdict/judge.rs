//! The objections so far, and those that need no look at any code.

use hashbrown::HashSet;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::{ObjectSymbol, SymbolKind, SymbolSection, Visibility};
use nvar_input::{Flavour, Symbol};

use crate::host_link::exports::Exports;
use crate::host_link::table::{Name, Slot, Table};
use crate::problem::{HostLinkError, Problem};

/// An object or a library, by its position in the table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum User {
    Object(usize),
    Library(usize),
    Command,
}

/// By slot.
pub(crate) type Users = IndexMap<usize, IndexSet<User>>;

#[derive(Default)]
pub(crate) struct Verdict {
    pub(crate) problems: Vec<Problem>,
    pub(crate) undefined: Users,
    /// What the output's code leaves to the loader.
    pub(crate) imports: Users,
}

impl Verdict {
    /// Drops the objections that `other` does not share. Tells whether that leaves the outcome open.
    pub(crate) fn keep_shared_with(&mut self, other: &Self) -> bool {
        let objects = |verdict: &Self| !verdict.problems.is_empty() || !verdict.undefined.is_empty();
        let either_objects = objects(self) || objects(other);
        let shared = HashSet::<_>::from_iter(&other.problems);
        self.problems.retain(|problem| shared.contains(problem));
        self.undefined.retain(|position, _| other.undefined.contains_key(position));
        either_objects && !objects(self)
    }
}

pub(super) struct Judge<'j, 'a> {
    pub(super) table: &'j Table<'j, 'a>,
    pub(super) exports: &'j Exports<'j, 'a>,
    pub(super) verdict: Verdict,
}

impl Judge<'_, '_> {
    pub(super) fn check_duplicates(&mut self, is_live: &[Vec<bool>]) {
        let table = self.table;
        for &(name, both @ [_, later]) in &table.duplicates {
            // mold lets LTO drop the loser, and looks for duplicates afterwards.
            let is_dropped =
                table.job.flavour == Flavour::Mold && later.symbol.section == SymbolSection::NoInputSection;
            if !is_dropped && (!later.is_dead(is_live) || table.job.rules.checks_dead_duplicates) {
                let locations = both.map(|definition| table.objects[definition.file].object.unit.location.clone());
                self.verdict
                    .problems
                    .push(HostLinkError::Duplicate { symbol: Symbol::new(name.text), locations }.into());
            }
        }
    }

    pub(super) fn note_use(&mut self, symbol: &ObjectSymbol, position: usize, user: User) {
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
    pub(super) fn is_undefined(&self, symbol: &ObjectSymbol, slot: &Slot) -> bool {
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
    pub(super) fn may_be_copied(&self, slot: &Slot) -> bool {
        let job = self.table.job;
        let is_variable = slot.in_library.is_some_and(|definition| definition.symbol.kind == SymbolKind::Data);
        job.flavour == Flavour::Gold && job.request.kind.is_program() && is_variable && !slot.is_defined()
    }

    /// The errors for which no live code has to refer to the symbol.
    pub(super) fn check_mentions(&mut self) {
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

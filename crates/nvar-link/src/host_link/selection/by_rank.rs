//! mold: all files bid for every symbol at once, and what the given objects reach through the winners is taken.

use std::rc::Rc;

use hashbrown::{HashMap, HashSet};
use nvar_formats::{Binding, ObjectSymbol, SymbolSection};

use crate::host_link::inputs::{Entry, Offered, flat};
use crate::host_link::store::{Content, Member, Object};
use crate::host_link::table::{Name, Table};

enum File<'e, 'a> {
    Object(&'e Rc<Object<'a>>),
    Member(&'e Member<'a>),
    Library(&'e Offered<'a>),
}

/// The lowest wins, and then the first on the line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Strong,
    Weak,
    StrongOnOffer,
    WeakOnOffer,
    Common,
    CommonOnOffer,
}

pub(super) fn select<'a>(table: &mut Table<'_, 'a>, entries: &[Entry<'a>]) {
    let (files, mut is_taken): (Vec<_>, Vec<_>) = list(entries, table.job.rules.rereads_archives).into_iter().unzip();
    let winners = winners(&files, &is_taken);
    let follows_libraries = table.job.examines_libraries();
    let mut pending = Vec::from_iter((0..files.len()).filter(|&position| is_taken[position]));
    let mut take = |position: usize, pending: &mut Vec<usize>| {
        pending.extend((!std::mem::replace(&mut is_taken[position], true)).then_some(position));
    };
    for name in table.slots.iter().filter(|(_, slot)| !slot.is_assigned).map(|(name, _)| name) {
        winners.get(name).into_iter().for_each(|&(_, winner)| take(winner, &mut pending));
    }
    while let Some(position) = pending.pop() {
        let is_library = |position: usize| matches!(files[position], File::Library(_));
        for symbol in files[position].symbols().iter().filter(|symbol| symbol.binding != Binding::Local) {
            let name = if is_library(position) { Name::plain(symbol.name) } else { table.name_of(symbol) };
            let Some(&(rank, winner)) = winners.get(&name) else { continue };
            let is_reached = match symbol.section {
                SymbolSection::Undefined if is_library(position) && table.job.rules.checks_libraries => {
                    !symbol.is_weak() && (follows_libraries || !is_library(winner))
                }
                SymbolSection::Undefined if is_library(position) => !is_library(winner),
                // It chooses the members again after LTO.
                SymbolSection::Undefined if !table.job.lto_keeps_all && files[position].is_intermediate() => {
                    is_library(winner)
                }
                SymbolSection::Undefined => !symbol.is_weak() || table.job.rules.checks_libraries && is_library(winner),
                SymbolSection::Common => rank < Rank::Common,
                _ => false,
            };
            if is_reached {
                take(winner, &mut pending);
            }
        }
    }
    for (file, _) in files.iter().zip(is_taken).filter(|&(_, is_taken)| is_taken) {
        match file {
            File::Object(object) => table.add_object(object),
            File::Member(member) => table.add_member(member),
            File::Library(offered) => table.add_library(offered, false),
        }
    }
    // A library's definition outranks a common symbol.
    for slot in table.slots.values_mut().filter(|slot| slot.is_common() && slot.in_library.is_some()) {
        slot.in_object = None;
    }
}

/// Each with whether it is taken from the start.
fn list<'e, 'a>(entries: &'e [Entry<'a>], rereads_archives: bool) -> Vec<(File<'e, 'a>, bool)> {
    let mut files = Vec::new();
    let (mut archives, mut libraries) = (HashSet::new(), HashSet::new());
    for entry in flat(entries) {
        match entry {
            Entry::Object(object) => files.push((File::Object(object), true)),
            Entry::Library(offered) if libraries.insert(&offered.name) => {
                files.push((File::Library(offered), !offered.as_needed));
            }
            Entry::Archive { members, is_whole } if archives.insert(&members.path) || rereads_archives => {
                let objects = members.list.iter().filter(|member| !matches!(member.content(), Content::Empty));
                files.extend(objects.map(|member| (File::Member(member), *is_whole || member.object().is_none())));
            }
            _ => {}
        }
    }
    files
}

fn winners<'a>(files: &[File<'_, 'a>], is_taken: &[bool]) -> HashMap<Name<'a>, (Rank, usize)> {
    let mut winners = HashMap::new();
    for (position, file) in files.iter().enumerate() {
        let mut bid = |name, symbol: &ObjectSymbol, is_on_offer| {
            let rank = match (symbol.section == SymbolSection::Common, is_on_offer, symbol.is_weak()) {
                (true, true, _) => Rank::CommonOnOffer,
                (true, false, _) => Rank::Common,
                (_, true, true) => Rank::WeakOnOffer,
                (_, true, false) => Rank::StrongOnOffer,
                (_, false, true) => Rank::Weak,
                (_, false, false) => Rank::Strong,
            };
            let best = winners.entry(name).or_insert((rank, position));
            *best = (rank, position).min(*best);
        };
        if let File::Library(offered) = file {
            for each in offered.library.definitions() {
                Name::all_of(each).for_each(|name| bid(name, &each.symbol, true));
            }
            continue;
        }
        for symbol in file.symbols().iter().filter(|symbol| symbol.is_defined() && symbol.binding != Binding::Local) {
            Name::all_in(symbol.name).for_each(|name| bid(name, symbol, !is_taken[position]));
        }
    }
    winners
}

impl<'a> File<'_, 'a> {
    fn is_intermediate(&self) -> bool {
        match self {
            Self::Object(object) => object.code.intermediate.is_some(),
            Self::Member(member) => member.is_intermediate(),
            Self::Library(_) => false,
        }
    }

    fn symbols(&self) -> std::borrow::Cow<'_, [ObjectSymbol<'a>]> {
        match self {
            Self::Object(object) => object.code.symbols[..].into(),
            Self::Member(member) => member.object().map_or(&[][..], |object| &object.code.symbols).into(),
            Self::Library(offered) => offered.library.symbols.iter().map(|each| each.symbol).collect(),
        }
    }
}

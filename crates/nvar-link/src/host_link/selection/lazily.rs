//! lld: from left to right, but it remembers what each archive offers, and takes that once it is needed.

use std::ptr;

use hashbrown::{HashMap, HashSet};
use nvar_formats::Binding;

use crate::host_link::inputs::{Entry, flat};
use crate::host_link::store::{Content, Member};
use crate::host_link::table::{Name, Table};

pub(super) fn select<'a>(table: &mut Table<'_, 'a>, entries: &[Entry<'a>]) {
    let mut pass = Pass { table, on_offer: HashMap::new(), taken: HashSet::new() };
    let mut loaded = HashSet::new();
    for entry in flat(entries) {
        match entry {
            Entry::Object(object) => {
                pass.table.add_object(object);
                pass.follow(pass.needs_of_last());
            }
            Entry::Library(offered) if loaded.insert(&offered.name) => {
                pass.table.add_library(offered, false);
                let needs =
                    offered.library.symbols.iter().filter(|each| !each.symbol.is_defined() && !each.symbol.is_weak());
                pass.follow(needs.map(|each| pass.table.name_needed_by(each)).collect());
            }
            Entry::Archive { members, is_whole } => {
                for member in &members.list {
                    pass.offer(Offer { entry: ptr::from_ref(entry), member }, *is_whole);
                }
            }
            Entry::Library(_) | Entry::Group(_) => {}
        }
    }
}

#[derive(Clone, Copy)]
struct Offer<'e, 'a> {
    entry: *const Entry<'a>,
    member: &'e Member<'a>,
}

struct Pass<'t, 'e, 'j, 'a> {
    table: &'t mut Table<'j, 'a>,
    on_offer: HashMap<Name<'a>, Offer<'e, 'a>>,
    taken: HashSet<(*const Entry<'a>, *const Member<'a>)>,
}

impl<'e, 'a> Pass<'_, 'e, '_, 'a> {
    /// It reads each member's own symbols, and not the index.
    fn offer(&mut self, offer: Offer<'e, 'a>, is_whole: bool) {
        let object = offer.member.object();
        let definitions = object.iter().flat_map(|object| &object.code.symbols);
        let mut names = definitions.filter(|symbol| symbol.is_defined() && symbol.binding != Binding::Local);
        let is_wanted = is_whole
            || matches!(offer.member.content(), Content::Bad(_) | Content::Foreign)
            || names.any(|symbol| {
                let name = self.table.name_of(symbol);
                self.on_offer.entry(name).or_insert(offer);
                self.table.lacks(name)
            });
        if is_wanted {
            let needs = self.take(offer);
            self.follow(needs);
        }
    }

    /// Depth first, in the order of the symbols.
    fn follow(&mut self, needs: Vec<Name<'a>>) {
        let mut pending = Vec::from_iter(needs.into_iter().rev());
        while let Some(name) = pending.pop() {
            if let Some(&offer) = self.on_offer.get(&name).filter(|_| !self.table.slots[&name].is_defined()) {
                pending.extend(self.take(offer).into_iter().rev());
            }
        }
    }

    fn take(&mut self, offer: Offer<'e, 'a>) -> Vec<Name<'a>> {
        let before = self.table.objects.len();
        if self.taken.insert((offer.entry, ptr::from_ref(offer.member))) {
            self.table.add_member(offer.member);
        }
        if self.table.objects.len() > before { self.needs_of_last() } else { Vec::new() }
    }

    fn needs_of_last(&self) -> Vec<Name<'a>> {
        let symbols = self.table.objects.last().into_iter().flat_map(|taken| &taken.object.code.symbols);
        let needs = symbols.filter(|symbol| !symbol.is_defined() && symbol.binding == Binding::Global);
        needs.map(|symbol| self.table.name_of(symbol)).collect()
    }
}

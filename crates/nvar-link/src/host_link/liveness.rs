//! The sections that reach the output. A reference from any other is no error.

use bstr::{BStr, ByteSlice};
use hashbrown::HashMap;
use nvar_formats::{LinkSection, Linkable, SymbolSection};
use nvar_input::Flavour;

use super::exports::Exports;
use super::table::{Name, Table};

const UNWIND_TABLE: &str = ".eh_frame";
/// The start-up code finds these by their place.
const KEPT_BY_NAME: [&str; 7] = [".init", ".fini", ".ctors", ".dtors", ".jcr", ".preinit_array", ".note"];

/// By object, then by section. Only sections that are loaded count.
pub(super) fn live_sections(table: &Table, exports: &Exports) -> Vec<Vec<bool>> {
    let present = table.objects.iter().map(|taken| {
        let sections = taken.object.code.sections.iter().zip(&taken.is_discarded);
        sections.map(|(section, is_discarded)| section.is_loaded() && !section.is_excluded() && !is_discarded).collect()
    });
    let present: Vec<Vec<bool>> = present.collect();
    if !table.job.request.collects_garbage {
        return present;
    }
    let mut marker = Marker {
        table,
        is_live: present.iter().map(|sections| vec![false; sections.len()]).collect(),
        present,
        pending: Vec::new(),
        is_reached: vec![false; table.slots.len()],
        by_name: HashMap::new(),
    };
    marker.mark_roots(exports);
    let ties: Vec<_> = table.objects.iter().map(|taken| Ties::of(&taken.object.code, table.job.flavour)).collect();
    while let Some((file, section)) = marker.pending.pop() {
        let named = table.objects[file].object.code.relocations(section).map(|relocation| relocation.symbol);
        let for_unwinding = ties[file].symbols.get(&section).into_iter().flatten().copied();
        named.chain(for_unwinding).for_each(|symbol| marker.mark_symbol(file, symbol));
        ties[file].sections.get(&section).into_iter().flatten().for_each(|&other| marker.mark(file, other));
    }
    marker.is_live
}

/// What a section keeps besides the targets of its relocations.
#[derive(Default)]
struct Ties {
    sections: HashMap<usize, Vec<usize>>,
    symbols: HashMap<usize, Vec<usize>>,
}

impl Ties {
    fn of(code: &Linkable, flavour: Flavour) -> Self {
        let mut ties = Self::default();
        for (number, section) in code.sections.iter().enumerate() {
            section.follows.into_iter().for_each(|leader| ties.sections.entry(leader).or_default().push(number));
            if section.name == UNWIND_TABLE {
                for (function, symbol) in code.unwind_references(number).unwrap_or_default() {
                    ties.symbols.entry(function).or_default().push(symbol);
                }
            }
        }
        for group in code.groups.iter().filter(|_| matches!(flavour, Flavour::Gnu | Flavour::Lld)) {
            let members = Vec::from_iter(group.members.iter().filter(|&&member| code.sections[member].is_loaded()));
            for (&&member, &&next) in members.iter().zip(members.iter().cycle().skip(1)) {
                ties.sections.entry(member).or_default().push(next);
            }
        }
        ties
    }
}

struct Marker<'m, 'a> {
    table: &'m Table<'m, 'a>,
    present: Vec<Vec<bool>>,
    is_live: Vec<Vec<bool>>,
    pending: Vec<(usize, usize)>,
    is_reached: Vec<bool>,
    /// The sections that `__start_NAME` and `__stop_NAME` keep.
    by_name: HashMap<&'a [u8], Vec<(usize, usize)>>,
}

impl Marker<'_, '_> {
    fn mark_roots(&mut self, exports: &Exports) {
        let table = self.table;
        for (file, taken) in table.objects.iter().enumerate() {
            for (number, section) in taken.object.code.sections.iter().enumerate() {
                if is_root(section, table.job.flavour) {
                    self.mark(file, number);
                } else if is_identifier(section.name) && table.job.flavour != Flavour::Lld {
                    self.by_name.entry(section.name).or_default().push((file, number));
                }
            }
        }
        let roots = table.job.roots().chain([&b"_init"[..], b"_fini"]);
        let named = Vec::from_iter(roots.filter_map(|name| table.slots.get_index_of(&Name::plain(name))));
        let exported = table.slots.iter().enumerate().filter(|(_, (name, slot))| exports.is_exported(**name, slot));
        // Any of what intermediate code names may stay.
        let intermediate =
            table.objects.iter().filter(|taken| taken.object.code.intermediate.is_some() && table.job.lto_keeps_all);
        let mentioned = intermediate.flat_map(|taken| taken.slots.iter().flatten().copied());
        named.into_iter().chain(exported.map(|(slot, _)| slot)).chain(mentioned).for_each(|slot| self.mark_slot(slot));
    }

    fn mark_symbol(&mut self, file: usize, symbol: usize) {
        let taken = &self.table.objects[file];
        match (taken.slots[symbol], taken.object.code.symbols[symbol].section) {
            (Some(slot), _) => self.mark_slot(slot),
            (None, SymbolSection::Section(section)) => self.mark(file, section),
            (None, _) => {}
        }
    }

    fn mark_slot(&mut self, position: usize) {
        let Some((name, slot)) = self.table.slots.get_index(position) else { return };
        if std::mem::replace(&mut self.is_reached[position], true) {
            return;
        }
        match slot.in_object.map(|definition| (definition.file, definition.symbol.section)) {
            Some((file, SymbolSection::Section(section))) => self.mark(file, section),
            Some(_) => {}
            None => {
                let sections = bounded_section(name.text).and_then(|name| self.by_name.remove(name));
                sections.into_iter().flatten().for_each(|(file, section)| self.mark(file, section));
            }
        }
    }

    /// The unwinding table names every function, and keeps none.
    fn mark(&mut self, file: usize, section: usize) {
        let is_table = || self.table.objects[file].object.code.sections[section].name == UNWIND_TABLE;
        if self.present[file][section] && !self.is_live[file][section] && !is_table() {
            self.is_live[file][section] = true;
            self.pending.push((file, section));
        }
    }
}

fn is_root(section: &LinkSection, flavour: Flavour) -> bool {
    let name = section.name;
    section.is_retained()
        || KEPT_BY_NAME
            .iter()
            .any(|start| name.starts_with_str(start) && !name.starts_with_str(".init.") || name == start)
        || match flavour {
            Flavour::Gnu => false,
            Flavour::Gold => name.starts_with(b".gcc_except_table") || name.contains_str("personality"),
            Flavour::Lld => name.starts_with(b"__libc_"),
            Flavour::Mold => is_identifier(name),
        }
}

/// gold stops at such a note, as at the probes in libstdc++.a.
pub(super) fn note_on_dead_code<'a>(code: &Linkable<'a>, is_live: &[bool]) -> Option<&'a BStr> {
    let is_dead = |symbol: usize| matches!(code.symbols[symbol].section, SymbolSection::Section(section) if code.sections[section].is_code() && !is_live[section]);
    let mut notes = code.sections.iter().enumerate().filter(|(_, section)| section.name.starts_with(b".note"));
    notes
        .find(|&(number, _)| code.relocations(number).any(|relocation| is_dead(relocation.symbol)))
        .map(|(_, note)| note.name)
}

/// The section whose ends the linker marks with this symbol.
pub(super) fn bounded_section(symbol: &[u8]) -> Option<&[u8]> {
    symbol.strip_prefix(b"__start_").or(symbol.strip_prefix(b"__stop_")).filter(|name| is_identifier(name))
}

fn is_identifier(name: &[u8]) -> bool {
    name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

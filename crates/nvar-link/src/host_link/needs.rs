//! Turns the table's open slots into needs: who has them, and why an input on the line did not serve.

use bstr::BStr;
use hashbrown::HashMap;
use indexmap::IndexMap;
use nvar_formats::Visibility;
use nvar_input::{Flavour, Location, Reference, Symbol, UndefinedHostSymbol};

use super::inputs::{Entry, flat};
use super::outcome::{PassedOver, Reason};
use super::table::{Name, Slot, Table};
use super::verdict::{User, Users};
use crate::loader::functions_using;

pub(super) fn describe(table: &Table, open: &Users) -> Vec<UndefinedHostSymbol> {
    let mut references: IndexMap<usize, Vec<Reference>> = open.keys().map(|&position| (position, Vec::new())).collect();
    let mut by_object: IndexMap<usize, Vec<usize>> = IndexMap::new();
    for (&position, users) in open {
        for user in users {
            let location = match *user {
                User::Object(file) => {
                    by_object.entry(file).or_default().push(position);
                    continue;
                }
                User::Library(number) => table.libraries[number].offered.library.unit.location.clone(),
                User::Command => Location::command_line(),
            };
            let reference = Reference { location, from: None };
            if references[&position].last() != Some(&reference) {
                references[&position].push(reference);
            }
        }
    }
    for (file, positions) in by_object {
        let taken = &table.objects[file];
        let spellings: HashMap<usize, &BStr> = taken
            .slots
            .iter()
            .zip(&taken.object.code.symbols)
            .filter_map(|(slot, symbol)| Some(((*slot)?, symbol.name)))
            .collect();
        let by_spelling: IndexMap<&BStr, usize> =
            positions.iter().filter_map(|position| Some((*spellings.get(position)?, *position))).collect();
        // The object was read in full when it was taken.
        for (spelling, from) in
            functions_using(&taken.object.unit, &Vec::from_iter(by_spelling.keys().copied())).unwrap_or_default()
        {
            references[&by_spelling[spelling]].push(Reference { location: taken.object.unit.location.clone(), from });
        }
    }
    let need = |(position, referenced_by)| {
        let (name, _) = table.slots.get_index(position)?;
        let version = name.version.map(BStr::to_owned);
        Some(UndefinedHostSymbol { symbol: Symbol::new(name.text), version, versioned_by: None, referenced_by })
    };
    references.into_iter().filter_map(need).collect()
}

/// Of several inputs that have a symbol, the first counts.
pub(super) fn passed_over<'n>(
    table: &Table,
    entries: &[Entry],
    needs: impl Iterator<Item = &'n UndefinedHostSymbol>,
) -> HashMap<Symbol, PassedOver> {
    let slots: &IndexMap<Name, Slot> = &table.slots;
    let mut reasons = HashMap::new();
    let mut open = HashMap::new();
    for need in needs {
        let name = Name { text: need.symbol.as_bytes(), version: need.version.as_ref().map(BStr::new) };
        let slot = slots.get(&name);
        match slot.and_then(|slot| known_to_table(table, slot)) {
            Some(passed_over) => drop(reasons.insert(need.symbol.clone(), passed_over)),
            None => drop(open.insert(name, slot.is_some_and(|slot| slot.visibility != Visibility::Default))),
        }
    }
    let goes_in_order = matches!(table.job.flavour, Flavour::Gnu | Flavour::Gold);
    for entry in flat(entries) {
        let mut offers = Vec::new();
        match entry {
            _ if open.is_empty() => break,
            Entry::Library(offered) => {
                let names = offered.library.definitions().flat_map(Name::all_of);
                offers.extend(names.map(|name| (name, &offered.library.unit.location, Reason::Dropped)));
            }
            Entry::Archive { members, .. } if goes_in_order => {
                for &(name, position) in members.index.iter().flatten() {
                    offers.push((Name::plain(name), &members.list[position].location, Reason::TooEarly));
                }
                offers.extend(
                    members.definitions().map(|(name, location)| (Name::plain(name), location, Reason::NotInIndex)),
                );
            }
            _ => {}
        }
        for (name, location, reason) in offers {
            let Some(is_hidden) = open.remove(&name) else { continue };
            let reason = if is_hidden && reason == Reason::Dropped { Reason::HiddenReference } else { reason };
            reasons.insert(Symbol::new(name.text), PassedOver { location: location.clone(), reason });
        }
    }
    reasons
}

fn known_to_table(table: &Table, slot: &Slot) -> Option<PassedOver> {
    if let Some(own) = slot.in_object {
        return Some(PassedOver {
            location: table.objects[own.file].object.unit.location.clone(),
            reason: Reason::NotExported,
        });
    }
    let loaded = &table.libraries[slot.in_library?.file];
    let reason = match slot.visibility {
        Visibility::Default if loaded.is_indirect => Reason::Indirect,
        Visibility::Default => Reason::Dropped,
        _ => Reason::HiddenReference,
    };
    Some(PassedOver { location: loaded.offered.library.unit.location.clone(), reason })
}

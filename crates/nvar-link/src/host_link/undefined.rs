//! Describes the undefined symbols of a link: what references each one, and why a definition among the inputs did not
//! resolve it.

use bstr::BStr;
use hashbrown::HashMap;
use nvar_formats::{IndexMap, Visibility};
use nvar_input::{Flavour, Location, Reference, Symbol, UndefinedHostSymbol};

use super::errors::{References, Referrer};
use super::inputs::{LinkInput, flatten};
use super::outcome::{PassedOver, Reason};
use super::table::{GlobalSymbol, ObjectId, SymbolId, SymbolName, SymbolTable};
use crate::loader::functions_using;

/// Gives each symbol its name, and the files and functions that reference it.
pub(super) fn describe(table: &SymbolTable, undefined: &References) -> Vec<UndefinedHostSymbol> {
    let mut references: IndexMap<SymbolId, Vec<Reference>> = undefined.keys().map(|&id| (id, Vec::new())).collect();
    let mut by_object: IndexMap<ObjectId, Vec<SymbolId>> = IndexMap::default();
    for (&id, referrers) in undefined {
        for referrer in referrers {
            let location = match *referrer {
                Referrer::Object(object) => {
                    by_object.entry(object).or_default().push(id);
                    continue;
                }
                Referrer::Library(library) => table[library].file().unit.location.clone(),
                Referrer::CommandLine => Location::command_line(),
            };
            let reference = Reference { location, from: None };
            if references[&id].last() != Some(&reference) {
                references[&id].push(reference);
            }
        }
    }
    for (object, ids) in by_object {
        let object = &table[object];
        // The name in the object differs from the global one if it has a version, or if `--wrap` applies.
        let spellings: HashMap<SymbolId, &BStr> = object.globals().map(|(symbol, id)| (id, symbol.name)).collect();
        let ids: IndexMap<&BStr, SymbolId> = ids.iter().filter_map(|id| Some((*spellings.get(id)?, *id))).collect();
        // An error is not expected here, because the object was parsed when it was added to the link.
        let functions = functions_using(&object.file.unit, &Vec::from_iter(ids.keys().copied())).unwrap_or_default();
        for (spelling, from) in functions {
            references[&ids[spelling]].push(Reference { location: object.location().clone(), from });
        }
    }
    let describe_one = |(id, referenced_by)| {
        let name = table.name(id);
        let version = name.version.map(BStr::to_owned);
        UndefinedHostSymbol { symbol: Symbol::new(name.text), version, versioned_by: None, referenced_by }
    };
    references.into_iter().map(describe_one).collect()
}

/// Finds, for each undefined symbol, the first input that defines it, and why the linker did not use that definition.
pub(super) fn unused_definitions<'u>(
    table: &SymbolTable,
    inputs: &[LinkInput],
    undefined: impl Iterator<Item = &'u UndefinedHostSymbol>,
) -> HashMap<Symbol, PassedOver> {
    let symbols: &IndexMap<SymbolName, GlobalSymbol> = &table.symbols;
    let mut unused = HashMap::new();
    // This maps each symbol that is still to be explained to whether its reference is hidden.
    let mut remaining = HashMap::new();
    for each in undefined {
        let name = SymbolName { text: each.symbol.as_bytes(), version: each.version.as_ref().map(BStr::new) };
        let global = symbols.get(&name);
        if let Some(definition) = global.and_then(|global| definition_in_table(table, global)) {
            unused.insert(each.symbol.clone(), definition);
        } else {
            remaining.insert(name, global.is_some_and(|global| global.visibility != Visibility::Default));
        }
    }
    let depends_on_order = matches!(table.job.flavour, Flavour::Gnu | Flavour::Gold);
    for input in flatten(inputs) {
        if remaining.is_empty() {
            break;
        }
        let mut explain = |name, location: &Location, reason| {
            let Some(is_hidden) = remaining.remove(&name) else { return };
            let reason = if is_hidden && reason == Reason::Dropped { Reason::HiddenReference } else { reason };
            let SymbolName { text, .. } = name;
            unused.insert(Symbol::new(text), PassedOver { location: location.clone(), reason });
        };
        match input {
            LinkInput::Library(library) => {
                for name in library.file.definitions().flat_map(SymbolName::of_export) {
                    explain(name, &library.file.unit.location, Reason::Dropped);
                }
            }
            LinkInput::Archive { archive, .. } if depends_on_order => {
                for &(name, member) in archive.index.iter().flatten() {
                    explain(SymbolName::unversioned(name), &archive[member].location, Reason::TooEarly);
                }
                for (name, location) in archive.definitions() {
                    explain(SymbolName::unversioned(name), location, Reason::NotInIndex);
                }
            }
            _ => {}
        }
    }
    unused
}

/// Explains a definition that is in the symbol table and still does not resolve the reference.
fn definition_in_table(table: &SymbolTable, global: &GlobalSymbol) -> Option<PassedOver> {
    if let Some(definition) = global.in_object {
        return Some(PassedOver { location: table[definition.file].location().clone(), reason: Reason::NotExported });
    }
    let library = &table[global.in_library?.file];
    let reason = match global.visibility {
        Visibility::Default if library.is_indirect => Reason::Indirect,
        Visibility::Default => Reason::Dropped,
        _ => Reason::HiddenReference,
    };
    Some(PassedOver { location: library.file().unit.location.clone(), reason })
}

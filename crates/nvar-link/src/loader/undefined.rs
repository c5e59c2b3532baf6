//! Finds the host symbols that a set of objects and loaded binaries leaves undefined.

use bstr::{BStr, ByteSlice};
use hashbrown::{HashMap, HashSet};
use nvar_formats::{IndexMap, IndexSet, IndexSymbol, SymbolState};
use nvar_input::{AtLocation, InputError, Reference, Symbol, UndefinedHostSymbol, Unit, supplied, try_map_in_order};

use super::binding::Scope;

/// Returns the symbols that `objects` and the `loaded` binaries refer to, and that none of them defines. Unlike in a
/// link, every archive member counts as extracted, and order does not matter. `implicit` has the libraries that a
/// compiler driver would add to the link of the objects.
pub fn undefined_host_symbols(
    objects: &[&Unit],
    loaded: &Scope,
    implicit: &Scope,
) -> Result<Vec<UndefinedHostSymbol>, InputError> {
    let tables = try_map_in_order(objects, |object| object.linker_symbols())?;
    let is_defined = |symbol: &&IndexSymbol| symbol.state == SymbolState::Defined;
    let defined: HashSet<&[u8]> =
        tables.iter().flatten().filter(is_defined).map(|symbol| split_version(symbol.name).0).collect();

    let mut undefined = UndefinedSymbols::default();
    let mut is_resolved_by_name = HashMap::new();
    for (object, table) in objects.iter().zip(&tables) {
        let mut unresolved = Vec::new();
        for symbol in table.iter().filter(|symbol| symbol.state == SymbolState::Undefined) {
            let (name, version) = split_version(symbol.name);
            let is_resolved = match is_resolved_by_name.get(symbol.name) {
                Some(&known) => known,
                None => {
                    defined.contains(name)
                        || loaded.defines(name, version)?
                        || implicit.defines(name, version)?
                        || supplied::by_host_toolchain(name)
                }
            };
            is_resolved_by_name.insert(symbol.name, is_resolved);
            if !is_resolved {
                unresolved.push(symbol.name);
            }
        }
        for (spelling, from) in functions_using(object, &unresolved)? {
            let (name, version) = split_version(spelling);
            undefined.add(name, version, None, Reference { location: object.location.clone(), from });
        }
    }

    add_unbound(loaded, |name| defined.contains(name), &mut undefined)?;
    Ok(undefined.0.into_values().collect())
}

/// Returns the imports that the loader cannot bind, except those whose names `is_supplied` accepts.
pub(crate) fn unbound_symbols(
    loaded: &Scope,
    is_supplied: impl Fn(&[u8]) -> bool,
) -> Result<Vec<UndefinedHostSymbol>, InputError> {
    let mut undefined = UndefinedSymbols::default();
    add_unbound(loaded, is_supplied, &mut undefined)?;
    Ok(undefined.0.into_values().collect())
}

fn add_unbound<'a>(
    loaded: &Scope<'a>,
    is_supplied: impl Fn(&[u8]) -> bool,
    undefined: &mut UndefinedSymbols<'a>,
) -> Result<(), InputError> {
    for (user, (unit, dynamic)) in loaded.tables.iter_enumerated() {
        for import in dynamic.needed_imports().at(&unit.location)? {
            if !(is_supplied(import.name) || loaded.can_bind(&import, user)?) {
                let required = dynamic.needed_versions().iter().find(|each| Some(each.version) == import.version);
                let reference = Reference { location: unit.location.clone(), from: None };
                undefined.add(import.name, import.version, required.map(|each| each.library), reference);
            }
        }
    }
    Ok(())
}

/// The undefined symbols found so far, by name and version.
#[derive(Default)]
struct UndefinedSymbols<'a>(IndexMap<(&'a [u8], Option<&'a BStr>), UndefinedHostSymbol>);

impl<'a> UndefinedSymbols<'a> {
    fn add(&mut self, name: &'a [u8], version: Option<&'a BStr>, library: Option<&BStr>, reference: Reference) {
        let new = || UndefinedHostSymbol {
            symbol: Symbol::new(name),
            version: version.map(BStr::to_owned),
            versioned_by: library.map(BStr::to_owned),
            referenced_by: Vec::new(),
        };
        self.0.entry((name, version)).or_insert_with(new).referenced_by.push(reference);
    }
}

/// Splits a name from an object's symbol table into the name proper and the version: `name@V` or `name@@V`.
fn split_version(spelling: &BStr) -> (&[u8], Option<&BStr>) {
    match spelling.split_once_str("@") {
        Some((name, version)) => (name, Some(version.strip_prefix(b"@").unwrap_or(version).as_bstr())),
        None => (spelling, None),
    }
}

/// Pairs each of `names` with each function of the object that refers to it, or with `None` if no function does.
pub(crate) fn functions_using<'a>(
    object: &Unit,
    names: &[&'a BStr],
) -> Result<IndexSet<(&'a BStr, Option<Symbol>)>, InputError> {
    let mut functions: IndexMap<&BStr, Vec<Symbol>> = names.iter().map(|&name| (name, Vec::new())).collect();
    if !names.is_empty()
        && let Some(elf) = object.elf()?
    {
        let symbols = elf.symbols().at(&object.location)?;
        for reference in elf.references(&symbols).at(&object.location)? {
            if let Some(functions) = functions.get_mut(symbols[reference.to].name) {
                functions.extend(reference.from.map(|from| Symbol::new(symbols[from].name)));
            }
        }
    }
    let mut users = IndexSet::default();
    for (name, functions) in functions {
        if functions.is_empty() {
            users.insert((name, None));
        }
        users.extend(functions.into_iter().map(|function| (name, Some(function))));
    }
    Ok(users)
}

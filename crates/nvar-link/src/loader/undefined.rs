//! Finds the host symbols that a set of objects and loaded binaries leaves undefined.

use bstr::{BStr, ByteSlice};
use hashbrown::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use nvar_formats::{IndexSymbol, SymbolState};
use nvar_input::{AtLocation, InputError, Reference, Symbol, UndefinedHostSymbol, Unit, supplied, try_map_in_order};

use super::binding::Scope;

/// Every archive member counts, needed or not, and order plays no part.
/// `implicit` is what a compiler would add to the objects' link.
pub fn undefined_host_symbols(
    objects: &[&Unit],
    loaded: &Scope,
    implicit: &Scope,
) -> Result<Vec<UndefinedHostSymbol>, InputError> {
    let tables = try_map_in_order(objects, |object| object.linker_symbols())?;
    let is_defined = |symbol: &&IndexSymbol| symbol.state == SymbolState::Defined;
    let defined: HashSet<&[u8]> =
        tables.iter().flatten().filter(is_defined).map(|symbol| unversioned(symbol.name).0).collect();

    let mut needs = Needs::default();
    let mut verdicts = HashMap::new();
    for (object, table) in objects.iter().zip(&tables) {
        let mut open = Vec::new();
        for symbol in table.iter().filter(|symbol| symbol.state == SymbolState::Undefined) {
            let (name, version) = unversioned(symbol.name);
            let is_resolved = match verdicts.get(symbol.name) {
                Some(&known) => known,
                None => {
                    defined.contains(name)
                        || loaded.defines(name, version)?
                        || implicit.defines(name, version)?
                        || supplied::by_host_toolchain(name)
                }
            };
            verdicts.insert(symbol.name, is_resolved);
            open.extend((!is_resolved).then_some(symbol.name));
        }
        for (spelling, from) in functions_using(object, &open)? {
            let (name, version) = unversioned(spelling);
            needs.add(name, version, None, Reference { location: object.location.clone(), from });
        }
    }

    add_unbound(loaded, |name| defined.contains(name), &mut needs)?;
    Ok(needs.0.into_values().collect())
}

/// What the loader cannot bind, but for the names that `is_supplied`.
pub(crate) fn unbound_symbols(
    loaded: &Scope,
    is_supplied: impl Fn(&[u8]) -> bool,
) -> Result<Vec<UndefinedHostSymbol>, InputError> {
    let mut needs = Needs::default();
    add_unbound(loaded, is_supplied, &mut needs)?;
    Ok(needs.0.into_values().collect())
}

fn add_unbound<'a>(
    loaded: &Scope<'a>,
    is_supplied: impl Fn(&[u8]) -> bool,
    needs: &mut Needs<'a>,
) -> Result<(), InputError> {
    for (position, (unit, binary)) in loaded.tables.iter().enumerate() {
        for import in binary.needed_imports().at(&unit.location)? {
            if !(is_supplied(import.name) || loaded.binds(&import, position)?) {
                let library = binary
                    .needed_versions()
                    .iter()
                    .find(|need| Some(need.version) == import.version)
                    .map(|need| need.library);
                needs.add(
                    import.name,
                    import.version,
                    library,
                    Reference { location: unit.location.clone(), from: None },
                );
            }
        }
    }
    Ok(())
}

#[derive(Default)]
struct Needs<'a>(IndexMap<(&'a [u8], Option<&'a BStr>), UndefinedHostSymbol>);

impl<'a> Needs<'a> {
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

/// Objects spell a version into the name: `name@V` or `name@@V`.
fn unversioned(spelling: &BStr) -> (&[u8], Option<&BStr>) {
    match spelling.split_once_str("@") {
        Some((name, version)) => (name, Some(version.strip_prefix(b"@").unwrap_or(version).as_bstr())),
        None => (spelling, None),
    }
}

/// Each of `names` with each function that refers to it.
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
    let mut users = IndexSet::new();
    for (name, functions) in functions {
        if functions.is_empty() {
            users.insert((name, None));
        }
        users.extend(functions.into_iter().map(|function| (name, Some(function))));
    }
    Ok(users)
}

//! Finds the functions and variables that some kernels use. Symbols are matched across modules by name alone.

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_formats::IndexSet;
use nvar_formats::cuda::{DeviceCode, DeviceSymbol, DeviceSymbolKind, Linkage, MemorySpace};
use nvar_input::reached;

/// The edges of the graph that a walk follows.
#[derive(Clone, Copy)]
pub enum Edges {
    /// An edge leads from a function to each one that it calls directly.
    Calls,
    /// An edge leads from a symbol to each one that it refers to.
    Uses,
    /// An edge leads from a symbol to each one that refers to it.
    Users,
}

/// Returns the names in `start`, and all that are reachable from them.
pub fn reachable<'c>(
    modules: impl IntoIterator<Item = &'c DeviceCode>,
    start: impl Iterator<Item = &'c BString>,
    edges: Edges,
) -> IndexSet<&'c BString> {
    let mut successors: HashMap<&BString, Vec<&BString>> = HashMap::new();
    for code in modules {
        for symbol in code.symbols.iter() {
            let others = if let Edges::Calls = edges { &symbol.calls } else { &symbol.uses };
            for other in others.iter().map(|&other| &code.symbols[other].name) {
                let (from, to) = if let Edges::Users = edges { (other, &symbol.name) } else { (&symbol.name, other) };
                successors.entry(from).or_default().push(to);
            }
        }
    }
    reached(start, |name| successors.get(name).into_iter().flatten().copied())
}

pub fn kernel_names<'c>(modules: impl IntoIterator<Item = &'c DeviceCode>) -> impl Iterator<Item = &'c BString> {
    modules.into_iter().flat_map(kernels).map(|kernel| &kernel.name)
}

pub fn kernels(code: &DeviceCode) -> impl Iterator<Item = &DeviceSymbol> {
    code.symbols.iter().filter(|symbol| symbol.kind == DeviceSymbolKind::Kernel && symbol.is_defined())
}

pub fn defined_names(code: &DeviceCode) -> HashSet<&BString> {
    code.symbols.iter().filter(|symbol| symbol.is_defined()).map(|symbol| &symbol.name).collect()
}

/// Whether a symbol is a variable of the program that can hold a value. Headers define many empty objects, which take
/// one byte and hold nothing.
pub fn is_stateful_variable(symbol: &DeviceSymbol) -> bool {
    let is_own = symbol.linkage == Linkage::Exported && !symbol.is_weak;
    let is_shared_or_static = symbol.linkage == Linkage::Exported || symbol.name.starts_with(b"__nv_static_");
    symbol.storage().is_some_and(|storage| {
        storage.space != MemorySpace::Shared
            && (is_own || is_shared_or_static && storage.size > 1 && !symbol.name.starts_with(b"_ZT"))
    })
}

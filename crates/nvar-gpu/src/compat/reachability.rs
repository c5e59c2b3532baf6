//! Which kernels of some modules use which functions and variables. Modules are joined by names alone.

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use indexmap::IndexSet;
use nvar_formats::cuda::{DeviceCode, DeviceSymbol, DeviceSymbolKind, Linkage, MemorySpace};
use nvar_input::reached;

#[derive(Clone, Copy)]
pub enum Route {
    /// From a function to those that it calls by name.
    Calls,
    /// To all that it names.
    Uses,
    /// The other way.
    Users,
}

/// Gives the names to start from, and all that they lead to.
pub fn follow<'c>(
    modules: impl IntoIterator<Item = &'c DeviceCode>,
    start: impl Iterator<Item = &'c BString>,
    route: Route,
) -> IndexSet<&'c BString> {
    let mut steps: HashMap<&BString, Vec<&BString>> = HashMap::new();
    for code in modules {
        for symbol in code.symbols.iter() {
            let others = if let Route::Calls = route { &symbol.calls } else { &symbol.uses };
            for other in others.iter().map(|&other| &code.symbols[other].name) {
                let (from, to) = if let Route::Users = route { (other, &symbol.name) } else { (&symbol.name, other) };
                steps.entry(from).or_default().push(to);
            }
        }
    }
    reached(start, |name| steps.get(name).into_iter().flatten().copied())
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
pub fn is_state(symbol: &DeviceSymbol) -> bool {
    let is_own = symbol.linkage == Linkage::Exported && !symbol.is_weak;
    let is_shared_or_static = symbol.linkage == Linkage::Exported || symbol.name.starts_with(b"__nv_static_");
    symbol.storage().is_some_and(|storage| {
        storage.space != MemorySpace::Shared
            && (is_own || is_shared_or_static && storage.size > 1 && !symbol.name.starts_with(b"_ZT"))
    })
}

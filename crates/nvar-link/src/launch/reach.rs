//! Which kernels of some modules use which functions and variables. Modules are joined by names alone.

use bstr::BString;
use hashbrown::HashMap;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::DeviceCode;

use super::code::kernels;
use super::started::Started;
use crate::reached;

#[derive(Clone, Copy)]
pub(super) enum Route {
    /// From a function to those that it calls by name.
    Calls,
    /// To all that it names.
    Uses,
    /// The other way.
    Users,
}

/// Gives the names to start from, and all that they lead to.
pub(super) fn follow<'c>(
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

pub(super) fn kernel_names<'c>(modules: impl IntoIterator<Item = &'c DeviceCode>) -> impl Iterator<Item = &'c BString> {
    modules.into_iter().flat_map(kernels).map(|kernel| &kernel.name)
}

impl<'s> Started<'s, '_> {
    /// By module, for those that can be read.
    pub(super) fn samples(&self, modules: &[usize]) -> IndexMap<usize, &'s DeviceCode> {
        modules.iter().filter_map(|&module| Some((module, self.binaries.modules[module].sample()?))).collect()
    }

    /// By module.
    pub(super) fn kernels_reaching<'n>(
        &self,
        modules: &[usize],
        names: impl Iterator<Item = &'n BString>,
    ) -> IndexMap<usize, Vec<&'n BString>>
    where
        's: 'n,
    {
        let samples = self.samples(modules);
        let users = follow(samples.values().copied(), names, Route::Users);
        let own = |code| Vec::from_iter(kernel_names([code]).filter(|name| users.contains(name)));
        samples.into_iter().map(|(module, code)| (module, own(code))).filter(|(_, names)| !names.is_empty()).collect()
    }
}

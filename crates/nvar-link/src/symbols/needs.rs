//! A symbol that is left undefined, and who needs it.

use bstr::BString;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::GpuTarget;

use super::symbol::Symbol;
use crate::Place;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Reference {
    pub place: Place,
    /// The function or variable that makes it. Linked files do not tell.
    pub from: Option<Symbol>,
}

#[derive(Clone)]
pub struct HostNeed {
    pub symbol: Symbol,
    pub version: Option<BString>,
    /// The library that was to supply that version.
    pub versioned_by: Option<BString>,
    pub referenced_by: Vec<Reference>,
}

#[derive(Clone)]
pub struct DeviceNeed {
    pub symbol: Symbol,
    pub is_variable: bool,
    /// The targets for which no input defines it.
    pub targets: Vec<GpuTarget>,
    pub referenced_by: Vec<Reference>,
    /// The shortest way to it from a kernel, which comes first. Empty if no kernel reaches it.
    pub call_chain: Vec<Reference>,
}

impl DeviceNeed {
    /// Joins it with the need for the same symbol on other targets.
    pub(crate) fn add_to(self, needs: &mut IndexMap<Symbol, Self>) {
        let Some(earlier) = needs.get_mut(&self.symbol) else { return drop(needs.insert(self.symbol.clone(), self)) };
        earlier.targets.extend(self.targets);
        let references: IndexSet<_> = earlier.referenced_by.drain(..).chain(self.referenced_by).collect();
        earlier.referenced_by.extend(references);
        if earlier.call_chain.is_empty() {
            earlier.call_chain = self.call_chain;
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Kept {
    AddressTaken,
    Debug,
    HostListsIgnored,
    /// This input does not say which kernels its host code names.
    NoHostList(Place),
    NoKernelListed,
    /// Host code names it, or a variable or function that is marked as used does.
    Used,
    /// A function or variable that the code object would export needs it.
    Exported,
    /// A link with `-O0` keeps every variable, and every function whose address is taken.
    Unoptimised,
}

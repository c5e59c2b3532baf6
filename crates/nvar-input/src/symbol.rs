//! A symbol's name, and what that alone tells.

use std::borrow::Borrow;
use std::fmt;

use bstr::{BStr, BString};
use indexmap::{IndexMap, IndexSet};
use nvar_formats::GpuTarget;
use nvar_formats::cuda::ModuleSymbol;

use crate::{Location, supplied};

/// A symbol's name as it is spelled in the file.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Symbol(Box<[u8]>);

impl Symbol {
    pub fn new(name: &[u8]) -> Self {
        Self(name.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_module_symbol(&self) -> Option<ModuleSymbol> {
        ModuleSymbol::parse(&self.0)
    }

    /// Whether a HIP device link is what defines it.
    pub fn is_of_hip_device_link(&self) -> bool {
        nvar_formats::hip::is_device_link_symbol(&self.0)
    }

    /// Whether it ties device code to its device link, in CUDA or in HIP.
    pub fn is_of_registration(&self) -> bool {
        self.as_module_symbol().is_some() || self.is_of_hip_device_link()
    }

    /// Whether `libcudadevrt.a` has names like this.
    pub fn is_of_device_runtime(&self) -> bool {
        supplied::by_device_runtime(&self.0)
    }

    /// The GPU runtime that a name such as `cudaMalloc` belongs to, as `-l` takes it.
    pub fn runtime_library(&self) -> Option<&'static str> {
        supplied::runtime_library(&self.0)
    }
}

impl Borrow<[u8]> for Symbol {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        BStr::new(&self.0).fmt(f)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Reference {
    pub location: Location,
    /// The function or variable that makes it. Linked files do not tell.
    pub from: Option<Symbol>,
}

#[derive(Clone)]
pub struct UndefinedHostSymbol {
    pub symbol: Symbol,
    pub version: Option<BString>,
    /// The library that was to supply that version.
    pub versioned_by: Option<BString>,
    pub referenced_by: Vec<Reference>,
}

#[derive(Clone)]
pub struct UndefinedDeviceSymbol {
    pub symbol: Symbol,
    pub is_variable: bool,
    /// The targets for which no input defines it.
    pub targets: Vec<GpuTarget>,
    pub referenced_by: Vec<Reference>,
    /// The shortest way to it from a kernel, which comes first. Empty if no kernel reaches it.
    pub call_chain: Vec<Reference>,
}

impl UndefinedDeviceSymbol {
    /// Joins it with the need for the same symbol on other targets.
    pub fn add_to(self, needs: &mut IndexMap<Symbol, Self>) {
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
    NoHostList(Location),
    NoKernelListed,
    /// Host code names it, or a variable or function that is marked as used does.
    Used,
    /// A function or variable that the code object would export needs it.
    Exported,
    /// A link with `-O0` keeps every variable, and every function whose address is taken.
    Unoptimised,
}

//! Symbol names, and undefined symbols with the references to them.

use std::borrow::Borrow;
use std::fmt;

use bstr::{BStr, BString};
use nvar_formats::cuda::ModuleSymbol;
use nvar_formats::{GpuTarget, IndexMap, IndexSet};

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

    /// Whether this is a name that a HIP device link defines, such as `__hip_fatbin`.
    pub fn is_of_hip_device_link(&self) -> bool {
        nvar_formats::hip::is_device_link_symbol(&self.0)
    }

    /// Whether the symbol registers a module with its device link, in CUDA or in HIP.
    pub fn is_of_registration(&self) -> bool {
        self.as_module_symbol().is_some() || self.is_of_hip_device_link()
    }

    /// Whether this is a function of OpenMP's offload runtime that host code calls to run a region or to map data.
    pub fn is_of_openmp_offloading(&self) -> bool {
        self.0.starts_with(b"__tgt_") && !self.0.ends_with(b"register_lib")
    }

    /// Whether this is the kernel that clang makes of an OpenMP target region.
    pub fn is_target_region(&self) -> bool {
        self.as_bytes().starts_with(b"__omp_offloading_")
    }

    /// Whether the name has the form of those in OpenMP's device runtime.
    pub fn is_of_openmp_device_runtime(&self) -> bool {
        supplied::by_openmp_device_runtime(&self.0)
    }

    /// Whether the name has the form of those in `libcudadevrt.a`.
    pub fn is_of_device_runtime(&self) -> bool {
        supplied::by_device_runtime(&self.0)
    }

    /// Returns the `-l` name of the GPU runtime that defines a name such as `cudaMalloc`.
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

/// A reference to a symbol: the input that has it, and the function or variable that makes it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Reference {
    pub location: Location,
    /// The function or variable that makes the reference. Linked files do not record it.
    pub from: Option<Symbol>,
}

/// A symbol that a host link or a load leaves undefined.
#[derive(Clone)]
pub struct UndefinedHostSymbol {
    pub symbol: Symbol,
    pub version: Option<BString>,
    /// The library that `.gnu.version_r` names for that version.
    pub versioned_by: Option<BString>,
    pub referenced_by: Vec<Reference>,
}

/// A symbol that a device link leaves undefined.
#[derive(Clone)]
pub struct UndefinedDeviceSymbol {
    pub symbol: Symbol,
    pub is_variable: bool,
    /// The targets for which no input defines the symbol.
    pub targets: Vec<GpuTarget>,
    pub referenced_by: Vec<Reference>,
    /// The shortest call chain to the symbol, starting at a kernel. It is empty if no kernel reaches the symbol.
    pub call_chain: Vec<Reference>,
}

impl UndefinedDeviceSymbol {
    /// Adds this symbol to `all`, merging it with the entry for the same name on other targets.
    pub fn add_to(self, all: &mut IndexMap<Symbol, Self>) {
        let Some(earlier) = all.get_mut(&self.symbol) else {
            all.insert(self.symbol.clone(), self);
            return;
        };
        earlier.targets.extend(self.targets);
        let references: IndexSet<_> = earlier.referenced_by.drain(..).chain(self.referenced_by).collect();
        earlier.referenced_by.extend(references);
        if earlier.call_chain.is_empty() {
            earlier.call_chain = self.call_chain;
        }
    }
}

/// Why a device link kept the code that refers to an undefined symbol, though no launched kernel calls that code.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Kept {
    /// The function's address is taken, so an indirect call may reach it.
    AddressTaken,
    /// A debug link (`-G`) removes no code.
    Debug,
    /// The link ignores the lists of kernels that host code launches.
    HostListsIgnored,
    /// This input has no list of the kernels that its host code launches (`.nvHRKE`).
    NoHostList(Location),
    /// Those lists name no kernel at all, so nvlink removes none.
    NoKernelListed,
    /// Host code refers to the code, or something marked `__attribute__((used))` does.
    Used,
    /// A function or variable that the code object exports refers to the code.
    Exported,
    /// A link with `-O0` keeps every variable, and every function whose address is taken.
    Unoptimised,
}

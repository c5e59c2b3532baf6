//! Describes a device symbol for the tables and the JSON of `symbols` and `diff`.

use std::collections::BTreeMap;

use bstr::ByteSlice;
use nvar_formats::ListedSymbol;
use nvar_formats::cuda::{DeviceSymbolKind, Linkage, MemorySpace};
use nvar_input::{Symbol, demangle};
use serde::Serialize;

/// A device symbol as it is printed. Its field names are stable, since they are the JSON keys.
#[derive(Serialize)]
pub(crate) struct ShownSymbol {
    pub(crate) symbol: String,
    pub(crate) demangled: String,
    #[serde(rename = "type")]
    pub(crate) kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) space: Option<&'static str>,
    pub(crate) binding: &'static str,
    pub(crate) defined: bool,
    pub(crate) internal: bool,
    pub(crate) size: Option<u64>,
    #[serde(flatten)]
    resources: Option<ShownResources>,
}

/// The registers and memory that a kernel or function uses.
#[derive(Serialize)]
struct ShownResources {
    registers: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    scalar_registers: Option<u64>,
    stack: Option<u64>,
    frame: u64,
    shared: u64,
    local: u64,
    constant: u64,
    constant_banks: BTreeMap<u32, u64>,
}

impl ShownSymbol {
    pub(crate) fn new(symbol: &ListedSymbol) -> Self {
        Self::named(symbol, demangle(&Symbol::new(&symbol.name)))
    }

    pub(crate) fn named(symbol: &ListedSymbol, demangled: String) -> Self {
        let (kind, space) = match symbol.kind {
            DeviceSymbolKind::Kernel => ("kernel", None),
            DeviceSymbolKind::Function => ("function", None),
            DeviceSymbolKind::Variable(storage) => ("variable", Some(space(storage.space))),
        };
        let resources = symbol.resources.as_ref().map(|own| ShownResources {
            registers: own.registers,
            scalar_registers: own.scalar_registers,
            stack: own.stack,
            frame: own.frame,
            shared: own.shared,
            local: own.local,
            constant: own.constant(),
            constant_banks: own.constant_banks.iter().copied().collect(),
        });
        Self {
            symbol: symbol.name.to_str_lossy().into_owned(),
            demangled,
            kind,
            space,
            binding: match symbol.linkage {
                Linkage::Local => "local",
                _ if symbol.is_weak => "weak",
                _ => "global",
            },
            defined: symbol.is_defined(),
            internal: symbol.is_internal(),
            size: symbol.size,
            resources,
        }
    }

    pub(crate) fn name(&self, is_mangled: bool) -> &str {
        if is_mangled { &self.symbol } else { &self.demangled }
    }

    /// Returns the symbol's type, or a variable's memory space if that is not global memory.
    pub(crate) fn described_kind(&self) -> &'static str {
        self.space.filter(|space| !matches!(*space, "global" | "other")).unwrap_or(self.kind)
    }

    pub(crate) fn described_binding(&self) -> &'static str {
        if self.defined { self.binding } else { "undefined" }
    }

    /// Returns the symbol's size and resources, each with the name of its column.
    pub(crate) fn figures(&self) -> [(&'static str, Option<String>); 5] {
        let figure = |get: fn(&ShownResources) -> String| self.resources.as_ref().map(get);
        let registers = |own: &ShownResources| match own.scalar_registers {
            Some(scalar) => format!("{}v+{scalar}s", own.registers),
            None => own.registers.to_string(),
        };
        [
            ("size", self.size.map(|size| size.to_string())),
            ("registers", figure(registers)),
            ("stack", figure(|own| own.stack.map_or("?".to_owned(), |size| size.max(own.frame).to_string()))),
            ("shared", figure(|own| own.shared.to_string())),
            ("constant", figure(|own| own.constant.to_string())),
        ]
    }
}

fn space(space: MemorySpace) -> &'static str {
    match space {
        MemorySpace::Global => "global",
        MemorySpace::Managed => "managed",
        MemorySpace::Constant => "constant",
        MemorySpace::Shared => "shared",
        MemorySpace::Other => "other",
    }
}

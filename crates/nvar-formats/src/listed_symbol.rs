//! A device symbol as a listing shows it: with its sizes, and without its relations to others.

use bstr::BString;

use crate::cuda::{DeviceSymbol, DeviceSymbolKind, Linkage};

#[derive(Debug, Clone, PartialEq)]
pub struct ListedSymbol {
    pub name: BString,
    pub kind: DeviceSymbolKind,
    pub linkage: Linkage,
    pub is_weak: bool,
    /// Of a function's code, or of a variable. Bitcode does not tell.
    pub size: Option<u64>,
    /// The bytes of the decompressed image that are there for it alone.
    pub footprint: u64,
    /// Of a function in machine code.
    pub resources: Option<Resources>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Resources {
    /// Of each thread: on an AMD GPU, the vector registers.
    pub registers: u64,
    pub scalar_registers: Option<u64>,
    /// A kernel's, with its callees'. `None` if recursion leaves it open, and 0 until a link has added it up.
    pub stack: Option<u64>,
    /// The stack of this function alone.
    pub frame: u64,
    pub shared: u64,
    pub local: u64,
    /// The size of each bank that is the function's own. Bank 0 has a kernel's parameters.
    pub constant_banks: Vec<(u32, u64)>,
}

impl Resources {
    pub fn constant(&self) -> u64 {
        self.constant_banks.iter().fold(0, |sum, &(_, size)| sum.saturating_add(size))
    }
}

impl ListedSymbol {
    pub fn is_defined(&self) -> bool {
        self.linkage.is_definition()
    }

    /// Whether the compiler made it for its own ends, as it does for string literals and parameters.
    pub fn is_internal(&self) -> bool {
        is_internal(&self.name)
    }
}

pub(crate) fn is_internal(name: &[u8]) -> bool {
    const PREFIXES: [&str; 10] =
        ["$", ".", "__UDT", "__UFT", "__unnamed_", "__ocg_", "__nv_reservedSMEM", "__hip_cuid_", "__const.", "llvm."];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes())) || matches!(name, b"_param" | b"_SREG")
}

impl From<DeviceSymbol> for ListedSymbol {
    fn from(symbol: DeviceSymbol) -> Self {
        let size = symbol.storage().map(|storage| storage.size);
        let DeviceSymbol { name, mut kind, linkage, is_weak, .. } = symbol;
        // Each kind of image tells it another way, and it must not make two symbols differ.
        if let DeviceSymbolKind::Variable(storage) = &mut kind {
            storage.alignment = 1;
        }
        Self { name, kind, linkage, is_weak, size, footprint: 0, resources: None }
    }
}

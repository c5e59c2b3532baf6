//! Models a device symbol as a listing shows it: with its sizes, but without its references to other symbols.

use bstr::BString;

use crate::cuda::{DeviceSymbol, DeviceSymbolKind, Linkage};

/// A device symbol of any kind of image, with its sizes.
#[derive(Debug, Clone, PartialEq)]
pub struct ListedSymbol {
    pub name: BString,
    pub kind: DeviceSymbolKind,
    pub linkage: Linkage,
    pub is_weak: bool,
    /// The size of the function's code or of the variable. It is not known for bitcode.
    pub size: Option<u64>,
    /// The number of bytes in the decompressed image that exist only for this symbol.
    pub footprint: u64,
    /// The resource usage, if this is a function in machine code.
    pub resources: Option<Resources>,
}

/// The registers and the memory that a function uses.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Resources {
    /// The registers for each thread. On an AMD GPU, these are the vector registers.
    pub registers: u64,
    pub scalar_registers: Option<u64>,
    /// A kernel's stack size, including its callees. It is `None` if recursion makes it unbounded, and 0 before a
    /// device link has computed it.
    pub stack: Option<u64>,
    /// The size of this function's own stack frame.
    pub frame: u64,
    pub shared: u64,
    pub local: u64,
    /// The number and the size of each constant bank that belongs to the function. Bank 0 has a kernel's parameters.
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

    /// Whether the compiler generated this symbol, as it does for string literals and parameters.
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
        // Each kind of image records alignment differently, and that must not make two symbols compare unequal.
        if let DeviceSymbolKind::Variable(storage) = &mut kind {
            storage.alignment = 1;
        }
        Self { name, kind, linkage, is_weak, size, footprint: 0, resources: None }
    }
}

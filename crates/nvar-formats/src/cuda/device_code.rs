//! What device code defines and needs, in one form for cubins, PTX and bitcode.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use bstr::BString;
use hashbrown::DefaultHashBuilder;
use smallvec::SmallVec;

use super::{CudaVersion, Prototype};

/// Cheap to clone.
#[derive(Clone)]
pub struct DeviceCode {
    pub symbols: Arc<[DeviceSymbol]>,
    /// The toolkit that wrote a cubin, or the first that reads this version of PTX.
    pub toolkit: Option<CudaVersion>,
    /// The number of the virtual architecture that it was compiled for.
    pub virtual_number: u32,
    /// A cubin that was linked already, or compiled as a whole program.
    pub is_finished: bool,
}

/// Most are short, and a link that walks a million of them should not have to fetch each from elsewhere.
pub type Positions = SmallVec<[usize; 3]>;

/// Other symbols are given as positions in the same list.
#[derive(Debug, Clone)]
pub struct DeviceSymbol {
    pub name: BString,
    /// Taken once, while the name is in the cache. It holds for this process alone.
    pub name_hash: u64,
    pub kind: DeviceSymbolKind,
    pub linkage: Linkage,
    /// A template or an inline definition, of which a link may meet several.
    pub is_weak: bool,
    /// All that its body or initialiser names.
    pub uses: Positions,
    /// The functions that it calls by name.
    pub calls: Positions,
    /// The prototypes of the functions that it calls through pointers.
    pub indirect_calls: Vec<Prototype>,
    /// Somewhere in this module, in dead code too. A launch from the device counts.
    pub is_address_taken: bool,
    /// Debug information holds its address.
    pub is_in_debug_info: bool,
    pub prototype: Option<Prototype>,
    /// How many a function takes. PTX does not say.
    pub registers: Option<u32>,
    /// What a kernel's launch bounds or `-maxrregcount` allow.
    pub register_limit: Option<u32>,
}

impl DeviceSymbol {
    pub(crate) fn new(name: &[u8], kind: DeviceSymbolKind, linkage: Linkage, is_weak: bool) -> Self {
        static HASHER: LazyLock<DefaultHashBuilder> = LazyLock::new(DefaultHashBuilder::default);
        Self {
            name: name.into(),
            name_hash: HASHER.hash_one(name),
            kind,
            linkage,
            is_weak,
            uses: Positions::new(),
            calls: Positions::new(),
            indirect_calls: Vec::new(),
            is_address_taken: false,
            is_in_debug_info: false,
            prototype: None,
            registers: None,
            register_limit: None,
        }
    }

    pub fn is_defined(&self) -> bool {
        self.linkage.is_definition()
    }

    pub fn storage(&self) -> Option<Storage> {
        match self.kind {
            DeviceSymbolKind::Variable(storage) => Some(storage),
            DeviceSymbolKind::Kernel | DeviceSymbolKind::Function => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum DeviceSymbolKind {
    Kernel,
    Function,
    Variable(Storage),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Storage {
    pub space: MemorySpace,
    /// 0 for `extern T a[]`.
    pub size: u64,
    /// No less than it needs.
    pub alignment: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum MemorySpace {
    Global,
    Managed,
    Constant,
    Shared,
    /// A kernel's parameters, and other banks that the compiler fills.
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Linkage {
    /// Defined for other modules too.
    Exported,
    Local,
    Undefined,
    /// In need of no definition, as `extern __shared__ T a[]` is.
    BoundAtLaunch,
}

impl Linkage {
    pub(crate) fn is_definition(self) -> bool {
        matches!(self, Self::Exported | Self::Local)
    }
}

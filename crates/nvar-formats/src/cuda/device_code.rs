//! Models the symbols that device code defines and refers to, in one form for cubins, PTX and LLVM bitcode.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use bstr::{BString, ByteSlice};
use hashbrown::DefaultHashBuilder;
use smallvec::SmallVec;

use super::CudaVersion;

/// The symbols and the origin of one image. Cloning is cheap, since the symbols are shared.
#[derive(Clone)]
pub struct DeviceCode {
    pub symbols: Arc<[DeviceSymbol]>,
    /// The toolkit that wrote a cubin, or the oldest toolkit that reads this version of PTX.
    pub toolkit: Option<CudaVersion>,
    /// The number of the virtual architecture (`compute_NN`) that the code was compiled for.
    pub virtual_number: u32,
    /// Whether this is a cubin that is already device-linked, or was compiled without `-dc`.
    pub is_finished: bool,
}

/// A list of indices into the same symbol table. Most lists are short and are stored inline, which avoids a cache miss
/// for each of the million symbols that a link may visit.
pub type Positions = SmallVec<[usize; 3]>;

/// A kernel, device function or device variable. It refers to other symbols by their index in the same table.
#[derive(Debug, Clone)]
pub struct DeviceSymbol {
    pub name: BString,
    /// The hash of `name`, computed once while the name is in the CPU cache. It is valid only within this process.
    pub name_hash: u64,
    pub kind: DeviceSymbolKind,
    pub linkage: Linkage,
    /// Whether this is a template instance or an inline definition, of which a link may see several copies.
    pub is_weak: bool,
    /// The symbols that the body or the initialiser refers to.
    pub uses: Positions,
    /// The functions that this one calls directly.
    pub calls: Positions,
    /// The prototypes of the calls that this function makes through pointers.
    pub indirect_calls: Vec<Prototype>,
    /// Whether any code in this module, live or dead, takes the address. A device-side launch counts.
    pub is_address_taken: bool,
    /// Whether debug information has a relocation against this symbol.
    pub is_in_debug_info: bool,
    pub prototype: Option<Prototype>,
    /// The number of registers that the function uses. PTX does not record it.
    pub registers: Option<u32>,
    /// The register limit that a kernel's launch bounds or `-maxrregcount` impose.
    pub register_limit: Option<u32>,
}

impl DeviceSymbol {
    pub fn new(name: &[u8], kind: DeviceSymbolKind, linkage: Linkage, is_weak: bool) -> Self {
        Self {
            name: name.into(),
            name_hash: Self::hash_of(name),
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

    /// Returns the `name_hash` of a symbol with this name.
    pub fn hash_of(name: &[u8]) -> u64 {
        static HASHER: LazyLock<DefaultHashBuilder> = LazyLock::new(DefaultHashBuilder::default);
        HASHER.hash_one(name)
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

/// What kind of entity a device symbol is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum DeviceSymbolKind {
    Kernel,
    Function,
    Variable(Storage),
}

/// The memory space, size and alignment of a device variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Storage {
    pub space: MemorySpace,
    /// The size in bytes, which is 0 for `extern T a[]`.
    pub size: u64,
    /// An alignment that is at least what the variable requires.
    pub alignment: u64,
}

/// Where a device variable lives: `__device__`, `__managed__`, `__constant__` or `__shared__` memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum MemorySpace {
    Global,
    Managed,
    Constant,
    Shared,
    /// A kernel's parameters, or another bank that the compiler fills.
    Other,
}

/// Whether a device symbol is defined, and which modules can see it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Linkage {
    /// The symbol is defined, and other modules can refer to it.
    Exported,
    Local,
    Undefined,
    /// The symbol needs no definition, like `extern __shared__ T a[]`.
    BoundAtLaunch,
}

impl Linkage {
    pub(crate) fn is_definition(self) -> bool {
        matches!(self, Self::Exported | Self::Local)
    }
}

/// A function's prototype as a cubin stores it: `#`, the result, then the parameters.
///
/// Each type is a letter, followed by a count if it is an array. `v` is void; `b`, `h`, `i` and `l` are 1, 2, 4 and 8
/// bytes; `f` and `d` are PTX's floating-point types. nvcc passes a `float` as `i`, and a struct of 24 bytes as `b24`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Prototype(SmallVec<[u8; 16]>);

impl Prototype {
    /// Parses a prototype. A system call lists its registers after a `|`; they are dropped, since PTX does not have
    /// them.
    pub(super) fn new(text: &[u8]) -> Self {
        Self(SmallVec::from_slice(text.split(|&byte| byte == b'|').next().unwrap_or(text)))
    }
}

impl fmt::Debug for Prototype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Prototype").field(&self.0.as_bstr()).finish()
    }
}

/// Formats a prototype as `4 bytes (8 bytes, 24 bytes)`.
impl fmt::Display for Prototype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut types =
            self.0.strip_prefix(b"#").unwrap_or_default().chunk_by(|_, next| next.is_ascii_digit()).map(|text| {
                let count = text[1..].to_str_lossy().parse().unwrap_or(1u64);
                match text[0] {
                    b'v' => "void".to_owned(),
                    b'f' => "f32".to_owned(),
                    b'd' => "f64".to_owned(),
                    b'h' => format!("{} bytes", count.saturating_mul(2)),
                    b'i' => format!("{} bytes", count.saturating_mul(4)),
                    b'l' => format!("{} bytes", count.saturating_mul(8)),
                    _ => format!("{count} bytes"),
                }
            });
        write!(f, "{} ({})", types.next().unwrap_or_default(), Vec::from_iter(types).join(", "))
    }
}

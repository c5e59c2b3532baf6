//! Reads the records of an LLVM module's functions, variables and aliases. Each record starts with the offset and the
//! length of its name in the string table.
//!
//! | record | further fields |
//! |---|---|
//! | function | type, convention, is declaration, linkage, attributes, alignment, section, visibility, gc, unnamed |
//! | variable | type, flags, initialiser + 1, linkage, alignment, section, visibility, thread-local, unnamed, set outside |
//! | alias | type, address space, target, linkage, visibility |

use bstr::{BString, ByteSlice};

use super::Body;
use super::stream::Block;
use super::types::Attributes;
use crate::bytes::View;
use crate::cuda::{DeviceSymbol, DeviceSymbolKind, Linkage, MemorySpace, Storage};
use crate::{Result, Visibility};

pub(super) const VARIABLE: u64 = 7;
pub(super) const FUNCTION: u64 = 8;
pub(super) const ALIAS: u64 = 14;

/// A function, variable or alias of an LLVM module. It refers to other globals by their index in the same module.
pub struct Global {
    pub name: BString,
    pub kind: GlobalKind,
    pub strength: Strength,
    /// Whether a linker sees a definition. An `available_externally` body, which exists only to be inlined, is none.
    pub is_defined: bool,
    pub has_inline_copy: bool,
    pub visibility: Visibility,
    /// Whether the global is listed in `llvm.used` or `llvm.compiler.used`, or is a constructor.
    pub is_kept: bool,
    /// Whether the global is `linkonce_odr` with an insignificant address, so that a link need not export it.
    pub may_be_omitted: bool,
    /// Whether the function is `willreturn`. On a declaration, that means `__attribute__((const))` or `pure`.
    pub will_return: bool,
    /// Whether the function is `optnone`, as it is when compiled with `-O0`.
    pub is_unoptimised: bool,
    /// The globals that the body or the initialiser refers to.
    pub uses: Vec<usize>,
    /// Whether an instruction of this module uses the global other than as a callee.
    pub is_address_taken: bool,
    /// Whether the body has an instruction that nvar does not know, so that it may refer to any global.
    pub is_unread: bool,
    /// The instructions, if the module was read by `Bitcode::with_bodies`.
    pub body: Option<Body>,
    /// A hash of the encoded body. It can be compared only with one from a module that has the same `Bitcode::digest`.
    pub digest: u64,
}

/// What kind of entity a global is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GlobalKind {
    Kernel,
    Function,
    /// A variable. `is_fixed` means that it is constant and that the host cannot change it either.
    Variable {
        space: MemorySpace,
        is_fixed: bool,
    },
    Alias,
}

/// A global's LLVM linkage, reduced to what symbol resolution needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strength {
    Strong,
    /// A definition that another may override, or a reference that may stay unresolved.
    Weak,
    Local,
    /// A global that no symbol table lists: private data, an intrinsic, or one of LLVM's own lists.
    Unlisted,
}

impl Global {
    pub(super) fn read(code: u64, record: &Block, names: View, attributes: &Attributes) -> Result<Self> {
        const INTERNAL: u64 = 3;
        const PRIVATE: u64 = 9;
        const AVAILABLE_EXTERNALLY: u64 = 12;
        const LINKONCE_ODR: u64 = 19;
        let name = names.slice(record.field(0), record.field(1))?.bytes();
        let field = |position: usize| record.field(position + 2);
        let (kind, has_contents, visibility, unnamed_address) = match code {
            FUNCTION => {
                // These are the calling conventions of PTX, SPIR and AMDGPU kernels.
                let kind = if matches!(field(1), 71 | 76 | 91) { GlobalKind::Kernel } else { GlobalKind::Function };
                (kind, field(2) == 0, field(7), field(9))
            }
            VARIABLE => {
                let space = match field(1) >> 2 {
                    3 => MemorySpace::Shared,
                    4 => MemorySpace::Constant,
                    _ => MemorySpace::Global,
                };
                let is_fixed = field(1) & 1 == 1 && field(9) == 0;
                (GlobalKind::Variable { space, is_fixed }, field(2) != 0, field(6), field(8))
            }
            _ => (GlobalKind::Alias, true, field(4), 0),
        };
        let linkage = field(3);
        let strength = match linkage {
            _ if name.starts_with_str("llvm.") || linkage == PRIVATE => Strength::Unlisted,
            _ if name.is_empty() || linkage == INTERNAL => Strength::Local,
            0 | AVAILABLE_EXTERNALLY => Strength::Strong,
            _ => Strength::Weak,
        };
        let can_change = matches!(kind, GlobalKind::Variable { is_fixed: false, .. });
        let traits = attributes.of_function(if code == FUNCTION { field(4) } else { 0 });
        Ok(Self {
            // A leading `\x01` marks a name that was given with `asm("...")`.
            name: name.strip_prefix(b"\x01").unwrap_or(name).into(),
            kind,
            strength,
            is_defined: has_contents && linkage != AVAILABLE_EXTERNALLY,
            has_inline_copy: has_contents && linkage == AVAILABLE_EXTERNALLY,
            visibility: Visibility::of_bitcode(visibility),
            is_kept: false,
            may_be_omitted: linkage == LINKONCE_ODR && (unnamed_address == 1 || unnamed_address == 2 && !can_change),
            will_return: traits.will_return,
            is_unoptimised: traits.is_unoptimised,
            uses: Vec::new(),
            is_address_taken: false,
            is_unread: false,
            body: None,
            digest: 0,
        })
    }

    /// Whether other modules can refer to this global.
    pub fn is_shared(&self) -> bool {
        matches!(self.strength, Strength::Strong | Strength::Weak)
    }

    /// Whether this is an undefined symbol that fails the link if live code refers to it and nothing defines it.
    pub fn is_required(&self) -> bool {
        let is_bound_at_launch = matches!(self.kind, GlobalKind::Variable { space: MemorySpace::Shared, .. });
        !self.is_defined && self.strength == Strength::Strong && !is_bound_at_launch
    }

    /// Converts the kind to that of a device symbol. The size of a variable is not read, and is given as 0.
    pub fn device_kind(&self) -> DeviceSymbolKind {
        match self.kind {
            GlobalKind::Kernel => DeviceSymbolKind::Kernel,
            GlobalKind::Function | GlobalKind::Alias => DeviceSymbolKind::Function,
            GlobalKind::Variable { space, .. } => DeviceSymbolKind::Variable(Storage { space, size: 0, alignment: 1 }),
        }
    }
}

impl From<Global> for DeviceSymbol {
    fn from(global: Global) -> Self {
        let linkage = if global.is_defined {
            if global.is_shared() { Linkage::Exported } else { Linkage::Local }
        } else if global.is_required() {
            Linkage::Undefined
        } else {
            Linkage::BoundAtLaunch
        };
        let symbol = Self::new(&global.name, global.device_kind(), linkage, global.strength == Strength::Weak);
        // An entry in a list such as `llvm.used` does not count as a use.
        Self {
            uses: if global.name.starts_with_str("llvm.") { Default::default() } else { global.uses.into() },
            ..symbol
        }
    }
}

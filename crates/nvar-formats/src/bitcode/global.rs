//! A module's functions, variables and aliases. Each record starts with the offset and the length of a name.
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

/// Other globals are given as positions in the same module.
pub struct Global {
    pub name: BString,
    pub kind: GlobalKind,
    pub strength: Strength,
    /// For a linker, to which a body that is only there to be inlined is no definition.
    pub is_defined: bool,
    pub has_inline_copy: bool,
    pub visibility: Visibility,
    /// Listed in `llvm.used` or `llvm.compiler.used`, or as a constructor.
    pub is_kept: bool,
    /// Every user has a copy and none compares addresses, so no link need export it.
    pub may_be_omitted: bool,
    /// Of a declaration, this means `__attribute__((const))` or `pure`.
    pub will_return: bool,
    /// Compiled with `-O0`.
    pub is_unoptimised: bool,
    /// All that its body or initialiser names.
    pub uses: Vec<usize>,
    /// By an instruction of this module, other than to call it.
    pub is_address_taken: bool,
    /// Its body has an instruction that nvar does not know, and may name anything.
    pub is_unread: bool,
    /// If bodies were asked for.
    pub body: Option<Body>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GlobalKind {
    Kernel,
    Function,
    /// `is_fixed` if not even the host can change it.
    Variable {
        space: MemorySpace,
        is_fixed: bool,
    },
    Alias,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strength {
    Strong,
    /// A definition that yields to another, or a reference that may stay open.
    Weak,
    Local,
    /// In no table of symbols: private data, intrinsics and LLVM's own lists.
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
                // The conventions of PTX, SPIR and AMDGPU kernels.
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
            // That byte marks a name from `asm("...")`.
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
        })
    }

    /// Whether other modules can name it.
    pub fn is_shared(&self) -> bool {
        matches!(self.strength, Strength::Strong | Strength::Weak)
    }

    /// A reference that fails a link if live code makes it and nothing defines it.
    pub fn is_required(&self) -> bool {
        let is_bound_at_launch = matches!(self.kind, GlobalKind::Variable { space: MemorySpace::Shared, .. });
        !self.is_defined && self.strength == Strength::Strong && !is_bound_at_launch
    }

    /// Sizes are not read, and so are 0.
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
        let linkage = match global.is_defined {
            true if global.is_shared() => Linkage::Exported,
            true => Linkage::Local,
            false if global.is_required() => Linkage::Undefined,
            false => Linkage::BoundAtLaunch,
        };
        let symbol = Self::new(&global.name, global.device_kind(), linkage, global.strength == Strength::Weak);
        // LLVM's lists of what to keep are no users.
        Self {
            uses: if global.name.starts_with_str("llvm.") { Default::default() } else { global.uses.into() },
            ..symbol
        }
    }
}

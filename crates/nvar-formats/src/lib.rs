//! Reads the binary formats of host code and GPU code.
//!
//! The host formats are in `host`, `archive` and `elf`. The GPU formats are in `cuda` and `hip`, and `inventory`
//! presents both in one form. `bitcode` is used by both sides.
//!
//! Each reader borrows its input, checks every offset and decodes on request. None opens a file or knows a rule of
//! linking. The crate is internal to nvar, and no item in it is a stable interface.
#![doc(hidden)]

mod addressing;
mod allowance;
pub mod archive;
pub mod bitcode;
mod bytes;
mod compression;
pub mod cuda;
pub mod elf;
mod error;
mod file_kind;
mod gcc_lto;
mod gpu_code;
mod gpu_target;
pub mod hip;
mod host_object;
pub mod inventory;
mod linkable;
mod linker_symbol;
mod listed_symbol;
mod loader_cache;
mod machine;
pub mod magic;
mod placed_symbol;
pub mod script;

pub use addressing::Addressing;
pub use compression::{Compression, Decoded, check_total_size};
pub use error::{Error, Result};
pub use file_kind::FileKind;
pub use gpu_code::GpuCode;
pub use gpu_target::{GpuTarget, Platform};
pub use host_object::{host_machine, linker_symbols};
pub use linkable::{LinkSection, Linkable, Relocation};
pub use linker_symbol::{Intermediate, LinkerSymbol, SymbolState, Visibility};
pub use listed_symbol::{ListedSymbol, Resources};
pub use loader_cache::LoaderCache;
pub use machine::Machine;
pub use placed_symbol::{Binding, Home, LinkSymbol, SymbolKind};

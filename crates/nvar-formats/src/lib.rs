//! Reads the binary formats of host code and GPU code.
//!
//! The host formats are in `host`, `archive` and `elf`. The GPU formats are in `cuda` and `hip`, and `inventory`
//! presents both in one form. `bitcode` is used by both sides.
//!
//! Each reader borrows its input, checks every offset and decodes on request. None opens a file or knows a rule of
//! linking. The crate is internal to nvar, and no item in it is a stable interface.
#![doc(hidden)]

pub mod archive;
pub mod bitcode;
mod budget;
mod bytes;
mod collections;
mod compression;
pub mod cuda;
pub mod elf;
mod error;
mod file_kind;
pub mod gcc_offload;
mod gpu;
pub mod hip;
mod host;
pub mod inventory;
mod listed_symbol;
pub mod magic;

pub use collections::{IndexMap, IndexSet};
pub use compression::{Compression, Decoded, check_total_size};
pub use error::{Error, Result};
pub use file_kind::FileKind;
pub use gpu::{GpuCode, GpuTarget, OffloadKind, Platform};
pub use host::{
    Addressing, Binding, IndexSymbol, LinkSection, Linkable, LoaderCache, LtoKind, Machine, ObjectSymbol, Relocation,
    SymbolKind, SymbolSection, SymbolState, Visibility, host_machine, linker_symbols, script,
};
pub use listed_symbol::{ListedSymbol, Resources};

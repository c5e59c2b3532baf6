//! Reads the inputs of a host linker and of the dynamic loader: objects, their symbols, linker scripts and
//! `ld.so.cache`. The ELF and archive formats under them are in `elf` and `archive`.

mod linkable;
mod loader_cache;
mod machine;
mod objects;
pub mod script;
mod symbol;

pub use linkable::{Addressing, LinkSection, Linkable, Relocation};
pub use loader_cache::LoaderCache;
pub use machine::Machine;
pub(crate) use objects::{gcc_lto_symbols, has_gcc_lto, is_lto};
pub use objects::{host_machine, linker_symbols};
pub use symbol::{Binding, IndexSymbol, LtoKind, ObjectSymbol, SymbolKind, SymbolSection, SymbolState, Visibility};

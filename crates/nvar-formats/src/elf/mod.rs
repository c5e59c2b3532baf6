//! Little-endian ELF64, the container of host code and of cubins.

mod addresses;
mod dynamic;
mod hash;
mod references;
mod sections;
mod symbols;
mod versions;

pub use dynamic::{Dynamic, Export, Import, LibrarySymbol};
pub use hash::NameHash;
pub(crate) use references::relocations;

pub use sections::{Elf, Section};
pub(crate) use sections::{allowance, check_section_table, file_header, section_data};
pub use symbols::Symbol;
pub use versions::VersionNeed;

//! Reads little-endian ELF64, which is the format of host objects, cubins and AMDGPU code objects.

mod addresses;
mod dynamic;
mod dynamic_tables;
mod file;
mod null_launches;
mod references;
mod registered_kernels;

pub use dynamic::{Dynamic, Export, Import, LibrarySymbol};
pub use dynamic_tables::{NameHash, VersionNeed};
pub use file::{Elf, Section, Symbol};
pub(crate) use file::{budget, check_section_table, file_header, section_data};
pub use null_launches::NullLaunch;
pub(crate) use references::relocations;

/// If an object lacks this section, GNU ld and gold give their output an executable stack.
pub const STACK_NOTE: &str = ".note.GNU-stack";

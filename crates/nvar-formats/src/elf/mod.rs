//! Reads little-endian ELF64, which is the format of host objects, cubins and AMDGPU code objects.

mod addresses;
mod dynamic;
mod hash;
mod null_launches;
mod references;
mod registered_kernels;
mod sections;
mod symbols;
mod versions;

pub use dynamic::{Dynamic, Export, Import, LibrarySymbol};
pub use hash::NameHash;
pub use null_launches::NullLaunch;
pub(crate) use references::relocations;

pub use sections::{Elf, Section};
pub(crate) use sections::{allowance, check_section_table, file_header, section_data};
pub use symbols::Symbol;
pub use versions::VersionNeed;

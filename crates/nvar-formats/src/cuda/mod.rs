//! Reads CUDA's formats. A host ELF file has sections of fatbins, a fatbin has images, and each image is a cubin, PTX
//! or LTO code.

mod contents;
pub(crate) mod cubin;
mod device_code;
pub mod fatbin;
mod host_symbols;
pub(crate) mod module;
mod module_id;
pub(crate) mod ptx;
mod target;

pub use contents::{Contents, EmbeddedLink, EmbeddedModule, Layout, has_code_without_sections, has_modules};
pub use cubin::{Bodies, Body};
pub use device_code::{
    DeviceCode, DeviceSymbol, DeviceSymbolKind, Linkage, MemorySpace, Positions, Prototype, Storage,
};
pub use host_symbols::definitions_on_host;
pub(crate) use module::is_device_link;
pub use module::{
    HostReferences, has_finished_code, has_wrappers, host_references, host_strings, linked_ids_section,
    linked_module_ids, module_ids, registers,
};
pub use module_id::{ModuleId, ModuleSymbol};
pub use target::{CudaVersion, Suffix, Target};

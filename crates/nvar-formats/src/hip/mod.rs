//! Reads the containers in which clang stores device code. They hold HIP code and, with the new offload driver, CUDA
//! and OpenMP code too.

pub mod bundle;
pub(crate) mod code_object;
mod host;
mod offload_entries;
mod offload_image;
pub mod offloading;
mod target_id;

pub use bundle::{Bundle, BundleEntry, StoredBundle};
pub use code_object::CodeObject;
pub(crate) use code_object::{clang_version, listed_symbols};
pub use host::{
    BUNDLE_SECTION_PREFIX, OFFLOADING_SECTION, finished_bundles, has_device_sections, has_host_code,
    has_offloading_in_bitcode, is_compilation_id, is_device_link_symbol, is_kpacked,
};
pub(crate) use host::{FINISHED_CODE_SECTION, WRAPPERS_SECTION, has_finished_code};
pub use offload_entries::{EntryLayout, is_offload_entries, offload_entry_kernels, offload_entry_kinds};
pub(crate) use offload_image::offloaded_code;
pub use offload_image::{OffloadFormat, OffloadImage};
pub use target_id::TargetId;

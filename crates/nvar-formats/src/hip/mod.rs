//! Reads the containers in which clang stores device code. They hold HIP code and, with the new offload driver, CUDA
//! code too.

pub mod bundle;
pub(crate) mod code_object;
mod host;
mod listing;
pub mod offloading;
mod piece;
mod target_id;

pub use bundle::{Bundle, BundleEntry, StoredBundle};
pub use code_object::CodeObject;
pub use host::{
    BUNDLE_SECTION_PREFIX, OFFLOADING_SECTION, finished_bundles, has_device_sections, has_host_code, hides_offloading,
    is_compilation_id, is_device_link_symbol, is_kpacked,
};
pub(crate) use host::{FINISHED_CODE_SECTION, WRAPPERS_SECTION, has_finished_code, has_offload_entries};
pub(crate) use listing::{clang_version, listed_symbols};
pub(crate) use piece::offloaded_platform;
pub use piece::{Container, Piece};
pub use target_id::TargetId;

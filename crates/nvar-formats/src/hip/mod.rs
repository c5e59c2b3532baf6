//! The containers in which clang keeps device code: HIP's, and with the new driver CUDA's too.

pub(crate) mod bundle;
mod offloading;

pub use bundle::{Bundle, BundleEntry};

use crate::elf::Elf;
use crate::{Platform, Result};

/// The old driver gives each target of an `-fgpu-rdc` object a section: this, then an entry id.
pub const BUNDLE_SECTION_PREFIX: &str = "__CLANG_OFFLOAD_BUNDLE__";
/// The new driver's one section for relocatable code.
pub const OFFLOADING_SECTION: &str = ".llvm.offloading";
const FINISHED_CODE_SECTION: &str = ".hip_fatbin";

/// Whether a HIP device link is what defines this host symbol.
pub fn is_device_link_symbol(name: &[u8]) -> bool {
    name.starts_with(b"__hip_fatbin") || name.starts_with(b"__hip_gpubin_handle")
}

/// Whose relocatable code an object holds in either driver's sections.
pub(crate) fn offloaded_platform(elf: &Elf) -> Result<Option<Platform>> {
    if elf.sections().iter().any(|section| section.name.starts_with(BUNDLE_SECTION_PREFIX.as_bytes())) {
        return Ok(Some(Platform::Hip));
    }
    let triples = offloading::triples(elf.section_data(OFFLOADING_SECTION).unwrap_or_default())?;
    Ok(triples.first().map(|triple| if triple.starts_with(b"nvptx") { Platform::Cuda } else { Platform::Hip }))
}

pub(crate) fn has_finished_code(elf: &Elf) -> Result<bool> {
    match elf.section_data(FINISHED_CODE_SECTION) {
        Some(section) if bundle::starts_with_bundle(section) => Ok(!Bundle::parse(section)?.entries()?.is_empty()),
        section => Ok(section.is_some()),
    }
}

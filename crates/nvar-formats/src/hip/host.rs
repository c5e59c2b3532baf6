//! Recognises the sections and symbols with which clang embeds device code in a host file.

use bstr::ByteSlice;

use super::bundle::{self, StoredBundle};
use super::offload_entry_kinds;
use crate::elf::Elf;
use crate::{FileKind, Result};

/// The old offload driver gives each target of an `-fgpu-rdc` object a section, named with this prefix and an entry id.
pub const BUNDLE_SECTION_PREFIX: &str = "__CLANG_OFFLOAD_BUNDLE__";
/// The new offload driver keeps all relocatable device code in this section.
pub const OFFLOADING_SECTION: &str = ".llvm.offloading";
pub(crate) const FINISHED_CODE_SECTION: &str = ".hip_fatbin";
/// This section has a 24-byte wrapper for each bundle. A wrapper starts with a magic, which ROCm's kpack changes.
pub(crate) const WRAPPERS_SECTION: &str = ".hipFatBinSegment";
const KPACK_SECTION: &str = ".rocm_kpack_ref";

/// Whether this host symbol is one that a HIP device link defines.
pub fn is_device_link_symbol(name: &[u8]) -> bool {
    name.starts_with(b"__hip_fatbin") || name.starts_with(b"__hip_gpubin_handle")
}

/// Whether this is the `__hip_cuid_*` variable, which clang defines once in each compilation.
pub fn is_compilation_id(name: &[u8]) -> bool {
    name.starts_with(b"__hip_cuid_")
}

/// Whether `object` is host bitcode from `-flto` with a `.llvm.offloading` section embedded in it.
pub fn has_offloading_in_bitcode(object: &[u8]) -> bool {
    FileKind::of(object) == FileKind::Bitcode && object.contains_str(OFFLOADING_SECTION)
}

/// Whether the file has host code that depends on device code being registered.
pub fn has_host_code(elf: &Elf) -> bool {
    elf.section_data(WRAPPERS_SECTION).is_some_and(|wrappers| !wrappers.is_empty())
        || !offload_entry_kinds(elf).is_empty()
}

/// Whether ROCm's kpack has moved the file's code objects into a separate archive.
pub fn is_kpacked(elf: &Elf) -> bool {
    let mut wrappers = elf.section_data(WRAPPERS_SECTION).unwrap_or_default().chunks(24);
    elf.section_data(KPACK_SECTION).is_some() || wrappers.any(|wrapper| wrapper.starts_with(b"HIPK"))
}

/// Returns the bundles of `.hip_fatbin`: one for each object compiled without `-fgpu-rdc`, and one for each device
/// link.
pub fn finished_bundles<'data>(elf: &Elf<'data>) -> Result<Vec<StoredBundle<'data>>> {
    StoredBundle::all_in(elf.section_data(FINISHED_CODE_SECTION).unwrap_or_default())
}

/// Whether a linked file has a section in which clang's offloading link leaves device code.
pub fn has_device_sections(elf: &Elf) -> bool {
    let sections = [FINISHED_CODE_SECTION, OFFLOADING_SECTION, KPACK_SECTION];
    sections.iter().any(|name| elf.section_data(name).is_some())
}

pub(crate) fn has_finished_code(elf: &Elf) -> Result<bool> {
    match elf.section_data(FINISHED_CODE_SECTION) {
        Some(section) if bundle::starts_with_bundle(section) && elf.is_relocatable() => finished_bundles(elf)?
            .iter()
            .try_fold(false, |any, stored| Ok(!stored.open()?.entries()?.is_empty() || any)),
        section => Ok(section.is_some()),
    }
}

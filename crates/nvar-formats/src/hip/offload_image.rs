//! Extracts the relocatable device code of an object that clang compiled with `-fgpu-rdc`, one image for each target.

use std::borrow::Cow;

use bstr::{BString, ByteSlice};

use super::target_id::is_amd_triple;
use super::{BUNDLE_SECTION_PREFIX, Bundle, OFFLOADING_SECTION, TargetId, offloading};
use crate::cuda::Target;
use crate::elf::Elf;
use crate::{FileKind, GpuCode, GpuTarget, OffloadKind, Platform, Result};

/// The producer number of OpenMP. Those of the other producers differ between LLVM releases.
const OPENMP: u16 = 1;

/// The format in which an object stores its relocatable device code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum OffloadFormat {
    /// A bundle of the old offload driver, from a release that puts only one dash before the target id.
    EarlyBundle,
    Bundle,
    /// An offload binary of the new offload driver.
    Offloading,
}

impl OffloadFormat {
    pub fn of_entry(id: &[u8]) -> Self {
        if id.contains_str("-amdhsa-gfx") { Self::EarlyBundle } else { Self::Bundle }
    }
}

/// An object's relocatable device code for one target.
pub struct OffloadImage<'data> {
    pub format: OffloadFormat,
    /// The name of the image, such as `hip-amdgcn-amd-amdhsa--gfx906`.
    pub label: BString,
    /// The target, or `None` for code that nvar only copies, such as SPIR-V.
    pub target: Option<GpuTarget>,
    pub code: Cow<'data, [u8]>,
}

impl<'data> OffloadImage<'data> {
    /// Returns the images of an object. The list is empty for a file that has no such code.
    pub fn all_of(object: &'data [u8]) -> Result<Vec<Self>> {
        match FileKind::of(object) {
            FileKind::Elf => Self::in_sections(&Elf::parse(object)?),
            // With `-flto`, the old offload driver writes a bare bundle in place of an ELF object.
            FileKind::OffloadBundle => {
                let bundle = Bundle::parse(object)?;
                let entries = bundle.entries()?.into_iter();
                Ok(entries.filter_map(|entry| Self::bundled(entry.id, entry.code.to_vec().into())).collect())
            }
            _ => Ok(Vec::new()),
        }
    }

    pub(crate) fn in_sections(elf: &Elf<'data>) -> Result<Vec<Self>> {
        let binaries = offloading::binaries(elf.section_data(OFFLOADING_SECTION).unwrap_or_default())?;
        let mut pieces = Vec::from_iter(binaries.iter().flat_map(|binary| &binary.entries).map(Self::offloaded));
        for section in elf.sections() {
            let id = section.name.strip_prefix(BUNDLE_SECTION_PREFIX.as_bytes());
            pieces.extend(id.and_then(|id| Self::bundled(id, section.data.into())));
        }
        Ok(pieces)
    }

    pub(crate) fn offloaded(entry: &offloading::Entry<'data>) -> Self {
        let value =
            |wanted: &[u8]| entry.strings.iter().rfind(|(key, _)| *key == wanted).map_or(&[][..], |pair| pair.1);
        let (triple, arch) = (value(b"triple"), value(b"arch"));
        let is_nvptx = triple.starts_with(b"nvptx");
        let target = match is_nvptx {
            true => str::from_utf8(arch).ok().and_then(Target::parse).map(GpuTarget::from),
            false => TargetId::parse(arch).filter(|_| is_amd_triple(triple)).map(GpuTarget::from),
        };
        let producer = match entry.producer {
            OPENMP => "openmp",
            _ if is_nvptx => "cuda",
            _ => "hip",
        };
        let label = bstr::join("-", [producer.as_bytes(), triple, b"", arch]).into();
        Self { format: OffloadFormat::Offloading, label, target, code: entry.code.into() }
    }

    fn bundled(id: &[u8], code: Cow<'data, [u8]>) -> Option<Self> {
        if id.starts_with(b"host-") {
            return None;
        }
        let target = TargetId::of_entry(id).map(GpuTarget::from);
        Some(Self { format: OffloadFormat::of_entry(id), label: id.into(), target, code })
    }
}

/// Classifies the relocatable code in an object's sections, for either offload driver.
pub(crate) fn offloaded_code(elf: &Elf) -> Result<Option<GpuCode>> {
    Ok(OffloadImage::in_sections(elf)?.first().map(|piece| {
        let platform = if piece.label.contains_str("-nvptx") { Platform::Cuda } else { Platform::Hip };
        let is_openmp = OffloadKind::of_entry(&piece.label) == OffloadKind::OpenMp;
        if is_openmp { GpuCode::OpenMp(platform) } else { GpuCode::Offloaded(platform) }
    }))
}

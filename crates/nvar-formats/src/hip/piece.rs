//! The relocatable device code of an object that clang compiled with `-fgpu-rdc`, one piece for each target.

use std::borrow::Cow;
use std::sync::Arc;

use bstr::{BString, ByteSlice};

use super::target_id::is_amd_triple;
use super::{BUNDLE_SECTION_PREFIX, Bundle, OFFLOADING_SECTION, TargetId, offloading};
use crate::bitcode::Bitcode;
use crate::cuda::{self, DeviceSymbol, Target};
use crate::elf::Elf;
use crate::{FileKind, GpuTarget, Platform, Result};

/// The numbers of the other producers differ between releases.
const OPENMP: u16 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Container {
    /// Of the old offload driver, in the releases that put one dash before the target id.
    EarlyBundle,
    Bundle,
    /// Of the new offload driver.
    Offloading,
}

impl Container {
    pub fn of_entry(id: &[u8]) -> Self {
        if id.contains_str("-amdhsa-gfx") { Self::EarlyBundle } else { Self::Bundle }
    }
}

pub struct Piece<'data> {
    pub container: Container,
    /// As in `hip-amdgcn-amd-amdhsa--gfx906`.
    pub label: BString,
    /// `None` for code that nvar only passes through, such as SPIR-V or OpenMP's.
    pub target: Option<GpuTarget>,
    pub code: Cow<'data, [u8]>,
}

impl<'data> Piece<'data> {
    /// None for a file that is no such object.
    pub fn all_of(object: &'data [u8]) -> Result<Vec<Self>> {
        match FileKind::of(object) {
            FileKind::Elf => Self::in_sections(&Elf::parse(object)?),
            // With `-flto` the old driver writes a bare bundle.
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
        let (producer, target) = match entry.producer {
            OPENMP => ("openmp", None),
            _ if triple.starts_with(b"nvptx") => {
                ("cuda", str::from_utf8(arch).ok().and_then(Target::parse).map(GpuTarget::from))
            }
            _ => ("hip", TargetId::parse(arch).filter(|_| is_amd_triple(triple)).map(GpuTarget::from)),
        };
        let label = bstr::join("-", [producer.as_bytes(), triple, b"", arch]).into();
        Self { container: Container::Offloading, label, target, code: entry.code.into() }
    }

    fn bundled(id: &[u8], code: Cow<'data, [u8]>) -> Option<Self> {
        let target = TargetId::of_entry(id).map(GpuTarget::from);
        (!id.starts_with(b"host-")).then(|| Self { container: Container::of_entry(id), label: id.into(), target, code })
    }

    /// `None` if it is of a kind that nvar does not read.
    pub fn symbols(&self) -> Result<Option<Arc<[DeviceSymbol]>>> {
        match (self.target, FileKind::of(&self.code)) {
            (Some(_), FileKind::Bitcode) => {
                Ok(Some(Bitcode::parse(&self.code)?.globals.into_iter().map(DeviceSymbol::from).collect()))
            }
            (Some(GpuTarget::Cuda(_)), _) => {
                let modules = cuda::modules_of_file(&self.code)?;
                let image = modules.first().and_then(|module| module.images.first());
                Ok(image.map(cuda::Image::code).transpose()?.flatten().map(|code| code.symbols))
            }
            _ => Ok(None),
        }
    }
}

/// Whose relocatable code an object holds in either driver's sections.
pub(crate) fn offloaded_platform(elf: &Elf) -> Result<Option<Platform>> {
    let is_cuda = |piece: &Piece| piece.label.contains_str("-nvptx");
    Ok(Piece::in_sections(elf)?.first().map(|piece| if is_cuda(piece) { Platform::Cuda } else { Platform::Hip }))
}

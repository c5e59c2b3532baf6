//! An image that is a file of its own, and what a container must be told of it.

use super::{CodeKind, Entry, StoredImage};
use crate::cuda::{CudaVersion, cubin, ptx};
use crate::elf::Elf;
use crate::hip::code_object;
use crate::{Error, GpuTarget, Result};

/// An image that is a file of its own, with the facts that a container's entry must record about it.
pub struct LooseImage {
    pub code: Vec<u8>,
    pub kind: CodeKind,
    /// The target. It is not read from bitcode, and a cubin does not record the `f` suffix.
    pub target: Option<GpuTarget>,
    /// Whether the code is relocatable, or `None` for PTX, which may be either.
    pub is_relocatable: Option<bool>,
    /// The PTX ISA version, if the image is PTX.
    pub ptx_version: Option<CudaVersion>,
    pub cubin: Option<CubinTraits>,
}

/// The properties of a cubin that its fatbin entry repeats.
pub struct CubinTraits {
    pub abi_version: u8,
    pub has_debug_info: bool,
    /// For sm_100 and later, the contents of `.nv.compat`, of which the fatbin entry has a copy.
    pub compatibility: Option<Vec<u8>>,
}

impl LooseImage {
    /// Parses an image. All its symbols are read, so damage is an error here.
    pub fn parse(code: Vec<u8>) -> Result<Self> {
        let target = Self::target_of(&code)?;
        let stored = StoredImage::plain(&code, target, Entry::Bare);
        let kind = stored.kind;
        if kind == CodeKind::Unknown {
            return Err(Error::unsupported("not a cubin, PTX, a code object, bitcode or SPIR-V"));
        }
        let is_relocatable =
            stored.symbols()?.filter(|_| kind != CodeKind::Ptx).map(|_| stored.origin()).transpose()?;
        let cubin = (kind == CodeKind::Cubin).then(|| cubin::parse(&code)).transpose()?;
        Ok(Self {
            kind,
            target,
            is_relocatable: is_relocatable.map(|origin| origin.is_relocatable),
            ptx_version: (kind == CodeKind::Ptx).then(|| ptx::version(&code)).flatten(),
            cubin: cubin.as_ref().map(CubinTraits::of),
            code,
        })
    }

    pub(super) fn target_of(code: &[u8]) -> Result<Option<GpuTarget>> {
        Ok(match CodeKind::of(code) {
            CodeKind::Cubin => Some(cubin::target(&Elf::parse(code)?)?.into()),
            CodeKind::Ptx => Some(ptx::target(code)?.into()),
            CodeKind::CodeObject => code_object::target(&Elf::parse(code)?).map(Into::into),
            _ => None,
        })
    }
}

impl CubinTraits {
    fn of(cubin: &Elf) -> Self {
        let has_mercury = cubin.sections().iter().any(|section| section.name.starts_with(b".nv.merc."));
        Self {
            abi_version: cubin.header.e_ident.abi_version,
            has_debug_info: cubin.section_data(".debug_info").is_some(),
            compatibility: has_mercury.then(|| cubin.section_data(".nv.compat").unwrap_or_default().to_vec()),
        }
    }
}

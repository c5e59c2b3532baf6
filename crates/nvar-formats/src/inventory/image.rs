//! Models an image, which is the code for one target, both as a container stores it and as a file of its own.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bstr::{BStr, BString, ByteSlice};

use super::CodeKind;
use crate::bitcode::{self, Bitcode};
use crate::bytes::View;
use crate::cuda::fatbin::{Strings, tile_ir_version};
use crate::cuda::{CudaVersion, DeviceCode, DeviceSymbol, cubin, ptx};
use crate::elf::Elf;
use crate::gcc_offload::Gimple;
use crate::hip::{self, OffloadFormat, OffloadImage, code_object, offloading};
use crate::{Compression, Decoded, Error, GpuTarget, ListedSymbol, OffloadKind, Result};

/// An image inside a container. It is decompressed on request.
pub struct StoredImage<'data> {
    pub kind: CodeKind,
    /// The target, or `None` for code that is not for one GPU, such as SPIR-V.
    pub target: Option<GpuTarget>,
    pub compression: Compression,
    /// The stored size without the entry's header. Images that were compressed together each get a proportional share.
    pub stored_size: u64,
    pub size: u64,
    pub entry: ContainerEntry<'data>,
    /// The oldest driver that can compile the image, if it is PTX or Tile IR and its header has a version.
    pub first_driver: Option<CudaVersion>,
    pub(super) source: ImageBytes<'data>,
}

/// The container's own metadata for an image.
pub enum ContainerEntry<'data> {
    Fatbin {
        header: &'data [u8],
        /// The options for ptxas, if the image is PTX.
        options: &'data [u8],
        /// The header together with the payload. For an image in a group, this is the group's entry.
        full_entry: &'data [u8],
        /// The number of images in the group, if the image is in one.
        group_size: Option<usize>,
    },
    Bundled {
        id: BString,
    },
    Section {
        number: usize,
        id: &'data BStr,
    },
    Offload(offloading::Entry<'data>),
    Bare,
}

/// Where an image's bytes come from.
pub(super) enum ImageBytes<'data> {
    Own(&'data [u8], Compression),
    /// The image is at this offset in decompressed data that it shares with other images.
    Shared(Arc<Cow<'data, [u8]>>, u64),
}

/// The compiler that produced an image, and whether the image is relocatable.
pub struct Origin {
    pub toolkit: Option<Toolkit>,
    pub(super) is_relocatable: bool,
}

/// The release of the compiler that produced an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Toolkit {
    /// A CUDA release. For PTX, it is the release that introduced the PTX ISA version.
    Cuda(CudaVersion),
    Clang(u32),
}

impl fmt::Display for Toolkit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(version) => version.fmt(f),
            Self::Clang(major) => write!(f, "clang {major}"),
        }
    }
}

impl<'data> StoredImage<'data> {
    pub(super) fn plain(code: &'data [u8], target: Option<GpuTarget>, entry: ContainerEntry<'data>) -> Self {
        let (size, compression) = (code.len() as u64, Compression::None);
        let source = ImageBytes::Own(code, compression);
        Self {
            kind: CodeKind::of(code),
            target,
            compression,
            stored_size: size,
            size,
            entry,
            first_driver: None,
            source,
        }
    }

    /// Returns the image as a file of its own would hold it. Obfuscated code is returned as it is stored.
    pub fn code(&self) -> Result<Decoded<'_>> {
        let code = match &self.source {
            ImageBytes::Own(stored, compression) => compression.decode(stored, self.size)?,
            ImageBytes::Shared(all, offset) => {
                View::new(all, "a group of GPU images").slice(*offset, self.size)?.bytes().into()
            }
        };
        Ok(if self.kind == CodeKind::Ptx { code.without_final_zeros() } else { code })
    }

    /// Returns the size of the entry's header and padding, or 0 if the image has no entry to itself.
    pub fn overhead(&self) -> u64 {
        match &self.entry {
            ContainerEntry::Fatbin { full_entry, group_size: None, .. }
            | ContainerEntry::Offload(offloading::Entry { binary: Some(full_entry), .. }) => {
                full_entry.len() as u64 - self.stored_size
            }
            _ => 0,
        }
    }

    /// Returns the target as compiler options spell it, or else the container's name for the image.
    pub fn label(&self) -> String {
        match self.target {
            Some(target) => self.kind.target_name(target),
            None if self.kind == CodeKind::Gimple => "any".to_owned(),
            None => self.offload_id().map_or_else(|| "unknown".to_owned(), |(id, _)| id.to_string()),
        }
    }

    /// Returns the id of the image's entry in one of clang's containers, such as `hip-amdgcn-amd-amdhsa--gfx906`, and the
    /// format of that container.
    pub fn offload_id(&self) -> Option<(BString, OffloadFormat)> {
        match &self.entry {
            ContainerEntry::Bundled { id } => Some((id.clone(), OffloadFormat::of_entry(id))),
            ContainerEntry::Section { id, .. } => Some(((*id).into(), OffloadFormat::of_entry(id))),
            ContainerEntry::Offload(entry) => Some((OffloadImage::offloaded(entry).label, OffloadFormat::Offloading)),
            ContainerEntry::Fatbin { .. } | ContainerEntry::Bare => None,
        }
    }

    /// Returns the kind of an image in one of clang's containers.
    pub fn offload_kind(&self) -> Option<OffloadKind> {
        self.offload_id().map(|(id, _)| OffloadKind::of_entry(&id))
    }

    /// Decodes what a device linker needs of a cubin or of PTX. Returns `None` for any other kind of code.
    pub fn device_code(&self) -> Result<Option<DeviceCode>> {
        let options = if let ContainerEntry::Fatbin { options, .. } = self.entry { options } else { &[] };
        match self.kind {
            CodeKind::Cubin => cubin::code(&self.code()?).map(Some),
            CodeKind::Ptx => ptx::code(&self.code()?, options).map(Some),
            _ => Ok(None),
        }
    }

    /// Returns the path of the source file, which `-G` and `-lineinfo` record.
    pub fn source_path(&self) -> Option<&'data BStr> {
        Some(self.strings()?.identifier.as_bstr()).filter(|path| !path.is_empty() && *path != "lto")
    }

    pub fn origin(&self) -> Result<Origin> {
        if !self.is_readable() {
            let toolkit =
                if let ContainerEntry::Fatbin { header, .. } = self.entry { tile_ir_version(header) } else { None };
            return Ok(Origin { toolkit: toolkit.map(Toolkit::Cuda), is_relocatable: self.kind == CodeKind::Lto });
        }
        let (toolkit, is_relocatable) = match self.kind {
            CodeKind::Cubin if let Some((toolkit, is_relocatable)) = self.peek(cubin::PrefixScanner::origin) => {
                (Some(Toolkit::Cuda(toolkit)), is_relocatable)
            }
            CodeKind::Cubin => {
                let code = self.code()?;
                let cubin = cubin::parse(&code)?;
                (cubin::origin(&cubin)?.0.map(Toolkit::Cuda), cubin.is_relocatable())
            }
            CodeKind::Ptx => {
                let is_relocatable =
                    self.strings().is_some_and(|strings| strings.options.contains_str("--compile-only"));
                let toolkit = match self.peek(|(), start| ptx::is_ptx(start).then(|| ptx::toolkit(start))) {
                    Some(toolkit) => toolkit,
                    None => ptx::toolkit(&self.code()?),
                };
                (toolkit.map(Toolkit::Cuda), is_relocatable)
            }
            CodeKind::CodeObject => {
                let code = self.code()?;
                let object = Elf::parse(&code)?;
                (hip::clang_version(&object).map(Toolkit::Clang), object.is_relocatable())
            }
            CodeKind::Gimple => (None, true),
            _ => (bitcode::producer(&self.code()?)?.map(Toolkit::Clang), true),
        };
        Ok(Origin { toolkit, is_relocatable })
    }

    /// Lists the image's symbols. Returns `None` for a kind of code that nvar does not read.
    pub fn symbols(&self) -> Result<Option<Vec<ListedSymbol>>> {
        if self.is_readable() { self.symbols_in(&self.code()?) } else { Ok(None) }
    }

    /// Like `symbols`, for a caller that already has the result of `code`.
    pub fn symbols_in(&self, code: &[u8]) -> Result<Option<Vec<ListedSymbol>>> {
        Ok(Some(match self.kind {
            CodeKind::Cubin => cubin::listed_symbols(&cubin::parse(code)?)?,
            CodeKind::Ptx => ptx::listed_symbols(code)?,
            CodeKind::CodeObject => hip::listed_symbols(&Elf::parse(code)?)?,
            CodeKind::Lto | CodeKind::SpirV | CodeKind::TileIr | CodeKind::Unknown => return Ok(None),
            CodeKind::Gimple => {
                let object = Elf::parse(code)?;
                Gimple::of(&object)?.map_or(Ok(Vec::new()), |gimple| gimple.listed_symbols(&object))?
            }
            CodeKind::Bitcode => {
                let globals = Bitcode::parse(code)?.globals.into_iter().filter(|global| !global.name.is_empty());
                globals.map(|global| ListedSymbol { size: None, ..DeviceSymbol::from(global).into() }).collect()
            }
        }))
    }

    pub(super) fn names_function(&self) -> bool {
        self.kind == CodeKind::Cubin && self.peek(cubin::PrefixScanner::names_function) == Some(true)
    }

    fn peek<State: Default, T>(&self, look: impl Fn(&mut State, &[u8]) -> Option<T>) -> Option<T> {
        let (ImageBytes::Own(stored, compression), mut state) = (&self.source, State::default()) else { return None };
        compression.peek(stored, self.size, |start| look(&mut state, start))
    }

    fn is_readable(&self) -> bool {
        matches!(
            self.kind,
            CodeKind::Cubin | CodeKind::Ptx | CodeKind::CodeObject | CodeKind::Bitcode | CodeKind::Gimple
        )
    }

    fn strings(&self) -> Option<Strings<'data>> {
        let ContainerEntry::Fatbin { header, .. } = self.entry else { return None };
        Strings::of(header).ok()
    }
}

/// An image that is a file of its own, with the facts that a container's entry must record about it.
pub struct StandaloneImage {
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

impl StandaloneImage {
    /// Parses an image. All its symbols are read, so damage is an error here.
    pub fn parse(code: Vec<u8>) -> Result<Self> {
        let target = Self::target_of(&code)?;
        let stored = StoredImage::plain(&code, target, ContainerEntry::Bare);
        let kind = stored.kind;
        if kind == CodeKind::Unknown {
            return Err(Error::unsupported("not a cubin, PTX, a code object, bitcode or SPIR-V"));
        }
        let is_readable = stored.symbols()?.is_some();
        let is_relocatable =
            if is_readable && kind != CodeKind::Ptx { Some(stored.origin()?.is_relocatable) } else { None };
        let cubin = if kind == CodeKind::Cubin { Some(CubinTraits::of(&cubin::parse(&code)?)) } else { None };
        let ptx_version = if kind == CodeKind::Ptx { ptx::version(&code) } else { None };
        Ok(Self { kind, target, is_relocatable, ptx_version, cubin, code })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_needs_only_the_start_of_a_large_image() {
        let cubin = include_bytes!("../../../../testdata/fixtures/cuda13.2/track.cubin");
        let filler = Vec::from_iter((0..100_000u32).flat_map(|number| (number / 3).to_le_bytes()));
        for (start, toolkit) in [(&cubin[..], "13.2"), (b"// Generated\n.version 8.4\n.target sm_75\n", "12.4")] {
            for compression in [Compression::Lz4Block, Compression::Zstd] {
                let plain = [start, &filler].concat();
                let packed = compression.encode(plain.clone()).unwrap();
                let source = ImageBytes::Own(&packed[..packed.len() - 9], compression);
                let image = StoredImage { source, ..StoredImage::plain(&plain, None, ContainerEntry::Bare) };
                assert!(image.code().is_err());
                assert_eq!(image.origin().unwrap().toolkit.unwrap().to_string(), toolkit);
                assert_eq!(image.names_function(), image.kind == CodeKind::Cubin);
            }
        }
    }
}

//! The code for one target, as a container stores it.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bstr::{BStr, BString, ByteSlice};

use super::CodeKind;
use crate::bitcode::{self, Bitcode};
use crate::bytes::View;
use crate::cuda::fatbin::Strings;
use crate::cuda::fatbin::tile_ir_version;
use crate::cuda::{CudaVersion, DeviceSymbol, cubin, ptx};
use crate::elf::Elf;
use crate::hip::{self, Piece, offloading};
use crate::{Compression, Decoded, GpuTarget, ListedSymbol, Result};

pub struct StoredImage<'data> {
    pub kind: CodeKind,
    /// `None` for code that is for no one GPU, such as SPIR-V, and for OpenMP's.
    pub target: Option<GpuTarget>,
    pub compression: Compression,
    /// Without its header. Of images that were compressed as one, each has a share.
    pub stored_size: u64,
    pub size: u64,
    pub entry: Entry<'data>,
    /// The oldest driver that can compile it, if it is PTX or Tile IR and its header tells.
    pub first_driver: Option<CudaVersion>,
    pub(super) source: Source<'data>,
}

/// What its container says of it.
pub enum Entry<'data> {
    Fatbin {
        header: &'data [u8],
        /// With the payload: for an image in a group, the group's.
        whole: &'data [u8],
        /// How many images its group has.
        sharers: Option<usize>,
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

pub(super) enum Source<'data> {
    Own(&'data [u8], Compression),
    /// At this offset.
    Shared(Arc<Cow<'data, [u8]>>, u64),
}

pub struct Origin {
    pub toolkit: Option<Toolkit>,
    pub(super) is_relocatable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Toolkit {
    /// For PTX, the release that brought its version of the instruction set.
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
    pub(super) fn plain(code: &'data [u8], target: Option<GpuTarget>, entry: Entry<'data>) -> Self {
        let (size, compression) = (code.len() as u64, Compression::None);
        let source = Source::Own(code, compression);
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

    /// As a file of its own would hold it. Obfuscated code is given as it is stored.
    pub fn code(&self) -> Result<Decoded<'_>> {
        let code = match &self.source {
            Source::Own(stored, compression) => compression.decode(stored, self.size)?,
            Source::Shared(all, offset) => {
                View::new(all, "a group of GPU images").slice(*offset, self.size)?.bytes().into()
            }
        };
        Ok(if self.kind == CodeKind::Ptx { code.without_final_zeros() } else { code })
    }

    /// The bytes of its entry beside its own, where it has one to itself.
    pub fn overhead(&self) -> u64 {
        match &self.entry {
            Entry::Fatbin { whole, sharers: None, .. }
            | Entry::Offload(offloading::Entry { binary: Some(whole), .. }) => whole.len() as u64 - self.stored_size,
            _ => 0,
        }
    }

    /// Its target as a compiler's options name it, or else what its container calls it.
    pub fn label(&self) -> String {
        match (self.target, self.kind, &self.entry) {
            (Some(GpuTarget::Cuda(target)), CodeKind::Ptx, _) => target.virtual_name(),
            (Some(GpuTarget::Cuda(target)), CodeKind::Lto, _) => target.to_string().replace("sm_", "lto_"),
            (Some(target), ..) => target.to_string(),
            (None, _, Entry::Bundled { id }) => id.to_string(),
            (None, _, Entry::Section { id, .. }) => id.to_string(),
            (None, _, Entry::Offload(entry)) => Piece::offloaded(entry).label.to_string(),
            (None, ..) => "unknown".to_owned(),
        }
    }

    /// The path of its source, which `-G` and `-lineinfo` record.
    pub fn source_path(&self) -> Option<&'data BStr> {
        Some(self.strings()?.identifier.as_bstr()).filter(|path| !path.is_empty() && *path != "lto")
    }

    pub fn origin(&self) -> Result<Origin> {
        if !self.is_readable() {
            let toolkit = if let Entry::Fatbin { header, .. } = self.entry { tile_ir_version(header) } else { None };
            return Ok(Origin { toolkit: toolkit.map(Toolkit::Cuda), is_relocatable: self.kind == CodeKind::Lto });
        }
        let (toolkit, is_relocatable) = match self.kind {
            CodeKind::Cubin if let Some((toolkit, is_relocatable)) = self.peek(cubin::Start::origin) => {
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
            _ => (bitcode::producer(&self.code()?)?.map(Toolkit::Clang), true),
        };
        Ok(Origin { toolkit, is_relocatable })
    }

    /// `None` if it is of a kind that nvar does not read.
    pub fn symbols(&self) -> Result<Option<Vec<ListedSymbol>>> {
        if self.is_readable() { self.symbols_in(&self.code()?) } else { Ok(None) }
    }

    /// `code` is its own.
    pub fn symbols_in(&self, code: &[u8]) -> Result<Option<Vec<ListedSymbol>>> {
        Ok(Some(match self.kind {
            CodeKind::Cubin => cubin::listed_symbols(&cubin::parse(code)?)?,
            CodeKind::Ptx => ptx::listed_symbols(code)?,
            CodeKind::CodeObject => hip::listed_symbols(&Elf::parse(code)?)?,
            CodeKind::Lto | CodeKind::SpirV | CodeKind::TileIr | CodeKind::Unknown => return Ok(None),
            CodeKind::Bitcode => {
                let globals = Bitcode::parse(code)?.globals.into_iter().filter(|global| !global.name.is_empty());
                globals.map(|global| ListedSymbol { size: None, ..DeviceSymbol::from(global).into() }).collect()
            }
        }))
    }

    pub(super) fn names_function(&self) -> bool {
        self.kind == CodeKind::Cubin && self.peek(cubin::Start::names_function) == Some(true)
    }

    fn peek<State: Default, T>(&self, look: impl Fn(&mut State, &[u8]) -> Option<T>) -> Option<T> {
        let (Source::Own(stored, compression), mut state) = (&self.source, State::default()) else { return None };
        compression.peek(stored, self.size, |start| look(&mut state, start))
    }

    fn is_readable(&self) -> bool {
        matches!(self.kind, CodeKind::Cubin | CodeKind::Ptx | CodeKind::CodeObject | CodeKind::Bitcode)
    }

    fn strings(&self) -> Option<Strings<'data>> {
        let Entry::Fatbin { header, .. } = self.entry else { return None };
        Strings::of(header).ok()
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
                let source = Source::Own(&packed[..packed.len() - 9], compression);
                let image = StoredImage { source, ..StoredImage::plain(&plain, None, Entry::Bare) };
                assert!(image.code().is_err());
                assert_eq!(image.origin().unwrap().toolkit.unwrap().to_string(), toolkit);
                assert_eq!(image.names_function(), image.kind == CodeKind::Cubin);
            }
        }
    }
}

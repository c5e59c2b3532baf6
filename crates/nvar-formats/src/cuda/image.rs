//! Represents one fatbin image, which is the code of one module for one target, and decodes it on request.

use super::{CudaVersion, DeviceCode, Target, cubin, ptx};
use crate::{Compression, Decoded, Error, Result};

/// The format of a fatbin image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ImageKind {
    Cubin,
    Ptx,
    /// The intermediate code of `-dlto`, whose format is not public.
    Lto,
    Unknown,
}

/// One image of a fatbin, still in its stored form.
#[derive(Clone, Copy)]
pub struct Image<'data> {
    pub kind: ImageKind,
    pub target: Target,
    /// The oldest toolkit or driver that reads the image, if it is PTX and its header has a version.
    pub first_to_read_ptx: Option<CudaVersion>,
    /// The header of the image's fatbin entry.
    pub(crate) header: &'data [u8],
    pub(crate) payload: Payload<'data>,
    /// The image's offset and size in the decoded payload, if it shares the payload with other images.
    pub(crate) part: Option<(u64, u64)>,
    /// The ptxas options that are stored with PTX.
    pub(super) options: &'data [u8],
}

/// The stored data of a fatbin entry, which holds one image or a group of them.
#[derive(Clone, Copy)]
pub(crate) struct Payload<'data> {
    /// The entire fatbin entry, including its header.
    pub(crate) entry: &'data [u8],
    pub(crate) stored: &'data [u8],
    pub(crate) compression: Compression,
    pub(crate) decoded_size: u64,
    pub(crate) is_obfuscated: bool,
}

impl<'data> Image<'data> {
    /// Describes an image that is a file of its own, outside any fatbin.
    pub(super) fn bare(kind: ImageKind, target: Target, stored: &'data [u8]) -> Self {
        let (compression, decoded_size) = (Compression::None, stored.len() as u64);
        let payload = Payload { entry: stored, stored, compression, decoded_size, is_obfuscated: false };
        Self { kind, target, first_to_read_ptx: None, header: &[], payload, part: None, options: &[] }
    }

    pub fn is_zstd(&self) -> bool {
        self.payload.compression == Compression::Zstd
    }

    /// Whether `nvcc --concat` compressed this image together with others.
    pub fn is_grouped(&self) -> bool {
        self.part.is_some()
    }

    pub(crate) fn shares_payload_with(&self, other: &Self) -> bool {
        std::ptr::eq(self.payload.entry, other.payload.entry)
    }

    /// Decodes the image and reads its symbols. Returns `None` for a kind that nvar cannot read.
    pub fn code(&self) -> Result<Option<DeviceCode>> {
        match self.kind {
            ImageKind::Cubin => cubin::code(&self.decoded()?).map(Some),
            ImageKind::Ptx => ptx::code(&self.decoded()?, self.options).map(Some),
            ImageKind::Lto | ImageKind::Unknown => Ok(None),
        }
    }

    pub fn decoded(&self) -> Result<Decoded<'data>> {
        let all = self.payload.compression.decode(self.payload.stored, self.payload.decoded_size)?;
        let (offset, size) = self.part.unwrap_or((0, all.len() as u64));
        all.part(offset, size).ok_or_else(|| Error::truncated("a group of GPU images"))
    }

    /// Returns a slice of the file at which no other image starts, so that its address identifies this image.
    pub fn own_bytes(&self) -> &'data [u8] {
        if self.header.is_empty() { self.payload.stored } else { self.header }
    }
}

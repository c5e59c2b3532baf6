//! The code of one module for one target, decoded on request.

use super::{CudaVersion, DeviceCode, Target, cubin, ptx};
use crate::{Compression, Decoded, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ImageKind {
    Cubin,
    Ptx,
    /// From `-dlto`. Its format is not public.
    Lto,
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Image<'data> {
    pub kind: ImageKind,
    pub target: Target,
    /// The first toolkit or driver that reads it, if it is PTX and its header tells.
    pub first_to_read_ptx: Option<CudaVersion>,
    /// Of its entry in a fatbin.
    pub(crate) header: &'data [u8],
    pub(crate) payload: Payload<'data>,
    /// Its offset and size in the decoded payload, if it shares that with others.
    pub(crate) part: Option<(u64, u64)>,
    /// For PTX, what ptxas is to be given.
    pub(super) options: &'data [u8],
}

#[derive(Clone, Copy)]
pub(crate) struct Payload<'data> {
    /// All of the entry that holds it.
    pub(crate) entry: &'data [u8],
    pub(crate) stored: &'data [u8],
    pub(crate) compression: Compression,
    pub(crate) decoded_size: u64,
    pub(crate) is_obfuscated: bool,
}

impl<'data> Image<'data> {
    /// An image that is a file of its own.
    pub(super) fn bare(kind: ImageKind, target: Target, stored: &'data [u8]) -> Self {
        let (compression, decoded_size) = (Compression::None, stored.len() as u64);
        let payload = Payload { entry: stored, stored, compression, decoded_size, is_obfuscated: false };
        Self { kind, target, first_to_read_ptx: None, header: &[], payload, part: None, options: &[] }
    }

    pub fn is_zstd(&self) -> bool {
        self.payload.compression == Compression::Zstd
    }

    /// Whether `nvcc --concat` compressed it together with others.
    pub fn is_grouped(&self) -> bool {
        self.part.is_some()
    }

    pub(crate) fn shares_payload_with(&self, other: &Self) -> bool {
        std::ptr::eq(self.payload.entry, other.payload.entry)
    }

    /// `None` if its kind is opaque.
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

    /// Bytes of its file at which no other image starts.
    pub fn own_bytes(&self) -> &'data [u8] {
        if self.header.is_empty() { self.payload.stored } else { self.header }
    }
}

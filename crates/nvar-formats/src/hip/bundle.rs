//! Reads clang's offload bundles, which have one entry for each GPU target and one for the host.
//!
//! | form | layout |
//! |---|---|
//! | plain | the magic, `u64 count`; for each entry `u64 offset`, `u64 size`, `u64 id length`, id |
//! | compressed | `CCOB`, `u16 version`, `u16 method`, sizes, `u64 hash`, then a plain bundle, packed |
//!
//! The sizes are `u32 plain` in version 1, `u32 total, u32 plain` in 2, and the same as `u64` in 3.

use std::borrow::Cow;

use bstr::{BStr, ByteSlice};

use crate::bytes::View;
use crate::compression::{Compression, check_total_size};
use crate::{Error, Result, magic};

/// An offload bundle in its plain, decompressed form.
pub struct Bundle<'data>(pub(crate) Cow<'data, [u8]>);

/// An offload bundle as it is stored in a section, possibly compressed.
#[derive(Clone, Copy)]
pub struct StoredBundle<'data>(pub(crate) &'data [u8]);

/// The code of a bundle for one target, or for the host.
pub struct BundleEntry<'data> {
    /// The entry id, of the form `<kind>-<triple>[-<target id>]`.
    pub id: &'data BStr,
    pub code: &'data [u8],
    /// The offset of `code` in the plain bundle.
    pub offset: u64,
}

impl<'data> BundleEntry<'data> {
    pub fn host_triple(&self) -> Option<&'data BStr> {
        self.id.strip_prefix(b"host-").map(BStr::new)
    }
}

pub(super) fn starts_with_bundle(data: &[u8]) -> bool {
    data.starts_with(magic::BUNDLE) || data.starts_with(magic::COMPRESSED_BUNDLE)
}

impl<'data> Bundle<'data> {
    /// Reads the bundle at the start of `data`.
    pub fn parse(data: &'data [u8]) -> Result<Self> {
        let plain = if data.starts_with(magic::COMPRESSED_BUNDLE) { decompress(data)? } else { Cow::Borrowed(data) };
        if !plain.starts_with(magic::BUNDLE) {
            return Err(Error::damaged("an offload bundle has a bad magic number"));
        }
        Ok(Self(plain))
    }

    pub fn entries(&self) -> Result<Vec<BundleEntry<'_>>> {
        Ok(entries(&self.0)?.0)
    }
}

impl<'data> StoredBundle<'data> {
    /// Splits a section of bundles and zero padding into the bundles.
    pub fn all_in(section: &'data [u8]) -> Result<Vec<Self>> {
        Ok(Self::with_offsets(section)?.into_iter().map(|(_, bundle)| bundle).collect())
    }

    /// Splits a section into its bundles, each with its offset.
    pub(crate) fn with_offsets(section: &'data [u8]) -> Result<Vec<(usize, Self)>> {
        let mut rest = View::new(section, "an offload bundle").skip_zeros();
        let mut bundles = Vec::new();
        while !rest.is_empty() {
            let size = match rest.bytes() {
                data if data.starts_with(magic::COMPRESSED_BUNDLE) => CompressedBundle::parse(data)?.total_size,
                data if data.starts_with(magic::BUNDLE) => entries(data)?.1,
                _ => return Err(Error::damaged("an offload bundle has a bad magic number")),
            };
            bundles.push((section.len() - rest.bytes().len(), Self(rest.slice(0u64, size)?.bytes())));
            rest = rest.skip(size)?.skip_zeros();
        }
        check_total_size(bundles.iter().map(|(_, bundle)| bundle.cost()), section.len() as u64)?;
        Ok(bundles)
    }

    pub fn open(self) -> Result<Bundle<'data>> {
        Bundle::parse(self.0)
    }

    /// Returns the size of the buffer that decompressing this bundle needs, or 0 if it is not compressed.
    pub fn cost(self) -> u64 {
        if !self.0.starts_with(magic::COMPRESSED_BUNDLE) {
            return 0;
        }
        CompressedBundle::parse(self.0).map_or(0, |bundle| bundle.compression.cost(bundle.plain_size))
    }
}

/// Returns the codec and the `CCOB` version of the bundle at the start of `data`, or `None` if it is plain.
pub fn packing(data: &[u8]) -> Result<Option<(Compression, u16)>> {
    if !data.starts_with(magic::COMPRESSED_BUNDLE) {
        return Ok(None);
    }
    let bundle = CompressedBundle::parse(data)?;
    Ok(Some((bundle.compression, bundle.version)))
}

/// Returns the entries of a plain bundle and the bundle's total size, which no field records.
fn entries(data: &[u8]) -> Result<(Vec<BundleEntry<'_>>, u64)> {
    let bundle = View::new(data, "an offload bundle");
    let mut rest = bundle.skip(32u64)?;
    let (mut entries, mut end) = (Vec::new(), 0);
    for _ in 0..bundle.u64(24)? {
        let (id, code) = (rest.slice(24u64, rest.u64(16)?)?, bundle.slice(rest.u64(0)?, rest.u64(8)?)?);
        entries.push(BundleEntry { id: id.bytes().as_bstr(), code: code.bytes(), offset: rest.u64(0)? });
        end = end.max(rest.u64(0)? + code.len());
        rest = rest.skip(24 + id.len())?;
    }
    if entries.iter().fold(0u64, |sum, entry| sum.saturating_add(entry.code.len() as u64)) > end {
        return Err(Error::damaged("the entries of an offload bundle overlap"));
    }
    Ok((entries, end.max(bundle.len() - rest.len())))
}

/// The header fields and the stream of a compressed (`CCOB`) bundle.
struct CompressedBundle<'data> {
    compression: Compression,
    version: u16,
    stream: &'data [u8],
    total_size: u64,
    plain_size: u64,
}

impl<'data> CompressedBundle<'data> {
    fn parse(data: &'data [u8]) -> Result<Self> {
        let header = View::new(data, "a compressed offload bundle");
        let compression = match header.u16(6)? {
            0 => Compression::Zlib,
            1 => Compression::Zstd,
            method => {
                return Err(Error::unsupported(format!("an offload bundle compressed by unknown method {method}")));
            }
        };
        let (header_size, total_size, plain_size): (u64, u64, u64) = match header.u16(4)? {
            1 => (20, 20 + compression.stream_size(header.skip(20u64)?.bytes())?, header.u32(8)?.into()),
            2 => (24, header.u32(8)?.into(), header.u32(12)?.into()),
            3 => (32, header.u64(8)?, header.u64(16)?),
            version => {
                return Err(Error::unsupported(format!("a compressed offload bundle of unknown version {version}")));
            }
        };
        Ok(Self {
            compression,
            version: header.u16(4)?,
            stream: header.slice(0u64, total_size)?.skip(header_size)?.bytes(),
            total_size,
            plain_size,
        })
    }
}

fn decompress(data: &[u8]) -> Result<Cow<'_, [u8]>> {
    let CompressedBundle { compression, stream, plain_size, .. } = CompressedBundle::parse(data)?;
    Ok(compression.decode(stream, plain_size)?.into_cow())
}

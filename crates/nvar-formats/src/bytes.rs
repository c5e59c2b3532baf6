//! Provides bounds-checked, little-endian access to a byte slice.

use bstr::{BStr, ByteSlice};
use object::Pod;

use crate::{Error, Result};

/// A byte slice with a description, which a read past the end puts into its `Error::Truncated`.
#[derive(Clone, Copy)]
pub(crate) struct View<'data> {
    data: &'data [u8],
    what: &'static str,
}

impl<'data> View<'data> {
    pub(crate) fn new(data: &'data [u8], what: &'static str) -> Self {
        Self { data, what }
    }

    pub(crate) fn bytes(self) -> &'data [u8] {
        self.data
    }

    pub(crate) fn len(self) -> u64 {
        self.data.len() as u64
    }

    pub(crate) fn is_empty(self) -> bool {
        self.data.is_empty()
    }

    pub(crate) fn skip(self, offset: impl Into<u64>) -> Result<Self> {
        let rest = usize::try_from(offset.into()).ok().and_then(|at| self.data.get(at..));
        Ok(Self { data: self.present(rest)?, ..self })
    }

    pub(crate) fn slice(self, offset: impl Into<u64>, size: impl Into<u64>) -> Result<Self> {
        let rest = self.skip(offset)?.data;
        let part = usize::try_from(size.into()).ok().and_then(|size| rest.get(..size));
        Ok(Self { data: self.present(part)?, ..self })
    }

    pub(crate) fn array<T: Pod>(self, offset: u64, count: u64) -> Result<&'data [T]> {
        let part = self.slice(offset, count.saturating_mul(size_of::<T>() as u64))?;
        self.present(object::pod::slice_from_all_bytes(part.data).ok())
    }

    pub(crate) fn record<T: Pod>(self, offset: u64) -> Result<&'data T> {
        self.present(self.array(offset, 1)?.first())
    }

    pub(crate) fn u8(self, offset: u64) -> Result<u8> {
        self.record(offset).copied()
    }

    pub(crate) fn u16(self, offset: u64) -> Result<u16> {
        self.record(offset).copied().map(u16::from_le_bytes)
    }

    pub(crate) fn u32(self, offset: u64) -> Result<u32> {
        self.record(offset).copied().map(u32::from_le_bytes)
    }

    pub(crate) fn u64(self, offset: u64) -> Result<u64> {
        self.record(offset).copied().map(u64::from_le_bytes)
    }

    pub(crate) fn c_string(self, offset: impl Into<u64>) -> Result<&'data BStr> {
        let rest = self.skip(offset)?.data;
        self.present(rest.find_byte(0).map(|end| rest[..end].as_bstr()))
    }

    /// Skips the zero padding that a linker leaves between input sections.
    pub(crate) fn skip_zeros(self) -> Self {
        let padding = self.data.iter().take_while(|&&byte| byte == 0).count();
        Self { data: &self.data[padding..], ..self }
    }

    fn present<T>(self, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| Error::truncated(self.what))
    }
}

//! Holds decompressed bytes in a buffer that the thread reuses for its next image, because faulting in fresh pages
//! costs as much as decompressing into them.

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::{Deref, Range};

/// The largest buffer that is kept for reuse. Each thread keeps one until it exits.
const MAX_SPARE_SIZE: usize = 128 << 20;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The plain bytes of an image: borrowed from the file if it is not compressed, and in a reusable buffer if it is.
pub struct Decoded<'data> {
    bytes: Cow<'data, [u8]>,
    range: Range<usize>,
}

impl<'data> Decoded<'data> {
    /// Returns a buffer of `size` unspecified bytes, preceded by `lead` more, or `None` if memory runs out.
    pub(super) fn blank(lead: usize, size: usize) -> Option<Self> {
        let mut buffer = SPARE.take();
        if buffer.len() < (lead + size) / 2 {
            // Growing the old buffer would copy contents that nobody needs.
            buffer = Vec::new();
        }
        let mut this = Self { bytes: buffer.into(), range: lead..lead };
        this.grow(size).map(|()| this)
    }

    /// Extends the buffer to `size` bytes, and keeps its contents.
    pub(super) fn grow(&mut self, size: usize) -> Option<()> {
        let (buffer, end) = (self.bytes.to_mut(), self.range.start + size);
        buffer.try_reserve_exact(end.saturating_sub(buffer.len())).ok()?;
        buffer.resize(buffer.len().max(end), 0);
        self.range.end = end;
        Some(())
    }

    pub(super) fn with_lead(&mut self) -> &mut [u8] {
        &mut self.bytes.to_mut()[..self.range.end]
    }

    pub(crate) fn without_final_zeros(mut self) -> Self {
        self.range.end -= self.iter().rev().take_while(|&&byte| byte == 0).count();
        self
    }

    /// Converts to bytes that can be kept for long: an owned buffer is trimmed, and is not reused.
    pub fn into_cow(mut self) -> Cow<'data, [u8]> {
        match std::mem::take(&mut self.bytes) {
            Cow::Borrowed(bytes) => Cow::Borrowed(&bytes[self.range.clone()]),
            Cow::Owned(mut bytes) => {
                bytes.truncate(self.range.end);
                bytes.drain(..self.range.start);
                bytes.shrink_to_fit();
                Cow::Owned(bytes)
            }
        }
    }
}

impl<'data> From<&'data [u8]> for Decoded<'data> {
    fn from(bytes: &'data [u8]) -> Self {
        Self { bytes: bytes.into(), range: 0..bytes.len() }
    }
}

impl Deref for Decoded<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.range.clone()]
    }
}

impl PartialEq for Decoded<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Drop for Decoded<'_> {
    fn drop(&mut self) {
        if let Cow::Owned(buffer) = std::mem::take(&mut self.bytes)
            && buffer.len() <= MAX_SPARE_SIZE
        {
            SPARE.set(std::cmp::max_by_key(SPARE.take(), buffer, Vec::len));
        }
    }
}

//! Decompressed bytes, in a buffer that the next image will use again: fresh pages cost as much as filling them.

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::{Deref, Range};

/// Each thread keeps one for good.
const LARGEST_SPARE: usize = 128 << 20;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub struct Decoded<'data> {
    bytes: Cow<'data, [u8]>,
    range: Range<usize>,
}

impl<'data> Decoded<'data> {
    /// `size` bytes of no meaning, with `lead` more ahead of them. `None` if there is no memory for them.
    pub(super) fn blank(lead: usize, size: usize) -> Option<Self> {
        let mut buffer = SPARE.take();
        if buffer.len() < (lead + size) / 2 {
            // To grow it would be to copy it.
            buffer = Vec::new();
        }
        let mut this = Self { bytes: buffer.into(), range: lead..lead };
        this.grow(size).map(|()| this)
    }

    /// Keeps the bytes that it has.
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

    /// `None` if it has no such part.
    pub(crate) fn part(mut self, offset: u64, size: u64) -> Option<Self> {
        let start = self.range.start.checked_add(offset.try_into().ok()?)?;
        self.range = start..start.checked_add(size.try_into().ok()?).filter(|&end| end <= self.range.end)?;
        Some(self)
    }

    pub(crate) fn without_final_zeros(mut self) -> Self {
        self.range.end -= self.iter().rev().take_while(|&&byte| byte == 0).count();
        self
    }

    /// For bytes that are to be kept.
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
            && buffer.len() <= LARGEST_SPARE
        {
            SPARE.set(std::cmp::max_by_key(SPARE.take(), buffer, Vec::len));
        }
    }
}

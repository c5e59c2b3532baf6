//! Holds the bytes of a new file as a list of pieces, and builds such a list by replacing ranges of an existing file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::ops::Range;

use crate::Error;

pub const WRITE_SIZE: usize = 256 << 10;
/// The usual block size of a file system, which is the smallest hole.
pub const BLOCK_SIZE: usize = 4096;
static ZEROS: [u8; BLOCK_SIZE] = [0; BLOCK_SIZE];

/// The bytes of a new file, in pieces that borrow from the inputs, so that the file is never copied in memory.
#[derive(Default, Clone)]
pub struct Output<'data> {
    pieces: Vec<Cow<'data, [u8]>>,
    size: u64,
}

impl<'data> Output<'data> {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Writes the pieces. Even large ones go through a buffer, because the kernel takes twice as long to write from
    /// pages that it has not yet mapped.
    pub fn write_to(&self, sink: &mut impl Write) -> io::Result<()> {
        let mut sink = BufWriter::with_capacity(WRITE_SIZE, sink);
        let mut chunks = self.pieces.iter().flat_map(|piece| piece.chunks(WRITE_SIZE / 4));
        chunks.try_for_each(|chunk| sink.write_all(chunk))?;
        sink.flush()
    }

    /// Returns the size on disk of a file that has only the `extents`, and holes between them.
    pub fn size_on_disk(&self) -> u64 {
        let (mut blocks, mut next) = (0, 0);
        for (offset, data) in self.extents() {
            let end = (offset + data.len() as u64).div_ceil(BLOCK_SIZE as u64);
            blocks += end - next.max(offset / BLOCK_SIZE as u64);
            next = end;
        }
        self.size.min(blocks * BLOCK_SIZE as u64)
    }

    /// Returns the parts of the pieces that are left once the zeros are taken out a block of the file at a time, each with
    /// its offset.
    pub fn extents(&self) -> Vec<(u64, &[u8])> {
        let (mut extents, mut offset) = (Vec::new(), 0);
        for piece in self.pieces() {
            let (mut start, mut at) = (0, 0);
            while at < piece.len() {
                let end = piece.len().min(at + BLOCK_SIZE - (offset + at) % BLOCK_SIZE);
                if is_zero(&piece[at..end]) {
                    extents.extend((start < at).then(|| ((offset + start) as u64, &piece[start..at])));
                    start = end;
                }
                at = end;
            }
            extents.extend((start < at).then(|| ((offset + start) as u64, &piece[start..])));
            offset += piece.len();
        }
        extents
    }

    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().map(|piece| &**piece)
    }

    pub fn equals(&self, mut bytes: &[u8]) -> bool {
        self.size == bytes.len() as u64
            && self.pieces.iter().all(|piece| {
                bytes.split_off(..piece.len()).is_some_and(|own| std::ptr::eq(own, &**piece) || own == &**piece)
            })
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.pieces.concat()
    }

    pub(crate) fn push(&mut self, piece: impl Into<Cow<'data, [u8]>>) {
        let piece = piece.into();
        if !piece.is_empty() {
            self.size += piece.len() as u64;
            self.pieces.push(piece);
        }
    }

    pub(crate) fn append(&mut self, mut other: Self) {
        self.size += other.size;
        self.pieces.append(&mut other.pieces);
    }

    pub(crate) fn pad_to(&mut self, size: u64) {
        while self.size < size {
            let wanted = usize::try_from(size - self.size).unwrap_or(usize::MAX);
            self.push(&ZEROS[..wanted.min(ZEROS.len())]);
        }
    }
}

/// musl's `memcmp` takes a byte at a time, where this loop is vectorised.
fn is_zero(bytes: &[u8]) -> bool {
    ZEROS.as_ptr_range().contains(&bytes.as_ptr())
        || bytes.chunks(64).all(|chunk| chunk.iter().fold(0, |all, byte| all | byte) == 0)
}

impl<'data> From<&'data [u8]> for Output<'data> {
    fn from(bytes: &'data [u8]) -> Self {
        let mut output = Self::default();
        output.push(bytes);
        output
    }
}

impl From<Vec<u8>> for Output<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        let mut output = Self::default();
        output.push(bytes);
        output
    }
}

/// A file with some of its byte ranges replaced.
pub(crate) struct Splice<'data> {
    original: &'data [u8],
    /// Maps the start of each replaced range to its end and its replacement.
    edits: BTreeMap<u64, (u64, Output<'data>)>,
}

impl<'data> Splice<'data> {
    pub(crate) fn new(original: &'data [u8]) -> Self {
        Self { original, edits: BTreeMap::new() }
    }

    fn original(&self, range: Range<u64>) -> Result<&'data [u8], Error> {
        let (start, end) = (usize::try_from(range.start).ok(), usize::try_from(range.end).ok());
        start.zip(end).and_then(|(start, end)| self.original.get(start..end)).ok_or_else(bad_layout)
    }

    pub(crate) fn replace(&mut self, range: Range<u64>, new: Output<'data>) -> Result<(), Error> {
        self.original(range.clone())?;
        let before = self.edits.range(..range.end).next_back();
        if before.is_some_and(|(_, &(end, _))| end > range.start) {
            return Err(bad_layout());
        }
        if !range.is_empty() {
            self.edits.insert(range.start, (range.end, new));
        }
        Ok(())
    }

    pub(crate) fn overwrite(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.replace(offset..offset.saturating_add(bytes.len() as u64), bytes.to_vec().into())
    }

    /// Returns this range of the file with its edits applied, and forgets those edits.
    pub(crate) fn take(&mut self, range: Range<u64>) -> Result<Output<'data>, Error> {
        self.original(range.clone())?;
        let (mut output, mut next) = (Output::default(), range.start);
        for (start, (end, new)) in Vec::from_iter(self.edits.extract_if(range.clone(), |_, _| true)) {
            output.push(self.original(next..start)?);
            output.append(new);
            next = end;
        }
        output.push(self.original(next..range.end)?);
        Ok(output)
    }

    pub(crate) fn finish(mut self) -> Result<Output<'data>, Error> {
        self.take(0..self.original.len() as u64)
    }
}

/// Returns the error for a file whose headers describe overlapping or out-of-range parts.
pub(crate) fn bad_layout() -> Error {
    nvar_formats::Error::damaged("its sections or segments overlap, or lie outside the file").into()
}

//! A file with some of its ranges replaced.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Error, Output};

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
        start.zip(end).and_then(|(start, end)| self.original.get(start..end)).ok_or_else(misplaced)
    }

    pub(crate) fn replace(&mut self, range: Range<u64>, new: Output<'data>) -> Result<(), Error> {
        self.original(range.clone())?;
        let before = self.edits.range(..range.end).next_back();
        if before.is_some_and(|(_, &(end, _))| end > range.start) {
            return Err(misplaced());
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
pub(crate) fn misplaced() -> Error {
    nvar_formats::Error::damaged("parts of it overlap, or lie outside it").into()
}

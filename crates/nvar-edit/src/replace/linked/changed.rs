use std::ops::Range;

use crate::replace::run::Run;

/// A section of GPU code, with its new contents.
pub(super) struct Changed<'data> {
    pub(super) run: Run<'data>,
    /// The section's byte range in the old file.
    pub(super) old: Range<u64>,
    pub(super) old_address: u64,
    pub(super) address: u64,
}

impl Changed<'_> {
    pub(super) fn has_grown(&self) -> bool {
        self.run.contents.size() > self.old.end - self.old.start
    }

    /// Returns the part of the old range that the section no longer needs.
    pub(super) fn freed(&self) -> Range<u64> {
        if self.has_grown() { self.old.clone() } else { self.old.start + self.run.contents.size()..self.old.end }
    }
}

//! Lays out the containers of one section anew.

use std::ops::Range;

use crate::splice::Splice;
use crate::{Error, Output};

/// A bundle starts on a page, and a fatbin on a word.
const BUNDLE_ALIGNMENT: u64 = 4096;
const ALIGNMENT: u64 = 8;

pub(super) struct Slot<'data> {
    pub(super) old: &'data [u8],
    /// In the file.
    pub(super) offset: u64,
    pub(super) new: Option<Output<'data>>,
    /// The `PruneRecord` that is to follow it.
    pub(super) record: Option<Output<'data>>,
}

impl<'data> Slot<'data> {
    pub(super) fn write_in_place(self, file: &mut Splice<'data>) -> Result<(), Error> {
        let (Some(mut new), room) = (self.new, self.old.len() as u64) else { return Ok(()) };
        if new.size() > room {
            return Err(Error::NoRoom { place: self.offset, room, new: new.size() });
        }
        new.pad_to(room);
        file.replace(self.offset..self.offset + room, new)
    }
}

/// Offsets count from the start of the section.
pub(super) struct Run<'data> {
    pub(super) contents: Output<'data>,
    /// Where each container was, and where it is.
    moves: Vec<(Range<u64>, Range<u64>)>,
}

impl<'data> Run<'data> {
    /// The section is at `start` in the file. A container at an offset that `is_fixed` stays there.
    pub(super) fn pack(
        slots: Vec<Slot<'data>>,
        start: u64,
        alignment: u64,
        is_fixed: impl Fn(u64) -> bool,
    ) -> Result<Self, Error> {
        let mut run = Self { contents: Output::default(), moves: Vec::new() };
        for Slot { old, offset, new, record } in slots {
            let is_bundle = nvar_formats::FileKind::of(old) == nvar_formats::FileKind::OffloadBundle;
            let alignment = if is_bundle { BUNDLE_ALIGNMENT } else { ALIGNMENT }.min(alignment.max(1));
            let (was, free) = (offset - start, run.contents.size());
            if is_fixed(was) && free > was {
                return Err(Error::NoRoom { place: start, room: was, new: free });
            }
            let place = if is_fixed(was) { was } else { free.next_multiple_of(alignment) };
            run.contents.pad_to(place);
            run.contents.append(new.unwrap_or_else(|| old.into()));
            run.moves.push((was..was + old.len() as u64, place..run.contents.size()));
            if let Some(record) = record {
                run.contents.pad_to(run.contents.size().next_multiple_of(alignment));
                run.contents.append(record);
            }
        }
        Ok(run)
    }

    pub(super) fn has_several(&self) -> bool {
        self.moves.len() > 1
    }

    /// Where the container is that started at this offset.
    pub(super) fn moved(&self, old: u64) -> Option<u64> {
        self.starting_at(old).map(|(_, new)| new.start)
    }

    /// The offset and the size of a symbol that lay on a container, or at either end of the section.
    pub(super) fn symbol(&self, offset: u64, size: u64) -> (u64, u64) {
        match self.starting_at(offset) {
            Some((_, new)) => (new.start, if size == 0 { 0 } else { new.end - new.start }),
            None => (self.near(offset).min(self.contents.size()), 0),
        }
    }

    /// For the target of a relocation, which may be a few bytes short of what is meant.
    pub(super) fn near(&self, offset: u64) -> u64 {
        const REACH: u64 = 8;
        let meant = offset.wrapping_add(REACH);
        let following = self.moves.partition_point(|(old, _)| old.start <= meant);
        match following.checked_sub(1).map(|at| &self.moves[at]) {
            Some((old, new)) if meant >= old.end => offset.wrapping_sub(old.end).wrapping_add(new.end),
            Some((old, new)) => offset.wrapping_sub(old.start).wrapping_add(new.start),
            None => offset,
        }
    }

    fn starting_at(&self, offset: u64) -> Option<&(Range<u64>, Range<u64>)> {
        self.moves.binary_search_by_key(&offset, |(old, _)| old.start).ok().map(|at| &self.moves[at])
    }
}

//! The sections that make way for more program headers.
//!
//! The headers stay where they are, since `strip` and older kernels count on that. What follows them is the
//! loader's own, and only the headers and the dynamic section point at it.

use std::ops::Range;

use nvar_formats::elf::{Elf, Section};
use object::pod::bytes_of_slice;
use object::{LittleEndian as LE, elf};

use super::segments::{OVERHEAD, Segment, Tail, contains, in_file, is_load};
use crate::new_object::SectionHeader;
use crate::splice::Splice;
use crate::{Error, Output};

#[derive(Default)]
pub(super) struct Displaced {
    sections: Vec<usize>,
    /// Their place in the old file.
    old: Range<u64>,
    old_address: u64,
    offset: u64,
    address: u64,
}

impl Displaced {
    /// For a table of this many headers.
    pub(super) fn by_table_of(elf: &Elf, count: usize) -> Result<Self, Error> {
        let start = elf.header.e_phoff.get(LE);
        let table = start..start + (count * size_of::<Segment>()) as u64;
        let load = elf.segments()?.iter().find(|segment| is_load(segment) && contains(&in_file(segment), &table));
        let load = load.ok_or_else(|| Error::NoRoomForSegments("the end of their segment".into()))?;
        let stored = elf.sections().iter().enumerate().filter(|(_, section)| !section.data.is_empty());
        let mut following = Vec::from_iter(stored.filter(|(_, section)| place(section).end > start));
        following.sort_by_key(|(_, section)| place(section).start);
        let notes = Vec::from_iter(elf.segments()?.iter().filter(|segment| segment.p_type.get(LE) == elf::PT_NOTE));
        let (mut this, mut end) = (Self::default(), table.end);
        for (number, section) in
            following.into_iter().take_while(|(_, section)| place(section).start < in_file(load).end)
        {
            let own = place(section);
            if own.start >= end {
                break;
            }
            if !is_movable(section) {
                return Err(Error::NoRoomForSegments(format!("section {}", section.name).into()));
            }
            if this.sections.is_empty() {
                (this.old.start, this.old_address) = (own.start, section.address());
            }
            this.sections.push(number);
            this.old.end = this.old.end.max(own.end);
            // The notes of one segment move together.
            let whole = notes.iter().map(|note| in_file(note)).filter(|note| note.contains(&own.start));
            end = whole.map(|note| note.end).fold(end, u64::max);
        }
        Ok(this)
    }

    pub(super) fn size(&self) -> u64 {
        self.old.end - self.old.start
    }

    pub(super) fn place(&mut self, tail: &mut Tail, headers: &mut [SectionHeader]) {
        if !self.sections.is_empty() {
            (self.offset, self.address) = tail.reserve(self.size(), OVERHEAD / 2, self.old_address % (OVERHEAD / 2));
        }
        for &number in &self.sections {
            let header = &mut headers[number];
            let within = header.sh_addr.get(LE).wrapping_sub(self.old_address);
            header.sh_offset.set(LE, self.offset.wrapping_add(within));
            header.sh_addr.set(LE, self.address.wrapping_add(within));
        }
    }

    pub(super) fn has(&self, section: usize) -> bool {
        self.sections.contains(&section)
    }

    /// The new address of what was at this one, if it has moved.
    pub(super) fn moved(&self, old: u64) -> Option<u64> {
        old.checked_sub(self.old_address).filter(|&within| within < self.size()).map(|within| self.address + within)
    }

    /// Moves a segment that lay in these sections, and says whether it did.
    pub(super) fn follow(&self, segment: &mut Segment) -> bool {
        let is_inside = !is_load(segment) && !in_file(segment).is_empty() && contains(&self.old, &in_file(segment));
        if is_inside {
            let within = segment.p_offset.get(LE) - self.old.start;
            segment.p_offset.set(LE, self.offset + within);
            segment.p_vaddr.set(LE, self.address + within);
            segment.p_paddr = segment.p_vaddr;
        }
        is_inside
    }

    pub(super) fn take<'data>(&self, file: &mut Splice<'data>) -> Result<Output<'data>, Error> {
        file.take(self.old.clone())
    }

    /// Leaves zeros in the rest of their old place.
    pub(super) fn write_table(&self, elf: &Elf, segments: &[Segment], file: &mut Splice) -> Result<(), Error> {
        let start = elf.header.e_phoff.get(LE);
        let mut table = Output::from(bytes_of_slice(segments).to_vec());
        table.pad_to(self.old.end.saturating_sub(start).max(size_of_val(elf.segments()?) as u64));
        file.replace(start..start + table.size(), table)
    }
}

fn place(section: &Section) -> Range<u64> {
    section.header.sh_offset.get(LE)..section.header.sh_offset.get(LE) + section.data.len() as u64
}

fn is_movable(section: &Section) -> bool {
    use elf::{
        SHT_DYNSYM, SHT_GNU_HASH, SHT_GNU_VERDEF, SHT_GNU_VERNEED, SHT_GNU_VERSYM, SHT_HASH, SHT_NOTE, SHT_STRTAB,
    };
    let kinds =
        [SHT_NOTE, SHT_HASH, SHT_GNU_HASH, SHT_DYNSYM, SHT_STRTAB, SHT_GNU_VERSYM, SHT_GNU_VERDEF, SHT_GNU_VERNEED];
    section.name == ".interp" || kinds.contains(&section.header.sh_type.get(LE))
}

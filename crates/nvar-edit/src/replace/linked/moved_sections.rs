//! Makes room for more program headers by moving the sections that follow them.
//!
//! The program headers stay where they are, since `strip` and older kernels rely on that. They are followed by the
//! loader's own data: notes, `.interp`, and tables that only the dynamic section points at. One small table is evicted
//! to a new segment, and the sections before it shift by a few bytes. That keeps the build id in the first page, which
//! is the only page that a core dump keeps.

use std::ops::Range;

use nvar_formats::elf::{Elf, Section};
use object::pod::bytes_of_slice;
use object::{LittleEndian as LE, elf};

use super::segments::{Cuts, NewSegment, OVERHEAD, Segment, contains, in_file, is_load};
use crate::new_object::SectionHeader;
use crate::output::Splice;
use crate::{Error, Output};

const FIRST_PAGE: u64 = 4096;
/// Linkers write about a dozen such sections. The limit bounds the search, which tries every consecutive range of them.
const MAX_MOVABLE: usize = 64;
/// None of the loader's sections has a larger alignment.
const SHIFT_ALIGNMENT: u64 = 16;

/// The sections that move: `shifted` ones move `shift` bytes later, and `evicted` ones go to the new segment.
#[derive(Default)]
pub(super) struct MovedSections {
    shifted: Move,
    shift: u64,
    evicted: Move,
    /// The tables after the evicted one, which move `pull` bytes earlier if the gap would mislead patchelf.
    pulled: Move,
    pull: u64,
}

/// Adjacent sections that move together.
#[derive(Default)]
struct Move {
    sections: Vec<usize>,
    /// The sections' byte range in the old file.
    old: Range<u64>,
    old_address: u64,
    offset: u64,
    address: u64,
}

impl MovedSections {
    /// Plans the moves that make room for `count` program headers, and that evict the fewest bytes.
    pub(super) fn for_header_count(elf: &Elf, count: usize) -> Result<Self, Error> {
        let start = elf.header.e_phoff.get(LE);
        let table = start..start + (count * size_of::<Segment>()) as u64;
        let load = elf.segments()?.iter().find(|segment| is_load(segment) && contains(&in_file(segment), &table));
        let no_room = |blocker: &str| Error::NoRoomForSegments(blocker.into());
        let load = in_file(load.ok_or_else(|| no_room("the end of their segment"))?);
        let stored = elf.sections().iter().enumerate().filter(|(_, section)| !section.data.is_empty());
        let mut following = Vec::from_iter(
            stored.filter(|(_, section)| file_range(section).end > start && file_range(section).start < load.end),
        );
        following.sort_by_key(|(_, section)| file_range(section).start);
        let is_movable = |(_, section): &&(usize, &Section)| stays_in_front(section) || is_loaders_table(section);
        let movable = following.iter().take(MAX_MOVABLE).take_while(is_movable).count();
        let start_of =
            |position: usize| following.get(position).map_or(load.end, |(_, section)| file_range(section).start);
        let shift = table.end.saturating_sub(start_of(0)).next_multiple_of(SHIFT_ALIGNMENT);

        let plan = |(evicted, end): (Range<usize>, usize)| {
            let (shifted, pulled) = (&following[..evicted.start], &following[evicted.end..end]);
            let freed = table.end.max(Move::of(shifted).old.end + shift)..start_of(evicted.end);
            let this = Self {
                shifted: Move::of(shifted),
                shift,
                evicted: Move::of(&following[evicted.clone()]),
                pulled: Move::of(pulled),
                pull: freed.end.checked_sub(freed.start)? / SHIFT_ALIGNMENT * SHIFT_ALIGNMENT,
            };
            let gap = if pulled.is_empty() { freed } else { this.pulled.old.end - this.pull..start_of(end) };
            let leaves_first_page = |&(_, note): &(usize, &Section)| {
                note.header.sh_type.get(LE) == elf::SHT_NOTE
                    && (FIRST_PAGE + 1..=FIRST_PAGE + shift).contains(&(file_range(note).end + shift))
            };
            let is_valid = gap.start <= gap.end
                && following[evicted.start..end].iter().all(|(_, section)| is_loaders_table(section))
                && !shifted.iter().any(leaves_first_page);
            let in_front = [shifted, pulled].concat();
            (is_valid && suits_patchelf(elf, &table, &gap, &in_front, &following[evicted])).then_some(this)
        };
        let ranges = (0..=movable).flat_map(|first| (first..=movable).map(move |end| first..end));
        let in_place = ranges.clone().map(|range| (range.clone(), range.end));

        let blocker = || {
            following
                .get(movable)
                .map_or("the end of their segment".to_owned(), |(_, next)| format!("section {}", next.name))
        };
        let mut best = in_place.filter_map(plan).min_by_key(Self::size);
        if best.is_none() && elf.header.e_type.get(LE) == elf::ET_EXEC {
            best = ranges.filter_map(|range| plan((range, movable))).min_by_key(Self::size);
        }
        best.ok_or_else(|| no_room(&blocker()))
    }

    /// Returns the number of bytes that go to the new segment.
    pub(super) fn size(&self) -> u64 {
        self.evicted.size()
    }

    pub(super) fn place(&mut self, cuts: &Cuts, new_segment: &mut NewSegment, headers: &mut [SectionHeader]) {
        let Self { shifted, shift, evicted, pulled, pull } = self;
        (pulled.offset, pulled.address) =
            (cuts.offset(pulled.old.start).wrapping_sub(*pull), pulled.old_address.wrapping_sub(*pull));
        (shifted.offset, shifted.address) =
            (cuts.offset(shifted.old.start) + *shift, shifted.old_address.wrapping_add(*shift));
        if !evicted.sections.is_empty() {
            (evicted.offset, evicted.address) =
                new_segment.reserve(evicted.size(), OVERHEAD / 2, evicted.old_address % (OVERHEAD / 2));
        }
        for each in self.moves() {
            for &number in &each.sections {
                let header = &mut headers[number];
                let within = header.sh_addr.get(LE).wrapping_sub(each.old_address);
                header.sh_offset.set(LE, each.offset.wrapping_add(within));
                header.sh_addr.set(LE, each.address.wrapping_add(within));
            }
        }
    }

    pub(super) fn has(&self, section: usize) -> bool {
        self.moves().iter().any(|each| each.sections.contains(&section))
    }

    /// Returns the new address of the data at address `old`, if it has moved.
    pub(super) fn moved(&self, old: u64) -> Option<u64> {
        self.moves().iter().find_map(|each| {
            let within = old.checked_sub(each.old_address).filter(|&within| within < each.size())?;
            Some(each.address.wrapping_add(within))
        })
    }

    /// Updates a segment that lies within the moved sections, such as PT_NOTE, and returns whether it did.
    pub(super) fn follow(&self, segment: &mut Segment) -> bool {
        let is_inside =
            |each: &&Move| !is_load(segment) && !in_file(segment).is_empty() && contains(&each.old, &in_file(segment));
        let Some(each) = self.moves().into_iter().find(is_inside) else { return false };
        let within = segment.p_offset.get(LE) - each.old.start;
        segment.p_offset.set(LE, each.offset + within);
        segment.p_vaddr.set(LE, each.address.wrapping_add(within));
        segment.p_paddr = segment.p_vaddr;
        true
    }

    /// Takes the evicted sections out of `file`, for the new segment.
    pub(super) fn take<'data>(&self, file: &mut Splice<'data>) -> Result<Output<'data>, Error> {
        file.take(self.evicted.old.clone())
    }

    /// Writes the program headers and the shifted sections after them, and zeroes the rest of the old ranges.
    pub(super) fn write_table(&self, elf: &Elf, segments: &[Segment], file: &mut Splice) -> Result<(), Error> {
        let start = elf.header.e_phoff.get(LE);
        let mut table = Output::from(bytes_of_slice(segments).to_vec());
        if !self.shifted.sections.is_empty() {
            table.pad_to((self.shifted.old.start + self.shift).saturating_sub(start));
            table.append(file.take(self.shifted.old.clone())?);
        }
        if !self.pulled.sections.is_empty() {
            table.pad_to((self.pulled.old.start - self.pull).saturating_sub(start));
            table.append(file.take(self.pulled.old.clone())?);
        }
        let end = self.evicted.old.end.max(self.pulled.old.end);
        table.pad_to(end.saturating_sub(start).max(size_of_val(elf.segments()?) as u64));
        file.replace(start..start + table.size(), table)
    }

    fn moves(&self) -> [&Move; 3] {
        [&self.shifted, &self.evicted, &self.pulled]
    }
}

impl Move {
    fn of(sections: &[(usize, &Section)]) -> Self {
        let Some((_, first)) = sections.first() else { return Self::default() };
        let end = sections.iter().map(|(_, section)| file_range(section).end).max().unwrap_or(0);
        let sections = sections.iter().map(|&(number, _)| number).collect();
        Self { sections, old: file_range(first).start..end, old_address: first.address(), ..Self::default() }
    }

    fn size(&self) -> u64 {
        self.old.end - self.old.start
    }
}

/// Whether patchelf 0.14 to 0.18 can edit the result. `gap` is the range that stays empty before the first section that
/// does not move.
fn suits_patchelf(
    elf: &Elf,
    table: &Range<u64>,
    gap: &Range<u64>,
    in_front: &[(usize, &Section)],
    evicted: &[(usize, &Section)],
) -> bool {
    let of_type = |kind| elf.sections().iter().filter(move |section| section.header.sh_type.get(LE) == kind);
    if elf.header.e_type.get(LE) != elf::ET_EXEC {
        // patchelf adds a program header for each note, and one more. It makes room by moving sections in the order of
        // the section table, and stops at the first that is far away, as an evicted one is.
        let added = of_type(elf::SHT_NOTE).count() + 2;
        return gap.end >= table.end + (added * size_of::<Segment>()) as u64;
    }
    // In a non-PIE executable, patchelf rewrites everything up to the section after `.dynstr`, and aborts if there is
    // none. If `.dynamic` fits there too, patchelf puts it in that read-only segment, and the loader crashes.
    let is_dynstr = |(_, section): &(usize, &Section)| section.name == ".dynstr";
    let is_past_rewritten = in_front.iter().rev().skip(1).any(is_dynstr);
    let holds_dynamic = of_type(elf::SHT_DYNAMIC).any(|dynamic| dynamic.data.len() as u64 <= gap.end - gap.start);
    !evicted.iter().any(is_dynstr) && (is_past_rewritten || !holds_dynamic)
}

fn file_range(section: &Section) -> Range<u64> {
    section.header.sh_offset.get(LE)..section.header.sh_offset.get(LE) + section.data.len() as u64
}

fn stays_in_front(section: &Section) -> bool {
    section.name == ".interp" || section.header.sh_type.get(LE) == elf::SHT_NOTE
}

fn is_loaders_table(section: &Section) -> bool {
    use elf::{SHT_DYNSYM, SHT_GNU_HASH, SHT_GNU_VERDEF, SHT_GNU_VERNEED, SHT_GNU_VERSYM, SHT_HASH, SHT_STRTAB};
    let kinds = [SHT_HASH, SHT_GNU_HASH, SHT_DYNSYM, SHT_STRTAB, SHT_GNU_VERSYM, SHT_GNU_VERDEF, SHT_GNU_VERNEED];
    kinds.contains(&section.header.sh_type.get(LE))
}

//! Computes the program headers of a file that has had pages cut out, and a new segment added at its end.

use std::ops::Range;

use nvar_formats::elf::Elf;
use object::{LittleEndian as LE, U32, U64, elf};

use crate::object_writer::MAX_ALIGNMENT;
use crate::output::bad_layout;
use crate::{Error, Output};

/// A little-endian ELF64 program header.
pub(super) type Segment = elf::ProgramHeader64<LE>;

/// The most padding that the new segment needs for the sections that the program headers evict.
pub(super) const OVERHEAD: u64 = 64;
/// No address space is larger than this, and sums of a few such numbers do not overflow.
const MAX_ADDRESS: u64 = 1 << 60;

/// The pages that are removed from the file.
pub(super) struct Cuts {
    /// The freed byte ranges, in file order. A whole number of pages is cut from each.
    freed: Vec<Range<u64>>,
    /// Offsets and addresses must stay congruent modulo this size.
    page: u64,
}

impl Cuts {
    pub(super) fn new(elf: &Elf, freed: impl Iterator<Item = Range<u64>>) -> Result<Self, Error> {
        let loads = Vec::from_iter(elf.segments()?.iter().filter(|segment| is_load(segment)));
        let fields = |segment: &Segment| [segment.p_offset, segment.p_vaddr, segment.p_filesz, segment.p_memsz];
        if elf.segments()?.iter().flat_map(fields).any(|field| field.get(LE) > MAX_ADDRESS) {
            return Err(bad_layout());
        }
        // Older linkers align segments for huge pages, which is not required, so `p_align` is ignored.
        let largest_page = if elf.header.e_machine.get(LE) == elf::EM_X86_64 { 4 << 10 } else { 64 << 10 };
        let loaded = elf.sections().iter().filter(|section| section.header.sh_flags.get(LE).contains(elf::SHF_ALLOC));
        let page = loaded.map(|section| section.header.sh_addralign.get(LE)).fold(largest_page, u64::max);
        if page > MAX_ALIGNMENT {
            return Err(Error::TooLarge(format!("a section alignment of {page}")));
        }
        let mut freed = Vec::from_iter(freed.filter(|range| range.end - range.start >= page));
        freed.sort_by_key(|range| range.start);
        let is_loaded = |range: &Range<u64>| loads.iter().any(|load| contains(&in_file(load), range));
        let is_valid = freed.iter().all(is_loaded) && freed.is_sorted_by(|one, next| one.end <= next.start);
        if is_valid { Ok(Self { freed, page }) } else { Err(bad_layout()) }
    }

    pub(super) fn clear(&mut self) {
        self.freed.clear();
    }

    pub(super) fn total(&self) -> u64 {
        self.within(&(0..u64::MAX))
    }

    pub(super) fn within(&self, range: &Range<u64>) -> u64 {
        let inside = self.freed.iter().filter(|freed| contains(range, freed));
        inside.map(|freed| (freed.end - freed.start) / self.page * self.page).sum()
    }

    /// Maps an offset in the old file to its offset after the cuts.
    pub(super) fn offset(&self, old: u64) -> u64 {
        old - self.within(&(0..old))
    }

    /// Returns the old segments, split at the cuts. They still have their old offsets.
    pub(super) fn segments(&self, elf: &Elf) -> Result<Vec<Segment>, Error> {
        let mut segments = Vec::new();
        for &segment in elf.segments()? {
            let mut rest = segment;
            for freed in self.freed.iter().filter(|freed| is_load(&segment) && contains(&in_file(&segment), freed)) {
                let (kept, skipped) = (freed.start - rest.p_offset.get(LE), freed.end - rest.p_offset.get(LE));
                segments.push(Segment { p_filesz: U64::new(LE, kept), p_memsz: U64::new(LE, kept), ..rest });
                for start in [&mut rest.p_offset, &mut rest.p_vaddr, &mut rest.p_paddr] {
                    start.set(LE, start.get(LE).wrapping_add(skipped));
                }
                for size in [&mut rest.p_filesz, &mut rest.p_memsz] {
                    size.set(LE, size.get(LE).saturating_sub(skipped));
                }
            }
            segments.push(rest);
        }
        segments.retain(|segment| !is_load(segment) || segment.p_memsz.get(LE) > 0);
        Ok(segments)
    }
}

/// The new segment at the end of the file.
pub(super) struct NewSegment {
    /// The file offset of each reservation.
    offsets: Vec<u64>,
    end: u64,
    /// The value to add to a file offset to get its address.
    distance: u64,
    page: u64,
}

impl NewSegment {
    pub(super) fn new(elf: &Elf, cuts: &Cuts) -> Result<Self, Error> {
        let ends = elf.segments()?.iter().map(|segment| segment.p_vaddr.get(LE) + segment.p_memsz.get(LE));
        let (free, end) =
            (ends.max().unwrap_or(0).next_multiple_of(cuts.page), elf.bytes().len() as u64 - cuts.total());
        Ok(Self { offsets: Vec::new(), end, distance: free.wrapping_sub(end - end % cuts.page), page: cuts.page })
    }

    /// Reserves `size` bytes, and returns their offset and address, which are `skew` bytes past a multiple of
    /// `alignment`.
    pub(super) fn reserve(&mut self, size: u64, alignment: u64, skew: u64) -> (u64, u64) {
        let offset = self.end.next_multiple_of(alignment.max(1)) + skew;
        self.offsets.push(offset);
        self.end = offset + size;
        (offset, offset.wrapping_add(self.distance))
    }

    /// Returns the final program headers. `follow` updates a segment whose sections have moved, and returns whether it
    /// did.
    pub(super) fn segments(
        &self,
        elf: &Elf,
        cuts: &Cuts,
        follow: impl Fn(&mut Segment) -> bool,
    ) -> Result<Vec<Segment>, Error> {
        let mut segments = cuts.segments(elf)?;
        for segment in &mut segments {
            if !follow(segment) {
                segment.p_offset.set(LE, cuts.offset(segment.p_offset.get(LE)));
            }
            if is_load(segment) {
                segment.p_align.set(LE, segment.p_align.get(LE).min(self.page));
            }
        }
        if let Some(&start) = self.offsets.first() {
            let (address, size) = (U64::new(LE, start.wrapping_add(self.distance)), U64::new(LE, self.end - start));
            let own = Segment {
                p_type: U32::new(LE, elf::PT_LOAD),
                p_flags: U32::new(LE, elf::PF_R),
                p_offset: U64::new(LE, start),
                p_vaddr: address,
                p_paddr: address,
                p_filesz: size,
                p_memsz: size,
                p_align: U64::new(LE, self.page),
            };
            segments.insert(segments.iter().rposition(is_load).map_or(0, |last| last + 1), own);
        }
        let table_size = U64::new(LE, size_of_val(&segments[..]) as u64);
        for table in segments.iter_mut().filter(|segment| segment.p_type.get(LE) == elf::PT_PHDR) {
            (table.p_filesz, table.p_memsz) = (table_size, table_size);
        }
        Ok(segments)
    }

    /// Appends the segment to `file`. `contents` must be in the order of their reservations; empty ones are ignored.
    pub(super) fn append<'data>(&self, mut file: Output<'data>, contents: Vec<Output<'data>>) -> Output<'data> {
        for (&offset, contents) in self.offsets.iter().zip(contents.into_iter().filter(|each| each.size() > 0)) {
            file.pad_to(offset);
            file.append(contents);
        }
        file
    }
}

pub(super) fn is_load(segment: &Segment) -> bool {
    segment.p_type.get(LE) == elf::PT_LOAD
}

pub(super) fn in_file(segment: &Segment) -> Range<u64> {
    segment.p_offset.get(LE)..segment.p_offset.get(LE).saturating_add(segment.p_filesz.get(LE))
}

pub(super) fn contains(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

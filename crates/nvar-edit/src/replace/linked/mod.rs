//! Rewrites the GPU sections of an executable or a shared library. No host code or data changes its address.
//!
//! A section that shrinks stays where it is. The pages that it frees are cut from the file, which splits their segment
//! in two. If the program headers cannot grow, as in a static executable, those pages stay as zeros. A section that
//! grows moves to a new segment, after all others in memory and in the file.

mod moved_sections;
mod pointers;
mod segments;

use std::collections::BTreeMap;
use std::ops::Range;

use nvar_formats::elf::Elf;
use object::pod::{bytes_of, bytes_of_slice};
use object::{LittleEndian as LE, elf};

use self::moved_sections::MovedSections;
use self::segments::{Cuts, NewSegment};
use super::layout::{SectionLayout, StoredContainer};
use crate::output::{Splice, bad_layout};
use crate::{Error, Output};

pub(super) fn rewrite<'data>(
    elf: &Elf<'data>,
    mut file: Splice<'data>,
    layouts: BTreeMap<usize, Vec<StoredContainer<'data>>>,
) -> Result<Output<'data>, Error> {
    elf.host_machine()?;
    let mut changed = lay_out(elf, layouts)?;
    let mut cuts = Cuts::new(elf, changed.values().map(ChangedSection::freed))?;
    let has_grown = changed.values().any(ChangedSection::has_grown);
    let mut moved_sections = MovedSections::for_header_count(elf, cuts.segments(elf)?.len() + 1);
    // Cutting pages is not worthwhile if the new segment costs more bytes than the cuts save.
    if !has_grown
        && !moved_sections
            .as_ref()
            .is_ok_and(|moved_sections| moved_sections.size() + segments::OVERHEAD < cuts.total())
    {
        cuts.clear();
    }
    if !has_grown && cuts.total() == 0 {
        moved_sections = Ok(MovedSections::default());
    }
    let mut moved_sections = moved_sections?;

    let mut new_segment = NewSegment::new(elf, &cuts)?;
    let mut headers = Vec::from_iter(elf.sections().iter().map(|section| *section.header));
    for header in &mut headers {
        header.sh_offset.set(LE, cuts.offset(header.sh_offset.get(LE)));
    }
    moved_sections.place(&cuts, &mut new_segment, &mut headers);
    for (&number, section) in &mut changed {
        let header = &mut headers[number];
        header.sh_size.set(LE, section.layout.contents.size());
        if section.has_grown() {
            let (offset, address) = new_segment.reserve(section.layout.contents.size(), header.sh_addralign.get(LE), 0);
            header.sh_offset.set(LE, offset);
            header.sh_addr.set(LE, address);
            section.address = address;
        }
    }
    pointers::fix(elf, &changed, &moved_sections, &mut file)?;

    let mut contents = vec![moved_sections.take(&mut file)?];
    for section in changed.into_values() {
        let (room, has_grown) = (section.old.end - section.old.start - cuts.within(&section.old), section.has_grown());
        let mut left = section.layout.contents;
        if has_grown {
            contents.push(std::mem::take(&mut left));
        }
        left.pad_to(room);
        file.replace(section.old, left)?;
    }
    let mut header = *elf.header;
    if cuts.total() > 0 || has_grown {
        let segments = new_segment.segments(elf, &cuts, |segment| moved_sections.follow(segment))?;
        header.e_phnum.set(LE, u16::try_from(segments.len()).map_err(|_| bad_layout())?);
        moved_sections.write_table(elf, &segments, &mut file)?;
    }
    header.e_shoff.set(LE, cuts.offset(header.e_shoff.get(LE)));
    header.e_phoff.set(LE, cuts.offset(header.e_phoff.get(LE)));
    file.overwrite(0, bytes_of(&header))?;
    file.overwrite(elf.header.e_shoff.get(LE), bytes_of_slice(&headers))?;
    Ok(new_segment.append(file.finish()?, contents))
}

fn lay_out<'data>(
    elf: &Elf,
    layouts: BTreeMap<usize, Vec<StoredContainer<'data>>>,
) -> Result<BTreeMap<usize, ChangedSection<'data>>, Error> {
    let pinned = pointers::pinned_addresses(elf, &layouts);
    let mut changed = BTreeMap::new();
    for (number, containers) in layouts {
        let section = &elf.sections()[number];
        if !section.header.sh_flags.get(LE).contains(elf::SHF_ALLOC) {
            return Err(nvar_formats::Error::unsupported(format!(
                "section {} is not allocated (no SHF_ALLOC)",
                section.name
            ))
            .into());
        }
        let (start, room, address) = (section.header.sh_offset.get(LE), section.data.len() as u64, section.address());
        let is_pinned = |offset: u64| pinned.contains(&address.wrapping_add(offset));
        let has_pinned = containers.iter().any(|stored| is_pinned(stored.offset - start));
        let layout = SectionLayout::pack(containers, start, section.header.sh_addralign.get(LE), is_pinned)?;
        if has_pinned && layout.contents.size() > room {
            return Err(Error::NoRoom { offset: start, room, new: layout.contents.size() });
        }
        changed.insert(number, ChangedSection { layout, old: start..start + room, old_address: address, address });
    }
    Ok(changed)
}

/// A section of GPU code, with its new contents.
struct ChangedSection<'data> {
    layout: SectionLayout<'data>,
    /// The section's byte range in the old file.
    old: Range<u64>,
    old_address: u64,
    address: u64,
}

impl ChangedSection<'_> {
    fn has_grown(&self) -> bool {
        self.layout.contents.size() > self.old.end - self.old.start
    }

    /// Returns the part of the old range that the section no longer needs.
    fn freed(&self) -> Range<u64> {
        if self.has_grown() { self.old.clone() } else { self.old.start + self.layout.contents.size()..self.old.end }
    }
}

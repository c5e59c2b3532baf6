//! Rewrites the GPU sections of an executable or a shared library. No host code or data changes its address.
//!
//! A section that shrinks stays where it is. The pages that it frees are cut from the file, which splits their segment
//! in two. If the program headers cannot grow, as in a static executable, those pages stay as zeros. A section that
//! grows moves to a new segment, after all others in memory and in the file.

mod changed;
mod displaced;
mod pointers;
mod segments;

use std::collections::BTreeMap;

use nvar_formats::elf::Elf;
use object::pod::{bytes_of, bytes_of_slice};
use object::{LittleEndian as LE, elf};

use self::changed::Changed;
use self::displaced::Displaced;
use self::segments::{Cuts, Tail};
use super::run::{Run, Slot};
use crate::splice::{Splice, misplaced};
use crate::{Error, Output};

pub(super) fn rewrite<'data>(
    elf: &Elf<'data>,
    mut file: Splice<'data>,
    runs: BTreeMap<usize, Vec<Slot<'data>>>,
) -> Result<Output<'data>, Error> {
    elf.host_machine()?;
    let mut changed = lay_out(elf, runs)?;
    let mut cuts = Cuts::new(elf, changed.values().map(Changed::freed))?;
    let has_grown = changed.values().any(Changed::has_grown);
    let mut displaced = Displaced::by_table_of(elf, cuts.segments(elf)?.len() + 1);
    // Cutting pages is not worthwhile if the new segment costs more bytes than the cuts save.
    if !has_grown && !displaced.as_ref().is_ok_and(|displaced| displaced.size() + segments::OVERHEAD < cuts.total()) {
        cuts.clear();
    }
    if !has_grown && cuts.total() == 0 {
        displaced = Ok(Displaced::default());
    }
    let mut displaced = displaced?;

    let mut tail = Tail::new(elf, &cuts)?;
    let mut headers = Vec::from_iter(elf.sections().iter().map(|section| *section.header));
    headers.iter_mut().for_each(|header| header.sh_offset.set(LE, cuts.offset(header.sh_offset.get(LE))));
    displaced.place(&cuts, &mut tail, &mut headers);
    for (&number, section) in &mut changed {
        let header = &mut headers[number];
        header.sh_size.set(LE, section.run.contents.size());
        if section.has_grown() {
            let (offset, address) = tail.reserve(section.run.contents.size(), header.sh_addralign.get(LE), 0);
            header.sh_offset.set(LE, offset);
            header.sh_addr.set(LE, address);
            section.address = address;
        }
    }
    pointers::fix(elf, &changed, &displaced, &mut file)?;

    let mut contents = vec![displaced.take(&mut file)?];
    for section in changed.into_values() {
        let (room, has_grown) = (section.old.end - section.old.start - cuts.within(&section.old), section.has_grown());
        let mut left = section.run.contents;
        if has_grown {
            contents.push(std::mem::take(&mut left));
        }
        left.pad_to(room);
        file.replace(section.old, left)?;
    }
    let mut header = *elf.header;
    if cuts.total() > 0 || has_grown {
        let segments = tail.segments(elf, &cuts, |segment| displaced.follow(segment))?;
        header.e_phnum.set(LE, u16::try_from(segments.len()).map_err(|_| misplaced())?);
        displaced.write_table(elf, &segments, &mut file)?;
    }
    header.e_shoff.set(LE, cuts.offset(header.e_shoff.get(LE)));
    header.e_phoff.set(LE, cuts.offset(header.e_phoff.get(LE)));
    file.overwrite(0, bytes_of(&header))?;
    file.overwrite(elf.header.e_shoff.get(LE), bytes_of_slice(&headers))?;
    Ok(tail.append(file.finish()?, contents))
}

fn lay_out<'data>(
    elf: &Elf,
    runs: BTreeMap<usize, Vec<Slot<'data>>>,
) -> Result<BTreeMap<usize, Changed<'data>>, Error> {
    let fixed = pointers::fixed_addresses(elf, &runs);
    let mut changed = BTreeMap::new();
    for (number, slots) in runs {
        let section = &elf.sections()[number];
        if !section.header.sh_flags.get(LE).contains(elf::SHF_ALLOC) {
            return Err(nvar_formats::Error::unsupported(format!("section {} is not loaded", section.name)).into());
        }
        let (start, room, address) = (section.header.sh_offset.get(LE), section.data.len() as u64, section.address());
        let is_fixed = |offset: u64| fixed.contains(&address.wrapping_add(offset));
        let has_fixed = slots.iter().any(|slot| is_fixed(slot.offset - start));
        let run = Run::pack(slots, start, section.header.sh_addralign.get(LE), is_fixed)?;
        if has_fixed && run.contents.size() > room {
            return Err(Error::NoRoom { place: start, room, new: run.contents.size() });
        }
        changed.insert(number, Changed { run, old: start..start + room, old_address: address, address });
    }
    Ok(changed)
}

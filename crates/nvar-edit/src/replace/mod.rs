//! Puts rebuilt containers back into their file, and updates everything that points at them.

mod linked;
mod object;
mod run;

use std::collections::BTreeMap;

use nvar_formats::elf::Elf;
use nvar_formats::inventory::{Form, Holder, Home};

use self::run::{Run, Slot};
use crate::container::Contents;
use crate::splice::Splice;
use crate::{Error, Output, Rebuilt};

/// Returns the file with its containers replaced. `rebuilt` has one item for each container, which is `None` if it is
/// unchanged.
pub fn replace_containers<'data>(
    holder: &Holder<'data>,
    rebuilt: Vec<Option<Rebuilt<'data>>>,
) -> Result<Output<'data>, Error> {
    let mut file = Splice::new(holder.bytes);
    let mut runs: BTreeMap<Option<usize>, Vec<Slot>> = BTreeMap::new();
    let mut sections = None;
    for (container, rebuilt) in holder.containers.iter().zip(rebuilt) {
        let (contents, record) = rebuilt.map(|rebuilt| (rebuilt.contents, rebuilt.record)).unzip();
        let new = match contents {
            Some(Contents::Sections(changes)) => {
                sections = Some(changes);
                continue;
            }
            Some(Contents::Bytes(bytes)) => Some(bytes),
            None => None,
        };
        let record = record.flatten().as_ref().or(container.record.as_ref()).map(|record| record.to_bytes().into());
        let slot = Slot { old: container.bytes, offset: container.offset as u64, new, record };
        match container.home {
            _ if container.form == Form::BundleSections => {}
            Home::File => runs.entry(None).or_default().push(slot),
            Home::Section(number, _) => runs.entry(Some(number)).or_default().push(slot),
            Home::Data(_) => slot.write_in_place(&mut file)?,
        }
    }
    if let Some(slots) = runs.remove(&None) {
        return Ok(Run::pack(slots, 0, u64::MAX, |_| false)?.contents);
    }
    let is_changed = |(number, slots): (Option<usize>, Vec<Slot<'data>>)| {
        number.filter(|_| slots.iter().any(|slot| slot.new.is_some())).map(|number| (number, slots))
    };
    let runs: BTreeMap<_, _> = runs.into_iter().filter_map(is_changed).collect();
    match sections {
        None if runs.is_empty() => file.finish(),
        Some(_) if holder.is_linked => {
            Err(nvar_formats::Error::unsupported("a linked file with relocatable HIP code cannot be rewritten").into())
        }
        None if holder.is_linked => linked::rewrite(&Elf::parse(holder.bytes)?, file, runs),
        _ => object::rewrite(&Elf::parse(holder.bytes)?, file, runs, sections.unwrap_or_default()),
    }
}

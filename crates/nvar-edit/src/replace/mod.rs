//! Puts rebuilt containers back into their file, and updates everything that points at them.

mod layout;
mod linked;
mod object;

use std::collections::BTreeMap;

use nvar_formats::elf::Elf;
use nvar_formats::inventory::{ContainerLocation, Form, HostFile};

use self::layout::{SectionLayout, StoredContainer};
use crate::container::RebuiltContents;
use crate::output::Splice;
use crate::{Error, Output, Rebuilt};

/// Returns the file with its containers replaced. `rebuilt` has one item for each container, which is `None` if it is
/// unchanged.
pub fn replace_containers<'data>(
    host_file: &HostFile<'data>,
    rebuilt: Vec<Option<Rebuilt<'data>>>,
) -> Result<Output<'data>, Error> {
    if host_file.is_for_windows {
        return Err(nvar_formats::Error::unsupported("nvar cannot rewrite a file for Windows").into());
    }
    let mut file = Splice::new(host_file.bytes);
    let mut layouts: BTreeMap<Option<usize>, Vec<StoredContainer>> = BTreeMap::new();
    let mut sections = None;
    for (container, rebuilt) in host_file.containers.iter().zip(rebuilt) {
        let (contents, record) = rebuilt.map(|rebuilt| (rebuilt.contents, rebuilt.record)).unzip();
        let new = match contents {
            Some(RebuiltContents::Sections(changes)) => {
                sections = Some(changes);
                continue;
            }
            Some(RebuiltContents::Bytes(bytes)) => Some(bytes),
            None => None,
        };
        let record = record.flatten().as_ref().or(container.record.as_ref()).map(|record| record.to_bytes().into());
        let stored = StoredContainer { old: container.bytes, offset: container.offset as u64, new, record };
        match container.location {
            _ if matches!(container.form, Form::BundleSections | Form::Gimple { .. } | Form::GccImage) => {}
            ContainerLocation::File => layouts.entry(None).or_default().push(stored),
            ContainerLocation::Section(number, _) => layouts.entry(Some(number)).or_default().push(stored),
            ContainerLocation::Data(_) => {
                let old_record = container.record.as_ref().map_or(0, |record| record.to_bytes().len());
                stored.write_in_place((container.bytes.len() + old_record) as u64, &mut file)?;
            }
        }
    }
    if let Some(containers) = layouts.remove(&None) {
        return Ok(SectionLayout::pack(containers, 0, u64::MAX, |_| false)?.contents);
    }
    let is_changed = |(number, containers): (Option<usize>, Vec<StoredContainer<'data>>)| {
        if containers.iter().any(|stored| stored.new.is_some()) { Some((number?, containers)) } else { None }
    };
    let layouts: BTreeMap<_, _> = layouts.into_iter().filter_map(is_changed).collect();
    match sections {
        None if layouts.is_empty() => file.finish(),
        Some(_) if host_file.is_linked => {
            Err(nvar_formats::Error::unsupported("a linked file with relocatable HIP code cannot be rewritten").into())
        }
        None if host_file.is_linked => linked::rewrite(&Elf::parse(host_file.bytes)?, file, layouts),
        _ => object::rewrite(&Elf::parse(host_file.bytes)?, file, layouts, sections.unwrap_or_default()),
    }
}

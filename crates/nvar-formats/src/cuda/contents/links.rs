//! Each device link's fatbin and modules.
//!
//! A link has a function for each module, which names its id, and one that they all call, which names its table.
//! A compiler puts that one after the others, before them, or into each.

use std::collections::BTreeMap;

use super::layout::{FATBIN_POINTER, Layout};
use crate::Result;
use crate::cuda::module::FINISHED;
use crate::cuda::{Image, ModuleId};
use crate::elf::Elf;

/// One device link inside a host file: the ids of the modules that it covers, and its images if they were found.
pub struct HeldLink<'data> {
    pub ids: Vec<ModuleId>,
    pub images: Option<Vec<Image<'data>>>,
    /// Whether this may be several device links that cannot be told apart.
    pub may_be_several: bool,
}

/// Finds the file's device links, and removes their fatbins from `finished`.
///
/// A device link has one registration function for each module, which refers to the module's id, and one helper that
/// they all call, which refers to the link's table. The compiler puts the helper after the others or before them, or
/// inlines it.
pub(super) fn read<'data>(
    elf: &Elf<'data>,
    layout: &Layout,
    finished: &mut BTreeMap<u64, Vec<Image<'data>>>,
) -> Result<Vec<HeldLink<'data>>> {
    let has_links = !layout.link_wrappers.is_empty();
    let fatbins = if has_links { layout.targets(elf, FATBIN_POINTER, FINISHED)? } else { Default::default() };
    let mut links = Vec::new();
    for wrapper in &layout.link_wrappers {
        let images = fatbins.get(wrapper).and_then(|offset| finished.remove(offset));
        let uses = layout.link_tables.get(wrapper).map_or(&[][..], |&table| layout.uses_of(table));
        // nvcc adds a device link of no modules by default, and such a link never refers to its table.
        if layout.link_wrappers.len() == 1 || layout.uses.is_none() || !uses.is_empty() {
            links.push((uses, images));
        }
    }
    // A registration function that was discarded belonged to a link that was discarded too, or to one that can never
    // register.
    let is_gone = |(address, _): &(u64, ModuleId)| layout.uses.is_some() && layout.uses_of(*address).is_empty();
    let lists = Vec::from_iter(layout.linked.iter().filter(|list| !list.iter().all(is_gone)));
    let ids = |list: &&Vec<(u64, ModuleId)>| Vec::from_iter(list.iter().map(|(_, id)| id.clone()));
    let split = match links.len() == lists.len() {
        true => Some(lists.iter().map(|list| (ids(list), list.iter().any(is_gone))).collect()),
        false => split(layout, lists.iter().copied().flatten(), &Vec::from_iter(links.iter().map(|&(uses, _)| uses))),
    };
    let link = |((ids, may_be_several), (_, images))| HeldLink { ids, images, may_be_several };
    let joined = |list| HeldLink { ids: ids(list), images: None, may_be_several: layout.link_wrappers.len() > 1 };
    Ok(split.map_or_else(|| lists.iter().map(joined).collect(), |all| all.into_iter().zip(links).map(link).collect()))
}

/// Assigns the ids to device links by the order of the code. `links` has, for each link, the addresses that refer to
/// its table.
fn split<'l>(
    layout: &Layout,
    ids: impl Iterator<Item = &'l (u64, ModuleId)>,
    links: &[&[u64]],
) -> Option<Vec<(Vec<ModuleId>, bool)>> {
    let placed = ids.map(|(address, id)| Some((*layout.uses_of(*address).first()?, id)));
    let mut ids = placed.collect::<Option<BTreeMap<_, _>>>()?;
    let mut lists = Vec::new();
    for (position, uses) in links.iter().enumerate() {
        let has_ids_before = ids.first_key_value()?.0 < uses.first()?;
        let end = if has_ids_before { uses.last() } else { links.get(position + 1).and_then(|next| next.first()) };
        let rest = ids.split_off(end.unwrap_or(&u64::MAX));
        lists.push(Vec::from_iter(std::mem::replace(&mut ids, rest).into_values().cloned()));
    }
    (ids.is_empty() && lists.iter().all(|list| !list.is_empty()))
        .then(|| lists.into_iter().map(|list| (list, false)).collect())
}

//! All the CUDA code of an object or a linked file, as its constructors will hand it to the runtime.
//!
//! A linker joins each section of module.rs in the order of its inputs, and `--gc-sections` drops the id of a module
//! without host code while it keeps its fatbin. A wrapper is of version 2 for a device link, and 1 for anything else.

use std::collections::{HashMap, HashSet};

use super::module::{FINISHED, IDS, Id, RELOCATABLE, WRAPPER_SIZE, WRAPPERS, ids};
use super::{Image, ModuleId, ModuleSymbol, fatbin};
use crate::Result;
use crate::elf::{AddressUse, Dynamic, Elf, Section};

const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();
const FATBIN_POINTER: u64 = 8;

#[derive(Default)]
pub struct Contents<'data> {
    /// In the order of their constructors.
    pub modules: Vec<HeldModule<'data>>,
    /// The images of each device link.
    pub links: Vec<Vec<Image<'data>>>,
    /// The modules that those cover, in the same order. Nothing parts the lists of two links that are neighbours.
    pub linked_ids: Vec<Vec<ModuleId>>,
    /// The images of each file that was compiled without `-dc`.
    pub whole: Vec<Vec<Image<'data>>>,
}

pub struct HeldModule<'data> {
    pub id: ModuleId,
    /// `None` if its fatbin is gone, or cannot be told from the others.
    pub images: Option<Vec<Image<'data>>>,
    /// A device-only copy has none. `None` if the file does not tell.
    pub has_constructor: Option<bool>,
}

impl<'data> Contents<'data> {
    /// `called` are the modules whose `__cudaRegisterLinkedBinary` the file's symbols show a call to.
    pub fn of(elf: &Elf<'data>, called: &HashSet<ModuleId>) -> Result<Self> {
        let start = |name| elf.sections().iter().find(|section| section.name == name).map_or(0, Section::address);
        let mut this = Self::default();
        let mut held = Vec::new();
        let mut follows_linked = false;
        for (offset, id) in ids(elf) {
            let is_linked = matches!(id, Id::Linked(_));
            match id {
                Id::Linked(id) if follows_linked && let Some(list) = this.linked_ids.last_mut() => list.push(id),
                Id::Linked(id) => this.linked_ids.push(vec![id]),
                Id::Held(id) => held.push((start(IDS).wrapping_add(offset), id)),
                Id::Whole => {}
            }
            follows_linked = is_linked;
        }

        let records = elf.section_data(WRAPPERS).unwrap_or_default().chunks_exact(WRAPPER_SIZE);
        let wrappers = Vec::from_iter((0..).step_by(WRAPPER_SIZE).zip(records.map(|record| record[4])));
        let address = |wrapper: u64| start(WRAPPERS).wrapping_add(wrapper);
        let mut finished = fatbin::parse_placed(elf.section_data(FINISHED).unwrap_or_default())?;
        let mut relocatable = fatbin::parse_placed(elf.section_data(RELOCATABLE).unwrap_or_default())?;
        let mut links = Vec::from_iter(wrappers.iter().filter(|(_, version)| *version == 2).map(|&(at, _)| at));

        // Reading the code is slow, and most files need none of it.
        let are_in_step = held.len() == relocatable.len();
        let is_plain = are_in_step && links.len() < 2 && held.iter().all(|(_, id)| called.contains(id));
        let wanted = held.iter().map(|&(at, _)| at).chain(wrappers.iter().map(|&(at, _)| address(at)));
        let uses = if is_plain || elf.is_relocatable() { None } else { elf.uses_of(&wanted.collect()) };
        let used: Option<HashSet<_>> = uses.as_ref().map(|uses| uses.iter().map(|each| each.to).collect());

        if !links.is_empty() {
            let pointers = elf.pointers(WRAPPERS, FINISHED)?;
            // A device link of no modules, which nvcc adds unasked, never uses its wrapper.
            let is_empty = |&at: &u64| used.as_ref().is_some_and(|used| !used.contains(&address(at)));
            let is_any_used = !links.iter().all(is_empty);
            for at in links.drain(..) {
                let images = pointers.get(&(at + FATBIN_POINTER)).and_then(|fatbin| finished.remove(fatbin));
                this.links.extend(images.filter(|_| !this.linked_ids.is_empty() && !(is_any_used && is_empty(&at))));
            }
        }
        this.whole = finished.into_values().collect();

        let mut places: Vec<_> = relocatable.keys().copied().map(Some).collect();
        if !are_in_step {
            let pointers = elf.pointers(WRAPPERS, RELOCATABLE)?;
            let fatbins =
                wrappers.iter().filter_map(|&(at, _)| Some((address(at), *pointers.get(&(at + FATBIN_POINTER))?)));
            places = pair(elf, &held, &fatbins.collect(), &uses.unwrap_or_default())?;
        }
        for ((at, id), place) in held.into_iter().zip(places) {
            let has_constructor = match &used {
                _ if called.contains(&id) => Some(true),
                _ if elf.is_relocatable() => Some(false),
                used => used.as_ref().map(|used| used.contains(&at)),
            };
            let images = place.and_then(|place| relocatable.remove(&place));
            this.modules.push(HeldModule { id, images, has_constructor });
        }
        Ok(this)
    }
}

/// For each id, the offset of its fatbin. Its wrapper is exported, or else its constructor names it beside the id.
fn pair(
    elf: &Elf,
    ids: &[(u64, ModuleId)],
    fatbins: &HashMap<u64, u64>,
    uses: &[AddressUse],
) -> Result<Vec<Option<u64>>> {
    let exports = if elf.is_relocatable() { None } else { Some(Dynamic::parse(elf.bytes())?) };
    let first_uses: HashMap<_, _> = uses.iter().rev().map(|each| (each.to, each.from)).collect();
    let mut wrapper_uses = Vec::from_iter(uses.iter().filter(|each| fatbins.contains_key(&each.to)));
    wrapper_uses.sort_by_key(|each| each.from);
    let nearest = |id: u64| {
        let from = *first_uses.get(&id)?;
        let after = wrapper_uses.partition_point(|each| each.from < from);
        let neighbours = wrapper_uses.iter().skip(after.saturating_sub(1)).take(2);
        neighbours.min_by_key(|each| each.from.abs_diff(from)).map(|each| each.to)
    };
    let place = |(at, id): &(u64, ModuleId)| {
        let exported = exports.as_ref().map(|exports| exports.exports(&ModuleSymbol::Wrapper(id.clone()).name()));
        let exported = exported.transpose()?.and_then(|all| Some(all.first()?.address));
        Ok(exported.or_else(|| nearest(*at)).and_then(|wrapper| fatbins.get(&wrapper).copied()))
    };
    ids.iter().map(place).collect()
}

pub fn has_contents(elf: &Elf) -> bool {
    elf.section_data(WRAPPERS).or(elf.section_data(IDS)).is_some()
}

/// Whether a file without section headers has CUDA code, which `Contents` then cannot find.
pub fn hides_contents(elf: &Elf) -> bool {
    let is_wrapper = |word: &[u8; 8]| word[..4] == WRAPPER_MAGIC && matches!(word[4..], [1 | 2, 0, 0, 0]);
    elf.sections().is_empty() && elf.bytes().as_chunks().0.iter().any(is_wrapper)
}

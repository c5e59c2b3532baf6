//! Each module's fatbin, and whether it has a constructor: that is the only code to name its id.

use std::collections::BTreeMap;

use hashbrown::HashSet;

use super::layout::{FATBIN_POINTER, Layout};
use crate::Result;
use crate::cuda::module::RELOCATABLE;
use crate::cuda::{Image, ModuleId, ModuleSymbol};
use crate::elf::{Dynamic, Elf};

/// One relocatable module inside a host file.
pub struct HeldModule<'data> {
    pub id: ModuleId,
    /// The module's images, or `None` if its fatbin was discarded or cannot be identified.
    pub images: Option<Vec<Image<'data>>>,
    /// Whether a constructor registers the module; a device-only copy has none. It is `None` if the file does not show
    /// this.
    pub has_constructor: Option<bool>,
}

/// Pairs each module id with its fatbin. Only a module's constructor refers to its id, so a reference shows that there
/// is one.
pub(super) fn read<'data>(
    elf: &Elf<'data>,
    layout: &Layout,
    mut fatbins: BTreeMap<u64, Vec<Image<'data>>>,
    called: &HashSet<ModuleId>,
) -> Result<Vec<HeldModule<'data>>> {
    // `--gc-sections` drops the id of a module without host code but keeps its fatbin, so the counts may differ.
    let offsets = match layout.held.len() == fatbins.len() {
        true => fatbins.keys().copied().map(Some).collect(),
        false => by_wrappers(elf, layout)?,
    };
    let module = |((address, id), offset): (&(u64, ModuleId), Option<u64>)| HeldModule {
        id: id.clone(),
        images: offset.and_then(|offset| fatbins.remove(&offset)),
        has_constructor: match &layout.uses {
            _ if called.contains(id) => Some(true),
            _ if elf.is_relocatable() => Some(false),
            uses => uses.as_ref().map(|uses| uses.contains_key(address)),
        },
    };
    Ok(layout.held.iter().zip(offsets).map(module).collect())
}

/// Finds each module's fatbin through its wrapper. The wrapper is either exported, or is the one that the code refers
/// to nearest to the module's id.
fn by_wrappers(elf: &Elf, layout: &Layout) -> Result<Vec<Option<u64>>> {
    let fatbins = layout.targets(elf, FATBIN_POINTER, RELOCATABLE)?;
    let exports = (!elf.is_relocatable()).then(|| Dynamic::parse(elf.bytes())).transpose()?;
    let uses = fatbins.keys().flat_map(|&wrapper| layout.uses_of(wrapper).iter().map(move |&place| (place, wrapper)));
    let uses: BTreeMap<_, _> = uses.collect();
    let nearest = |id: u64| {
        let &own = layout.uses_of(id).first()?;
        let neighbours = uses.range(..own).next_back().into_iter().chain(uses.range(own..).next());
        neighbours.min_by_key(|(place, _)| place.abs_diff(own)).map(|(_, &wrapper)| wrapper)
    };
    let offset = |(address, id): &(u64, ModuleId)| {
        let exported = exports.as_ref().map(|exports| exports.exports(&ModuleSymbol::Wrapper(id.clone()).name()));
        let exported = exported.transpose()?.and_then(|all| Some(all.first()?.address));
        Ok(exported.or_else(|| nearest(*address)).and_then(|wrapper| fatbins.get(&wrapper).copied()))
    };
    layout.held.iter().map(offset).collect()
}

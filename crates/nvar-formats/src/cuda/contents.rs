//! Reconstructs the CUDA code of an object or a linked file as its constructors will register it with the runtime.
//!
//! A linker concatenates each of the sections that `cuda::module` describes, in link order. A fatbin wrapper has
//! version 2 for a device link, and version 1 otherwise. Where the sections do not show which id belongs to which
//! fatbin or link, the references in the host code decide.

use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};

use super::module::{FINISHED, IDS, IdString, RELOCATABLE, WRAPPER_SIZE, WRAPPERS, ids};
use super::{ModuleId, ModuleSymbol, fatbin};
use crate::Result;
use crate::elf::{Dynamic, Elf, Section};

const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();

/// The relocatable modules, device links and non-RDC code of one host file.
#[derive(Default)]
pub struct Contents<'data> {
    /// The relocatable modules, in the order in which their constructors run.
    pub modules: Vec<EmbeddedModule<'data>>,
    pub links: Vec<EmbeddedLink<'data>>,
    /// The fatbin of each source file that was compiled without `-dc`.
    pub non_rdc: Vec<&'data [u8]>,
}

impl<'data> Contents<'data> {
    /// Reads the contents. `called` must be the set that `layout` was built with.
    pub fn of(elf: &Elf<'data>, layout: &Layout, called: &HashSet<ModuleId>) -> Result<Self> {
        let mut finished = fatbin::split_checked(elf.section_data(FINISHED).unwrap_or_default())?;
        let relocatable = fatbin::split_checked(elf.section_data(RELOCATABLE).unwrap_or_default())?;
        let links = read_links(elf, layout, &mut finished)?;
        Ok(Self {
            modules: read_modules(elf, layout, relocatable, called)?,
            links,
            non_rdc: finished.into_values().collect(),
        })
    }
}

/// Whether the file has the id of any relocatable module or device-linked module.
pub fn has_modules(elf: &Elf) -> bool {
    ids(elf).any(|(_, id)| !matches!(id, IdString::NonRdc))
}

/// Whether the file has CUDA code but no section headers, without which `Contents` cannot find the code.
pub fn has_code_without_sections(elf: &Elf) -> bool {
    let is_wrapper = |word: &[u8; 8]| word[..4] == WRAPPER_MAGIC && matches!(word[4..], [1 | 2, 0, 0, 0]);
    elf.sections().is_empty() && elf.bytes().as_chunks().0.iter().any(is_wrapper)
}

const FATBIN_POINTER: u64 = 8;
const TABLE_POINTER: u64 = 16;
const TABLES: &str = ".bss";

/// The addresses of a file's module ids and fatbin wrappers, and of the code that refers to them. In a relocatable
/// object the addresses are section offsets. Building this may scan all host code, so it is worth caching.
#[derive(Default)]
pub struct Layout {
    relocatable_ids: Vec<(u64, ModuleId)>,
    /// Each run of consecutive `def <id>` strings. The lists of two adjacent device links form one run, since nothing
    /// separates them.
    linked: Vec<Vec<(u64, ModuleId)>>,
    wrappers_start: u64,
    module_wrappers: Vec<u64>,
    link_wrappers: Vec<u64>,
    /// Maps the wrapper of each device link to the table in which that link collects its modules.
    link_tables: HashMap<u64, u64>,
    /// Maps each id, wrapper and table that host code refers to, to the sorted addresses of those references. It is
    /// `None` if the code was not scanned.
    uses: Option<HashMap<u64, Vec<u64>>>,
}

impl Layout {
    /// Finds the layout. `called` has the modules whose `__cudaRegisterLinkedBinary` the file calls, according to its
    /// symbols.
    pub fn of(elf: &Elf, called: &HashSet<ModuleId>) -> Result<Self> {
        let mut layout = Self::of_sections(elf);
        // Scanning the code is slow, and for most files the sections and symbols say enough.
        let is_plain = layout.relocatable_ids.len()
            == fatbin::split(elf.section_data(RELOCATABLE).unwrap_or_default())?.len()
            && layout.relocatable_ids.iter().all(|(_, id)| called.contains(id))
            && layout.link_wrappers.len() < 2;
        if !(elf.is_relocatable() || is_plain && layout.exports_all_links(elf)?) {
            let tables = layout.targets(elf, TABLE_POINTER, TABLES)?.into_iter();
            layout.link_tables =
                tables.map(|(wrapper, offset)| (wrapper, section_start(elf, TABLES).wrapping_add(offset))).collect();
            let ids = layout.relocatable_ids.iter().chain(layout.linked.iter().flatten()).map(|(address, _)| address);
            layout.uses =
                elf.uses_of(&ids.chain(&layout.module_wrappers).chain(layout.link_tables.values()).copied().collect());
        }
        Ok(layout)
    }

    fn of_sections(elf: &Elf) -> Self {
        let (ids_start, mut this) =
            (section_start(elf, IDS), Self { wrappers_start: section_start(elf, WRAPPERS), ..Self::default() });
        let mut follows_linked = false;
        for (offset, id) in ids(elf) {
            let (address, is_linked) = (ids_start.wrapping_add(offset), matches!(id, IdString::Linked(_)));
            match id {
                IdString::Linked(id) if follows_linked && let Some(list) = this.linked.last_mut() => {
                    list.push((address, id))
                }
                IdString::Linked(id) => this.linked.push(vec![(address, id)]),
                IdString::Relocatable(id) => this.relocatable_ids.push((address, id)),
                IdString::NonRdc => {}
            }
            follows_linked = is_linked;
        }
        let records = elf.section_data(WRAPPERS).unwrap_or_default().chunks_exact(WRAPPER_SIZE);
        for (offset, record) in (0..).step_by(WRAPPER_SIZE).zip(records) {
            let list = if record[4] == 2 { &mut this.link_wrappers } else { &mut this.module_wrappers };
            list.push(this.wrappers_start.wrapping_add(offset));
        }
        this
    }

    /// Whether the file exports the registration function of every linked module. If not, `--gc-sections` may have
    /// removed a device link, whose ids mold keeps.
    fn exports_all_links(&self, elf: &Elf) -> Result<bool> {
        let binary = Dynamic::parse(elf.bytes())?;
        let mut names = self.linked.iter().flatten().map(|(_, id)| ModuleSymbol::Register(id.clone()).name());
        names.try_fold(true, |all, name| Ok(all && !binary.exports(&name)?.is_empty()))
    }

    /// Maps each wrapper whose pointer at offset `field` points into `section` to the offset that it points at.
    fn targets(&self, elf: &Elf, field: u64, section: &str) -> Result<HashMap<u64, u64>> {
        let wrapper = |pointer: u64| self.wrappers_start.wrapping_add(pointer).wrapping_sub(field);
        Ok(elf.pointers(WRAPPERS, section)?.into_iter().map(|(pointer, offset)| (wrapper(pointer), offset)).collect())
    }

    fn uses_of(&self, address: u64) -> &[u64] {
        self.uses.as_ref().and_then(|uses| uses.get(&address)).map_or(&[], Vec::as_slice)
    }
}

fn section_start(elf: &Elf, section: &str) -> u64 {
    elf.sections().iter().find(|each| each.name == section).map_or(0, Section::address)
}

/// One relocatable module inside a host file.
pub struct EmbeddedModule<'data> {
    pub id: ModuleId,
    /// The module's fatbin, or `None` if it was discarded or cannot be identified.
    pub fatbin: Option<&'data [u8]>,
    /// Whether a constructor registers the module; a device-only copy has none. It is `None` if the file does not show
    /// this.
    pub has_constructor: Option<bool>,
}

/// Pairs each module id with its fatbin. Only a module's constructor refers to its id, so a reference shows that there
/// is one.
fn read_modules<'data>(
    elf: &Elf<'data>,
    layout: &Layout,
    mut fatbins: BTreeMap<u64, &'data [u8]>,
    called: &HashSet<ModuleId>,
) -> Result<Vec<EmbeddedModule<'data>>> {
    // `--gc-sections` drops the id of a module without host code but keeps its fatbin, so the counts may differ.
    let offsets = if layout.relocatable_ids.len() == fatbins.len() {
        fatbins.keys().copied().map(Some).collect()
    } else {
        by_wrappers(elf, layout)?
    };
    let module = |((address, id), offset): (&(u64, ModuleId), Option<u64>)| EmbeddedModule {
        id: id.clone(),
        fatbin: offset.and_then(|offset| fatbins.remove(&offset)),
        has_constructor: match &layout.uses {
            _ if called.contains(id) => Some(true),
            _ if elf.is_relocatable() => Some(false),
            uses => uses.as_ref().map(|uses| uses.contains_key(address)),
        },
    };
    Ok(layout.relocatable_ids.iter().zip(offsets).map(module).collect())
}

/// Finds each module's fatbin through its wrapper. The wrapper is either exported, or is the one that the code refers
/// to nearest to the module's id.
fn by_wrappers(elf: &Elf, layout: &Layout) -> Result<Vec<Option<u64>>> {
    let fatbins = layout.targets(elf, FATBIN_POINTER, RELOCATABLE)?;
    let exports = if elf.is_relocatable() { None } else { Some(Dynamic::parse(elf.bytes())?) };
    let uses =
        fatbins.keys().flat_map(|&wrapper| layout.uses_of(wrapper).iter().map(move |&address| (address, wrapper)));
    let uses: BTreeMap<_, _> = uses.collect();
    let nearest = |id: u64| {
        let &own = layout.uses_of(id).first()?;
        let neighbours = uses.range(..own).next_back().into_iter().chain(uses.range(own..).next());
        neighbours.min_by_key(|(address, _)| address.abs_diff(own)).map(|(_, &wrapper)| wrapper)
    };
    let offset = |(address, id): &(u64, ModuleId)| {
        let exported = exports.as_ref().map(|exports| exports.exports(&ModuleSymbol::Wrapper(id.clone()).name()));
        let exported = exported.transpose()?.and_then(|all| Some(all.first()?.address));
        Ok(exported.or_else(|| nearest(*address)).and_then(|wrapper| fatbins.get(&wrapper).copied()))
    };
    layout.relocatable_ids.iter().map(offset).collect()
}

/// One device link inside a host file: the ids of the modules that it covers, and its fatbin if that was found.
pub struct EmbeddedLink<'data> {
    pub ids: Vec<ModuleId>,
    pub fatbin: Option<&'data [u8]>,
    /// Whether this may be several device links that cannot be told apart.
    pub may_be_several: bool,
}

/// Finds the file's device links, and removes their fatbins from `finished`.
///
/// A device link has one registration function for each module, which refers to the module's id, and one helper that
/// they all call, which refers to the link's table. The compiler puts the helper after the others or before them, or
/// inlines it.
fn read_links<'data>(
    elf: &Elf<'data>,
    layout: &Layout,
    finished: &mut BTreeMap<u64, &'data [u8]>,
) -> Result<Vec<EmbeddedLink<'data>>> {
    let has_links = !layout.link_wrappers.is_empty();
    let fatbins = if has_links { layout.targets(elf, FATBIN_POINTER, FINISHED)? } else { Default::default() };
    let mut links = Vec::new();
    for wrapper in &layout.link_wrappers {
        let fatbin = fatbins.get(wrapper).and_then(|offset| finished.remove(offset));
        let uses = layout.link_tables.get(wrapper).map_or(&[][..], |&table| layout.uses_of(table));
        // nvcc adds a device link of no modules by default, and such a link never refers to its table.
        if layout.link_wrappers.len() == 1 || layout.uses.is_none() || !uses.is_empty() {
            links.push((uses, fatbin));
        }
    }
    // A registration function that was discarded belonged to a link that was discarded too, or to one that can never
    // register.
    let is_discarded = |(address, _): &(u64, ModuleId)| layout.uses.is_some() && layout.uses_of(*address).is_empty();
    let lists = Vec::from_iter(layout.linked.iter().filter(|list| !list.iter().all(is_discarded)));
    let ids = |list: &&Vec<(u64, ModuleId)>| Vec::from_iter(list.iter().map(|(_, id)| id.clone()));
    let split = if links.len() == lists.len() {
        Some(lists.iter().map(|list| (ids(list), list.iter().any(is_discarded))).collect())
    } else {
        let table_uses = Vec::from_iter(links.iter().map(|&(uses, _)| uses));
        split_by_link(layout, lists.iter().copied().flatten(), &table_uses)
    };
    let link = |((ids, may_be_several), (_, fatbin))| EmbeddedLink { ids, fatbin, may_be_several };
    let joined = |list| EmbeddedLink { ids: ids(list), fatbin: None, may_be_several: layout.link_wrappers.len() > 1 };
    Ok(split.map_or_else(|| lists.iter().map(joined).collect(), |all| all.into_iter().zip(links).map(link).collect()))
}

/// Assigns the ids to device links by the order of the code. `links` has, for each link, the addresses that refer to
/// its table.
fn split_by_link<'l>(
    layout: &Layout,
    ids: impl Iterator<Item = &'l (u64, ModuleId)>,
    links: &[&[u64]],
) -> Option<Vec<(Vec<ModuleId>, bool)>> {
    let located = ids.map(|(address, id)| Some((*layout.uses_of(*address).first()?, id)));
    let mut ids = located.collect::<Option<BTreeMap<_, _>>>()?;
    let mut lists = Vec::new();
    for (position, uses) in links.iter().enumerate() {
        let has_ids_before = ids.first_key_value()?.0 < uses.first()?;
        let end = if has_ids_before { uses.last() } else { links.get(position + 1).and_then(|next| next.first()) };
        let rest = ids.split_off(end.unwrap_or(&u64::MAX));
        lists.push(Vec::from_iter(std::mem::replace(&mut ids, rest).into_values().cloned()));
    }
    if !ids.is_empty() || lists.iter().any(Vec::is_empty) {
        return None;
    }
    Some(lists.into_iter().map(|list| (list, false)).collect())
}

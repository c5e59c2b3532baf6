//! All the CUDA code of an object or a linked file, as its constructors will hand it to the runtime.
//!
//! A linker joins each section of module.rs in the order of its inputs. A wrapper is of version 2 for a device link,
//! and 1 for anything else. What the sections leave open, the places where host code names them tell.

mod links;
mod modules;

use hashbrown::{HashMap, HashSet};

use super::module::{FINISHED, IDS, Id, RELOCATABLE, WRAPPER_SIZE, WRAPPERS, ids};
use super::{Image, ModuleId, ModuleSymbol, fatbin};
use crate::Result;
use crate::elf::{Dynamic, Elf, Section};

const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();
const FATBIN_POINTER: u64 = 8;
const TABLE_POINTER: u64 = 16;
const TABLES: &str = ".bss";

#[derive(Default)]
pub struct Contents<'data> {
    /// In the order of their constructors.
    pub modules: Vec<HeldModule<'data>>,
    pub links: Vec<HeldLink<'data>>,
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

pub struct HeldLink<'data> {
    pub ids: Vec<ModuleId>,
    pub images: Option<Vec<Image<'data>>>,
    /// It may be several links that cannot be told apart.
    pub may_be_several: bool,
}

/// A file's ids and wrappers, by their addresses. In an object those are offsets. It can take long to find.
#[derive(Default)]
pub struct Layout {
    held: Vec<(u64, ModuleId)>,
    /// Nothing parts the lists of two links that are neighbours.
    linked: Vec<Vec<(u64, ModuleId)>>,
    wrappers_start: u64,
    module_wrappers: Vec<u64>,
    link_wrappers: Vec<u64>,
    /// By a link's wrapper, the table in which it collects its modules.
    link_tables: HashMap<u64, u64>,
    /// For each of those that host code names, where it does, in order. `None` if the code was not read.
    uses: Option<HashMap<u64, Vec<u64>>>,
}

impl<'data> Contents<'data> {
    /// `called` is as it was for `layout`.
    pub fn of(elf: &Elf<'data>, layout: &Layout, called: &HashSet<ModuleId>) -> Result<Self> {
        let mut finished = fatbin::parse_placed(elf.section_data(FINISHED).unwrap_or_default())?;
        let relocatable = fatbin::parse_placed(elf.section_data(RELOCATABLE).unwrap_or_default())?;
        let links = links::read(elf, layout, &mut finished)?;
        Ok(Self {
            modules: modules::read(elf, layout, relocatable, called)?,
            links,
            whole: finished.into_values().collect(),
        })
    }
}

impl Layout {
    /// `called` are the modules whose `__cudaRegisterLinkedBinary` the file's symbols show a call to.
    pub fn of(elf: &Elf, called: &HashSet<ModuleId>) -> Result<Self> {
        let mut layout = Self::of_sections(elf);
        // Reading the code is slow, and most files need none of it.
        let is_plain = layout.held.len() == fatbin::split(elf.section_data(RELOCATABLE).unwrap_or_default())?.len()
            && layout.held.iter().all(|(_, id)| called.contains(id))
            && layout.link_wrappers.len() < 2;
        if !(elf.is_relocatable() || is_plain && layout.exports_all_links(elf)?) {
            let tables = layout.targets(elf, TABLE_POINTER, TABLES)?.into_iter();
            layout.link_tables =
                tables.map(|(wrapper, offset)| (wrapper, start(elf, TABLES).wrapping_add(offset))).collect();
            let ids = layout.held.iter().chain(layout.linked.iter().flatten()).map(|(address, _)| address);
            layout.uses =
                elf.uses_of(&ids.chain(&layout.module_wrappers).chain(layout.link_tables.values()).copied().collect());
        }
        Ok(layout)
    }

    fn of_sections(elf: &Elf) -> Self {
        let (ids_start, mut this) = (start(elf, IDS), Self { wrappers_start: start(elf, WRAPPERS), ..Self::default() });
        let mut follows_linked = false;
        for (offset, id) in ids(elf) {
            let (address, is_linked) = (ids_start.wrapping_add(offset), matches!(id, Id::Linked(_)));
            match id {
                Id::Linked(id) if follows_linked && let Some(list) = this.linked.last_mut() => list.push((address, id)),
                Id::Linked(id) => this.linked.push(vec![(address, id)]),
                Id::Held(id) => this.held.push((address, id)),
                Id::Whole => {}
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

    /// Otherwise `--gc-sections` may have removed one, of which mold keeps the ids.
    fn exports_all_links(&self, elf: &Elf) -> Result<bool> {
        let binary = Dynamic::parse(elf.bytes())?;
        let mut names = self.linked.iter().flatten().map(|(_, id)| ModuleSymbol::Register(id.clone()).name());
        names.try_fold(true, |all, name| Ok(all && !binary.exports(&name)?.is_empty()))
    }

    /// For each wrapper whose pointer at `field` leads into this section, the offset there.
    fn targets(&self, elf: &Elf, field: u64, section: &str) -> Result<HashMap<u64, u64>> {
        let wrapper = |pointer: u64| self.wrappers_start.wrapping_add(pointer).wrapping_sub(field);
        Ok(elf.pointers(WRAPPERS, section)?.into_iter().map(|(pointer, offset)| (wrapper(pointer), offset)).collect())
    }

    fn uses_of(&self, address: u64) -> &[u64] {
        self.uses.as_ref().and_then(|uses| uses.get(&address)).map_or(&[], Vec::as_slice)
    }
}

fn start(elf: &Elf, section: &str) -> u64 {
    elf.sections().iter().find(|each| each.name == section).map_or(0, Section::address)
}

/// Or device links.
pub fn has_modules(elf: &Elf) -> bool {
    ids(elf).any(|(_, id)| !matches!(id, Id::Whole))
}

/// Whether a file without section headers has CUDA code, which `Contents` then cannot find.
pub fn hides_contents(elf: &Elf) -> bool {
    let is_wrapper = |word: &[u8; 8]| word[..4] == WRAPPER_MAGIC && matches!(word[4..], [1 | 2, 0, 0, 0]);
    elf.sections().is_empty() && elf.bytes().as_chunks().0.iter().any(is_wrapper)
}

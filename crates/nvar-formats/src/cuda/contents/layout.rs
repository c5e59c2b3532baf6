//! Where a file's ids and wrappers lie, and where its code names them.

use hashbrown::{HashMap, HashSet};

use crate::Result;
use crate::cuda::module::{IDS, Id, RELOCATABLE, WRAPPER_SIZE, WRAPPERS, ids};
use crate::cuda::{ModuleId, ModuleSymbol, fatbin};
use crate::elf::{Dynamic, Elf, Section};

pub(super) const FATBIN_POINTER: u64 = 8;
const TABLE_POINTER: u64 = 16;
const TABLES: &str = ".bss";

/// The addresses of a file's module ids and fatbin wrappers, and of the code that refers to them. In a relocatable
/// object the addresses are section offsets. Building this may scan all host code, so it is worth caching.
#[derive(Default)]
pub struct Layout {
    pub(super) held: Vec<(u64, ModuleId)>,
    /// Each run of consecutive `def <id>` strings. The lists of two adjacent device links form one run, since nothing
    /// separates them.
    pub(super) linked: Vec<Vec<(u64, ModuleId)>>,
    wrappers_start: u64,
    module_wrappers: Vec<u64>,
    pub(super) link_wrappers: Vec<u64>,
    /// Maps the wrapper of each device link to the table in which that link collects its modules.
    pub(super) link_tables: HashMap<u64, u64>,
    /// Maps each id, wrapper and table that host code refers to, to the sorted addresses of those references. It is
    /// `None` if the code was not scanned.
    pub(super) uses: Option<HashMap<u64, Vec<u64>>>,
}

impl Layout {
    /// Finds the layout. `called` has the modules whose `__cudaRegisterLinkedBinary` the file calls, according to its
    /// symbols.
    pub fn of(elf: &Elf, called: &HashSet<ModuleId>) -> Result<Self> {
        let mut layout = Self::of_sections(elf);
        // Scanning the code is slow, and for most files the sections and symbols say enough.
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

    /// Whether the file exports the registration function of every linked module. If not, `--gc-sections` may have
    /// removed a device link, whose ids mold keeps.
    fn exports_all_links(&self, elf: &Elf) -> Result<bool> {
        let binary = Dynamic::parse(elf.bytes())?;
        let mut names = self.linked.iter().flatten().map(|(_, id)| ModuleSymbol::Register(id.clone()).name());
        names.try_fold(true, |all, name| Ok(all && !binary.exports(&name)?.is_empty()))
    }

    /// Maps each wrapper whose pointer at offset `field` points into `section` to the offset that it points at.
    pub(super) fn targets(&self, elf: &Elf, field: u64, section: &str) -> Result<HashMap<u64, u64>> {
        let wrapper = |pointer: u64| self.wrappers_start.wrapping_add(pointer).wrapping_sub(field);
        Ok(elf.pointers(WRAPPERS, section)?.into_iter().map(|(pointer, offset)| (wrapper(pointer), offset)).collect())
    }

    pub(super) fn uses_of(&self, address: u64) -> &[u64] {
        self.uses.as_ref().and_then(|uses| uses.get(&address)).map_or(&[], Vec::as_slice)
    }
}

fn start(elf: &Elf, section: &str) -> u64 {
    elf.sections().iter().find(|each| each.name == section).map_or(0, Section::address)
}

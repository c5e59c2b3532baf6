//! Models `--gc-sections`: marks the sections that are reachable from the GC roots. An undefined reference in a
//! discarded section is not an error.

use bstr::ByteSlice;
use hashbrown::HashMap;
use nvar_formats::{LinkSection, SymbolSection};
use nvar_input::Flavour;

use super::exports::Exports;
use super::table::{ObjectId, SectionId, SymbolId, SymbolTable};

const EH_FRAME: &str = ".eh_frame";
/// The prefixes of the sections that are found by their position in the output, so that no relocation refers to them.
const ROOT_PREFIXES: [&str; 7] = [".init", ".fini", ".ctors", ".dtors", ".jcr", ".preinit_array", ".note"];

/// A set of input sections, as one flag for each section of each object.
pub(super) struct SectionSet(Vec<Vec<bool>>);

impl SectionSet {
    pub(super) fn contains(&self, section: SectionId) -> bool {
        self.0[section.object.0][section.index]
    }

    /// Returns the sections of one object that are in the set, each with its index.
    pub(super) fn of_object<'t, 'a>(
        &self,
        table: &'t SymbolTable<'_, 'a>,
        object: ObjectId,
    ) -> impl Iterator<Item = (usize, &'t LinkSection<'a>)> {
        let flags = &self.0[object.0];
        table[object].code().sections.iter().enumerate().filter(|&(index, _)| flags[index])
    }
}

/// Returns the `SHF_ALLOC` sections that reach the output.
pub(super) fn live_sections<'a>(table: &SymbolTable<'_, 'a>, exports: &Exports<'_, 'a>) -> SectionSet {
    let eligible = table.objects.iter().map(|object| {
        let sections = object.code().sections.iter().zip(&object.is_discarded);
        sections.map(|(section, is_discarded)| section.is_loaded() && !section.is_excluded() && !is_discarded).collect()
    });
    let eligible = SectionSet(eligible.collect());
    if !table.job.request.gc_sections {
        return eligible;
    }
    let mut marker = Marker {
        table,
        live: SectionSet(eligible.0.iter().map(|sections| vec![false; sections.len()]).collect()),
        eligible,
        pending: Vec::new(),
        is_symbol_marked: vec![false; table.symbols.len()],
        start_stop_sections: HashMap::new(),
    };
    marker.mark_roots(exports);
    let edges = Vec::from_iter(table.objects_with_ids().map(|(object, _)| ExtraEdges::of(table, object)));
    while let Some(SectionId { object, index }) = marker.pending.pop() {
        let edges = &edges[object.0];
        let relocated = table[object].code().relocations(index).map(|relocation| relocation.symbol);
        for symbol_index in relocated.chain(edges.unwind_symbols.get(&index).into_iter().flatten().copied()) {
            marker.mark_object_symbol(object, symbol_index);
        }
        edges.sections.get(&index).into_iter().flatten().for_each(|&other| marker.mark(other));
    }
    marker.live
}

/// What the sections of one object keep alive besides the targets of their relocations. The keys are section indices.
#[derive(Default)]
struct ExtraEdges {
    /// The sections that depend on the key by `SHF_LINK_ORDER`, and the next member of its group.
    sections: HashMap<usize, Vec<SectionId>>,
    /// The indices of the symbols that the key's `.eh_frame` records refer to, such as the personality routine.
    unwind_symbols: HashMap<usize, Vec<usize>>,
}

impl ExtraEdges {
    fn of(table: &SymbolTable, object: ObjectId) -> Self {
        let code = table[object].code();
        let mut edges = Self::default();
        for (index, section) in code.sections.iter().enumerate() {
            if let Some(parent) = section.follows {
                edges.sections.entry(parent).or_default().push(SectionId { object, index });
            }
            if section.name == EH_FRAME {
                for (function, symbol) in code.unwind_references(index).unwrap_or_default() {
                    edges.unwind_symbols.entry(function).or_default().push(symbol);
                }
            }
        }
        // GNU ld and lld keep or discard a section group as a unit, so its members are joined in a ring.
        if matches!(table.job.flavour, Flavour::Gnu | Flavour::Lld) {
            for group in &code.groups {
                let members = group.members.iter().copied().filter(|&member| code.sections[member].is_loaded());
                for (member, index) in members.clone().zip(members.cycle().skip(1)) {
                    edges.sections.entry(member).or_default().push(SectionId { object, index });
                }
            }
        }
        edges
    }
}

/// The state of the mark phase.
struct Marker<'m, 'a> {
    table: &'m SymbolTable<'m, 'a>,
    /// The sections that would reach the output without `--gc-sections`.
    eligible: SectionSet,
    live: SectionSet,
    /// The live sections whose relocations have not been followed yet.
    pending: Vec<SectionId>,
    is_symbol_marked: Vec<bool>,
    /// The sections that a reference to `__start_NAME` or `__stop_NAME` keeps, by name.
    start_stop_sections: HashMap<&'a [u8], Vec<SectionId>>,
}

impl Marker<'_, '_> {
    fn mark_roots(&mut self, exports: &Exports) {
        let (table, job) = (self.table, self.table.job);
        for (object, linked) in table.objects_with_ids() {
            for (index, section) in linked.code().sections.iter().enumerate() {
                if is_root(section, job.flavour) {
                    self.mark(SectionId { object, index });
                } else if is_c_identifier(section.name) && !job.has_start_stop_gc() {
                    self.start_stop_sections.entry(section.name).or_default().push(SectionId { object, index });
                }
            }
        }
        for id in job.root_symbols().chain([&b"_init"[..], b"_fini"]).filter_map(|name| table.find(name)) {
            self.mark_global(id);
        }
        for (id, name, global) in table.symbols_with_ids() {
            if exports.is_exported(name, global) {
                self.mark_global(id);
            }
        }
        // An LTO object has no sections to follow, so any of its symbols may stay.
        if job.lto_keeps_all {
            for object in table.objects.iter().filter(|object| object.is_lto()) {
                object.globals().for_each(|(_, id)| self.mark_global(id));
            }
        }
    }

    fn mark_object_symbol(&mut self, object: ObjectId, symbol_index: usize) {
        let linked = &self.table[object];
        if let Some(id) = linked.symbol_ids[symbol_index] {
            self.mark_global(id);
        } else if let SymbolSection::Section(index) = linked.code().symbols[symbol_index].section {
            self.mark(SectionId { object, index });
        }
    }

    fn mark_global(&mut self, id: SymbolId) {
        if std::mem::replace(&mut self.is_symbol_marked[id.0], true) {
            return;
        }
        if let Some(definition) = self.table[id].in_object {
            definition.section().into_iter().for_each(|section| self.mark(section));
        } else if let Some(name) = start_stop_section(self.table.name(id).text) {
            self.start_stop_sections.remove(name).into_iter().flatten().for_each(|section| self.mark(section));
        }
    }

    /// `.eh_frame` has a relocation to every function. Following those would keep everything, so it is never marked.
    fn mark(&mut self, section: SectionId) {
        let is_eh_frame = || self.table[section.object].code().sections[section.index].name == EH_FRAME;
        if self.eligible.contains(section) && !self.live.contains(section) && !is_eh_frame() {
            self.live.0[section.object.0][section.index] = true;
            self.pending.push(section);
        }
    }
}

/// Whether a section is a GC root by its flags, its type or its name.
fn is_root(section: &LinkSection, flavour: Flavour) -> bool {
    let name = section.name;
    section.is_retained()
        || ROOT_PREFIXES.iter().any(|prefix| name.starts_with_str(prefix)) && !name.starts_with(b".init.")
        || match flavour {
            Flavour::Gnu => false,
            Flavour::Gold => name.starts_with(b".gcc_except_table") || name.contains_str("personality"),
            Flavour::Lld => name.starts_with(b"__libc_"),
            Flavour::Mold => is_c_identifier(name),
        }
}

/// Returns `NAME` for the symbols `__start_NAME` and `__stop_NAME`, which the linker defines at the ends of a section.
pub(super) fn start_stop_section(symbol: &[u8]) -> Option<&[u8]> {
    symbol.strip_prefix(b"__start_").or(symbol.strip_prefix(b"__stop_")).filter(|name| is_c_identifier(name))
}

fn is_c_identifier(name: &[u8]) -> bool {
    name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

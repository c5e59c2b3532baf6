//! Marks the definitions that LTO's dead code elimination keeps, and collects the undefined symbols that they use.

use hashbrown::HashSet;
use nvar_formats::IndexMap;
use nvar_formats::bitcode::GlobalKind;
use nvar_input::{Kept, reached};

use super::Options;
use super::symbols::{GlobalId, SymbolTable};

/// Why a definition is live.
#[derive(Clone, Copy)]
enum Reason {
    Kernel,
    /// It is marked `used`, as the variables that the host registers are.
    Used,
    Exported,
    Unoptimised,
    ReferencedBy(GlobalId),
}

/// The live references to one undefined symbol.
pub(super) struct References {
    pub(super) declaration: GlobalId,
    /// The definitions that refer to the symbol. The one that is nearest to a kernel comes first.
    pub(super) users: Vec<GlobalId>,
}

/// Records which definitions are live, and why.
pub(super) struct Liveness<'t, 'a> {
    table: &'t SymbolTable<'a>,
    unused: UnusedRules<'t, 'a>,
    reasons: IndexMap<GlobalId, Reason>,
    pub(super) undefined: IndexMap<&'a [u8], References>,
}

impl<'t, 'a> Liveness<'t, 'a> {
    /// Marks from one kind of root at a time, so that each definition gets the most natural explanation.
    pub(super) fn new(options: Options, table: &'t SymbolTable<'a>) -> Self {
        let unused = UnusedRules::new(options, table);
        let mut liveness = Self { table, unused, reasons: IndexMap::default(), undefined: IndexMap::default() };
        liveness.mark(Reason::Kernel, |_, id| table[id].kind == GlobalKind::Kernel);
        liveness.mark(Reason::Used, |_, id| table.is_kept(id));
        liveness.mark(Reason::Exported, |unused, id| table.is_exported(id) && unused.keeps(id) != Some(false));
        liveness.mark(Reason::Unoptimised, |unused, id| unused.keeps(id) != Some(false));
        liveness
    }

    /// Marks breadth first, so that call chains are shortest. The new end of `reasons` is the queue.
    fn mark(&mut self, reason: Reason, is_root: impl Fn(&UnusedRules, GlobalId) -> bool) {
        let (table, mut next) = (self.table, self.reasons.len());
        for root in table.definitions().filter(|&id| is_root(&self.unused, id)) {
            self.reasons.entry(root).or_insert(reason);
        }
        while let Some((&user, _)) = self.reasons.get_index(next) {
            next += 1;
            for used in table.uses(user) {
                if let Some(definition) = table.definition(used) {
                    self.reasons.entry(definition).or_insert(Reason::ReferencedBy(user));
                } else if table[used].is_required() {
                    let references = self.undefined.entry(&table.global(used).name);
                    references.or_insert(References { declaration: used, users: Vec::new() }).users.push(user);
                }
            }
        }
    }

    pub(super) fn is_live(&self, id: GlobalId) -> bool {
        self.reasons.contains_key(&id)
    }

    pub(super) fn live(&self) -> impl Iterator<Item = GlobalId> {
        self.reasons.keys().copied()
    }

    /// Returns the definition that makes a live one live, or `None` for a root.
    pub(super) fn user_of(&self, id: GlobalId) -> Option<GlobalId> {
        if let Reason::ReferencedBy(user) = self.reasons[&id] { Some(user) } else { None }
    }

    /// Returns why a root is live, unless it is a kernel.
    pub(super) fn kept_because(&self, root: GlobalId) -> Option<Kept> {
        match self.reasons[&root] {
            Reason::Used => Some(Kept::Used),
            Reason::Exported => Some(Kept::Exported),
            Reason::Unoptimised => Some(Kept::Unoptimised),
            Reason::Kernel | Reason::ReferencedBy(_) => None,
        }
    }

    /// Returns the roots that this release of clang is known to keep.
    pub(super) fn certain_roots(&self) -> Vec<GlobalId> {
        let is_root = |&id: &GlobalId| is_entry_point(self.table, id) || self.unused.keeps(id) == Some(true);
        self.table.definitions().filter(is_root).collect()
    }
}

pub(super) fn is_entry_point(table: &SymbolTable, id: GlobalId) -> bool {
    table[id].kind == GlobalKind::Kernel || table.is_kept(id)
}

/// Decides whether the link keeps a definition that no kernel reaches.
struct UnusedRules<'t, 'a> {
    options: Options,
    table: &'t SymbolTable<'a>,
    /// With `-O0`, these are the definitions whose address is taken. Otherwise they are the definitions that are
    /// referenced before the optimiser drops the unused exports.
    referenced: HashSet<GlobalId>,
}

impl<'t, 'a> UnusedRules<'t, 'a> {
    fn new(options: Options, table: &'t SymbolTable<'a>) -> Self {
        let referenced = if !options.optimises {
            table.ids().filter(|&id| table[id].is_address_taken).filter_map(|id| table.definition(id)).collect()
        } else if options.clang.keeps_exports() != Some(true) {
            let roots = table.definitions().filter(|&id| is_entry_point(table, id) || table.is_exported(id));
            let live = reached(roots, |id| table.used_definitions(id));
            live.into_iter().flat_map(|id| table.used_definitions(id)).collect()
        } else {
            HashSet::new()
        };
        Self { options, table, referenced }
    }

    /// Returns `None` if the answer is unknown for this release.
    fn keeps(&self, id: GlobalId) -> Option<bool> {
        let is_exported = self.table.is_exported(id);
        match self.table[id].kind {
            GlobalKind::Variable { .. } if !self.options.optimises => Some(true),
            _ if !self.options.optimises => Some(is_exported || self.referenced.contains(&id)),
            _ if !is_exported => Some(false),
            GlobalKind::Variable { is_fixed, .. } if !is_fixed || self.referenced.contains(&id) => Some(true),
            _ => self.options.clang.keeps_exports(),
        }
    }
}

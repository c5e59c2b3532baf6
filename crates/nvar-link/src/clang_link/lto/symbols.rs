//! Builds LTO's symbol table for one target: decides which archive members are extracted and which definitions win.

use std::ops::Index;

use hashbrown::{HashMap, HashSet};
use index_vec::{IndexVec, define_index_type};
use nvar_formats::Visibility;
use nvar_formats::bitcode::{Bitcode, Global, Strength};
use nvar_input::{Location, Reference, Symbol};

use crate::clang_link::LinkInput;
use crate::{Clash, ClashKind};

define_index_type! {
    /// Identifies a linked module, in the order in which lld adds the modules.
    pub(super) struct ModuleIndex = usize;
}

/// Identifies one module's own declaration or definition of a global.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct GlobalId {
    module: ModuleIndex,
    /// The position in the module's list of globals.
    pub(super) position: usize,
}

impl GlobalId {
    /// Returns the global at this position in the same module, which is how bitcode refers to globals.
    pub(super) fn sibling(self, position: usize) -> Self {
        Self { position, ..self }
    }
}

/// An input, parsed without its function bodies.
pub(super) struct BitcodeModule<'a> {
    pub(super) input: LinkInput<'a>,
    pub(super) code: &'a Bitcode,
}

/// What the cubins that are linked beside the bitcode say about global names.
#[derive(Default)]
pub(crate) struct Cubins<'a> {
    /// The names that they define or refer to, whose definitions LTO must keep.
    pub(crate) named: HashSet<&'a [u8]>,
    pub(crate) defined: HashSet<&'a [u8]>,
    /// The names for which LTO drops even a strong definition.
    pub(crate) preempted: HashSet<&'a [u8]>,
}

/// The linked modules and their global symbols.
#[derive(Default)]
pub(super) struct SymbolTable<'a> {
    pub(super) modules: IndexVec<ModuleIndex, &'a BitcodeModule<'a>>,
    symbols: HashMap<&'a [u8], MergedSymbol<'a>>,
    /// Each pair has the winning strong definition of a symbol, and a later strong definition.
    pub(super) duplicates: Vec<[GlobalId; 2]>,
}

/// What the modules so far say about one global name.
#[derive(Default)]
struct MergedSymbol<'a> {
    definition: Option<GlobalId>,
    /// The first input that defines the symbol. While the symbol is undefined, that is a lazy archive member.
    first_definer: Option<&'a BitcodeModule<'a>>,
    /// The most restrictive visibility that any module gives the symbol.
    visibility: Visibility,
    /// Whether some module lists the symbol in `llvm.used` or the like.
    is_kept: bool,
    /// Whether some module has a reference that is not weak. Only such a reference extracts a member.
    is_referenced: bool,
    must_be_exported: bool,
    /// See `Cubins`.
    is_in_cubin: bool,
    is_preempted: bool,
}

impl<'a> SymbolTable<'a> {
    /// As in any lld link, a reference also extracts a member that precedes it.
    pub(super) fn new(inputs: &'a [BitcodeModule<'a>], cubins: &Cubins<'a>) -> Self {
        let mut table = Self::default();
        for &name in &cubins.named {
            let (is_in_cubin, is_preempted) = (cubins.defined.contains(name), cubins.preempted.contains(name));
            let symbol = MergedSymbol {
                is_kept: true,
                is_referenced: !is_in_cubin,
                is_in_cubin,
                is_preempted,
                ..Default::default()
            };
            table.symbols.insert(name, symbol);
        }
        for module in inputs {
            let mut is_linked = !module.input.is_lazy;
            for global in module.code.globals.iter().filter(|global| global.is_defined && global.is_shared()) {
                let symbol = table.symbols.entry(&global.name).or_default();
                is_linked |= symbol.is_referenced && symbol.definition.is_none() && !symbol.is_in_cubin;
                symbol.first_definer.get_or_insert(module);
            }
            let mut references = if is_linked { table.add(module) } else { Vec::new() };
            while let Some(name) = references.pop() {
                if let MergedSymbol { definition: None, first_definer: Some(member), is_in_cubin: false, .. } =
                    table.symbols[name]
                {
                    references.extend(table.add(member));
                }
            }
        }
        table
    }

    /// Adds a module to the link, and returns the names of its strong references in reverse order.
    fn add(&mut self, added: &'a BitcodeModule<'a>) -> Vec<&'a [u8]> {
        let (module, mut references) = (self.modules.push(added), Vec::new());
        for (position, global) in added.code.globals.iter().enumerate().filter(|(_, global)| global.is_shared()) {
            let (id, is_strong) = (GlobalId { module, position }, global.strength == Strength::Strong);
            let symbol = self.symbols.entry(&global.name).or_default();
            symbol.visibility = symbol.visibility.max(global.visibility);
            symbol.is_kept |= global.is_kept;
            if !global.is_defined {
                if is_strong {
                    symbol.is_referenced = true;
                    references.push(&global.name[..]);
                }
                continue;
            }
            symbol.must_be_exported |= !global.may_be_omitted;
            match symbol.definition {
                _ if symbol.is_preempted || symbol.is_in_cubin && !is_strong => {}
                Some(_) if !is_strong => {}
                Some(earlier)
                    if self.modules[earlier.module].code.globals[earlier.position].strength == Strength::Strong =>
                {
                    self.duplicates.push([earlier, id]);
                }
                _ => symbol.definition = Some(id),
            }
        }
        references.reverse();
        references
    }

    pub(super) fn global(&self, id: GlobalId) -> &'a Global {
        &self.modules[id.module].code.globals[id.position]
    }

    /// Returns a global with its instructions. Its module is parsed again for that, once.
    pub(super) fn global_with_body(&self, id: GlobalId) -> Option<&'a Global> {
        self.modules[id.module].input.image.bitcode(true).ok()?.globals.get(id.position)
    }

    /// Returns the definition that a reference to this global resolves to.
    pub(super) fn definition(&self, id: GlobalId) -> Option<GlobalId> {
        match self.symbol(id) {
            Some(symbol) => symbol.definition,
            None => self[id].is_defined.then_some(id),
        }
    }

    /// Returns the globals that a body or an initialiser refers to, as its own module declares them.
    pub(super) fn uses(&self, id: GlobalId) -> impl Iterator<Item = GlobalId> {
        self[id].uses.iter().map(move |&position| id.sibling(position))
    }

    /// Returns the definitions that a body or an initialiser refers to.
    pub(super) fn used_definitions(&self, id: GlobalId) -> impl Iterator<Item = GlobalId> {
        self.uses(id).filter_map(|used| self.definition(used))
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = GlobalId> {
        self.modules.indices().flat_map(|module| self.ids_of(module))
    }

    pub(super) fn ids_of(&self, module: ModuleIndex) -> impl Iterator<Item = GlobalId> + use<> {
        (0..self.modules[module].code.globals.len()).map(move |position| GlobalId { module, position })
    }

    /// Returns the winning definitions.
    pub(super) fn definitions(&self) -> impl Iterator<Item = GlobalId> {
        self.ids().filter(|&id| self.definition(id) == Some(id))
    }

    pub(super) fn is_kept(&self, id: GlobalId) -> bool {
        self.symbol(id).map_or(self[id].is_kept, |symbol| symbol.is_kept)
    }

    pub(super) fn is_exported(&self, id: GlobalId) -> bool {
        self.symbol(id).is_some_and(|symbol| symbol.must_be_exported && symbol.visibility != Visibility::Hidden)
    }

    pub(super) fn input(&self, id: GlobalId) -> &'a LinkInput<'a> {
        &self.modules[id.module].input
    }

    pub(super) fn location(&self, id: GlobalId) -> &'a Location {
        self.input(id).location
    }

    pub(super) fn reference(&self, id: GlobalId) -> Reference {
        Reference { location: self.location(id).clone(), from: Some(Symbol::new(&self[id].name)) }
    }

    /// Describes one of `duplicates`.
    pub(super) fn clash(&self, pair: [GlobalId; 2]) -> Clash {
        let [one, other] = pair.map(|id| &self.modules[id.module].code.source_file);
        Clash {
            symbol: Symbol::new(&self[pair[1]].name),
            kind: ClashKind::Duplicate(self[pair[1]].device_kind()),
            locations: pair.map(|id| self.location(id).clone()),
            ids: [None, None],
            source_file: (one == other).then(|| one.clone()),
            is_defined: [true; 2],
        }
    }

    /// Returns `None` for a global that is local to its module.
    fn symbol(&self, id: GlobalId) -> Option<&MergedSymbol<'a>> {
        if self[id].is_shared() { self.symbols.get(&self[id].name[..]) } else { None }
    }
}

impl Index<GlobalId> for SymbolTable<'_> {
    type Output = Global;

    fn index(&self, id: GlobalId) -> &Global {
        self.global(id)
    }
}

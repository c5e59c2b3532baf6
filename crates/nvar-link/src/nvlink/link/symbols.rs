//! Builds nvlink's symbol table one module at a time, chooses among weak definitions, and detects conflicts.

use std::cmp::Reverse;
use std::sync::Arc;

use hashbrown::{HashMap, HashTable};
use index_vec::{IndexVec, define_index_type, index_vec};
use nvar_formats::IndexSet;
use nvar_formats::cuda::{DeviceCode, DeviceSymbol, DeviceSymbolKind, Linkage, MemorySpace, Prototype, Target};
use nvar_gpu::{LtoChecks, Rules};
use nvar_input::{Location, Reference, Symbol, supplied};

use super::LinkInput;
use crate::{Clash, ClashKind};

/// From sm_70, ptxas allocates this many registers even for an empty function.
const MIN_REGISTERS: u32 = 24;

define_index_type! {
    /// Identifies a module of the link, in link order.
    struct ModuleIndex = u32;
}
define_index_type! {
    /// Identifies a symbol of the link. All modules' declarations and definitions of one global name share an id.
    pub(super) struct SymbolId = u32;
}

/// One module's own declaration or definition of a symbol. This is also how one copy of a weak function is named.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct InputSymbol {
    module: ModuleIndex,
    /// The position in the module's own symbol table.
    position: u32,
}

/// The selected image of one module.
#[derive(Clone)]
struct MergedModule {
    input: Arc<LinkInput>,
    symbols: Arc<[DeviceSymbol]>,
    /// Where the ids of `symbols` start in `SymbolTable::module_ids`.
    first_id: usize,
    virtual_number: u32,
    /// Whether nvlink links LTO code, so that `symbols` is from the code that accompanies it.
    is_lto: bool,
}

/// A global symbol, or a symbol that is local to one module. It is kept small, because the time of a large link goes into
/// cache misses.
#[derive(Clone)]
pub(super) struct MergedSymbol {
    pub(super) first: InputSymbol,
    pub(super) definition: Option<InputSymbol>,
    /// This repeats the kind of the definition, or else of the first declaration. Most queries need nothing else.
    class: Class,
    weak_copies: Option<Box<WeakCopies>>,
    pub(super) is_address_taken: bool,
    /// The declaration or definition whose prototype nvlink has recorded.
    with_prototype: Option<InputSymbol>,
    /// Whether the driver, the launch or the device runtime supplies the symbol, so that it needs no definition.
    is_supplied: bool,
}

#[derive(Clone, Default)]
struct WeakCopies {
    replaced: Vec<InputSymbol>,
    contenders: Vec<InputSymbol>,
}

impl MergedSymbol {
    /// Returns the weak copies that a later copy replaced. Their calls still count as references, but their variables do not.
    pub(super) fn replaced(&self) -> &[InputSymbol] {
        self.weak_copies.as_ref().map_or(&[], |copies| &copies.replaced)
    }

    /// Returns the weak copies that replace the definition if ptxas allocates fewer registers for them.
    pub(super) fn contenders(&self) -> &[InputSymbol] {
        self.weak_copies.as_ref().map_or(&[], |copies| &copies.contenders)
    }

    fn current(&self) -> InputSymbol {
        self.definition.unwrap_or(self.first)
    }
}

/// A symbol's kind, without its size and alignment.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Kernel,
    Function,
    Variable(MemorySpace),
}

impl Class {
    fn of(symbol: &DeviceSymbol) -> Self {
        match symbol.kind {
            DeviceSymbolKind::Kernel => Self::Kernel,
            DeviceSymbolKind::Function => Self::Function,
            DeviceSymbolKind::Variable(storage) => Self::Variable(storage.space),
        }
    }
}

/// The symbols of all the modules that were merged so far.
#[derive(Clone)]
pub(super) struct SymbolTable {
    rules: &'static Rules,
    target: Target,
    modules: IndexVec<ModuleIndex, MergedModule>,
    /// The id of each symbol of each module.
    module_ids: Vec<SymbolId>,
    pub(super) symbols: IndexVec<SymbolId, MergedSymbol>,
    /// The global symbols, each with the hash of its name.
    by_name: HashTable<(u64, SymbolId)>,
    /// Whether there is a conflict with LTO code, which the optimiser may or may not remove.
    pub(super) has_possible_clash: bool,
}

impl SymbolTable {
    pub(super) fn new(rules: &'static Rules, target: Target, capacity: usize) -> Self {
        Self {
            rules,
            target,
            modules: IndexVec::default(),
            module_ids: Vec::with_capacity(capacity),
            symbols: IndexVec::with_capacity(capacity),
            by_name: HashTable::with_capacity(capacity / 2),
            has_possible_clash: false,
        }
    }

    /// Adds a module's symbols, and returns its conflicts with earlier modules.
    pub(super) fn merge(&mut self, input: &Arc<LinkInput>, code: &DeviceCode, is_lto: bool) -> Vec<Clash> {
        let module = self.modules.push(MergedModule {
            input: Arc::clone(input),
            symbols: Arc::clone(&code.symbols),
            first_id: self.module_ids.len(),
            virtual_number: code.virtual_number,
            is_lto,
        });
        let mut clashes = Vec::new();
        for (position, symbol) in (0..).zip(code.symbols.iter()) {
            let incoming = InputSymbol { module, position };
            let new = self.symbols.next_idx();
            let id = if symbol.linkage == Linkage::Local { new } else { self.intern(symbol, new) };
            if id == new {
                self.symbols.push(MergedSymbol {
                    first: incoming,
                    definition: None,
                    class: Class::of(symbol),
                    weak_copies: None,
                    is_address_taken: false,
                    with_prototype: None,
                    is_supplied: !symbol.is_defined()
                        && supplied::by_driver(&symbol.name, self.rules.driver_supplies_graph_calls),
                });
            } else if let Some((kind, earlier)) = self.find_clash(id, incoming) {
                clashes.extend(self.describe_clash(kind, [earlier, incoming]));
            }
            self.update(id, incoming, symbol);
            self.module_ids.push(id);
        }
        clashes
    }

    /// Returns the id of a global name, which is `new` if no earlier module has the name.
    fn intern(&mut self, symbol: &DeviceSymbol, new: SymbolId) -> SymbolId {
        let is_same = |&(hash, id): &(u64, SymbolId)| hash == symbol.name_hash && self.resolved(id).name == symbol.name;
        if let Some(&(_, known)) = self.by_name.find(symbol.name_hash, is_same) {
            return known;
        }
        self.by_name.insert_unique(symbol.name_hash, (symbol.name_hash, new), |&(hash, _)| hash);
        new
    }

    /// Returns how an incoming symbol conflicts with an earlier one, and which one that is.
    fn find_clash(&self, id: SymbolId, incoming: InputSymbol) -> Option<(ClashKind, InputSymbol)> {
        let (merged, symbol) = (&self.symbols[id], self.symbol(incoming));
        let is_strong = |symbol: &DeviceSymbol| symbol.linkage == Linkage::Exported && !symbol.is_weak;
        if let Some(definition) = merged.definition
            && is_strong(self.symbol(definition))
            && is_strong(symbol)
        {
            return Some((ClashKind::Duplicate(symbol.kind), definition));
        }
        let current = self.current(id);
        let agrees = match (self.symbol(current).kind, symbol.kind) {
            // `extern T a[]` has size 0 and matches any size. While it is the current symbol, no sizes are compared.
            (DeviceSymbolKind::Variable(a), DeviceSymbolKind::Variable(b)) => {
                a.space == b.space && (a.size == b.size || a.size == 0 || b.size == 0)
            }
            (a, b) => a == b,
        };
        if !agrees {
            return Some((ClashKind::Kind([self.symbol(current).kind, symbol.kind]), current));
        }
        // A module that takes a function's address overwrites the prototype without comparing it.
        let earlier = merged.with_prototype?;
        let (known, own) = (self.symbol(earlier).prototype.as_ref()?, symbol.prototype.as_ref()?);
        (own != known && !symbol.is_address_taken)
            .then(|| (ClashKind::Prototype([known.clone(), own.clone()]), earlier))
    }

    /// Returns `None` if LTO accepts the conflict or may remove it.
    fn describe_clash(&mut self, kind: ClashKind, sides: [InputSymbol; 2]) -> Option<Clash> {
        match (&kind, sides.map(|side| self.is_lto(side))) {
            (_, [false, false]) => {}
            (ClashKind::Duplicate(_), _) if self.rules.lto >= LtoChecks::Inputs => {}
            (ClashKind::Prototype(_), [true, true]) => return None,
            _ => {
                self.has_possible_clash = true;
                return None;
            }
        }
        Some(Clash {
            symbol: Symbol::new(&self.symbol(sides[1]).name),
            kind,
            locations: sides.map(|side| self.location(side).clone()),
            ids: sides.map(|side| self.modules[side.module].input.host.ids.first().cloned()),
            source_file: None,
            is_defined: sides.map(|side| self.symbol(side).is_defined()),
        })
    }

    fn update(&mut self, id: SymbolId, incoming: InputSymbol, symbol: &DeviceSymbol) {
        let replaces = self.replaces_definition(&self.symbols[id], incoming);
        let merged = &mut self.symbols[id];
        merged.is_address_taken |= symbol.is_address_taken;
        merged.is_supplied |= symbol.linkage == Linkage::BoundAtLaunch;
        if symbol.is_address_taken || merged.with_prototype.is_none() {
            merged.with_prototype = symbol.prototype.is_some().then_some(incoming);
        }
        match replaces {
            Some(true) => {
                if let Some(earlier) = merged.definition.replace(incoming) {
                    merged.weak_copies.get_or_insert_default().replaced.push(earlier);
                }
                merged.class = Class::of(symbol);
            }
            Some(false) => {}
            None => merged.weak_copies.get_or_insert_default().contenders.push(incoming),
        }
    }

    /// Whether an incoming symbol becomes the definition, or `None` if that depends on the registers of PTX code.
    ///
    /// Of two weak functions, the one with fewer registers wins, and then the one for the newer virtual architecture.
    fn replaces_definition(&self, merged: &MergedSymbol, incoming: InputSymbol) -> Option<bool> {
        let symbol = self.symbol(incoming);
        if !symbol.is_defined() {
            return Some(false);
        }
        let Some(definition) = merged.definition else { return Some(true) };
        let earlier = self.symbol(definition);
        if !earlier.is_weak || !symbol.is_weak || symbol.storage().is_some() {
            return Some(earlier.is_weak && !symbol.is_weak);
        }
        let compares_registers = self.target.number < self.rules.weak_registers_compared_below;
        // PTX has no register count, so a copy is ranked for an assumed count: the best case or the worst.
        let rank = |copy: InputSymbol, assumed: u32| {
            let registers = if compares_registers { self.symbol(copy).registers.unwrap_or(assumed) } else { 0 };
            // nvlink keeps the first copy's architecture when it replaces that copy.
            let first = merged.replaced().first().copied().unwrap_or(definition);
            (Reverse(registers), self.modules[if copy == incoming { copy } else { first }.module].virtual_number)
        };
        let (best, worst) = (if self.target.number >= 70 { MIN_REGISTERS } else { 0 }, u32::MAX);
        let can_win = rank(incoming, best) > rank(definition, worst);
        let mut others = merged.contenders().iter().chain([&definition]);
        let must_win = can_win && others.all(|&other| rank(incoming, worst) > rank(other, best));
        (can_win == must_win).then_some(must_win)
    }

    /// Treats the device runtime's symbols as defined, when the library itself cannot be read.
    pub(super) fn assume_runtime(&mut self) {
        for &(_, id) in &self.by_name {
            self.symbols[id].is_supplied |= supplied::by_device_runtime(&self.resolved(id).name);
        }
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = SymbolId> + use<> {
        self.symbols.indices()
    }

    pub(super) fn is_undefined(&self, id: SymbolId) -> bool {
        self.symbols[id].definition.is_none() && !self.symbols[id].is_supplied
    }

    pub(super) fn has_undefined_function(&self) -> bool {
        self.ids().any(|id| self.is_undefined(id) && !self.is_variable(id))
    }

    pub(super) fn is_variable(&self, id: SymbolId) -> bool {
        matches!(self.symbols[id].class, Class::Variable(_))
    }

    pub(super) fn defines_kernel(&self, id: SymbolId) -> bool {
        self.defines(id, Class::Kernel)
    }

    pub(super) fn defines_function(&self, id: SymbolId) -> bool {
        self.defines(id, Class::Function)
    }

    pub(super) fn defines_variable(&self, id: SymbolId, space: MemorySpace) -> bool {
        self.defines(id, Class::Variable(space))
    }

    fn defines(&self, id: SymbolId, class: Class) -> bool {
        self.symbols[id].definition.is_some() && self.symbols[id].class == class
    }

    pub(super) fn variables_in(&self, space: MemorySpace) -> impl Iterator<Item = SymbolId> {
        self.ids().filter(move |&id| self.defines_variable(id, space))
    }

    /// Returns, for each prototype, the functions that an indirect call with that prototype can reach.
    pub(super) fn indirect_callees(&self) -> HashMap<&Prototype, Vec<SymbolId>> {
        let mut functions: HashMap<_, Vec<_>> = HashMap::new();
        for id in self.ids().filter(|&id| self.symbols[id].is_address_taken) {
            if let Some(prototype) =
                self.symbols[id].with_prototype.and_then(|copy| self.symbol(copy).prototype.as_ref())
            {
                functions.entry(prototype).or_default().push(id);
            }
        }
        functions
    }

    /// Returns the definition, or else the first declaration.
    pub(super) fn current(&self, id: SymbolId) -> InputSymbol {
        self.symbols[id].current()
    }

    /// Returns the contents of the definition, or else of the first declaration.
    pub(super) fn resolved(&self, id: SymbolId) -> &DeviceSymbol {
        self.symbol(self.current(id))
    }

    pub(super) fn symbol(&self, copy: InputSymbol) -> &DeviceSymbol {
        &self.modules[copy.module].symbols[copy.position as usize]
    }

    pub(super) fn location(&self, copy: InputSymbol) -> &Location {
        &self.modules[copy.module].input.location
    }

    pub(super) fn reference(&self, copy: InputSymbol) -> Reference {
        Reference { location: self.location(copy).clone(), from: Some(Symbol::new(&self.symbol(copy).name)) }
    }

    pub(super) fn is_lto(&self, copy: InputSymbol) -> bool {
        self.modules[copy.module].is_lto
    }

    pub(super) fn is_all_lto(&self) -> bool {
        self.modules.iter().all(|module| module.is_lto)
    }

    /// Returns the functions that a body calls directly.
    pub(super) fn calls(&self, body: InputSymbol) -> impl Iterator<Item = SymbolId> {
        let ids = self.ids_of(body.module);
        self.symbol(body).calls.iter().map(|&position| ids[position])
    }

    /// Returns the symbols that a body or an initialiser refers to.
    pub(super) fn uses(&self, body: InputSymbol) -> impl Iterator<Item = SymbolId> {
        let ids = self.ids_of(body.module);
        self.symbol(body).uses.iter().map(|&position| ids[position])
    }

    /// Returns every symbol of every module, including the discarded copies.
    pub(super) fn input_symbols(&self) -> impl Iterator<Item = (InputSymbol, SymbolId)> {
        self.modules.indices().flat_map(|module| self.symbols_of(module))
    }

    /// Returns every symbol of those modules that declare or define one of `ids`.
    pub(super) fn input_symbols_near(&self, ids: &IndexSet<SymbolId>) -> impl Iterator<Item = (InputSymbol, SymbolId)> {
        let mut is_wanted = index_vec![false; self.symbols.len()];
        for &id in ids {
            is_wanted[id] = true;
        }
        let has_any = move |&module: &ModuleIndex| self.ids_of(module).iter().any(|&id| is_wanted[id]);
        self.modules.indices().filter(has_any).flat_map(|module| self.symbols_of(module))
    }

    fn symbols_of(&self, module: ModuleIndex) -> impl Iterator<Item = (InputSymbol, SymbolId)> {
        (0..).zip(self.ids_of(module)).map(move |(position, &id)| (InputSymbol { module, position }, id))
    }

    fn ids_of(&self, module: ModuleIndex) -> &[SymbolId] {
        let MergedModule { first_id, symbols, .. } = &self.modules[module];
        &self.module_ids[*first_id..][..symbols.len()]
    }
}

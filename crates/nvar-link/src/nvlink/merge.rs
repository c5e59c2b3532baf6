//! The symbol table that nvlink builds, module by module, and the clashes that it meets.

use std::cmp::Reverse;

use hashbrown::{HashMap, HashTable};
use indexmap::IndexSet;
use nvar_formats::cuda::{DeviceCode, DeviceSymbol, DeviceSymbolKind, Linkage, MemorySpace, Prototype, Target};
use nvar_gpu::Rules;
use nvar_input::{Location, Reference, Symbol, supplied};

use super::store::Object;
use crate::{Clash, ClashKind};

/// From sm_70 on, ptxas counts this many even for an empty function.
const MIN_REGISTERS: u32 = 24;

/// A position among the nodes of a table.
pub(super) type NodeId = usize;

/// One module's word on a symbol.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Mention {
    pub(super) module: usize,
    symbol: usize,
}

pub(super) struct Merged<'a> {
    pub(super) object: &'a Object,
    pub(super) symbols: &'a [DeviceSymbol],
    virtual_number: u32,
    /// These are the symbols of the code that was compiled beside its LTO image.
    pub(super) is_lto: bool,
    /// By symbol.
    nodes: Vec<NodeId>,
}

/// A name that modules share, or a symbol private to one.
pub(super) struct Node<'a> {
    pub(super) first: Mention,
    pub(super) definition: Option<Mention>,
    /// Of the definition, or else of the first declaration. The symbols lie far apart, and most questions need only this.
    symbol: &'a DeviceSymbol,
    class: Class,
    /// Weak copies that a later one replaced. Their calls count all the same, but not their variables.
    pub(super) replaced: Vec<Mention>,
    /// Weak copies that replace the definition if ptxas gives them fewer registers.
    pub(super) rivals: Vec<Mention>,
    pub(super) is_address_taken: bool,
    pub(super) prototype: Option<(&'a Prototype, Mention)>,
    /// The driver, the launch or the device runtime gives it a meaning.
    pub(super) is_supplied: bool,
}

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

pub(super) struct Table<'a> {
    rules: &'a Rules,
    target: Target,
    pub(super) modules: Vec<Merged<'a>>,
    pub(super) nodes: Vec<Node<'a>>,
    /// With each name's hash.
    by_name: HashTable<(u64, NodeId)>,
    /// A clash that LTO may or may not meet.
    pub(super) has_doubtful_clash: bool,
}

impl<'a> Table<'a> {
    /// Has room for so many symbols.
    pub(super) fn new(rules: &'a Rules, target: Target, room: usize) -> Self {
        Self {
            rules,
            target,
            modules: Vec::new(),
            nodes: Vec::with_capacity(room),
            by_name: HashTable::with_capacity(room / 2),
            has_doubtful_clash: false,
        }
    }

    pub(super) fn merge(&mut self, object: &'a Object, code: &'a DeviceCode, is_lto: bool) -> Vec<Clash> {
        let (symbols, virtual_number) = (&code.symbols[..], code.virtual_number);
        let module = self.modules.len();
        self.modules.push(Merged { object, symbols, virtual_number, is_lto, nodes: Vec::with_capacity(symbols.len()) });
        let mut clashes = Vec::new();
        for (position, symbol) in symbols.iter().enumerate() {
            let mention = Mention { module, symbol: position };
            let new = self.nodes.len();
            let id = if symbol.linkage == Linkage::Local { new } else { self.intern(symbol, new) };
            if id == new {
                self.nodes.push(Node {
                    first: mention,
                    definition: None,
                    symbol,
                    class: Class::of(symbol),
                    replaced: Vec::new(),
                    rivals: Vec::new(),
                    is_address_taken: false,
                    prototype: None,
                    is_supplied: !symbol.is_defined()
                        && supplied::by_driver(&symbol.name, self.rules.driver_supplies_graph_calls),
                });
            } else if let Some((kind, earlier)) = self.clash(id, mention) {
                clashes.extend(self.describe(kind, [earlier, mention]));
            }
            self.record(id, mention);
            self.modules[module].nodes.push(id);
        }
        clashes
    }

    fn intern(&mut self, symbol: &DeviceSymbol, new: NodeId) -> NodeId {
        let is_same =
            |&(hash, id): &(u64, NodeId)| hash == symbol.name_hash && self.nodes[id].symbol.name == symbol.name;
        self.by_name.entry(symbol.name_hash, is_same, |&(hash, _)| hash).or_insert((symbol.name_hash, new)).get().1
    }

    fn clash(&self, id: NodeId, mention: Mention) -> Option<(ClashKind, Mention)> {
        let (node, symbol) = (&self.nodes[id], self.symbol(mention));
        let is_strong = |symbol: &DeviceSymbol| symbol.linkage == Linkage::Exported && !symbol.is_weak;
        if let Some(definition) =
            node.definition.filter(|&definition| is_strong(self.symbol(definition)) && is_strong(symbol))
        {
            return Some((ClashKind::Duplicate(symbol.kind), definition));
        }
        let current = self.current(id);
        let agrees = match (self.symbol(current).kind, symbol.kind) {
            // `extern T a[]` fits any size, and while it stands first nothing is compared.
            (DeviceSymbolKind::Variable(a), DeviceSymbolKind::Variable(b)) => {
                a.space == b.space && (a.size == b.size || a.size == 0 || b.size == 0)
            }
            (a, b) => a == b,
        };
        if !agrees {
            return Some((ClashKind::Kind([self.symbol(current).kind, symbol.kind]), current));
        }
        // A module that takes a function's address sets its prototype, with no comparison.
        let (known, earlier) = node.prototype?;
        let own = symbol.prototype.as_ref().filter(|&own| own != known && !symbol.is_address_taken)?;
        Some((ClashKind::Prototype([known.clone(), own.clone()]), earlier))
    }

    fn describe(&mut self, kind: ClashKind, mentions: [Mention; 2]) -> Option<Clash> {
        match (&kind, mentions.map(|mention| self.modules[mention.module].is_lto)) {
            (ClashKind::Duplicate(_), _) | (_, [false, false]) => {}
            (ClashKind::Prototype(_), [true, true]) => return None,
            _ => {
                self.has_doubtful_clash = true;
                return None;
            }
        }
        Some(Clash {
            symbol: Symbol::new(&self.symbol(mentions[1]).name),
            kind,
            locations: mentions.map(|mention| self.modules[mention.module].object.location.clone()),
            ids: mentions.map(|mention| self.modules[mention.module].object.ids.first().cloned()),
            source_file: None,
            is_defined: mentions.map(|mention| self.symbol(mention).is_defined()),
        })
    }

    fn record(&mut self, id: NodeId, mention: Mention) {
        let symbol = self.symbol(mention);
        let replaces = self.replaces_definition(&self.nodes[id], mention);
        let node = &mut self.nodes[id];
        node.is_address_taken |= symbol.is_address_taken;
        node.is_supplied |= symbol.linkage == Linkage::BoundAtLaunch;
        if symbol.is_address_taken || node.prototype.is_none() {
            node.prototype = symbol.prototype.as_ref().map(|prototype| (prototype, mention));
        }
        match replaces {
            Some(true) => {
                node.replaced.extend(node.definition.replace(mention));
                (node.symbol, node.class) = (symbol, Class::of(symbol));
            }
            Some(false) => {}
            None => node.rivals.push(mention),
        }
    }

    /// Of two weak functions, the one with fewer registers wins, then the one for the newer virtual
    /// architecture. `None` if that turns on registers that ptxas has yet to count.
    fn replaces_definition(&self, node: &Node, mention: Mention) -> Option<bool> {
        let symbol = self.symbol(mention);
        let Some(definition) = node.definition.filter(|_| symbol.is_defined()) else {
            return Some(symbol.is_defined());
        };
        let earlier = self.symbol(definition);
        if !earlier.is_weak || !symbol.is_weak || symbol.storage().is_some() {
            return Some(earlier.is_weak && !symbol.is_weak);
        }
        let is_compared = self.target.number < self.rules.weak_registers_compared_below;
        let merit = |copy: Mention, uncounted: u32| {
            let registers = if is_compared { self.symbol(copy).registers.unwrap_or(uncounted) } else { 0 };
            // nvlink keeps the first copy's architecture when it replaces that copy.
            let first = node.replaced.first().copied().unwrap_or(definition);
            (Reverse(registers), self.modules[if copy == mention { copy } else { first }.module].virtual_number)
        };
        let fewest = if self.target.number >= 70 { MIN_REGISTERS } else { 0 };
        let can_win = merit(mention, fewest) > merit(definition, u32::MAX);
        let mut holders = node.rivals.iter().chain([&definition]);
        let must_win = can_win && holders.all(|&holder| merit(mention, u32::MAX) > merit(holder, fewest));
        (can_win == must_win).then_some(must_win)
    }

    /// Stands in for a device runtime that cannot be read.
    pub(super) fn assume_runtime(&mut self) {
        for &(_, id) in &self.by_name {
            self.nodes[id].is_supplied |= supplied::by_device_runtime(&self.nodes[id].symbol.name);
        }
    }

    pub(super) fn is_undefined(&self, id: NodeId) -> bool {
        self.nodes[id].definition.is_none() && !self.nodes[id].is_supplied
    }

    pub(super) fn has_undefined_function(&self) -> bool {
        self.ids().any(|id| self.is_undefined(id) && !self.is_variable(id))
    }

    pub(super) fn is_kernel(&self, id: NodeId) -> bool {
        self.nodes[id].definition.is_some() && self.nodes[id].class == Class::Kernel
    }

    /// The functions that a call through a pointer of each prototype may reach.
    pub(super) fn by_pointer_prototype(&self) -> HashMap<&'a Prototype, Vec<NodeId>> {
        let mut functions: HashMap<_, Vec<_>> = HashMap::new();
        for (id, node) in self.nodes.iter().enumerate().filter(|(_, node)| node.is_address_taken) {
            node.prototype.into_iter().for_each(|(prototype, _)| functions.entry(prototype).or_default().push(id));
        }
        functions
    }

    pub(super) fn ids(&self) -> std::ops::Range<NodeId> {
        0..self.nodes.len()
    }

    /// Only defined ones count.
    pub(super) fn is_variable_in(&self, space: MemorySpace, id: NodeId) -> bool {
        self.nodes[id].definition.is_some() && self.nodes[id].class == Class::Variable(space)
    }

    pub(super) fn variables_in(&self, space: MemorySpace) -> impl Iterator<Item = NodeId> {
        self.ids().filter(move |&id| self.is_variable_in(space, id))
    }

    pub(super) fn located(&self, mention: Mention) -> (&'a Location, &'a DeviceSymbol) {
        (&self.modules[mention.module].object.location, self.symbol(mention))
    }

    pub(super) fn symbol(&self, mention: Mention) -> &'a DeviceSymbol {
        &self.modules[mention.module].symbols[mention.symbol]
    }

    /// The definition, or else the first declaration.
    pub(super) fn current(&self, id: NodeId) -> Mention {
        self.nodes[id].definition.unwrap_or(self.nodes[id].first)
    }

    pub(super) fn of(&self, id: NodeId) -> &'a DeviceSymbol {
        self.nodes[id].symbol
    }

    pub(super) fn is_variable(&self, id: NodeId) -> bool {
        matches!(self.nodes[id].class, Class::Variable(_))
    }

    pub(super) fn is_function(&self, id: NodeId) -> bool {
        self.nodes[id].definition.is_some() && self.nodes[id].class == Class::Function
    }

    /// The nodes behind some positions in the module of `mention`.
    pub(super) fn resolve(&self, mention: Mention, positions: &[usize]) -> impl Iterator<Item = NodeId> {
        positions.iter().map(move |&position| self.modules[mention.module].nodes[position])
    }

    /// Every symbol of every module, discarded copies too.
    pub(super) fn mentions(&self) -> impl Iterator<Item = (Mention, NodeId)> {
        (0..self.modules.len()).flat_map(|module| self.mentions_in(module))
    }

    /// Those of the modules that mention any of these nodes.
    pub(super) fn mentions_beside(&self, ids: &IndexSet<NodeId>) -> impl Iterator<Item = (Mention, NodeId)> {
        let mut is_wanted = vec![false; self.nodes.len()];
        ids.iter().for_each(|&id| is_wanted[id] = true);
        let has_any = move |&module: &usize| self.modules[module].nodes.iter().any(|&id| is_wanted[id]);
        (0..self.modules.len()).filter(has_any).flat_map(|module| self.mentions_in(module))
    }

    fn mentions_in(&self, module: usize) -> impl Iterator<Item = (Mention, NodeId)> {
        self.modules[module].nodes.iter().enumerate().map(move |(symbol, &id)| (Mention { module, symbol }, id))
    }

    pub(super) fn reference(&self, mention: Mention) -> Reference {
        Reference {
            location: self.modules[mention.module].object.location.clone(),
            from: Some(Symbol::new(&self.symbol(mention).name)),
        }
    }
}

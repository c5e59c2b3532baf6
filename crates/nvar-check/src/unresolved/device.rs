//! Finds the device symbols that a set of modules leaves undefined, target by target.
//!
//! A reference counts even if no kernel reaches it, since the kernels that call a library may be in its users.

use std::collections::{BTreeSet, VecDeque};

use hashbrown::{HashMap, HashSet};
use nvar_formats::cuda::{DeviceSymbol, DeviceSymbolKind, Linkage, ModuleId};
use nvar_formats::{GpuTarget, IndexMap, IndexSet};
use nvar_gpu::images::MAX_TARGETS;
use nvar_gpu::{InputModule, Symbols};
use nvar_input::{
    AtLocation, CallChains, InputError, Location, Reference, Symbol, UndefinedDeviceSymbol, Unknown, reached, supplied,
    try_map_in_order,
};

use crate::outcome::Outcome;

/// Adds the undefined device symbols to `outcome`. Definitions count in all modules. References count only in those for
/// which `awaits_link` holds, each for its own targets. `unlinked` lists the modules whose registration is undefined.
pub(super) fn add_undefined(
    modules: &[InputModule],
    awaits_link: impl Fn(&InputModule) -> bool,
    unlinked: &HashSet<ModuleId>,
    outcome: &mut Outcome,
) -> Result<(), InputError> {
    let own_targets = |module: &InputModule| if awaits_link(module) { module.own_targets() } else { Vec::new() };
    let own_targets: Vec<_> = modules.iter().map(own_targets).collect();
    let is_unlinked = |&module: &ModuleIndex| modules[module].id.as_ref().is_some_and(|id| unlinked.contains(id));
    let mut unresolved: IndexMap<Symbol, UndefinedDeviceSymbol> = IndexMap::default();
    let mut opaque: IndexMap<&Location, IndexSet<Symbol>> = IndexMap::default();
    for target in distinct_targets(modules, &own_targets)? {
        let code = code_for(modules, target)?;
        let unread = Vec::from_iter((0..code.len()).map(ModuleIndex).filter(|&module| code[module].is_none()));
        let code: Vec<_> = code.into_iter().map(Option::unwrap_or_default).collect();
        let graph = Graph::new(modules, &code);
        let called = graph.modules_called_from(graph.modules().filter(is_unlinked));
        outcome.called_modules.extend(called.filter_map(|module| modules[module].id.clone()));

        let is_user = |&module: &ModuleIndex| own_targets[module].contains(&target);
        let mut found = for_target(&graph, graph.modules().filter(is_user), target);
        // An unreadable module hides its own references, and may define any symbol that the others leave undefined.
        let is_undecided = !found.is_empty();
        for &module in unread.iter().filter(|&module| is_user(module) || is_undecided) {
            opaque
                .entry(&modules[module].unit.location)
                .or_default()
                .extend(found.drain(..).map(|undefined| undefined.symbol));
        }
        for undefined in found {
            undefined.add_to(&mut unresolved);
        }
    }
    outcome.device.extend(unresolved.into_values());
    for (location, symbols) in opaque {
        outcome
            .unknowns
            .push(Unknown::OpaqueImage { location: location.clone(), might_define: Vec::from_iter(symbols) });
    }
    Ok(())
}

/// Returns the union of `own_targets`, which has a list for each module.
fn distinct_targets(
    modules: &[InputModule],
    own_targets: &[Vec<GpuTarget>],
) -> Result<BTreeSet<GpuTarget>, InputError> {
    let mut targets = BTreeSet::new();
    for (module, own) in modules.iter().zip(own_targets) {
        targets.extend(own);
        if targets.len() > MAX_TARGETS {
            return Err(format!("with this file, the inputs have code for over {MAX_TARGETS} targets"))
                .at(&module.unit.location);
        }
    }
    Ok(targets)
}

/// Returns the symbols that the modules `users` leave undefined for one target.
fn for_target(
    graph: &Graph,
    users: impl Iterator<Item = ModuleIndex>,
    target: GpuTarget,
) -> Vec<UndefinedDeviceSymbol> {
    let location = |module: ModuleIndex| graph.modules[module].unit.location.clone();
    let reference =
        |node: Node| Reference { location: location(node.module), from: Some(Symbol::new(&graph.symbol(node).name)) };
    let mut unresolved: IndexMap<&[u8], UndefinedDeviceSymbol> = IndexMap::default();

    for module in users {
        let is_undefined = |node| graph.definition(node).is_none() && !is_supplied(&graph.symbol(node).name, target);
        let mut references_to: IndexMap<Node, Vec<Reference>> =
            graph.nodes_of(module).filter(|&node| is_undefined(node)).map(|node| (node, Vec::new())).collect();
        for user in graph.nodes_of(module) {
            for used in graph.uses(user) {
                if let Some(references) = references_to.get_mut(&used) {
                    references.push(reference(user));
                }
            }
        }
        for (node, mut references) in references_to {
            let symbol = graph.symbol(node);
            let is_variable = symbol.storage().is_some();
            // nvlink accepts an undefined function that nothing uses, but never an undefined variable.
            if references.is_empty() {
                if !is_variable || target.cuda().is_none() {
                    continue;
                }
                references.push(Reference { location: location(module), from: None });
            }
            let new = || UndefinedDeviceSymbol {
                symbol: Symbol::new(&symbol.name),
                is_variable,
                targets: vec![target],
                referenced_by: Vec::new(),
                call_chain: Vec::new(),
            };
            unresolved.entry(&symbol.name).or_insert_with(new).referenced_by.extend(references);
        }
    }
    if !unresolved.is_empty() {
        let chains = graph.call_tree().chains_to(unresolved.keys().copied());
        for (undefined, chain) in unresolved.values_mut().zip(chains) {
            undefined.call_chain = chain.into_iter().map(reference).collect();
        }
    }
    unresolved.into_values().collect()
}

/// The position of a module in the list that is being resolved.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ModuleIndex(usize);

impl<T> std::ops::Index<ModuleIndex> for [T] {
    type Output = T;

    fn index(&self, module: ModuleIndex) -> &T {
        &self[module.0]
    }
}

impl<T> std::ops::Index<ModuleIndex> for Vec<T> {
    type Output = T;

    fn index(&self, module: ModuleIndex) -> &T {
        &self[module.0]
    }
}

/// One entry of one module's symbol table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub(super) module: ModuleIndex,
    symbol: usize,
}

/// The symbols of all modules for one target, joined by name.
pub(super) struct Graph<'a> {
    modules: &'a [InputModule<'a>],
    /// The symbols of each module. The list is empty for a module without readable code for the target.
    code: &'a [Symbols],
    definitions: HashMap<&'a [u8], Node>,
}

impl<'a> Graph<'a> {
    pub(super) fn new(modules: &'a [InputModule<'a>], code: &'a [Symbols]) -> Self {
        let mut graph = Self { modules, code, definitions: HashMap::new() };
        let mut exported: Vec<_> =
            graph.nodes().filter(|&node| graph.symbol(node).linkage == Linkage::Exported).collect();
        exported.sort_by_key(|&node| graph.is_skipped(node));
        for node in exported {
            graph.definitions.entry(&graph.symbol(node).name).or_insert(node);
        }
        graph
    }

    pub(super) fn symbol(&self, node: Node) -> &'a DeviceSymbol {
        &self.code[node.module][node.symbol]
    }

    /// Returns the entries of its own module that a function or variable refers to.
    pub(super) fn uses(&self, user: Node) -> impl Iterator<Item = Node> + use<'a> {
        self.symbol(user).uses.iter().map(move |&symbol| Node { module: user.module, symbol })
    }

    fn is_skipped(&self, node: Node) -> bool {
        self.modules[node.module].skipped.is_some()
    }

    /// Resolves a symbol. A module that nvlink would skip resolves references only from other skipped modules, since
    /// those will be linked in some other way.
    pub(super) fn definition(&self, node: Node) -> Option<Node> {
        let symbol = self.symbol(node);
        if symbol.linkage != Linkage::Undefined {
            return Some(node);
        }
        self.definitions
            .get(&symbol.name[..])
            .copied()
            .filter(|&found| !self.is_skipped(found) || self.is_skipped(node))
    }

    /// Returns the other modules that a device link of the `start` modules must include.
    fn modules_called_from(&self, start: impl Iterator<Item = ModuleIndex>) -> impl Iterator<Item = ModuleIndex> {
        let start: IndexSet<ModuleIndex> = start.collect();
        let called = |module| self.nodes_of(module).filter_map(|node| Some(self.definition(node)?.module));
        reached(start.iter().copied(), called).into_iter().skip(start.len())
    }

    /// Walks the call graph breadth first from all kernels.
    fn call_tree(&self) -> CallTree<'a> {
        let is_kernel =
            |symbol: &DeviceSymbol| symbol.kind == DeviceSymbolKind::Kernel && symbol.linkage != Linkage::Undefined;
        let mut queue: VecDeque<_> = self.nodes().filter(|&node| is_kernel(self.symbol(node))).collect();
        let mut tree =
            CallTree { callers: queue.iter().map(|&kernel| (kernel, None)).collect(), first_users: HashMap::new() };
        while let Some(caller) = queue.pop_front() {
            for used in self.uses(caller) {
                match self.definition(used) {
                    Some(callee) if tree.callers.contains_key(&callee) => {}
                    Some(callee) => {
                        tree.callers.insert(callee, Some(caller));
                        queue.push_back(callee);
                    }
                    None => {
                        tree.first_users.entry(&self.symbol(used).name).or_insert(caller);
                    }
                }
            }
        }
        tree
    }

    pub(super) fn modules(&self) -> impl Iterator<Item = ModuleIndex> + use<> {
        (0..self.code.len()).map(ModuleIndex)
    }

    pub(super) fn nodes_of(&self, module: ModuleIndex) -> impl Iterator<Item = Node> {
        (0..self.code[module].len()).map(move |symbol| Node { module, symbol })
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = Node> {
        self.modules().flat_map(|module| self.nodes_of(module))
    }
}

/// The shortest path from a kernel to everything that is reachable.
struct CallTree<'a> {
    /// The caller of each reachable definition. A kernel has none.
    callers: HashMap<Node, Option<Node>>,
    /// For each undefined name, the first reachable definition that refers to it.
    first_users: HashMap<&'a [u8], Node>,
}

impl CallTree<'_> {
    /// Returns, for each undefined name, the calls that lead from a kernel to a reference to it.
    fn chains_to<'n>(&self, names: impl ExactSizeIterator<Item = &'n [u8]>) -> Vec<Vec<Node>> {
        let mut chains = CallChains::new(names.len(), |node| self.callers[&node]);
        names.map(|name| self.first_users.get(name).map(|&user| chains.to(user)).unwrap_or_default()).collect()
    }
}

/// Returns the symbols of each module for a target: `None` if they cannot be read, and empty if it has no such code.
pub(super) fn code_for(modules: &[InputModule], target: GpuTarget) -> Result<Vec<Option<Symbols>>, InputError> {
    try_map_in_order(modules, |module| match module.for_link(target, None) {
        Some(part) => module.symbols(part),
        None => Ok(Some(Symbols::default())),
    })
}

/// Whether the device toolchain itself defines a symbol. HIP's defines none of its own, since each compilation copies in
/// ROCm's libraries.
pub(super) fn is_supplied(name: &[u8], target: GpuTarget) -> bool {
    target.cuda().is_some() && supplied::by_device_toolchain(name) || supplied::by_openmp_device_runtime(name)
}

//! The symbols of all modules for one target, joined by name.

use std::collections::VecDeque;

use hashbrown::HashMap;
use indexmap::IndexSet;
use nvar_formats::GpuTarget;
use nvar_formats::cuda::{DeviceSymbol, DeviceSymbolKind, Linkage};
use nvar_gpu::{InputModule, Symbols};
use nvar_input::{CallChains, InputError, reached, supplied, try_map_in_order};

/// A module's position, and a symbol's position in it.
pub(super) type Node = (usize, usize);

pub(super) struct Graph<'a> {
    pub(super) modules: &'a [InputModule<'a>],
    /// By module. Empty for one without readable code for the target.
    pub(super) code: &'a [Symbols],
    definitions: HashMap<&'a [u8], Node>,
}

impl<'a> Graph<'a> {
    pub(super) fn new(modules: &'a [InputModule<'a>], code: &'a [Symbols]) -> Self {
        let mut graph = Self { modules, code, definitions: HashMap::new() };
        let mut exported: Vec<_> =
            graph.nodes().filter(|&node| graph.symbol(node).linkage == Linkage::Exported).collect();
        exported.sort_by_key(|&(module, _)| modules[module].skipped.is_some());
        for node in exported {
            graph.definitions.entry(&graph.symbol(node).name).or_insert(node);
        }
        graph
    }

    pub(super) fn symbol(&self, (module, symbol): Node) -> &'a DeviceSymbol {
        &self.code[module][symbol]
    }

    /// A module that nvlink does not see can serve only others of its kind, whose link is yet to be put together.
    pub(super) fn definition(&self, node: Node) -> Option<Node> {
        let symbol = self.symbol(node);
        if symbol.linkage != Linkage::Undefined {
            return Some(node);
        }
        let is_unseen = |(module, _): Node| self.modules[module].skipped.is_some();
        self.definitions.get(&symbol.name[..]).copied().filter(|&found| !is_unseen(found) || is_unseen(node))
    }

    /// The other modules that a device link of these must take.
    pub(super) fn modules_called_from(&self, start: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        let start: IndexSet<usize> = start.collect();
        let called = |module| self.nodes_of(module).filter_map(|node| Some(self.definition(node)?.0));
        reached(start.iter().copied(), called).into_iter().skip(start.len())
    }

    /// Walks breadth first from all kernels.
    pub(super) fn reach(&self) -> Reach<'a> {
        let is_kernel =
            |symbol: &DeviceSymbol| symbol.kind == DeviceSymbolKind::Kernel && symbol.linkage != Linkage::Undefined;
        let mut queue: VecDeque<_> = self.nodes().filter(|&node| is_kernel(self.symbol(node))).collect();
        let mut reach =
            Reach { callers: queue.iter().map(|&kernel| (kernel, None)).collect(), first_users: HashMap::new() };
        while let Some(caller) = queue.pop_front() {
            for used in self.symbol(caller).uses.iter().map(|&used| (caller.0, used)) {
                match self.definition(used) {
                    Some(callee) if reach.callers.contains_key(&callee) => {}
                    Some(callee) => {
                        reach.callers.insert(callee, Some(caller));
                        queue.push_back(callee);
                    }
                    None => drop(reach.first_users.entry(&self.symbol(used).name).or_insert(caller)),
                }
            }
        }
        reach
    }

    pub(super) fn nodes_of(&self, module: usize) -> impl Iterator<Item = Node> {
        (0..self.code[module].len()).map(move |symbol| (module, symbol))
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = Node> {
        (0..self.code.len()).flat_map(|module| self.nodes_of(module))
    }
}

pub(super) struct Reach<'a> {
    callers: HashMap<Node, Option<Node>>,
    /// By undefined name.
    first_users: HashMap<&'a [u8], Node>,
}

impl Reach<'_> {
    /// For each undefined name, the calls that lead from a kernel to its user.
    pub(super) fn chains_to<'n>(&self, names: impl ExactSizeIterator<Item = &'n [u8]>) -> Vec<Vec<Node>> {
        let mut chains = CallChains::new(names.len(), |node| self.callers[&node]);
        names.map(|name| self.first_users.get(name).map(|&user| chains.to(user)).unwrap_or_default()).collect()
    }
}

/// By module: `None` if it is opaque, and nothing if it has no code for the target.
pub(super) fn code_for(modules: &[InputModule], target: GpuTarget) -> Result<Vec<Option<Symbols>>, InputError> {
    try_map_in_order(modules, |module| match module.for_link(target, None) {
        Some(part) => module.symbols(part),
        None => Ok(Some(Symbols::default())),
    })
}

/// A HIP link adds no library: ROCm's are copied in by each compilation.
pub(super) fn is_supplied(name: &[u8], target: GpuTarget) -> bool {
    target.cuda().is_some() && supplied::by_device_toolchain(name)
}

//! Builds the call graph of the live code, on which the limits on registers and shared memory and the warning about
//! recursion depend.

use std::collections::VecDeque;

use hashbrown::HashMap;
use index_vec::{IndexVec, define_index_type};
use nvar_formats::IndexSet;
use nvar_input::{Reference, longest_of, reached};

use super::liveness::Liveness;
use super::symbols::{SymbolId, SymbolTable};

define_index_type! {
    /// Identifies a node of the call graph. The symbols come first, in the order of their ids. Then comes one node for
    /// each prototype that is called indirectly, whose callees are the address-taken functions with that prototype.
    struct NodeId = usize;
}

impl NodeId {
    fn of(symbol: SymbolId) -> Self {
        Self::new(symbol.index())
    }

    /// Returns `None` for the node of a prototype.
    fn symbol(self, table: &SymbolTable) -> Option<SymbolId> {
        (self.index() < table.symbols.len()).then(|| SymbolId::new(self.index()))
    }
}

/// The direct and indirect calls among the live functions.
pub(super) struct CallGraph<'a> {
    table: &'a SymbolTable,
    callees: IndexVec<NodeId, Vec<NodeId>>,
    callers: IndexVec<NodeId, Vec<NodeId>>,
}

impl<'a> CallGraph<'a> {
    pub(super) fn new(liveness: &Liveness<'a>) -> Self {
        let table = liveness.table;
        let mut callees = IndexVec::<NodeId, Vec<NodeId>>::from(vec![Vec::new(); table.symbols.len()]);
        let indirect_callees = table.indirect_callees();
        let mut prototype_nodes = HashMap::new();
        for id in table.ids().filter(|&id| liveness.is_live(id)) {
            for body in liveness.bodies(id) {
                callees[NodeId::of(id)].extend(table.calls(body).filter(|&id| liveness.is_live(id)).map(NodeId::of));
                for prototype in &table.symbol(body).indirect_calls {
                    let Some(functions) = indirect_callees.get(prototype) else { continue };
                    let add_node = || callees.push(functions.iter().copied().map(NodeId::of).collect());
                    let node = *prototype_nodes.entry(prototype).or_insert_with(add_node);
                    callees[NodeId::of(id)].push(node);
                }
            }
        }
        let mut callers = IndexVec::<NodeId, Vec<NodeId>>::from(vec![Vec::new(); callees.len()]);
        for caller in callees.indices() {
            for &callee in &callees[caller] {
                callers[callee].push(caller);
            }
        }
        Self { table, callees, callers }
    }

    /// Finds, for each node, the shortest path to the first of `goals` that it can reach. A goal that reaches no
    /// earlier goal is its own next step.
    pub(super) fn paths_to(&self, goals: impl IntoIterator<Item = SymbolId>) -> Paths<'_> {
        let mut steps = IndexVec::<NodeId, _>::from(vec![None; self.callees.len()]);
        let mut ends = steps.clone();
        for goal in goals.into_iter().map(NodeId::of) {
            let mut queue = VecDeque::from([(goal, goal)]);
            while let Some((node, step)) = queue.pop_front() {
                if steps[node].is_none() {
                    (steps[node], ends[node]) = (Some(step), Some(goal));
                    queue.extend(self.callers[node].iter().map(|&caller| (caller, node)));
                }
            }
        }
        Paths { graph: self, steps, ends }
    }

    /// Finds a path into a cycle for each node that can reach one.
    pub(super) fn paths_into_cycles(&self) -> Paths<'_> {
        // Repeatedly remove the nodes that call nothing. Every node that remains can reach a cycle.
        let mut remaining_calls: IndexVec<NodeId, _> = self.callees.iter().map(Vec::len).collect();
        let mut leaves = Vec::from_iter(self.callees.indices().filter(|&node| remaining_calls[node] == 0));
        while let Some(leaf) = leaves.pop() {
            for &caller in &self.callers[leaf] {
                remaining_calls[caller] -= 1;
                if remaining_calls[caller] == 0 {
                    leaves.push(caller);
                }
            }
        }
        let step = |callees: &Vec<NodeId>| callees.iter().copied().find(|&callee| remaining_calls[callee] > 0);
        let steps: IndexVec<NodeId, _> = self.callees.iter().map(step).collect();

        let mut ends = IndexVec::<NodeId, Option<NodeId>>::from(vec![None; steps.len()]);
        for start in steps.indices().filter(|&start| steps[start].is_some()) {
            let (mut path, mut next) = (IndexSet::default(), Some(start));
            while let Some(node) = next
                && ends[node].is_none()
                && path.insert(node)
            {
                next = steps[node];
            }
            let end = next.and_then(|node| ends[node]).or(path.last().copied());
            for node in path {
                ends[node] = end;
            }
        }
        Paths { graph: self, steps, ends }
    }
}

/// At most one call path from each node.
pub(super) struct Paths<'a> {
    graph: &'a CallGraph<'a>,
    /// The next node of each path.
    steps: IndexVec<NodeId, Option<NodeId>>,
    /// The goal of each path, or a node of the cycle that it leads into.
    ends: IndexVec<NodeId, Option<NodeId>>,
}

impl Paths<'_> {
    pub(super) fn starts_at(&self, start: SymbolId) -> bool {
        self.steps[NodeId::of(start)].is_some()
    }

    pub(super) fn end(&self, start: SymbolId) -> Option<SymbolId> {
        self.ends[NodeId::of(start)]?.symbol(self.graph.table)
    }

    /// Returns `start`, and those of the functions that it can call from which a path starts.
    pub(super) fn reachable_from(&self, start: SymbolId) -> impl Iterator<Item = SymbolId> {
        let callees =
            |node: NodeId| self.graph.callees[node].iter().copied().filter(|&next| self.steps[next].is_some());
        reached([NodeId::of(start)], callees).into_iter().filter_map(|node| node.symbol(self.graph.table))
    }

    /// Returns the functions on the path from `start`, until one repeats. The `count` chains of one report share a
    /// budget, and a chain that exceeds its part skips to its end.
    pub(super) fn chain(&self, start: SymbolId, count: usize) -> Vec<Reference> {
        let (table, start) = (self.graph.table, NodeId::of(start));
        let (mut path, mut next) = (IndexSet::default(), self.steps[start].map(|_| start));
        while let Some(node) = next
            && path.insert(node)
        {
            next = if path.len() + 1 < longest_of(count) { self.steps[node] } else { self.ends[start] };
        }
        path.into_iter().filter_map(|node| node.symbol(table)).map(|id| table.reference(table.current(id))).collect()
    }
}

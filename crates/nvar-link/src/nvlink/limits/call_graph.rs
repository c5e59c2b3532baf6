//! The calls among live functions, on which registers, shared memory and stack depend.

use std::collections::VecDeque;

use hashbrown::HashMap;
use indexmap::IndexSet;
use nvar_input::{Reference, longest_of};

use crate::nvlink::liveness::Liveness;
use crate::nvlink::merge::{NodeId, Table};

/// Its nodes are the table's, and then one for each prototype, through which a call by pointer
/// reaches every function of that prototype whose address is taken.
pub(super) struct CallGraph {
    pub(super) callees: Vec<Vec<NodeId>>,
    callers: Vec<Vec<NodeId>>,
}

impl CallGraph {
    pub(super) fn new(liveness: &Liveness) -> Self {
        let table = liveness.table;
        let mut callees = vec![Vec::new(); table.nodes.len()];
        let by_prototype = table.by_pointer_prototype();
        let mut hubs = HashMap::new();
        for id in table.ids().filter(|&id| liveness.is_live(id)) {
            for body in liveness.bodies(id) {
                let symbol = table.symbol(body);
                callees[id].extend(table.resolve(body, &symbol.calls).filter(|&callee| liveness.is_live(callee)));
                for (prototype, functions) in
                    symbol.indirect_calls.iter().filter_map(|own| by_prototype.get_key_value(own))
                {
                    let hub = *hubs.entry(prototype).or_insert_with(|| {
                        callees.push(functions.clone());
                        callees.len() - 1
                    });
                    callees[id].push(hub);
                }
            }
        }
        let mut callers = vec![Vec::new(); callees.len()];
        for (caller, callees) in callees.iter().enumerate() {
            callees.iter().for_each(|&callee| callers[callee].push(caller));
        }
        Self { callees, callers }
    }

    /// For each node, its next step on the way to the first of `goals` that it reaches.
    /// A goal that reaches no earlier one steps to itself.
    pub(super) fn routes(&self, goals: impl IntoIterator<Item = NodeId>) -> Routes {
        let (mut steps, mut ends) = (vec![None; self.callees.len()], vec![None; self.callees.len()]);
        for goal in goals {
            let mut queue = VecDeque::from([(goal, goal)]);
            while let Some((id, step)) = queue.pop_front() {
                if steps[id].is_none() {
                    (steps[id], ends[id]) = (Some(step), Some(goal));
                    queue.extend(self.callers[id].iter().map(|&caller| (caller, id)));
                }
            }
        }
        Routes { steps, ends }
    }

    /// For each node from which calls can go on for ever, a callee of which the same holds.
    pub(super) fn routes_into_cycles(&self) -> Routes {
        let mut open_calls: Vec<_> = self.callees.iter().map(Vec::len).collect();
        let mut finished: Vec<_> = (0..open_calls.len()).filter(|&id| open_calls[id] == 0).collect();
        while let Some(id) = finished.pop() {
            for &caller in &self.callers[id] {
                open_calls[caller] -= 1;
                finished.extend((open_calls[caller] == 0).then_some(caller));
            }
        }
        let onward = |callees: &Vec<NodeId>| callees.iter().copied().find(|&callee| open_calls[callee] > 0);
        let steps = Vec::from_iter(self.callees.iter().map(onward));
        Routes { ends: ends_in_cycles(&steps), steps }
    }
}

/// For each node with a step, one on the cycle that its steps lead into.
fn ends_in_cycles(steps: &[Option<NodeId>]) -> Vec<Option<NodeId>> {
    let mut ends = vec![None; steps.len()];
    for start in (0..steps.len()).filter(|&start| steps[start].is_some()) {
        let (mut route, mut next) = (IndexSet::new(), Some(start));
        while let Some(id) = next.filter(|&id| ends[id].is_none() && route.insert(id)) {
            next = steps[id];
        }
        let end = next.and_then(|id| ends[id]).or(route.last().copied());
        route.into_iter().for_each(|id| ends[id] = end);
    }
    ends
}

/// Both by node.
pub(super) struct Routes {
    steps: Vec<Option<NodeId>>,
    ends: Vec<Option<NodeId>>,
}

impl Routes {
    pub(super) fn starts_at(&self, id: NodeId) -> bool {
        self.steps[id].is_some()
    }

    pub(super) fn end(&self, start: NodeId) -> Option<NodeId> {
        self.ends[start]
    }

    /// From `start` until a node comes again, as one of `count` chains. One that is too long leaps to its end.
    /// Leaves out the nodes that stand for calls by pointer.
    pub(super) fn chain(&self, start: NodeId, count: usize, table: &Table) -> Vec<Reference> {
        let (mut route, mut next) = (IndexSet::new(), self.steps[start].map(|_| start));
        while let Some(id) = next.filter(|&id| route.insert(id)) {
            next = if route.len() + 1 < longest_of(count) { self.steps[id] } else { self.ends[start] };
        }
        route.into_iter().filter(|id| table.ids().contains(id)).map(|id| table.reference(table.current(id))).collect()
    }
}

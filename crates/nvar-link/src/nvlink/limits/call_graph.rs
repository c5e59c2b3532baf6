//! The calls among live functions, on which registers, shared memory and stack depend.

use std::collections::VecDeque;

use hashbrown::HashMap;

use crate::Reference;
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
        let mut steps = vec![None; self.callees.len()];
        for goal in goals {
            let mut queue = VecDeque::from([(goal, goal)]);
            while let Some((id, step)) = queue.pop_front() {
                if steps[id].is_none() {
                    steps[id] = Some(step);
                    queue.extend(self.callers[id].iter().map(|&caller| (caller, id)));
                }
            }
        }
        Routes(steps)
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
        Routes(
            self.callees.iter().map(|callees| callees.iter().copied().find(|&callee| open_calls[callee] > 0)).collect(),
        )
    }
}

pub(super) struct Routes(Vec<Option<NodeId>>);

impl Routes {
    pub(super) fn starts_at(&self, id: NodeId) -> bool {
        self.0[id].is_some()
    }

    pub(super) fn end(&self, start: NodeId) -> Option<NodeId> {
        self.from(start).pop()
    }

    /// Leaves out the nodes that stand for calls by pointer.
    pub(super) fn chain(&self, start: NodeId, table: &Table) -> Vec<Reference> {
        self.from(start)
            .into_iter()
            .filter(|id| table.ids().contains(id))
            .map(|id| table.reference(table.current(id)))
            .collect()
    }

    /// From `start` until a node comes again. Empty if there is no route.
    fn from(&self, start: NodeId) -> Vec<NodeId> {
        let mut route = indexmap::IndexSet::new();
        let mut next = self.0[start].map(|_| start);
        while let Some(id) = next.filter(|&id| route.insert(id)) {
            next = self.0[id];
        }
        Vec::from_iter(route)
    }
}

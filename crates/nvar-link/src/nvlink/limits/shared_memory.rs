//! The static shared memory of a kernel and all that it can call.
//!
//! A variable that several kernels use has one address in all of them. nvlink sorts those into
//! layers, the largest first, each in the lowest layer that none of its kernels uses yet. A layer is as
//! thick as its largest variable. A kernel's own variables come after the last one that it shares.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};
use indexmap::IndexSet;
use nvar_formats::cuda::MemorySpace;
use nvar_input::{Unknown, reached};

use super::call_graph::{CallGraph, Routes};
use super::excess::{Excess, at_most, shares};
use crate::nvlink::liveness::Liveness;
use crate::nvlink::merge::{Mention, NodeId, Table};
use crate::{DeviceLinkError, Share};

struct Usage {
    kernel: NodeId,
    certain: IndexSet<NodeId>,
    /// With those of weak copies that are, or may be, replaced.
    possible: IndexSet<NodeId>,
}

pub(super) fn check(liveness: &Liveness, graph: &CallGraph, limit: u64) -> Vec<Excess> {
    let table = liveness.table;
    let is_user =
        |&id: &NodeId| liveness.is_live(id) && liveness.bodies(id).any(|body| used_by(table, body).next().is_some());
    let to_users = graph.routes(table.ids().filter(is_user));
    let usages: Vec<_> = liveness.kernels().map(|kernel| usage(kernel, liveness, graph, &to_users)).collect();
    let ends = common_ends(table, &usages);
    let excess = |Usage { kernel, certain, possible }: &Usage| {
        let kernel = table.reference(table.current(*kernel));
        let shares = shares(certain.iter().map(|&id| table.located(table.current(id))));
        if Share::total(&shares) > limit {
            return Some(Excess::Certain(DeviceLinkError::SharedMemory { kernel, limit, shares }));
        }
        let own = || possible.iter().filter(|&id| !ends.contains_key(id)).map(|&id| table.of(id));
        let start = possible.iter().filter_map(|id| ends.get(id)).max().copied().unwrap_or(0);
        let alignment = own().filter_map(|symbol| Some(symbol.storage()?.alignment)).fold(1, u64::max);
        let end = start.div_ceil(alignment).saturating_mul(alignment).saturating_add(at_most(own()));
        (end > limit).then_some(Excess::Possible(Unknown::NearSharedLimit(kernel)))
    };
    usages.iter().filter_map(excess).collect()
}

fn usage(kernel: NodeId, liveness: &Liveness, graph: &CallGraph, to_users: &Routes) -> Usage {
    let table = liveness.table;
    let mut usage = Usage { kernel, certain: IndexSet::new(), possible: IndexSet::new() };
    let callees = |id: NodeId| graph.callees[id].iter().copied().filter(|&callee| to_users.starts_at(callee));
    for id in reached([kernel], callees) {
        if let Some(node) = table.nodes.get(id) {
            let certain = node.definition.filter(|_| node.rivals.is_empty());
            usage.certain.extend(certain.into_iter().flat_map(|body| used_by(table, body)));
            usage.possible.extend(liveness.bodies(id).flat_map(|body| used_by(table, body)));
        }
    }
    usage
}

/// Where each variable ends that several kernels use.
fn common_ends(table: &Table, usages: &[Usage]) -> HashMap<NodeId, u64> {
    let mut users: BTreeMap<NodeId, Vec<usize>> = BTreeMap::new();
    for (user, usage) in usages.iter().enumerate() {
        usage.possible.iter().for_each(|&variable| users.entry(variable).or_default().push(user));
    }
    let with_storage = |(id, users): (NodeId, Vec<usize>)| Some((id, table.of(id).storage()?, users));
    let mut common: Vec<_> = users.into_iter().filter(|(_, users)| users.len() > 1).filter_map(with_storage).collect();
    common.sort_by_key(|(_, storage, _)| Reverse(storage.size));
    let alignment = common.iter().map(|(_, storage, _)| storage.alignment).fold(1, u64::max);

    let mut layers_used = vec![HashSet::new(); usages.len()];
    let mut starts = vec![0u64];
    let mut ends = HashMap::new();
    for (id, storage, users) in common {
        let top = starts.len() - 1;
        let layer = (0..top).find(|layer| users.iter().all(|&user| !layers_used[user].contains(layer))).unwrap_or(top);
        let end = starts[layer].saturating_add(storage.size);
        starts.extend((layer == top).then(|| end.div_ceil(alignment).saturating_mul(alignment)));
        for user in users {
            layers_used[user].insert(layer);
        }
        ends.insert(id, end);
    }
    ends
}

fn used_by<'a>(table: &'a Table, body: Mention) -> impl Iterator<Item = NodeId> + use<'a> {
    table.resolve(body, &table.symbol(body).uses).filter(|&id| table.is_variable_in(MemorySpace::Shared, id))
}

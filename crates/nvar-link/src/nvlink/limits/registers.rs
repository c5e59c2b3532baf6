//! A kernel's limit on registers holds for every function that it can call.

use std::cell::LazyCell;
use std::cmp::Reverse;

use nvar_input::{Unknown, reached};

use super::call_graph::CallGraph;
use super::excess::Excess;
use crate::DeviceLinkError;
use crate::nvlink::liveness::Liveness;
use crate::nvlink::merge::NodeId;

/// ptxas rounds a limit in PTX down to a multiple of this.
const GRANULE: u32 = 8;

pub(super) fn check(liveness: &Liveness, graph: &LazyCell<CallGraph, impl FnOnce() -> CallGraph>) -> Vec<Excess> {
    let table = liveness.table;
    let limited = Vec::from_iter(liveness.kernels().filter(|&kernel| table.of(kernel).register_limit.is_some()));
    let Some(lowest) = limited.iter().filter_map(|&kernel| table.of(kernel).register_limit).min() else {
        return Vec::new();
    };
    let count = |id: NodeId| table.of(id).registers.filter(|_| table.nodes[id].rivals.is_empty());
    let may_exceed =
        |&id: &NodeId| table.is_function(id) && count(id).is_none_or(|count| count > lowest / GRANULE * GRANULE);
    // Mostly a few kernels have limits, and call little. The graph of a whole link takes long to make.
    let callees = |id| liveness.bodies(id).flat_map(|body| table.resolve(body, &table.symbol(body).calls));
    let calls_by_pointer = |&id: &NodeId| liveness.bodies(id).any(|body| !table.symbol(body).indirect_calls.is_empty());
    if !reached(limited.iter().copied(), callees).iter().any(|id| may_exceed(id) || calls_by_pointer(id)) {
        return Vec::new();
    }
    let (mut counted, uncounted): (Vec<_>, Vec<_>) =
        table.ids().filter(may_exceed).partition(|&id| count(id).is_some());
    counted.sort_by_cached_key(|&id| Reverse(count(id)));
    let (to_hungriest, to_uncounted) = (graph.routes(counted), graph.routes(uncounted));
    let excess = |kernel: NodeId| {
        let limit = table.of(kernel).register_limit?;
        let hungriest = to_hungriest.end(kernel);
        let needed = hungriest.and_then(count).unwrap_or(0);
        let is_limit_exact = count(kernel).is_some();
        if is_limit_exact && needed > limit {
            let chain = to_hungriest.chain(kernel, limited.len(), table);
            return Some(Excess::Certain(DeviceLinkError::Registers { chain, limit, needed }));
        }
        let function =
            to_uncounted.end(kernel).or(hungriest.filter(|_| !is_limit_exact && needed > limit / GRANULE * GRANULE))?;
        let [kernel, function] = [kernel, function].map(|id| Box::new(table.reference(table.current(id))));
        Some(Excess::Possible(Unknown::Registers { kernel, function }))
    };
    limited.iter().copied().filter_map(excess).collect()
}

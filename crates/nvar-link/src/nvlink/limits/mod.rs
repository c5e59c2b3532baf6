//! Registers, shared memory, constant memory and stack, of the code that stays.
//!
//! nvlink's padding is not known, so each total is bounded from both sides. Between the bounds the
//! verdict is in doubt.

mod call_graph;
pub(super) mod constant_memory;
mod excess;
mod registers;
mod shared_memory;

use std::cell::LazyCell;

use nvar_formats::cuda::{MemorySpace, Target};

use self::call_graph::CallGraph;
use self::excess::at_most;
pub(super) use self::excess::{Excess, add_excesses};
use super::liveness::Liveness;
use crate::{DeviceLinkError, Warning};
use nvar_gpu::Rules;

/// Recursion is no more than a warning, so it is looked for only if that matters.
pub(super) fn check(liveness: &Liveness, target: Target, rules: &Rules, recursion_is_error: bool) -> Vec<Excess> {
    let table = liveness.table;
    let graph = LazyCell::new(|| CallGraph::new(liveness));
    let mut excesses = Vec::new();
    // LTO compiles the callees under their kernel's limit.
    let is_all_lto = table.modules.iter().all(|module| module.is_lto);
    if !is_all_lto {
        excesses.extend(registers::check(liveness, &graph));
    }
    let limit = (rules.shared_limit)(target);
    if at_most(table.variables_in(MemorySpace::Shared).map(|id| table.of(id))) > limit {
        excesses.extend(shared_memory::check(liveness, &graph, limit));
    }
    excesses.extend(constant_memory::check(table, rules, Some(liveness).filter(|_| liveness.host.keeps_all.is_none())));
    if recursion_is_error {
        let cycles = graph.routes_into_cycles();
        let recursive = Vec::from_iter(liveness.kernels().filter(|&kernel| cycles.starts_at(kernel)));
        let chains = recursive.iter().map(|&kernel| cycles.chain(kernel, recursive.len(), table));
        excesses.extend(chains.map(|chain| Excess::Certain(DeviceLinkError::Warning(Warning::Recursion(chain)))));
    }
    excesses
}

//! Registers, shared memory, constant memory and stack, of the code that stays.
//!
//! nvlink's padding is not known, so each total is bounded from both sides. Between the bounds the
//! verdict is in doubt.

mod call_graph;
pub(super) mod constant_memory;
mod registers;
mod shared_memory;

use std::cell::LazyCell;
use std::cmp::Reverse;

use nvar_formats::cuda::{DeviceSymbol, MemorySpace, Storage, Target};

use self::call_graph::CallGraph;
use super::liveness::Liveness;
use super::rules::Rules;
use super::{Doubt, Fault, Share, Warning};
use crate::{Place, Reference, Symbol};

pub(super) enum Excess {
    Certain(Fault),
    Possible(Doubt),
}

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
        excesses.extend(chains.map(|chain| Excess::Certain(Fault::Warning(Warning::Recursion(chain)))));
    }
    excesses
}

/// The room that these variables take in the worst order.
fn at_most<'a>(variables: impl Iterator<Item = &'a DeviceSymbol>) -> u64 {
    let storages: Vec<_> = variables.filter_map(DeviceSymbol::storage).collect();
    let sum = |padded: &dyn Fn(&Storage) -> u64| storages.iter().map(padded).fold(0, u64::saturating_add);
    let widest = storages.iter().map(|storage| storage.alignment).max().unwrap_or(1).max(1);
    let all_aligned_alike = sum(&|storage| storage.size.div_ceil(widest).saturating_mul(widest));
    all_aligned_alike.min(sum(&|storage| storage.size.saturating_add(storage.alignment.saturating_sub(1))))
}

/// The largest first.
fn shares<'a>(variables: impl Iterator<Item = (&'a Place, &'a DeviceSymbol)>) -> Vec<Share> {
    let share = |(place, symbol): (&Place, &DeviceSymbol)| {
        let variable = Reference { place: place.clone(), from: Some(Symbol::new(&symbol.name)) };
        Some(Share { variable, bytes: symbol.storage()?.size })
    };
    let mut shares: Vec<_> = variables.filter_map(share).collect();
    shares.sort_by_key(|share| Reverse(share.bytes));
    shares
}

//! Registers, shared memory, constant memory and stack, of the code that stays.
//!
//! nvlink's layout is not known, so each total is bounded from both sides. Between the bounds the
//! verdict is in doubt.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::HashSet;

use indexmap::IndexSet;
use nvar_formats::cuda::{DeviceCode, DeviceSymbol, DeviceSymbolKind, Linkage, MemorySpace, Target};

use super::call_graph::CallGraph;
use super::liveness::Liveness;
use super::merge::{Mention, NodeId, Table};
use super::rules::{Rules, UnusedConstants};
use super::{Doubt, Fault, Share, Warning};
use crate::{Place, Reference, Symbol};

const CONSTANT_LIMIT: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Excesses {
    pub(super) faults: Vec<Fault>,
    pub(super) doubts: Vec<Doubt>,
}

impl Excesses {
    pub(super) fn count(&self) -> usize {
        self.faults.len() + self.doubts.len()
    }
}

/// Recursion is no more than a warning, so it is looked for only if that matters.
pub(super) fn check(liveness: &Liveness, target: Target, rules: &Rules, recursion_is_error: bool) -> Excesses {
    let mut checker = Checker { table: liveness.table, excesses: Excesses::default() };
    let graph = LazyCell::new(|| CallGraph::new(liveness));
    // LTO compiles the callees under their kernel's limit.
    let is_all_lto = liveness.table.modules.iter().all(|module| module.is_lto);
    if !is_all_lto && liveness.kernels().any(|kernel| liveness.table.of(kernel).register_limit.is_some()) {
        checker.registers(liveness, &graph);
    }
    let limit = (rules.shared_limit)(target);
    if checker.at_most(liveness.table.variables_in(MemorySpace::Shared).map(|(id, _)| liveness.table.current(id)))
        > limit
    {
        checker.shared_memory(liveness, &graph, limit);
    }
    checker.constant_memory(rules, Some(liveness).filter(|_| liveness.host.keeps_all.is_none()));
    if recursion_is_error {
        let cycles = graph.routes_into_cycles();
        for kernel in liveness.kernels().filter(|&kernel| cycles.starts_at(kernel)) {
            checker.excesses.faults.push(Fault::Warning(Warning::Recursion(checker.references(&cycles.from(kernel)))));
        }
    }
    checker.excesses
}

/// It drops nothing, and checks only the constants.
pub(super) fn of_relocatable_link(table: &Table, rules: &Rules) -> Excesses {
    let mut checker = Checker { table, excesses: Excesses::default() };
    checker.constant_memory(rules, None);
    checker.excesses
}

/// ptxas holds each module to the limit on constants, before anything is dropped.
pub(super) fn of_ptx_module(place: &Place, code: &DeviceCode) -> Option<Fault> {
    let share = |symbol: &DeviceSymbol| {
        let storage =
            symbol.storage().filter(|storage| storage.space == MemorySpace::Constant && symbol.is_defined())?;
        Some(Share {
            variable: Reference { place: place.clone(), from: Some(Symbol::new(&symbol.name)) },
            bytes: storage.size,
        })
    };
    let mut shares: Vec<_> = code.symbols.iter().filter_map(share).collect();
    shares.sort_by_key(|share| Reverse(share.bytes));
    (total(&shares) > CONSTANT_LIMIT).then_some(Fault::ConstantMemory {
        limit: CONSTANT_LIMIT,
        shares,
        crashes_on: None,
    })
}

struct Checker<'a> {
    table: &'a Table<'a>,
    excesses: Excesses,
}

impl Checker<'_> {
    fn registers(&mut self, liveness: &Liveness, graph: &CallGraph) {
        let table = self.table;
        let functions = table
            .ids()
            .filter(|&id| table.nodes[id].definition.is_some() && table.of(id).kind == DeviceSymbolKind::Function);
        let count = |id: NodeId| table.of(id).registers.filter(|_| table.nodes[id].rivals.is_empty());
        let (mut counted, uncounted): (Vec<_>, Vec<_>) = functions.partition(|&id| count(id).is_some());
        counted.sort_by_key(|&id| Reverse(count(id)));
        let (to_hungriest, to_uncounted) = (graph.routes(counted), graph.routes(uncounted));
        for kernel in liveness.kernels() {
            let Some(limit) = table.of(kernel).register_limit else { continue };
            let route = to_hungriest.from(kernel);
            let needed = route.last().and_then(|&id| count(id)).unwrap_or(0);
            // ptxas may round a limit in PTX down to a multiple of 8, or set it aside.
            let is_exact = count(kernel).is_some();
            let unsure = to_uncounted
                .from(kernel)
                .last()
                .copied()
                .or(route.last().copied().filter(|_| !is_exact && needed + 8 > limit));
            if is_exact && needed > limit {
                self.excesses.faults.push(Fault::Registers { chain: self.references(&route), limit, needed });
            } else if let Some(function) = unsure {
                self.excesses
                    .doubts
                    .push(Doubt::Registers { kernel: self.reference(kernel), function: self.reference(function) });
            }
        }
    }

    /// A variable that functions use has one address in all kernels, so it may lie beyond others
    /// that a given kernel never touches.
    fn shared_memory(&mut self, liveness: &Liveness, graph: &CallGraph, limit: u64) {
        let table = self.table;
        let is_shared = |&id: &NodeId| {
            table.nodes[id].definition.is_some()
                && table.of(id).storage().is_some_and(|storage| storage.space == MemorySpace::Shared)
        };
        let used_by = |body: Mention| table.resolve(body, &table.symbol(body).uses).filter(is_shared);
        let mut users = vec![Vec::new(); table.nodes.len()];
        for id in table.ids().filter(|&id| liveness.is_live(id)) {
            liveness.bodies(id).flat_map(used_by).for_each(|variable| users[variable].push(id));
        }
        let is_one_kernels =
            |variable: NodeId| matches!(users[variable][..], [user] if table.of(user).kind == DeviceSymbolKind::Kernel);
        let to_users = graph.routes(users.iter().flatten().copied());
        let mut uses = Vec::new();
        for kernel in liveness.kernels() {
            let mut reached = IndexSet::from([kernel]);
            let (mut sure, mut possible) = (IndexSet::new(), IndexSet::new());
            let mut next = 0;
            while let Some(&id) = reached.get_index(next) {
                reached.extend(graph.callees[id].iter().filter(|&&callee| to_users.starts_at(callee)));
                if let Some(node) = table.nodes.get(id) {
                    sure.extend(
                        node.definition.filter(|&body| liveness.holds_code(id, body)).into_iter().flat_map(used_by),
                    );
                    possible.extend(liveness.bodies(id).flat_map(used_by));
                }
                next += 1;
            }
            let (own, common): (Vec<_>, Vec<_>) = possible.into_iter().partition(|&variable| is_one_kernels(variable));
            uses.push((kernel, sure, own, common));
        }
        // A variable that no kernel uses together with another needs no room beside them.
        let crowded: IndexSet<_> =
            uses.iter().filter(|(.., common)| common.len() > 1).flat_map(|(.., common)| common).copied().collect();
        for (kernel, sure, own, common) in &uses {
            let shares = self.shares(sure.iter().map(|&id| table.current(id)));
            let neighbours = if common.iter().any(|id| crowded.contains(id)) {
                crowded.as_slice().iter().collect()
            } else {
                Vec::from_iter(common)
            };
            if total(&shares) > limit {
                self.excesses.faults.push(Fault::SharedMemory { kernel: self.reference(*kernel), limit, shares });
            } else if self.at_most(own.iter().chain(neighbours).map(|&id| table.current(id))) > limit {
                self.excesses.doubts.push(Doubt::NearSharedLimit(self.reference(*kernel)));
            }
        }
    }

    /// `liveness` is absent where nothing is dropped.
    fn constant_memory(&mut self, rules: &Rules, liveness: Option<&Liveness>) {
        let table = self.table;
        let is_constant = |mention: &Mention| {
            let symbol = table.symbol(*mention);
            symbol.is_defined() && symbol.storage().is_some_and(|storage| storage.space == MemorySpace::Constant)
        };
        let all_copies: Vec<_> = table.mentions().map(|(mention, _)| mention).filter(is_constant).collect();
        if self.at_most(all_copies.iter().copied()) <= CONSTANT_LIMIT {
            return;
        }
        let pinned = pinned_variables(table);
        let stays = |&id: &NodeId| {
            liveness.is_none_or(|liveness| {
                liveness.is_live(id) || pinned.contains(&id) || liveness.host.variables.matches(&table.of(id).name)
            })
        };
        let kept: Vec<_> = match rules.unused_constants {
            UnusedConstants::Kept => all_copies.clone(),
            _ => table
                .variables_in(MemorySpace::Constant)
                .map(|(id, _)| id)
                .filter(stays)
                .map(|id| table.current(id))
                .collect(),
        };
        let is_private =
            |&&mention: &&Mention| table.symbol(mention).is_weak || table.symbol(mention).linkage == Linkage::Local;
        let may_crash = liveness.is_some() && rules.unused_constants == UnusedConstants::DroppedUnlessPrivateOnesStay;
        let crashes_on = kept.iter().find(is_private).filter(|_| may_crash);
        let counted = if crashes_on.is_some() { &all_copies } else { &kept };
        let shares = self.shares(counted.iter().copied());
        if total(&shares) > CONSTANT_LIMIT {
            let crashes_on = crashes_on.map(|&mention| table.reference(mention));
            self.excesses.faults.push(Fault::ConstantMemory { limit: CONSTANT_LIMIT, shares, crashes_on });
        } else if self.at_most(counted.iter().copied()) > CONSTANT_LIMIT {
            self.excesses.doubts.push(Doubt::NearConstantLimit);
        }
    }

    /// The room that these variables take in the worst order.
    fn at_most(&self, variables: impl Iterator<Item = Mention>) -> u64 {
        let storages: Vec<_> = variables.filter_map(|variable| self.table.symbol(variable).storage()).collect();
        let alignment = storages.iter().map(|storage| storage.alignment).max().unwrap_or(1).max(1);
        storages
            .iter()
            .fold(0, |sum, storage| sum.saturating_add(storage.size.div_ceil(alignment).saturating_mul(alignment)))
    }

    /// The largest first.
    fn shares(&self, variables: impl Iterator<Item = Mention>) -> Vec<Share> {
        let share = |variable| {
            Some(Share { variable: self.table.reference(variable), bytes: self.table.symbol(variable).storage()?.size })
        };
        let mut shares: Vec<_> = variables.filter_map(share).collect();
        shares.sort_by_key(|share| Reverse(share.bytes));
        shares
    }

    fn reference(&self, id: NodeId) -> Reference {
        self.table.reference(self.table.current(id))
    }

    /// Leaves out the nodes that stand for calls by pointer.
    fn references(&self, route: &[NodeId]) -> Vec<Reference> {
        route.iter().filter(|id| self.table.ids().contains(id)).map(|&id| self.reference(id)).collect()
    }
}

/// Those whose addresses an initialiser or debug information holds.
fn pinned_variables(table: &Table) -> HashSet<NodeId> {
    let initialisers = table.mentions().filter(|&(mention, _)| table.symbol(mention).storage().is_some());
    let pointed_to = initialisers.flat_map(|(mention, _)| table.resolve(mention, &table.symbol(mention).uses));
    pointed_to
        .chain(table.mentions().filter(|&(mention, _)| table.symbol(mention).is_in_debug_info).map(|(_, id)| id))
        .collect()
}

pub fn total(shares: &[Share]) -> u64 {
    shares.iter().fold(0, |sum, share| sum.saturating_add(share.bytes))
}

//! Checks the live code against nvlink's limits on registers, shared memory and constant memory, and finds recursion.
//!
//! nvlink's padding between variables is not known, so each total has a lower and an upper bound. If the limit lies
//! between them, the verdict is unknown.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};
use index_vec::{IndexVec, define_index_type};
use nvar_formats::IndexSet;
use nvar_formats::cuda::{DeviceCode, DeviceSymbol, Linkage, MemorySpace, Storage, Target};
use nvar_gpu::{Rules, UnusedConstants};
use nvar_input::{Location, Reference, Symbol, Unknown, reached};

use super::call_graph::CallGraph;
use super::liveness::Liveness;
use super::symbols::{InputSymbol, SymbolId, SymbolTable};
use crate::device_link::Diagnostics;
use crate::{DeviceLinkError, Share, Warning};

/// The size of the one bank that holds all the `__constant__` variables of a link.
const MAX_CONSTANT_BYTES: u64 = 64 << 10;
/// ptxas rounds a register limit in PTX down to a multiple of this.
const REGISTER_GRANULE: u32 = 8;

/// Checks all the limits. Recursion is only a warning, so it is looked for only if `-Werror` makes it an error.
pub(super) fn check(liveness: &Liveness, target: Target, rules: &Rules, recursion_is_error: bool) -> Diagnostics {
    let table = liveness.table;
    let graph = LazyCell::new(|| CallGraph::new(liveness));
    let mut found = Diagnostics::default();
    // LTO compiles each callee under its kernel's register limit.
    if !table.is_all_lto() {
        check_registers(liveness, &graph, &mut found);
    }
    let limit = (rules.shared_limit)(target);
    if max_size(table.variables_in(MemorySpace::Shared).map(|id| table.resolved(id))) > limit {
        check_shared_memory(liveness, &graph, limit, &mut found);
    }
    check_constants(table, rules, liveness.host.keeps_all.is_none().then_some(liveness), &mut found);
    if recursion_is_error {
        let cycles = graph.paths_into_cycles();
        let recursive = Vec::from_iter(liveness.kernels().filter(|&kernel| cycles.starts_at(kernel)));
        for &kernel in &recursive {
            found.errors.push(DeviceLinkError::Warning(Warning::Recursion(cycles.chain(kernel, recursive.len()))));
        }
    }
    found
}

/// Checks that no function which a kernel can call uses more registers than the kernel's limit.
fn check_registers<'a>(
    liveness: &Liveness,
    graph: &LazyCell<CallGraph<'a>, impl FnOnce() -> CallGraph<'a>>,
    found: &mut Diagnostics,
) {
    let table = liveness.table;
    let limits = Vec::from_iter(liveness.kernels().filter_map(|id| Some((id, table.resolved(id).register_limit?))));
    let Some(lowest) = limits.iter().map(|&(_, limit)| limit).min() else { return };
    let round_down = |limit: u32| limit / REGISTER_GRANULE * REGISTER_GRANULE;
    // The count is unknown for PTX, and for a weak function whose winning copy is unknown.
    let count =
        |id: SymbolId| if table.symbols[id].contenders().is_empty() { table.resolved(id).registers } else { None };
    let may_exceed =
        |&id: &SymbolId| table.defines_function(id) && count(id).is_none_or(|count| count > round_down(lowest));

    // Usually few kernels have limits, and they call little. Checking their direct callees first avoids building the
    // call graph of the entire link.
    let callees = |id| liveness.bodies(id).flat_map(|body| table.calls(body));
    let calls_indirectly =
        |&id: &SymbolId| liveness.bodies(id).any(|body| !table.symbol(body).indirect_calls.is_empty());
    if !reached(limits.iter().map(|&(kernel, _)| kernel), callees)
        .iter()
        .any(|id| may_exceed(id) || calls_indirectly(id))
    {
        return;
    }

    let (mut counted, uncounted): (Vec<_>, Vec<_>) =
        table.ids().filter(may_exceed).partition(|&id| count(id).is_some());
    counted.sort_by_cached_key(|&id| Reverse(count(id)));
    let (to_largest, to_uncounted) = (graph.paths_to(counted), graph.paths_to(uncounted));
    for &(kernel, limit) in &limits {
        let largest = to_largest.end(kernel);
        let registers = largest.and_then(count).unwrap_or(0);
        let is_limit_exact = count(kernel).is_some();
        if is_limit_exact && registers > limit {
            let chain = to_largest.chain(kernel, limits.len());
            found.errors.push(DeviceLinkError::Registers { chain, limit, needed: registers });
            continue;
        }
        let borderline = if !is_limit_exact && registers > round_down(limit) { largest } else { None };
        if let Some(function) = to_uncounted.end(kernel).or(borderline) {
            let [kernel, function] = [kernel, function].map(|id| Box::new(table.reference(table.current(id))));
            found.unknowns.push(Unknown::Registers { kernel, function });
        }
    }
}

define_index_type! {
    /// Identifies a live kernel in the check of shared memory.
    struct KernelIndex = usize;
}
define_index_type! {
    /// Identifies a layer of the shared variables that several kernels use. See `common_variable_ends`.
    struct LayerIndex = usize;
}

/// The `__shared__` variables of one kernel and its callees.
struct SharedUse {
    kernel: SymbolId,
    certain: IndexSet<SymbolId>,
    /// This adds the variables of the weak copies that are, or may be, replaced.
    possible: IndexSet<SymbolId>,
}

/// Checks the static shared memory of each kernel together with all the functions that it can call.
fn check_shared_memory(liveness: &Liveness, graph: &CallGraph, limit: u64, found: &mut Diagnostics) {
    let table = liveness.table;
    let variables_of = |body| table.uses(body).filter(|&id| table.defines_variable(id, MemorySpace::Shared));
    let is_user = |&id: &SymbolId| liveness.is_live(id) && liveness.bodies(id).flat_map(variables_of).next().is_some();
    let to_users = graph.paths_to(table.ids().filter(is_user));
    let mut uses = IndexVec::default();
    for kernel in liveness.kernels() {
        let (mut certain, mut possible) = (IndexSet::default(), IndexSet::default());
        for id in to_users.reachable_from(kernel) {
            if let Some(definition) = table.symbols[id].definition
                && table.symbols[id].contenders().is_empty()
            {
                certain.extend(variables_of(definition));
            }
            possible.extend(liveness.bodies(id).flat_map(variables_of));
        }
        uses.push(SharedUse { kernel, certain, possible });
    }

    let ends = common_variable_ends(table, &uses);
    for SharedUse { kernel, certain, possible } in uses.iter() {
        let kernel = table.reference(table.current(*kernel));
        let sizes = sizes(certain.iter().map(|&id| (table.location(table.current(id)), table.resolved(id))));
        if Share::total(&sizes) > limit {
            found.errors.push(DeviceLinkError::SharedMemory { kernel, limit, shares: sizes });
            continue;
        }
        // The variables that only this kernel uses follow the last of its common variables.
        let own = || possible.iter().filter(|&id| !ends.contains_key(id)).map(|&id| table.resolved(id));
        let start = possible.iter().filter_map(|id| ends.get(id)).max().copied().unwrap_or(0);
        let alignment = own().filter_map(|symbol| Some(symbol.storage()?.alignment)).fold(1, u64::max);
        if align_up(start, alignment).saturating_add(max_size(own())) > limit {
            found.unknowns.push(Unknown::NearSharedLimit(kernel));
        }
    }
}

/// Returns the end address of each shared variable that several kernels use.
///
/// Such a variable has the same address in all its kernels. nvlink sorts these variables into layers, largest first,
/// and puts each into the lowest layer that none of its kernels uses yet. A layer is as large as its first variable.
fn common_variable_ends(table: &SymbolTable, uses: &IndexVec<KernelIndex, SharedUse>) -> HashMap<SymbolId, u64> {
    let mut users: BTreeMap<SymbolId, Vec<KernelIndex>> = BTreeMap::new();
    for kernel in uses.indices() {
        for &variable in &uses[kernel].possible {
            users.entry(variable).or_default().push(kernel);
        }
    }
    let common = users.into_iter().filter(|(_, users)| users.len() > 1);
    let mut common = Vec::from_iter(common.filter_map(|(id, users)| Some((id, table.resolved(id).storage()?, users))));
    common.sort_by_key(|(_, storage, _)| Reverse(storage.size));
    let alignment = common.iter().map(|(_, storage, _)| storage.alignment).fold(1, u64::max);

    let mut used_layers = IndexVec::<KernelIndex, HashSet<LayerIndex>>::from(vec![HashSet::new(); uses.len()]);
    let mut starts = IndexVec::<LayerIndex, u64>::default();
    let (mut ends, mut next_start) = (HashMap::new(), 0);
    for (id, storage, users) in common {
        let free = starts.indices().find(|layer| users.iter().all(|&user| !used_layers[user].contains(layer)));
        let layer = free.unwrap_or_else(|| starts.push(next_start));
        let end = starts[layer].saturating_add(storage.size);
        if free.is_none() {
            next_start = align_up(end, alignment);
        }
        for user in users {
            used_layers[user].insert(layer);
        }
        ends.insert(id, end);
    }
    ends
}

/// Checks the constants of one PTX module. ptxas applies the limit before nvlink drops anything.
pub(super) fn check_ptx_constants(location: &Location, code: &DeviceCode) -> Option<DeviceLinkError> {
    let sizes = sizes(code.symbols.iter().filter(|symbol| is_constant(symbol)).map(|symbol| (location, symbol)));
    let limit = MAX_CONSTANT_BYTES;
    (Share::total(&sizes) > limit).then_some(DeviceLinkError::ConstantMemory { limit, shares: sizes, crashes_on: None })
}

/// Checks the constants of the entire link. `liveness` is `None` if nvlink drops no unused variables.
pub(super) fn check_constants(
    table: &SymbolTable,
    rules: &Rules,
    liveness: Option<&Liveness>,
    found: &mut Diagnostics,
) {
    let limit = MAX_CONSTANT_BYTES;
    let may_exceed = |copies: &[InputSymbol]| max_size(copies.iter().map(|&copy| table.symbol(copy))) > limit;
    let variables = table.input_symbols().filter(|&(_, id)| table.defines_variable(id, MemorySpace::Constant));
    let all = Vec::from_iter(variables.map(|(copy, _)| copy).filter(|&copy| is_constant(table.symbol(copy))));
    if !may_exceed(&all) {
        return;
    }
    let kept =
        if rules.unused_constants == UnusedConstants::Kept { all.clone() } else { kept_constants(table, liveness) };
    let mut crashes_on = None;
    if liveness.is_some() && rules.unused_constants == UnusedConstants::DroppedUnlessPrivateOnesStay {
        let is_private = |symbol: &DeviceSymbol| symbol.is_weak || symbol.linkage == Linkage::Local;
        crashes_on = kept.iter().find(|&&copy| is_private(table.symbol(copy))).map(|&copy| table.reference(copy));
    }
    let counted = if crashes_on.is_some() { &all } else { &kept };
    let sizes = sizes(counted.iter().map(|&copy| (table.location(copy), table.symbol(copy))));
    if Share::total(&sizes) > limit {
        found.errors.push(DeviceLinkError::ConstantMemory { limit, shares: sizes, crashes_on });
    } else if may_exceed(counted) {
        found.unknowns.push(Unknown::NearConstantLimit);
    }
}

/// Returns the constants that live code, host code, any initialiser or debug information refers to.
fn kept_constants(table: &SymbolTable, liveness: Option<&Liveness>) -> Vec<InputSymbol> {
    let mut pinned = HashSet::new();
    for (copy, id) in table.input_symbols() {
        if table.symbol(copy).storage().is_some() {
            pinned.extend(table.uses(copy));
        }
        if table.symbol(copy).is_in_debug_info {
            pinned.insert(id);
        }
    }
    let is_used =
        |id, liveness: &Liveness| liveness.is_live(id) || liveness.host.variables.matches(&table.resolved(id).name);
    let is_kept = |&id: &SymbolId| pinned.contains(&id) || liveness.is_none_or(|liveness| is_used(id, liveness));
    table.variables_in(MemorySpace::Constant).filter(is_kept).map(|id| table.current(id)).collect()
}

fn is_constant(symbol: &DeviceSymbol) -> bool {
    symbol.is_defined() && symbol.storage().is_some_and(|storage| storage.space == MemorySpace::Constant)
}

/// Returns an upper bound on the bytes that these variables occupy with their padding, in any order.
fn max_size<'a>(variables: impl Iterator<Item = &'a DeviceSymbol>) -> u64 {
    let storages: Vec<_> = variables.filter_map(DeviceSymbol::storage).collect();
    let sum = |padded: &dyn Fn(&Storage) -> u64| storages.iter().map(padded).fold(0, u64::saturating_add);
    let max_alignment = storages.iter().map(|storage| storage.alignment).fold(1, u64::max);
    let equally_aligned = sum(&|storage| align_up(storage.size, max_alignment));
    equally_aligned.min(sum(&|storage| storage.size.saturating_add(storage.alignment.saturating_sub(1))))
}

fn align_up(size: u64, alignment: u64) -> u64 {
    size.div_ceil(alignment).saturating_mul(alignment)
}

/// Lists the sizes of these variables, largest first.
fn sizes<'a>(variables: impl Iterator<Item = (&'a Location, &'a DeviceSymbol)>) -> Vec<Share> {
    let size = |(location, symbol): (&Location, &DeviceSymbol)| {
        let variable = Reference { location: location.clone(), from: Some(Symbol::new(&symbol.name)) };
        Some(Share { variable, bytes: symbol.storage()?.size })
    };
    let mut sizes: Vec<_> = variables.filter_map(size).collect();
    sizes.sort_by_key(|size| Reverse(size.bytes));
    sizes
}

//! The one bank that holds a link's `__constant__` variables.

use hashbrown::HashSet;
use nvar_formats::cuda::{DeviceCode, DeviceSymbol, Linkage, MemorySpace};
use nvar_gpu::{Rules, UnusedConstants};
use nvar_input::{Location, Unknown};

use super::excess::{Excess, at_most, shares};
use crate::nvlink::liveness::Liveness;
use crate::nvlink::merge::{Mention, NodeId, Table};
use crate::{DeviceLinkError, Share};

const LIMIT: u64 = 64 << 10;

/// ptxas holds each module to the limit, before anything is dropped.
pub(in crate::nvlink) fn check_ptx(location: &Location, code: &DeviceCode) -> Option<DeviceLinkError> {
    let shares = shares(code.symbols.iter().filter(|symbol| is_constant(symbol)).map(|symbol| (location, symbol)));
    (Share::total(&shares) > LIMIT).then_some(DeviceLinkError::ConstantMemory {
        limit: LIMIT,
        shares,
        crashes_on: None,
    })
}

/// `liveness` is absent where nothing is dropped.
pub(in crate::nvlink) fn check(table: &Table, rules: &Rules, liveness: Option<&Liveness>) -> Option<Excess> {
    let may_exceed = |variables: &[Mention]| at_most(variables.iter().map(|&variable| table.symbol(variable))) > LIMIT;
    let variables = table.mentions().filter(|&(_, id)| table.is_variable_in(MemorySpace::Constant, id));
    let all_copies: Vec<_> =
        variables.map(|(mention, _)| mention).filter(|&mention| is_constant(table.symbol(mention))).collect();
    if !may_exceed(&all_copies) {
        return None;
    }
    let kept = if rules.unused_constants == UnusedConstants::Kept { all_copies.clone() } else { kept(table, liveness) };
    let is_private =
        |&&mention: &&Mention| table.symbol(mention).is_weak || table.symbol(mention).linkage == Linkage::Local;
    let may_crash = liveness.is_some() && rules.unused_constants == UnusedConstants::DroppedUnlessPrivateOnesStay;
    let crashes_on = kept.iter().find(is_private).filter(|_| may_crash).map(|&mention| table.reference(mention));
    let counted = if crashes_on.is_some() { &all_copies } else { &kept };
    let shares = shares(counted.iter().map(|&variable| table.located(variable)));
    if Share::total(&shares) > LIMIT {
        return Some(Excess::Certain(DeviceLinkError::ConstantMemory { limit: LIMIT, shares, crashes_on }));
    }
    may_exceed(counted).then_some(Excess::Possible(Unknown::NearConstantLimit))
}

/// Besides code and the host, an initialiser or debug information keeps a variable by holding its address.
fn kept(table: &Table, liveness: Option<&Liveness>) -> Vec<Mention> {
    let initialisers = table.mentions().filter(|&(mention, _)| table.symbol(mention).storage().is_some());
    let pointed_to = initialisers.flat_map(|(mention, _)| table.resolve(mention, &table.symbol(mention).uses));
    let described = table.mentions().filter(|&(mention, _)| table.symbol(mention).is_in_debug_info).map(|(_, id)| id);
    let pinned: HashSet<_> = pointed_to.chain(described).collect();
    let is_used =
        |id: NodeId, liveness: &Liveness| liveness.is_live(id) || liveness.host.variables.matches(&table.of(id).name);
    let stays = |&id: &NodeId| pinned.contains(&id) || liveness.is_none_or(|liveness| is_used(id, liveness));
    table.variables_in(MemorySpace::Constant).filter(stays).map(|id| table.current(id)).collect()
}

fn is_constant(symbol: &DeviceSymbol) -> bool {
    symbol.is_defined() && symbol.storage().is_some_and(|storage| storage.space == MemorySpace::Constant)
}

//! One target's link. A duplicate fails it, used or not, and an undefined symbol only if live code names it.

use hashbrown::{HashMap, HashSet};
use nvar_formats::bitcode::GlobalKind;
use nvar_formats::hip::TargetId;
use nvar_input::{CallChains, InputCause, InputError, Symbol, UndefinedDeviceSymbol, Unknown, map_in_order};

use super::folding::{self, Certainty};
use super::liveness::{Cause, Unused, Walk, is_entry};
use super::plan::Plan;
use super::store::Unread;
use super::table::{Module, Node, Table};
use super::targets::Share;
use crate::{Clash, ClashKind, DeviceLink, DeviceLinkError};

/// Gives each undefined symbol that live code names.
pub(super) fn run(
    plan: &Plan,
    target: TargetId,
    shares: &[Share],
    link: &mut DeviceLink,
) -> Vec<(UndefinedDeviceSymbol, Certainty)> {
    if shares.is_empty() && plan.clang.needs_bitcode() {
        link.add_error(DeviceLinkError::NoBitcode, Some(target.into()));
    }
    let Some(offered) = read(plan, target, shares, link) else { return Vec::new() };
    let table = Table::new(&offered, plan.takes_whole_archives);
    for &nodes in &table.duplicates {
        link.add_error(DeviceLinkError::Clash(Box::new(clash(&table, nodes))), Some(target.into()));
    }
    // lld goes no further.
    if !table.duplicates.is_empty() {
        return Vec::new();
    }

    if let Some(module) = contradicting(&table) {
        let cause = InputCause::OppositeSetting(target);
        link.unknowns.insert(Unknown::Input(InputError { location: module.share.object.location.clone(), cause }));
        return Vec::new();
    }

    let unused = Unused::new(plan, &table);
    let mut walk = Walk::new(&table);
    walk.from(Cause::Kernel, |node| table.global(node).kind == GlobalKind::Kernel);
    walk.from(Cause::Used, |node| table.is_kept(node));
    walk.from(Cause::Exported, |node| table.is_exported(node) && unused.stays(node) != Some(false));
    walk.from(Cause::Unoptimised, |node| unused.stays(node) != Some(false));
    let is_dead_function =
        |node: &Node| table.global(*node).kind == GlobalKind::Function && !walk.causes.contains_key(node);
    if let Some(dead) =
        table.definitions().find(is_dead_function).filter(|_| !plan.optimises && plan.clang.crashes_unoptimised())
    {
        let cause = InputCause::UncalledFunction;
        link.unknowns.insert(Unknown::Input(InputError { location: table.reference(dead).location, cause }));
    }
    if walk.users.is_empty() {
        link.unknowns.extend(walk.unread_function());
        return Vec::new();
    }

    let roots =
        Vec::from_iter(table.definitions().filter(|&node| is_entry(&table, node) || unused.stays(node) == Some(true)));
    // An early hipcc has every function inlined, whatever the link's -O.
    let certainties = (plan.optimises || plan.clang.unpacks_archives).then(|| folding::judge(&table, &roots));
    let has_assembly = table.modules.iter().any(|module| module.code.has_assembly);
    let mut chains = CallChains::new(walk.users.len(), |node| walk.caller_of(node));
    let describe = |(&name, (declaration, users)): (&&[u8], &(Node, Vec<Node>))| {
        let chain = users.first().map(|&user| chains.to(user)).unwrap_or_default();
        let (need, kept) = walk.need(*declaration, users, &chain, target);
        link.kept_because.extend(kept.map(|kept| (need.symbol.clone(), kept)));
        let certainty =
            certainties.as_ref().map_or(Some(Certainty::Certain), |known: &HashMap<_, _>| known.get(name).copied());
        (need, certainty.filter(|_| !has_assembly).unwrap_or(Certainty::Doubtful))
    };
    walk.users.iter().map(describe).collect()
}

/// Only the new driver puts such code in one link.
fn contradicting<'a>(table: &Table<'a>) -> Option<Module<'a>> {
    let mut ids = HashSet::new();
    let mut first_of_their_ids = table.modules.iter().filter_map(|module| Some((module, module.share.target()?)));
    first_of_their_ids
        .find(|&(_, own)| ids.insert(own) && ids.iter().any(|other| !own.agrees_with(*other)))
        .map(|(module, _)| *module)
}

/// `None` if some cannot be read.
fn read<'a>(plan: &Plan, target: TargetId, shares: &'a [Share<'a>], link: &mut DeviceLink) -> Option<Vec<Module<'a>>> {
    let mut modules = Vec::new();
    for (&share, code) in shares.iter().zip(map_in_order(shares, |share| share.object.bitcode(share.image, false))) {
        let location = || share.object.location.clone();
        match code {
            Ok(code) if code.producer.is_some_and(|producer| producer > plan.clang.version) => {
                let cause = InputCause::NewerBitcode(plan.clang.version);
                link.unknowns.insert(Unknown::Input(InputError { location: location(), cause }));
            }
            Ok(code) => modules.push(Module { share, code }),
            Err(Unread::Joined) => link.add_error(DeviceLinkError::JoinedBitcode(location()), Some(target.into())),
            Err(Unread::Other(error)) => drop(link.unknowns.insert(Unknown::Input(error))),
        }
    }
    (modules.len() == shares.len()).then_some(modules)
}

fn clash(table: &Table, nodes: [Node; 2]) -> Clash {
    let global = table.global(nodes[1]);
    let [one, other] = nodes.map(|(module, _)| &table.modules[module].code.source_file);
    Clash {
        symbol: Symbol::new(&global.name),
        kind: ClashKind::Duplicate(global.device_kind()),
        locations: nodes.map(|node| table.reference(node).location),
        ids: [None, None],
        source_file: (one == other).then(|| one.clone()),
        is_defined: [true; 2],
    }
}

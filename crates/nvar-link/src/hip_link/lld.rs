//! One target's link. A duplicate fails it, used or not, and an undefined symbol only if live code names it.

use std::collections::VecDeque;

use hashbrown::{HashMap, HashSet};
use indexmap::IndexMap;
use nvar_formats::bitcode::GlobalKind;
use nvar_formats::hip::TargetId;

use super::folding::{self, Certainty};
use super::plan::Plan;
use super::store::Unread;
use super::table::{Module, Node, Table};
use super::targets::Share;
use crate::call_chains::CallChains;
use crate::parallel::map_in_order;
use crate::{Clash, ClashKind, DeviceLink, DeviceNeed, Doubt, Fault, InputError, Kept, Symbol};

/// How each definition came to be live.
#[derive(Clone, Copy)]
enum Cause {
    Kernel,
    Used,
    Exported,
    Unoptimised,
    Caller(Node),
}

/// Gives each undefined symbol that live code names.
pub(super) fn run(
    plan: &Plan,
    target: TargetId,
    shares: &[Share],
    link: &mut DeviceLink,
) -> Vec<(DeviceNeed, Certainty)> {
    if shares.is_empty() && plan.clang.needs_bitcode() {
        link.add_fault(Fault::NoBitcode, Some(target.into()));
    }
    let Some(offered) = read(plan, target, shares, link) else { return Vec::new() };
    let table = Table::new(&offered, plan.takes_whole_archives);
    for &nodes in &table.duplicates {
        link.add_fault(Fault::Clash(Box::new(clash(&table, nodes))), Some(target.into()));
    }
    // lld goes no further.
    if !table.duplicates.is_empty() {
        return Vec::new();
    }

    if let Some(module) = contradicting(&table) {
        let cause = format!("it joins the link for {target} beside code of the opposite setting, which lld may refuse");
        link.doubts.insert(Doubt::Input(InputError { place: module.share.object.place.clone(), cause }));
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
        let cause = "it has a function that nothing calls, on which this release of lld can crash with -O0".to_owned();
        link.doubts.insert(Doubt::Input(InputError { place: table.reference(dead).place, cause }));
    }
    if walk.users.is_empty() {
        link.doubts.extend(walk.unread_function());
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

fn is_entry(table: &Table, node: Node) -> bool {
    table.global(node).kind == GlobalKind::Kernel || table.is_kept(node)
}

/// Only the new driver puts such code in one link.
fn contradicting<'a>(table: &Table<'a>) -> Option<Module<'a>> {
    let mut ids = HashSet::new();
    let mut first_of_their_ids = table.modules.iter().filter_map(|module| Some((module, module.share.target()?)));
    first_of_their_ids
        .find(|&(_, own)| ids.insert(own) && ids.iter().any(|other| !own.agrees_with(*other)))
        .map(|(module, _)| *module)
}

/// What becomes of the definitions that no kernel reaches.
struct Unused<'t, 'a> {
    plan: &'t Plan,
    table: &'t Table<'a>,
    /// Without optimisation, all whose address is taken. With it, all that is named before exports are dropped.
    named: HashSet<Node>,
}

impl<'t, 'a> Unused<'t, 'a> {
    fn new(plan: &'t Plan, table: &'t Table<'a>) -> Self {
        let named = if !plan.optimises {
            table
                .nodes()
                .filter(|&node| table.global(node).is_address_taken)
                .filter_map(|node| table.definition(node))
                .collect()
        } else if plan.clang.keeps_exports() != Some(true) {
            let mut walk = Walk::new(table);
            walk.from(Cause::Exported, |node| is_entry(table, node) || table.is_exported(node));
            let uses =
                walk.causes.keys().flat_map(|&node| table.global(node).uses.iter().map(move |&used| (node.0, used)));
            uses.filter_map(|node| table.definition(node)).collect()
        } else {
            HashSet::new()
        };
        Self { plan, table, named }
    }

    /// `None` if that is not known of this release.
    fn stays(&self, node: Node) -> Option<bool> {
        let (kind, is_exported) = (self.table.global(node).kind, self.table.is_exported(node));
        match kind {
            GlobalKind::Variable { .. } if !self.plan.optimises => Some(true),
            _ if !self.plan.optimises => Some(is_exported || self.named.contains(&node)),
            _ if !is_exported => Some(false),
            GlobalKind::Variable { is_fixed, .. } if !is_fixed || self.named.contains(&node) => Some(true),
            _ => self.plan.clang.keeps_exports(),
        }
    }
}

/// `None` if some cannot be read.
fn read<'a>(plan: &Plan, target: TargetId, shares: &'a [Share<'a>], link: &mut DeviceLink) -> Option<Vec<Module<'a>>> {
    let mut modules = Vec::new();
    for (&share, code) in shares.iter().zip(map_in_order(shares, |share| share.object.bitcode(share.piece, false))) {
        let place = || share.object.place.clone();
        match code {
            Ok(code) if code.producer.is_some_and(|producer| producer > plan.clang.version) => {
                let cause =
                    format!("a later clang than {} compiled it, whose bitcode this one may refuse", plan.clang.version);
                link.doubts.insert(Doubt::Input(InputError { place: place(), cause }));
            }
            Ok(code) => modules.push(Module { share, code }),
            Err(Unread::Joined) => link.add_fault(Fault::JoinedBitcode(place()), Some(target.into())),
            Err(Unread::Other(error)) => drop(link.doubts.insert(Doubt::Input(error.clone()))),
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
        places: nodes.map(|node| table.reference(node).place),
        ids: [None, None],
        source_file: (one == other).then(|| one.clone()),
        is_defined: [true; 2],
    }
}

struct Walk<'t, 'a> {
    table: &'t Table<'a>,
    causes: IndexMap<Node, Cause>,
    /// By undefined name: a declaration of it, and the live definitions that name it, the nearest to a kernel first.
    users: IndexMap<&'a [u8], (Node, Vec<Node>)>,
}

impl<'t, 'a> Walk<'t, 'a> {
    fn new(table: &'t Table<'a>) -> Self {
        Self { table, causes: IndexMap::new(), users: IndexMap::new() }
    }

    /// Breadth first, for the shortest chains.
    fn from(&mut self, cause: Cause, is_root: impl Fn(Node) -> bool) {
        let table = self.table;
        let mut queue =
            VecDeque::from_iter(table.definitions().filter(|&node| is_root(node) && !self.causes.contains_key(&node)));
        self.causes.extend(queue.iter().map(|&root| (root, cause)));
        while let Some(user) = queue.pop_front() {
            for used in table.global(user).uses.iter().map(|&used| (user.0, used)) {
                match table.definition(used) {
                    Some(callee) if self.causes.contains_key(&callee) => {}
                    Some(callee) => {
                        self.causes.insert(callee, Cause::Caller(user));
                        queue.push_back(callee);
                    }
                    None if table.global(used).is_required() => {
                        self.users.entry(&table.global(used).name).or_insert((used, Vec::new())).1.push(user);
                    }
                    None => {}
                }
            }
        }
    }

    fn caller_of(&self, node: Node) -> Option<Node> {
        if let Cause::Caller(caller) = self.causes[&node] { Some(caller) } else { None }
    }

    /// Also tells why its first user is live, unless a kernel calls it. `chain` leads to that user.
    fn need(&self, declaration: Node, users: &[Node], chain: &[Node], target: TargetId) -> (DeviceNeed, Option<Kept>) {
        let kept = chain.first().and_then(|root| match self.causes[root] {
            Cause::Used => Some(Kept::Used),
            Cause::Exported => Some(Kept::Exported),
            Cause::Unoptimised => Some(Kept::Unoptimised),
            Cause::Kernel | Cause::Caller(_) => None,
        });
        let global = self.table.global(declaration);
        let need = DeviceNeed {
            symbol: Symbol::new(&global.name),
            is_variable: matches!(global.kind, GlobalKind::Variable { .. }),
            targets: vec![target.into()],
            referenced_by: users.iter().map(|&user| self.table.reference(user)).collect(),
            call_chain: chain.iter().filter(|_| kept.is_none()).map(|&node| self.table.reference(node)).collect(),
        };
        (need, kept)
    }

    /// A live function that was not read may name whatever its module declares.
    fn unread_function(&self) -> Option<Doubt> {
        let reference = self.table.reference(*self.causes.keys().find(|&&node| self.table.global(node).is_unread)?);
        let cause = format!("{} has an instruction that nvar does not know", reference.from?);
        Some(Doubt::Input(InputError { place: reference.place, cause }))
    }
}

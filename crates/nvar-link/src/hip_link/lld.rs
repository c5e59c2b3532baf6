//! One target's link. A duplicate fails it, used or not, and an undefined symbol only if live code names it.

use std::collections::{HashMap, VecDeque};

use indexmap::IndexMap;
use nvar_formats::bitcode::GlobalKind;
use nvar_formats::hip::TargetId;

use super::folding::{self, Certainty};
use super::plan::Plan;
use super::store::Unread;
use super::table::{Module, Node, Table};
use super::targets::Share;
use crate::parallel::map_in_order;
use crate::{Clash, ClashKind, DeviceLink, DeviceNeed, Doubt, Fault, InputError, Kept, Symbol};

/// How each definition came to be live.
#[derive(Clone, Copy)]
enum Cause {
    Kernel,
    Used,
    Exported,
    Caller(Node),
}

/// Gives each undefined symbol that live code names.
pub(super) fn run(
    plan: &Plan,
    target: TargetId,
    shares: &[Share],
    link: &mut DeviceLink,
) -> Vec<(DeviceNeed, Certainty)> {
    if shares.iter().all(|share| share.is_member) && plan.clang.needs_bitcode() {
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

    let stays_unused = |node| match table.global(node).kind {
        _ if !table.is_exported(node) => Some(false),
        GlobalKind::Function if plan.optimises => plan.clang.keeps_exported_functions(),
        _ => Some(true),
    };
    let mut walk = Walk { table: &table, causes: IndexMap::new(), users: IndexMap::new() };
    walk.from(Cause::Kernel, |node| table.global(node).kind == GlobalKind::Kernel);
    walk.from(Cause::Used, |node| table.is_kept(node));
    walk.from(Cause::Exported, |node| stays_unused(node) != Some(false));
    if walk.users.is_empty() {
        link.doubts.extend(walk.unread_function());
        return Vec::new();
    }

    let is_root = |&node: &Node| {
        table.global(node).kind == GlobalKind::Kernel || table.is_kept(node) || stays_unused(node) == Some(true)
    };
    let roots = Vec::from_iter(table.definitions().filter(is_root));
    let certainties = plan.optimises.then(|| folding::judge(&table, &roots));
    let has_assembly = table.modules.iter().any(|module| module.code.has_assembly);
    let describe = |(&name, (declaration, users)): (&&[u8], &(Node, Vec<Node>))| {
        let (need, kept) = walk.need(*declaration, users, target);
        link.kept_because.extend(kept.map(|kept| (need.symbol.clone(), kept)));
        let certainty =
            certainties.as_ref().map_or(Some(Certainty::Certain), |known: &HashMap<_, _>| known.get(name).copied());
        (need, certainty.filter(|_| !has_assembly).unwrap_or(Certainty::Doubtful))
    };
    walk.users.iter().map(describe).collect()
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

impl Walk<'_, '_> {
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

    /// Also tells why its first user is live, unless a kernel calls it.
    fn need(&self, declaration: Node, users: &[Node], target: TargetId) -> (DeviceNeed, Option<Kept>) {
        let caller = |node: &Node| if let Cause::Caller(caller) = self.causes[node] { Some(caller) } else { None };
        let chain = Vec::from_iter(std::iter::successors(users.first().copied(), caller));
        let kept = chain.last().and_then(|root| match self.causes[root] {
            Cause::Used => Some(Kept::Used),
            Cause::Exported => Some(Kept::Exported),
            Cause::Kernel | Cause::Caller(_) => None,
        });
        let global = self.table.global(declaration);
        let need = DeviceNeed {
            symbol: Symbol::new(&global.name),
            is_variable: matches!(global.kind, GlobalKind::Variable { .. }),
            targets: vec![target.into()],
            referenced_by: users.iter().map(|&user| self.table.reference(user)).collect(),
            call_chain: chain.iter().rev().filter(|_| kept.is_none()).map(|&node| self.table.reference(node)).collect(),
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

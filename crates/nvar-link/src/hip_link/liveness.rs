//! Which of a target's definitions stay, and why.

use std::collections::VecDeque;

use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::bitcode::GlobalKind;
use nvar_formats::hip::TargetId;
use nvar_input::{InputCause, InputError, Kept, Symbol, UndefinedDeviceSymbol, Unknown};

use super::plan::Plan;
use super::table::{Node, Table};

/// How each definition came to be live.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    Kernel,
    Used,
    Exported,
    Unoptimised,
    Caller(Node),
}

pub(super) fn is_entry(table: &Table, node: Node) -> bool {
    table.global(node).kind == GlobalKind::Kernel || table.is_kept(node)
}

/// What becomes of the definitions that no kernel reaches.
pub(super) struct Unused<'t, 'a> {
    pub(super) plan: &'t Plan,
    pub(super) table: &'t Table<'a>,
    /// Without optimisation, all whose address is taken. With it, all that is named before exports are dropped.
    named: HashSet<Node>,
}

impl<'t, 'a> Unused<'t, 'a> {
    pub(super) fn new(plan: &'t Plan, table: &'t Table<'a>) -> Self {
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
    pub(super) fn stays(&self, node: Node) -> Option<bool> {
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

pub(super) struct Walk<'t, 'a> {
    pub(super) table: &'t Table<'a>,
    pub(super) causes: IndexMap<Node, Cause>,
    /// By undefined name: a declaration of it, and the live definitions that name it, the nearest to a kernel first.
    pub(super) users: IndexMap<&'a [u8], (Node, Vec<Node>)>,
}

impl<'t, 'a> Walk<'t, 'a> {
    pub(super) fn new(table: &'t Table<'a>) -> Self {
        Self { table, causes: IndexMap::new(), users: IndexMap::new() }
    }

    /// Breadth first, for the shortest chains.
    pub(super) fn from(&mut self, cause: Cause, is_root: impl Fn(Node) -> bool) {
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

    pub(super) fn caller_of(&self, node: Node) -> Option<Node> {
        if let Cause::Caller(caller) = self.causes[&node] { Some(caller) } else { None }
    }

    /// Also tells why its first user is live, unless a kernel calls it. `chain` leads to that user.
    pub(super) fn need(
        &self,
        declaration: Node,
        users: &[Node],
        chain: &[Node],
        target: TargetId,
    ) -> (UndefinedDeviceSymbol, Option<Kept>) {
        let kept = chain.first().and_then(|root| match self.causes[root] {
            Cause::Used => Some(Kept::Used),
            Cause::Exported => Some(Kept::Exported),
            Cause::Unoptimised => Some(Kept::Unoptimised),
            Cause::Kernel | Cause::Caller(_) => None,
        });
        let global = self.table.global(declaration);
        let need = UndefinedDeviceSymbol {
            symbol: Symbol::new(&global.name),
            is_variable: matches!(global.kind, GlobalKind::Variable { .. }),
            targets: vec![target.into()],
            referenced_by: users.iter().map(|&user| self.table.reference(user)).collect(),
            call_chain: chain.iter().filter(|_| kept.is_none()).map(|&node| self.table.reference(node)).collect(),
        };
        (need, kept)
    }

    /// A live function that was not read may name whatever its module declares.
    pub(super) fn unread_function(&self) -> Option<Unknown> {
        let reference = self.table.reference(*self.causes.keys().find(|&&node| self.table.global(node).is_unread)?);
        let cause = InputCause::UnknownInstruction(reference.from?);
        Some(Unknown::Input(InputError { location: reference.location, cause }))
    }
}

//! What stays when nvlink drops dead code, and the undefined references that then count.

use std::collections::{HashMap, VecDeque};

use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::{DeviceSymbolKind, Target};

use super::Kept;
use super::host_lists::HostUse;
use super::merge::{Mention, NodeId, Table};
use crate::{DeviceNeed, Reference, Symbol};

pub(super) struct Liveness<'a> {
    pub(super) table: &'a Table<'a>,
    pub(super) host: &'a HostUse,
    /// Whether weak copies that may or may not win are counted.
    with_rivals: bool,
    /// By node.
    reached: Vec<Option<Reached>>,
}

#[derive(Clone, Copy)]
struct Reached {
    root: Root,
    /// The node that leads to it, and the copy of that which does.
    from: Option<(NodeId, Mention)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Root {
    NamedKernel,
    OtherKernel,
    Address,
    Debug,
}

impl<'a> Liveness<'a> {
    /// The roots are taken in turn, so that each node is explained by the most natural one.
    pub(super) fn new(table: &'a Table<'a>, host: &'a HostUse, keeps_everything: bool, with_rivals: bool) -> Self {
        let mut liveness = Self { table, host, with_rivals, reached: vec![None; table.nodes.len()] };
        let kernels = Vec::from_iter(
            table
                .ids()
                .filter(|&id| table.nodes[id].definition.is_some() && table.of(id).kind == DeviceSymbolKind::Kernel),
        );
        liveness
            .spread(Root::NamedKernel, kernels.iter().copied().filter(|&id| host.kernels.matches(&table.of(id).name)));
        liveness.spread(Root::OtherKernel, kernels.into_iter().filter(|_| host.keeps_all.is_some()));
        liveness.spread(Root::Address, table.ids().filter(|&id| table.nodes[id].is_address_taken));
        liveness.spread(Root::Debug, table.ids().filter(|_| keeps_everything));
        liveness
    }

    fn spread(&mut self, root: Root, roots: impl Iterator<Item = NodeId>) {
        let table = self.table;
        let mut queue: VecDeque<_> = roots.map(|id| (id, None)).collect();
        while let Some((id, from)) = queue.pop_front() {
            if self.reached[id].is_some() {
                continue;
            }
            self.reached[id] = Some(Reached { root, from });
            for body in self.bodies(id) {
                let symbol = table.symbol(body);
                let is_data = |&used: &NodeId| table.nodes[used].is_address_taken || table.of(used).storage().is_some();
                let next = table.resolve(body, &symbol.calls).chain(table.resolve(body, &symbol.uses).filter(is_data));
                queue.extend(next.map(|next| (next, Some((id, body)))));
            }
        }
    }

    /// The copies of a definition whose references count.
    pub(super) fn bodies(&self, id: NodeId) -> impl Iterator<Item = Mention> + use<'a> {
        let node = &self.table.nodes[id];
        let rivals = if self.with_rivals { &node.rivals[..] } else { &[] };
        node.definition.iter().chain(&node.replaced).chain(rivals).copied()
    }

    pub(super) fn is_live(&self, id: NodeId) -> bool {
        self.reached[id].is_some()
    }

    pub(super) fn kernels(&self) -> impl Iterator<Item = NodeId> {
        let is_kernel = |id: NodeId| {
            self.table.nodes[id].definition.is_some() && self.table.of(id).kind == DeviceSymbolKind::Kernel
        };
        self.table.ids().filter(move |&id| self.is_live(id) && is_kernel(id))
    }

    /// A function counts if it is live, and a variable always, unless LTO may remove its users first.
    pub(super) fn undefined(&self) -> IndexSet<NodeId> {
        let table = self.table;
        let variables = table
            .mentions()
            .filter(|&(mention, _)| table.symbol(mention).storage().is_some() && !table.modules[mention.module].is_lto);
        let mut counted: Vec<_> = table.ids().map(|id| self.is_live(id)).collect();
        variables.for_each(|(_, id)| counted[id] = true);
        table.ids().filter(|&id| counted[id] && table.is_undefined(id)).collect()
    }

    /// Each with why its users stay, where no launch explains that.
    pub(super) fn describe(&self, undefined: &IndexSet<NodeId>, target: Target) -> Vec<(DeviceNeed, Option<Kept>)> {
        let table = self.table;
        let mut users: HashMap<NodeId, IndexMap<Reference, bool>> = HashMap::new();
        for (mention, user) in table.mentions().filter(|_| !undefined.is_empty()) {
            for used in table.resolve(mention, &table.symbol(mention).uses).filter(|used| undefined.contains(used)) {
                users.entry(used).or_default().insert(table.reference(mention), self.is_live(user));
            }
        }
        let describe = |&id: &NodeId| {
            let mut users = users.remove(&id).unwrap_or_default();
            users.sort_by_key(|_, &is_live| !is_live);
            let declarer =
                Reference { place: table.modules[table.nodes[id].first.module].object.place.clone(), from: None };
            let (root, is_variable) = (self.reached[id].map(|reached| reached.root), table.of(id).storage().is_some());
            let need = DeviceNeed {
                symbol: Symbol::new(&table.of(id).name),
                is_variable,
                targets: vec![target],
                referenced_by: if users.is_empty() { vec![declarer] } else { users.into_keys().collect() },
                call_chain: if matches!(root, Some(Root::NamedKernel | Root::OtherKernel)) {
                    self.chain_to(id)
                } else {
                    Vec::new()
                },
            };
            let kept = match root {
                Some(Root::OtherKernel | Root::Debug) => self.host.keeps_all.clone(),
                Some(Root::Address) => Some(Kept::AddressTaken),
                Some(Root::NamedKernel) | None => None,
            };
            (need, kept.filter(|_| !is_variable))
        };
        undefined.iter().map(describe).collect()
    }

    fn chain_to(&self, id: NodeId) -> Vec<Reference> {
        let step = |id: NodeId| self.reached[id]?.from;
        let mut chain: Vec<_> =
            std::iter::successors(step(id), |&(id, _)| step(id)).map(|(_, body)| self.table.reference(body)).collect();
        chain.reverse();
        chain
    }
}

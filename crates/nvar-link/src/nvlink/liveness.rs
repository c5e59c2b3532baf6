//! What stays when nvlink drops dead code, and the undefined references that then count.

use std::collections::VecDeque;

use hashbrown::HashMap;
use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::{Prototype, Target};
use nvar_input::{CallChains, Kept, Reference, Symbol, UndefinedDeviceSymbol};

use super::host_lists::HostUse;
use super::merge::{Mention, NodeId, Table};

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

struct Pointers<'a> {
    /// The functions that no call by pointer has reached yet.
    uncalled: HashMap<&'a Prototype, Vec<NodeId>>,
    /// How live code comes to take a function's address.
    taken: HashMap<NodeId, Reached>,
}

/// What decides, besides the symbols and the host's lists.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    pub(super) is_debug: bool,
    /// The device runtime is linked, with kernels of its own, and is not in the table.
    pub(super) has_unread_runtime: bool,
}

impl<'a> Liveness<'a> {
    /// The roots are taken in turn, so that each node is explained by the most natural one.
    pub(super) fn new(table: &'a Table<'a>, host: &'a HostUse, conditions: Conditions, with_rivals: bool) -> Self {
        let mut liveness = Self { table, host, with_rivals, reached: vec![None; table.nodes.len()] };
        let mut pointers = Pointers { uncalled: table.by_pointer_prototype(), taken: HashMap::new() };
        let kernels = Vec::from_iter(table.ids().filter(|&id| table.is_kernel(id)));
        let mut spread = |root, ids: &[NodeId], is_root: &dyn Fn(NodeId) -> bool| {
            liveness.spread(root, ids.iter().copied().filter(|&id| is_root(id)), &mut pointers);
        };
        let named = Vec::from_iter(kernels.iter().copied().filter(|&id| host.kernels.matches(&table.of(id).name)));
        // Where just one kernel is named, nvlink treats another whose address is taken as it does such a function.
        let is_launchable = named.len() != 1 || conditions.has_unread_runtime && !host.is_overridden;
        spread(Root::NamedKernel, &named, &|_| true);
        spread(Root::OtherKernel, &kernels, &|_| host.keeps_all.is_some());
        spread(Root::Address, &kernels, &|id| is_launchable && table.nodes[id].is_address_taken);
        spread(Root::Debug, &Vec::from_iter(table.ids().take_while(|_| conditions.is_debug)), &|_| true);
        liveness.keep_address_taken(&pointers);
        liveness
    }

    /// Follows calls, by name and by pointer, and the use of variables.
    fn spread(&mut self, root: Root, roots: impl Iterator<Item = NodeId>, pointers: &mut Pointers) {
        let table = self.table;
        let mut queue = VecDeque::new();
        let reach = |reached: &mut [Option<Reached>], queue: &mut VecDeque<_>, id: NodeId, from| {
            if reached[id].is_none() {
                reached[id] = Some(Reached { root, from });
                queue.push_back(id);
            }
        };
        roots.for_each(|id| reach(&mut self.reached, &mut queue, id, None));
        while let Some(id) = queue.pop_front() {
            for body in self.bodies(id) {
                let (symbol, from, holds_code) = (table.symbol(body), Some((id, body)), self.holds_code(id, body));
                let by_pointer =
                    symbol.indirect_calls.iter().filter_map(|prototype| pointers.uncalled.remove(prototype)).flatten();
                for callee in table.resolve(body, &symbol.calls).chain(by_pointer) {
                    reach(&mut self.reached, &mut queue, callee, from);
                }
                for used in table.resolve(body, &symbol.uses) {
                    if table.is_variable(used) && holds_code {
                        reach(&mut self.reached, &mut queue, used, from);
                    } else if table.nodes[used].is_address_taken {
                        pointers.taken.entry(used).or_insert(Reached { root, from });
                    }
                }
            }
        }
    }

    /// A function whose address is taken anywhere stays. If nothing can call it, the functions that
    /// it calls go all the same; but one that is undefined is still reported.
    fn keep_address_taken(&mut self, pointers: &Pointers) {
        let table = self.table;
        for id in table.ids().filter(|&id| table.nodes[id].is_address_taken) {
            if self.reached[id].is_some() {
                continue;
            }
            let reached = pointers.taken.get(&id).copied().unwrap_or(Reached { root: Root::Address, from: None });
            self.reached[id] = Some(reached);
            for body in self.bodies(id) {
                let (symbol, holds_code) = (table.symbol(body), self.holds_code(id, body));
                let undefined =
                    table.resolve(body, &symbol.calls).filter(|&callee| table.nodes[callee].definition.is_none());
                let variables = table.resolve(body, &symbol.uses).filter(|&used| table.is_variable(used) && holds_code);
                for used in undefined.chain(variables) {
                    self.reached[used].get_or_insert(Reached { root: reached.root, from: Some((id, body)) });
                }
            }
        }
    }

    /// The copies of a definition whose references count.
    pub(super) fn bodies(&self, id: NodeId) -> impl Iterator<Item = Mention> + use<'a> {
        let node = &self.table.nodes[id];
        let rivals = if self.with_rivals { &node.rivals[..] } else { &[] };
        node.definition.iter().chain(&node.replaced).chain(rivals).copied()
    }

    /// Whether this copy is the one in the output, and so needs its variables.
    fn holds_code(&self, id: NodeId, body: Mention) -> bool {
        let node = &self.table.nodes[id];
        if node.definition == Some(body) {
            node.rivals.is_empty() || self.with_rivals
        } else {
            !node.replaced.contains(&body)
        }
    }

    pub(super) fn is_live(&self, id: NodeId) -> bool {
        self.reached[id].is_some()
    }

    pub(super) fn kernels(&self) -> impl Iterator<Item = NodeId> {
        self.table.ids().filter(|&id| self.is_live(id) && self.table.is_kernel(id))
    }

    /// The replaced copies of live functions that use a variable.
    pub(super) fn replaced_users_of_variables(&self) -> impl Iterator<Item = Mention> {
        let table = self.table;
        let replaced = table
            .ids()
            .filter(|&id| self.is_live(id) && !table.is_variable(id))
            .flat_map(|id| &table.nodes[id].replaced);
        replaced
            .copied()
            .filter(|&body| table.resolve(body, &table.symbol(body).uses).any(|used| table.is_variable(used)))
    }

    /// A function counts if it is live, and a variable always, unless LTO may remove its users first.
    pub(super) fn undefined(&self) -> IndexSet<NodeId> {
        let table = self.table;
        let is_open = Vec::from_iter(table.ids().map(|id| table.is_undefined(id)));
        let mut counted: Vec<_> = table.ids().map(|id| self.is_live(id)).collect();
        for (mention, id) in table.mentions().filter(|&(_, id)| is_open[id]) {
            counted[id] |= table.symbol(mention).storage().is_some() && !table.modules[mention.module].is_lto;
        }
        table.ids().filter(|&id| counted[id] && is_open[id]).collect()
    }

    /// Each with why its users stay, where no launch explains that.
    pub(super) fn describe(
        &self,
        undefined: &IndexSet<NodeId>,
        target: Target,
    ) -> Vec<(UndefinedDeviceSymbol, Option<Kept>)> {
        let table = self.table;
        let mut users: HashMap<NodeId, IndexMap<Reference, bool>> = HashMap::new();
        for (mention, user) in table.mentions_beside(undefined) {
            for used in table.resolve(mention, &table.symbol(mention).uses).filter(|used| undefined.contains(used)) {
                users.entry(used).or_default().insert(table.reference(mention), self.is_live(user));
            }
        }
        let step = |id: NodeId| self.reached[id]?.from;
        let mut chains = CallChains::new(undefined.len(), |(id, _)| step(id));
        let describe = |&id: &NodeId| {
            let mut users = users.remove(&id).unwrap_or_default();
            users.sort_by_key(|_, &is_live| !is_live);
            let declarer =
                Reference { location: table.modules[table.nodes[id].first.module].object.location.clone(), from: None };
            let (root, is_variable) = (self.reached[id].map(|reached| reached.root), table.is_variable(id));
            let last_call = step(id).filter(|_| matches!(root, Some(Root::NamedKernel | Root::OtherKernel)));
            let chain = last_call.map(|call| chains.to(call)).unwrap_or_default();
            let need = UndefinedDeviceSymbol {
                symbol: Symbol::new(&table.of(id).name),
                is_variable,
                targets: vec![target.into()],
                referenced_by: if users.is_empty() { vec![declarer] } else { users.into_keys().collect() },
                call_chain: chain.into_iter().map(|(_, body)| table.reference(body)).collect(),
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
}

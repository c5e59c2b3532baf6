//! Walks over graphs of symbols, modules or libraries.

use std::hash::Hash;

use hashbrown::HashMap;
use nvar_formats::IndexSet;

/// Returns the start nodes and every node that is reachable from them, in breadth-first order.
pub fn reached<T: Clone + Eq + Hash, N: IntoIterator<Item = T>>(
    starts: impl IntoIterator<Item = T>,
    next: impl Fn(T) -> N,
) -> IndexSet<T> {
    let (mut all, mut done) = (IndexSet::from_iter(starts), 0);
    while let Some(from) = all.get_index(done) {
        all.extend(next(from.clone()));
        done += 1;
    }
    all
}

/// The call chains of one target have at most `MAX_STEPS` steps in all, but each may have `MIN_STEPS`.
const MAX_STEPS: usize = 100_000;
const MIN_STEPS: usize = 16;

/// Returns the length to which each of `count` call chains is limited.
pub fn longest_of(count: usize) -> usize {
    (MAX_STEPS / count.max(1)).max(MIN_STEPS)
}

/// Builds the call chain from a kernel to each of many functions, in time and memory that are linear in their number.
pub struct CallChains<Node, F> {
    /// Returns the caller of a node, or `None` for a root. Following it must never form a cycle.
    caller_of: F,
    longest: usize,
    roots: HashMap<Node, Node>,
}

impl<Node: Copy + Eq + Hash, F: Fn(Node) -> Option<Node>> CallChains<Node, F> {
    /// `count` is the number of chains that will be built.
    pub fn new(count: usize, caller_of: F) -> Self {
        Self { caller_of, longest: longest_of(count), roots: HashMap::new() }
    }

    /// Returns the chain from a root to `last`. A chain that is too long keeps its root and its last steps.
    pub fn to(&mut self, last: Node) -> Vec<Node> {
        let mut chain =
            Vec::from_iter(std::iter::successors(Some(last), |&node| (self.caller_of)(node)).take(self.longest));
        if let Some(first) = chain.last_mut() {
            *first = self.root_of(*first);
        }
        chain.reverse();
        chain
    }

    fn root_of(&mut self, mut node: Node) -> Node {
        let mut passed = Vec::new();
        while let Some(next) = self.roots.get(&node).copied().or_else(|| (self.caller_of)(node)) {
            passed.push(std::mem::replace(&mut node, next));
        }
        self.roots.extend(passed.into_iter().map(|each| (each, node)));
        node
    }
}

//! All that can be reached in a graph.

use std::hash::Hash;

use hashbrown::HashMap;
use indexmap::IndexSet;

/// The starts, and all that they lead to, breadth first.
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

/// In all the chains of one target together, unless that leaves a chain fewer than the second.
const MAX_STEPS: usize = 100_000;
const MIN_STEPS: usize = 16;

/// The most steps in each of so many chains.
pub fn longest_of(count: usize) -> usize {
    (MAX_STEPS / count.max(1)).max(MIN_STEPS)
}

pub struct CallChains<Node, F> {
    /// `None` for a root. It never leads round in a circle.
    caller_of: F,
    longest: usize,
    roots: HashMap<Node, Node>,
}

impl<Node: Copy + Eq + Hash, F: Fn(Node) -> Option<Node>> CallChains<Node, F> {
    /// For so many chains.
    pub fn new(count: usize, caller_of: F) -> Self {
        Self { caller_of, longest: longest_of(count), roots: HashMap::new() }
    }

    /// The root comes first. One that is too long has only the root and its own end.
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

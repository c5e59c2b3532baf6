//! All that can be reached in a graph.

use std::hash::Hash;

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

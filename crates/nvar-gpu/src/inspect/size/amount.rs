//! Sizes, and their sums.

use std::hash::Hash;

pub(super) type IndexMap<K, V> = indexmap::IndexMap<K, V, hashbrown::DefaultHashBuilder>;

#[derive(Clone, Copy, Default)]
pub struct Amount {
    /// In the file.
    pub stored: u64,
    pub plain: u64,
    /// Of images, or along the last two axes of copies.
    pub count: u64,
}

impl Amount {
    /// A header may promise any size.
    pub fn plus(self, other: Self) -> Self {
        Self {
            stored: self.stored + other.stored,
            plain: self.plain.saturating_add(other.plain),
            count: self.count + other.count,
        }
    }

    pub(super) fn minus(self, other: Self) -> Self {
        Self { stored: self.stored - other.stored, plain: self.plain.saturating_sub(other.plain), count: 0 }
    }
}

pub(super) fn tally<Key: Hash + Eq>(amounts: impl Iterator<Item = (Key, Amount)>) -> IndexMap<Key, Amount> {
    let mut sums: IndexMap<Key, Amount> = IndexMap::default();
    for (key, amount) in amounts {
        let sum = sums.entry(key).or_default();
        *sum = sum.plus(amount);
    }
    sums
}

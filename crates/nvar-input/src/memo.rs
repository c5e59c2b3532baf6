//! A cache of computed values that threads share.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::{Mutex, PoisonError};

use hashbrown::HashMap;

/// Remembers the value computed for each key. Values are cloned on every lookup, so large ones belong in an `Arc`.
pub struct Memo<K, V>(Mutex<HashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    /// Returns the value for `key`, and computes it on the first call.
    ///
    /// The lock is not held during `compute`, which may wait for a thread that looks up the same key. Two threads may
    /// therefore both compute one value.
    pub fn get<Q>(&self, key: &Q, compute: impl FnOnce() -> V) -> V
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = lock().get(key) {
            return value.clone();
        }
        let value = compute();
        lock().insert(key.to_owned(), value.clone());
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_computed_once_and_may_look_up_another() {
        let memo = Memo::<u8, u8>::default();
        assert_eq!(memo.get(&1, || memo.get(&2, || 20) + 1), 21);
        assert_eq!([memo.get(&1, || 0), memo.get(&2, || 0), memo.get(&3, || 30)], [21, 20, 30]);
    }
}

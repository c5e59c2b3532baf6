//! The maps and sets that keep the order of insertion, so that no output depends on a hash.
//!
//! They use the hash function of `hashbrown`. The standard one, SipHash, takes a fifth of the time of a host link.

use hashbrown::DefaultHashBuilder;

pub type IndexMap<K, V> = indexmap::IndexMap<K, V, DefaultHashBuilder>;
pub type IndexSet<T> = indexmap::IndexSet<T, DefaultHashBuilder>;

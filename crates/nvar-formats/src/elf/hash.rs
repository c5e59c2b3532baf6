//! Reads the tables behind a dynamic symbol lookup: the two kinds of hash table, and the GNU symbol versions.

use std::ops::Range;

use object::{LittleEndian as LE, U32, elf};

use crate::bytes::View;
use crate::{Error, Result};

/// The table that maps a name to indices in `.dynsym`.
#[derive(Clone, Copy)]
pub(super) enum HashTable<'data> {
    /// DT_GNU_HASH has `u32` counts of buckets, unhashed symbols and Bloom filter words, and a shift. Then come the
    /// filter, the buckets, and each symbol's hash, whose lowest bit ends a chain.
    Gnu(View<'data>),
    /// DT_HASH has `u32` counts of buckets and symbols, the buckets, and then each symbol's successor in its chain.
    SystemV(View<'data>),
}

/// The 31 bits of a name's GNU hash that DT_GNU_HASH stores. Equal names have equal hashes in every binary.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NameHash(u32);

impl NameHash {
    pub fn of(name: &[u8]) -> Self {
        Self(elf::gnu_hash(name) >> 1)
    }

    /// Maps the hash to one of `1 << bits` buckets, evenly even for names that differ in only a few letters.
    pub fn bucket(self, bits: u32) -> usize {
        (u64::from(self.0.wrapping_mul(0x9e37_79b1)) >> (32 - bits)).try_into().unwrap_or(0)
    }
}

impl HashTable<'_> {
    /// Returns the indices of all the symbols that the table can find.
    pub(super) fn symbols(self) -> Result<Range<u32>> {
        let table = match self {
            Self::SystemV(table) => return Ok(0..table.u32(4)?),
            Self::Gnu(table) => table,
        };
        let (bucket_count, unhashed) = (table.u32(0)?, table.u32(4)?);
        let buckets = table.skip(16 + u64::from(table.u32(8)?) * 8)?;
        let starts = buckets.array::<U32<LE>>(0, bucket_count.into())?.iter().map(|start| start.get(LE));
        let Some(mut last) = starts.max().filter(|&start| start != 0 && start >= unhashed) else { return Ok(0..0) };
        while last < u32::MAX && buckets.u32((u64::from(bucket_count) + u64::from(last - unhashed)) * 4)? & 1 == 0 {
            last += 1;
        }
        Ok(unhashed..last.saturating_add(1))
    }

    /// Returns the hashes of all the symbols that the table can find, if it stores them. Only DT_GNU_HASH does.
    pub(super) fn stored_hashes(self) -> Result<Option<Vec<NameHash>>> {
        let Self::Gnu(table) = self else { return Ok(None) };
        let start = 16 + u64::from(table.u32(8)?) * 8 + u64::from(table.u32(0)?) * 4;
        let hashes = table.array::<U32<LE>>(start, self.symbols()?.len() as u64)?;
        Ok(Some(hashes.iter().map(|hash| NameHash(hash.get(LE) >> 1)).collect()))
    }

    /// Returns the indices of the symbols that may have this name.
    pub(super) fn candidates(self, name: &[u8]) -> Result<Vec<u32>> {
        let (Self::Gnu(table) | Self::SystemV(table)) = self;
        let word = |list: View, index: u32| list.u32(u64::from(index) * 4);
        let bucket_count = table.u32(0)?;
        let mut candidates = Vec::new();
        match self {
            _ if bucket_count == 0 => {}
            Self::Gnu(_) => {
                let hash = elf::gnu_hash(name);
                let buckets = table.skip(16 + u64::from(table.u32(8)?) * 8)?;
                let hashes = buckets.skip(u64::from(bucket_count) * 4)?;
                let unhashed = table.u32(4)?;
                let first = word(buckets, hash % bucket_count)?;
                if first == 0 || first < unhashed {
                    return Ok(candidates);
                }
                for index in first..u32::MAX {
                    let stored = word(hashes, index - unhashed)?;
                    if stored | 1 == hash | 1 {
                        candidates.push(index);
                    }
                    if stored & 1 == 1 {
                        break;
                    }
                }
            }
            Self::SystemV(_) => {
                let buckets = table.skip(8u64)?;
                let successors = buckets.slice(u64::from(bucket_count) * 4, u64::from(table.u32(4)?) * 4)?;
                let mut index = word(buckets, elf::hash(name) % bucket_count)?;
                while index != 0 {
                    if candidates.len() as u64 * 4 > successors.len() {
                        return Err(Error::damaged("the hash table of symbols has a cycle"));
                    }
                    candidates.push(index);
                    index = word(successors, index)?;
                }
            }
        }
        Ok(candidates)
    }
}

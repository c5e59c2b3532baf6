//! Reads the tables behind a dynamic symbol lookup: the two kinds of hash table, and the GNU symbol versions.

use std::collections::BTreeMap;
use std::ops::Range;

use bstr::BStr;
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
                        return Err(Error::damaged("the symbol hash table has a cycle"));
                    }
                    candidates.push(index);
                    index = word(successors, index)?;
                }
            }
        }
        Ok(candidates)
    }
}

/// A symbol version that a binary requires from one of its libraries (DT_VERNEED).
pub struct VersionNeed<'data> {
    pub library: &'data BStr,
    pub version: &'data BStr,
    pub is_weak: bool,
}

/// The versions that a binary defines and requires, and the name of each version index.
#[derive(Default)]
pub(super) struct Versions<'data> {
    pub(super) names: BTreeMap<u16, &'data BStr>,
    pub(super) defined: Vec<&'data BStr>,
    pub(super) needed: Vec<VersionNeed<'data>>,
}

impl<'data> Versions<'data> {
    pub(super) fn read_definitions(
        &mut self,
        table: View<'data>,
        name_at: impl Fn(u32) -> Result<&'data BStr>,
    ) -> Result<()> {
        for (record_start, definition) in chain(table, |entry: &elf::Verdef<LE>| entry.vd_next.get(LE))? {
            let name: &elf::Verdaux<LE> = record_start.record(definition.vd_aux.get(LE).into())?;
            let name = name_at(name.vda_name.get(LE))?;
            self.defined.push(name);
            // The base entry is the file's own name, and means "no version".
            if !definition.vd_flags.get(LE).contains(elf::VER_FLG_BASE) {
                self.names.insert(definition.vd_ndx.get(LE).0, name);
            }
        }
        Ok(())
    }

    pub(super) fn read_needs(
        &mut self,
        table: View<'data>,
        name_at: impl Fn(u32) -> Result<&'data BStr>,
    ) -> Result<()> {
        for (record_start, file) in chain(table, |entry: &elf::Verneed<LE>| entry.vn_next.get(LE))? {
            let library = name_at(file.vn_file.get(LE))?;
            for (_, need) in
                chain(record_start.skip(file.vn_aux.get(LE))?, |entry: &elf::Vernaux<LE>| entry.vna_next.get(LE))?
            {
                let version = name_at(need.vna_name.get(LE))?;
                if self.names.insert(need.vna_other.get(LE).0 & 0x7fff, version).is_some() {
                    return Err(Error::damaged(format!(
                        "symbol version {version} has the same index as another version"
                    )));
                }
                self.needed.push(VersionNeed {
                    library,
                    version,
                    is_weak: need.vna_flags.get(LE).contains(elf::VER_FLG_WEAK),
                });
            }
        }
        Ok(())
    }
}

/// Follows a list of records, each of which has the offset to the next, or 0 at the end.
fn chain<'data, T: object::Pod>(
    mut record_start: View<'data>,
    next: impl Fn(&T) -> u32,
) -> Result<Vec<(View<'data>, &'data T)>> {
    let mut records = Vec::new();
    loop {
        let record = record_start.record(0)?;
        records.push((record_start, record));
        match next(record) {
            0 => return Ok(records),
            distance => record_start = record_start.skip(distance)?,
        }
    }
}

//! Which of many binaries may export a name.

use nvar_formats::elf::NameHash;

/// The hash of each exported name with its binary's position, bucket by bucket.
pub(super) struct Index {
    bits: u32,
    starts: Vec<usize>,
    entries: Vec<(NameHash, u32)>,
}

impl Index {
    /// `hashes` are by binary.
    pub(super) fn new(hashes: &[Vec<NameHash>]) -> Self {
        let count: usize = hashes.iter().map(Vec::len).sum();
        let bits = (count / 4).max(1).ilog2().min(u32::BITS);
        let mut starts = vec![0; (1 << bits) + 1];
        hashes.iter().flatten().for_each(|hash| starts[hash.bucket(bits)] += 1);
        (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        // Each bucket fills from its end, with the last binary first.
        let mut entries = vec![(NameHash::of(b""), 0); count];
        for (position, own) in (0..u32::MAX).zip(hashes).rev() {
            for &hash in own {
                let start = &mut starts[hash.bucket(bits)];
                *start -= 1;
                entries[*start] = (hash, position);
            }
        }
        Self { bits, starts, entries }
    }

    /// In their order.
    pub(super) fn candidates(&self, name: &[u8]) -> Vec<usize> {
        let hash = NameHash::of(name);
        let bucket = &self.entries[self.starts[hash.bucket(self.bits)]..self.starts[hash.bucket(self.bits) + 1]];
        let mut positions = Vec::from_iter(bucket.iter().filter(|entry| entry.0 == hash).map(|entry| entry.1 as usize));
        positions.dedup();
        positions
    }
}

//! Mutates inputs reproducibly, for the tests that run without a fuzzer.

/// The boundary values that a mutation writes as sizes and offsets.
const EDGES: [u64; 10] = [0, 1, 0x7f, 0xff, 0xffff, 0x7fff_ffff, 0xffff_ffff, 1 << 32, 1 << 63, u64::MAX];
/// Headers are at the start of a file, and ELF's sections are listed at its end.
const NEAR_AN_END: [usize; 2] = [256, 2048];

pub struct Mutator(u64);

impl Mutator {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// Returns the next number of the SplitMix64 generator.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        usize::try_from((mixed ^ mixed >> 31) % bound.max(1) as u64).unwrap_or(0)
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    /// Returns a copy with one to four changes. Most keep the length, since the parsers check that first.
    pub fn mutant(&mut self, original: &[u8]) -> Vec<u8> {
        let mut bytes = original.to_vec();
        for _ in 0..=self.below(4) {
            self.change(&mut bytes);
        }
        if bytes == original { self.mutant(original) } else { bytes }
    }

    fn change(&mut self, bytes: &mut Vec<u8>) {
        let Some(last) = bytes.len().checked_sub(1) else { return bytes.push(0) };
        let at = match self.below(4) {
            0 => self.below(NEAR_AN_END[0]).min(last),
            1 => last.saturating_sub(self.below(NEAR_AN_END[1])),
            _ => self.below(bytes.len()),
        };
        let piece = at..bytes.len().min(at + 1 + self.below(32));
        match self.below(16) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(piece)),
            2 => {
                let (copy, location) = (bytes[piece].to_vec(), self.below(bytes.len()));
                bytes.splice(location..location, copy);
            }
            3..8 => {
                let (width, value) = (1 << self.below(4), self.pick(&EDGES).to_le_bytes());
                bytes[at / width * width..].iter_mut().zip(&value[..width]).for_each(|(old, new)| *old = *new);
            }
            _ => bytes[at] ^= 1 << self.below(8),
        }
    }
}

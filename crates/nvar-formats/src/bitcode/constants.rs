//! The values that exist before a function's instructions: globals first, then constants, which may name them.

use hashbrown::HashSet;

use super::stream::{Block, index};
use crate::allowance::Allowance;
use crate::{Error, Result};

pub(super) struct Constants {
    /// For each value, those that it is made of. A global is made of none.
    parts: Vec<Box<[usize]>>,
    pub(super) global_count: usize,
    /// Uses of one constant may each walk all of it.
    pub(super) allowance: Allowance,
}

impl Constants {
    pub(super) fn new(file: &[u8]) -> Self {
        Self { parts: Vec::new(), global_count: 0, allowance: Allowance::for_file(file, "LLVM bitcode") }
    }

    /// The number of the next value.
    pub(super) fn count(&self) -> usize {
        self.parts.len()
    }

    pub(super) fn add_global(&mut self) -> Result<()> {
        if self.global_count < self.count() {
            return Err(Error::unsupported("LLVM bitcode with globals after its constants"));
        }
        self.global_count += 1;
        self.add_opaque(1)
    }

    /// A function's parameters take numbers too.
    pub(super) fn add_opaque(&mut self, count: usize) -> Result<()> {
        self.allowance.spend(count)?;
        self.parts.resize_with(self.count() + count, Box::default);
        Ok(())
    }

    /// Forgets a function's own values.
    pub(super) fn truncate(&mut self, count: usize) {
        self.parts.truncate(count);
    }

    pub(super) fn read(&mut self, mut block: Block) -> Result<()> {
        const SET_TYPE: u64 = 1;
        while let Some(code) = block.next_record()? {
            let (first, step, count) = match code {
                SET_TYPE => continue,
                // An aggregate, a select, a shuffle.
                7 | 13 | 16 => (0, 1, usize::MAX),
                // A binary operation, a comparison.
                10 | 17 => (1, 1, 2),
                // A cast.
                11 => (2, 1, 1),
                // The forms of getelementptr end in pairs of a type and a value.
                12 | 20 => (2, 2, usize::MAX),
                24 | 32 => (3, 2, usize::MAX),
                31 => (6, 2, usize::MAX),
                // A block's address, a unary operation, and two wrappers of a function.
                21 | 25 | 27 | 29 => (1, 1, 1),
                _ => (0, 1, 0),
            };
            self.parts.push(block.fields.iter().skip(first).step_by(step).take(count).copied().map(index).collect());
        }
        Ok(())
    }

    /// The globals that these values name, each once, in the order met.
    pub(super) fn globals_in(&self, values: &[usize]) -> Result<Vec<usize>> {
        let mut pending = Vec::from_iter(values.iter().rev().copied());
        let (mut seen, mut globals) = (HashSet::new(), Vec::new());
        while let Some(value) = pending.pop() {
            let parts = self.parts.get(value).map_or(&[][..], |parts| parts);
            let is_global = value < self.global_count;
            if (is_global || !parts.is_empty()) && seen.insert(value) {
                self.allowance.spend(parts.len())?;
                globals.extend(is_global.then_some(value));
                pending.extend(parts.iter().rev());
            }
        }
        Ok(globals)
    }
}

//! Tracks the LLVM values that precede a function's instructions: first the globals, then the constants, which may
//! refer to globals.

use hashbrown::HashSet;

use super::stream::{Block, index};
use crate::budget::Budget;
use crate::{Error, Result};

/// The table of values, reduced to which value is built from which.
pub(super) struct Constants {
    /// The operands of each value. A global has none.
    parts: Vec<Box<[usize]>>,
    pub(super) global_count: usize,
    /// Bounds the work of `globals_in`, since every use of a large constant walks all of it.
    pub(super) budget: Budget,
}

impl Constants {
    pub(super) fn new(file: &[u8]) -> Self {
        Self { parts: Vec::new(), global_count: 0, budget: Budget::for_file(file, "LLVM bitcode") }
    }

    /// Returns the number of values, which is also the number that the next value gets.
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

    /// Adds values without operands, such as a function's parameters.
    pub(super) fn add_opaque(&mut self, count: usize) -> Result<()> {
        self.budget.spend(count)?;
        self.parts.resize_with(self.count() + count, Box::default);
        Ok(())
    }

    /// Drops the values from `count` on, which are local to the function that was just read.
    pub(super) fn truncate(&mut self, count: usize) {
        self.parts.truncate(count);
    }

    pub(super) fn read(&mut self, mut block: Block) -> Result<()> {
        const SET_TYPE: u64 = 1;
        while let Some(code) = block.next_record()? {
            let (first, step, count) = match code {
                SET_TYPE => continue,
                // These are an aggregate, `select` and `shufflevector`.
                7 | 13 | 16 => (0, 1, usize::MAX),
                // These are a binary operation and a comparison.
                10 | 17 => (1, 1, 2),
                // This is a cast.
                11 => (2, 1, 1),
                // All forms of `getelementptr` end in pairs of a type and a value.
                12 | 20 => (2, 2, usize::MAX),
                24 | 32 => (3, 2, usize::MAX),
                31 => (6, 2, usize::MAX),
                // These are `blockaddress`, a unary operation, `dso_local_equivalent` and `no_cfi`.
                21 | 25 | 27 | 29 => (1, 1, 1),
                _ => (0, 1, 0),
            };
            self.parts.push(block.fields.iter().skip(first).step_by(step).take(count).copied().map(index).collect());
        }
        Ok(())
    }

    /// Returns the globals that `values` refer to, directly or through constants, each once and in order of first use.
    pub(super) fn globals_in(&self, values: &[usize]) -> Result<Vec<usize>> {
        let mut pending = Vec::from_iter(values.iter().rev().copied());
        let (mut seen, mut globals) = (HashSet::new(), Vec::new());
        while let Some(value) = pending.pop() {
            let parts = self.parts.get(value).map_or(&[][..], |parts| parts);
            let is_global = value < self.global_count;
            if (is_global || !parts.is_empty()) && seen.insert(value) {
                self.budget.spend(parts.len())?;
                if is_global {
                    globals.push(value);
                }
                pending.extend(parts.iter().rev());
            }
        }
        Ok(globals)
    }
}

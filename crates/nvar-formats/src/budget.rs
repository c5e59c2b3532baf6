//! Bounds the work of parsing a file. Any number of table entries may point at the same bytes, so a small hostile file
//! could otherwise take quadratic time or memory.

use std::cell::Cell;

use bstr::BStr;

use crate::bytes::View;
use crate::{Error, Result};

/// Real files take up to three steps for each byte.
const MAX_STEPS_PER_BYTE: usize = 32;

/// The steps that a parser may still take, in proportion to the size of its input.
pub(crate) struct Budget {
    steps_left: Cell<usize>,
    what: &'static str,
}

impl Budget {
    pub(crate) fn for_file(data: &[u8], what: &'static str) -> Self {
        Self { steps_left: Cell::new(data.len().saturating_mul(MAX_STEPS_PER_BYTE)), what }
    }

    /// Charges the budget, and fails when it is used up. One step is one byte or one value.
    #[inline]
    pub(crate) fn spend(&self, steps: usize) -> Result<()> {
        self.steps_left.set(self.steps_left.get().checked_sub(steps).ok_or_else(|| self.exhausted())?);
        Ok(())
    }

    /// Charges the budget for the length of `name`, and returns the name.
    #[inline]
    pub(crate) fn take<'data>(&self, name: &'data [u8]) -> Result<&'data BStr> {
        self.spend(name.len()).map(|()| name.into())
    }

    pub(crate) fn c_string<'data>(&self, table: View<'data>, offset: impl Into<u64>) -> Result<&'data BStr> {
        self.take(table.c_string(offset)?)
    }

    #[cold]
    fn exhausted(&self) -> Error {
        Error::unsupported(format!(
            "{} whose entries overlap: reading it is over the limit of {MAX_STEPS_PER_BYTE} times its size",
            self.what
        ))
    }
}

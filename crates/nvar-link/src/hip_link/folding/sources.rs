//! What a value is made from: a function's parameters, what only a run tells, or what the link does.

use std::ops::BitOr;

/// A set. A value with none is made of its own module's constants, which have been folded as far as they can be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Sources(u64);

impl Sources {
    pub(super) const NONE: Self = Self(0);
    pub(super) const RUN: Self = Self(1);
    pub(super) const LINK: Self = Self(2);
    pub(super) const PARAMETERS: Self = Self(!3);

    /// The last bit serves all the later ones.
    pub(super) fn parameter(index: usize) -> Self {
        Self(4 << index.min(61))
    }

    pub(super) fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(super) fn varies(self, varying: Self) -> bool {
        self.meets(Self::RUN | varying)
    }

    /// Whether the link leaves a condition undecided. To be `strict` is to ask that it learn nothing of it at all.
    pub(super) fn is_open(self, varying: Self, is_strict: bool) -> bool {
        self.0 & !(Self::RUN | varying).0 == 0 || !is_strict && self.varies(varying)
    }
}

impl BitOr for Sources {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

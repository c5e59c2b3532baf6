//! A process whose constructors have run. The files beside this one each add the methods for one kind of trouble.

use super::binaries::Binaries;
use super::counting::Counts;
use super::runtimes::RuntimeCopy;
use super::symbols::Symbols;
use crate::loader::Order;

pub(super) struct Started<'s, 'a> {
    pub(super) binaries: &'s Binaries<'a>,
    pub(super) symbols: &'s Symbols<'a>,
    pub(super) order: &'s Order,
    pub(super) counts: Counts,
    /// By binary.
    pub(super) runtimes: Vec<Option<RuntimeCopy>>,
}

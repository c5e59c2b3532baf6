//! The way from a command to what it asks of a host linker: through nvcc, a compiler driver, or neither.

mod driver;
mod ld;
mod ld_options;
mod request;

use bstr::BString;

pub(crate) use self::driver::{Answer, Plans, Sorted, compiles, linker_line};
pub(crate) use self::ld::read_linker_line;
pub use self::request::OutputKind;
pub(crate) use self::request::{HostRequest, Item, Mode, Source, Symbolic};
use super::request::Named;

/// It has an argument only if that is this word and nothing more, so that a fix can move it.
pub(crate) type Word = Named<BString>;

impl Word {
    pub(crate) fn fixed(text: impl Into<BString>) -> Self {
        Self { value: text.into(), argument: None }
    }
}

/// A program and its arguments, with response files spelled out.
#[derive(Clone)]
pub(crate) struct Line {
    pub(crate) program: BString,
    pub(crate) words: Vec<Word>,
}

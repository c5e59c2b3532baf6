//! A line on its way to the linker.

use bstr::BString;

use crate::command::named::Word;

/// A program and its arguments, with response files spelled out.
#[derive(Clone)]
pub(crate) struct Line {
    pub(crate) program: BString,
    pub(crate) words: Vec<Word>,
}

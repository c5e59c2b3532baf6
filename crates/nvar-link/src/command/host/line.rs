//! A line on its way to the linker.

use bstr::BString;

use crate::command::named::Arg;

/// A program and its arguments, with response files spelled out.
#[derive(Clone)]
pub(crate) struct Line {
    pub(crate) program: BString,
    pub(crate) args: Vec<Arg>,
}

//! What a command names, each with the argument that a fix would change.

use std::path::{Path, PathBuf};

use bstr::BString;

/// The position of an argument in its command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArgumentId(pub(super) usize);

/// Something that a command names, with its argument if a fix can change that.
#[derive(Clone)]
pub(crate) struct Named<T> {
    pub(crate) value: T,
    pub(crate) argument: Option<ArgumentId>,
}

/// It has an argument only if that is this word and nothing more, so that a fix can move it.
pub(crate) type Arg = Named<BString>;

impl Arg {
    pub(crate) fn fixed(text: impl Into<BString>) -> Self {
        Self { value: text.into(), argument: None }
    }
}

/// A file that a link opens.
pub struct Input {
    pub path: PathBuf,
    pub argument: Option<ArgumentId>,
}

impl Input {
    /// The last argument that brings this file into the link, if a fix can change it.
    pub(crate) fn argument_of(inputs: &[Self], file: &Path) -> Option<ArgumentId> {
        inputs.iter().rev().filter(|input| input.path == file).find_map(|input| input.argument)
    }
}

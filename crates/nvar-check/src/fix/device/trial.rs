//! A command on the way to one that links.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use bstr::BString;
use indexmap::{IndexMap, IndexSet};
use nvar_link::Command;

#[derive(Clone)]
pub(super) struct Trial {
    pub(super) command: Command,
    /// Each with the way back from it, if there is another choice.
    pub(super) added: IndexMap<PathBuf, Option<Retreat>>,
    /// The arguments that bring those: their paths, unless the driver takes an archive only by `-l`.
    pub(super) args: Vec<BString>,
    /// The real paths of files that are not to be added.
    pub(super) barred: BTreeSet<PathBuf>,
    /// The other changes, in words.
    pub(super) steps: IndexSet<String>,
    /// How many layers of libraries have been added.
    pub(super) layers: usize,
}

/// A trial at which one of several providers was chosen, and that provider.
#[derive(Clone)]
pub(super) struct Retreat {
    pub(super) to: Rc<Trial>,
    pub(super) without: PathBuf,
}

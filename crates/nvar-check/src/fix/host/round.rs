//! The edits that are made between two simulations.

use std::path::PathBuf;

use bstr::BString;
use hashbrown::HashSet;
use indexmap::IndexSet;
use nvar_link::{ArgumentId, Command, Edit, HostLink};

use crate::shell_line;

#[derive(Default)]
pub(super) struct Round {
    pub(super) edits: Vec<Edit>,
    pub(super) steps: IndexSet<String>,
    /// Its real path.
    pub(super) last_added: Option<PathBuf>,
    pub(super) repeats_archive: bool,
    /// The objects that the link was tried without. Two device links may clash over thousands of modules.
    pub(super) tried_without: HashSet<ArgumentId>,
}

impl Round {
    pub(super) fn push(&mut self, step: String, edits: impl IntoIterator<Item = Edit>) {
        if self.steps.insert(step) {
            self.edits.extend(edits);
        }
    }

    pub(super) fn add(&mut self, after: Option<ArgumentId>, args: Vec<BString>) {
        self.push(format!("add {}", shell_line(&args)), [Edit::Insert(after, args)]);
    }
}

pub(super) fn grouping(command: &Command, link: &HostLink) -> Round {
    let mut round = Round::default();
    let arguments = || link.inputs.iter().filter_map(|input| input.argument);
    if let Some(first) = arguments().min() {
        let [start, end] = ["--start-group", "--end-group"].map(|option| command.for_linker(&[option.as_bytes()]));
        round.push(
            "put the inputs in one group".to_owned(),
            [Edit::InsertBefore(first, start), Edit::Insert(arguments().max(), end)],
        );
    }
    round
}

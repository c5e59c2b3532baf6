//! The lines of a log that may be the commands whose errors it shows.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use indexmap::IndexSet;

/// A parallel build prints other commands between one and its errors.
const MAX_RECENT: usize = 512;
const MAX_BYTES: usize = 16 << 20;
const MAX_SUSPECTS: usize = 64;
/// A command with a response file does not show what it links.
const LATEST_TRIED: usize = 3;

#[derive(PartialEq, Eq, Hash)]
pub struct LoggedCommand {
    pub text: BString,
    /// The last that the build tool said it had entered.
    pub directory: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct Commands {
    recent: VecDeque<Rc<LoggedCommand>>,
    recent_bytes: usize,
    pub(super) suspects: IndexSet<Rc<LoggedCommand>>,
    suspect_bytes: usize,
}

impl Commands {
    pub(super) fn read(&mut self, text: &[u8], directory: Option<&Path>) {
        if !text.contains_str("-o ") || text.contains_str(" -c ") || text.contains_str(" -dc ") {
            return;
        }
        self.recent_bytes += text.len();
        self.recent.push_back(Rc::new(LoggedCommand { text: text.into(), directory: directory.map(Path::to_owned) }));
        while self.recent.len() > MAX_RECENT || self.recent_bytes > MAX_BYTES {
            self.recent_bytes -= self.recent.pop_front().map_or(0, |oldest| oldest.text.len());
        }
    }

    /// After an error about a file or library of this name, which may be empty.
    pub(super) fn suspect(&mut self, name: &[u8]) {
        if self.suspects.len() >= MAX_SUSPECTS || self.suspect_bytes > MAX_BYTES {
            return;
        }
        let stem = name.strip_prefix(b"lib").and_then(|rest| rest.split_str(".").next()).unwrap_or(name);
        let latest = || self.recent.iter().rev();
        let naming = latest().filter(|command| command.text.contains_str(stem)).take(LATEST_TRIED);
        for command in naming.chain(latest().take(LATEST_TRIED)) {
            self.suspect_bytes += if self.suspects.insert(Rc::clone(command)) { command.text.len() } else { 0 };
        }
    }
}

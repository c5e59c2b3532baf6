//! Remembers the lines of a log that may be link commands, and which of them may have caused an error.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use nvar_formats::IndexSet;

/// How many commands are remembered. A parallel build prints other commands between a link and its errors.
const MAX_RECENT: usize = 512;
const MAX_COMMAND_BYTES: usize = 16 << 20;
const MAX_SUSPECTS: usize = 64;
/// How many of the latest commands are tried whatever they name, since a response file hides what a command links.
const RECENT_COMMANDS: usize = 3;

/// A line of the log that may be a link command.
#[derive(PartialEq, Eq, Hash)]
pub struct LoggedCommand {
    pub text: BString,
    /// The directory from the build tool's last `Entering directory` line.
    pub directory: Option<PathBuf>,
}

/// The latest lines that may be link commands, and those of them that may have caused an error.
#[derive(Default)]
pub(super) struct Commands {
    recent: VecDeque<Rc<LoggedCommand>>,
    recent_bytes: usize,
    pub(super) suspects: IndexSet<Rc<LoggedCommand>>,
    suspect_bytes: usize,
}

impl Commands {
    /// Remembers a line if it names an output and is not a compilation.
    pub(super) fn read(&mut self, text: &[u8], directory: Option<&Path>) {
        if !text.contains_str("-o ") || text.contains_str(" -c ") || text.contains_str(" -dc ") {
            return;
        }
        self.recent_bytes += text.len();
        self.recent.push_back(Rc::new(LoggedCommand { text: text.into(), directory: directory.map(Path::to_owned) }));
        while self.recent.len() > MAX_RECENT || self.recent_bytes > MAX_COMMAND_BYTES {
            self.recent_bytes -= self.recent.pop_front().map_or(0, |oldest| oldest.text.len());
        }
    }

    /// Marks the commands that may have caused an error about the file or library `name`, which may be empty.
    /// Returns the latest that has the name, or the `-l` option for it.
    pub(super) fn suspect(&mut self, name: &[u8]) -> Option<Rc<LoggedCommand>> {
        if self.suspects.len() >= MAX_SUSPECTS || self.suspect_bytes > MAX_COMMAND_BYTES {
            return None;
        }
        let stem = name.strip_prefix(b"lib").and_then(|rest| rest.split_str(".").next()).unwrap_or(name);
        let latest = || self.recent.iter().rev();
        let naming = latest().filter(|command| command.text.contains_str(stem)).take(RECENT_COMMANDS);
        for command in naming.chain(latest().take(RECENT_COMMANDS)) {
            if self.suspects.insert(Rc::clone(command)) {
                self.suspect_bytes += command.text.len();
            }
        }
        let flag = [b"-l", stem].concat();
        latest().find(|command| command.text.contains_str(name) || command.text.contains_str(&flag)).cloned()
    }
}

//! What a log was found to say.

use std::path::PathBuf;
use std::rc::Rc;

use bstr::BString;
use nvar_input::{Location, Symbol};

use super::commands::LoggedCommand;
use crate::Code;
use crate::outcome::Stage;

#[derive(Default)]
pub struct Log {
    /// Each once, in the order in which they first show.
    pub errors: Vec<LoggedError>,
    /// How many more there were than are kept.
    pub errors_beyond: usize,
    /// The line of the first of those, and a digest of them all that does not depend on their order.
    pub(super) first_error_beyond: Option<(u64, u64)>,
    /// The line and the output of the first step that a build tool gave up on, unless a compiler had told why.
    pub(super) first_failed_output: Option<(u64, String)>,
    /// How many lines are not blank, and how many of those have bytes that no text has.
    pub lines: usize,
    pub(super) binary_lines: usize,
    /// The first of the lines that only echo those, and how many there are.
    pub follow_ons: Vec<(u64, String)>,
    pub follow_on_count: usize,
    pub suspects: Vec<Rc<LoggedCommand>>,
}

#[derive(Clone)]
pub struct LoggedError {
    /// As far as the message alone tells it.
    pub code: Code,
    pub stage: Stage,
    /// As the tool prints it, which may be demangled.
    pub symbol: Option<Symbol>,
    pub library: Option<BString>,
    /// The file that needs the symbol, or that the error is about; and a second that it names.
    pub location: Option<Location>,
    pub(super) other_location: Option<Location>,
    pub function: Option<Symbol>,
    pub program: Option<PathBuf>,
    pub targets: Vec<BString>,
    pub line: u64,
    pub text: String,
    /// The tool's own message, without what the log put before it and without the directories in its paths.
    pub(super) message: String,
    /// The last that the build tool said it had entered.
    pub directory: Option<PathBuf>,
}

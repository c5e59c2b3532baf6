//! What a log was found to say.

use std::path::PathBuf;
use std::rc::Rc;

use bstr::BString;
use nvar_link::{Place, Stage, Symbol};

use super::commands::LoggedCommand;
use crate::Code;

#[derive(Default)]
pub struct Log {
    /// Each once, in the order in which they first show.
    pub errors: Vec<LoggedError>,
    /// How many more there were than are kept.
    pub errors_beyond: usize,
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
    pub place: Option<Place>,
    pub(super) other_place: Option<Place>,
    pub function: Option<Symbol>,
    pub program: Option<PathBuf>,
    pub targets: Vec<BString>,
    pub line: u64,
    pub text: String,
    /// The last that the build tool said it had entered.
    pub folder: Option<PathBuf>,
}

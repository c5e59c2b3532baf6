//! The link and load errors in a build log, read as a stream in bounded memory.

mod commands;
mod guess;
mod messages;
mod reader;

use std::path::PathBuf;
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use nvar_link::{Place, Stage, Symbol};

pub use self::commands::LoggedCommand;
pub use self::guess::guess;
use crate::wording::file_name;
use crate::{Code, Finding, Subject, SymbolFilter};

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
    pub other_place: Option<Place>,
    pub function: Option<Symbol>,
    pub program: Option<PathBuf>,
    pub targets: Vec<BString>,
    pub line: u64,
    pub text: String,
    /// The last that the build tool said it had entered.
    pub folder: Option<PathBuf>,
}

/// Tells whether a finding from the files is about an error of the log.
pub struct Likeness<'e> {
    error: &'e LoggedError,
    names: SymbolFilter,
}

impl<'e> Likeness<'e> {
    pub fn to(error: &'e LoggedError) -> Self {
        // Demanglers differ in how they spell parameters.
        let whole = error.symbol.iter().map(|symbol| symbol.to_string());
        let names = whole.flat_map(|name| [name.split('(').next().unwrap_or_default().to_owned(), name]);
        Self { error, names: SymbolFilter::new(&Vec::from_iter(names.filter(|name| !name.is_empty()))) }
    }

    pub fn has_symbol(&self, symbol: &Symbol) -> bool {
        !self.names.is_empty() && self.names.admits(symbol)
    }

    pub fn has_subject(&self, subject: &Subject) -> bool {
        let is_library = |(own, logged): (&BString, &BString)| own.ends_with_str(file_name(nvar_link::as_path(logged)));
        subject.symbol.iter().chain(&subject.kernel).any(|symbol| self.has_symbol(symbol))
            || subject.library.as_ref().zip(self.error.library.as_ref()).is_some_and(is_library)
    }

    pub fn has_finding(&self, finding: &Finding) -> bool {
        let error = self.error;
        let is_unnamed = error.symbol.is_none() && error.library.is_none()
            || finding.subjects.iter().all(|each| each.symbol.is_none());
        let is_alike = is_unnamed
            && (finding.code == error.code || error.code == Code::LoggedError && finding.stage == error.stage);
        finding.is_error()
            && ((finding.stage == Stage::DeviceLink) == (error.stage == Stage::DeviceLink)
                || finding.code == error.code)
            && (finding.subjects.iter().any(|subject| self.has_subject(subject)) || is_alike && error.library.is_none())
    }
}

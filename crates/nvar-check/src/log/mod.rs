//! Finds the link, load and launch errors in a log, which is read as a stream in bounded memory.
//!
//! 1. `lines` strips colour codes, and rejoins lines that were wrapped.
//! 2. `messages` matches each line with the messages of the linkers, the drivers, the loader and the build tools, after
//!    `translations` has put it into English.
//!    `known_messages` has those that need no more than their words to be explained, such as the GPU runtimes'.
//! 3. `reader` joins the lines of each error, drops repeats, and separates the errors that only follow from earlier
//!    ones. `fields` reads the parts of a message, `commands` remembers the link commands, and `products` tells
//!    which of SCRAM's products each error is of.
//! 4. Where the files still exist, the caller checks them, and `Index` tells which errors a finding explains. For a link
//!    that cannot be simulated, `as_fact` looks for the definitions of the symbols that the errors name. For a
//!    failed launch, `launches` checks the binaries of the packages that `stack` found in the tracebacks.
//! 5. `guess` gives the likely cause of each remaining error from its text alone.
//!
//! nvar's own output is recognised by `error[code]` and `NOT_RUN_MARK`, so its wording is free to change.

mod as_fact;
mod commands;
mod fields;
mod guess;
mod known_messages;
mod launches;
mod lines;
mod messages;
mod products;
mod reader;
mod stack;
mod translations;
mod unexplained;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::LazyLock;

use bstr::BString;
use hashbrown::HashMap;
use nvar_input::{Location, Symbol, as_path, demangle, path_bytes};
use regex::bytes::Regex;

pub use self::as_fact::LinkFiles;
pub use self::commands::LoggedCommand;
pub use self::guess::guess;
use self::known_messages::Advice;
pub use self::launches::LaunchDiagnosis;
pub use self::messages::NOT_RUN_MARK;
use self::stack::Stack;
use crate::outcome::Stage;
use crate::{Code, Finding, WorkDirectory, file_name};

/// The link and load errors that a log shows.
#[derive(Default)]
pub struct Log {
    /// The distinct errors, in the order of their first lines.
    pub errors: Vec<LoggedError>,
    /// The libraries that a program looked for and went on without, and the targets that nvlink had no code for.
    pub warnings: Vec<LoggedError>,
    /// How many errors were dropped because too many of their kind came before.
    pub errors_beyond: usize,
    /// The line of the first dropped error, and a digest of all of them that does not depend on their order.
    first_error_beyond: Option<(u64, u64)>,
    /// The line and the output of the first step that the build tool reports as failed, unless a compiler error came
    /// first.
    first_failed_output: Option<(u64, String)>,
    /// How many lines are not blank.
    pub lines: usize,
    /// How many lines have control bytes that no text has.
    binary_lines: usize,
    /// The first of the lines that only follow from an earlier error, with their numbers.
    pub follow_ons: Vec<(u64, String)>,
    pub follow_on_count: usize,
    /// The commands that may have caused the errors.
    pub suspects: Vec<Rc<LoggedCommand>>,
    stack: Stack,
}

/// One error message of a linker, a driver, the loader or a GPU runtime.
#[derive(Clone)]
pub struct LoggedError {
    /// The code that fits the message by itself. The real cause may have another.
    pub code: Code,
    pub stage: Stage,
    /// The symbol as the tool prints it, which may be demangled.
    pub symbol: Option<Symbol>,
    /// The symbol version that is required.
    version: Option<BString>,
    pub library: Option<BString>,
    /// The option that the tool rejects.
    option: Option<BString>,
    form: Form,
    clue: Option<Clue>,
    /// The explanation of a message that needs no other.
    advice: Option<Advice>,
    /// The latest command in the log that names the file of the error.
    command: Option<Rc<LoggedCommand>>,
    /// The file that refers to the symbol, or that the error is about.
    pub location: Option<Location>,
    /// A second file that the message names, such as that of the first definition.
    other_location: Option<Location>,
    /// The function that refers to the symbol.
    pub function: Option<Symbol>,
    /// The program that was being loaded.
    pub program: Option<PathBuf>,
    pub targets: Vec<BString>,
    pub line: u64,
    /// The end of the line, for quoting.
    pub text: String,
    /// The tool's own message, without the log's prefix and without the directories in its paths. Baselines store it.
    message: String,
    /// The directory from the build tool's last `Entering directory` line.
    pub directory: Option<PathBuf>,
    /// In a log of SCRAM, the products whose link may have printed the error, with the likeliest first.
    pub products: Vec<WorkDirectory>,
}

/// What another line says about an error.
#[derive(Clone, PartialEq)]
enum Clue {
    /// lld suggests this name.
    DidYouMean(Symbol),
    /// nvlink has warned that an input has no code for this target.
    NoCodeFor(BString),
    /// The linker has skipped a library of this name, which is for another processor.
    Incompatible(BString),
}

/// What the wording of a message about a symbol shows, beyond its code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Plain,
    Msvc,
    /// `dlsym` did not find the symbol in the file that the message names.
    Lookup,
    /// GNU ld found the symbol, but only in a dependency of another library.
    Indirect,
    GccOffload,
}

impl LoggedError {
    /// Whether the message names a file that the tool has already removed, or that never existed.
    pub fn is_in_temporary_file(&self) -> bool {
        let Some(location) = &self.location else { return false };
        let name = file_name(&location.file);
        // GCC's temporary files are named `cc` and six more characters.
        let is_of_gcc = name.starts_with("cc") && name.find('.') == Some(8) && location.file.is_absolute();
        is_of_gcc || self.is_in_file_of_nvcc() || self.is_in_file_of_linker_wrapper()
    }

    /// Whether the message names a temporary file of nvcc, or the code that nvlink makes of all LTO inputs.
    pub fn is_in_file_of_nvcc(&self) -> bool {
        let name = self.location.as_ref().map(|location| file_name(&location.file)).unwrap_or_default();
        name == "lto.cubin" || name.starts_with("tmpxft_")
    }

    /// Whether the message names a temporary file of clang's device link, such as
    /// `track-nvptx64-nvidia-cuda-sm_80-d70ba9.cubin`. A link that fails leaves those behind, among those of other links.
    fn is_in_file_of_linker_wrapper(&self) -> bool {
        static NAME: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"-[0-9a-f]{6}\.cubin$|(amdgcn|nvptx64|\.image\.wrapper).*-[0-9a-f]{6}\.[a-z.]*o$")
                .expect("the pattern is valid")
        });
        self.location.as_ref().is_some_and(|location| NAME.is_match(path_bytes(&location.file)))
    }

    /// Returns the file that refers to the symbol, as far as a user can know it.
    fn user(&self) -> Location {
        let name = self.location.as_ref().map(|location| file_name(&location.file)).unwrap_or_default();
        // nvcc names a temporary object after its source, as in `tmpxft_00001b3e_00000000-8_fit.o`.
        match (name.strip_prefix("tmpxft_").and_then(|rest| rest.split_once('-')?.1.split_once('_')), &self.location) {
            (Some((_, object)), _) => Location::file(object),
            // Clang names the cubin that it extracts after its object.
            _ if self.is_in_file_of_linker_wrapper()
                && let Some((stem, _)) = name.split_once("-nvptx64-") =>
            {
                Location::file(format!("{stem}.o"))
            }
            (_, Some(location)) if !self.is_in_temporary_file() => location.clone(),
            _ => Location::command_line(),
        }
    }
}

/// Matches findings from the files with the errors of a log. An error is identified by its position in the slice.
pub struct Index<'e> {
    errors: &'e [&'e LoggedError],
    by_name: HashMap<String, Vec<usize>>,
}

impl<'e> Index<'e> {
    pub fn of(errors: &'e [&'e LoggedError]) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for (position, error) in errors.iter().enumerate() {
            let library = error.library.as_ref().map(|library| file_name(as_path(library)));
            for name in error.symbol.as_ref().map(comparable).into_iter().chain(library) {
                by_name.entry(name).or_default().push(position);
            }
        }
        Self { errors, by_name }
    }

    /// Whether any error names this symbol.
    pub fn has(&self, symbol: &Symbol) -> bool {
        self.by_name.contains_key(&comparable(symbol))
    }

    /// Returns the errors that a finding explains: those about its symbols or libraries, and those of its kind that
    /// name nothing to tell them apart by. A warning explains none.
    pub fn errors_of(&self, finding: &Finding) -> BTreeSet<usize> {
        if !finding.is_error() {
            return BTreeSet::new();
        }
        let subjects = || finding.subjects.iter();
        let symbols = subjects().flat_map(|subject| subject.symbol.iter().chain(&subject.kernel)).map(comparable);
        let libraries = subjects().filter_map(|subject| Some(file_name(as_path(subject.library.as_ref()?))));
        let named = symbols.chain(libraries).filter_map(|name| self.by_name.get(&name)).flatten().copied();
        let names_symbols = subjects().any(|subject| subject.symbol.is_some());
        let is_alike = |error: &LoggedError| {
            let is_of_kind =
                finding.code == error.code || error.code == Code::LoggedError && finding.stage == error.stage;
            is_of_kind && error.library.is_none() && (error.symbol.is_none() || !names_symbols)
        };
        let alike = (0..self.errors.len()).filter(|&each| is_alike(self.errors[each]));
        let is_on_same_side =
            |&each: &usize| (finding.stage == Stage::DeviceLink) == (self.errors[each].stage == Stage::DeviceLink);
        named.filter(is_on_same_side).chain(alike).collect()
    }
}

/// Returns the demangled name without parameters or spaces. Some tools demangle, and demanglers differ in those.
pub(crate) fn comparable(symbol: &Symbol) -> String {
    let readable = demangle(symbol);
    readable.split('(').next().filter(|name| !name.is_empty()).unwrap_or(&readable).split_whitespace().collect()
}

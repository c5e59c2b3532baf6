//! Reads a log line by line, joins the lines of each error, and drops repeats and follow-ons.

use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use nvar_formats::IndexMap;
use nvar_input::{FileSystem, Location, Symbol, as_path, path_bytes};
use regex::bytes::Captures;

use super::commands::Commands;
use super::fields::{form_of, is_warning, location_in, object_in, split_version, with_underscores};
use super::messages::{Meaning, Messages};
use super::products::MentionedProducts;
use super::{Clue, Form, Log, LoggedError, NOT_RUN_MARK, comparable, lines};
use crate::outcome::Stage;
use crate::wording::library_name;
use crate::{Code, file_name};

/// How much of a line the patterns see at once.
const MAX_MESSAGE: usize = 16 << 10;
/// How many errors of each kind are kept. The lists of libraries, outputs and directories have the same bound.
const MAX_KEPT: usize = 1000;
const MAX_FOLLOW_ONS: usize = 100;
const MAX_TARGETS: usize = 64;
const MAX_QUOTE: usize = 300;

/// What makes an error distinct: its code, symbol, library and file, and its version or what else it says.
type Key = (Code, Option<Symbol>, Option<BString>, Option<Location>, String);

/// What the reader remembers between the lines of a log.
struct LogReader<'a> {
    files: &'a dyn FileSystem,
    line: u64,
    errors: IndexMap<Key, LoggedError>,
    /// How many errors are kept for each code, with module symbols counted apart, so that a flood of one kind hides no
    /// other.
    counts: HashMap<(Code, bool), usize>,
    /// The latest error of lld or mold, while lines with its files may still follow.
    pending: Option<LoggedError>,
    /// The line, the object and the function of GNU ld's latest `in function`.
    function: Option<(u64, Location, Symbol)>,
    /// GNU ld's latest remark, or nvar's latest finding, since a link last failed.
    remark: Option<LoggedError>,
    /// The line and the content of the latest warning that may explain an error of the same link.
    clue: Option<(u64, Clue)>,
    /// Whether an error was read since a link last failed.
    has_error_for_link: bool,
    has_compiler_error: bool,
    /// For the name of a library, the dependency of it that GNU ld could not find.
    needed_not_found: HashMap<String, BString>,
    failed_outputs: HashSet<String>,
    /// The stack of `Entering directory` lines.
    directories: Vec<PathBuf>,
    commands: Commands,
    products: MentionedProducts,
    log: Log,
}

impl Log {
    /// Reads a log. `files` is used only to tell where a path with spaces starts.
    pub fn read(text: impl BufRead, files: &dyn FileSystem) -> io::Result<Self> {
        let messages = Messages::compiled().map_err(io::Error::other)?;
        let mut reader = LogReader {
            files,
            line: 1,
            errors: IndexMap::default(),
            counts: HashMap::new(),
            pending: None,
            function: None,
            remark: None,
            clue: None,
            has_error_for_link: false,
            has_compiler_error: false,
            needed_not_found: HashMap::new(),
            failed_outputs: HashSet::new(),
            directories: Vec::new(),
            commands: Commands::default(),
            products: MentionedProducts::default(),
            log: Log::default(),
        };
        let counts = lines::for_each(text, |number, line| {
            reader.line = number;
            reader.read(messages, line);
        })?;
        Ok(Self { lines: counts.not_blank, binary_lines: counts.binary, ..reader.finish() })
    }
}

impl LogReader<'_> {
    fn read(&mut self, messages: &Messages, line: &[u8]) {
        self.commands.read(line, self.directories.last().map(PathBuf::as_path));
        self.products.read(line);
        self.log.stack.read(line);
        if !messages.may_match(line) {
            return;
        }
        // A log adds its text before a message, so the end of a long line is tried first.
        let tail_start = line.len().saturating_sub(MAX_MESSAGE);
        let tail = messages.normalised(&line[tail_start..]);
        if let Some((meaning, all)) = messages.read(&tail) {
            all.iter().for_each(|parts| self.handle(meaning, parts, &tail));
            if meaning.is_error() {
                return;
            }
        }
        self.find_error_before(tail_start, messages, line);
    }

    /// Looks for an error that starts before the tail of a long line, as one about a huge symbol does. The patterns
    /// see overlapping windows, which bounds both the time that they take and the size of what is kept.
    fn find_error_before(&mut self, tail_start: usize, messages: &Messages, line: &[u8]) {
        let windows = (0..tail_start).step_by(MAX_MESSAGE / 2).map(|start| &line[start..start + MAX_MESSAGE]);
        for window in windows.filter(|window| messages.may_match(window)) {
            let mut window = messages.normalised(window).into_owned();
            if window.find_iter("'").count() % 2 == 1 {
                // The window ends inside a quoted symbol, and most patterns require the closing quote.
                window.extend_from_slice(b"...'");
            }
            match messages.read(&window) {
                Some((Meaning::Harmless, _)) => return,
                Some((meaning, all)) if meaning.is_error() => {
                    all.iter().for_each(|parts| self.handle(meaning, parts, &window));
                    return;
                }
                _ => {}
            }
        }
    }

    fn handle(&mut self, meaning: Meaning, parts: &Captures, line: &[u8]) {
        let part = |name| parts.name(name).map(|found| found.as_bytes());
        match meaning {
            Meaning::Harmless => {}
            Meaning::CompilerError => self.has_compiler_error = true,
            Meaning::Error(code @ Code::MissingSharedLibrary, stage @ Stage::Load) if is_warning(line) => {
                self.add_warning(self.error(code, stage, parts, line))
            }
            Meaning::Clue => {
                let clue = part("t")
                    .map(|target| Clue::NoCodeFor(target.into()))
                    .or(part("l").map(|name| Clue::Incompatible(name.into())));
                if part("t").is_some() {
                    self.add_warning(self.error(Code::MissingTarget, Stage::DeviceLink, parts, line));
                }
                self.clue = clue.map(|clue| (self.line, clue));
            }
            Meaning::Suggestion => {
                let name = part("s").map(|name| Symbol::new(name.strip_prefix(b"extern 'C' ").unwrap_or(name)));
                self.pending.iter_mut().for_each(|error| error.clue = name.clone().map(Clue::DidYouMean));
            }
            Meaning::DsoMissing => {
                let library = part("f").map(|text| self.location(text));
                let indirect = self.errors.values_mut().next_back().filter(|last| last.form == Form::Indirect);
                if let Some(error) = indirect {
                    error.other_location = library;
                    self.add_follow_on(self.line, quote(line));
                }
            }
            Meaning::GaveUp => {
                let missing = Vec::from_iter(self.log.warnings.extract_if(.., |warning| warning.stage == Stage::Load));
                missing.into_iter().for_each(|error| self.add(error));
            }
            Meaning::Error(code, stage) => self.add(self.error(code, stage, parts, line)),
            Meaning::Known(known) => {
                let advice = Some(known.advice(parts));
                self.add(LoggedError { advice, ..self.error(known.code, known.stage, parts, line) })
            }
            Meaning::OffloadFailed => self.end_offload_link(line),
            Meaning::MultilineError(code) => {
                self.flush_pending();
                let error = self.error(code, Stage::HostLink, parts, line);
                // Only HIP's drivers run lld under its bare name, and they do so for the device link.
                let is_bare =
                    line.fields_with(|letter| letter.is_whitespace() || letter == '/').any(|word| word == b"lld:");
                self.pending = Some(if is_bare { of_device(error) } else { error });
            }
            Meaning::Reference => self.add_reference(part("b").unwrap_or_default(), part("g"), part("u")),
            // A compiler prints `In function` too, but for a source file.
            Meaning::Function => {
                if let Some((file, name)) = part("f").and_then(object_in).zip(part("u")) {
                    self.function = Some((self.line, self.location(file), Symbol::new(name)));
                }
            }
            Meaning::NeededNotFound if self.needed_not_found.len() < MAX_KEPT => {
                self.needed_not_found
                    .extend(part("f").zip(part("l")).map(|(user, library)| (file_name(as_path(user)), library.into())));
            }
            Meaning::Remark => self.remark = Some(self.error(Code::LoggedError, Stage::HostLink, parts, line)),
            Meaning::Finding => self.note_finding(parts, line),
            Meaning::LinkerFailed => self.end_link(parts, line),
            Meaning::StepFailed | Meaning::Echo => {
                part("f").into_iter().for_each(|output| self.products.add_failure(self.line, as_path(output)));
                if self.failed_outputs.len() < MAX_KEPT
                    && let Some(output) = part("f").or(part("g")).map(|output| file_name(as_path(output)))
                {
                    if self.failed_outputs.is_empty() && !self.has_compiler_error {
                        self.log.first_failed_output = Some((self.line, output.clone()));
                    }
                    self.failed_outputs.insert(output);
                }
                // Ninja's `FAILED:` line comes before the errors of its step, so it is not a follow-on.
                if part("g").is_none() && (!self.errors.is_empty() || self.pending.is_some()) {
                    self.add_follow_on(self.line, quote(line));
                }
            }
            Meaning::Entering if self.directories.len() < MAX_KEPT => {
                self.directories.extend(part("f").map(|directory| as_path(directory).into()))
            }
            Meaning::Leaving => {
                self.directories.pop();
            }
            Meaning::NeededNotFound | Meaning::Entering => {}
        }
    }

    /// Remembers one of nvar's own findings. It becomes the error if `nvar run --pre` then refuses to run the link.
    fn note_finding(&mut self, parts: &Captures, line: &[u8]) {
        let name = parts.name("c").map(|name| name.as_bytes());
        if let Some(&code) = Code::ALL.iter().find(|code| name == Some(code.name().as_bytes())) {
            self.remark = Some(self.error(code, code.link_stage(), parts, line));
        }
    }

    /// Handles the last line of a failed link. If no error came before it, the latest remark counts as the error.
    fn end_link(&mut self, parts: &Captures, line: &[u8]) {
        self.flush_pending();
        let stage = if line.contains_str("nvlink") || line.contains_str("amdgcn") {
            Stage::DeviceLink
        } else {
            Stage::HostLink
        };
        if line.contains_str("amdgcn") {
            self.move_to_device("lld: error: undefined", Form::Plain);
        }
        let lacks_error = !self.has_error_for_link || line.contains_str(NOT_RUN_MARK);
        match self.remark.take() {
            Some(remark) if lacks_error && self.is_recent(remark.line) => self.add(remark),
            _ if self.errors.is_empty() => self.add(self.error(Code::LoggedError, stage, parts, line)),
            _ => self.add_follow_on(self.line, quote(line)),
        }
        (self.has_error_for_link, self.clue) = (false, None);
    }

    /// Handles the last line of GCC's offload compiler. For AMD's GPUs it runs lld, whose errors look like a host link's.
    fn end_offload_link(&mut self, line: &[u8]) {
        self.flush_pending();
        self.move_to_device("ld: error: undefined", Form::GccOffload);
        if !self.errors.is_empty() {
            self.add_follow_on(self.line, quote(line));
        }
    }

    /// Reclassifies the latest errors with these words as those of a device link, since its driver has now said so.
    fn move_to_device(&mut self, words: &str, form: Form) {
        let now = self.line;
        let latest = self.errors.values_mut().rev().take_while(|error| now - error.line <= MAX_GAP);
        for error in latest.take_while(|error| error.stage == Stage::HostLink && error.text.contains(words)) {
            *error = LoggedError { form, location: None, ..of_device(error.clone()) };
        }
    }

    fn is_recent(&self, line: u64) -> bool {
        self.line - line <= MAX_GAP
    }

    fn error(&self, code: Code, stage: Stage, parts: &Captures, line: &[u8]) -> LoggedError {
        let part = |name| parts.name(name).map(|found| found.as_bytes().trim_ascii());
        let form = form_of(line);
        let named = part("f").or(part("b").and_then(object_in)).map(|text| self.location(text));
        // GNU ld leaves the object to an earlier `in function` line. gold, which prints `error: `, never does.
        let continues = named.is_none() && part("b").is_some() && !line.contains_str("error: ");
        let earlier = self.function.as_ref().filter(|(line, ..)| continues && self.is_recent(*line));
        let second = part("g").map(|text| self.location(text));
        let (location, other_location) = match named.or(earlier.map(|(_, location, _)| location.clone())) {
            None if code == Code::UnusableInput => (second, None),
            location => (location, second),
        };
        let (symbol, version) = part("s").or(part("z")).map(|name| split_version(name, form)).unzip();
        let symbol = symbol.map(with_underscores);
        LoggedError {
            code,
            stage,
            symbol,
            version: part("v").map(Into::into).or(version.flatten()),
            option: part("o").map(Into::into),
            form,
            clue: self.clue.clone().filter(|&(line, _)| self.is_recent(line)).map(|(_, clue)| clue),
            advice: None,
            command: None,
            library: part("l").map(|name| {
                if code == Code::MissingLibrary && form != Form::Msvc {
                    [b"-l", name].concat().into()
                } else {
                    name.into()
                }
            }),
            location,
            other_location,
            function: part("u").map(Symbol::new).or(earlier.map(|(.., name)| name.clone())),
            program: part("p").map(|text| self.location(text).file),
            targets: Vec::from_iter(part("t").map(Into::into)),
            line: self.line,
            text: quote(line),
            message: without_directories(&line[parts.get(0).map_or(0, |matched| matched.start())..]),
            directory: self.directories.last().cloned(),
            products: self.products.announced(),
        }
    }

    fn location(&self, text: &[u8]) -> Location {
        location_in(text, self.directories.last().map_or(Path::new(""), PathBuf::as_path), self.files)
    }

    /// Adds the file and the function of a `>>>` line to the pending error of lld or mold.
    fn add_reference(&mut self, text: &[u8], archive: Option<&[u8]>, function: Option<&[u8]>) {
        let Some(mut pending) = self.pending.take() else { return };
        if self.is_recent(pending.line) {
            if text.contains_str("amdgcn") || text.contains_str("-gfx") {
                pending = of_device(pending);
            }
            let location = match archive {
                Some(archive) => Some(Location::member(as_path(archive), text)),
                // The objects of a HIP device link are temporary files.
                None if pending.stage == Stage::DeviceLink => None,
                None => object_in(text).map(|text| self.location(text)),
            };
            if pending.location.is_some() && pending.code == Code::DuplicateHostSymbol {
                pending.other_location = pending.other_location.or(location);
            } else {
                pending.location = pending.location.or(location);
            }
            pending.function = pending.function.or(function.map(Symbol::new));
        }
        self.pending = Some(pending);
    }

    fn flush_pending(&mut self) {
        if let Some(error) = self.pending.take() {
            self.add(error);
        }
    }

    /// Records an error, or merges it into an equal one that came before.
    fn add(&mut self, mut error: LoggedError) {
        self.has_error_for_link = true;
        let user = error.location.as_ref().map(|location| file_name(&location.file)).unwrap_or_default();
        if error.code == Code::UndefinedHostSymbol
            && let Some(library) = self.needed_not_found.get(&user)
        {
            (error.code, error.library) = (Code::MissingSharedLibrary, Some(library.clone()));
        }
        let text = match &error.advice {
            Some(advice) => &advice.cause,
            None if error.code == Code::LoggedError => error.text.rsplit_once(": ").map_or("", |(_, last)| last),
            None => error.version.as_ref().and_then(|version| version.to_str().ok()).unwrap_or_default(),
        };
        let key = (error.code, error.symbol.clone(), error.library.clone(), error.location.clone(), text.to_owned());
        let is_of_module = error.symbol.as_ref().is_some_and(|symbol| symbol.as_module_symbol().is_some());
        let of_its_kind = self.counts.entry((error.code, is_of_module)).or_default();
        match self.errors.get_mut(&key) {
            Some(LoggedError { targets, .. }) => {
                error.targets.retain(|target| targets.len() < MAX_TARGETS && !targets.contains(target));
                targets.append(&mut error.targets);
            }
            None if *of_its_kind < MAX_KEPT => {
                *of_its_kind += 1;
                let follows_like = self
                    .errors
                    .last()
                    .is_some_and(|(_, last)| last.location.is_some() && last.location == error.location);
                if follows_like {
                    error.command = self.errors.last().and_then(|(_, last)| last.command.clone());
                } else if matches!(error.stage, Stage::DeviceLink | Stage::HostLink) {
                    error.command =
                        self.commands.suspect(error.library.as_ref().map_or(user.as_bytes(), |library| library));
                }
                self.errors.insert(key, error);
            }
            None => {
                self.log.errors_beyond += 1;
                let (_, digest) = self.log.first_error_beyond.get_or_insert((error.line, 0));
                *digest = digest.wrapping_add(fnv_hash(error.message.as_bytes()));
            }
        }
    }

    fn add_warning(&mut self, warning: LoggedError) {
        let is_same = |earlier: &LoggedError| earlier.library == warning.library && earlier.targets == warning.targets;
        if self.log.warnings.len() < MAX_KEPT && !self.log.warnings.iter().any(is_same) {
            self.log.warnings.push(warning);
        }
    }

    fn add_follow_on(&mut self, line: u64, text: String) {
        self.log.follow_on_count += 1;
        if self.log.follow_ons.len() < MAX_FOLLOW_ONS {
            self.log.follow_ons.push((line, text));
        }
    }

    fn finish(mut self) -> Log {
        self.flush_pending();
        let mut errors = Vec::from_iter(std::mem::take(&mut self.errors).into_values());
        errors.sort_by_key(|error| error.line);
        let mut kept: Vec<LoggedError> = Vec::new();
        for mut error in errors {
            self.products.complete(&mut error);
            if is_follow_on(&error, &kept, &self.failed_outputs) {
                self.add_follow_on(error.line, error.text)
            } else {
                kept.push(error)
            }
        }
        self.log.follow_ons.sort();
        // A warning that explains an error needs no finding of its own.
        let is_used = kept.iter().any(|error| error.code == Code::UndefinedDeviceSymbol && error.clue.is_some());
        self.log.warnings.retain(|warning| warning.code != Code::MissingTarget || !is_used);
        Log { errors: kept, suspects: self.commands.suspects.into_iter().collect(), ..self.log }
    }
}

/// Reclassifies an error of lld as one of a HIP device link.
fn of_device(error: LoggedError) -> LoggedError {
    let is_duplicate = matches!(error.code, Code::DuplicateHostSymbol | Code::DuplicateDeviceSymbol);
    let code = if is_duplicate { Code::DuplicateDeviceSymbol } else { Code::UndefinedDeviceSymbol };
    LoggedError { code, stage: Stage::DeviceLink, ..error }
}

fn without_directories(message: &[u8]) -> String {
    let message = quote(message);
    Vec::from_iter(message.split_whitespace().filter_map(|word| word.rsplit('/').next())).join(" ")
}

/// Baselines store this hash, so it must not change with Rust's own.
fn fnv_hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// Returns the end of a line, short enough to quote in a finding.
fn quote(line: &[u8]) -> String {
    let line = line.trim_ascii();
    let start = line.len().saturating_sub(MAX_QUOTE);
    format!("{}{}", if start > 0 { "..." } else { "" }, line[start..].as_bstr())
}

/// How many lines of parallel jobs may come between two lines of one error.
const MAX_GAP: u64 = 200;

/// Whether an error only follows from an earlier one: a failed step wrote no output, or a missing library defines
/// nothing.
fn is_follow_on(error: &LoggedError, earlier: &[LoggedError], failed_outputs: &HashSet<String>) -> bool {
    let is_failed_library = |flag: &BString| {
        let name = flag.strip_prefix(b"-l").map_or_else(|| library_name(as_path(flag)), |name| name.to_str().ok());
        failed_outputs
            .iter()
            .any(|output| *flag == *output || name.is_some() && library_name(Path::new(output)) == name)
    };
    let was_not_built = |file: &Path| {
        let is_device_link = ["dlink.o", "device_link.o"].iter().any(|ending| path_bytes(file).ends_with_str(ending));
        failed_outputs.contains(&file_name(file))
            || is_device_link && earlier.iter().any(|each| each.stage == Stage::DeviceLink)
    };
    let lacks_library = |each: &LoggedError| each.text.ends_with("=> not found") && error.line - each.line <= MAX_GAP;
    !earlier.is_empty()
        && match error.code {
            Code::UnusableInput => error.location.as_ref().is_some_and(|location| was_not_built(&location.file)),
            Code::MissingLibrary | Code::MissingSharedLibrary => error.library.as_ref().is_some_and(is_failed_library),
            Code::HiddenSymbol if error.advice.is_some() => {
                let name = error.symbol.as_ref().map(comparable);
                let mut recent = earlier.iter().rev().take_while(|each| error.line - each.line <= MAX_GAP);
                recent.any(|each| each.symbol.as_ref().map(comparable) == name)
            }
            Code::DriverTooOld => {
                earlier.iter().any(|each| each.stage == Stage::Load && each.text.contains("nvrtc: error"))
            }
            Code::UndefinedHostSymbol if error.form == Form::Lookup && error.location.is_none() => {
                earlier.last().is_some_and(|last| last.code == Code::MissingSharedLibrary)
            }
            Code::UndefinedHostSymbol => {
                error.stage == Stage::Load && error.text.ends_with(')') && earlier.iter().any(lacks_library)
            }
            _ => false,
        }
}

#[cfg(test)]
mod tests {
    use nvar_input::MemoryFs;

    use super::*;

    fn read(text: &str) -> Log {
        Log::read(text.as_bytes(), &MemoryFs::default()).expect("a string can be read")
    }

    fn codes(text: &str) -> Vec<&'static str> {
        read(text).errors.iter().map(|error| error.code.name()).collect()
    }

    #[test]
    fn an_error_is_found_anywhere_in_a_long_line() {
        let long = "x".repeat(3 * MAX_MESSAGE);
        for (line, code) in [
            (format!("a.o: undefined reference to `{long}'"), "undefined-host-symbol"),
            (format!("a.o: multiple definition of `{long}'"), "duplicate-host-symbol"),
            (format!("ld.lld: error: undefined symbol: {long}"), "undefined-host-symbol"),
            (format!("nvlink error   : Undefined reference to '{long}' in 'a.o'"), "undefined-device-symbol"),
            (format!("{long} ld: cannot find -lm {long}"), "missing-library"),
            (format!("{long} ld: cannot find -lm"), "missing-library"),
        ] {
            assert_eq!(codes(&line), [code]);
        }
        assert!(codes(&format!("ld: warning: undefined reference to `{long}'")).is_empty());
    }

    #[test]
    fn a_symbol_that_is_wrapped_without_end_is_an_error_and_all_its_lines_count() {
        let log = read(&format!("a.o: undefined reference to 'x\n{}", "x'eference to 'x\n".repeat(5000)));
        assert_eq!(Vec::from_iter(log.errors.iter().map(|error| error.line)), [1]);
        assert_eq!(log.lines, 5001);
    }

    #[test]
    fn nvars_own_output_is_read_whatever_its_wording() {
        let finding = "error[missing-library]: any text\n";
        assert!(codes(finding).is_empty());
        assert_eq!(codes(&format!("{finding}nvar: any text {NOT_RUN_MARK}\n")), ["missing-library"]);
        assert_eq!(codes(&format!("{finding}nvar: note: the command was not run\n")), ["missing-library"]);
    }
}

//! Follows a log line by line, and joins the lines of each error.

use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use indexmap::IndexMap;
use nvar_input::{FileSystem, Location, Symbol, as_path};
use regex::bytes::Captures;

use super::commands::Commands;
use super::follow_ons::{REACH, is_follow_on};
use super::locations::{location_in, object_in};
use super::logged::{Log, LoggedError};
use super::messages::{Meaning, Messages, with_plain_quotes};
use super::{NOT_RUN_MARK, lines};
use crate::outcome::Stage;
use crate::{Code, file_name};

const MAX_MESSAGE: usize = 16 << 10;
/// Of each kind of error, and of each other thing that is remembered.
const MAX_KEPT: usize = 1000;
const MAX_FOLLOW_ONS: usize = 100;
const MAX_TARGETS: usize = 64;
const LONGEST_QUOTE: usize = 300;

type Key = (Code, Option<Symbol>, Option<BString>, Option<Location>, String);

struct Reader<'a> {
    pub(super) files: &'a dyn FileSystem,
    messages: &'a Messages,
    pub(super) line: u64,
    errors: IndexMap<Key, LoggedError>,
    /// By code, and by whether the symbol is a module's, so that a flood of one kind hides no other.
    counts: HashMap<(Code, bool), usize>,
    /// The latest of lld or mold, while lines with its files may follow.
    open: Option<LoggedError>,
    /// GNU ld's latest `in function`, and its latest remark since a link last failed.
    function: Option<(u64, Location, Symbol)>,
    remark: Option<LoggedError>,
    has_told_why: bool,
    has_compiler_error: bool,
    /// By the name of the library that needs them.
    unfound: HashMap<String, BString>,
    pub(super) failed_outputs: HashSet<String>,
    directories: Vec<PathBuf>,
    commands: Commands,
    log: Log,
}

impl Log {
    /// `files` only tells where a name with spaces starts.
    pub fn read(text: impl BufRead, files: &dyn FileSystem) -> io::Result<Self> {
        let messages = Messages::compiled().map_err(io::Error::other)?;
        let (errors, counts, open, function, remark, unfound, failed_outputs, directories, commands, log) =
            Default::default();
        let mut reader = Reader {
            files,
            messages,
            line: 1,
            errors,
            counts,
            open,
            function,
            remark,
            has_told_why: false,
            has_compiler_error: false,
            unfound,
            failed_outputs,
            directories,
            commands,
            log,
        };
        lines::for_each(text, |number, line| {
            reader.line = number;
            reader.read(line);
        })?;
        Ok(reader.finish())
    }
}

impl Reader<'_> {
    fn read(&mut self, line: &[u8]) {
        self.log.lines += usize::from(!line.is_empty());
        self.log.binary_lines += usize::from(line.iter().fold(false, |found, &byte| found | (byte < 7)));
        self.commands.read(line, self.directories.last().map(PathBuf::as_path));
        if !self.messages.may_match(line) {
            return;
        }
        let line = with_plain_quotes(&line[line.len().saturating_sub(MAX_MESSAGE)..]);
        if let Some((meaning, all)) = self.messages.read(&line) {
            all.iter().for_each(|parts| self.take(meaning, parts, &line));
        }
    }

    pub(super) fn take(&mut self, meaning: Meaning, parts: &Captures, line: &[u8]) {
        let part = |name| parts.name(name).map(|found| found.as_bytes());
        match meaning {
            Meaning::Harmless => {}
            Meaning::CompilerError => self.has_compiler_error = true,
            Meaning::Error(code, stage) => self.add(self.error(code, stage, parts, line)),
            Meaning::OpenError(code) => {
                self.close();
                let error = self.error(code, Stage::HostLink, parts, line);
                // Only HIP's drivers run it under its bare name.
                let is_bare = line.contains_str("lld: error") && !line.contains_str("ld.lld");
                self.open = Some(if is_bare { of_device(error) } else { error });
            }
            Meaning::Reference => self.add_reference(part("b").unwrap_or_default(), part("g"), part("u")),
            // A compiler says the same of a source file.
            Meaning::Function => {
                let own = part("f").and_then(object_in).zip(part("u"));
                self.function = own
                    .map(|(file, name)| (self.line, self.location(file), Symbol::new(name)))
                    .or(self.function.take());
            }
            Meaning::Unfound if self.unfound.len() < MAX_KEPT => {
                self.unfound
                    .extend(part("f").zip(part("l")).map(|(user, library)| (file_name(as_path(user)), library.into())));
            }
            Meaning::Remark => self.remark = Some(self.error(Code::LoggedError, Stage::HostLink, parts, line)),
            Meaning::Finding => self.note_finding(parts, line),
            Meaning::LinkerFailed => self.end_link(parts, line),
            Meaning::StepFailed | Meaning::Echo => {
                let output = part("f").or(part("g")).filter(|_| self.failed_outputs.len() < MAX_KEPT);
                let output = output.map(|output| file_name(as_path(output)));
                if self.failed_outputs.is_empty() && !self.has_compiler_error {
                    self.log.first_failed_output = output.clone().map(|output| (self.line, output));
                }
                self.failed_outputs.extend(output);

                // Ninja's comes before the errors.
                if part("g").is_none() && (!self.errors.is_empty() || self.open.is_some()) {
                    self.release_pages(self.line, quote(line));
                }
            }
            Meaning::Entering if self.directories.len() < MAX_KEPT => {
                self.directories.extend(part("f").map(|directory| as_path(directory).into()))
            }
            Meaning::Leaving => drop(self.directories.pop()),
            Meaning::Unfound | Meaning::Entering => {}
        }
    }

    /// One of nvar's own stands for the linker's remark, if the link then turns out not to have run.
    fn note_finding(&mut self, parts: &Captures, line: &[u8]) {
        let code =
            Code::ALL.iter().find(|code| parts.name("c").map(|name| name.as_bytes()) == Some(code.name().as_bytes()));
        self.remark = code.map(|&code| self.error(code, code.link_stage(), parts, line)).or(self.remark.take());
    }

    /// If nothing has told why it failed, the latest remark is taken to.
    fn end_link(&mut self, parts: &Captures, line: &[u8]) {
        self.close();
        let stage = if line.contains_str("nvlink") || line.contains_str("amdgcn") {
            Stage::DeviceLink
        } else {
            Stage::HostLink
        };
        let own = self.errors.is_empty().then(|| self.error(Code::LoggedError, stage, parts, line));
        match self
            .remark
            .take()
            .filter(|remark| (!self.has_told_why || line.contains_str(NOT_RUN_MARK)) && self.is_recent(remark.line))
            .or(own)
        {
            Some(cause) => self.add(cause),
            None => self.release_pages(self.line, quote(line)),
        }
        self.has_told_why = false;
    }

    fn is_recent(&self, line: u64) -> bool {
        self.line - line <= REACH
    }

    fn error(&self, code: Code, stage: Stage, parts: &Captures, line: &[u8]) -> LoggedError {
        let part = |name| parts.name(name).map(|found| found.as_bytes().trim_ascii());
        let named = part("f").or(part("b").and_then(object_in)).map(|text| self.location(text));
        // gold says `error`, and never relies on an earlier line.
        let goes_on = named.is_none() && part("b").is_some() && !line.contains_str("error: ");
        let earlier = self.function.as_ref().filter(|(line, ..)| goes_on && self.is_recent(*line));
        let second = part("g").map(|text| self.location(text));
        let (location, other_location) = match named.or(earlier.map(|(_, location, _)| location.clone())) {
            None if code == Code::UnusableInput => (second, None),
            location => (location, second),
        };
        let unversioned = |name: &[u8]| Symbol::new(name.split_str("@").next().unwrap_or(name));
        LoggedError {
            code,
            stage,
            symbol: part("s").map(unversioned),
            library: part("l")
                .map(|name| if code == Code::MissingLibrary { [b"-l", name].concat().into() } else { name.into() }),
            location,
            other_location,
            function: part("u").map(Symbol::new).or(earlier.map(|(.., name)| name.clone())),
            program: part("p").map(|text| self.location(text).file),
            targets: Vec::from_iter(part("t").map(Into::into)),
            line: self.line,
            text: quote(line),
            message: without_directories(&line[parts.get(0).map_or(0, |whole| whole.start())..]),
            directory: self.directories.last().cloned(),
        }
    }

    pub(super) fn location(&self, text: &[u8]) -> Location {
        location_in(text, self.directories.last().map_or(Path::new(""), PathBuf::as_path), self.files)
    }

    fn add_reference(&mut self, text: &[u8], archive: Option<&[u8]>, function: Option<&[u8]>) {
        let Some(mut open) = self.open.take() else { return };
        if self.is_recent(open.line) {
            if text.contains_str("amdgcn") || text.contains_str("-gfx") {
                open = of_device(open);
            }
            // A HIP link's objects are temporary ones.
            let location = match archive {
                Some(archive) => Some(Location::member(as_path(archive), text)),
                None => object_in(text).filter(|_| open.stage != Stage::DeviceLink).map(|text| self.location(text)),
            };
            let slot = if open.location.is_some() && open.code == Code::DuplicateHostSymbol {
                &mut open.other_location
            } else {
                &mut open.location
            };
            *slot = slot.take().or(location);
            open.function = open.function.or(function.map(Symbol::new));
        }
        self.open = Some(open);
    }

    fn close(&mut self) {
        if let Some(error) = self.open.take() {
            self.add(error);
        }
    }

    fn add(&mut self, mut error: LoggedError) {
        self.has_told_why = true;
        let user = error.location.as_ref().map(|location| file_name(&location.file)).unwrap_or_default();
        if let Some(library) = self.unfound.get(&user).filter(|_| error.code == Code::UndefinedHostSymbol) {
            (error.code, error.library) = (Code::MissingSharedLibrary, Some(library.clone()));
        }
        let text = if error.code == Code::LoggedError {
            error.text.rsplit_once(": ").map_or("", |(_, last)| last)
        } else {
            ""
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
                if error.stage != Stage::Load && !follows_like {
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

    fn release_pages(&mut self, line: u64, text: String) {
        self.log.follow_on_count += 1;
        self.log.follow_ons.extend((self.log.follow_ons.len() < MAX_FOLLOW_ONS).then_some((line, text)));
    }

    fn finish(mut self) -> Log {
        self.close();
        let mut errors = Vec::from_iter(std::mem::take(&mut self.errors).into_values());
        errors.sort_by_key(|error| error.line);
        let mut kept: Vec<LoggedError> = Vec::new();
        for error in errors {
            if is_follow_on(&error, &kept, &self.failed_outputs) {
                self.release_pages(error.line, error.text)
            } else {
                kept.push(error)
            }
        }
        self.log.follow_ons.sort();
        Log { errors: kept, suspects: self.commands.suspects.into_iter().collect(), ..self.log }
    }
}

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

fn quote(line: &[u8]) -> String {
    let line = line.trim_ascii();
    let start = line.len().saturating_sub(LONGEST_QUOTE);
    format!("{}{}", if start > 0 { "..." } else { "" }, line[start..].as_bstr())
}

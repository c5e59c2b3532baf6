//! Diagnoses the errors of a log from the files, where those still exist. A finding counts only if it matches an error
//! in the log, since the files may have changed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nvar_check::log::{Index, Log, LoggedCommand, LoggedError};
use nvar_check::{
    Checker, Code, Finding, FixedCommand, Origin, Outcome, Report, Sides, Stage, Subject, Verdict, WorkDirectory,
    resolve,
};
use nvar_formats::{IndexMap, IndexSet};
use nvar_input::conventions::AREA_VARIABLES;
use nvar_input::known_libraries::KnownLibrary;
use nvar_input::{SymbolFilter, as_path, path_bytes};
use nvar_link::{Command, LoaderEnv, Purpose, Tool};

use crate::in_place::{check_in_place, in_place};
use crate::rules::shell::{ShellCommand, commands_in};
use crate::{Build, link_files};

/// How many files are resolved. Each costs as much as a run of `why-undefined`.
const MAX_FILES: usize = 64;
/// How many words of time stamps and job names may come before a command.
const MAX_PREFIX_TOKENS: usize = 16;

/// The errors of a log, split into those that the files explain and the rest.
pub struct LocalDiagnosis<'a> {
    checker: Checker<'a>,
    /// The directories against which relative paths are tried.
    directories: Vec<&'a Path>,
    /// The findings, each with the line of its first error.
    pub found: Vec<(u64, Finding)>,
    pub unexplained: Vec<&'a LoggedError>,
    /// The corrected command, if one command accounts for all the findings.
    pub fix: Option<FixedCommand>,
}

impl<'a> LocalDiagnosis<'a> {
    /// Tries the most informative source first: a build tree, then the logged commands, then the objects of SCRAM's
    /// products, then the files that errors name or that tracebacks lead to.
    pub fn diagnose(log: &'a Log, checker: Checker<'a>, directories: Vec<&'a Path>) -> Self {
        let mut this = Self::new(log, checker, directories);
        let entered: IndexSet<_> = log.errors.iter().map(|error| error.directory.as_deref()).collect();
        let starts = entered.into_iter().flat_map(|entered| this.starts(entered));
        let trees: IndexSet<_> = starts.filter_map(|start| Build::around(checker.system, &start)).collect();
        for top in trees {
            if this.has_link_errors()
                && let Ok(build) = Build::read(checker.system, &top, &[])
            {
                this.accept(build.check(checker), None);
            }
        }
        log.suspects.iter().for_each(|command| this.try_command(command));
        this.try_products();
        this.try_named_files();
        this.try_files(&|error| log.user_of_missing_library(error, checker.system));
        this.try_search();
        this
    }

    /// Diagnoses what a link in the working directory has printed, after its simulation has shown no error.
    pub fn of_link(log: &'a Log, checker: Checker<'a>, args: &[BString]) -> Self {
        let mut this = Self::new(log, checker, vec![Path::new(".")]);
        this.take_as_fact(args, Path::new("."), None, false);
        this.try_named_files();
        this
    }

    fn new(log: &'a Log, checker: Checker<'a>, directories: Vec<&'a Path>) -> Self {
        Self { checker, directories, found: Vec::new(), unexplained: log.errors.iter().collect(), fix: None }
    }

    /// Tries the program first, since it may define what its library lacks. The library may also be a plugin, which the
    /// program's load does not include.
    fn try_named_files(&mut self) {
        self.try_files(&|error| error.program.clone());
        self.try_files(&|error| Some(error.location.as_ref().filter(|_| !error.is_in_temporary_file())?.file.clone()));
    }

    /// Looks below the user's `--search` directories for the device symbols whose errors name no file that exists, as
    /// those of an LTO link do not.
    fn try_search(&mut self) {
        if self.checker.trees.is_empty() {
            return;
        }
        let has_no_file = |error: &LoggedError| error.stage == Stage::DeviceLink && error.is_in_file_of_nvcc();
        self.with_errors(has_no_file, |this| this.take_as_fact(&[], Path::new("."), Some(Origin::default()), false));
    }

    /// Explains the errors of SCRAM's links from the objects that lie beside each output.
    fn try_products(&mut self) {
        for rank in 0.. {
            let candidates =
                self.unexplained.iter().filter_map(|error| Some((error.products.get(rank)?, &error.directory)));
            let candidates = IndexSet::from_iter(candidates);
            if candidates.is_empty() {
                return;
            }
            for (product, entered) in candidates.into_iter().take(MAX_FILES) {
                let starts = self
                    .starts(entered.as_deref())
                    .into_iter()
                    .chain(self.checker.system.variable(AREA_VARIABLES[0]).map(Into::into));
                let objects =
                    starts.map(|start| product.objects(&start, self.checker.system)).find(|all| !all.is_empty());
                let Some(objects @ [first, ..]) = objects.as_deref() else { continue };
                // Only the directory of the output matters.
                let output = first.with_file_name("output");
                let words = [Path::new("c++"), Path::new("-o"), &output]
                    .into_iter()
                    .chain(objects.iter().map(PathBuf::as_path));
                let args = Vec::from_iter(words.map(|word| BString::from(path_bytes(word))));
                self.with_errors(may_be_of(product, rank), |this| {
                    this.take_as_fact(&args, Path::new("."), Some(Origin::default()), true)
                });
            }
        }
    }

    /// Runs `diagnose` on only the wanted errors.
    fn with_errors(&mut self, is_wanted: impl Fn(&LoggedError) -> bool, diagnose: impl FnOnce(&mut Self)) {
        let others = Vec::from_iter(self.unexplained.extract_if(.., |error| !is_wanted(error)));
        diagnose(self);
        self.unexplained.extend(others);
        self.unexplained.sort_by_key(|error| error.line);
    }

    /// Explains the undefined symbols of a link that cannot be simulated from the files that its command names. If
    /// it is only guessed that the link printed the errors, those that its objects do not show are left alone.
    fn take_as_fact(&mut self, args: &[BString], directory: &Path, origin: Option<Origin>, is_guessed: bool) {
        // Without LTO, ptxas runs only to compile a source, and no other file could supply what it lacks.
        let has_lto = args.iter().any(|arg| arg.contains_str("lto") && arg.starts_with(b"-"));
        let is_of_link = |error: &&LoggedError| {
            error.symbol.is_some() && error.stage != Stage::Launch && (has_lto || !error.text.contains("ptxas"))
        };
        let errors = Vec::from_iter(self.unexplained.iter().copied().filter(is_of_link));
        if errors.is_empty() {
            return;
        }
        let report = in_place(self.checker, args, directory, &|checker| {
            let files = link_files::existing(&link_files::expanded(args, checker.system), checker.system);
            let mut report = checker.explain_logged(&errors, &files);
            // Where no file has more to say, the message itself may.
            let adds_something = |subject: &Subject| !subject.defined_in.is_empty() || !subject.call_chain.is_empty();
            report.findings.retain(|finding| {
                finding.subjects.iter().any(adds_something) || origin.is_none() && !files.inputs.is_empty()
            });
            if is_guessed {
                // Code that refers to a symbol only from a temporary file is not among these inputs.
                let is_own =
                    |subject: &Subject| subject.referenced_by.iter().any(|user| user.location.path().is_some());
                report.findings.iter_mut().for_each(|finding| finding.subjects.retain(is_own));
                report.findings.retain(|finding| !finding.subjects.is_empty());
            }
            report
        });
        self.accept(report, origin);
    }

    fn has_link_errors(&self) -> bool {
        self.unexplained.iter().any(|error| matches!(error.stage, Stage::DeviceLink | Stage::HostLink))
    }

    /// Returns the possible working directories of a line, given the build tool's `Entering directory`.
    fn starts(&self, entered: Option<&Path>) -> IndexSet<PathBuf> {
        let inside = entered
            .into_iter()
            .flat_map(|entered| self.directories.iter().map(move |directory| directory.join(entered)));
        let all = inside.chain(self.directories.iter().map(|&directory| directory.to_owned()));
        all.map(|directory| directory.strip_prefix(".").unwrap_or(&directory).to_owned()).collect()
    }

    /// Checks the links in a logged command line, in each directory that has one of their inputs.
    fn try_command(&mut self, logged: &LoggedCommand) {
        let text = &logged.text;
        let starts = (0..text.len())
            .filter(|&at| !text[at].is_ascii_whitespace() && (at == 0 || text[at - 1].is_ascii_whitespace()));
        let is_start = |line: &&[u8]| {
            let arg = line.fields_with(|letter| letter.is_ascii_whitespace()).next().unwrap_or_default();
            arg == b"cd" || Tool::named_by(arg.trim_with(|letter| letter == '"')).is_some()
        };
        let Some(line) = starts.take(MAX_PREFIX_TOKENS).map(|at| &text[at..]).find(is_start) else { return };
        for start in self.starts(logged.directory.as_deref()) {
            for ShellCommand { directory, args, .. } in
                commands_in(line, &start).into_iter().filter(|each| each.is_literal)
            {
                let (directory, args) = (Path::new(".").join(directory), &args[..]);
                // In the wrong directory, a command would fail only because its inputs are missing.
                let inputs = args.array_windows().filter(|[before, _]| before != "-o");
                let inputs = inputs.map(|[_, arg]| as_path(arg.strip_prefix(b"@").unwrap_or(arg)));
                let mut own =
                    inputs.filter(|path| path.is_relative() || path.extension().is_some_and(|ending| ending == "o"));
                let is_here = own.any(|path| self.checker.system.identity(&directory.join(path)).is_ok());
                if self.has_link_errors() && is_here && Command::purpose(args) != Purpose::Other {
                    let origin = Origin {
                        directory: Some(directory.components().skip_while(|part| part.as_os_str() == ".").collect()),
                        ..Origin::default()
                    };
                    let diagnose = |this: &mut Self| {
                        let report = check_in_place(this.checker, args, &directory);
                        let is_undecided = report.verdict() == Verdict::Unknown;
                        this.accept(report, Some(origin.clone()));
                        if is_undecided {
                            this.take_as_fact(args, &directory, Some(origin), false);
                        }
                    };
                    match Command::named_output(args).and_then(|output| WorkDirectory::of(as_path(output))) {
                        Some(product) => self.with_errors(may_be_of(&product, 0), diagnose),
                        None => diagnose(self),
                    }
                }
            }
        }
    }

    /// Resolves the file that `named` picks from each error, as `why-undefined` would.
    fn try_files(&mut self, named: &dyn Fn(&LoggedError) -> Option<PathBuf>) {
        let mut by_file: IndexMap<_, Vec<_>> = IndexMap::default();
        let is_unresolved = |code| {
            matches!(
                code,
                Code::UndefinedDeviceSymbol
                    | Code::UndefinedHostSymbol
                    | Code::MissingSharedLibrary
                    | Code::MissingSymbolVersion
            )
        };
        for &error in self.unexplained.iter().filter(|error| is_unresolved(error.code)) {
            let starts = self.starts(error.directory.as_deref());
            let find = |name: PathBuf| {
                starts.iter().map(|start| start.join(&name)).find(|path| self.checker.system.identity(path).is_ok())
            };
            if let Some(file) = named(error).and_then(find) {
                by_file.entry((file, error.stage)).or_default().push(error);
            }
        }
        by_file.truncate(MAX_FILES);
        let loader_env = LoaderEnv {
            library_path: self.checker.system.variable("LD_LIBRARY_PATH").unwrap_or_default(),
            preload: self.checker.system.variable("LD_PRELOAD").unwrap_or_default(),
            ..LoaderEnv::default()
        };
        let mut outcomes: Vec<Outcome> = Vec::new();
        for ((file, stage), errors) in &by_file {
            let logged = Index::of(errors);
            let sides = Sides { host: *stage != Stage::DeviceLink, device: *stage == Stage::DeviceLink };
            for mut outcome in
                resolve(self.checker.system, std::slice::from_ref(file), &[], &loader_env, sides).unwrap_or_default()
            {
                outcome.host.retain(|undefined| logged.has(&undefined.symbol));
                outcome.device.retain(|undefined| logged.has(&undefined.symbol));
                if sides.host {
                    outcome.stage = *stage;
                }
                outcomes.push(outcome);
            }
        }
        let files = Vec::from_iter(by_file.into_keys().map(|(file, _)| file));
        let mut report = self.checker.explain(&outcomes, &files, &SymbolFilter::new(&[]));
        // One file does not show what else was in its link, so for a well-known symbol the log says more.
        let is_well_known = |subject: &Subject| subject.symbol.as_ref().and_then(KnownLibrary::of_symbol).is_some();
        report
            .findings
            .retain(|finding| finding.stage != Stage::HostLink || !finding.subjects.iter().any(is_well_known));
        self.accept(report, None);
    }

    /// Keeps the findings of `report` that match unexplained errors, and marks those errors as explained.
    fn accept(&mut self, report: Report, origin: Option<Origin>) {
        let errors = std::mem::take(&mut self.unexplained);
        let (logged, mut explained, was_empty) = (Index::of(&errors), BTreeSet::new(), self.found.is_empty());
        for mut finding in report.findings {
            let alike = logged.errors_of(&finding);
            let Some(&first) = alike.first() else { continue };
            explained.extend(alike);
            finding.origin = finding.origin.or(origin.clone());
            let is_same = |(_, other): &&mut (u64, Finding)| {
                (other.code, &other.cause, &other.origin) == (finding.code, &finding.cause, &finding.origin)
                    && other.snippets == finding.snippets
            };
            match self.found.iter_mut().find(is_same) {
                Some((_, same)) => same.subjects.append(&mut finding.subjects),
                None => self.found.push((errors[first].line, finding)),
            }
        }
        if !explained.is_empty() {
            self.fix = if was_empty { report.fix } else { None };
        }
        self.unexplained =
            (0..errors.len()).filter(|each| !explained.contains(each)).map(|each| errors[each]).collect();
    }
}

/// Leaves out the errors that are likelier to be of another product. Many products may lack one symbol, and each needs a
/// fix of its own.
fn may_be_of(product: &WorkDirectory, rank: usize) -> impl Fn(&LoggedError) -> bool {
    move |error| error.products.is_empty() || error.products.get(rank).is_some_and(|own| own.path == product.path)
}

//! The full diagnosis of logged errors, where the files are still there. It counts only if it finds the same error.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use indexmap::{IndexMap, IndexSet};
use nvar_check::log::{Index, Log, LoggedCommand, LoggedError};
use nvar_check::{Checker, Code, Finding, FixedCommand, Origin, Outcome, Report, Sides, Stage, resolve};
use nvar_input::{SymbolFilter, as_path};
use nvar_link::{Command, LoaderEnv, Tool};

use crate::in_place::check_in_place;
use crate::rules::shell::{ShellCommand, commands_in};
use crate::tree::Tree;

/// Each costs as much as a run of `why-undefined`.
const MAX_FILES: usize = 64;
/// The words of time stamps and job names that may stand before a command.
const LONGEST_PREFIX: usize = 16;

pub struct LocalDiagnosis<'a> {
    checker: Checker<'a>,
    /// Where relative paths may start.
    directories: Vec<&'a Path>,
    /// Each with the line of its first error.
    pub found: Vec<(u64, Finding)>,
    pub unexplained: Vec<&'a LoggedError>,
    /// If one command accounts for all that was found.
    pub fix: Option<FixedCommand>,
}

impl<'a> LocalDiagnosis<'a> {
    /// A build tree tells most, then a command, and then the file that a message names.
    pub fn diagnose(log: &'a Log, checker: Checker<'a>, directories: Vec<&'a Path>) -> Self {
        let mut this =
            Self { checker, directories, found: Vec::new(), unexplained: log.errors.iter().collect(), fix: None };
        let entered: IndexSet<_> = log.errors.iter().map(|error| error.directory.as_deref()).collect();
        let starts = entered.into_iter().flat_map(|entered| this.starts(entered));
        let trees: IndexSet<_> = starts.filter_map(|start| Tree::around(checker.system, &start)).collect();
        for top in trees {
            if this.has_link_errors()
                && let Ok(tree) = Tree::read(checker.system, &top)
            {
                this.accept(tree.check(checker), None);
            }
        }
        log.suspects.iter().for_each(|command| this.try_command(command));
        // A program may supply what its library lacks, and may as well have opened that library as a plugin.
        this.try_files(|error| error.program.as_ref());
        this.try_files(|error| error.location.as_ref().map(|location| &location.file));
        this
    }

    fn has_link_errors(&self) -> bool {
        self.unexplained.iter().any(|error| error.stage != Stage::Load)
    }

    fn starts(&self, entered: Option<&Path>) -> IndexSet<PathBuf> {
        let inside = entered
            .into_iter()
            .flat_map(|entered| self.directories.iter().map(move |directory| directory.join(entered)));
        let all = inside.chain(self.directories.iter().map(|&directory| directory.to_owned()));
        all.map(|directory| directory.strip_prefix(".").unwrap_or(&directory).to_owned()).collect()
    }

    fn try_command(&mut self, logged: &LoggedCommand) {
        let text = &logged.text;
        let starts = (0..text.len())
            .filter(|&at| !text[at].is_ascii_whitespace() && (at == 0 || text[at - 1].is_ascii_whitespace()));
        let is_start = |line: &&[u8]| {
            let arg = line.fields_with(|letter| letter.is_ascii_whitespace()).next().unwrap_or_default();
            arg == b"cd" || Tool::named_by(arg.trim_with(|letter| letter == '"')).is_some()
        };
        let Some(line) = starts.take(LONGEST_PREFIX).map(|at| &text[at..]).find(is_start) else { return };
        for start in self.starts(logged.directory.as_deref()) {
            for ShellCommand { directory, args, .. } in
                commands_in(line, &start).into_iter().filter(|each| each.is_literal)
            {
                let (directory, args) = (Path::new(".").join(directory), Command::behind_launchers(&args));
                // In the wrong directory, a command fails for want of its inputs.
                let inputs = args.array_windows().filter(|[before, _]| before != "-o");
                let inputs = inputs.map(|[_, arg]| as_path(arg.strip_prefix(b"@").unwrap_or(arg)));
                let mut own =
                    inputs.filter(|path| path.is_relative() || path.extension().is_some_and(|ending| ending == "o"));
                let is_here = own.any(|path| self.checker.system.identity(&directory.join(path)).is_ok());
                if self.has_link_errors() && is_here && Command::is_link(args) {
                    let origin = Origin {
                        directory: Some(directory.components().skip_while(|part| part.as_os_str() == ".").collect()),
                        ..Origin::default()
                    };
                    self.accept(check_in_place(self.checker, args, &directory), Some(origin));
                }
            }
        }
    }

    fn try_files(&mut self, named: fn(&LoggedError) -> Option<&PathBuf>) {
        let mut by_file: IndexMap<_, Vec<_>> = IndexMap::new();
        let is_of_need = |code| {
            matches!(
                code,
                Code::UndefinedDeviceSymbol
                    | Code::UndefinedHostSymbol
                    | Code::MissingSharedLibrary
                    | Code::MissingSymbolVersion
            )
        };
        for &error in self.unexplained.iter().filter(|error| is_of_need(error.code)) {
            let starts = self.starts(error.directory.as_deref());
            let find = |name: &PathBuf| {
                starts.iter().map(|start| start.join(name)).find(|path| self.checker.system.identity(path).is_ok())
            };
            if let Some(file) = named(error).and_then(find) {
                by_file.entry((file, error.stage)).or_default().push(error);
            }
        }
        by_file.truncate(MAX_FILES);
        let loader_env = LoaderEnv {
            library_path: self.checker.system.variable("LD_LIBRARY_PATH").unwrap_or_default(),
            ..LoaderEnv::default()
        };
        let mut outcomes: Vec<Outcome> = Vec::new();
        for ((file, stage), errors) in &by_file {
            let logged = Index::of(errors);
            let sides = Sides { host: *stage != Stage::DeviceLink, device: *stage == Stage::DeviceLink };
            for mut outcome in
                resolve(self.checker.system, std::slice::from_ref(file), &[], &loader_env, sides).unwrap_or_default()
            {
                outcome.host.retain(|need| logged.has(&need.symbol));
                outcome.device.retain(|need| logged.has(&need.symbol));
                outcome.stage = if sides.host { *stage } else { outcome.stage };
                outcomes.push(outcome);
            }
        }
        let files = Vec::from_iter(by_file.into_keys().map(|(file, _)| file));
        self.accept(self.checker.explain(&outcomes, &files, &SymbolFilter::new(&[])), None);
    }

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
            };
            match self.found.iter_mut().find(is_same) {
                Some((_, same)) => same.subjects.append(&mut finding.subjects),
                None => self.found.push((errors[first].line, finding)),
            }
        }
        if !explained.is_empty() {
            self.fix = report.fix.filter(|_| was_empty);
        }
        self.unexplained =
            (0..errors.len()).filter(|each| !explained.contains(each)).map(|each| errors[each]).collect();
    }
}

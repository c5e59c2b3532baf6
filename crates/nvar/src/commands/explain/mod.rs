//! `nvar explain`: reports the causes of the errors in a log, or prints the documentation of a finding code.

mod restricted;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use nvar_build::LocalDiagnosis;
use nvar_check::log::{Log, guess};
use nvar_check::{Checker, Code, Count, Origin, Report};
use nvar_input::{CachedFs, directory_of};

use self::restricted::RestrictedDrivers;
use crate::disk::Disk;
use crate::options::Searching;
use crate::reporting::Reporting;
use crate::text_input::open_text;
use crate::{manual, stdout};

/// Find the link and load errors in a build log, and show their causes; or describe a finding code
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  nvar explain build.log\n  make 2>&1 | nvar explain -\n  nvar explain missing-device-link"
)]
pub(crate) struct Arguments {
    /// A log, - for standard input, or a finding code
    #[arg(value_name = "LOG|CODE")]
    log: PathBuf,
    #[command(flatten)]
    searching: Searching,
    #[command(flatten)]
    reporting: Reporting,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    if let Some(&code) = Code::ALL.iter().find(|code| arguments.log.as_os_str() == code.name()) {
        stdout::text(&format!("{}\n\n{}\n", code.name(), manual::page(code)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let checker = Checker { system: &CachedFs::new(&RestrictedDrivers), ..arguments.searching.checker()? };
    let file = Some(arguments.log.as_path()).filter(|&path| path != "-");
    let name = file.map_or_else(|| "standard input".to_owned(), |file| file.display().to_string());
    let log = open_text(file).and_then(|text| Ok(Log::read(text, &Disk)?)).with_context(|| name.clone())?;

    let directories =
        [Path::new(".")].into_iter().chain(file.map(directory_of)).chain(checker.trees.iter().map(PathBuf::as_path));
    let LocalDiagnosis { mut found, unexplained, fix, .. } =
        LocalDiagnosis::diagnose(&log, checker, directories.collect());
    let fix = if unexplained.is_empty() { fix } else { None };
    found.extend(checker.each_with_scram_fixes(guess(&unexplained, true)));
    found.extend(log.unexplained());
    found.sort_by_key(|&(line, _)| line);
    let findings = found.into_iter().map(|(line, mut finding)| {
        let origin = finding.origin.get_or_insert_with(Origin::default);
        let own = format!("line {line} of {name}");
        origin.description =
            if origin.description.is_empty() { own } else { format!("{} ({own})", origin.description) };
        if origin.file.is_none() {
            (origin.file, origin.line) = (file.map(Path::to_owned), Some(line));
        }
        finding
    });
    let mut report = Report::new(findings, vec![(Count::LogLines, log.lines)]);
    report.files.extend(file.map(Path::to_owned));
    report.counts = vec![
        (Count::DistinctErrors, log.errors.len()),
        (Count::FurtherErrors, log.errors_beyond),
        (Count::FollowOnLines, log.follow_on_count),
    ];
    (report.fix, report.follow_ons) = (fix, log.follow_ons.clone());
    arguments.reporting.finish(report, "no link or load errors found in the log")
}

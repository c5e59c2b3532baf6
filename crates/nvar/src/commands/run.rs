//! `nvar run`: a launcher that explains a link when it fails.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use bstr::BString;
use nvar_build::check_in_place;
use nvar_diagnose::{Checker, Report, Verdict};
use nvar_link::{Command, Opened};

use crate::child::{Child, end_as};
use crate::disk::Disk;
use crate::options::Searching;
use crate::render::{self, ReportFormat};
use crate::reporting::Allowing;
use crate::terminal;

/// Run a command, and if it is a link that fails, say why and what mends it
///
/// The command's output, exit status and signals pass through. The diagnosis goes to standard error.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar run -- nvcc -dlink -arch=sm_80 fit.cu.o -lTrack_nv -o dlink.o")]
pub(crate) struct Arguments {
    /// Any command; only a link is looked at
    #[arg(value_name = "COMMAND", last = true, required = true)]
    words: Vec<OsString>,
    /// Check first, and exit with status 1 in place of a link that is certain to fail
    #[arg(long)]
    pre: bool,
    #[command(flatten)]
    searching: Searching,
    /// How to print the result
    #[arg(long, default_value = "human")]
    format: ReportFormat,
    #[command(flatten)]
    allowing: Allowing,
}

pub(crate) fn run(arguments: &Arguments) -> ExitCode {
    let child = Child { program: &arguments.words[0], arguments: &arguments.words[1..] };
    let words: Vec<BString> = arguments.words.iter().map(|word| word.as_bytes().into()).collect();
    if !Command::is_link(&words) {
        return child.replace_nvar();
    }
    if arguments.pre && report(&words, arguments, Report::is_certain_failure) {
        terminal::note("the command was not run, since it is certain to fail");
        return ExitCode::FAILURE;
    }
    match child.run() {
        Ok(status) => {
            if status.code().is_some_and(|code| code != 0) {
                report(&words, arguments, |report| report.verdict() == Verdict::Fail);
            }
            end_as(status)
        }
        Err(error) => child.cannot_start(&error),
    }
}

/// Tells whether it printed one. No fault of nvar's own may change what becomes of the build.
fn report(words: &[BString], arguments: &Arguments, is_wanted: fn(&Report) -> bool) -> bool {
    let text = || -> Result<Option<String>> {
        // The command changes the files, and should have the memory.
        let checker = Checker { system: &Opened::new(&Disk), ..arguments.searching.checker()? };
        let mut report = check_in_place(checker, words, Path::new("."));
        arguments.allowing.apply(&mut report);
        is_wanted(&report).then(|| render::report(&report, arguments.format, "")).transpose()
    };
    match catch_unwind(AssertUnwindSafe(text)) {
        Ok(Ok(text)) => text.inspect(|text| terminal::write(text)).is_some(),
        Ok(Err(error)) => {
            terminal::warning(format_args!("{error:#}"));
            false
        }
        Err(_) => false,
    }
}

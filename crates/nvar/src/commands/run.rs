//! `nvar run`: a launcher that explains a link when it fails.
//!
//! The diagnosis runs in a process of its own. It maps files that other jobs of the build may be rewriting, and asks
//! drivers that may hang, so whatever becomes of it must not reach the command or its status.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use bstr::BString;
use clap::ValueEnum;
use nvar_build::check_in_place;
use nvar_check::Verdict;
use nvar_check::log::NOT_RUN_MARK;
use nvar_input::as_path;
use nvar_link::Command;

use crate::child::{Child, end_as, forgo_core_file, keep_statuses};
use crate::options::Searching;
use crate::render::{self, ReportFormat};
use crate::reporting::Allowing;
use crate::{stdout, terminal, time_limit};

/// Run a command, and if it is a link that fails, say why and what fixes it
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

    /// Only print the diagnosis for this moment. nvar gives this option to the process that it starts for that
    #[arg(long, hide = true)]
    diagnose: Option<Moment>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Moment {
    BeforeLink,
    AfterFailure,
}

/// The largest links take seconds to diagnose.
const LONGEST_DIAGNOSIS: Duration = Duration::from_secs(60);
/// The diagnosis ends with this status once it has printed a whole report, and with 0 if there is none.
const HAS_REPORT: u8 = 3;

pub(crate) fn run(arguments: &Arguments) -> ExitCode {
    let child = Child { program: &arguments.words[0], arguments: &arguments.words[1..] };
    let words: Vec<BString> = arguments.words.iter().map(|word| word.as_bytes().into()).collect();
    if let Some(moment) = arguments.diagnose {
        return print_diagnosis(&words, arguments, moment).unwrap_or_else(|error| {
            terminal::warning(format_args!("{error:#}"));
            ExitCode::SUCCESS
        });
    }
    if !Command::is_link(&words) || keep_statuses().is_err() {
        return child.replace_nvar();
    }
    if arguments.pre && diagnose_apart(Moment::BeforeLink) {
        terminal::note(format_args!("the command was not run, since it is certain to fail {NOT_RUN_MARK}"));
        return ExitCode::FAILURE;
    }
    match child.run() {
        Some(Ok(status)) => {
            if status.code().is_some_and(|code| code != 0) {
                diagnose_apart(Moment::AfterFailure);
            }
            end_as(status)
        }
        Some(Err(error)) => child.cannot_start(&error),
        // It may have failed for want of a process or a descriptor, which `exec` does not need.
        None => child.replace_nvar(),
    }
}

/// Runs nvar again with the same arguments, and tells whether that gave a report.
fn diagnose_apart(moment: Moment) -> bool {
    let mut words = Vec::from_iter(std::env::args_os().skip(1));
    let option = moment.to_possible_value().map(|name| format!("--diagnose={}", name.get_name()).into());
    words.splice(1..1, option);
    let printed = std::env::current_exe()
        .and_then(|nvar| time_limit::run(std::process::Command::new(nvar).args(words), LONGEST_DIAGNOSIS));
    let problem = match printed {
        Ok(printed) => match printed.status.and_then(|status| status.code()) {
            Some(status) if status == 0 || status == i32::from(HAS_REPORT) => {
                terminal::write(&String::from_utf8_lossy(&[printed.stderr, printed.stdout].concat()));
                return status != 0;
            }
            _ => "crashed".to_owned(),
        },
        Err(error) if error.kind() == ErrorKind::TimedOut => "took too long".to_owned(),
        Err(error) => format!("could not start: {error}"),
    };
    terminal::note(format_args!("the diagnosis of this link {problem}"));
    false
}

fn print_diagnosis(words: &[BString], arguments: &Arguments, moment: Moment) -> Result<ExitCode> {
    forgo_core_file();
    let mut report = check_in_place(arguments.searching.checker()?, words, Path::new("."));
    arguments.allowing.apply(&mut report);
    let is_wanted = match moment {
        Moment::BeforeLink => report.is_certain_failure() && !reads_stream(words),
        Moment::AfterFailure => report.verdict() == Verdict::Fail,
    };
    if !is_wanted {
        return Ok(ExitCode::SUCCESS);
    }
    // The first process knows whether its terminal shows colours.
    stdout::bytes([render::report(&report, arguments.format, "")?.as_bytes()])?;
    Ok(HAS_REPORT.into())
}

/// Whether an argument other than the output names a pipe or a device, which only the command itself may read.
fn reads_stream(words: &[BString]) -> bool {
    let is_stream = |name: &[u8]| as_path(name).metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
    let mut inputs = words.array_windows().filter(|[before, _]| before != "-o");
    inputs.any(|[_, word]| word.split(|byte| b"=,@".contains(byte)).any(is_stream))
}

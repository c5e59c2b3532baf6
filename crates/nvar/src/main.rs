//! The `nvar` program: arguments, files and text. Formats and rules are in the other crates.

mod arguments;
mod baseline;
mod child;
mod commands;
mod disk;
mod filtering;
mod manual;
mod mapping;
mod options;
mod render;
mod repackaging;
mod reporting;
mod staged_file;
mod staged_folder;
mod terminal;

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};

use crate::commands::{
    ar, audit, check, diff, explain, extract, graph, libs, list, objcopy, pack, prune, ranlib, repack, run, size,
    symbols, unpack, why_undefined,
};

/// Packages and inspects the GPU code in ELF files, predicts links and loads, and explains undefined symbols.
#[derive(Parser)]
#[command(name = "nvar", bin_name = "nvar", version, defer = true)]
#[command(after_help = "Exit status: 0 fine, 1 an error was found, 2 bad usage or unreadable input.")]
enum Command {
    Extract(extract::Arguments),
    Objcopy(objcopy::Arguments),
    /// Create, change and read archives, as GNU ar does
    #[command(override_help = ar::HELP)]
    Ar,
    Ranlib(ranlib::Arguments),
    WhyUndefined(why_undefined::Arguments),
    Check(check::Arguments),
    Run(run::Arguments),
    Explain(explain::Arguments),
    Audit(audit::Arguments),
    Libs(libs::Arguments),
    List(list::Arguments),
    Symbols(symbols::Arguments),
    Size(size::Arguments),
    Diff(diff::Arguments),
    Graph(graph::Arguments),
    Unpack(unpack::Arguments),
    Pack(pack::Arguments),
    Prune(prune::Arguments),
    Repack(repack::Arguments),
}

fn main() -> ExitCode {
    match run() {
        Ok(status) => status,
        Err(error) if is_closed_stdout(&error) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::error(format_args!("{error:#}"));
            ExitCode::from(2)
        }
    }
}

/// As after `nvar ar t lib.a | head`. An error about a named output has that name as its context.
fn is_closed_stdout(error: &anyhow::Error) -> bool {
    error.source().is_none()
        && error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn run() -> Result<ExitCode> {
    let mut words = std::env::args_os();
    let tool = words.next().and_then(|program| tool_named_by(Path::new(&program)));
    let mut words: Vec<_> = tool.map(OsString::from).into_iter().chain(words).collect();
    // What follows `check --` or `run --` is another tool's line, to which `@FILE` means what that tool makes of it.
    let checked = words
        .iter()
        .position(|word| word == "--")
        .filter(|_| words[0] == "check" || words[0] == "run")
        .map(|start| words.split_off(start));
    let mut words = arguments::expand_response_files(words)?;
    words.extend(checked.into_iter().flatten());
    // ar's key letters are no syntax for clap.
    if let Some((_, words)) = words.split_first().filter(|(command, _)| *command == "ar") {
        return ar::run(words).map(|()| ExitCode::SUCCESS);
    }
    match parse(words) {
        Command::Extract(arguments) => extract::run(&arguments)?,
        Command::Objcopy(arguments) => objcopy::run(&arguments)?,
        Command::Ar => ar::run(&[])?,
        Command::Ranlib(arguments) => ranlib::run(&arguments)?,
        Command::WhyUndefined(arguments) => return why_undefined::run(&arguments),
        Command::Check(arguments) => return check::run(&arguments),
        Command::Run(arguments) => return Ok(run::run(&arguments)),
        Command::Audit(arguments) => return audit::run(&arguments),
        Command::Explain(arguments) => return explain::run(&arguments),
        Command::Libs(arguments) => return libs::run(&arguments),
        Command::List(arguments) => list::run(&arguments)?,
        Command::Symbols(arguments) => symbols::run(&arguments)?,
        Command::Size(arguments) => size::run(&arguments)?,
        Command::Diff(arguments) => return diff::run(&arguments),
        Command::Graph(arguments) => graph::run(&arguments)?,
        Command::Unpack(arguments) => unpack::run(&arguments)?,
        Command::Pack(arguments) => pack::run(&arguments)?,
        Command::Prune(arguments) => return prune::run(&arguments),
        Command::Repack(arguments) => repack::run(&arguments)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Setting up the options of all commands would take as long as a small job does. Only the list of commands needs them.
fn parse(words: Vec<OsString>) -> Command {
    let mut parser = Command::command();
    if words.first().is_none_or(|name| parser.find_subcommand(name).is_none()) {
        parser.build();
    }
    let matches = parser.get_matches_from(std::iter::once("nvar".into()).chain(words));
    Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// A link named `nvar-ar`, or just `ar`, stands for `nvar ar`.
fn tool_named_by(program: &Path) -> Option<&'static str> {
    let last_part = program.file_name()?.to_str()?.rsplit('-').next()?;
    ["ar", "objcopy", "ranlib"].into_iter().find(|&tool| tool == last_part)
}

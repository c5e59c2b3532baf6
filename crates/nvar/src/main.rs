//! The `nvar` program: arguments, files and text. Formats and rules are in the other crates.

mod child;
mod commands;
mod disk;
mod filtering;
mod manual;
mod mapping;
mod options;
mod output;
mod render;
mod repackaging;
mod reporting;
mod response_files;
mod stdout;
mod terminal;
mod time_limit;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use rustix::process::{Resource, getrlimit};

use crate::commands::{
    ar, audit, check, completions, diff, explain, extract, graph, install_data, libs, list, objcopy, pack, prune,
    ranlib, repack, run, size, symbols, unpack, why_undefined,
};

const CLOSING_HELP: &str = "Example:
  nvar check -- nvcc -dlink -arch=sm_80 fit.cu.o -lTrack_nv -o dlink.o

Exit status:
  0 fine, 1 an error was found, 2 bad usage or unreadable input.

Environment:
  NO_COLOR turns colour off, and CLICOLOR_FORCE on. RAYON_NUM_THREADS limits the threads.";

/// Packages and inspects the GPU code in ELF files, predicts links and loads, and explains undefined symbols.
#[derive(Parser)]
#[command(name = "nvar", bin_name = "nvar", version, defer = true)]
#[command(after_help = CLOSING_HELP)]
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
    Completions(completions::Arguments),
    InstallData(install_data::Arguments),
}

fn main() -> ExitCode {
    getrlimit(Resource::As).current.into_iter().for_each(nvar_input::fit_threads_to);
    match run() {
        Ok(status) => status,
        Err(error) => {
            terminal::error(format_args!("{error:#}"));
            ExitCode::from(2)
        }
    }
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
    let mut words = response_files::expand(words)?;
    words.extend(checked.into_iter().flatten());
    // ar's key letters are no syntax for clap.
    if let Some((_, words)) = words.split_first().filter(|(command, _)| *command == "ar") {
        return ar::run(words).map(|()| ExitCode::SUCCESS);
    }
    let command = match parse(words) {
        Ok(command) => command,
        Err(help) if !help.use_stderr() => return stdout::finish(help.print()).map(|()| ExitCode::SUCCESS),
        Err(error) => error.exit(),
    };
    match command {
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
        Command::Completions(arguments) => completions::run(&arguments, Command::command())?,
        Command::InstallData(arguments) => install_data::run(&arguments, Command::command())?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Setting up the options of all commands would take as long as a small job does. Only the list of commands needs them.
fn parse(words: Vec<OsString>) -> Result<Command, clap::Error> {
    let mut parser = Command::command();
    if words.first().is_none_or(|name| parser.find_subcommand(name).is_none()) {
        parser.build();
    }
    Command::from_arg_matches(&parser.try_get_matches_from(std::iter::once("nvar".into()).chain(words))?)
}

/// A link named `nvar-ar`, or just `ar`, stands for `nvar ar`.
fn tool_named_by(program: &Path) -> Option<&'static str> {
    let last_part = program.file_name()?.to_str()?.rsplit('-').next()?;
    ["ar", "objcopy", "ranlib"].into_iter().find(|&tool| tool == last_part)
}

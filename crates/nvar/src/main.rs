//! The `nvar` program. This crate parses the command line, does the real I/O and renders the results. File formats and
//! link rules are in the other crates.

mod child;
mod commands;
mod disk;
mod inputs;
mod manual;
mod mapping;
mod memory;
mod options;
mod output;
mod progress;
mod relay;
mod render;
mod repackaging;
mod reporting;
mod sparse;
mod terminal;
mod text_input;
mod time_limit;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser};
use nvar_input::{Dialect, ResponseFiles, as_path};

use crate::commands::{
    ar, audit, check, completions, diff, explain, extract, graph, install_data, libs, list, objcopy, pack, prune,
    ranlib, repack, run, size, symbols, unpack, why_undefined,
};
use crate::terminal::stdout;

/// The limit after response files are expanded. An archive may have far more members than a link has arguments.
const MAX_ARGS: usize = 2_000_000;

const AFTER_HELP: &str = "Example:
  nvar check -- nvcc -dlink -arch=sm_80 fit.cu.o -lTrack_nv -o dlink.o

Exit status:
  0 success, 1 an error was found, 2 bad usage or unreadable input.

Environment:
  NO_COLOR disables colour, and CLICOLOR_FORCE forces it. RAYON_NUM_THREADS limits the number of threads.";

/// Packages and inspects the GPU code in ELF files, predicts links and loads, and explains undefined symbols.
#[derive(Parser)]
#[command(name = "nvar", bin_name = "nvar", version, defer = true)]
#[command(after_help = AFTER_HELP)]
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
    memory::fit_to_address_limit();
    match run() {
        Ok(status) => status,
        Err(error) => {
            terminal::error(format_args!("{error:#}"));
            ExitCode::from(2)
        }
    }
}

fn run() -> Result<ExitCode> {
    let mut args = std::env::args_os();
    let tool = args.next().and_then(|program| tool_named_by(Path::new(&program)));
    let mut args: Vec<_> = tool.map(OsString::from).into_iter().chain(args).collect();
    // The arguments after `check --` or `run --` are another tool's command line. That tool has its own rules for
    // `@FILE`, so they are not expanded here.
    let mut foreign = Vec::new();
    if let Some(start) = args.iter().position(|arg| arg == "--")
        && (args[0] == "check" || args[0] == "run")
    {
        foreign = args.split_off(start);
    }
    let mut args = expand_response_files(args)?;
    args.extend(foreign);
    // clap cannot parse ar's key letters.
    if let Some((_, args)) = args.split_first().filter(|(command, _)| *command == "ar") {
        return ar::run(args).map(|()| ExitCode::SUCCESS);
    }
    let command = match parse(args) {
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
        Command::List(arguments) => return list::run(&arguments),
        Command::Symbols(arguments) => return symbols::run(&arguments),
        Command::Size(arguments) => return size::run(&arguments),
        Command::Diff(arguments) => return diff::run(&arguments),
        Command::Graph(arguments) => graph::run(&arguments)?,
        Command::Unpack(arguments) => unpack::run(&arguments)?,
        Command::Pack(arguments) => pack::run(&arguments)?,
        Command::Prune(arguments) => return prune::run(&arguments),
        Command::Repack(arguments) => return repack::run(&arguments),
        Command::Completions(arguments) => completions::run(&arguments, Command::command())?,
        Command::InstallData(arguments) => install_data::run(&arguments, Command::command())?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Parses the command line. Building the options of every command takes as long as a small job, so that is done only
/// when the list of commands may be printed.
fn parse(args: Vec<OsString>) -> Result<Command, clap::Error> {
    let mut parser = Command::command();
    if args.first().is_none_or(|name| parser.find_subcommand(name).is_none()) {
        parser.build();
    }
    Command::from_arg_matches(&parser.try_get_matches_from(std::iter::once("nvar".into()).chain(args))?)
}

/// Returns the command that the program's name implies: a symbolic link named `nvar-ar` or `ar` acts as `nvar ar`.
fn tool_named_by(program: &Path) -> Option<&'static str> {
    let last_part = program.file_name()?.to_str()?.rsplit('-').next()?;
    ["ar", "objcopy", "ranlib"].into_iter().find(|&tool| tool == last_part)
}

/// Expands the `@FILE` arguments of nvar's own command line, as the GNU tools do.
fn expand_response_files(mut pending: Vec<OsString>) -> Result<Vec<OsString>> {
    pending.reverse();
    let (mut expanded, mut files) = (Vec::new(), ResponseFiles::with_max_args(MAX_ARGS));
    while let Some(arg) = pending.pop() {
        // If there is no such file, the argument is an ordinary one, such as a member whose name starts with `@`.
        let Some(path) = arg.as_bytes().strip_prefix(b"@").map(as_path).filter(|path| path.exists()) else {
            expanded.push(arg);
            continue;
        };
        let inner =
            files.read(Dialect::Gnu, || read_response_file(path)).with_context(|| path.display().to_string())?;
        pending.extend(inner.into_iter().rev().map(|arg| OsString::from_vec(arg.into())));
    }
    Ok(expanded)
}

/// Reads a response file. It is not mapped, since it may be a pipe.
fn read_response_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    File::open(path)?.take(ResponseFiles::MAX_BYTES as u64 + 1).read_to_end(&mut text)?;
    if text.contains(&0) {
        return Err(io::Error::other("not a response file: it holds NUL bytes, as binary files and UTF-16 text do"));
    }
    Ok(text.strip_prefix("\u{feff}".as_bytes()).map(<[u8]>::to_vec).unwrap_or(text))
}

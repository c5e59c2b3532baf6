//! `nvar why-undefined`: resolve, search, diagnose, render.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use nvar_check::{Sides, resolve};
use nvar_input::SymbolFilter;

use crate::options::{Loading, Searching};
use crate::reporting::Reporting;

/// Explain what a library, program, object or set of archives leaves unresolved
///
/// Programs and shared libraries are each checked alone, as by `ldd -r`. With an object or an
/// archive among them, all the files are checked as one link.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar why-undefined lib/pluginTrack.so --search /opt/release")]
pub(crate) struct Arguments {
    /// Libraries, programs, objects and archives
    #[arg(value_name = "FILE", required = true)]
    inputs: Vec<PathBuf>,
    /// Report only this symbol, mangled or not
    #[arg(long = "symbol", value_name = "NAME")]
    symbols: Vec<String>,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    searching: Searching,
    /// Report only host symbols, or only device symbols
    #[arg(long, value_name = "SIDE")]
    only: Option<Side>,
    #[command(flatten)]
    reporting: Reporting,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Side {
    Host,
    Device,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let checker = arguments.searching.checker()?;
    let sides = Sides { host: arguments.only != Some(Side::Device), device: arguments.only != Some(Side::Host) };
    let mut outcomes = resolve(
        checker.system,
        &arguments.inputs,
        &arguments.loading.plugins.0,
        &arguments.loading.loader_env()?,
        sides,
    )?;
    let filter = SymbolFilter::new(&arguments.symbols);
    for outcome in &mut outcomes {
        outcome.host.retain(|need| filter.admits(&need.symbol));
        outcome.device.retain(|need| filter.admits(&need.symbol));
    }
    let report = checker.explain(&outcomes, &arguments.inputs, &filter);

    let all_clear = if filter.is_empty() { "nothing is unresolved" } else { "no unresolved symbol has that name" };
    arguments.reporting.finish(report, all_clear)
}

//! `nvar why-undefined`: finds the undefined symbols of some files, searches for their definitions, and reports the
//! causes.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use nvar_check::{Sides, resolve};
use nvar_input::SymbolFilter;

use crate::options::{Loading, Searching};
use crate::reporting::Reporting;

/// Explain the undefined symbols of a library, a program, an object or a set of archives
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

/// The code whose symbols `--only` selects.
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
        outcome.host.retain(|undef| filter.admits(&undef.symbol));
        outcome.device.retain(|undef| filter.admits(&undef.symbol));
    }
    let report = checker.explain(&outcomes, &arguments.inputs, &filter);

    let success_message = if filter.is_empty() { "no undefined symbols" } else { "no undefined symbol has that name" };
    arguments.reporting.finish(report, success_message)
}

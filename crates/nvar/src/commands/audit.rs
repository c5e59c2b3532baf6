//! `nvar audit`: checks every library, plugin and program of an installed release.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use nvar_check::audit::{Progress, audit};
use nvar_formats::GpuTarget;

use crate::options::{Searching, gpu};
use crate::reporting::Reporting;

/// Check the loads, device archives, plugins and GPUs of a whole installed release
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar audit $CMSSW_BASE $CMSSW_RELEASE_BASE --gpu sm_80,sm_90")]
pub(crate) struct Arguments {
    /// The release's directories; a file in an earlier one hides the same file in a later one
    #[arg(value_name = "DIR", required = true)]
    areas: Vec<PathBuf>,
    /// Report each binary that lacks code for one of these GPUs, such as sm_90,gfx90a
    #[arg(long = "gpu", value_name = "LIST", value_delimiter = ',', value_parser = gpu)]
    gpus: Vec<GpuTarget>,
    #[command(flatten)]
    searching: Searching,
    #[command(flatten)]
    reporting: Reporting,
}

/// A progress bar, which is drawn only if standard error is a terminal.
struct Bar(ProgressBar);

impl Progress for Bar {
    fn start(&self, phase: &'static str, count: usize) {
        self.0.set_position(0);
        self.0.set_length(count as u64);
        self.0.set_message(phase);
    }

    fn advance(&self) {
        self.0.inc(1);
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let checker = arguments.searching.checker()?;
    let bar = Bar(ProgressBar::new(0).with_style(ProgressStyle::with_template("{msg:16} {wide_bar} {pos}/{len}")?));
    let report = audit(checker, &arguments.areas, &arguments.gpus, &bar);
    bar.0.finish_and_clear();
    arguments.reporting.finish(report?, "no errors found in this release")
}

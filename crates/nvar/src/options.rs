//! Options that several commands have.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use nvar_diagnose::{Report, Verdict};
use nvar_link::{AtPlace, Place, SearchPath};

use crate::render::{self, Format};

#[derive(clap::Args)]
pub(crate) struct Searching {
    /// Look for definitions in this folder too, and in all below it
    #[arg(long = "search", value_name = "DIR")]
    trees: Vec<PathBuf>,
}

impl Searching {
    /// A mistyped folder is an error even when nothing has to be looked for.
    pub(crate) fn check(&self) -> Result<()> {
        Ok(self.trees.iter().try_for_each(|tree| std::fs::read_dir(tree).map(drop).at(&Place::file(tree)))?)
    }

    pub(crate) fn path(&self, inputs: &[PathBuf], variable: impl Fn(&str) -> Option<OsString>) -> SearchPath {
        SearchPath::new(inputs, &self.trees, variable)
    }
}

#[derive(clap::Args)]
pub(crate) struct Reporting {
    #[arg(long, default_value = "human")]
    format: Format,
    /// Exit with status 1 on warnings too
    #[arg(long)]
    strict: bool,
}

impl Reporting {
    /// `all_clear` is what a person is told of a report that passes.
    pub(crate) fn finish(&self, report: &Report, all_clear: &str) -> Result<ExitCode> {
        render::print(report, self.format, all_clear)?;
        let fails = report.verdict() == Verdict::Fail || self.strict && !report.findings.is_empty();
        Ok(ExitCode::from(u8::from(fails)))
    }
}

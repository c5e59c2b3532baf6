//! A report as text, for people or for programs.

mod human;
mod json;

use std::io::{self, Write};

use anyhow::{Context, Result};
use nvar_diagnose::Report;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Human,
    Json,
}

/// `all_clear` is what a person is told of a report that passes.
pub(crate) fn print(report: &Report, format: Format, all_clear: &str) -> Result<()> {
    let text = match format {
        Format::Human => human::render(report, all_clear),
        Format::Json => json::render(report)?,
    };
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader that stops early must not change the exit status.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the report"),
    }
}

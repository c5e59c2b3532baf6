//! A report as text, for people or for programs.

mod human;
mod json;

use std::io::{self, Write};

use anyhow::{Context, Result};
use bstr::BString;
use nvar_diagnose::{Report, shell_line};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Human,
    Json,
}

/// `all_clear` is what a person is told of a report that passes.
pub(crate) fn print(report: &Report, format: Format, all_clear: &str) -> Result<()> {
    write(&match format {
        Format::Human => human::render(report, all_clear),
        Format::Json => json::render(report, None)?,
    })
}

/// For a shell to read: the flags alone are on standard output, byte for byte, and any findings on standard error.
pub(crate) fn print_flags(flags: Option<&[BString]>, report: &Report, format: Format) -> Result<()> {
    if let Format::Json = format {
        return write(&json::render(report, flags)?);
    }
    if !report.findings.is_empty() {
        let _ = anstream::stderr().write_all(human::render(report, "these flags complete the link").as_bytes());
    }
    let Some(flags) = flags else { return Ok(()) };
    Ok(io::stdout().write_all(&[&shell_line(flags)[..], b"\n"].concat())?)
}

fn write(text: &str) -> Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader that stops early must not change the exit status.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the report"),
    }
}

//! A report as text, for people or for programs.

mod github;
mod human;
mod json;
mod location;
mod sarif;
pub(crate) mod symbol;
pub(crate) mod table;
mod words;

use anyhow::Result;
use bstr::BString;
use nvar_check::{Report, shell_line};

pub(crate) use self::words::{bytes, counted, texts};
use crate::{stdout, terminal};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Human,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum ReportFormat {
    Human,
    Json,
    /// SARIF 2.1.0
    Sarif,
    /// Annotations for GitHub Actions
    Github,
}

/// `all_clear` is what a person is told of a report that passes.
pub(crate) fn report(report: &Report, format: ReportFormat, all_clear: &str) -> Result<String> {
    Ok(match format {
        ReportFormat::Human => human::render(report, all_clear),
        ReportFormat::Json => json::render(report, None)?,
        ReportFormat::Sarif => sarif::render(report)?,
        ReportFormat::Github => github::render(report),
    })
}

/// For a shell to read: the flags alone are on standard output, byte for byte, and any findings on standard error.
pub(crate) fn print_flags(flags: Option<&[BString]>, found: &Report, format: ReportFormat) -> Result<()> {
    match format {
        ReportFormat::Json => return stdout::text(&json::render(found, flags)?),
        ReportFormat::Sarif => return stdout::text(&sarif::render(found)?),
        _ if found.findings.is_empty() => {}
        _ => terminal::write(&report(found, format, "these flags complete the link")?),
    }
    let Some(flags) = flags else { return Ok(()) };
    stdout::bytes([&shell_line(flags)[..], b"\n"])
}

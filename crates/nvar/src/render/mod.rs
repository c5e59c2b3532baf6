//! A report as text, for people or for programs.

mod github;
mod human;
mod json;
mod location;
mod sarif;
pub(crate) mod symbol;
pub(crate) mod table;

use std::io::{self, Write};

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use nvar_diagnose::{Report, shell_line};
use serde::Serialize;

use crate::terminal;

/// Of all JSON that nvar prints.
const SCHEMA: u32 = 1;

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
        ReportFormat::Json => return write(&json::render(found, flags)?),
        ReportFormat::Sarif => return write(&sarif::render(found)?),
        _ if found.findings.is_empty() => {}
        _ => terminal::write(&report(found, format, "these flags complete the link")?),
    }
    let Some(flags) = flags else { return Ok(()) };
    Ok(io::stdout().write_all(&[&shell_line(flags)[..], b"\n"].concat())?)
}

/// `body` goes beside the version of the schema.
pub(crate) fn print_json(body: &impl Serialize) -> Result<()> {
    #[derive(Serialize)]
    struct Versioned<T> {
        schema: u32,
        #[serde(flatten)]
        body: T,
    }
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let written = serde_json::to_writer_pretty(&mut stdout, &Versioned { schema: SCHEMA, body });
    finish(written.map_err(io::Error::from).and_then(|()| stdout.write_all(b"\n")).and_then(|()| stdout.flush()))
}

pub(crate) fn write(text: &str) -> Result<()> {
    write_parts([text].into_iter())
}

pub(crate) fn write_parts<'t>(mut parts: impl Iterator<Item = &'t str>) -> Result<()> {
    let mut styled = anstream::stdout();
    let mut write = |part: &[u8]| {
        // Taking out styles is slow, and a long table has them only in its first line.
        let last = part.rfind_byte(0x1b).map_or(0, |at| at + part[at..].lines().next().map_or(0, <[u8]>::len));
        styled.write_all(&part[..last]).and_then(|()| io::stdout().write_all(&part[last..]))
    };
    finish(parts.try_for_each(|part| write(part.as_bytes())).and_then(|()| io::stdout().flush()))
}

fn finish(written: io::Result<()>) -> Result<()> {
    match written {
        // A reader that stops early must not change the exit status.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the report"),
    }
}

pub(crate) fn texts(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

/// "1 image", "2 images".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn bytes(count: u64) -> String {
    let units = [("GiB", 1u64 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    let unit = units.into_iter().find(|&(_, size)| count >= size);
    unit.map_or_else(|| format!("{count} B"), |(name, size)| format!("{:.1} {name}", count as f64 / size as f64))
}

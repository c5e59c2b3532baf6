//! The end of a command with findings: leave out what is accepted, print, and give the status.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nvar_check::{Baseline, Code, Report, Verdict};

use crate::disk::Disk;
use crate::options::one_of;
use crate::output::StagedFile;
use crate::render::{self, ReportFormat, counted};
use crate::{stdout, terminal};

#[derive(clap::Args)]
pub(crate) struct Reporting {
    /// How to print the result
    #[arg(long, default_value = "human")]
    format: ReportFormat,
    /// Exit with status 1 on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    allowing: Allowing,
    /// Leave out the findings that this file lists
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// List today's findings in this file, and accept them
    #[arg(long, value_name = "FILE", conflicts_with = "baseline")]
    write_baseline: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Allowing {
    /// Leave out the findings with this code; several with commas
    #[arg(long = "allow", value_name = "CODE", value_delimiter = ',', hide_possible_values = true)]
    #[arg(value_parser = one_of(Code::ALL, Code::name))]
    codes: Vec<Code>,
}

impl Allowing {
    pub(crate) fn apply(&self, report: &mut Report) {
        report.accept(|finding| self.codes.contains(&finding.code));
    }
}

impl Reporting {
    /// `all_clear` is what a person is told of a report that passes.
    pub(crate) fn finish(&self, mut report: Report, all_clear: &str) -> Result<ExitCode> {
        self.allowing.apply(&mut report);
        if let Some(path) = &self.write_baseline {
            let baseline = Baseline::of(&report);
            let text = serde_json::to_string_pretty(&baseline)? + "\n";
            StagedFile::new(path, &text.as_bytes().into())?.commit()?;
            terminal::note(format_args!(
                "{} now accepts {}",
                path.display(),
                counted(report.findings.len(), "finding")
            ));
            baseline.apply(&mut report);
        }
        if let Some(path) = &self.baseline {
            Baseline::parse(&Disk::input(path)?).with_context(|| path.display().to_string())?.apply(&mut report);
        }
        stdout::text(&render::report(&report, self.format, all_clear)?)?;
        let fails = report.verdict() == Verdict::Fail || self.strict && !report.findings.is_empty();
        Ok(ExitCode::from(u8::from(fails)))
    }
}

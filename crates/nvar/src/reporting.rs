//! Finishes a command that has findings: removes the accepted ones, prints the report, and returns the exit status.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nvar_check::{Baseline, Code, Report, Verdict};

use crate::disk::Disk;
use crate::options::one_of;
use crate::output::StagedFile;
use crate::render::{ReportStyle, counted};
use crate::{stdout, terminal};

// The options of the commands that give a verdict.
#[derive(clap::Args)]
pub(crate) struct Reporting {
    #[command(flatten)]
    style: ReportStyle,
    /// Exit with status 1 on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    allowing: Allowing,
    /// Ignore the findings that this baseline file lists
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Write the current findings to this baseline file, and accept them
    #[arg(long, value_name = "FILE", conflicts_with = "baseline")]
    write_baseline: Option<PathBuf>,
}

// The option `--allow`, which `run` has without the others.
#[derive(clap::Args)]
pub(crate) struct Allowing {
    /// Ignore the findings with these codes, separated by commas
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
    /// `success_message` is the last line of a human report that passes.
    pub(crate) fn finish(&self, mut report: Report, success_message: &str) -> Result<ExitCode> {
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
        stdout::text(&self.style.render(&report, success_message)?)?;
        let fails = report.verdict() == Verdict::Fail || self.strict && !report.findings.is_empty();
        Ok(ExitCode::from(u8::from(fails)))
    }
}

//! All the findings on one question, and the verdict that they come to.

use std::path::PathBuf;

use nvar_gpu::Coverage;
use nvar_input::Flavour;
use nvar_link::Toolchain;

use crate::outcome::Stage;
use crate::{Code, Count, Facts, Finding, FixedCommand, HostInput};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Fail,
    Unknown,
}

/// Errors come first. A report can be made only together with what was checked, and passes only if something was.
pub struct Report {
    pub findings: Vec<Finding>,
    checked: Vec<(Count, usize)>,
    /// What was left out, and cannot change the verdict. Whatever can is a finding.
    pub skipped: Vec<Skipped>,
    /// The files that the question is about, for a finding that names none of its own.
    pub files: Vec<PathBuf>,
    /// What a device link was checked for.
    pub toolchain: Option<Toolchain>,
    /// The linker that a host link was checked for.
    pub linker: Option<Flavour>,
    /// What a device link that passes leaves for the host link to supply.
    pub host_inputs: Vec<HostInput>,
    /// A command that fixes every error.
    pub fix: Option<FixedCommand>,
    /// The GPUs that have code, if none was named.
    pub coverage: Option<Coverage>,
    /// An error may not come true: an optimiser has the last word, or the tool's version is a guess.
    pub(crate) has_caveat: bool,
    /// How many things of each kind were looked at, where there were many.
    pub counts: Vec<(Count, usize)>,
    /// The first lines of a log that only echo an earlier error, each with its number.
    pub follow_ons: Vec<(u64, String)>,
    /// The findings that were left out because they are allowed, or in a baseline.
    accepted: Vec<Finding>,
}

pub struct Skipped {
    pub reason: SkipReason,
    pub path: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    /// It holds sources, intermediate files, stubs or the data of a tool, and no products.
    Directory,
    OtherProcessor,
    /// It is an object, a static library or GPU code on its own, which no loader takes.
    NotLoaded,
    DanglingLink,
    /// It is named as a library, and is a linker script or a symbolic link stored as text.
    Text,
}

impl SkipReason {
    /// Its name in the JSON report, which is stable.
    pub fn key(self) -> &'static str {
        match self {
            Self::Directory => "directory-without-products",
            Self::OtherProcessor => "other-processor",
            Self::NotLoaded => "not-loaded",
            Self::DanglingLink => "dangling-link",
            Self::Text => "text",
        }
    }
}

impl Report {
    pub fn new(findings: impl IntoIterator<Item = Finding>, checked: Vec<(Count, usize)>) -> Self {
        let mut findings = Vec::from_iter(findings);
        if findings.is_empty() && checked.iter().all(|&(_, count)| count == 0) {
            let cause = "there was nothing that nvar could check".to_owned();
            findings
                .push(Finding::new(Code::NothingChecked, Stage::Load, cause, Vec::new()).about(Facts::new("nothing")));
        }
        debug_assert!(findings.iter().all(|finding| finding.has_named_subject() || !finding.facts.cause.is_empty()));
        findings.sort_by_key(|finding| finding.severity);
        Self {
            findings,
            checked,
            skipped: Vec::new(),
            files: Vec::new(),
            toolchain: None,
            linker: None,
            host_inputs: Vec::new(),
            fix: None,
            coverage: None,
            has_caveat: false,
            counts: Vec::new(),
            follow_ons: Vec::new(),
            accepted: Vec::new(),
        }
    }

    /// Joins the two halves of a whole link.
    pub(crate) fn followed_by(self, host: Self) -> Self {
        let findings = self.findings.into_iter().chain(host.findings);
        let of_device = self.checked.into_iter().filter(|&(kind, _)| kind == Count::DeviceLinks);
        Self {
            toolchain: self.toolchain,
            linker: host.linker,
            fix: host.fix,
            has_caveat: self.has_caveat,
            ..Self::new(findings, of_device.chain(host.checked).collect())
        }
    }

    /// Notes how many GPUs the kernels were matched with.
    pub fn with_gpus(mut self, count: usize) -> Self {
        self.checked.extend((count > 0 && self.checked().next().is_some()).then_some((Count::Gpus, count)));
        self
    }

    pub fn checked(&self) -> impl Iterator<Item = (Count, usize)> {
        self.checked.iter().copied().filter(|&(_, count)| count > 0)
    }

    /// The findings that stand for something which was not checked, accepted or not.
    pub fn unchecked(&self) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .chain(&self.accepted)
            .filter(|finding| finding.hides_verdict || finding.code == Code::UnreadableFile)
    }

    /// Leaves out the findings that the user has accepted. What nvar could not see stays unseen.
    pub fn accept(&mut self, is_accepted: impl FnMut(&mut Finding) -> bool) {
        self.accepted.extend(self.findings.extract_if(.., is_accepted));
    }

    pub fn has_accepted(&self) -> bool {
        !self.accepted.is_empty()
    }

    pub fn all_counts(&self) -> impl Iterator<Item = (Count, usize)> {
        self.counts.iter().copied().chain(self.has_accepted().then_some((Count::AcceptedFindings, self.accepted.len())))
    }

    /// Whether a build may be stopped for it. A tool refuses a bad command at once, and knows best which are bad.
    pub fn is_certain_failure(&self) -> bool {
        let is_certain = |finding: &Finding| finding.is_error() && finding.code != Code::RejectedCommand;
        self.findings.iter().any(is_certain) && !self.has_caveat && !self.has_blind_spot()
    }

    pub fn verdict(&self) -> Verdict {
        if self.findings.iter().any(Finding::is_error) {
            Verdict::Fail
        } else if self.has_blind_spot() || self.checked().next().is_none() {
            Verdict::Unknown
        } else {
            Verdict::Pass
        }
    }

    fn has_blind_spot(&self) -> bool {
        self.unchecked().any(|finding| finding.hides_verdict)
    }
}

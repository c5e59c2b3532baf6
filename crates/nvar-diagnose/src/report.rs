//! All the findings on one question, and the verdict that they come to.

use nvar_link::{Coverage, Flavour, Toolchain};

use crate::{Finding, HostInput, Mend};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Fail,
    Unknown,
}

/// Errors come first.
#[derive(Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// What a device link was checked for.
    pub toolchain: Option<Toolchain>,
    /// The linker that a host link was checked for.
    pub linker: Option<Flavour>,
    /// What a device link that passes leaves for the host link to supply.
    pub host_inputs: Vec<HostInput>,
    /// A command that mends every error.
    pub mend: Option<Mend>,
    /// The GPUs that have code, if none was named.
    pub coverage: Option<Coverage>,
    /// An error may not come true: an optimiser has the last word, or the tool's version is a guess.
    pub(crate) has_caveat: bool,
    /// How many things of each kind were looked at, where there were many.
    pub counts: Vec<(&'static str, usize)>,
    /// The first lines of a log that only echo an earlier error, each with its number.
    pub follow_ons: Vec<(u64, String)>,
    /// How many findings were left out because they are allowed, or in a baseline.
    pub accepted: usize,
}

impl Report {
    pub fn new(findings: impl IntoIterator<Item = Finding>) -> Self {
        let mut findings = Vec::from_iter(findings);
        findings.sort_by_key(|finding| finding.severity);
        Self { findings, ..Self::default() }
    }

    /// Joins the two halves of a whole link.
    pub(crate) fn followed_by(self, host: Self) -> Self {
        let findings = self.findings.into_iter().chain(host.findings);
        Self {
            toolchain: self.toolchain,
            linker: host.linker,
            mend: host.mend,
            has_caveat: self.has_caveat,
            ..Self::new(findings)
        }
    }

    pub fn all_counts(&self) -> impl Iterator<Item = (&'static str, usize)> {
        self.counts.iter().copied().chain((self.accepted > 0).then_some(("accepted finding", self.accepted)))
    }

    /// Whether a build may be stopped for it.
    pub fn is_certain_failure(&self) -> bool {
        self.verdict() == Verdict::Fail
            && !self.has_caveat
            && !self.findings.iter().any(|finding| finding.code.is_blind_spot())
    }

    pub fn verdict(&self) -> Verdict {
        if self.findings.iter().any(Finding::is_error) {
            Verdict::Fail
        } else if self.findings.iter().any(|finding| finding.code.is_blind_spot()) {
            Verdict::Unknown
        } else {
            Verdict::Pass
        }
    }
}

//! A report: all the findings of one check, what was checked, and the verdict.

use std::collections::BTreeSet;
use std::path::PathBuf;

use hashbrown::HashMap;
use nvar_formats::IndexSet;
use nvar_formats::cuda::CudaVersion;
use nvar_gpu::Coverage;
use nvar_gpu::compat::Summaries;
use nvar_input::{Flavour, Package, reached};
use nvar_link::Toolchain;

use crate::outcome::Stage;
use crate::{Code, Facts, Finding, FixAction, FixedCommand, HostInput};

/// The result of a check. It is `Unknown` if no error was found, but nvar skipped something that could hide one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Fail,
    Unknown,
}

/// The findings of one check, with errors first. A report always records what was checked, and can only pass if
/// something was.
pub struct Report {
    pub findings: Vec<Finding>,
    checked: Vec<(Count, usize)>,
    /// The files that were skipped and cannot change the verdict. A file that could change it gets a finding instead.
    pub skipped: Vec<Skipped>,
    /// The files that were checked. They locate a finding that names no file of its own.
    pub files: Vec<PathBuf>,
    /// The toolchain that a device link was checked for.
    pub toolchain: Option<Toolchain>,
    /// The linker that a host link was checked for.
    pub linker: Option<Flavour>,
    /// The host code that the host link must supply after this device link.
    pub host_inputs: Vec<HostInput>,
    /// A command that fixes every error, or that keeps the device code which a passing link loses.
    pub fix: Option<FixedCommand>,
    /// The GPUs that the kernels have code for, if the user named no GPU.
    pub coverage: Option<Coverage>,
    /// GPUs were named, but no binary of the load has GPU code to check against them.
    pub has_no_code_for_gpus: bool,
    /// The libraries of Python packages that an earlier import is assumed to have loaded.
    pub loaded_first: Vec<PathBuf>,
    /// What each GPU gets from each package, if the report is about a release.
    pub packages: Option<Vec<PackageSupport>>,
    /// The driver that `packages` are judged by.
    pub driver: Option<CudaVersion>,
    /// A predicted error may not happen, because an optimiser may remove its cause or the tool's version is a guess.
    pub(crate) has_caveat: bool,
    /// A failed link has code for clang to link, which a corrected command could lose.
    pub(crate) has_offload_code: bool,
    /// The totals of an audit, a build tree or a log.
    pub counts: Vec<(Count, usize)>,
    /// The first few log lines that only result from an earlier error, with their line numbers.
    pub follow_ons: Vec<(u64, String)>,
    /// What follows from each rebuild, if the report is about a whole release.
    pub(crate) rebuilds: Option<Rebuilds>,
    /// The findings that were left out because they are allowed, or in a baseline.
    accepted: Vec<Finding>,
}

/// What each GPU gets from one package.
pub struct PackageSupport {
    pub package: Package,
    /// The number of files with kernels.
    pub files: usize,
    pub gpus: Summaries,
}

/// Something that has to be built again.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rebuild {
    /// A package of SCRAM, as `Subsystem/Package`.
    Package(String),
    /// A binary that belongs to no known package.
    Binary(PathBuf),
}

/// For a binary, the packages that build it. For a package, what becomes stale when it is built.
#[derive(Default)]
pub(crate) struct Rebuilds(HashMap<Rebuild, IndexSet<Rebuild>>);

impl Rebuilds {
    pub(crate) fn add(&mut self, cause: Rebuild, consequences: impl IntoIterator<Item = Rebuild>) {
        self.0.entry(cause).or_default().extend(consequences);
    }
}

/// A file or directory that was not checked, and that cannot change the verdict.
pub struct Skipped {
    pub reason: SkipReason,
    pub path: PathBuf,
}

/// Why it is harmless to skip a file or directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    /// The directory holds sources, intermediate files, stubs or a tool's data, and no installed binaries.
    Directory,
    OtherProcessor,
    /// The file is an object, a static library or bare GPU code, which the dynamic loader does not load.
    NotLoaded,
    DanglingLink,
    /// The file is named like a library, but is a linker script or a symbolic link stored as text.
    Text,
    /// The file is that of a configuration of Ninja Multi-Config for which nothing has been compiled.
    Configuration,
    /// The file is a binary of a later SCRAM area that an earlier area has deleted.
    Deleted,
}

impl SkipReason {
    /// Returns the reason's stable name in the JSON report.
    pub fn key(self) -> &'static str {
        match self {
            Self::Directory => "directory-without-products",
            Self::OtherProcessor => "other-processor",
            Self::NotLoaded => "not-loaded",
            Self::DanglingLink => "dangling-link",
            Self::Text => "text",
            Self::Configuration => "configuration-without-objects",
            Self::Deleted => "deleted",
        }
    }
}

impl Report {
    pub fn new(findings: impl IntoIterator<Item = Finding>, checked: Vec<(Count, usize)>) -> Self {
        let mut findings = Vec::from_iter(findings);
        if findings.is_empty() && checked.iter().all(|&(_, count)| count == 0) {
            let cause = "nvar found nothing that it can check".to_owned();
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
            has_no_code_for_gpus: false,
            loaded_first: Vec::new(),
            packages: None,
            driver: None,
            has_caveat: false,
            has_offload_code: false,
            counts: Vec::new(),
            follow_ons: Vec::new(),
            rebuilds: None,
            accepted: Vec::new(),
        }
    }

    /// Joins the reports of a command that does both a device link and a host link.
    pub(crate) fn followed_by(self, host: Self) -> Self {
        let fails = self.verdict() == Verdict::Fail;
        let findings = self.findings.into_iter().chain(host.findings);
        let of_device = self.checked.into_iter().filter(|&(kind, _)| kind == Count::DeviceLinks);
        Self {
            toolchain: self.toolchain,
            linker: host.linker,
            fix: if fails { self.fix } else { host.fix },
            has_offload_code: self.has_offload_code || host.has_offload_code,
            has_caveat: self.has_caveat,
            ..Self::new(findings, of_device.chain(host.checked).collect())
        }
    }

    /// Records how many GPUs the kernels were checked against.
    pub fn with_gpus(mut self, count: usize) -> Self {
        if count > 0 && self.checked().next().is_some() {
            self.checked.push((Count::Gpus, count));
        }
        self
    }

    pub fn checked(&self) -> impl Iterator<Item = (Count, usize)> {
        self.checked.iter().copied().filter(|&(_, count)| count > 0)
    }

    /// Returns the findings about things that were not checked, including accepted findings.
    pub fn unchecked(&self) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .chain(&self.accepted)
            .filter(|finding| finding.hides_verdict || finding.code == Code::UnreadableFile)
    }

    /// Removes the findings that the user has accepted. An unknown verdict stays unknown.
    pub fn accept(&mut self, is_accepted: impl FnMut(&mut Finding) -> bool) {
        self.accepted.extend(self.findings.extract_if(.., is_accepted));
    }

    /// Returns all that has to be built again for the findings that were not accepted, if the report is about a release.
    pub fn rebuild(&self) -> Option<BTreeSet<Rebuild>> {
        let next = |cause: &Rebuild| {
            self.rebuilds.iter().filter_map(|all| all.0.get(cause)).flatten().cloned().collect::<Vec<_>>()
        };
        let stale = self.findings.iter().flat_map(Finding::relinked).map(|file| Rebuild::Binary(file.to_owned()));
        let all = reached(stale, |cause| next(&cause)).into_iter();
        let rest = all.filter(|each| matches!(each, Rebuild::Package(_)) || next(each).is_empty());
        self.rebuilds.is_some().then(|| rest.collect())
    }

    /// Whether the corrected command fixes this finding.
    pub fn has_command_for(&self, finding: &Finding) -> bool {
        self.fix.is_some() && (finding.is_error() || finding.changes.iter().any(FixAction::keeps_device_code))
    }

    pub fn has_accepted(&self) -> bool {
        !self.accepted.is_empty()
    }

    pub fn all_counts(&self) -> impl Iterator<Item = (Count, usize)> {
        self.counts.iter().copied().chain(self.has_accepted().then_some((Count::AcceptedFindings, self.accepted.len())))
    }

    /// Returns whether `run --pre` may stop the build. A bad command line does not count, since the tool rejects it at
    /// once and knows its own options best.
    pub fn is_certain_failure(&self) -> bool {
        let is_certain = |finding: &Finding| finding.is_error() && finding.code != Code::RejectedCommand;
        self.findings.iter().any(is_certain) && !self.has_caveat && !self.is_inconclusive()
    }

    pub fn verdict(&self) -> Verdict {
        if self.findings.iter().any(Finding::is_error) {
            Verdict::Fail
        } else if self.is_inconclusive() || self.checked().next().is_none() {
            Verdict::Unknown
        } else {
            Verdict::Pass
        }
    }

    fn is_inconclusive(&self) -> bool {
        self.unchecked().any(|finding| finding.hides_verdict)
    }
}

/// A kind of thing that a report counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Count {
    SharedObjects,
    Programs,
    DeviceArchives,
    DeviceLinks,
    HostLinks,
    Archives,
    Loads,
    Files,
    Gpus,
    LogLines,
    UncheckedSteps,
    DistinctErrors,
    FurtherErrors,
    FollowOnLines,
    AcceptedFindings,
}

impl Count {
    /// Returns the stable key in the JSON report, and the singular noun for the human report.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::SharedObjects => ("shared_objects", "shared object"),
            Self::Programs => ("programs", "program"),
            Self::DeviceArchives => ("device_archives", "device archive"),
            Self::DeviceLinks => ("device_links", "device link"),
            Self::HostLinks => ("host_links", "host link"),
            Self::Archives => ("archives", "archive"),
            Self::Loads => ("loads", "load"),
            Self::Files => ("files", "file"),
            Self::Gpus => ("gpus", "GPU"),
            Self::LogLines => ("log_lines", "log line"),
            Self::UncheckedSteps => ("unchecked_steps", "unchecked step"),
            Self::DistinctErrors => ("distinct_errors", "distinct error"),
            Self::FurtherErrors => ("further_errors", "further error"),
            Self::FollowOnLines => ("follow_on_lines", "follow-on line"),
            Self::AcceptedFindings => ("accepted_findings", "accepted finding"),
        }
    }

    pub fn key(self) -> &'static str {
        self.names().0
    }

    pub fn noun(self) -> &'static str {
        self.names().1
    }
}

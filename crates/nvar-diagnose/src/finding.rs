//! Findings: one for each cause. Every output format renders these, so no two can disagree.

use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_formats::GpuTarget;
use nvar_link::{
    Affected, Coverage, DeviceNeed, Flavour, HostNeed, Place, Reference, Share, Source, Stage, Symbol, Toolchain,
};

use crate::{Change, Code, HostInput, Mend, Recipe, Severity, demangle};

#[derive(PartialEq, Eq, Hash)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub stage: Stage,
    pub cause: String,
    /// What this cause concerns.
    pub subjects: Vec<Subject>,
    /// The kernels that a fault of the launch concerns.
    pub affected: Vec<Affected>,
    pub notes: Vec<String>,
    /// Alternatives, the likeliest first.
    pub fixes: Vec<String>,
    /// What the fixes come to, for a build system to put in its own terms.
    pub changes: Vec<Change>,
    pub recipes: Vec<Recipe>,
    /// Where one report is about many links or loads.
    pub origin: Option<Origin>,
}

/// The step of a build, the binary of a release or the line of a log at which a finding shows.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub description: String,
    /// The build's name for what is made.
    pub target: Option<String>,
    /// The finding's relative paths start here.
    pub folder: Option<PathBuf>,
    /// What a person would open, and the line there.
    pub file: Option<PathBuf>,
    pub line: Option<u64>,
}

impl Origin {
    /// `work` is as in "the load of".
    pub fn of_file(work: &str, file: &Path) -> Self {
        Self { description: format!("{work} {}", file.display()), file: Some(file.to_owned()), ..Self::default() }
    }
}

impl Finding {
    pub fn new(code: Code, stage: Stage, cause: String, subjects: Vec<Subject>) -> Self {
        Self {
            code,
            severity: code.severity(),
            stage,
            cause,
            subjects,
            affected: Vec::new(),
            notes: Vec::new(),
            fixes: Vec::new(),
            changes: Vec::new(),
            recipes: Vec::new(),
            origin: None,
        }
    }

    /// For a device link's cause that concerns no symbol.
    pub(crate) fn for_targets(code: Code, cause: String, targets: &[GpuTarget]) -> Self {
        let subject = (!targets.is_empty()).then(|| Subject { targets: targets.to_vec(), ..Subject::default() });
        Self::new(code, Stage::DeviceLink, cause, Vec::from_iter(subject))
    }

    /// For a host link's.
    pub(crate) fn of_host_link(code: Code, cause: String) -> Self {
        Self::new(code, Stage::HostLink, cause, Vec::new())
    }

    pub(crate) fn of_launch(code: Code, cause: String) -> Self {
        Self::new(code, Stage::Launch, cause, Vec::new())
    }

    /// For trouble that a command stores up for a later stage.
    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub fn notes(mut self, notes: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(notes);
        self
    }

    pub fn note(self, note: impl Into<String>) -> Self {
        self.notes([note.into()])
    }

    /// Lists first, among the definitions, the one that the fix uses.
    pub(crate) fn leading_with(mut self, source: &Source) -> Self {
        for subject in &mut self.subjects {
            subject.defined_in.sort_by_key(|place| place.file != source.place.file);
        }
        self
    }

    pub(crate) fn changing(mut self, change: impl Into<Option<Change>>) -> Self {
        self.changes.extend(change.into());
        self
    }

    pub fn at(self, origin: Origin) -> Self {
        Self { origin: Some(origin), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fixes.push(fix.into());
        self
    }
}

/// One symbol, library or kernel.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Subject {
    /// A sentence that stands alone.
    pub message: String,
    pub symbol: Option<Symbol>,
    pub version: Option<BString>,
    pub library: Option<BString>,
    /// The source file that a module's symbol stands for.
    pub source_file: Option<String>,
    pub targets: Vec<GpuTarget>,
    pub referenced_by: Vec<Reference>,
    pub call_chain: Vec<Reference>,
    pub defined_in: Vec<Place>,
    /// The kernel that is over a limit, and who contributes how much.
    pub kernel: Option<Symbol>,
    pub shares: Vec<Share>,
}

impl Subject {
    pub fn of_device(need: &DeviceNeed) -> Self {
        Self {
            message: format!("{} is used on the device, and no input defines it", demangle(&need.symbol)),
            symbol: Some(need.symbol.clone()),
            targets: need.targets.clone(),
            referenced_by: need.referenced_by.clone(),
            call_chain: need.call_chain.clone(),
            ..Self::default()
        }
    }

    pub(crate) fn of_host(need: &HostNeed, source_file: Option<String>, defined_in: Vec<Place>) -> Self {
        let origin = source_file.iter().map(|file| format!(", of {file},")).collect::<String>();
        Self {
            message: format!("{}{origin} is used on the host, and no input defines it", demangle(&need.symbol)),
            symbol: Some(need.symbol.clone()),
            version: need.version.clone(),
            source_file,
            referenced_by: need.referenced_by.clone(),
            defined_in,
            ..Self::default()
        }
    }
}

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
    pub fn followed_by(self, host: Self) -> Self {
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

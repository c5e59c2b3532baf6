//! Findings: one for each cause. Every output format renders these, so no two can disagree.

use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_formats::GpuTarget;
use nvar_gpu::Affected;
use nvar_input::{Location, Reference, Symbol, UndefinedDeviceSymbol, UndefinedHostSymbol, demangle};
use nvar_link::Share;

use crate::outcome::Stage;
use crate::search::Source;
use crate::{BuildSnippet, Code, Facts, Fix, FixAction, Language, Severity};

#[derive(PartialEq, Eq, Hash)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub stage: Stage,
    pub cause: String,
    pub facts: Facts,
    /// It stands for something that nvar could not check, and that might have been an error.
    pub hides_verdict: bool,
    /// What this cause concerns.
    pub subjects: Vec<Subject>,
    /// The kernels that a fault of the launch concerns.
    pub affected: Vec<Affected>,
    pub notes: Vec<String>,
    /// Alternatives, the likeliest first.
    pub fixes: Vec<String>,
    /// What the fixes come to, for a build system to put in its own terms.
    pub changes: Vec<FixAction>,
    pub snippets: Vec<BuildSnippet>,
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
    pub directory: Option<PathBuf>,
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
            facts: Facts::default(),
            hides_verdict: code.is_blind_spot(),
            subjects,
            affected: Vec::new(),
            notes: Vec::new(),
            fixes: Vec::new(),
            changes: Vec::new(),
            snippets: Vec::new(),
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

    pub fn about(self, facts: impl Into<Facts>) -> Self {
        Self { facts: facts.into(), ..self }
    }

    /// For an unreadable file that is itself to be checked, unlike one that a search for a fix comes across.
    pub fn hiding_the_verdict(self) -> Self {
        Self { hides_verdict: true, ..self }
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
            subject.defined_in.sort_by_key(|location| location.file != source.location.file);
        }
        self
    }

    pub(crate) fn changing(mut self, change: impl Into<Option<FixAction>>) -> Self {
        self.changes.extend(change.into());
        self
    }

    pub fn at(self, origin: Origin) -> Self {
        Self { origin: Some(origin), ..self }
    }

    /// Without a symbol, a kernel or a library to go by, only its facts tell it from other findings.
    pub fn has_named_subject(&self) -> bool {
        self.subjects
            .iter()
            .any(|subject| subject.symbol.is_some() || subject.kernel.is_some() || subject.library.is_some())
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
    pub defined_in: Vec<Location>,
    /// The kernel that is over a limit, and who contributes how much.
    pub kernel: Option<Symbol>,
    pub shares: Vec<Share>,
}

impl Subject {
    pub fn of_device(need: &UndefinedDeviceSymbol) -> Self {
        Self {
            message: format!("{} is used on the device, and no input defines it", demangle(&need.symbol)),
            symbol: Some(need.symbol.clone()),
            targets: need.targets.clone(),
            referenced_by: need.referenced_by.clone(),
            call_chain: need.call_chain.clone(),
            ..Self::default()
        }
    }

    pub(crate) fn of_host(need: &UndefinedHostSymbol, source_file: Option<String>, defined_in: Vec<Location>) -> Self {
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

impl Finding {
    /// Whoever builds with CMake writes no link line. SCRAM's areas are set for links by hand too.
    pub fn all_fixes(&self) -> impl Iterator<Item = Fix<'_>> {
        let snippets =
            |language| self.snippets.iter().filter(move |snippet| snippet.language == language).map(Fix::BuildSnippet);
        snippets(Language::Cmake).chain(self.fixes.iter().map(|fix| Fix::Plain(fix))).chain(snippets(Language::Scram))
    }
}

//! Baselines: the findings that a code base has accepted, so that only new ones are reported.

mod version_1;

use std::collections::BTreeSet;
use std::path::Path;

use nvar_input::Symbol;
use serde::{Deserialize, Serialize};

use crate::code::Severity;
use crate::finding::{Finding, Subject};
use crate::outcome::Stage;
use crate::report::Report;
use crate::wording::{file_name, module_name};

const VERSION: u32 = 2;

/// The contents of a baseline file.
#[derive(Serialize, Deserialize)]
pub struct Baseline {
    nvar_baseline: u32,
    findings: BTreeSet<BaselineEntry>,
}

/// One accepted item. No field changes with the checkout's directory, a recompilation or the wording of a message.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct BaselineEntry {
    code: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    cause: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    subject: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    file: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    gpu: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    target: String,
    severity: String,
}

/// Why a file is not a baseline that this release can read.
#[derive(Debug, thiserror::Error)]
pub enum BaselineError {
    #[error("not a baseline of nvar")]
    Malformed(#[from] serde_json::Error),
    #[error("a baseline of version {0}, and this nvar reads 1 and {VERSION}")]
    Version(u32),
}

impl Baseline {
    /// Returns a baseline that accepts all the findings of `report`.
    pub fn of(report: &Report) -> Self {
        let all = |finding: &Finding| {
            let of_subjects = finding.subjects.iter().flat_map(|subject| of_subject(finding, subject));
            Vec::from_iter(of_subjects.chain(of_modules(finding)).chain(of_facts(finding)))
        };
        Self { nvar_baseline: VERSION, findings: report.findings.iter().flat_map(all).collect() }
    }

    /// Reads a baseline of any version.
    pub fn parse(bytes: &[u8]) -> Result<Self, BaselineError> {
        #[derive(Deserialize)]
        struct Header {
            nvar_baseline: u32,
        }

        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let version = serde_json::from_slice::<Header>(text)?.nvar_baseline;
        if !(1..=VERSION).contains(&version) {
            return Err(BaselineError::Version(version));
        }
        Ok(serde_json::from_slice(text)?)
    }

    /// Marks the accepted findings of `report`. A finding that has gained subjects stays, with only the new ones.
    pub fn apply(&self, report: &mut Report) {
        report.accept(|finding| {
            let accepts_apart_from_subjects = match self.nvar_baseline {
                1 => version_1::accepts_apart_from_subjects(self, finding),
                _ => of_modules(finding).iter().chain(&of_facts(finding)).all(|entry| self.accepts(entry)),
            };
            if !accepts_apart_from_subjects {
                return false;
            }
            let is_new = |subject: &Subject| !of_subject(finding, subject).iter().all(|entry| self.accepts(entry));
            let mut are_new = Vec::from_iter(finding.subjects.iter().map(is_new)).into_iter();
            finding.subjects.retain(|_| are_new.next() == Some(true));
            finding.subjects.is_empty()
        });
    }

    /// A warning that has become an error is new, and an error that has become a warning is not.
    fn accepts(&self, entry: &BaselineEntry) -> bool {
        self.findings.contains(entry)
            || self.findings.contains(&BaselineEntry { severity: Severity::Error.name().into(), ..entry.clone() })
    }
}

impl BaselineEntry {
    /// Returns the fields that all the entries of a finding have in common.
    fn of(finding: &Finding) -> Self {
        let target = finding.origin.as_ref().and_then(|origin| origin.target.clone()).unwrap_or_default();
        Self { code: finding.code.name().into(), target, severity: finding.severity.name().into(), ..Self::default() }
    }

    /// Returns a copy for each combination, so that a finding which shrinks stays accepted and one which grows does not.
    fn for_each(&self, subjects: Vec<String>, files: Vec<String>, gpus: Vec<String>) -> Vec<Self> {
        let or_blank =
            |all: Vec<String>| if all.is_empty() { [String::new()].into() } else { BTreeSet::from_iter(all) };
        let [subjects, files, gpus] = [subjects, files, gpus].map(or_blank);
        let mut entries = Vec::new();
        for subject in &subjects {
            for file in &files {
                let entry = |gpu: &String| Self {
                    subject: subject.clone(),
                    file: file.clone(),
                    gpu: gpu.clone(),
                    ..self.clone()
                };
                entries.extend(gpus.iter().map(entry));
            }
        }
        entries
    }
}

/// Returns one entry for each GPU and each file that refers to the subject, or that defines it if none does.
fn of_subject(finding: &Finding, subject: &Subject) -> Vec<BaselineEntry> {
    let name = subject.symbol.as_ref().or(subject.kernel.as_ref()).map(stable_name);
    let name = name.or(subject.library.as_ref().map(ToString::to_string));
    let files = if subject.referenced_by.is_empty() {
        subject.defined_in.iter().map(|location| stable_file_name(&location.file)).collect()
    } else {
        subject.referenced_by.iter().map(|user| stable_file_name(&user.location.file)).collect()
    };
    BaselineEntry::of(finding).for_each(
        Vec::from_iter(name),
        files,
        subject.targets.iter().map(ToString::to_string).collect(),
    )
}

/// Returns one entry for each module whose kernels the finding affects.
fn of_modules(finding: &Finding) -> Vec<BaselineEntry> {
    let entries = finding.affected.iter().map(|each| BaselineEntry {
        subject: each.module.iter().map(module_name).collect(),
        file: stable_file_name(&each.location.file),
        ..BaselineEntry::of(finding)
    });
    entries.collect()
}

/// Returns the entries for the finding's facts. One that names symbols or libraries has none, unless it is about a
/// launch.
fn of_facts(finding: &Finding) -> Vec<BaselineEntry> {
    let facts = &finding.facts;
    if finding.has_named_subject() && (finding.stage != Stage::Launch || facts.cause.is_empty()) {
        return Vec::new();
    }
    BaselineEntry { cause: facts.cause.into(), ..BaselineEntry::of(finding) }.for_each(
        facts.names.iter().map(|name| stable_name(&Symbol::new(name.as_bytes()))).collect(),
        facts.files.iter().map(|file| stable_file_name(file)).collect(),
        facts.gpus.iter().map(ToString::to_string).collect(),
    )
}

/// Returns a name that survives a rebuild. A module's id has a checksum of its path, and may have nvcc's process id.
fn stable_name(symbol: &Symbol) -> String {
    match symbol.as_module_symbol() {
        Some(own) => own.id().source_file([]).unwrap_or_else(|| "a module".to_owned()),
        None if symbol.is_of_hip_device_link() => "a module".to_owned(),
        None if symbol.as_bytes().starts_with(b"__nv_static_") => nvar_input::demangle(symbol),
        None => symbol.to_string(),
    }
}

/// Returns a file's name without its directory, and a library's without its version.
fn stable_file_name(path: &Path) -> String {
    let name = file_name(path);
    name.split_once(".so.").map(|(stem, _)| format!("{stem}.so")).unwrap_or(name)
}

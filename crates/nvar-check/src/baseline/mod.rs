//! The findings that a code base has accepted. docs/ci.md gives the format.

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

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    nvar_baseline: u32,
    findings: BTreeSet<Entry>,
}

/// Has nothing that changes with the checkout's place, a new compilation or the wording of a message.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Entry {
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

    /// Of a finding that has grown, the new subjects stay.
    pub fn apply(&self, report: &mut Report) {
        report.accept(|finding| {
            let accepts_whole = match self.nvar_baseline {
                1 => version_1::accepts_whole(self, finding),
                _ => of_modules(finding).iter().chain(&of_facts(finding)).all(|entry| self.accepts(entry)),
            };
            if !accepts_whole {
                return false;
            }
            let is_new = |subject: &Subject| !of_subject(finding, subject).iter().all(|entry| self.accepts(entry));
            let mut are_new = Vec::from_iter(finding.subjects.iter().map(is_new)).into_iter();
            finding.subjects.retain(|_| are_new.next() == Some(true));
            finding.subjects.is_empty()
        });
    }

    /// A warning that has become an error is new, and an error that has become a warning is not.
    fn accepts(&self, entry: &Entry) -> bool {
        self.findings.contains(entry)
            || self.findings.contains(&Entry { severity: Severity::Error.name().into(), ..entry.clone() })
    }
}

impl Entry {
    /// Gives the fields that all the entries of a finding have in common.
    fn of(finding: &Finding) -> Self {
        let target = finding.origin.as_ref().and_then(|origin| origin.target.clone()).unwrap_or_default();
        Self { code: finding.code.name().into(), target, severity: finding.severity.name().into(), ..Self::default() }
    }

    /// Gives a copy for each combination, so that a finding which shrinks stays accepted and one which grows does not.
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

/// One for each file that needs it, and each GPU.
fn of_subject(finding: &Finding, subject: &Subject) -> Vec<Entry> {
    let name = subject.symbol.as_ref().or(subject.kernel.as_ref()).map(lasting_name);
    let name = name.or(subject.library.as_ref().map(ToString::to_string));
    let users = subject.referenced_by.iter().map(|user| &user.location);
    let locations = users.chain(subject.defined_in.iter().filter(|_| subject.referenced_by.is_empty()));
    let files = locations.map(|location| lasting_file(&location.file)).collect();
    Entry::of(finding).for_each(Vec::from_iter(name), files, subject.targets.iter().map(ToString::to_string).collect())
}

/// One for each module whose kernels it affects.
fn of_modules(finding: &Finding) -> Vec<Entry> {
    let entries = finding.affected.iter().map(|each| Entry {
        subject: each.module.iter().map(module_name).collect(),
        file: lasting_file(&each.location.file),
        ..Entry::of(finding)
    });
    entries.collect()
}

/// Where a finding names its symbols or libraries, they say what it is about, except for a launch.
fn of_facts(finding: &Finding) -> Vec<Entry> {
    let facts = &finding.facts;
    if finding.has_named_subject() && (finding.stage != Stage::Launch || facts.cause.is_empty()) {
        return Vec::new();
    }
    Entry { cause: facts.cause.into(), ..Entry::of(finding) }.for_each(
        facts.names.iter().map(|name| lasting_name(&Symbol::new(name.as_bytes()))).collect(),
        facts.files.iter().map(|file| lasting_file(file)).collect(),
        facts.gpus.iter().map(ToString::to_string).collect(),
    )
}

/// A module's id has a checksum of its path, and may have nvcc's process id.
fn lasting_name(symbol: &Symbol) -> String {
    match symbol.as_module_symbol() {
        Some(own) => own.id().source_file([]).unwrap_or_else(|| "a module".to_owned()),
        None if symbol.is_of_hip_device_link() => "a module".to_owned(),
        None if symbol.as_bytes().starts_with(b"__nv_static_") => nvar_input::demangle(symbol),
        None => symbol.to_string(),
    }
}

/// Gives a file's name without its directory, and a library's without its version.
fn lasting_file(path: &Path) -> String {
    let name = file_name(path);
    name.split_once(".so.").map(|(stem, _)| format!("{stem}.so")).unwrap_or(name)
}

//! The findings that a code base has accepted. docs/ci.md gives the format.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nvar_diagnose::{Finding, Report, Severity, Subject, file_name, module_name};
use nvar_link::{Place, Symbol};
use serde::{Deserialize, Serialize};

use crate::disk::Disk;
use crate::output::StagedFile;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Baseline {
    nvar_baseline: u32,
    findings: BTreeSet<Entry>,
}

/// Has nothing that changes with the checkout's place, a new compilation or the wording of a message.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Entry {
    code: String,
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

impl Baseline {
    pub(crate) fn of(report: &Report) -> Self {
        let all = |finding: &Finding| {
            let of_subjects = finding.subjects.iter().flat_map(|subject| of_subject(finding, subject));
            Vec::from_iter(of_subjects.chain(of_whole(finding)))
        };
        Self { nvar_baseline: VERSION, findings: report.findings.iter().flat_map(all).collect() }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            nvar_baseline: u32,
        }
        let (bytes, context) = (Disk::input(path)?, || format!("{}: not a baseline of nvar", path.display()));
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let version = serde_json::from_slice::<Header>(text).with_context(context)?.nvar_baseline;
        ensure!(
            version == VERSION,
            "{}: a baseline of version {version}, and this nvar reads {VERSION}",
            path.display()
        );
        serde_json::from_slice(text).with_context(context)
    }

    pub(crate) fn write(&self, path: &Path) -> Result<()> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        StagedFile::new(path, &text.as_bytes().into())?.commit()
    }

    /// Of a finding that has grown, the new subjects stay.
    pub(crate) fn apply(&self, report: &mut Report) {
        let is_known = |finding: &mut Finding| {
            if !of_whole(finding).iter().all(|entry| self.accepts(entry)) {
                return false;
            }
            let is_new = |subject: &Subject| !of_subject(finding, subject).iter().all(|entry| self.accepts(entry));
            let mut are_new = Vec::from_iter(finding.subjects.iter().map(is_new)).into_iter();
            finding.subjects.retain(|_| are_new.next() == Some(true));
            finding.subjects.is_empty()
        };
        report.accepted += report.findings.extract_if(.., is_known).count();
    }

    /// A warning that has become an error is new, and an error that has become a warning is not.
    fn accepts(&self, entry: &Entry) -> bool {
        self.findings.contains(entry)
            || self.findings.contains(&Entry { severity: Severity::Error.name().into(), ..entry.clone() })
    }
}

fn entry(finding: &Finding, subject: String, file: String, gpu: String) -> Entry {
    let target = finding.origin.as_ref().and_then(|origin| origin.target.clone()).unwrap_or_default();
    Entry { code: finding.code.name().into(), subject, file, gpu, target, severity: finding.severity.name().into() }
}

/// One for each file that needs it, and each GPU.
fn of_subject(finding: &Finding, subject: &Subject) -> Vec<Entry> {
    let name = subject.symbol.as_ref().or(subject.kernel.as_ref()).map(lasting_name);
    let name = name.or(subject.library.as_ref().map(ToString::to_string)).unwrap_or_default();
    let users = subject.referenced_by.iter().map(|user| &user.place);
    let places = users.chain(subject.defined_in.iter().filter(|_| subject.referenced_by.is_empty()));
    let or_blank = |all: BTreeSet<String>| if all.is_empty() { [String::new()].into() } else { all };
    let (files, gpus) = (
        or_blank(places.map(lasting_file).collect()),
        or_blank(subject.targets.iter().map(ToString::to_string).collect()),
    );
    let pairs = files.iter().flat_map(|file| gpus.iter().map(move |gpu| (file, gpu)));
    pairs.map(|(file, gpu)| entry(finding, name.clone(), file.clone(), gpu.clone())).collect()
}

/// The modules that it affects; and if no subject has a name, the files, options and GPUs in its cause.
fn of_whole(finding: &Finding) -> Vec<Entry> {
    let modules =
        finding.affected.iter().map(|each| (each.module.iter().map(module_name).collect(), lasting_file(&each.place)));
    let is_name = |word: &&str| word.contains(['.', '/', '_']) || word.starts_with('-') || word.starts_with("gfx");
    let words = finding.cause.split([' ', ',', ':', ';', '(', ')', '\'']).filter(is_name);
    // A quoted line may have a time stamp.
    let words = words.filter(|word| !word.starts_with(|letter: char| letter.is_ascii_digit()));
    let names =
        Vec::from_iter(BTreeSet::from_iter(words.map(|word| unversioned(file_name(Path::new(word)))))).join(" ");
    let has_name =
        |subject: &Subject| subject.symbol.is_some() || subject.kernel.is_some() || subject.library.is_some();
    let of_cause = (!finding.subjects.iter().any(has_name)).then(|| (names, String::new()));
    modules.chain(of_cause).map(|(subject, file)| entry(finding, subject, file, String::new())).collect()
}

/// A module's id has a checksum of its path, and may have nvcc's process id.
fn lasting_name(symbol: &Symbol) -> String {
    match symbol.as_module_symbol() {
        Some(own) => own.id().source_file([]).unwrap_or_else(|| "a module".to_owned()),
        None if symbol.is_of_hip_device_link() => "a module".to_owned(),
        None if symbol.as_bytes().starts_with(b"__nv_static_") => nvar_diagnose::demangle(symbol),
        None => symbol.to_string(),
    }
}

fn lasting_file(place: &Place) -> String {
    unversioned(file_name(&place.file))
}

fn unversioned(name: String) -> String {
    name.split_once(".so.").map(|(stem, _)| format!("{stem}.so")).unwrap_or(name)
}

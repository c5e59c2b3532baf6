//! The JSON report. Its types stand apart from the findings', because its fields are stable.

use nvar_diagnose::{Finding, Report, Subject, Verdict, demangle};
use nvar_link::{Place, Reference, Stage};
use serde::Serialize;

#[derive(Serialize)]
struct JsonReport<'a> {
    schema: u32,
    verdict: &'static str,
    findings: Vec<JsonFinding<'a>>,
}

#[derive(Serialize)]
struct JsonFinding<'a> {
    code: &'static str,
    severity: &'static str,
    stage: &'static str,
    message: &'a str,
    cause: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    symbol: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    demangled: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    library: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source_file: Option<&'a str>,
    targets: Vec<String>,
    referenced_by: Vec<JsonPlace>,
    call_chain: Vec<JsonPlace>,
    defined_in: Vec<JsonPlace>,
    notes: &'a [String],
    fixes: Vec<JsonFix<'a>>,
}

#[derive(Serialize)]
struct JsonPlace {
    file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    member: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<String>,
}

#[derive(Serialize)]
struct JsonFix<'a> {
    description: &'a str,
}

/// Has an entry for each subject of a finding, so that each names one symbol.
pub(super) fn render(report: &Report) -> serde_json::Result<String> {
    let nothing = [Subject::default()];
    let mut findings = Vec::new();
    for finding in &report.findings {
        let subjects = if finding.subjects.is_empty() { &nothing[..] } else { &finding.subjects };
        findings.extend(subjects.iter().map(|subject| entry(finding, subject)));
    }
    let verdict = match report.verdict() {
        Verdict::Pass => "pass",
        Verdict::Fail => "fail",
        Verdict::Unknown => "unknown",
    };
    Ok(serde_json::to_string_pretty(&JsonReport { schema: 1, verdict, findings })? + "\n")
}

fn entry<'a>(finding: &'a Finding, subject: &'a Subject) -> JsonFinding<'a> {
    JsonFinding {
        code: finding.code.name(),
        severity: finding.code.severity().name(),
        stage: match finding.stage {
            Stage::DeviceLink => "device-link",
            Stage::HostLink => "host-link",
            Stage::Load => "load",
        },
        message: if subject.message.is_empty() { &finding.cause } else { &subject.message },
        cause: &finding.cause,
        symbol: subject.symbol.as_ref().map(ToString::to_string),
        demangled: subject.symbol.as_ref().map(demangle),
        version: subject.version.as_ref().map(ToString::to_string),
        library: subject.library.as_ref().map(ToString::to_string),
        source_file: subject.source_file.as_deref(),
        targets: subject.targets.iter().map(ToString::to_string).collect(),
        referenced_by: subject.referenced_by.iter().map(reference).collect(),
        call_chain: subject.call_chain.iter().map(reference).collect(),
        defined_in: subject.defined_in.iter().map(place).collect(),
        notes: &finding.notes,
        fixes: finding.fixes.iter().map(|description| JsonFix { description }).collect(),
    }
}

fn place(place: &Place) -> JsonPlace {
    JsonPlace {
        file: place.file.display().to_string(),
        member: place.member.as_ref().map(ToString::to_string),
        function: None,
    }
}

fn reference(reference: &Reference) -> JsonPlace {
    JsonPlace { function: reference.from.as_ref().map(demangle), ..place(&reference.place) }
}

//! Renders a report as SARIF 2.1.0, with one result for each finding.

use std::os::unix::ffi::OsStrExt;

use nvar_check::{Code, Finding, Report};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::human;
use super::json::Scope;
use super::location::FilePosition;
use crate::manual;

const SCHEMA: &str = "https://json.schemastore.org/sarif-2.1.0.json";
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub(super) fn render(report: &Report) -> serde_json::Result<String> {
    let is_used = |code: &&Code| report.findings.iter().any(|finding| finding.code == **code);
    let codes = Vec::from_iter(Code::ALL.iter().filter(is_used).copied());
    let rules = Vec::from_iter(codes.iter().map(|&code| rule(code)));
    let results = Vec::from_iter(report.findings.iter().map(|finding| result(finding, report, &codes)));
    let driver = json!({ "name": "nvar", "version": env!("CARGO_PKG_VERSION"), "rules": rules });
    let run = json!({ "tool": { "driver": driver }, "results": results, "properties": Scope::of(report) });
    Ok(serde_json::to_string_pretty(&json!({ "$schema": SCHEMA, "version": "2.1.0", "runs": [run] }))? + "\n")
}

fn rule(code: Code) -> Value {
    let page = manual::page(code);
    let paragraph = page.split("\n\n").next().unwrap_or_default().replace('\n', " ");
    let sentence = paragraph.split_inclusive(". ").next().unwrap_or_default().trim_end();
    json!({
        "id": code.name(),
        "shortDescription": { "text": sentence },
        "fullDescription": { "text": paragraph },
        "help": { "text": page, "markdown": page },
    })
}

fn result(finding: &Finding, report: &Report, codes: &[Code]) -> Value {
    // In a SARIF message, braces mark placeholders and `[text](target)` marks a link, so both are escaped.
    let text =
        human::alone(finding, report).concat().join("\n").replace('{', "{{").replace('}', "}}").replace("](", "\\](");
    json!({
        "ruleId": finding.code.name(),
        "ruleIndex": codes.iter().position(|&code| code == finding.code),
        "level": finding.severity.name(),
        "message": { "text": text },
        "locations": [location(FilePosition::of(finding, report))],
    })
}

fn location(FilePosition { path, line }: FilePosition) -> Value {
    let scheme = if path.is_absolute() { "file://" } else { "" };
    let uri = format!("{scheme}{}", percent_encode(path.as_os_str().as_bytes(), ESCAPED_IN_PATHS));
    let mut physical = json!({ "artifactLocation": { "uri": uri } });
    if let Some(line) = line {
        physical["region"] = json!({ "startLine": line });
    }
    json!({ "physicalLocation": physical })
}

//! Workflow commands of GitHub Actions, which show as annotations.

use std::fmt::Write;

use nvar_diagnose::Report;

use super::human;
use super::location::Location;
use crate::terminal::printable;

pub(super) fn render(report: &Report) -> String {
    let mut text = String::new();
    for finding in &report.findings {
        let mut properties = vec![("title", format!("nvar: {}", finding.code.name()))];
        if let Some(Location { path, line }) = Location::of(finding) {
            properties.push(("file", printable(path.display())));
            properties.extend(line.map(|line| ("line", line.to_string())));
        }
        let spelled = |(name, value): &(&str, String)| {
            format!("{name}={}", escape(value).replace(':', "%3A").replace(',', "%2C"))
        };
        let properties = Vec::from_iter(properties.iter().map(spelled)).join(",");
        let _ =
            writeln!(text, "::{} {properties}::{}", finding.severity.name(), escape(&human::alone(finding, report)));
    }
    text
}

fn escape(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

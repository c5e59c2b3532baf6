//! Renders a report as GitHub Actions workflow commands, which appear as annotations.

use std::fmt::Write;

use nvar_check::Report;

use super::human;
use super::location::FilePosition;
use crate::terminal::printable;

/// GitHub's runner truncates an annotation to this many characters.
const MAX_MESSAGE_LENGTH: usize = 4096;

pub(super) fn render(report: &Report) -> String {
    let mut text = String::new();
    for finding in &report.findings {
        let mut properties = vec![("title", format!("nvar: {}", finding.code.name()))];
        let FilePosition { path, line } = FilePosition::of(finding, report);
        properties.push(("file", printable(path.display())));
        if let Some(line) = line {
            properties.push(("line", line.to_string()));
        }
        let property = |(name, value): &(&str, String)| {
            format!("{name}={}", escape(value).replace(':', "%3A").replace(',', "%2C"))
        };
        let properties = Vec::from_iter(properties.iter().map(property)).join(",");
        let _ =
            writeln!(text, "::{} {properties}::{}", finding.severity.name(), message(human::alone(finding, report)));
    }
    if let Some(rebuild) = human::rebuild(report) {
        let _ = writeln!(text, "::notice title=nvar%3A rebuild::{}", shortened(&rebuild, MAX_MESSAGE_LENGTH));
    }
    text
}

/// Joins the parts of a finding into one message. If it is too long, the details are shortened first, and then the
/// headline and the later fixes, so that the first fix is always shown.
fn message([headline, details, fixes]: [Vec<String>; 3]) -> String {
    let [headline, details, fixes] = [headline, details, fixes].map(|lines| lines.join("\n"));
    let room = MAX_MESSAGE_LENGTH - 2 * escape("\n").len();
    let headline = shortened(&headline, room.saturating_sub(escape(&fixes).len()).max(room / 4));
    let fixes = shortened(&fixes, room - headline.len());
    let details = shortened(&details, room - headline.len() - fixes.len());
    Vec::from_iter([headline, details, fixes].into_iter().filter(|part| !part.is_empty())).join(&escape("\n"))
}

/// Escapes `text` and truncates it to at most `room` bytes.
fn shortened(text: &str, room: usize) -> String {
    const ELLIPSIS: &str = " ...";
    let mut escaped = escape(text);
    if escaped.len() > room {
        let end = escaped.floor_char_boundary(room.saturating_sub(ELLIPSIS.len()));
        let split_escape = escaped[..end].rfind('%').filter(|start| start + "%0A".len() > end);
        escaped.truncate(split_escape.unwrap_or(end));
        escaped.push_str(if escaped.is_empty() { "" } else { ELLIPSIS });
    }
    escaped
}

fn escape(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

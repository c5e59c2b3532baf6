//! Gives each finding code's section of the manual, for `nvar explain CODE` and for the rules in a SARIF report.

use nvar_check::Code;

const CODES: &str = include_str!("../../../../docs/reference/codes.md");

/// Returns the code's section as Markdown, without its heading.
///
/// A section keeps its links in a final "See also" paragraph. That paragraph is dropped, because an installed nvar
/// may not have the pages that it names.
pub(crate) fn page(code: Code) -> String {
    let section = CODES.split("\n## ").find_map(|section| section.strip_prefix(code.name())?.strip_prefix('\n'));
    let section = section.unwrap_or_default();
    section.split_once("\nSee also:").map_or(section, |(text, _links)| text).trim().to_owned()
}

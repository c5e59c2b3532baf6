//! The page of each code.

use nvar_check::Code;

const CODES: &str = include_str!("../../../../docs/reference/codes.md");

/// In Markdown, without its heading. A link to another page becomes that page's name.
pub(crate) fn page(code: Code) -> String {
    let section = CODES.split("\n## ").find_map(|section| section.strip_prefix(code.name())?.strip_prefix('\n'));
    let mut rest = section.unwrap_or_default().trim();
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once("](")
        && let Some(((plain, label), (target, after))) = before.rsplit_once('[').zip(after.split_once(')'))
    {
        text += &format!("{plain}{label} (docs/{})", target.split('#').next().unwrap_or(target));
        rest = after;
    }
    text + rest
}

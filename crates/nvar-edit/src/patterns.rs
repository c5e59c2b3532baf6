//! The patterns of `objcopy -j`.

use bstr::ByteSlice;
use glob::Pattern;

/// Shell patterns for section names. One that starts with `!` excludes, wherever it stands.
pub struct SectionPatterns {
    included: Vec<Pattern>,
    excluded: Vec<Pattern>,
}

impl SectionPatterns {
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut this = Self { included: Vec::new(), excluded: Vec::new() };
        for pattern in patterns {
            match pattern.as_ref().strip_prefix('!') {
                Some(pattern) => this.excluded.extend(compile(pattern)),
                None => this.included.extend(compile(pattern.as_ref())),
            }
        }
        this
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        let name = name.to_str_lossy();
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(&name));
        any(&self.included) && !any(&self.excluded)
    }
}

/// objcopy uses `fnmatch`, where `**` is `*`, `[^` is `[!`, and `\` quotes. A pattern with an open
/// bracket matches nothing.
fn compile(pattern: &str) -> Option<Pattern> {
    let mut glob = String::new();
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => glob.push_str(&Pattern::escape(&letters.next()?.to_string())),
            '*' if glob.ends_with('*') => {}
            '^' if glob.ends_with('[') => glob.push('!'),
            _ => glob.push(letter),
        }
    }
    Pattern::new(&glob).ok()
}

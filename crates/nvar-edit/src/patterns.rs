//! The patterns of `objcopy -j`.

use bstr::ByteSlice;
use glob::Pattern;

/// The shell patterns of `objcopy -j` for section names. A pattern that starts with `!` excludes sections, regardless
/// of its position.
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

/// Translates a pattern for `glob`. objcopy uses `fnmatch`, where `**` is `*`, `[^` is `[!`, and `\` quotes. A pattern
/// with an unclosed bracket matches nothing.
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

//! The patterns in which an object lists the kernels and variables that its host code names.

use bstr::{BString, ByteSlice};
use hashbrown::HashMap;

/// Patterns for whole names, in which `*` is any text. A large link has as many as it has kernels,
/// so they are found by the text ahead of their first `*`.
#[derive(Default)]
pub(crate) struct Patterns {
    rests_by_start: HashMap<BString, Vec<BString>>,
    start_lengths: Vec<usize>,
}

impl FromIterator<BString> for Patterns {
    fn from_iter<I: IntoIterator<Item = BString>>(patterns: I) -> Self {
        let mut this = Self::default();
        for pattern in indexmap::IndexSet::<BString>::from_iter(patterns) {
            let (start, rest) = pattern.split_at(pattern.find_byte(b'*').unwrap_or(pattern.len()));
            this.rests_by_start.entry(start.into()).or_default().push(rest.into());
            this.start_lengths.push(start.len());
        }
        this.start_lengths.sort_unstable();
        this.start_lengths.dedup();
        this
    }
}

impl Patterns {
    pub(crate) fn matches(&self, name: &[u8]) -> bool {
        self.start_lengths.iter().map_while(|&length| name.split_at_checked(length)).any(|(start, rest)| {
            self.rests_by_start.get(start).is_some_and(|patterns| patterns.iter().any(|pattern| fits(pattern, rest)))
        })
    }
}

/// `pattern` is empty, or starts with `*`.
fn fits(pattern: &[u8], name: &[u8]) -> bool {
    let Some((middle, end)) = pattern.rsplit_once_str("*") else { return name.is_empty() };
    name.strip_suffix(end).is_some_and(|rest| occurs_in(middle, rest))
}

/// Whether some part of `name` fits a pattern in which `*` is any text.
pub fn occurs_in(pattern: &[u8], name: &[u8]) -> bool {
    pattern.split_str("*").try_fold(name, |rest, part| rest.split_once_str(part).map(|(_, after)| after)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_the_whole_name() {
        let patterns = Patterns::from_iter(["ck", "_Z4fill*", "static_*2so*", "static_*B", "*a*a"].map(BString::from));
        let matching = ["ck", "_Z4fill", "_Z4fillIiEvPT_", "static__Z2soPi", "static_B", "aa", "xaxa"];
        let others = ["c", "ck2", "_Z4fil", "x_Z4fill", "static_2s", "static_Bx", "a", ""];
        assert_eq!(matching.map(|name| patterns.matches(name.as_bytes())), [true; 7]);
        assert_eq!(others.map(|name| patterns.matches(name.as_bytes())), [false; 8]);
    }
}

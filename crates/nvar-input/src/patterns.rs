//! Matches the patterns by which an object lists the kernels and variables that its host code refers to (`.nvHRKE` and
//! similar sections).

use std::collections::BTreeSet;
use std::hash::Hash;

use bstr::{BString, ByteSlice};
use hashbrown::{HashMap, HashSet};

/// A set of patterns that each match an entire name, where `*` matches any text. A large link has as many patterns as
/// kernels, so they are indexed by the text before their first `*`.
#[derive(Default)]
pub struct Patterns {
    rests_by_start: HashMap<BString, Vec<BString>>,
    start_lengths: Vec<usize>,
}

impl<Pattern: AsRef<[u8]> + Hash + Eq> FromIterator<Pattern> for Patterns {
    fn from_iter<I: IntoIterator<Item = Pattern>>(patterns: I) -> Self {
        let (mut this, mut lengths) = (Self::default(), BTreeSet::new());
        for pattern in HashSet::<Pattern>::from_iter(patterns).iter().map(Pattern::as_ref) {
            let (start, rest) = pattern.split_at(pattern.find_byte(b'*').unwrap_or(pattern.len()));
            this.rests_by_start.entry(start.into()).or_default().push(rest.into());
            lengths.insert(start.len());
        }
        this.start_lengths.extend(lengths);
        this
    }
}

impl Patterns {
    pub fn matches(&self, name: &[u8]) -> bool {
        self.start_lengths.iter().map_while(|&length| name.split_at_checked(length)).any(|(start, rest)| {
            self.rests_by_start.get(start).is_some_and(|patterns| patterns.iter().any(|pattern| fits(pattern, rest)))
        })
    }
}

/// Whether `name` matches `pattern`, which must be empty or start with `*`.
fn fits(pattern: &[u8], name: &[u8]) -> bool {
    let Some(last) = pattern.rfind_byte(b'*') else { return name.is_empty() };
    name.strip_suffix(&pattern[last + 1..]).is_some_and(|rest| last == 0 || occurs_in(&pattern[..last], rest))
}

/// Whether any part of `name` matches a pattern in which `*` matches any text.
pub fn occurs_in(pattern: &[u8], name: &[u8]) -> bool {
    pattern.split_str("*").try_fold(name, |rest, part| rest.split_once_str(part).map(|(_, after)| after)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_must_match_the_entire_name() {
        let patterns = Patterns::from_iter(["ck", "_Z4fill*", "static_*2so*", "static_*B", "*a*a"].map(BString::from));
        let matching = ["ck", "_Z4fill", "_Z4fillIiEvPT_", "static__Z2soPi", "static_B", "aa", "xaxa"];
        let others = ["c", "ck2", "_Z4fil", "x_Z4fill", "static_2s", "static_Bx", "a", ""];
        assert_eq!(matching.map(|name| patterns.matches(name.as_bytes())), [true; 7]);
        assert_eq!(others.map(|name| patterns.matches(name.as_bytes())), [false; 8]);
    }
}

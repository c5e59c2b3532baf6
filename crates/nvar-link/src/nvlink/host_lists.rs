//! Which kernels and variables nvlink keeps because host code may name them.

use std::collections::HashMap;

use bstr::{BString, ByteSlice};

use super::Kept;
use super::inputs::{Entry, Inputs};
use crate::Place;
use crate::command::Request;
use crate::files::as_path;

pub(super) struct HostUse {
    pub(super) kernels: Patterns,
    pub(super) variables: Patterns,
    /// Why nvlink keeps all, named or not.
    pub(super) keeps_all: Option<Kept>,
    /// The patterns are the command's, not the objects'.
    pub(super) is_overridden: bool,
}

impl HostUse {
    pub(super) fn of(request: &Request, inputs: &Inputs) -> Self {
        let debug = request.switches.debug.then_some(Kept::Debug);
        if request.kernels_used.is_some() || request.variables_used.is_some() {
            let anywhere = |parts: &Option<Vec<BString>>| {
                parts.iter().flatten().map(|part| [b"*", &part[..], b"*"].concat().into()).collect()
            };
            return Self {
                kernels: anywhere(&request.kernels_used),
                variables: anywhere(&request.variables_used),
                keeps_all: debug,
                is_overridden: true,
            };
        }
        let lists = || inputs.objects().filter_map(|object| object.host_lists.as_ref());
        let unlisted = inputs.entries.iter().find_map(|entry| match entry {
            Entry::Object(object) if object.host_lists.is_none() && !object.is_device_runtime() => {
                Some(object.place.clone())
            }
            Entry::AssumedLibrary(name) => Some(Place::file(as_path(&[b"lib", &name[..], b".a"].concat()))),
            _ => None,
        });
        let mut own_lists = inputs
            .objects()
            .filter(|object| !object.is_device_runtime())
            .filter_map(|object| object.host_lists.as_ref());
        Self {
            kernels: lists().flat_map(|lists| &lists.kernels).cloned().collect(),
            variables: lists().flat_map(|lists| &lists.variables).cloned().collect(),
            keeps_all: debug
                .or(request.switches.ignore_host_info.then_some(Kept::HostListsIgnored))
                .or(unlisted.or(inputs.truncated.clone()).map(Kept::NoHostList))
                .or(own_lists.all(|lists| lists.kernels.is_empty()).then_some(Kept::NoKernelListed)),
            is_overridden: false,
        }
    }
}

/// Patterns for whole names, in which `*` is any text. A large link has as many as it has kernels,
/// so they are found by the text ahead of their first `*`.
#[derive(Default)]
pub(super) struct Patterns {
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
    pub(super) fn matches(&self, name: &[u8]) -> bool {
        self.start_lengths.iter().map_while(|&length| name.split_at_checked(length)).any(|(start, rest)| {
            self.rests_by_start.get(start).is_some_and(|patterns| patterns.iter().any(|pattern| fits(pattern, rest)))
        })
    }
}

/// `pattern` is empty, or starts with `*`.
fn fits(pattern: &[u8], name: &[u8]) -> bool {
    let Some((middle, end)) = pattern.rsplit_once_str("*") else { return name.is_empty() };
    let find_next = |rest: &'_ [u8], part: &[u8]| rest.find(part).map(|at| at + part.len());
    name.strip_suffix(end)
        .and_then(|name| middle.split_str("*").try_fold(name, |rest, part| Some(&rest[find_next(rest, part)?..])))
        .is_some()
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

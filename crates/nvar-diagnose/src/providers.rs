//! Chooses among the files that could supply what is missing.

use std::collections::HashMap;
use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use nvar_link::{Role, Source};

/// Needs, sorted by the file chosen for each.
pub(crate) struct Choice<'a, Need> {
    pub(crate) supplied: IndexMap<&'a Path, (&'a Source, Vec<Need>)>,
    pub(crate) rest: Vec<Need>,
}

/// Gives each need the file that serves the most needs, so that an outdated copy loses to a
/// complete one. Among equals a library goes before a loose object, and then search order decides.
pub(crate) fn choose<'a, Need>(needs: Vec<Need>, offers: impl Fn(&Need) -> Vec<&'a Source>) -> Choice<'a, Need> {
    let offers: Vec<_> = needs.iter().map(offers).collect();
    let mut served: HashMap<&Path, usize> = HashMap::new();
    for sources in &offers {
        for file in sources.iter().map(|source| source.real_path.as_path()).collect::<IndexSet<_>>() {
            *served.entry(file).or_default() += 1;
        }
    }
    let mut choice = Choice { supplied: IndexMap::new(), rest: Vec::new() };
    for (need, sources) in needs.into_iter().zip(offers) {
        let merit = |source: &&Source| (served[source.real_path.as_path()], source.role != Role::Object);
        match sources.into_iter().rev().max_by_key(merit) {
            Some(source) => choice.supplied.entry(&source.real_path).or_insert((source, Vec::new())).1.push(need),
            None => choice.rest.push(need),
        }
    }
    choice
}

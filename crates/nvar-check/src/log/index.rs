//! Tells which errors of a log a finding from the files is about.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use nvar_input::{Symbol, as_path, demangle};

use super::logged::LoggedError;
use crate::outcome::Stage;
use crate::{Code, Finding, file_name};

/// Errors are known by their positions.
pub struct Index<'e> {
    errors: &'e [&'e LoggedError],
    by_name: HashMap<String, Vec<usize>>,
}

impl<'e> Index<'e> {
    pub fn of(errors: &'e [&'e LoggedError]) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for (position, error) in errors.iter().enumerate() {
            let library = error.library.as_ref().map(|library| file_name(as_path(library)));
            for name in error.symbol.as_ref().map(comparable).into_iter().chain(library) {
                by_name.entry(name).or_default().push(position);
            }
        }
        Self { errors, by_name }
    }

    pub fn has(&self, symbol: &Symbol) -> bool {
        self.by_name.contains_key(&comparable(symbol))
    }

    pub fn errors_of(&self, finding: &Finding) -> BTreeSet<usize> {
        let subjects = || finding.subjects.iter();
        let symbols = subjects().flat_map(|subject| subject.symbol.iter().chain(&subject.kernel)).map(comparable);
        let libraries = subjects().filter_map(|subject| Some(file_name(as_path(subject.library.as_ref()?))));
        let named = symbols.chain(libraries).filter_map(|name| self.by_name.get(&name)).flatten().copied();
        let names_symbols = subjects().any(|subject| subject.symbol.is_some());
        let is_alike = |error: &LoggedError| {
            let is_of_kind =
                finding.code == error.code || error.code == Code::LoggedError && finding.stage == error.stage;
            is_of_kind && error.library.is_none() && (error.symbol.is_none() || !names_symbols)
        };
        let alike = (0..self.errors.len()).filter(|&each| is_alike(self.errors[each]));
        let is_on_same_side =
            |&each: &usize| (finding.stage == Stage::DeviceLink) == (self.errors[each].stage == Stage::DeviceLink);
        named.filter(is_on_same_side).chain(alike).filter(|_| finding.is_error()).collect()
    }
}

/// Some tools demangle, and demanglers differ in how they spell parameters.
fn comparable(symbol: &Symbol) -> String {
    let readable = demangle(symbol);
    readable.split('(').next().filter(|name| !name.is_empty()).unwrap_or(&readable).split_whitespace().collect()
}

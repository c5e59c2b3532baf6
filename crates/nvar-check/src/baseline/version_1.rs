//! Matches findings with the entries of a version 1 baseline.
//!
//! For a finding without a symbol or a library, such an entry's subject has the files, options and GPUs that the
//! message named, with spaces between them. The finding's facts name the same things, and perhaps fewer.

use std::path::Path;

use hashbrown::HashSet;
use nvar_input::{Symbol, demangle};

use crate::Code;
use crate::baseline::{Baseline, BaselineEntry, of_modules, stable_file_name};
use crate::code::Severity;
use crate::finding::Finding;

/// How many items a version 1 message named from a list of more than six.
const NAMED_OF_LONG_LIST: usize = 5;

/// Whether the baseline accepts the finding apart from its subjects, which all versions match in the same way.
pub(super) fn accepts_apart_from_subjects(baseline: &Baseline, finding: &Finding) -> bool {
    let modules = of_modules(finding);
    if finding.has_named_subject() {
        // `audit` listed a library without code for a GPU, and not its modules.
        return finding.code == Code::NoKernelImage || modules.iter().all(|entry| baseline.accepts(entry));
    }
    let own = BaselineEntry::of(finding);
    let of_code = baseline.findings.range(BaselineEntry { code: own.code.clone(), ..BaselineEntry::default() }..);
    let mut candidates = of_code.take_while(|entry| entry.code == own.code).filter(|entry| {
        // A binary that no offloading link had covered was listed as a warning.
        let is_as_severe = entry.severity == own.severity
            || finding.facts.cause == "never-linked"
            || entry.severity == Severity::Error.name();
        entry.target == own.target && is_as_severe && entry.file.is_empty() && entry.gpu.is_empty()
    });
    modules.iter().all(|entry| baseline.accepts(entry)) && candidates.any(|entry| lists(entry, finding))
}

/// Whether the entry's subject lists all the names, files and GPUs of the finding's facts.
fn lists(entry: &BaselineEntry, finding: &Finding) -> bool {
    let facts = &finding.facts;
    let listed: HashSet<_> = entry.subject.split(' ').collect();
    let lists_all = |items: Vec<String>| {
        let distinct: HashSet<_> = items.iter().collect();
        let count = distinct.iter().filter(|item| names_in(item).all(|name| listed.contains(name.as_str()))).count();
        count == distinct.len() || distinct.len() > NAMED_OF_LONG_LIST + 1 && count >= NAMED_OF_LONG_LIST
    };
    let names = Vec::from_iter(facts.names.iter().map(|name| demangle(&Symbol::new(name.as_bytes()))));
    let is_other_message = finding.code == Code::LoggedError
        && names.iter().all(|name| names_in(name).next().is_none())
        && entry.subject.contains('.');
    match facts.cause {
        // Version 1 had no finding for these errors.
        "further-errors" => false,
        // The message of a log's error with a code of its own did not quote the log.
        "logged" if facts.files.is_empty() => true,
        "logged" if entry.subject.is_empty() => true,
        _ => {
            !is_other_message
                && lists_all(names)
                && lists_all(facts.files.iter().map(|file| stable_file_name(file)).collect())
                && lists_all(facts.gpus.iter().map(ToString::to_string).collect())
        }
    }
}

/// Returns the words of a text that version 1 took for names.
fn names_in(text: &str) -> impl Iterator<Item = String> {
    let is_name = |word: &&str| word.contains(['.', '/', '_']) || word.starts_with('-') || word.starts_with("gfx");
    let words = text.split([' ', ',', ':', ';', '(', ')', '\'']).filter(is_name);
    words
        .filter(|word| !word.starts_with(|letter: char| letter.is_ascii_digit()))
        .map(|word| stable_file_name(Path::new(word)))
}

//! Compares `check`, with no toolkit installed, with the recorded results of five real toolkits on the same links.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{NVAR, Report, items, testdata};

/// What one CUDA release made of a link: one row of a verdicts.tsv.
struct Recording {
    version: String,
    verdict: String,
    /// The target on which nvcc stopped, if it named one.
    target: String,
    /// The symbols that the errors named, separated by spaces.
    symbols: String,
}

/// Returns the recordings of each link, by its directory and its command.
fn recorded_links() -> BTreeMap<(PathBuf, String), Vec<Recording>> {
    let mut links = BTreeMap::<_, Vec<_>>::new();
    for case in fs::read_dir(testdata("fixtures/links")).unwrap().map(|entry| entry.unwrap().path()) {
        for row in fs::read_to_string(case.join("verdicts.tsv")).unwrap().lines() {
            let fields = Vec::from_iter(row.split('\t').map(str::to_owned));
            let [version, verdict, target, symbols, command] = fields.try_into().unwrap();
            links.entry((case.clone(), command)).or_default().push(Recording { version, verdict, target, symbols });
        }
    }
    assert!(!links.is_empty());
    links
}

/// Checks one link by one release's rules, and describes how nvar differs from the recording, if it does.
fn disagreement(case: &Path, command: &str, recorded: &Recording) -> Option<String> {
    let Recording { version, verdict, target, symbols } = recorded;
    let mut nvar = Command::new(NVAR);
    nvar.args(["check", "--format", "json", "--cuda-version", version, "--"]).args(shlex::split(command).unwrap());
    let report = Report(serde_json::from_slice(&nvar.current_dir(case).env_clear().output().unwrap().stdout).unwrap());

    // nvcc stops at its first failing target, so errors for other targets were not recorded.
    let is_recorded = |finding: &&Value| {
        let targets = Vec::from_iter(items(&finding["targets"]));
        finding["severity"] == "error"
            && (target.is_empty() || targets.is_empty() || targets.iter().any(|&each| each == target))
    };
    let named =
        BTreeSet::from_iter(report.findings().iter().filter(is_recorded).filter_map(|error| error["symbol"].as_str()));
    let agrees = match report.verdict() {
        // Only NVIDIA's tools can read LTO code.
        "unknown" => command.contains(".lto.o"),
        own => own == verdict && (symbols.is_empty() || named == symbols.split(' ').collect()),
    };
    if agrees {
        return None;
    }
    let (case, own) = (case.display(), report.verdict());
    Some(format!("{case}: {command}\n  CUDA {version}: {verdict} {target} {symbols}\n  nvar: {own} {named:?}"))
}

/// Replays the recordings that `choose` selects, given the link's index and all of its recordings.
fn assert_agreement(choose: fn(usize, &[Recording]) -> &[Recording]) {
    let mut disagreements = Vec::new();
    for (index, ((case, command), recordings)) in recorded_links().iter().enumerate() {
        disagreements.extend(choose(index, recordings).iter().filter_map(|each| disagreement(case, command, each)));
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

/// A link on which the releases differ is replayed for all of them. Any other is replayed for one, in rotation.
#[test]
fn every_link_and_every_difference_between_releases() {
    assert_agreement(|index, recordings| {
        let same =
            |a: &Recording, b: &Recording| (&a.verdict, &a.target, &a.symbols) == (&b.verdict, &b.target, &b.symbols);
        if recordings.iter().all(|each| same(each, &recordings[0])) {
            std::slice::from_ref(&recordings[index % recordings.len()])
        } else {
            recordings
        }
    });
}

#[test]
#[ignore = "slow without optimisation"]
fn every_link_on_every_release() {
    assert_agreement(|_, recordings| recordings);
}

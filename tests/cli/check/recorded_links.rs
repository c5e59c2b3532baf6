//! Compares `check`, with no toolkit installed, with the recorded results of five real toolkits on the same links.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{NVAR, Report, testdata};

/// Replays one case's links for one CUDA release, and returns the commands whose verdict is unknown.
fn replay(case: &Path, version: &str, disagreements: &mut Vec<String>) -> Vec<String> {
    let mut unknown = Vec::new();
    let verdicts = fs::read_to_string(case.join("verdicts.tsv")).unwrap();
    for row in verdicts.lines().filter(|row| row.starts_with(version)) {
        let [_, verdict, target, symbols, line] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let mut nvar = Command::new(NVAR);
        nvar.args(["check", "--format", "json", "--cuda-version", version, "--"]).args(shlex::split(line).unwrap());
        let report =
            Report(serde_json::from_slice(&nvar.current_dir(case).env_clear().output().unwrap().stdout).unwrap());

        // nvcc stops at its first failing target.
        let is_reached = |finding: &&Value| {
            let targets = finding["targets"].as_array().unwrap();
            finding["severity"] == "error"
                && (target.is_empty() || targets.is_empty() || targets.contains(&target.into()))
        };
        let named: BTreeSet<_> =
            report.findings().iter().filter(is_reached).filter_map(|error| error["symbol"].as_str()).collect();
        if report.verdict() == "unknown" {
            unknown.push(line.to_owned());
        } else if report.verdict() != verdict || !symbols.is_empty() && named != symbols.split(' ').collect() {
            disagreements.push(format!("{}: {row}\n  nvar: {} {named:?}", case.display(), report.verdict()));
        }
    }
    unknown
}

fn agrees_with(version: &str) {
    let cases: Vec<_> = fs::read_dir(testdata("fixtures/links")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!cases.is_empty());
    let mut disagreements = Vec::new();
    let unknown: Vec<_> = cases.iter().flat_map(|case| replay(case, version, &mut disagreements)).collect();
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    assert!(unknown.iter().all(|line| line.contains(".lto.o")), "{unknown:#?}");
}

#[test]
fn cuda_12_1() {
    agrees_with("12.1");
}

#[test]
fn cuda_12_4() {
    agrees_with("12.4");
}

#[test]
fn cuda_12_9() {
    agrees_with("12.9");
}

#[test]
fn cuda_13_2() {
    agrees_with("13.2");
}

#[test]
fn cuda_13_5() {
    agrees_with("13.5");
}

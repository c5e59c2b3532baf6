//! Enforces the layering that ARCHITECTURE.md describes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::ROOT;

/// Each crate, with all the crates of nvar that it may depend on.
const LAYERS: [(&str, &str); 7] = [
    ("formats", ""),
    ("edit", "formats"),
    ("input", "edit formats"),
    ("gpu", "edit formats input"),
    ("link", "edit formats gpu input"),
    ("check", "formats gpu input link"),
    ("build", "check edit formats gpu input link"),
];

/// Returns the path and the code of each Rust file below `crates/DIRECTORY`, without comments and unit tests.
fn sources(directory: &str) -> Vec<(PathBuf, String)> {
    let (mut pending, mut sources) = (vec![Path::new(ROOT).join("crates").join(directory)], Vec::new());
    while let Some(path) = pending.pop() {
        if path.ends_with("tests.rs") || path.ends_with("tests") {
            continue;
        }
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            sources.push((path, Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n")));
        }
    }
    assert!(!sources.is_empty(), "no sources in {directory}");
    sources
}

#[track_caller]
fn assert_free_of(directory: &str, forbidden: &[&str]) {
    for (path, code) in sources(directory) {
        for text in forbidden {
            assert!(!code.contains(text), "{} uses `{text}`", path.display());
        }
    }
}

#[test]
fn a_crate_depends_only_on_the_layers_below_it() {
    let entries = fs::read_dir(Path::new(ROOT).join("crates")).unwrap().map(|entry| entry.unwrap().file_name());
    let crates: BTreeSet<_> =
        entries.filter_map(|name| Some(name.to_str()?.strip_prefix("nvar-")?.to_owned())).collect();
    assert_eq!(crates, LAYERS.iter().map(|&(name, _)| name.to_owned()).collect());
    for (name, allowed) in LAYERS {
        let manifest = fs::read_to_string(Path::new(ROOT).join(format!("crates/nvar-{name}/Cargo.toml"))).unwrap();
        for dependency in manifest.lines().filter_map(|line| line.strip_prefix("nvar-")?.split(['.', ' ']).next()) {
            assert!(allowed.split(' ').any(|lower| lower == dependency), "nvar-{name} depends on nvar-{dependency}");
        }
    }
}

#[test]
fn only_the_program_touches_files_processes_and_the_clock() {
    for (name, _) in LAYERS {
        let io =
            ["std::fs", "std::process", "std::net", "env::var_os", "io::stdout", "io::stderr", "Instant", "::now()"];
        assert_free_of(&format!("nvar-{name}/src"), &io);
    }
}

#[test]
fn no_crate_passes_data_through_dyn_any() {
    assert_free_of("", &["dyn Any", "TypeId", "downcast"]);
}

#[test]
fn a_device_linkers_back_end_knows_no_command_line() {
    for back_end in ["nvlink/link", "clang_link/lto", "gcc_link/link.rs"] {
        assert_free_of(&format!("nvar-link/src/{back_end}"), &["command::", "Command", "plan::"]);
    }
}

/// A message has words such as "the", which the lists of options and the quoted messages of other tools do not have.
#[test]
fn the_simulators_hold_no_wording() {
    for (path, code) in sources("nvar-link/src") {
        for literal in code.replace("\\\"", "").replace("'\"'", "").split('"').skip(1).step_by(2) {
            let words = Vec::from_iter(literal.split_whitespace());
            let is_prose = words.len() > 3 && words.iter().any(|word| ["the", "is", "it", "its", "has"].contains(word));
            assert!(!is_prose, "{} has the message \"{literal}\"", path.display());
        }
    }
}

/// Cargo compiles a crate again, and every crate above it, if the tests turn on another of its features.
#[test]
fn the_tests_reuse_the_crates_that_a_plain_build_compiled() {
    let crates = |edges| {
        let mut tree = Command::new(env!("CARGO"));
        tree.current_dir(ROOT).args(["tree", "--offline", "--prefix=none", "--format={p} {f}", "--edges", edges]);
        let output = tree.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let lines = String::from_utf8(output.stdout).unwrap();
        BTreeSet::from_iter(lines.lines().map(|line| line.trim_end_matches(" (*)").to_owned()))
    };
    let (plain, for_tests) = (crates("normal,build"), crates("normal,build,dev"));
    let rebuilt = Vec::from_iter(plain.difference(&for_tests));
    assert!(rebuilt.is_empty(), "add the tests' features of these crates to fuzz/Cargo.toml: {rebuilt:?}");
}

//! The manual agrees with the program.

use std::fs;
use std::path::Path;

use crate::support::{ROOT, Scratch};

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

#[test]
fn the_readme_example_prints_what_it_shows() {
    let readme = read("README.md");
    let after = |start, end| readme.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let (command, shown) = (after("cargo run -q -- ", "\n"), after("```text\n", "```"));
    let folder = after("\ncd ", "\n");
    let ran = Scratch::with(&[]).sh(&format!("cd \"$F/../../{folder}\"; nvar {command}")).exits(1);
    assert_eq!(ran.stdout, shown);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn the_examples_of_launches_are_what_nvar_prints() {
    let page = read("docs/launch.md");
    let shown = Vec::from_iter(page.split("```text\n").skip(1).map(|rest| rest.split_once("```").unwrap().0));
    assert_eq!(shown.len(), 2);
    for (scenario, shown) in ["two-links-base-left", "arch-ptx-in-all"].into_iter().zip(shown) {
        Scratch::with(&[]).sh(&format!("cd $F/scenarios/{scenario}; nvar check prog")).says(&[shown]);
    }
}

#[test]
fn the_examples_of_looking_inside_are_what_nvar_prints() {
    let page = read("docs/inspecting.md");
    let examples = Vec::from_iter(page.split("```console\n$ ").skip(1).map(|rest| rest.split_once("```").unwrap().0));
    assert_eq!(examples.len(), 5);
    for (command, shown) in examples.into_iter().map(|example| example.split_once('\n').unwrap()) {
        assert_eq!(Scratch::with(&[]).sh(&format!("cd $F; {command}")).stdout, shown);
    }
}

#[test]
fn the_example_of_a_log_is_what_nvar_prints() {
    let page = read("docs/logs.md");
    let example = page.split_once("```console\n$ ").unwrap().1.split_once("```").unwrap().0;
    let (command, shown) = example.split_once('\n').unwrap();
    assert_eq!(Scratch::with(&[]).sh(command).exits(1).stdout, shown);
}

#[test]
fn every_code_has_its_section() {
    let source = read("crates/nvar-diagnose/src/code.rs");
    let codes: Vec<_> = source
        .lines()
        .filter_map(|line| line.split_once("=> \"")?.1.strip_suffix("\","))
        .filter(|name| name.contains('-'))
        .collect();
    let page = read("docs/codes.md");
    assert_eq!(Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix("## "))), codes);
}

#[test]
fn no_dependency_compiles_c() {
    let lock = read("Cargo.lock");
    assert!(lock.contains("name = \"object\"") && !lock.contains("name = \"cc\""));
}

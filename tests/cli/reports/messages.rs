//! Checks the qualities that every message must have, and the shortening of names and lists.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::support::{ROOT, Scratch};

/// Returns the lines of all the pinned reports. The snapshot tests keep those equal to nvar's output.
fn pinned_lines() -> Vec<String> {
    let files = fs::read_dir(Path::new(ROOT).join("tests/cli/snapshots/expected")).unwrap();
    let texts = Vec::from_iter(files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()));
    texts.iter().flat_map(|text| text.lines()).map(str::to_owned).collect()
}

fn is_headline(line: &str) -> bool {
    line.starts_with("error[") || line.starts_with("warning[")
}

fn fix_in(line: &str) -> Option<&str> {
    line.strip_prefix("  fix: ").or(line.strip_prefix("   or: "))
}

#[test]
fn every_headline_fits_in_100_columns() {
    let headlines = Vec::from_iter(pinned_lines().into_iter().filter(|line| is_headline(line)));
    assert!(headlines.len() > 200);
    assert_eq!(Vec::from_iter(headlines.iter().filter(|line| line.chars().count() > 100)), [""; 0]);
}

#[test]
fn no_finding_gives_a_fix_twice() {
    let mut fixes = BTreeSet::new();
    for line in &pinned_lines() {
        if is_headline(line) {
            fixes.clear();
        }
        if let Some(fix) = fix_in(line).or(line.strip_prefix("this command links: ")) {
            assert!(fixes.insert(fix.to_owned()), "{line}");
        }
    }
}

#[test]
fn the_commands_and_flags_that_a_fix_names_exist() {
    let mut suggested = BTreeSet::new();
    for line in &pinned_lines() {
        for text in fix_in(line).into_iter().flat_map(|fix| fix.split("nvar ").skip(1)) {
            let mut args = text.split(['`', ')', ',', ';']).next().unwrap().split(' ');
            // "nvar can look for it with --search DIR" applies to the command that was run.
            let command = args.next().unwrap().replace("can", "check");
            suggested.insert((command, Vec::from_iter(args.filter(|arg| arg.starts_with("--")).map(str::to_owned))));
        }
    }
    assert!(suggested.len() > 5, "{suggested:?}");
    for (command, flags) in suggested {
        Scratch::with(&[])
            .ok(&format!("nvar {command} --help"))
            .says(&Vec::from_iter(flags.iter().map(String::as_str)));
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn the_user_is_not_told_to_compile_an_installed_library() {
    let scratch = Scratch::with(&[]);
    for (path, fix) in [
        ("own/libSolver.so", "compile the sources of libSolver.so with"),
        ("vendor/libcublas.so.13", "install a build of libcublas.so.13 that has code for sm_70"),
        ("env/site-packages/libSolver.so", "install a build of libSolver.so that has code for sm_70"),
    ] {
        let directory = path.split('/').next().unwrap();
        scratch.ok(&format!("install -D $F/gpus/libAmpere.so {path}"));
        let report = scratch.report(&format!("nvar audit {directory} --gpu sm_70"));
        assert!(matches!(report.first_fixes()[..], [only] if only.starts_with(fix)), "{report:?}");
    }
}

#[test]
fn long_names_and_lists_are_shortened_only_in_the_default_human_report() {
    let name = "void fill<Kokkos::View<double*, Kokkos::Device<Kokkos::Cuda, Kokkos::CudaUVMSpace> > >(int)";
    let scratch = Scratch::with(&[]);
    let line = |number| format!("ld: user{number}.o:a.c:(.text+0x1): undefined reference to `{name}'\n");
    scratch.write("log", String::from_iter((1..=8).map(line)));
    let output = |options| scratch.sh(&format!("nvar explain log {options}")).exits(1).stdout;

    let short = output("");
    assert!(short.contains("Kokkos::Device<…>") && short.contains("--verbose"), "{short}");
    // The name is complete only in the command that the user is to copy.
    assert!(short.matches(name).count() == 1 && short.contains(&format!("--symbol '{name}'")), "{short}");
    assert!(!short.contains("user8.o"), "{short}");
    let full = output("--verbose");
    assert!(full.matches(name).count() == 2 && full.contains("user8.o") && !full.contains("more"), "{full}");
    for options in ["--format json", "--format sarif", "--format github"] {
        assert!(output(options).contains(name), "{options}");
    }
    // The marks around names and lists are noncharacters, which no format may print.
    for options in ["", "--verbose", "--format json", "--format sarif", "--format github"] {
        assert!(!output(options).contains(|letter| ('\u{fdd0}'..='\u{fdef}').contains(&letter)), "{options}");
    }
}

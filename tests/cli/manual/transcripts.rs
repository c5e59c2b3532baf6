//! Checks the `console` blocks of the manual against what their commands really print.
//!
//! In such a block, a line that starts with `$ ` is a command and the other lines are its output. With
//! `INSTA_UPDATE=always`, the tests write the current output into the pages instead of comparing it.

use std::path::Path;
use std::{env, fs};

use crate::manual::docs::{pages, read};
use crate::support::{ROOT, Scratch};

const TUTORIAL: &str = "docs/guide/tutorial.md";
const LAUNCH: &str = "docs/reference/launch.md";
const FENCE: &str = "```";

/// Returns a script that prints a `console` block as it should read: each command, followed by its output.
///
/// The commands may fail, since many of them show an error.
fn script_for(block: &str) -> String {
    let mut script = String::new();
    for command in block.lines().filter_map(|line| line.strip_prefix("$ ")) {
        script += &format!("cat <<'END'\n$ {command}\nEND\n{{ {command}; }} 2>&1 || :\n");
    }
    script
}

/// Compares a page with its expected text, or updates the page.
#[track_caller]
fn assert_page_is(page: &str, expected: &str) {
    let actual = read(page);
    if actual == expected {
        return;
    }
    if env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        fs::write(Path::new(ROOT).join(page), expected).unwrap();
        return;
    }
    let (shown, printed) = actual.split(FENCE).zip(expected.split(FENCE)).find(|(old, new)| old != new).unwrap();
    panic!("{page} shows:\n{shown}\nbut the commands print:\n{printed}\nSet INSTA_UPDATE=always to update the page.");
}

/// Runs each `console` block of a page in the top directory of the checkout, and returns the number of blocks.
#[track_caller]
fn check_blocks(page: &str) -> usize {
    let mut parts = Vec::from_iter(read(page).split(FENCE).map(str::to_owned));
    let mut count = 0;
    for block in parts.iter_mut().filter(|part| part.starts_with("console\n")) {
        let transcript = Scratch::with(&[]).ok(&format!("cd '{ROOT}'\n{}", script_for(block))).stdout;
        *block = format!("console\n{transcript}");
        count += 1;
    }
    assert_page_is(page, &parts.join(FENCE));
    count
}

#[test]
fn the_manual_shows_what_nvar_prints() {
    let mut count = 0;
    for page in pages().iter().filter(|page| ![TUTORIAL, LAUNCH].contains(&page.as_str())) {
        count += check_blocks(page);
    }
    assert!(count > 0);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn the_page_on_launches_shows_what_nvar_prints() {
    assert!(check_blocks(LAUNCH) > 0);
}

/// Runs all blocks in one shell, as a reader would. The commands of the `sh` blocks must succeed.
#[test]
#[ignore = "needs nvcc"]
fn the_tutorial_works_as_written() {
    let mut parts = Vec::from_iter(read(TUTORIAL).split(FENCE).map(str::to_owned));
    let mut script = format!("cp -r '{ROOT}/examples' .; export LD_LIBRARY_PATH=$CUDA_LIB\n");
    for block in parts.iter().skip(1).step_by(2) {
        match block.strip_prefix("sh\n") {
            Some(commands) => script += &format!("{{\n{commands}}} >&2\n"),
            None => script += &format!("{}echo '{FENCE}'\n", script_for(block)),
        }
    }
    let scratch = Scratch::with(&[]).using("12.4");
    scratch.write("output", scratch.ok(&script).stdout);
    // A module id contains a hash of the source's path, which differs in every run.
    let output = scratch.ok("sed -E 's/[0-9a-f]{8}_[0-9]+_[a-z]+_cu_[0-9a-f]{8}/<id>/g' output").stdout;
    let blocks = parts.iter_mut().filter(|part| part.starts_with("console\n"));
    for (block, transcript) in blocks.zip(output.split(&format!("{FENCE}\n"))) {
        *block = format!("console\n{transcript}");
    }
    assert_page_is(TUTORIAL, &parts.join(FENCE));
}

//! Tests that a report passes only if everything was checked, and says what was skipped.

use crate::support::{Scratch, row};

#[test]
fn with_nothing_to_check_the_verdict_is_unknown_and_does_not_read_like_a_pass() {
    let scratch = Scratch::with(&[]);
    scratch.ok(
        "mkdir empty; printf 'rule cc\\n  command = gcc -c $in -o $out\\nbuild a.o: cc a.c\\n' >build.ninja; : >log",
    );
    for command in ["audit empty", "check --build .", "explain log"] {
        let report = scratch.report(&format!("nvar {command}"));
        assert_eq!((report.verdict(), report.all("/code")), ("unknown", vec!["nothing-checked"]), "{command}");
        let text = scratch.sh(&format!("nvar {command} --strict")).exits(1).stdout;
        assert_eq!(text.lines().last(), Some("the verdict is unknown: nothing could be checked"));
    }
}

#[test]
fn what_was_not_checked_stays_so_when_its_warning_is_allowed() {
    let scratch = Scratch::with(&[]);
    let command = "nvar check --allow unmodelled-command --strict FORMAT -- ./link.sh a.o";
    let report = scratch.report(command);
    assert_eq!((report.verdict(), report.findings().len()), ("unknown", 0));
    assert_eq!(row(&report.0["skipped"][0], "reason could_change_verdict"), "unmodelled-command true");
}

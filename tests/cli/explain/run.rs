//! Tests of `nvar run`, with shell scripts as mock compilers and linkers.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::support::{NVAR, Scratch};

const FAILS: &str = "./nvcc -dlink -arch=sm_75 tmp/plugin.cu.o -Lstatic -lStep_nv -o out.o";

/// Writes a mock nvcc that answers `--version`. On any other call it creates the file `ran` and runs `body`.
fn with_nvcc(version: &str, body: &str) -> Scratch {
    let scratch = Scratch::with(&["fixtures/chain"]);
    let banner = format!("Cuda compilation tools, release {version}, V{version}.1");
    scratch.write("nvcc", format!("#!/bin/sh\n[ \"$1\" != --version ] || exec echo '{banner}'\ntouch ran\n{body}\n"));
    scratch.ok("chmod +x nvcc");
    scratch
}

#[test]
fn streams_arguments_and_status_pass_through() {
    let scratch = with_nvcc("12.4", r#"cat; printf '%s|' "$@"; echo noise >&2; exit $STATUS"#);
    scratch.ok("cp nvcc other; echo -x >args");
    for (program, status) in [("./nvcc", 0), ("./other", 0), ("./other", 7), ("./nvcc -c", 3)] {
        let ran =
            scratch.sh(&format!("echo in | STATUS={status} nvar run -- {program} 'a b' @args --pre")).exits(status);
        assert!(ran.stdout.starts_with("in\n") && ran.stdout.ends_with("a b|@args|--pre|"), "{}", ran.stdout);
        assert_eq!(ran.stderr, "noise\n");
    }
    scratch.sh("nvar run -- ./absent/g++ a.o").exits(127).says(&["cannot run ./absent/g++"]);
    scratch.sh("nvar run -- ./args").exits(126);
}

#[test]
fn a_failed_link_keeps_its_status_and_gets_its_diagnosis() {
    let scratch = with_nvcc("12.4", "echo own message >&2; exit 255");
    let ran = scratch
        .sh(&format!("nvar run -- {FAILS}"))
        .exits(255)
        .says(&["own message\nerror[undefined-device-symbol]", "-lField_nv"]);
    assert_eq!(ran.stdout, "");
    scratch.sh(&format!("nvar run --format github -- {FAILS}")).exits(255).says(&["\n::error title="]);
    assert_eq!(scratch.sh(&format!("nvar run -- {FAILS} -lField_nv")).exits(255).stderr, "own message\n");
}

#[test]
fn only_a_certain_failure_is_stopped_early() {
    let runs = |version: &str, options: &str, flags: &str| {
        let scratch = with_nvcc(version, "");
        let status = scratch.sh(&format!("nvar run {options} -- {FAILS} {flags}")).status;
        assert_eq!(status, Some((!scratch.path("ran").exists()).into()));
        status == Some(0)
    };
    assert!(!runs("12.4", "--pre", ""));
    assert!(runs("12.4", "", ""));
    assert!(runs("12.4", "--pre", "-lField_nv"));
    assert!(runs("12.4", "--pre", "--option-of-tomorrow"));
    assert!(runs("19.0", "--pre", ""));
    assert!(runs("12.4", "--pre --allow undefined-device-symbol", ""));
    assert!(runs("12.4", "--pre --search absent", ""));
}

#[test]
fn the_log_of_a_link_that_was_stopped_still_has_its_error() {
    let report = with_nvcc("12.4", "").report(&format!("nvar run --pre -- {FAILS} 2>&1 | nvar explain -"));
    assert_eq!(report.all("/code"), ["undefined-device-symbol"]);
}

#[test]
fn signals_pass_both_ways() {
    let status = |body: &str| {
        let scratch = with_nvcc("12.4", body);
        Command::new(NVAR).args(["run", "--", "./nvcc", "a.o"]).current_dir(scratch.path("")).output().unwrap().status
    };
    assert_eq!(status("kill -TERM $$").signal(), Some(15));
    assert_eq!(status("kill -KILL $$").signal(), Some(9));
    let waits = "for second in 1 2 3 4 5 6 7 8 9; do sleep 1; done";
    assert_eq!(status(&format!("trap 'exit 42' TERM; kill -TERM $PPID; {waits}")).code(), Some(42));
    with_nvcc("12.4", "kill -HUP $$; echo alive").ok("trap '' HUP; nvar run -- ./nvcc a.o").says(&["alive"]);
}

#[test]
fn a_command_starts_as_under_a_shell() {
    let scratch = Scratch::with(&[]);
    scratch.ok("echo 'echo \"$@\"; exit 7' >gcc; chmod +x gcc");
    // bash passes an ignored SIGCHLD on to its children, and dash does not.
    for start in ["", "bash -c 'trap \"\" CHLD; exec \"$@\"' -"] {
        for args in ["m.o -o app", "-c m.c"] {
            assert_eq!(scratch.sh(&format!("{start} nvar run -- ./gcc {args}")).exits(7).stdout, format!("{args}\n"));
        }
    }
}

#[test]
fn pre_stops_no_query_and_no_link_that_it_cannot_check() {
    let scratch = with_nvcc("12.4", "exit 0");
    scratch.ok(
        "cp nvcc ld.bfd; echo 'SECTIONS { .text : { *(.text) } }' >layout.ld; mkfifo pipe; cp $F/host/linkage.o m.o",
    );
    for command in [
        "-- ./ld.bfd -v",
        "-- ./ld.bfd m.o -lnope --help",
        "-- ./nvcc --list-gpu-arch",
        "-- ./ld.bfd -shared m.o --version-script=pipe",
        "-- ./ld.bfd -shared /dev/null",
        "--allow undecided-link,unmodelled-command -- ./ld.bfd m.o layout.ld -lnope",
    ] {
        scratch.ok(&format!("nvar run --pre {command}; rm ran"));
    }
    scratch.sh("nvar run --pre -- ./ld.bfd m.o -lnope --print-map").exits(1).says(&["[not-run]"]);
}

#[test]
fn a_crash_of_the_diagnosis_keeps_the_links_status() {
    // The mock kills the process that runs `nvcc --version`, which is the one that makes the diagnosis.
    let scratch = with_nvcc("12.4", "exit $STATUS");
    // Rust's stack-overflow handler swallows the first SIGBUS that `kill` sends, so the mock sends more.
    scratch.ok(r#"sed -i '2i [ "$1" != --version ] || while kill -BUS $PPID; do sleep 0.1; done' nvcc"#);
    for status in [0, 5] {
        scratch
            .sh(&format!("STATUS={status} nvar run --pre -- {FAILS}"))
            .exits(status)
            .says(&["the diagnosis of this link crashed"]);
    }
}

#[test]
fn a_driver_that_hangs_times_out() {
    let scratch = with_nvcc("12.4", "exit 0");
    scratch.ok(r#"sed -i '2i [ "$1" != --version ] || exec sleep 1000' nvcc"#);
    scratch.ok(&format!("nvar run --pre -- {FAILS}; rm ran"));
}

#[test]
fn the_errors_of_a_link_that_cannot_be_simulated_are_diagnosed_from_the_files() {
    let message = "nvlink error   : Undefined reference to '$SYMBOL' in 'static/libStep_nv.a:step.cu_nv.o'";
    let scratch = with_nvcc("12.4", &format!("echo \"{message}\" >&2; exit 255"));
    let report = scratch.report(&format!("nvar check FORMAT -- {FAILS}"));
    let symbol = report.all("/symbol")[0];
    scratch.ok("cp nvcc link.sh; touch extra.cu");
    for command in [FAILS.replace("./nvcc", "./link.sh"), format!("{FAILS} extra.cu")] {
        let ran = scratch.sh(&format!("SYMBOL={symbol} nvar run -- {command}")).exits(255);
        ran.says_on_stderr(&["nvlink error", "error[undefined-device-symbol]", "defined in  static/libField_nv.a("]);
    }
}

#[test]
fn the_output_of_a_link_arrives_before_the_link_ends() {
    // The mock waits for its reader's answer, so the test would hang if nvar held the output back.
    let scratch = with_nvcc("12.4", "printf 'a\\377\\r\\n' >&2; read answer <answers; echo $answer");
    let ran =
        scratch.ok("mkfifo answers; timeout 60 nvar run -- ./nvcc a.o 2>&1 | { head -c 4; echo b >answers; cat; }");
    assert_eq!(ran.bytes, b"a\xff\r\nb\n");
}

#[test]
fn a_link_has_a_terminal_exactly_if_nvar_has_one() {
    let scratch = with_nvcc("12.4", "[ -t 2 ] && echo terminal || echo other");
    scratch.ok("script -qec 'nvar run -- ./nvcc a.o' /dev/null").says(&["terminal"]);
    scratch.ok("nvar run -- ./nvcc a.o").says(&["other"]);
}

#[test]
fn post_warns_about_an_output_that_will_not_load() {
    let scratch = with_nvcc("12.4", "cp $F/shared-unlinked/libGrid.so out.so");
    let link = "./nvcc -shared a.o -o out.so";
    assert_eq!(scratch.ok(&format!("nvar run -- {link}")).stderr, "");
    let post = format!("LD_LIBRARY_PATH=$F/runtime nvar run --post -- {link}");
    scratch.ok(&post).says_on_stderr(&["warning[missing-device-link]"]);
}

//! Tests of `check` through compiler wrappers, which are scripts here. testdata/cases/wrappers has the packaged ones.

use crate::support::{NVAR, Report, Scratch};

const LINK: &str = "-DKOKKOS_DEPENDENCE -dlink -arch=sm_75 tmp/plugin.cu.o -Lstatic -lStep_nv -o out.o";

fn with_wrappers() -> Scratch {
    Scratch::with(&["fixtures/chain", "projects/kokkos/Kokkos"])
}

fn check(scratch: &Scratch, command: &str) -> Report {
    scratch.report(&format!("PATH= '{NVAR}' check FORMAT --cuda-version 12.4 -- {command}"))
}

#[test]
fn a_chain_of_wrappers_is_checked_and_corrected_as_it_was_written() {
    let scratch = with_wrappers();
    scratch.write("mpicxx", "#!/bin/sh\n[ \"$1\" = -show ] && shift && echo $COMPILER \"$@\"\n");
    scratch.ok("chmod +x mpicxx");
    for front in [
        "./nvcc_wrapper",
        "./kokkos_launch_compiler ./nvcc_wrapper g++ g++",
        "env COMPILER=./nvcc_wrapper ./mpicxx",
        "ccache ./nvcc_wrapper",
    ] {
        let report = check(&scratch, &format!("{front} {LINK}"));
        assert_eq!(report.all("/code"), ["undefined-device-symbol"], "{front}");
        let corrected = report.command().unwrap();
        assert!(corrected.starts_with(front) && corrected.contains("-lField_nv"), "{corrected}");
        assert_eq!(check(&scratch, &corrected).verdict(), "pass");
    }
}

#[test]
fn a_wrapper_that_calls_itself_or_gives_no_answer_is_unknown() {
    let scratch = with_wrappers();
    for body in ["shift; echo ./nvcc_wrapper \"$@\"", "exit 1", "echo nothing of use"] {
        scratch.write("nvcc_wrapper", format!("#!/bin/sh\n{body}\n"));
        assert_eq!(check(&scratch, &format!("./nvcc_wrapper {LINK}")).all("/code"), ["unmodelled-command"], "{body}");
    }
}

#[test]
fn a_program_with_an_unknown_name_is_never_run() {
    let scratch = with_wrappers();
    scratch.write("link.sh", "#!/bin/sh\n: >ran\n");
    scratch.ok("chmod +x link.sh");
    for front in ["./link.sh", "./kokkos_launch_compiler ./link.sh g++ g++"] {
        assert_eq!(check(&scratch, &format!("{front} {LINK}")).verdict(), "unknown");
    }
    assert!(!scratch.path("ran").exists());
}

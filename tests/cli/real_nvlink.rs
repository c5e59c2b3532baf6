//! `check` and `libs` beside the real nvcc and nvlink.

use std::process::Command;

use crate::support::{NVAR, Scratch, testdata};

/// The links of LTO code alone in nvlink-lto.
const UNKNOWN_IN_CASES: usize = 5;

fn agrees_with(version: &str) {
    let scratch = Scratch::with(&[]).using(version);
    // Not by `scratch.sh`, whose bare environment does not tell where the toolchains are.
    let run = |script: &str, words: &str| {
        let mut command = Command::new(testdata("bin").join(script));
        command.args(words.split(' ')).current_dir(scratch.path("")).env("NVAR_ORACLE_CACHE", scratch.path("cache"));
        let output = command.args(["--nvar", NVAR].iter().filter(|_| script == "oracle")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    };
    run("oracle", &format!("--cuda {version} --most-unknown {UNKNOWN_IN_CASES}"));
    run("generate-case", "--seed 3 --cases 2 .");
    run("oracle", &format!("--cuda {version} random-3 random-4"));
}

#[test]
#[ignore = "needs CUDA 12.4"]
fn cases_and_random_links_agree_with_cuda_12() {
    agrees_with("12.4");
}

#[test]
#[ignore = "needs CUDA 13.2"]
fn cases_and_random_links_agree_with_cuda_13() {
    agrees_with("13.2");
}

#[test]
#[ignore = "needs CUDA 12.4 and 13.2"]
fn objects_of_another_toolkit_fare_as_predicted() {
    for version in ["12.4", "13.2"] {
        let scratch = Scratch::with(&[]).using(version);
        let objects = [
            "cuda12.1/track.o",
            "cuda12.9/track.o",
            "cuda13.2/track.o",
            "cuda13.5/track.o",
            "cuda13.5/track_grouped.o",
        ];
        // The first target takes a cubin, and the second PTX.
        for (object, target) in objects.iter().flat_map(|object| [(object, "sm_80"), (object, "sm_90")]) {
            let line = format!("nvcc -dlink -arch={target} $F/{object} $F/cuda12.1/field.o -o out.o");
            let report = scratch.report(&format!("nvar check FORMAT -- {line}"));
            let expected: &[&str] = if scratch.sh(&line).status == Some(0) { &[] } else { &["toolkit-too-old"] };
            assert_eq!(report.all("/code"), expected, "{version}: {line}");
            assert_eq!(report.0["cuda"]["version"], version);
        }
    }
}

#[test]
#[ignore = "needs CUDA 12.4"]
fn the_flags_of_libs_complete_a_real_link() {
    let scratch = Scratch::with(&["fixtures/patch-release"]).using("12.4");
    let link = "nvcc -dlink -arch=sm_75 dev/tmp/cluster.cu.o -o out.o";
    scratch.sh(link).exits(255);
    scratch.ok(&format!("{link} $(nvar libs dev/tmp/cluster.cu.o --search dev --search full)"));
}

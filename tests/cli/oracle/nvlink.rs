//! Compares `check` and `libs` with the real nvcc and nvlink.

use std::fs;

use crate::support::{NVAR, Scratch, is_nvcc_case, succeed, testdata};

/// The number of links in the case nvlink-lto that have only LTO code, which nvar cannot read.
const UNKNOWN_IN_CASES: usize = 5;

/// Compiling is most of the time, so each toolkit takes every other written case and one generated one.
/// The recorded links cover all written cases on all toolkits.
fn agrees_with(version: &str, parity: usize) {
    let scratch = Scratch::with(&[]).using(version);
    let mut cases: Vec<_> = fs::read_dir(testdata("cases")).unwrap().map(|entry| entry.unwrap().path()).collect();
    cases.retain(|case| case.join("links.txt").exists() && is_nvcc_case(case));
    cases.sort();
    let seed = 3 + parity;
    succeed(scratch.script("generate-case").args(["--seed", &seed.to_string(), "--links", "40", "."]));
    succeed(
        scratch
            .script("oracle")
            .args([
                "--nvar",
                NVAR,
                "--cuda",
                version,
                "--stage",
                "device",
                "--most-unknown",
                &UNKNOWN_IN_CASES.to_string(),
            ])
            .args(cases.iter().skip(parity).step_by(2))
            .arg(format!("random-{seed}")),
    );
}

#[test]
#[ignore = "needs CUDA 12.4"]
fn cases_and_random_links_agree_with_cuda_12() {
    agrees_with("12.4", 0);
}

#[test]
#[ignore = "needs CUDA 13.2"]
fn cases_and_random_links_agree_with_cuda_13() {
    agrees_with("13.2", 1);
}

#[test]
#[ignore = "needs CUDA 11.2 and 11.8, which are large downloads"]
fn large_tools_the_cases_agree_with_cuda_11() {
    let scratch = Scratch::with(&[]);
    let cases = fs::read_dir(testdata("cases")).unwrap().map(|entry| entry.unwrap().path());
    let cases = cases.filter(|case| case.join("links.txt").exists() && is_nvcc_case(case));
    let options = ["--cuda", "11.2,11.8", "--stage", "device", "--most-unknown", "15"];
    succeed(scratch.script("oracle").args(["--nvar", NVAR]).args(options).args(cases));
}

#[test]
#[ignore = "needs CUDA 12.4 and 13.2"]
fn objects_of_another_toolkit_link_as_predicted() {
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

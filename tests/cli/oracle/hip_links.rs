//! Compares `check` and `libs` with the real hipcc and with clang's two offload drivers.

use std::fs;

use crate::support::{NVAR, Scratch, is_hip_case, succeed, testdata};

fn agrees_with(toolchain: &str, seed: &str, max_unknown: &str) {
    let scratch = Scratch::with(&[]).using(toolchain);
    let cases = fs::read_dir(testdata("cases")).unwrap().map(|entry| entry.unwrap().path());
    succeed(scratch.script("generate-hip-case").args([
        "hip-random",
        "--seed",
        seed,
        "--modules",
        "6",
        "--links",
        "12",
    ]));
    succeed(
        scratch
            .script("oracle")
            .args(["--nvar", NVAR, "--hip", toolchain, "--most-unknown", max_unknown, "hip-random"])
            .args(cases.filter(|case| is_hip_case(case))),
    );
}

#[test]
#[ignore = "needs hipcc"]
fn cases_and_random_links_agree_with_hipcc() {
    agrees_with("hip", "1", "0");
}

#[test]
#[ignore = "needs clang 22"]
fn cases_and_random_links_agree_with_the_old_driver() {
    agrees_with("hip-clang", "2", "0");
}

/// The two unknown verdicts are for the objects of hip-corners that were compiled with host LTO.
#[test]
#[ignore = "needs clang 22"]
fn cases_and_random_links_agree_with_the_new_driver() {
    agrees_with("hip-new", "3", "2");
}

#[test]
#[ignore = "needs hipcc and clang 22"]
fn the_flags_of_libs_complete_a_real_link_that_fits_its_gpu_alone() {
    for toolchain in ["hip", "hip-clang", "hip-new"] {
        let scratch = Scratch::with(&[]).using(toolchain);
        scratch.ok(&format!(
            "mkdir lib tmp; cp $F/{toolchain}/probe.o .; nvar ar crs lib/libField.a $F/{toolchain}/field.o"
        ));
        let link = "hipcc -fgpu-rdc --hip-link --offload-arch=gfx906 -shared probe.o -o out.so";
        assert_eq!(scratch.report(&format!("TMPDIR=tmp nvar check FORMAT -- {link} -save-temps")).verdict(), "fail");
        assert_eq!(scratch.ok("ls -A . tmp").stdout, ".:\nlib\nprobe.o\ntmp\n\ntmp:\n");
        scratch.sh(link).exits(1).says(&["field_at(float)"]);
        scratch.ok(&format!("{link} $(nvar libs probe.o --search lib)"));
        let verdict = |gpu| scratch.report(&format!("nvar check out.so --gpu {gpu}")).verdict().to_owned();
        assert_eq!(["gfx906", "gfx908"].map(verdict), ["pass", "fail"], "{toolchain}");
    }
}

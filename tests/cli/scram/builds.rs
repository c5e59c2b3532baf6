//! Builds small areas with testdata/scram/rules.sh, and checks that each fix is the one that works.

use serde_json::json;

use crate::support::{NVAR, Scratch, succeed};

fn with_rules(toolchain: &str) -> Scratch {
    Scratch::with(&["scram"]).using(toolchain).with_prelude(". ./rules.sh\n")
}

#[test]
#[ignore = "needs CUDA 12.4"]
fn rebuilding_exactly_the_listed_packages_mends_random_areas() {
    succeed(
        Scratch::with(&[]).using("12.4").script("scram-oracle").args(["--nvar", NVAR, "--seed", "224", "--count", "1"]),
    );
}

#[test]
#[ignore = "needs GCC"]
fn a_forgotten_use_in_lto_code_is_found_with_and_without_the_command() {
    let scratch = with_rules("binutils");
    scratch.ok(r#"area release; put Geom/Base/src/a.cc 'int width() { return 1; }'; product Geom/Base/src GeomBase
        mkdir -p external/$SCRAM_ARCH/lib .SCRAM/$SCRAM_ARCH/tools; echo '{"LIB": ["sq"]}' >.SCRAM/$SCRAM_ARCH/tools/squeezer
        echo 'int squeeze() { return 2; }' | c++ -shared -fPIC -xc++ - -o external/$SCRAM_ARCH/lib/libsq.so
        area dev release; put Reco/Fit/plugins/BuildFile.xml '<library name="Fitters" file="*.cc"/>'"#);
    let place = r#"add this to src/Reco/Fit/plugins/BuildFile.xml, inside <library name="Fitters">"#;
    for (function, name) in [("width", "Geom/Base"), ("squeeze", "squeezer")] {
        let start = format!(
            "area dev release; put Reco/Fit/plugins/b.cc 'int {function}(); int fit() {{ return {function}(); }}'"
        );
        let build = "product Reco/Fit/plugins Fitters";
        for script in [format!("PREFIX='nvar run --' {build}"), format!("{build} >log 2>&1 || nvar explain log")] {
            scratch.sh(&format!("{start}; {script}")).exits(1).says(&[place, &format!(r#"<use name="{name}"/>"#)]);
        }
    }
}

const GAIN: &str = "put Reco/Calib/src/$SOURCE \"$HEADER\" '__device__ int gain() { return 2; }'";
const MEASURE: &str = "put Reco/Digi/src/digi.$ENDING \"$HEADER\" '__device__ int gain(); __global__ void measure(int *p) { *p = gain(); }'";
const BOTH: &str = "product Reco/Calib/src RecoCalib; product Reco/Digi/src RecoDigi RecoCalib";

fn for_cuda() -> Scratch {
    with_rules("12.4").with_prelude("SOURCE=gain.cu ENDING=cu; export LD_LIBRARY_PATH=$CUDA_LIB\n")
}

fn for_hip() -> Scratch {
    with_rules("hip-clang").with_prelude("SOURCE=gain.hip.cc ENDING=hip.cc HEADER='#include <hip/hip_runtime.h>'\n")
}

#[test]
#[ignore = "needs CUDA 12.4 and clang for HIP"]
fn the_member_of_a_renamed_source_is_named_with_the_file_to_delete() {
    for (scratch, archive) in [(for_cuda(), "libRecoCalib_nv.a"), (for_hip(), "libRecoCalib_rocm.a")] {
        let rename = "mv src/Reco/Calib/src/$SOURCE src/Reco/Calib/src/new_$SOURCE";
        let failed = scratch.sh(&format!(
            "area dev; {GAIN}; {MEASURE}; product Reco/Calib/src RecoCalib; {rename}; PREFIX='nvar run --'; {BOTH}"
        ));
        let original = format!("tmp/el8_amd64_gcc12/src/Reco/Calib/src/RecoCalib/{archive}");
        assert_ne!(
            failed.says(&[&format!("is left over in {archive}"), &format!("{original}, and run scram b")]).status,
            Some(0)
        );
        scratch.ok(&format!("area dev; rm {original}; {BOTH}; nvar audit ."));
    }
}

#[test]
#[ignore = "needs CUDA 12.4"]
fn an_executable_stack_is_traced_to_its_archive() {
    let scratch = for_cuda();
    let library = "lib/el8_amd64_gcc12/libRecoDigi.so";
    let stack = format!("readelf -lW {library} | grep GNU_STACK");
    scratch.ok(&format!("area dev; {GAIN}; {MEASURE}; {BOTH}; {stack}")).says(&[" RWE "]);
    for command in ["nvar audit .", &format!("LD_LIBRARY_PATH=$CUDA_LIB:lib/$SCRAM_ARCH nvar check {library}")] {
        let report = scratch.report(&format!("area dev; {command}"));
        assert_eq!((report.verdict(), report.all("/code")), ("pass", vec!["executable-stack"]));
        assert!(report.all("/cause")[0].contains("libRecoCalib_nv.a"), "{report:?}");
        assert!(report.first_fixes()[0].contains("CMD_objcopy='nvar objcopy -j .note.GNU-stack'"), "{report:?}");
    }
    scratch.ok(&format!("area dev; NOTE='-j .note.GNU-stack'; {BOTH}; nvar audit --strict .; {stack}")).says(&[" RW "]);
}

#[test]
#[ignore = "needs clang for HIP"]
fn hip_code_is_stale_only_if_a_function_that_it_calls_has_changed() {
    let scratch = for_hip();
    let unused = "echo '__device__ int offset() { return 5; }' >>src/Reco/Calib/src/$SOURCE";
    scratch.ok(&format!("area release; {GAIN}; {unused}; {MEASURE}; {BOTH}; nvar audit --strict . --gpu gfx90a"));
    let rebuild = |change: &str| {
        let build = format!("area dev release; {GAIN}; {unused}; sed -i '{change}' src/Reco/Calib/src/$SOURCE");
        scratch.report(&format!("{build}; product Reco/Calib/src RecoCalib >log; nvar audit . ../release")).0["rebuild"]
            .clone()
    };
    assert_eq!(rebuild(""), json!([]));
    assert_eq!(rebuild("s/return 5/return 6/"), json!([]));
    assert_eq!(rebuild("s/return 2/return 3/"), json!(["Reco/Digi"]));

    let forgotten =
        format!("area dev release; {MEASURE}; product Reco/Digi/src RecoDigi >log 2>&1 || nvar explain log");
    scratch.sh(&forgotten).exits(1).says(&["add this to src/Reco/Digi/BuildFile.xml", r#"<use name="Reco/Calib"/>"#]);
    scratch.ok("area dev release; product Reco/Digi/src RecoDigi RecoCalib; nvar audit --strict . ../release");
}

#[test]
#[ignore = "needs CUDA 12.4"]
fn the_links_of_a_dry_run_are_checked_before_they_run() {
    let scratch = for_cuda();
    scratch.ok(&format!("area release; {GAIN}; product Reco/Calib/src RecoCalib"));
    let list = |uses: &str| {
        let start = format!("area dev release; {MEASURE}; NOTE='-j .note.GNU-stack' PREFIX=echo");
        scratch.sh(&format!(
            "{start}; (product Reco/Digi/src RecoDigi {uses} || :) | grep -v '^>>' | nvar check --commands -"
        ))
    };
    list("").exits(1).says(&["add this to src/Reco/Digi/BuildFile.xml", r#"<use name="Reco/Calib"/>"#]);
    list("RecoCalib").exits(0).says(&["1 device link", "1 host link"]);
}

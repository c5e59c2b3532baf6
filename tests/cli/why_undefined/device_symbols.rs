//! Tests of `why-undefined` on device symbols.

use serde_json::json;

use crate::support::{Report, Scratch};

const FIELD_SYMBOLS: [&str; 4] = ["_ZN5field2atEf", "_ZN5field5scaleE", "_ZN5field6limitsE", "_ZN5field8gradientEf"];
const DIGI: &str = "dev/static/el9_amd64_gcc12/libDigi_nv.a";
const CALIB: &str = "full/static/el9_amd64_gcc12/libCalib_nv.a";

/// Runs a script in a directory that holds only these fixtures of CUDA 12.4.
fn with_only(fixtures: &str, script: &str) -> Report {
    Scratch::with(&[])
        .report(&format!("for name in {fixtures}; do cp $F/cuda12.4/$name .; done\n{script} --only device"))
}

#[test]
fn every_form_of_a_module_has_the_same_undefined_symbols() {
    let scratch = Scratch::with(&[]);
    let both = ["sm_75", "sm_80"];
    for (file, targets) in [
        ("cuda12.1/track.o", &both[..]),
        ("cuda12.4/track.o", &both),
        ("cuda12.9/track.o", &both),
        ("cuda13.2/track.o", &both),
        ("cuda13.5/track.o", &both),
        ("cuda13.5/track_grouped.o", &both),
        ("cuda12.4/track_uncompressed.o", &both),
        ("cuda12.4/track_debug.o", &both),
        ("cuda12.4/track_aarch64.o", &both),
        ("cuda12.4/track_powerpc64le.o", &both),
        ("cuda12.4/track_ptx.o", &["sm_75"]),
        ("cuda12.4/track.cubin", &["sm_75"]),
        ("cuda13.2/track.cubin", &["sm_90a"]),
        ("cuda12.9/track_sm100.o", &["sm_90a", "sm_100f"]),
    ] {
        let report = scratch.report(&format!("nvar why-undefined --only device $F/{file}"));
        assert_eq!(report.all("/symbol"), FIELD_SYMBOLS, "{file}");
        assert!(report.findings().iter().all(|finding| finding["targets"] == json!(targets)), "{file}: {report:?}");
        assert_eq!(
            report.all("/referenced_by/0/function"),
            ["float bend<2>(float)", "slope", "track(float*)"],
            "{file}"
        );
    }
}

#[test]
fn a_complete_set_passes() {
    let scratch = Scratch::with(&["fixtures"]);
    for inputs in [
        "cuda12.1/track.o cuda12.1/field.o",
        "cuda13.5/track_grouped.o cuda12.4/field.o",
        "cuda12.4/track_ptx.o cuda12.4/field.o",
        "cuda12.4/track.o cuda12.4/field_ptx.o",
        "cuda12.9/track_sm100.o cuda12.9/field.o",
        "cuda12.4/refine.o",
        "cuda12.4/field_whole.o",
    ] {
        let report = scratch.report(&format!("nvar why-undefined --only device {inputs}"));
        let checked = json!({"files": inputs.split(' ').count()});
        assert_eq!(
            report.0,
            json!({"schema": 1, "verdict": "pass", "checked": checked, "skipped": [], "findings": []}),
            "{inputs}"
        );
    }
}

#[test]
fn the_patch_release_failure_has_every_field_of_the_report() {
    let scratch = Scratch::with(&["fixtures/patch-release"]);
    let report = scratch.report(&format!("nvar why-undefined dev/tmp/cluster.cu.o {DIGI} --search full --symbol gain"));
    let charge = json!({"file": DIGI, "member": "digi.cu_nv.o", "function": "charge(int, int)"});
    let finding = json!({
        "code": "undefined-device-symbol", "severity": "error", "stage": "device-link",
        "message": "undefined device symbol gain(int): no input defines it",
        "cause": "the device link needs libCalib_nv.a, which is not an input",
        "symbol": "_Z4gaini", "demangled": "gain(int)", "targets": ["sm_75", "sm_80"],
        "referenced_by": [charge],
        "call_chain": [{"file": "dev/tmp/cluster.cu.o", "function": "sum_charge(int const*, float*)"}, charge],
        "defined_in": [{"file": CALIB, "member": "calib.cu_nv.o"}],
        "notes": [],
        "fixes": [{"description": "add -Lfull/static/el9_amd64_gcc12 -lCalib_nv to the device link, and -lCalib to the host link"}],
    });
    assert_eq!(
        report.0,
        json!({"schema": 1, "verdict": "fail", "checked": {"files": 2}, "skipped": [], "findings": [finding]})
    );
    scratch
        .sh(&format!("nvar why-undefined dev/tmp/cluster.cu.o {DIGI}"))
        .exits(1)
        .says(&["kernel sum_charge(", "→ charge(int, int)"]);
    assert_eq!(scratch.report(&format!("nvar why-undefined {DIGI} {CALIB}")).verdict(), "pass");
}

#[test]
fn scram_areas_are_searched_in_order() {
    let scratch = Scratch::with(&["fixtures/patch-release"]);
    let report_with =
        |areas: &str| scratch.report(&format!("{areas} CMSSW_FULL_RELEASE_BASE=full nvar why-undefined {DIGI}"));
    for arch in ["SCRAM_ARCH=el9_amd64_gcc12", ""] {
        let report = report_with(&format!("{arch} CMSSW_BASE=dev CMSSW_RELEASE_BASE=patch"));
        assert_eq!(report.all("/defined_in/0/file"), [CALIB]);
        assert!(report.all("/notes/1")[0].starts_with("only the full release has libCalib_nv.a"));
    }
    assert!(report_with("SCRAM_ARCH=other").all("/defined_in/0/file").is_empty());
    assert!(report_with("CMSSW_BASE= CMSSW_RELEASE_BASE=renamed").all("/defined_in/0/file")[0].starts_with("renamed/"));
    let shadowed = report_with("CMSSW_BASE=old");
    assert_eq!(shadowed.all("/defined_in/0/file"), [CALIB]);
    assert!(shadowed.all("/notes/2")[0].starts_with("old/static/el9_amd64_gcc12/libCalib_nv.a comes earlier"));
}

#[test]
fn a_stale_archive_among_the_inputs_is_named() {
    let report = Scratch::with(&["fixtures/patch-release"])
        .report(&format!("nvar why-undefined {DIGI} old/static/*/*.a --search full"));
    assert_eq!(report.all("/demangled"), ["pedestal(int)"]);
    assert!(report.all("/cause")[0].starts_with("old/static/el9_amd64_gcc12/libCalib_nv.a is stale"));
}

#[test]
fn objects_of_one_name_do_not_shadow_each_other() {
    let script = "mkdir a b; mv track.o a/util.o; mv field.o b/util.o; nvar why-undefined a/util.o --search b";
    let report = with_only("track.o field.o", script);
    assert_eq!(report.first_fixes(), ["add b/util.o to the device link, and its host code to the host link"]);
    assert!(report.all("/notes/0").is_empty());
}

#[test]
fn only_search_directories_are_searched_recursively() {
    let setup =
        "mkdir -p a/b; mv field.o a/b; ln -s .. a/b/loop; head -c 99 track.o >a/cut.o; echo 'INPUT(x)' >a/libscript.so";
    assert!(
        with_only("track.o field.o", &format!("{setup}; nvar why-undefined track.o"))
            .all("/defined_in/0/file")
            .is_empty()
    );
    let report = with_only("track.o field.o", &format!("{setup}; nvar why-undefined track.o --search a"));
    assert_eq!(report.all("/defined_in/0/file"), ["a/b/field.o"]);
    let warnings: Vec<_> = report.findings().iter().filter(|finding| finding["code"] == "unreadable-file").collect();
    assert!(
        warnings.len() == 1 && warnings[0]["message"].as_str().unwrap().contains("a/cut.o: truncated"),
        "{warnings:?}"
    );
    assert!(
        with_only("track.o field.o", "echo '!<arch>\ncut' >cut.a; nvar why-undefined track.o field.o")
            .findings()
            .is_empty()
    );
}

#[test]
fn a_definition_for_other_targets_is_diagnosed() {
    for inputs in ["track.o field_sm80.o", "track.o"] {
        let report = with_only("track.o field_sm80.o", &format!("nvar why-undefined {inputs}"));
        assert_eq!(report.all("/cause"), ["field_sm80.o has the definition for sm_80, but not for sm_75"]);
        assert!(report.first_fixes()[0].contains("-gencode arch=compute_75,code=sm_75"));
    }
}

#[test]
fn inputs_that_nvlink_skips_are_explained() {
    let cause = |fixtures, script| with_only(fixtures, script).all("/cause").join("\n");
    assert!(cause("merged.o", "nvar why-undefined merged.o").contains("only the first module of merged.o"));
    assert!(
        cause("track.o field.o", "echo x >notes; nvar ar cr lib.a notes field.o; nvar why-undefined track.o lib.a")
            .contains("at notes")
    );
    assert!(
        cause("track.o field_whole.o", "nvar why-undefined track.o field_whole.o --symbol field::at")
            .contains("without -dc")
    );
    let bare = "nvar objcopy -j '__nv*' field.o; nvar why-undefined track.o field.o";
    assert!(cause("track.o field.o", bare).contains("has no .nvFatBinSegment"));
    let shared = cause(
        "",
        "cp $F/chain/static/libStep_nv.a $F/chain/lib/libField.so .; nvar why-undefined libStep_nv.a libField.so",
    );
    assert!(shared.contains("only libField.so has the device code"), "{shared}");
    let on_host = cause("track.o", "cp $F/host/field_host.o .; nvar why-undefined track.o");
    assert!(on_host.contains("field_host.o defines the symbol for the host only"), "{on_host}");
}

#[test]
fn an_archive_beside_a_shared_library_of_its_name_is_given_by_path() {
    let report = with_only(
        "track.o field.o",
        "nvar ar cr libField.a field.o; cp $F/chain/lib/libField.so .; nvar why-undefined track.o",
    );
    assert!(report.first_fixes()[0].starts_with("add libField.a to the device link"));
}

#[test]
fn code_that_cannot_be_read_gives_unknown() {
    let scratch = Scratch::with(&["fixtures"]);
    for inputs in ["cuda12.4/track.o cuda12.4/field_lto.o", "cuda12.4/field_lto.o", "hip-clang/switch_spirv.o"] {
        let report = scratch.report(&format!("nvar why-undefined --only device {inputs}"));
        assert_eq!((report.verdict(), report.all("/code")), ("unknown", vec!["opaque-device-code"]), "{inputs}");
        scratch.sh(&format!("nvar why-undefined --only device --strict {inputs}")).exits(1);
    }
}

#[test]
fn the_symbol_option_accepts_any_spelling() {
    for spelling in ["_ZN5field2atEf", "field::at", "'field::at( float )'", "_ZN5field2atEf@V1"] {
        assert_eq!(
            with_only("track.o", &format!("nvar why-undefined track.o --symbol {spelling}")).all("/symbol"),
            ["_ZN5field2atEf"]
        );
    }
    assert_eq!(with_only("track.o", "nvar why-undefined track.o --symbol field::a").verdict(), "pass");
}

//! Tests the findings of `check` on CUDA device links that fail or silently lose code.

use serde_json::json;

use crate::support::{Report, Scratch};

/// Checks `nvcc -dlink ARGS` in a directory of fixtures/links, by the rules of CUDA 12.4.
fn check(case: &str, args: &str) -> Report {
    Scratch::with(&[]).check(&format!("links/{case}"), "--cuda-version 12.4", &format!("nvcc -dlink {args} -o out.o"))
}

#[track_caller]
fn assert_explains(case: &str, args: &str, code: &str, cause: &str) {
    let report = check(case, args);
    assert_eq!(report.all("/code"), [code], "{args}");
    assert!(report.all("/cause").iter().any(|own| own.contains(cause)), "{args}: {:#?}", report.all("/cause"));
}

#[test]
fn an_undefined_symbol_is_explained_by_its_cause() {
    for (case, args, cause) in [
        ("nvlink-search", "main.o -Lgood", "needs libgain.a, which is not an input"),
        ("nvlink-search", "main.o -Lstale,good -lgain", "stale/libgain.a is stale"),
        ("nvlink-search", "main.o -Lgood -Ldynamic -lgain", "-lgain finds dynamic/libgain.so"),
        ("nvlink-search", "main.o dynamic/libgain.so", "cannot read the shared library dynamic/libgain.so"),
        ("nvlink-search", "main.o -Lgood -l:libgain.a", "does not support -l:libgain.a"),
        ("nvlink-archives", "main.o -lcopy -Lnowhere", "libcopy.a is not on the library search path"),
        ("nvlink-arch", "main.o sass86.o", "has the definition for sm_86, but not for sm_75"),
        ("nvlink-inputs", "main.o whole.o", "whole.o was compiled without -dc"),
        ("nvlink-inputs", "merged.o", "only the first module of merged.o"),
        ("nvlink-inputs", "main.o libtextfirst.a", "stops reading libtextfirst.a at text.o"),
        ("nvlink-near-misses", "host_user.o on_host.o", "on_host.o defines the symbol for the host only"),
        ("nvlink-cudadevrt", "nested.o -cudadevrt none", "libcudadevrt.a is not linked"),
    ] {
        assert_explains(case, &format!("-arch=sm_75 {args}"), "undefined-device-symbol", cause);
    }
    let report = check("nvcc-commands", "-arch=sm_80 main.o gain.o linked.o");
    assert!(report.all("/cause").contains(&"nvlink skips gain.o: it is already device-linked in linked.o"));
    assert_explains(
        "field-device-runtime-arch",
        "-arch=sm_87 refine.o",
        "undefined-device-symbol",
        "libcudadevrt.a has no code for sm_87",
    );
}

#[test]
fn a_near_miss_is_named() {
    assert_eq!(
        check("nvlink-near-misses", "-arch=sm_75 user.o definitions.o").all("/cause"),
        [
            "extern \"C\" mismatch for c_linkage: c_linkage(int) is declared as C++, but definitions.o defines c_linkage as extern \"C\"",
            "extern \"C\" mismatch for cpp_linkage: cpp_linkage is declared extern \"C\", but definitions.o defines cpp_linkage(int) as C++",
            "namespace or class mismatch for calib::other_namespace: definitions.o defines digi::other_namespace(int), not calib::other_namespace(int)",
            "no instantiation found for the template no_instance<int>",
            "no instantiation found for the template other_instance<int>",
            "signature mismatch for other_signature: definitions.o defines other_signature(unsigned int), not other_signature(int)",
        ]
    );
}

#[test]
fn the_call_chain_leads_from_the_kernel_to_the_undefined_reference() {
    let line = "nvcc -dlink -arch=sm_80 dev/tmp/cluster.cu.o dev/static/*/libDigi_nv.a -lCalib_nv";
    let report = Scratch::with(&[]).check("patch-release", "", line);
    assert_eq!(report.all("/call_chain/0/function"), ["sum_charge(int const*, float*)"]);
    assert_eq!(
        [report.all("/call_chain/1/function"), report.all("/call_chain/1/member")],
        [["charge(int, int)"], ["digi.cu_nv.o"]]
    );
    assert!(report.all("/notes/0")[0].starts_with("nvlink silently ignores -lCalib_nv"));
}

#[test]
fn a_note_says_why_nvlink_keeps_code_that_nothing_launches() {
    for (args, note) in [
        ("-G main.o uncalled.o", "a debug link"),
        ("main.o pointer.o", "whose address is taken"),
        ("main.o reader.o", "an undefined variable even if no kernel uses it"),
        ("main.o idle.o plain.o", "because plain.o does not list"),
        ("main.o idle.o -lcudart_static", "because libcudart_static.a"),
        ("idle.o", "names a kernel, so nvlink keeps them all"),
    ] {
        let report = check("nvlink-liveness", &format!("-arch=sm_75 {args}"));
        assert!(report.all("/notes/0")[0].contains(note), "{args}: {report:#?}");
        assert_eq!(report.command(), None, "{args}");
    }
}

#[test]
fn every_other_failure_has_its_code() {
    for (case, args, code, cause) in [
        ("nvlink-definitions", "same_size.o wider.o", "duplicate-device-symbol", "define the same device code"),
        ("nvlink-definitions", "quiet.o quiet.o", "duplicate-device-symbol", "quiet.o is linked twice"),
        ("nvlink-archives", "main.o -L. -lscale -lscale_nv", "duplicate-device-symbol", "scale.cu is linked twice"),
        ("nvlink-archives", "hostside.o libhostside.a", "duplicate-module", "hostside.cu is linked twice"),
        (
            "nvlink-definitions",
            "user.o wider.o",
            "mismatched-device-symbol",
            "of 4 bytes in user.o, and a __device__ variable of 8",
        ),
        ("nvlink-definitions", "user.o wider.o", "mismatched-device-symbol", "`8 bytes (4 bytes)` in wider.o"),
        (
            "nvlink-cudadevrt",
            "builtin.o -L. -lcudadevrt -ltwice",
            "device-runtime-order",
            "./libtwice.a(twice.o) comes after",
        ),
        ("nvlink-lto", "main.o mix.lto.o", "lto-mismatch", "mix.lto.o has only LTO code"),
        ("nvlink-limits", "main.o hungry.o", "register-limit", "limit of 64 registers: it calls work(int*)"),
        ("nvlink-limits", "main.o recursive.o -Werror all-warnings", "warning-as-error", "work(int*) is recursive"),
        ("nvlink-inputs", "main.o absent.o", "unusable-input", "absent.o: No such file"),
        ("nvlink-inputs", "main.o sub/libthin.a", "unusable-input", "a member of a thin archive"),
        ("nvlink-inputs", "main.o clamp.o @args", "rejected-command", "what to do with '@args'"),
        ("nvlink-inputs", "$F/cuda12.9/field.o", "toolkit-too-old", "needs CUDA 12.9, but this link uses CUDA 12.4"),
    ] {
        assert_explains(case, &format!("-arch=sm_75 {args}"), code, cause);
    }
    assert_explains("nvlink-images", "-arch=sm_90 ptx80_ptx90a.o", "target-mismatch", "is only for sm_90a");
}

#[test]
fn a_limit_lists_who_contributes_how_much() {
    let report = check("nvlink-limits", "-arch=sm_75 main.o recursive.o uploaded_table.o");
    assert_eq!(
        report.findings()[0]["shares"],
        json!([
            {"file": "main.o", "variable": "main_table", "bytes": 40000},
            {"file": "uploaded_table.o", "variable": "second_table", "bytes": 40000},
        ])
    );
    let report = Scratch::with(&[]).check(
        "links/nvlink-limits",
        "--cuda-version 13.2",
        "nvlink -arch=sm_75 main.o tiled.o -o x",
    );
    assert_eq!([report.all("/code"), report.all("/kernels/0")], [["shared-memory-limit"], ["_Z3runPi"]]);
    assert_eq!([report.all("/shares/0/file"), report.all("/shares/1/file")], [["main.o"], ["tiled.o"]]);
}

#[test]
fn code_that_nvlink_silently_drops_is_a_warning() {
    for (case, args, code, cause) in [
        ("nvlink-search", "other.o -Lboth -lgain", "hidden-archive", "both/libgain.so hides both/libgain.a"),
        ("nvlink-inputs", "libtextfirst.a", "lost-device-code", "stops reading libtextfirst.a at text.o"),
        ("nvlink-inputs", "libnested.a", "lost-device-code", "stops reading libnested.a at libnoindex.a"),
        ("nvlink-inputs", "libcubin.a", "lost-device-code", "skips libcubin.a(clamp.cubin)"),
        ("nvlink-inputs", "merged.o clamp.o", "lost-device-code", "the first of the 2 modules of merged.o"),
        ("nvlink-inputs", "nosegment.o", "lost-device-code", "has no .nvFatBinSegment"),
        ("nvlink-arch", "libsass86.a", "missing-target", "no code for sm_75 in libsass86.a(sass86.o)"),
    ] {
        assert_explains(case, &format!("-arch=sm_75 {args}"), code, cause);
        assert_eq!(check(case, &format!("-arch=sm_75 {args}")).verdict(), "pass");
    }
    assert_explains("nvcc-commands", "-arch=sm_80 libcut.a", "lost-device-code", "member main.o is cut short");
    let strict = "cd $F/links/nvlink-arch; nvar check --strict -- env PATH= nvcc -dlink -arch=sm_75 libsass86.a";
    Scratch::with(&[]).sh(strict).exits(1).says(&["warning[missing-target]"]);
}

#[test]
fn skipped_inputs_without_device_code_give_no_warning() {
    for (case, args) in [
        ("nvlink-search", "main.o -Lboth both/libgain.a -lgain -lrt -labsent"),
        ("nvlink-inputs", "main.o -L. -ltextlast"),
        ("nvlink-liveness", "main.o uncalled.o idle.o"),
    ] {
        assert_eq!(check(case, &format!("-arch=sm_75 {args}")).findings(), &[] as &[serde_json::Value], "{args}");
    }
}

#[test]
fn a_link_that_the_inputs_do_not_decide_is_unknown() {
    for (case, args, code) in [
        ("nvlink-lto", "-arch=sm_75 -dlto main.lto.o", "opaque-device-code"),
        ("nvlink-limits", "-arch=sm_80 main.o hungry.o", "undecided-link"),
        ("nvlink-limits", "-arch=sm_75 main.o -lcufft_static", "undecided-link"),
        ("nvlink-limits", "-arch=sm_75 main.o --no-such-option", "unmodelled-command"),
        ("nvlink-limits", "-arch=sm_75 main.o work.cu", "unmodelled-command"),
    ] {
        let report = check(case, args);
        assert_eq!((report.verdict(), report.all("/code")), ("unknown", vec![code]), "{args}");
    }
    // nvar reads the PTX that accompanies the LTO code instead.
    assert_eq!(check("nvlink-lto", "-arch=sm_75 -dlto main.o mix.both.o").verdict(), "pass");
}

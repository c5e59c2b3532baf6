//! Tests of HIP device links with no compiler driver installed, and of `libs` and `why-undefined` on HIP objects.

use crate::support::{NVAR, Report, Scratch, fixture, section_offset};

const DRIVERS: [&str; 3] = ["hip", "hip-clang", "hip-new"];
const FIELD_AT: &str = "_Z8field_atf";

/// Puts one driver's objects in `own`, and its `field.o` as an archive in `release`.
fn with_objects(driver: &str) -> Scratch {
    let scratch = Scratch::with(&[]);
    scratch.ok(&format!(
        "mkdir own release; cp $F/{driver}/probe*.o $F/{driver}/gate*.o $F/{driver}/switch*.o own
         nvar extract --archive release/libField_rocm.a $F/{driver}/field.o"
    ));
    scratch
}

/// Checks a HIP link. Without a driver the host link stays unknown, so a valid device link shows as a report without
/// errors.
fn link(scratch: &Scratch, rest: &str) -> Report {
    let command = format!("hipcc -fgpu-rdc --hip-link --offload-arch=gfx906 -o out {rest}");
    scratch.report(&format!("PATH= '{NVAR}' check --search release FORMAT -- {command}"))
}

#[test]
fn only_live_code_needs_a_definition() {
    for driver in DRIVERS {
        let scratch = with_objects(driver);
        for object in ["probe", "probe_debug"] {
            let report = link(&scratch, &format!("own/{object}.o"));
            assert_eq!((report.verdict(), report.all("/symbol")), ("fail", vec![FIELD_AT]), "{driver} {object}");
            assert_eq!(report.all("/call_chain/0/function"), ["probe(float*)"]);
            assert_eq!(report.all("/defined_in/0/file"), ["release/libField_rocm.a"]);
        }
        let report = link(&scratch, "own/probe.o -Lrelease -lField_rocm");
        assert_eq!((report.verdict(), report.all("/code")), ("unknown", vec!["unmodelled-command"]), "{driver}");
    }
}

#[test]
fn the_report_names_the_clang_that_was_assumed() {
    for (driver, clang, kind) in [("hip", 15, "old"), ("hip-clang", 22, "old"), ("hip-new", 22, "new")] {
        let report = link(&with_objects(driver), "own/probe.o");
        assert_eq!(report.0["hip"], serde_json::json!({ "clang": clang, "source": "inputs", "driver": kind }));
    }
}

#[test]
fn an_archive_clashes_with_its_own_object_only_if_all_members_are_extracted() {
    for (driver, clashes) in DRIVERS.into_iter().zip([false, true, true]) {
        let report = link(&with_objects(driver), &format!("$F/{driver}/field.o -Lrelease -lField_rocm"));
        assert_eq!(report.all("/code").contains(&"duplicate-device-symbol"), clashes, "{driver}");
        assert_eq!(report.all("/symbol").contains(&FIELD_AT), clashes, "{driver}");
    }
}

#[test]
fn a_use_that_the_optimiser_may_remove_is_no_error() {
    for driver in DRIVERS {
        let scratch = with_objects(driver);
        let folded = link(&scratch, "own/gate_folded.o own/switch.o");
        assert_eq!((folded.verdict(), folded.all("/code")), ("unknown", vec!["undecided-link"]), "{driver}");
        assert_eq!(folded.all("/demangled"), ["gated(int)", "ignored(int)"]);

        let firm = link(&scratch, "own/gate_firm.o own/switch.o");
        assert_eq!((firm.verdict(), firm.all("/demangled")), ("fail", vec!["always(int)", "mixed(int)"]), "{driver}");
        let notes = firm.all("/notes/0");
        assert!(matches!(notes[..], [note] if note.contains("mixed(int)") && note.contains("optimiser")), "{notes:?}");
    }
    let unoptimised = link(&with_objects("hip-clang"), "own/gate_folded.o own/switch.o -O0");
    assert_eq!(unoptimised.verdict(), "fail");
}

#[test]
fn code_that_the_driver_skips_is_distinguished_from_missing_code() {
    let scratch = with_objects("hip-clang");
    scratch.ok("rm release/*; nvar extract $F/hip-clang/field.o -o field.rocm_o; cp $F/hip/field.o early.o");
    for (input, cause) in [
        ("field.rocm_o", "named *.o"),
        ("-Wl,$F/hip-clang/field.o", "what follows -Wl,"),
        ("early.o", "a different offload driver or release"),
    ] {
        let report = link(&scratch, &format!("own/probe.o {input}"));
        assert!(matches!(report.all("/cause")[..], [own] if own.contains(cause)), "{input}: {report:?}");
    }
}

#[test]
fn a_target_without_code_fails_only_the_early_link() {
    for (driver, fails) in DRIVERS.into_iter().zip([true, false, false]) {
        let report = link(&with_objects(driver), &format!("$F/{driver}/field.o --offload-arch=gfx908"));
        assert_eq!(report.verdict() == "fail", fails, "{driver}");
        assert!(report.all("/code").contains(&"missing-target"), "{driver}");
    }
}

#[test]
fn cuda_and_hip_code_do_not_resolve_each_others_symbols() {
    let scratch = with_objects("hip-clang");
    scratch.ok("cp $F/clang-cuda/field_bitcode.o $F/clang-cuda/plain.o $F/cuda12.4/field.o own");
    let report = scratch.report("nvar why-undefined --only device own/gate_firm.o own/plain.o $F/hip-clang/field.o");
    assert!(report.all("/symbol").contains(&FIELD_AT));
    assert_eq!(link(&scratch, "own/probe.o own/field.o").all("/symbol"), [FIELD_AT]);
    let by_nvcc = scratch.check("", "", "nvcc -dlink -arch=sm_80 cuda12.4/field.o hip-clang/probe.o -o out.o");
    assert_eq!(by_nvcc.verdict(), "pass");
}

#[test]
fn the_cuda_objects_of_clang_are_read_and_nvlink_skips_them() {
    let scratch = Scratch::with(&["fixtures/clang-cuda"]);
    let report = scratch.report("nvar why-undefined --only device plain.o");
    assert_eq!((report.all("/symbol"), report.all("/defined_in/0/file")), (vec![FIELD_AT], vec!["field_bitcode.o"]));
    assert_eq!(scratch.report("nvar why-undefined --only device plain.o field_bitcode.o").verdict(), "pass");
    let by_nvcc = scratch.check("", "", "nvcc -dlink -arch=sm_80 cuda12.4/field.o clang-cuda/plain.o -o out.o");
    assert_eq!((by_nvcc.verdict(), by_nvcc.all("/code")), ("pass", vec!["lost-device-code"]));
}

#[test]
fn spirv_is_named_and_passed_through() {
    let scratch = Scratch::with(&["fixtures/hip-clang"]);
    scratch.ok("nvar extract switch_spirv.o -o kept.o; nvar why-undefined kept.o").says(&["SPIR-V", "unknown"]);
}

#[test]
fn libs_and_why_undefined_find_a_rocm_archive() {
    for driver in DRIVERS {
        let scratch = with_objects(driver);
        assert_eq!(scratch.ok("nvar libs own/probe.o --search release").stdout, "-Lrelease -lField_rocm\n");
        scratch.sh("nvar libs own/probe.o").exits(1).says(&["field_at(float)"]);

        scratch.ok("nvar extract --archive own/libProbe_rocm.a own/probe.o");
        let report = scratch.report("nvar why-undefined own/libProbe_rocm.a --search release --symbol field_at");
        assert_eq!(report.findings()[0]["targets"], serde_json::json!(["gfx906", "gfx90a:xnack+"]));
        assert!(report.first_fixes()[0].starts_with("add -Lrelease -lField_rocm"));
        let both = scratch.report("nvar why-undefined own/libProbe_rocm.a release/libField_rocm.a");
        assert_eq!(both.all("/demangled"), ["retired(float)"]);
        assert!(both.all("/notes/0")[0].starts_with("no kernel in the inputs calls"));
    }
}

#[test]
fn a_damaged_object_never_panics() {
    let scratch = with_objects("hip-new");
    let object = fixture("hip-new/gate_firm.o");
    let start = section_offset(&object, ".llvm.offloading");
    for offset in (0..160).step_by(4).chain((160..4000).step_by(61)).map(|offset| start + offset) {
        let mut damaged = object.clone();
        damaged[offset..offset + 4].fill(0xff);
        scratch.write("damaged.o", damaged);
        link(&scratch, "damaged.o own/switch.o");
    }
}

//! Tests of `check FILE --gpu` on HIP code objects.

use crate::support::{Report, Scratch, fixture, section_offset};

fn check(arguments: &str) -> Report {
    Scratch::with(&[]).report(&format!("cd $F/hip-linked; nvar check {arguments}"))
}

/// Returns the kernels that the errors list, and those that the warnings list.
fn failing_kernels(arguments: &str) -> [String; 2] {
    let report = check(arguments);
    ["error", "warning"].map(|severity| report.kernels(severity).join(" "))
}

#[test]
fn every_form_of_finished_code_lists_its_gpus() {
    for (file, gpus) in [
        ("bare.hsaco", &["gfx90a:xnack+"][..]),
        ("bundled.co", &["gfx1100", "gfx906"]),
        ("../hip/field_whole.o", &["gfx906", "gfx90a:xnack+"]),
        ("../hip-new/field_whole.o", &["gfx906", "gfx90a:xnack+"]),
        ("../hip-clang/field_compressed.o", &["gfx906", "gfx90a:xnack+"]),
        ("../hip-clang/field_compressed_v2.o", &["gfx906", "gfx90a:xnack+"]),
    ] {
        assert_eq!(check(file).0["gpus"]["compiled"], serde_json::json!(gpus), "{file}");
        assert_eq!(check(&format!("{file} --gpu {}", gpus.join(","))).findings().len(), 0, "{file}");
        assert_eq!(check(&format!("{file} --gpu gfx942")).all("/code"), ["no-kernel-image"], "{file}");
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn a_target_feature_must_match_the_gpu() {
    assert_eq!(failing_kernels("libNarrow.so --gpu gfx90a:sramecc+:xnack-"), ["", ""]);
    assert_eq!(failing_kernels("libNarrow.so --gpu gfx90a:xnack+"), ["_Z6narrowPi", ""]);
    assert_eq!(failing_kernels("libNarrow.so --gpu gfx90a"), ["", "_Z6narrowPi"]);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn generic_code_runs_only_on_its_family() {
    assert_eq!(failing_kernels("libGeneric.so --gpu gfx900,gfx906:xnack-"), ["", ""]);
    assert_eq!(failing_kernels("libGeneric.so --gpu gfx90a"), ["_Z7genericPi", ""]);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn each_bundle_is_checked_alone_and_an_architecture_specific_one_only_warns() {
    assert_eq!(failing_kernels("libCompressedV1.so --gpu gfx908"), ["_Z5firstPi", ""]);
    assert_eq!(failing_kernels("libSpecial.so --gpu gfx906"), ["", "_Z6narrowPi"]);
    assert_eq!(failing_kernels("libSpecial.so --gpu gfx1100"), ["_Z4widePi _Z6narrowPi", ""]);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn a_link_that_passed_may_hold_no_kernel() {
    assert_eq!(failing_kernels("libHollow.so --gpu gfx906"), ["", ""]);
    assert_eq!(failing_kernels("libHollow.so --gpu gfx908"), ["_Z6samplePf", ""]);
    assert_eq!(check("libUnlinked.so").all("/code"), ["missing-device-link"]);
    assert_eq!(check("libUnlinked.so").verdict(), "fail");
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn gpus_of_the_other_vendor_are_a_warning_unless_both_are_named() {
    for file in ["libNarrow.so --gpu sm_90", "../scenarios/arch-ptx-in-all/prog --gpu gfx90a"] {
        let report = check(file);
        assert_eq!((report.verdict(), report.all("/code")), ("pass", vec!["no-kernel-image"]), "{file}");
    }
    assert_eq!(check("libNarrow.so --gpu sm_90,gfx90a:xnack-").findings().len(), 0);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn kpack_and_damage_give_unknown() {
    let scratch = Scratch::with(&["fixtures/hip-linked"]);
    let library = fixture("hip-linked/libNarrow.so");
    let with = |section, offset: usize, bytes: &[u8]| {
        let (mut changed, start) = (library.clone(), section_offset(&library, section) + offset);
        changed[start..start + bytes.len()].copy_from_slice(bytes);
        scratch.write("libNarrow.so", changed);
        scratch.report("nvar check libNarrow.so --gpu gfx906")
    };
    let packed = with(".hipFatBinSegment", 0, b"HIPK");
    assert!(packed.verdict() == "unknown" && packed.all("/cause")[0].contains("kpack"), "{packed:?}");
    assert_eq!(with(".hip_fatbin", 24, &[0xff; 8]).verdict(), "unknown");
    for offset in (0..200).step_by(8).chain((4096..8000).step_by(53)) {
        with(".hip_fatbin", offset, &[0xff; 4]);
    }
}

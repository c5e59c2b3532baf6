//! Tests of `why-undefined` on host symbols. The linked fixtures need this machine's libc.

use crate::support::{Report, Scratch};

fn in_case(case: &str, script: &str) -> Report {
    Scratch::with(&[&format!("fixtures/{case}")]).report(&format!("export LD_LIBRARY_PATH=$F/runtime\n{script}"))
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn valid_binaries_pass() {
    assert!(
        in_case("shared-unlinked", "nvar why-undefined libFill_final.so libFillOwn.so app_final").findings().is_empty()
    );
    assert!(in_case("chain", "nvar why-undefined lib/lib*.so lib/pluginGood.so").findings().is_empty());
    assert!(in_case("patch-release", "nvar why-undefined dev/lib/*/pluginCluster.so").findings().is_empty());
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn libraries_that_no_device_link_covers() {
    let report = in_case("shared-unlinked", "nvar why-undefined libFill.so");
    assert_eq!(report.all("/cause"), ["no device link covers fill.cu and grid.cu"]);
    assert_eq!((report.all("/code"), report.all("/stage")), (vec!["missing-device-link"], vec!["load"]));
    assert_eq!(report.all("/referenced_by/0/file"), ["libFill.so", "libGrid.so"]);
    assert_eq!(report.all("/defined_in/0/file"), ["libFill_final.so"]);
    assert!(report.first_fixes()[0].ends_with("--no-as-needed libFill_final.so -Wl,--pop-state"));
    assert!(report.all("/fixes/1/description")[0].ends_with("... libFill_static.a libGrid_static.a"));
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn a_fix_includes_the_modules_that_are_covered_already() {
    let report = in_case("shared-unlinked", "nvar why-undefined app_half");
    assert_eq!(report.all("/source_file"), ["fill.cu"]);
    assert!(report.first_fixes()[0].contains("instead of the device link in libGrid_final.so"));
    assert!(report.all("/fixes/1/description")[0].ends_with("... libFill_static.a libGrid_static.a"));
    let report = in_case("chain", "rm tmp/*; nvar why-undefined lib/pluginNoDlink.so --search static");
    assert!(report.first_fixes()[0].contains("together with static/libStep_nv.a static/libField_nv.a"));
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn an_unlinked_library_shows_its_undefined_device_symbols_too() {
    let report = in_case(
        "shared-unlinked",
        "mkdir away; mv libGrid* libFillOwn.so away; nvar why-undefined libFill.so --only device",
    );
    assert_eq!(report.all("/demangled"), ["cell_of(float)"]);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn a_missing_host_library_is_the_one_with_the_host_code() {
    // libLaunch.so and the _nv archives define both symbols too, from device-only copies.
    let report = in_case("chain", "nvar why-undefined lib/pluginNoHostLib.so --search .");
    assert_eq!(report.all("/code"), ["missing-host-library"]);
    assert_eq!(report.all("/defined_in/0/file"), ["lib/libField.so", "lib/libStep.so"]);
    assert!(report.all("/defined_in/1/file").is_empty());
    assert!(report.first_fixes().contains(&"add -Llib -lStep to the host link of pluginNoHostLib.so"));

    let report = in_case("chain", "rm lib/lib*; nvar why-undefined lib/pluginNoHostLib.so --search static");
    assert!(report.all("/defined_in/0/file").is_empty());
    assert!(report.all("/notes/0")[0].contains("kernels never register"));
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn each_binary_is_checked_alone_and_a_shared_error_is_reported_once() {
    assert_eq!(in_case("chain", "nvar why-undefined lib/pluginGood.so lib/pluginNoHostLib.so").findings().len(), 2);
    assert_eq!(
        in_case("shared-unlinked", "nvar why-undefined libFill.so ./libFill.so app_unlinked").findings().len(),
        2
    );
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn a_library_that_is_not_found_accounts_for_its_symbols() {
    let report = in_case("patch-release", "nvar why-undefined dev/lib/*/pluginClusterNoFull.so --search full");
    assert_eq!(report.all("/cause"), ["the loader cannot find libCalib.so"]);
    assert_eq!((report.all("/library"), report.all("/source_file")), (vec!["libCalib.so"], vec!["calib.cu"]));
    assert!(report.first_fixes()[0].starts_with("add full/lib/el9_amd64_gcc12 to LD_LIBRARY_PATH"));
    let fixed =
        "LD_LIBRARY_PATH=$LD_LIBRARY_PATH:full/lib/el9_amd64_gcc12 nvar why-undefined dev/lib/*/pluginClusterNoFull.so";
    assert_eq!(in_case("patch-release", fixed).verdict(), "pass");
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn a_damaged_dependency_is_a_finding() {
    let report = in_case("shared-unlinked", "head -c 5000 libFill.so >libGrid.so; nvar why-undefined libFill_final.so");
    assert_eq!(report.all("/library"), ["libGrid.so"]);
    assert!(report.first_fixes().contains(&"rebuild or remove libGrid.so"));
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn another_build_of_a_module_is_a_stale_device_link() {
    let report = in_case("patch-release", "nvar why-undefined dev/lib/*/pluginClusterRenamed.so --search full");
    assert_eq!(report.all("/code"), ["stale-device-link"]);
    assert!(report.all("/cause")[0].ends_with("calib.cu than the one in renamed/lib/el9_amd64_gcc12/libCalib.so"));
    assert!(report.all("/fixes/1/description")[0].starts_with("load full/lib/el9_amd64_gcc12/libCalib.so"));
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn symbols_of_the_compilers_default_libraries_are_not_reported() {
    assert!(in_case("cuda12.4", "nvar why-undefined track.o field.o dlink.o").findings().is_empty());
    assert!(in_case("host", "nvar why-undefined groups.o corners.o gcc_merged.o").findings().is_empty());
    assert_eq!(in_case("host", "nvar why-undefined linkage.o").all("/symbol"), ["elsewhere"]);
    assert_eq!(
        in_case("cuda12.4", "nvar why-undefined track.o field.o dlink_field.o").all("/source_file"),
        ["track.cu"]
    );
    assert_eq!(
        in_case("cuda12.4", "nvar why-undefined --only host merged.o").all("/source_file"),
        ["field.cu", "track.cu"]
    );
    assert_eq!(in_case("cuda12.4", "nvar why-undefined track_host_lto.o").all("/code"), ["missing-device-link"]);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn objects_of_any_kind_show_who_needs_and_who_defines() {
    for object in ["groups.o", "gcc_fat.o", "llvm_thin.o"] {
        let report =
            in_case("host", &format!("rm gcc_merged.o; nvar ar crT libShape.a corners.o; nvar why-undefined {object}"));
        assert_eq!((report.all("/demangled"), report.all("/stage")), (vec!["corners(int)"], vec!["host-link"]));
        assert_eq!(report.first_fixes(), ["add -L. -lShape to the host link"]);
    }
    let same_names = "mkdir a b; mv groups.o a/util.o; mv corners.o b/util.o; nvar why-undefined a/util.o --search b";
    assert_eq!(in_case("host", same_names).first_fixes(), ["add b/util.o to the host link"]);
    assert_eq!(in_case("host", "nvar why-undefined groups.o").all("/referenced_by/0/function"), ["count()"]);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn hip_objects_need_their_device_link() {
    for driver in ["hip", "hip-clang"] {
        let report = in_case(driver, "nvar why-undefined --only host field.o");
        assert_eq!(report.all("/cause"), ["no HIP device link covers field.o"]);
        assert_eq!(in_case(driver, "nvar why-undefined field_whole.o").verdict(), "pass");
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn without_the_system_libraries_of_a_processor_only_gpu_symbols_are_checked() {
    let report = in_case("host", "nvar why-undefined clang_aarch64.o");
    assert_eq!((report.verdict(), report.all("/code")), ("unknown", vec!["missing-system-libraries"]));
    assert_eq!(
        in_case("cuda12.4", "nvar why-undefined --only host track_powerpc64le.o").all("/source_file"),
        ["track.cu"]
    );
}

//! Tests the corrected commands and other fixes of `check`, and the flags that `libs` prints.

use crate::support::{Scratch, items};

const ARCH: &str = "el9_amd64_gcc12";
const AREAS: &str = "CMSSW_BASE=dev CMSSW_RELEASE_BASE=patch CMSSW_FULL_RELEASE_BASE=full";

fn fix(case: &str, args: &str) -> Option<String> {
    let report =
        Scratch::with(&[]).check(&format!("links/{case}"), "--cuda-version 12.4", &format!("nvcc -dlink {args}"));
    assert_eq!(report.verdict(), "fail", "{args}");
    Some(report.command()?.strip_prefix("nvcc -dlink ").unwrap().to_owned())
}

#[test]
fn each_error_in_the_command_is_fixed() {
    for (case, broken, fixed) in [
        ("nvlink-search", "-arch=sm_75 main.o -Lgood -lcudadevrt", "-arch=sm_75 main.o -Lgood -lgain -lcudadevrt"),
        ("nvlink-search", "-arch=sm_75 main.o -Lstale,good -lgain", "-arch=sm_75 main.o -Lstale,good good/libgain.a"),
        ("nvlink-search", "-arch=sm_75 main.o -Lboth -lgain", "-arch=sm_75 main.o -Lboth -lgain both/libgain.a"),
        ("nvlink-search", "-arch=sm_75 main.o -Lgood nowhere/libgain.a", "-arch=sm_75 main.o -Lgood good/libgain.a"),
        ("nvlink-archives", "-arch=sm_75 main.o -L. -lscale,copy", "-arch=sm_75 main.o -L. -lscale"),
        ("nvlink-archives", "-arch=sm_75 main.o -lcopy", "-arch=sm_75 main.o -lcopy -L."),
        ("nvlink-archives", "-arch=sm_75 main.o scale.o scale.o", "-arch=sm_75 main.o scale.o"),
        ("nvlink-cudadevrt", "-arch=sm_75 builtin.o -L. -lcudadevrt -ltwice", "-arch=sm_75 builtin.o -L. -ltwice"),
        ("nvlink-cudadevrt", "-arch=sm_75 -cudadevrt none nested.o", "-arch=sm_75 nested.o"),
        ("nvlink-inputs", "-arch=sm_75 main.o sub/libthin.a", "-arch=sm_75 main.o sub/../clamp.o"),
        ("nvlink-arch", "-arch=sm_80 main.o sass86.o", "-arch=sm_80 main.o sass80.o"),
        ("nvlink-arch", "-arch=sm_75 main.o ptx80.o", "-arch=sm_80 main.o ptx80.o"),
        ("nvcc-commands", "-arch=sm_80 main.o gain.o linked.o", "-arch=sm_80 main.o gain.o"),
        (
            "nvlink-arch",
            "-gencode arch=compute_75,code=sm_75 -gencode arch=compute_86,code=[sm_86,compute_86] main.o sass86.o",
            "-gencode arch=compute_86,code=[sm_86,compute_86] main.o sass86.o",
        ),
        (
            "nvcc-commands",
            "-arch=sm_35 -fPIC main.o @crlf.rsp",
            "-arch=sm_80 -Xcompiler -fPIC main.o --options-file crlf.rsp",
        ),
        // An options file is expanded only if something in it has to change.
        (
            "nvcc-commands",
            "-arch=sm_80 main.o -optf names.rsp ./long_text.o -Lnowhere/lib",
            "-arch=sm_80 main.o -optf names.rsp gain.o ./long_text.o -Lnowhere/lib",
        ),
        ("nvcc-commands", "-arch=sm_80 -optf runtime.rsp", "-arch=sm_80 main.o -Llib -lgain -lcudadevrt"),
    ] {
        assert_eq!(fix(case, broken).as_deref(), Some(fixed), "{broken}");
    }
}

#[test]
fn a_fix_neither_silences_the_linker_nor_drops_code() {
    for (case, broken) in [
        ("nvlink-archives", "-arch=sm_75 main.o -L. -lextra"),
        ("nvlink-definitions", "-arch=sm_75 traced.o quiet.o"),
        ("nvlink-limits", "-arch=sm_75 main.o recursive.o -Werror all-warnings"),
        ("nvlink-limits", "-arch=sm_75 main.o recursive.o uploaded_table.o"),
        ("nvlink-inputs", "-arch=sm_75 main.o clamp.o absent.o"),
        // nvar cannot check the result.
        ("nvlink-lto", "-arch=sm_75 -dlto main.lto.o -L. -lcudadevrt -lmix_lto"),
    ] {
        assert_eq!(fix(case, broken), None, "{broken}");
    }
}

#[test]
fn a_fix_adds_transitive_dependencies_in_the_order_of_the_areas() {
    let line = format!("{AREAS} nvcc -dlink -arch=sm_75 dev/tmp/cluster.cu.o");
    let report = Scratch::with(&[]).check("patch-release", "", &line);
    let flags = format!("-Ldev/static/{ARCH} -Lfull/static/{ARCH} -lDigi_nv -lCalib_nv");
    assert_eq!(report.command().unwrap(), format!("{line} {flags}"));
    assert_eq!(report.first_fixes(), [format!("add {flags} (and -lDigi and -lCalib to the host link)")]);
}

#[test]
fn a_library_that_cannot_be_linked_is_skipped_for_the_next() {
    let scratch = Scratch::with(&[]);
    // The first archive has the definition twice, and the second has a kernel with an undefined symbol.
    scratch.ok("mkdir in 1 2 3; cd $F/links/nvlink-archives; cp main.o $OLDPWD/in
        cp libboth.a $OLDPWD/1; cp libextra.a $OLDPWD/2; cp libscale_nv.a $OLDPWD/3");
    assert_eq!(scratch.ok("nvar libs in/main.o --search .").stdout, "-L3 -lscale_nv\n");
}

#[test]
fn libs_prints_flags_for_a_shell() {
    let scratch = Scratch::with(&["fixtures/patch-release"]);
    let libs = |args: &str| scratch.ok(&format!("{args} dev/tmp/cluster.cu.o")).stdout;
    let in_order = format!("-Ldev/static/{ARCH} -Lfull/static/{ARCH} -lDigi_nv -lCalib_nv\n");
    assert_eq!(libs(&format!("{AREAS} nvar libs")), in_order);
    assert_eq!(libs("nvar libs --search dev --search old --search full"), in_order);
    assert_eq!(scratch.ok("nvar libs $F/cuda12.4/field.o $F/host/groups.o").stdout, "\n");

    // Libraries that are already on the link are not printed, and an archive that -l would not find is named by its
    // path.
    let given = format!("-- -arch=sm_80 -Ldev/static/{ARCH} -lDigi_nv");
    scratch.ok(&format!("mv full 'the release'; touch dev/static/{ARCH}/libCalib_nv.so"));
    let printed = scratch.ok(&format!("nvar libs dev/tmp/cluster.cu.o --search 'the release' {given}")).stdout;
    assert_eq!(printed, format!("\"the release/static/{ARCH}/libCalib_nv.a\"\n"));
    let report = scratch.report(&format!("nvar libs FORMAT dev/tmp/cluster.cu.o --search 'the release' {given}"));
    assert_eq!(report.0["flags"][0], format!("the release/static/{ARCH}/libCalib_nv.a"));
}

#[test]
fn libs_prints_nothing_if_no_library_completes_the_link() {
    let scratch = Scratch::with(&["fixtures/patch-release"]);
    let ran =
        scratch.sh("nvar libs dev/tmp/cluster.cu.o --search dev").exits(1).says(&["used by libDigi_nv.a", "gain(int)"]);
    assert_eq!(ran.stdout, "");
    scratch.sh("nvar libs absent.o").exits(2).says_on_stderr(&["absent.o: No such file"]);
    scratch
        .sh("nvar libs $F/links/nvlink-arch/sass80.o $F/links/nvlink-arch/sass90a.o")
        .exits(2)
        .says_on_stderr(&["no target in common"]);
}

#[test]
fn a_path_that_is_not_utf8_is_exact_for_a_shell_and_gives_json_no_command() {
    let scratch = Scratch::with(&[]);
    scratch.ok(r"directory=$(printf 'lib\377'); mkdir in $directory; cd $F/links/nvlink-search; cp main.o $OLDPWD/in; cp good/* $OLDPWD/$directory");
    scratch.ok(r#"eval "nvar check -- env PATH= nvcc -dlink -arch=sm_75 in/main.o $(nvar libs in/main.o --search .)""#);
    let report = scratch.report("nvar check FORMAT --search . -- env PATH= nvcc -dlink -arch=sm_75 in/main.o");
    assert_eq!((report.verdict(), report.command()), ("fail", None));
}

#[test]
fn in_a_scram_area_a_fix_is_worded_for_the_buildfile() {
    let scratch = Scratch::with(&["fixtures/patch-release"]);
    scratch.ok("mkdir -p full/src/Ca/rry full/src/Cal/ib");
    let link = "nvcc -dlink -arch=sm_75 dev/tmp/cluster.cu.o -Ldev/static/el9_amd64_gcc12 -lDigi_nv";
    let report =
        scratch.report(&format!("CMSSW_BASE=$PWD/dev CMSSW_RELEASE_BASE=$PWD/full nvar check FORMAT -- {link}"));
    let lines = items(&report.findings()[0]["fixes"]).filter_map(|fix| fix["buildfile"][0].as_str());
    assert_eq!(Vec::from_iter(lines), [r#"<use name="Cal/ib"/>"#]);
}

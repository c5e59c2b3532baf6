//! Tests of `check` on host links, where nvar knows each linker by its name alone. oracle/host_links.rs runs the
//! linkers.

use crate::support::synthetic::with_huge_fatbin;
use crate::support::{NVAR, Scratch, fixture};

const PLUGIN: &str = "-shared tmp/plugin.cu.o tmp/plugin_cudadlink.o $F/runtime/libcudart.so";

fn chain() -> Scratch {
    Scratch::with(&["fixtures/chain"])
}

#[test]
fn a_device_link_names_the_host_libraries_that_it_requires() {
    let scratch = chain();
    let command = "nvcc -dlink -arch=sm_75 tmp/plugin.cu.o -Lstatic -lStep_nv -lField_nv";
    let report = scratch.check_without_tools(command);
    assert!(report.findings().is_empty());
    let libraries = serde_json::json!([
        { "device_input": "static/libStep_nv.a", "source_files": ["step.cu"], "link_with": "-lStep" },
        { "device_input": "static/libField_nv.a", "source_files": ["field.cu"], "link_with": "-lField" },
    ]);
    assert_eq!(report.0["host_link_needs"], libraries);
    scratch.ok(&format!("nvar check --strict -- {command}")).says(&["the host link will need -lStep -lField\n"]);
}

#[test]
fn a_device_link_warns_of_a_module_that_host_lto_hides() {
    let report = chain().check("cuda12.4", "", "nvcc -dlink -arch=sm_75 field.o track_host_lto.o");
    assert_eq!((report.verdict(), report.all("/code")), ("pass", vec!["lost-device-code"]));
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn what_is_left_for_the_loader_is_a_warning() {
    let scratch = chain();
    let valid = scratch.check_without_tools(&format!("ld.bfd {PLUGIN} -Llib -lStep -lField"));
    assert_eq!((valid.findings(), valid.0["linker"].as_str()), (&[][..], Some("bfd")));

    let late = scratch.check_without_tools(&format!("ld.gold {PLUGIN} -Llib -lField"));
    assert_eq!(
        (late.verdict(), late.all("/code"), late.all("/stage")),
        ("pass", vec!["missing-host-library"], vec!["load"])
    );
    assert_eq!(late.first_fixes(), ["add -Llib -lStep to the host link"]);
    scratch.sh(&format!("nvar check --strict -- ld.gold {PLUGIN} -Llib -lField")).exits(1);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn a_device_only_copy_is_no_host_library() {
    let scratch = chain();
    let alone = scratch.check_without_tools(&format!("ld.lld {PLUGIN} -Lstatic -Llib -lStep_nv -lField"));
    assert_eq!((alone.all("/code"), alone.all("/stage")), (vec!["device-only-copy"], vec!["launch"]));
    assert_eq!(alone.first_fixes(), ["link -Llib -lStep instead"]);

    assert!(
        scratch
            .check_without_tools(&format!("ld.lld {PLUGIN} -Lstatic -Llib -lStep_nv -lStep -lField"))
            .findings()
            .is_empty()
    );
}

#[test]
fn a_missing_library_is_searched_for_but_the_old_output_is_not_suggested() {
    let scratch = chain();
    let command = |output| format!("PATH= '{NVAR}' check FORMAT --search . -- ld.lld {PLUGIN} -lStep -o {output}");
    let report = scratch.report(&command("new.so"));
    assert_eq!((report.all("/code"), report.all("/library")), (vec!["missing-library"], vec!["-lStep"]));
    assert!(report.command().unwrap().ends_with("-o new.so -Llib"));
    assert_eq!(scratch.report(&command("lib/libStep.so")).command(), None);
}

#[test]
fn what_is_not_modelled_is_unknown() {
    let scratch = chain();
    scratch.write("layout.ld", "SECTIONS { .text : { *(.text) } }");
    scratch.write("loop.ld", "INPUT ( loop.ld loop.ld )");
    for (rest, reason) in [
        ("-T layout.ld", "what -T does"),
        ("-z nonsense", "what -z nonsense does"),
        ("-m elf_i386", "what -m elf_i386 does"),
        ("--icf=all", "what --icf=all does"),
        ("--defsym a=b+1", "what --defsym a=b+1 does"),
        ("--fatal-warnings", "what --fatal-warnings does"),
        ("layout.ld", "a linker script with SECTIONS"),
        ("loop.ld", "too many linker scripts"),
        ("$F/host/gcc_slim.o", "does not run GCC's plugin"),
    ] {
        let report = scratch.check_without_tools(&format!("ld.bfd {PLUGIN} {rest}"));
        assert_eq!(report.verdict(), "unknown", "{rest}");
        assert!(report.all("/cause").iter().any(|cause| cause.contains(reason)), "{rest}: {report:?}");
    }
    assert_eq!(scratch.check_without_tools(&format!("ld {PLUGIN}")).verdict(), "unknown");
}

#[test]
fn the_verdict_is_unknown_where_linker_releases_differ() {
    let scratch = chain();
    scratch.write("gone.map", "{ global: gone; };");
    let verdict = |rest| {
        scratch.check_without_tools(&format!("ld.lld {PLUGIN} --version-script=gone.map {rest}")).verdict().to_owned()
    };
    assert_eq!(["", "--no-undefined-version", "--undefined-version"].map(verdict), ["unknown", "fail", "pass"]);
}

#[test]
fn response_files_stay_unless_a_fix_changes_them_and_may_not_loop() {
    let scratch = chain();
    scratch.write("line.rsp", "-shared\r\n'tmp/plugin.cu.o'\r\n-lStep\r\n");
    let report = scratch.report(&format!("PATH= '{NVAR}' check FORMAT --search lib -- ld.lld @line.rsp"));
    assert_eq!(report.command().unwrap(), "ld.lld @line.rsp -Llib");
    scratch.write("loop.rsp", "@loop.rsp @loop.rsp");
    assert_eq!(scratch.check_without_tools("ld.lld @loop.rsp").all("/code"), ["unusable-input"]);
}

/// The file is sparse, and nvar reads only its headers.
#[test]
fn device_code_past_two_gibibytes_fails_where_the_layout_is_certain() {
    let scratch = Scratch::with(&[]);
    scratch.write("large.o", with_huge_fatbin(fixture("cuda12.4/field_whole.o")));
    scratch.ok("truncate -s 3G large.o");

    let report = scratch.check_without_tools("ld.bfd -shared large.o");
    assert_eq!(report.all("/cause"), ["2.25 GiB of device code makes the output larger than 2 GiB"]);
    assert_eq!(report.all("/shares/0/file"), ["large.o"]);
    assert_eq!(scratch.check_without_tools("ld.lld -shared large.o").verdict(), "unknown");
}

//! Tests how `check` finds the tool, its toolkit and its version. recorded_links.rs covers the options.

use serde_json::json;

use crate::support::Scratch;
use crate::support::synthetic::host_object;

const LINK: &str = "-dlink -arch=sm_75 $F/cuda12.4/track.o $F/cuda12.4/field.o -o out.o";

/// Writes a mock toolkit with one library of device code. Its tools create the file `ran` on any call but `nvcc
/// --version`.
fn with_toolkit(version: &str) -> Scratch {
    let scratch = Scratch::with(&[]);
    scratch.ok("mkdir -p cuda/bin cuda/lib64; nvar ar crs cuda/lib64/libown.a $F/cuda12.4/field.o");
    let script = format!(
        "#!/bin/sh\n[ \"$*\" = --version ] || touch ran\necho 'Cuda compilation tools, release {version}, V{version}.1'\n"
    );
    scratch.write("cuda/bin/nvcc", script);
    scratch.write("cuda/bin/nvlink", "#!/bin/sh\ntouch ran\n");
    scratch.write(
        "cuda/bin/nvcc.profile",
        "TOP = $(_HERE_)/..\r\nLIBRARIES =+ $(_SPACE_) \"-L$(TOP)/$(_TARGET_DIR_)/lib$(_TARGET_SIZE_)\"\r\n",
    );
    scratch.ok("chmod +x cuda/bin/*");
    scratch
}

#[test]
fn the_version_comes_from_the_option_then_the_compiler_then_the_inputs() {
    let scratch = with_toolkit("12.8");
    let cuda = |options: &str, program: &str| {
        scratch.report(&format!("nvar check FORMAT {options} -- {program} {LINK}")).0["cuda"].clone()
    };
    assert_eq!(
        cuda("--cuda-version 13.2.51", "cuda/bin/nvcc"),
        json!({"version": "13.2", "source": "option", "rules": "13.2"})
    );
    assert_eq!(cuda("", "cuda/bin/nvcc"), json!({"version": "12.8", "source": "nvcc", "rules": "12.9"}));
    assert_eq!(cuda("", "env PATH=$PWD/cuda/bin ccache nvcc")["version"], "12.8");
    assert_eq!(cuda("", "/absent/nvcc"), json!({"version": "12.4", "source": "inputs", "rules": "12.4"}));
    let nvlink = scratch.report("nvar check FORMAT -- cuda/bin/nvlink -arch=sm_75 $F/cuda12.4/field.o -o out.cubin");
    assert_eq!(nvlink.0["cuda"]["version"], "12.8");
    assert_eq!(scratch.names(), ["cuda"], "something was run or written");
    scratch.sh(&format!("nvar check --cuda-version latest -- nvcc {LINK}")).exits(2).says_on_stderr(&["not a version"]);
}

#[test]
fn the_toolkit_is_inferred_from_each_kind_of_image() {
    for (object, target, version) in [
        ("cuda12.1/field.o", "sm_75", "12.1"),
        ("cuda12.4/field_ptx.o", "sm_75", "12.4"),
        ("cuda12.9/track_sm100.o", "sm_100", "12.9"),
        ("cuda13.2/field.o", "sm_75", "13.2"),
        ("cuda13.5/track_grouped.o", "sm_75", "13.5"),
    ] {
        let report = Scratch::with(&[]).check("", "", &format!("nvlink -arch={target} {object} -o out.cubin"));
        assert_eq!(report.0["cuda"]["version"], version, "{object}");
    }
}

#[test]
fn nvcc_searches_the_directories_of_its_profile() {
    let scratch = with_toolkit("12.4");
    let verdict = |line: &str| {
        scratch
            .report(&format!("nvar check FORMAT -- {line} -arch=sm_75 $F/cuda12.4/track.o -lown -o out"))
            .verdict()
            .to_owned()
    };
    assert_eq!([verdict("cuda/bin/nvcc -dlink"), verdict("cuda/bin/nvlink")], ["pass", "fail"]);
}

#[test]
fn an_untested_release_accepts_any_target() {
    let verdict = |version| {
        let options = format!("--cuda-version {version}");
        Scratch::with(&[]).check("cuda12.1", &options, "nvcc -dlink -arch=sm_101 field.o").verdict().to_owned()
    };
    assert_eq!([verdict("13.2"), verdict("13.0")], ["fail", "pass"]);
}

#[test]
fn launchers_stay_in_front_of_the_corrected_command() {
    for launcher in
        ["ccache", "/usr/bin/sccache", "A=1 time -p nice -n 5 distcc", "cmake -E env --unset=A B=2", "env -i --"]
    {
        let report = Scratch::with(&[]).check(
            "links/nvlink-search",
            "",
            &format!("{launcher} nvcc -dlink -arch=sm_75 main.o -Lgood"),
        );
        assert_eq!(report.command().unwrap(), format!("{launcher} nvcc -dlink -arch=sm_75 main.o -Lgood -lgain"));
    }
}

#[test]
fn without_its_tools_a_command_is_unknown_unless_its_device_link_fails() {
    let verdict = |line| Scratch::with(&[]).check("cuda12.4", "", line).verdict().to_owned();
    assert_eq!(verdict("g++ track.o -o program"), "unknown");
    assert_eq!(verdict("env -C .. nvcc -dlink -arch=sm_75 track.o"), "unknown");
    assert_eq!(verdict("nvcc -arch=sm_75 track.o field.o -o program"), "unknown");
    assert_eq!(verdict("nvcc -arch=sm_75 -lib track.o -o libtrack.a"), "unknown");
    assert_eq!(verdict("nvcc -arch=sm_75 track.o -o program"), "fail");
}

#[test]
fn a_cycle_of_options_files_is_an_error() {
    let scratch = Scratch::with(&[]);
    scratch.write("loop.rsp", "-optf loop.rsp,loop.rsp");
    scratch
        .sh(&format!("nvar check -- nvcc {LINK} -optf loop.rsp"))
        .exits(1)
        .says(&["options file loop.rsp", "too many response files"]);
}

#[test]
fn nvar_expands_response_files_only_among_its_own_arguments() {
    let scratch = Scratch::with(&[]);
    scratch.write("own.rsp", "--cuda-version 12.9");
    scratch
        .sh(&format!("nvar check @own.rsp -- nvcc {LINK} @own.rsp"))
        .exits(1)
        .says(&["what to do with '@own.rsp'", "(CUDA 12.9)"]);
}

#[test]
fn damaged_device_code_is_unknown_and_names_its_file() {
    let scratch = Scratch::with(&[]);
    let mut object = crate::support::fixture("cuda12.4/field.o");
    let start = crate::support::section_offset(&object, "__nv_relfatbin");
    object[start + 100..start + 400].fill(0xff);
    scratch.write("field.o", object);
    let line =
        "nvar check -- env PATH= nvcc -dlink -gencode arch=compute_75,code=[sm_75,sm_80] $F/cuda12.4/track.o field.o";
    scratch.ok(line).says(&["warning[undecided-link]", "field.o\n", "the verdict is unknown"]);
}

#[test]
fn cuda_11_rejects_the_targets_and_options_of_later_releases() {
    let scratch = Scratch::with(&[]);
    scratch.write("empty.a", "!<arch>\n");
    scratch.write("a.o", host_object("f", &[]));
    for (arguments, verdicts) in [
        ("-arch=sm_35", ["pass", "pass", "pass", "fail"]),
        ("-arch=sm_90", ["fail", "pass", "pass", "pass"]),
        ("-arch=sm_90 -arch=sm_80", ["fail", "pass", "pass", "pass"]),
        ("-arch=sm_90a", ["fail", "pass", "fail", "pass"]),
        ("-arch=all", ["fail", "pass", "pass", "pass"]),
        ("-Xnvlink --variables-used=none", ["fail", "unknown", "pass", "pass"]),
        ("empty.a", ["fail", "fail", "pass", "pass"]),
    ] {
        let verdict = |version| {
            let report =
                scratch.report(&format!("nvar check FORMAT --cuda-version {version} -- nvcc -dlink a.o {arguments}"));
            report.verdict().to_owned()
        };
        assert_eq!(["11.2", "11.4", "11.8", "12.1"].map(verdict), verdicts, "{arguments}");
    }
}

#[test]
fn the_host_symbols_show_a_duplicate_in_lto_code() {
    let report = Scratch::with(&[]).check("cuda12.4", "", "nvcc -dlink -dlto -arch=sm_75 field_lto.o field.o");
    assert_eq!(report.verdict(), "fail");
    assert!(report.all("/code").contains(&"duplicate-device-symbol"));
}

#[test]
fn a_search_finds_the_lto_code_that_a_log_lacks() {
    let scratch = Scratch::with(&[]);
    scratch.ok("mkdir lib; nvar ar crs lib/libfield.a $F/cuda12.4/field_lto.o");
    scratch.write("log", "nvlink error   : Undefined reference to '_ZN5field2atEf' in 'lto.cubin'\n");
    scratch.sh("nvar explain log --search lib").exits(1).says(&["add -Llib -lfield to the device link"]);
}

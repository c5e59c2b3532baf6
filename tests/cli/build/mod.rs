//! Tests of `check --build` on small Ninja files, with no toolchain installed. oracle/builds.rs runs CMake.

mod commands;

use crate::support::{NVAR, Report, Scratch, row};

const RULES: &str = "
runtime = libcudart.so
rule ar
  command = rm -f $out && ar qc $out $in && ranlib $out
rule extract
  command = nvar extract --archive $out $in
rule dlink
  command = nvar run --pre -- nvcc -dlink -arch=sm_80 $in $libs -o $out
rule shared
  command = : && ld.bfd -shared @$out.rsp $flags $runtime $
      -o $out && :
  rspfile = $out.rsp
  rspfile_content = $in
rule compile
  command = nvcc -dc $in -o $out
";
const LIBRARIES: &str = "
build new$ directory/libGrid.so: shared grid.o
build libFill.so: shared fill.o new$ directory/libGrid.so
build libGrid_nv.a: extract grid.o
build libFill_static.a: ar fill.o
";
const FINAL: &str = "build libFinal.so: shared dlink.o libFill.so new$ directory/libGrid.so\n";

/// Writes two objects: fill.o has a kernel that calls device code in grid.o.
fn objects() -> Scratch {
    let scratch = Scratch::with(&["fixtures/runtime"]);
    scratch.ok("for name in Fill Grid; do nvar ar x $F/shared-unlinked/lib${name}_static.a; done");
    scratch
}

fn tree(statements: &str) -> Scratch {
    let scratch = objects();
    scratch.write("rules.ninja", RULES);
    scratch.write("build.ninja", format!("include rules.ninja\n{statements}"));
    scratch
}

fn check(scratch: &Scratch, options: &str) -> Report {
    scratch.report(&format!("PATH= '{NVAR}' check --build . {options}"))
}

#[test]
fn a_valid_tree_passes_in_any_order_and_nothing_is_written() {
    let scratch = tree(&format!("{FINAL}build dlink.o: dlink libFill_static.a libGrid_nv.a\n{LIBRARIES}"));
    let before = scratch.names();
    let report = check(&scratch, "--gpu sm_80");
    assert!(report.findings().is_empty(), "{report:?}");
    let counts =
        serde_json::json!({ "device_links": 1, "host_links": 3, "archives": 2, "loads": 1, "unchecked_steps": 0 });
    assert_eq!(report.0["counts"], counts);
    assert_eq!(scratch.names(), before);
    assert_eq!(check(&scratch, "--gpu sm_70").all("/code"), ["no-kernel-image"]);
}

#[test]
fn a_fix_may_use_an_unbuilt_archive_and_dependent_links_are_skipped() {
    let report = check(&tree(&format!("build dlink.o: dlink libFill_static.a\n{FINAL}{LIBRARIES}")), "");
    assert_eq!(report.all("/code"), ["undefined-device-symbol"]);
    assert_eq!(report.all("/origin/description"), ["the device link of dlink.o"]);
    assert_eq!(report.all("/referenced_by/0/member"), ["fill.o"]);
    assert_eq!(report.all("/defined_in/0/member"), ["grid_nv.o"]);
    assert_eq!(report.0["counts"]["unchecked_steps"], 1);
}

#[test]
fn a_library_that_only_a_flag_names_is_made_first() {
    let statements = format!("build dlink.o: dlink fill.o\n  libs = -L. -lGrid_nv\n{FINAL}{LIBRARIES}");
    assert!(check(&tree(&statements), "").findings().is_empty());
    let scratch = tree(&statements.replace("-L. -lGrid_nv", "--options-file libs"));
    scratch.write("libs", "libGrid_nv.a");
    assert!(check(&scratch, "").findings().is_empty());
}

#[test]
fn libraries_that_no_device_link_covers_fail_to_load() {
    let report = check(&tree(LIBRARIES), "");
    assert_eq!((report.all("/code"), report.all("/stage")), (vec!["missing-device-link"], vec!["load"]));
    assert_eq!(report.all("/source_file"), ["fill.cu", "grid.cu"]);

    // A library with a SONAME is meant for others to link. That is only a warning while its device archives are built
    // too.
    let shipped =
        LIBRARIES.replace("directory/libGrid.so\nbuild", "directory/libGrid.so\n  flags = -soname libFill.so\nbuild");
    assert_eq!(check(&tree(&shipped), "").all("/severity"), ["warning"]);
    assert_eq!(
        check(&tree(&shipped.replace("build libGrid_nv.a: extract grid.o", "")), "").all("/severity"),
        ["error"]
    );
}

#[test]
fn a_narrow_device_link_that_comes_first_stops_the_kernels_of_a_wide_one() {
    let statements = "
build wide.o: dlink fill.o grid.o
build libWide.so: shared fill.o grid.o wide.o
build narrow.o: dlink grid.o
build libNarrow.so: shared narrow.o libWide.so
";
    let report = check(&tree(statements), "");
    assert_eq!((report.all("/code"), report.all("/stage")), (vec!["registered-twice"], vec!["launch"]));
    assert!(!report.kernels("error").is_empty());
    // With -Bsymbolic, the wide library's registration calls cannot be preempted.
    let bound = statements.replace("wide.o\nbuild narrow", "wide.o\n  flags = -Bsymbolic\nbuild narrow");
    assert_eq!(check(&tree(&bound), "").verdict(), "pass");
}

#[test]
fn outputs_of_an_earlier_build_are_ignored() {
    let scratch = tree(&format!("build dlink.o: dlink libFill_static.a libGrid_nv.a\n{FINAL}{LIBRARIES}"));
    scratch.ok("echo stale | tee dlink.o libFill.so libFill_static.a libGrid_nv.a");
    assert!(check(&scratch, "").findings().is_empty());
}

#[test]
fn what_is_not_built_or_not_known_gives_no_error() {
    let waits = format!("build dlink.o: dlink fill.o late.o\nbuild late.o: compile late.cu\n{FINAL}{LIBRARIES}");
    let report = check(&tree(&waits), "");
    assert_eq!(report.verdict(), "unknown");
    assert_eq!(report.all("/cause"), ["some links were not checked, because these inputs are not built yet: late.o"]);

    let by_script = "rule script\n  command = ./make-it\nbuild libLate.a: script\nbuild dlink.o: dlink fill.o\n  libs = -L. -lLate\n";
    assert_eq!(check(&tree(by_script), "").verdict(), "unknown");

    let odd = LIBRARIES.replace("shared grid.o\n", "shared grid.o\n  flags = --odd\n");
    let scratch = tree(&odd);
    scratch.ok(
        "mkdir 'new directory'; echo stale >'new directory/libGrid.so'; touch -d 2001-01-01 'new directory/libGrid.so'",
    );
    assert_eq!(check(&scratch, "").all("/code"), ["unmodelled-command"]);
}

#[test]
fn behind_a_launcher_that_may_change_the_link_an_error_is_a_warning() {
    let severities = |launcher: &str| {
        let rule =
            format!("rule CUDA_DEVICE_LINKER__app_\n  command = {launcher} nvcc -dlink -arch=sm_80 $in -o $out\n");
        let report = check(&tree(&format!("{rule}build dlink.o: CUDA_DEVICE_LINKER__app_ fill.o\n")), "");
        Vec::from_iter(report.findings().iter().map(|finding| row(finding, "severity code"))).join(", ")
    };
    for known in ["cmake -E time", "ctest --launch --output $out --"] {
        assert_eq!(severities(known), "error undefined-device-symbol");
    }
    assert_eq!(severities("./wrapper.sh"), "warning undefined-device-symbol, warning unmodelled-command");
}

#[test]
fn search_directories_are_relative_to_the_working_directory() {
    let scratch = tree("build dlink.o: dlink fill.o\n");
    scratch.ok("mkdir tree release; mv *.ninja fill.o tree; nvar ar crs release/libGrid.a grid.o");
    let report = scratch.report(&format!("PATH= '{NVAR}' check --build tree --search release"));
    assert!(report.all("/defined_in/0/file")[0].ends_with("/release/libGrid.a"));
}

#[test]
fn a_tree_with_crlf_gives_the_same_report() {
    let scratch = tree(LIBRARIES);
    let plain = check(&scratch, "");
    scratch.ok(r"sed -i 's/$/\r/' *.ninja");
    assert_eq!(check(&scratch, "").0, plain.0);
}

#[test]
fn an_invalid_build_tree_is_refused_with_its_cause() {
    let doubling = String::from_iter((0..40).map(|_| "a = $a$a\n"));
    for (text, cause) in [
        ("build a b\n", "build.ninja: line 2: the build statement has no colon"),
        ("build a: nothing\n", "its rule is not defined"),
        ("include build.ninja\n", "includes nest over 32 deep"),
        ("rule r\n  command = $command\nbuild a: r\n", "form a cycle"),
        (&format!("a = text\n{doubling}"), "grows past 64 MiB"),
    ] {
        tree(text).sh("nvar check --build .").exits(2).says_on_stderr(&[cause]);
    }
    let scratch = Scratch::with(&[]);
    scratch.sh("nvar check --build .").exits(2).says_on_stderr(&["not the top of a build tree"]);
    scratch.sh("nvar check --build absent").exits(2).says_on_stderr(&["absent: No such file"]);
    scratch
        .sh("echo CMAKE_CACHEFILE_DIR:INTERNAL=/old >CMakeCache.txt; nvar check --build .")
        .exits(2)
        .says_on_stderr(&["in /old"]);
}

#[test]
fn steps_behind_a_cycle_are_unknown() {
    let report = check(&tree("build a.so: shared b.so\nbuild b.so: shared a.so\n"), "");
    assert_eq!(report.verdict(), "unknown");
}

#[test]
fn a_partial_link_passes_its_symbols_on_and_hides_its_second_module_from_nvlink() {
    let merge = "rule merge\n  command = ld.bfd -r $in -o $out\nbuild both.o: merge fill.o grid.o\n";
    let report = check(&tree(&format!("{merge}build a.so: shared both.o\n")), "");
    assert_eq!(report.all("/code"), ["missing-device-link"]);
    let report = check(&tree(&format!("{merge}build dlink.o: dlink both.o\n")), "");
    assert!(report.all("/cause")[0].starts_with("nvlink links only the first module"), "{report:?}");
}

#[test]
fn an_object_that_is_older_than_its_source_is_not_trusted() {
    let scratch = tree("build grid.o: compile grid.cu\nbuild dlink.o: dlink fill.o grid.o\n");
    scratch.ok("touch -d 2001-01-01 grid.cu; touch -d 2002-01-01 grid.o");
    assert_eq!(check(&scratch, "").verdict(), "pass");
    scratch.ok("touch grid.cu");
    let report = check(&scratch, "");
    assert_eq!((report.verdict(), report.all("/notes/0")), ("unknown", vec!["grid.o is older than grid.cu"]));
}

#[test]
fn each_configuration_that_has_objects_is_checked() {
    let scratch = objects();
    let cache = "CMAKE_GENERATOR:INTERNAL=Ninja Multi-Config\nCMAKE_CONFIGURATION_TYPES:STRING=Debug;Release;Small\n";
    scratch.write("CMakeCache.txt", cache);
    for (name, inputs) in [("Debug", "Debug/fill.o"), ("Release", "Release/fill.o grid.o"), ("Small", "Small/fill.o")] {
        let statements = format!("build {name}/fill.o: compile fill.cu\nbuild {name}/dlink.o: dlink {inputs}\n");
        scratch.write(format!("build-{name}.ninja"), format!("{RULES}{statements}"));
    }
    scratch.ok("mkdir Debug Release; cp fill.o Debug; cp fill.o Release");
    let report = check(&scratch, "");
    assert_eq!(report.all("/origin/description"), ["the device link of dlink.o, for Debug"]);
    assert_eq!(report.0["counts"]["device_links"], 2);
    assert_eq!(report.0["skipped"][0]["reason"], "configuration-without-objects");
    assert_eq!(check(&scratch, "--config Release").verdict(), "pass");
    assert_eq!(check(&scratch, "--config Small").verdict(), "unknown");
    scratch.sh("nvar check --build . --config Fast").exits(2).says_on_stderr(&["it has Debug, Release and Small"]);
}

#[test]
fn a_step_that_may_be_a_link_is_never_dropped() {
    let scratch = Scratch::with(&["fixtures/runtime"]);
    scratch.ok("nvar ar x $F/shared-unlinked/libGrid_static.a");
    let valid = "rule valid\n  command = ld.bfd -r $in -o $out\nbuild all.o: valid grid.o\n";
    for (rule, command, verdict) in [
        ("cpp_LINKER", "mpicxx -o $out $in", "unknown"),
        ("step", "mpicxx -o $out $in", "unknown"),
        ("step", "./link.sh $out $in", "unknown"),
        ("step", "ld.bfd -r $in $$LIBS -o $out", "unknown"),
        ("step", "cd $$TOP && ld.bfd -r $in -o $out", "unknown"),
        ("step", "ld.bfd -r $in -o draft && mv draft $out", "pass"),
        ("step", "gcc main.c $in -o $out", "unknown"),
        ("step", "ld.bfd -r $in -o $out && ld.bfd $in -o other", "fail"),
        ("step", "true$^ld.bfd -r $in -lnone -o $out", "fail"),
        ("step", "cp $in $out", "pass"),
    ] {
        scratch.write("build.ninja", format!("{valid}rule {rule}\n  command = {command}\nbuild app: {rule} grid.o\n"));
        assert_eq!(scratch.report(&format!("PATH= '{NVAR}' check --build .")).verdict(), verdict, "{command}");
    }
    scratch.write("build.ninja", format!("{valid}build gen: phony grid.o\nbuild app.o: valid grid.o | gen\n"));
    assert_eq!(scratch.report(&format!("PATH= '{NVAR}' check --build .")).verdict(), "pass");
}

#[test]
fn a_library_from_outside_that_another_link_uses_is_found() {
    let scratch = objects();
    scratch.ok("mkdir tree outside; mv fill.o tree; nvar ar crs outside/libGrid.a grid.o");
    let outside = scratch.path("outside/libGrid.a").display().to_string();
    let links = format!("build good.o: dlink fill.o {outside}\nbuild bad.o: dlink fill.o\n");
    scratch.write("tree/build.ninja", format!("{RULES}{links}"));
    let report = scratch.report(&format!("PATH= '{NVAR}' check --build tree"));
    assert_eq!(report.all("/defined_in/0/file"), [outside]);
}

#[test]
fn the_symbolic_links_of_a_versioned_library_lead_to_it_although_their_rules_touch_them() {
    let scratch = objects();
    scratch.ok("mkdir -p CMakeFiles/grid.dir; echo $PWD/CMakeFiles/grid.dir >CMakeFiles/TargetDirectories.txt");
    let rules = "libGrid.so.1.0: grid.o
\tld.bfd -shared -soname libGrid.so.1 grid.o libcudart.so -o libGrid.so.1.0
\tcmake -E cmake_symlink_library libGrid.so.1.0 libGrid.so.1 libGrid.so
libGrid.so.1: libGrid.so.1.0
\t@cmake -E touch_nocreate libGrid.so.1
libFill.so: libGrid.so.1.0
\tld.bfd -shared fill.o libGrid.so.1.0 libcudart.so -o libFill.so
";
    scratch.write("CMakeFiles/grid.dir/build.make", rules);
    let report = check(&scratch, "");
    assert_eq!((report.verdict(), report.all("/source_file")), ("fail", vec!["fill.cu", "grid.cu"]));
}

//! Builds the example projects with the real nvcc under Make and Ninja. nvar must predict each failure before any
//! linker has run, the build must then fail that way, and nvar's fix must repair it.

use serde_json::Value;

use crate::manual::recipes::project;
use crate::support::{ROOT, Report, Scratch, items};

/// A CMake generator, and the CUDA release that it is tested with.
const MAKE: [&str; 2] = ["Unix Makefiles", "12.4"];
const NINJA: [&str; 2] = ["Ninja", "13.2"];
const CONFIGURE: &str = "cmake -S . -B 'build tree' -DCMAKE_PROJECT_INCLUDE=$PWD/../../cmake/NvarLauncher.cmake";
const BUILD: &str = "cmake --build 'build tree'";
const AREAS: &str = "--search full --search patch";

fn example(name: &str, [generator, toolkit]: [&str; 2]) -> Scratch {
    let scratch = Scratch::with(&[]).using(toolkit).using("cmake");
    scratch.ok(&format!("cd '{ROOT}'; cp -r examples cmake make \"$OLDPWD\""));
    scratch.ok(&format!("g++ -shared -fPIC '{ROOT}/testdata/cases/shared-unlinked/regprobe.cc' -o probe.so"));
    scratch.with_prelude(&format!(
        "probe=$PWD/probe.so; cd examples/{name}; export CUDAARCHS=80-real CMAKE_GENERATOR='{generator}'\n\
         export LD_LIBRARY_PATH=$CUDA_LIB:$PWD/patch/lib/el9_amd64_gcc12:$PWD/full/lib/el9_amd64_gcc12\n"
    ))
}

fn check_before_any_link(scratch: &Scratch, options: &str) -> Report {
    scratch.ok(&format!("{CONFIGURE}; ../../cmake/compile-objects 'build tree'"));
    let linked = scratch.ok("find build* -name '*.so' -o -name '*.a' -o -name app -o -name cmake_device_link.o");
    assert_eq!(linked.stdout, "");
    scratch.report(&format!("nvar check --build 'build tree' {options}"))
}

/// Returns the CMake lines of each fix.
fn cmake_fixes(report: &Report) -> Vec<String> {
    let lines = |fix: &Value| {
        Some(String::from_iter(fix["cmake"].as_array()?.iter().map(|line| format!("{}\n", line.as_str().unwrap()))))
    };
    items(&report.findings()[0]["fixes"]).filter_map(lines).collect()
}

/// Applies each fix, and then the project's HEALTHY option. Each time nvar must report nothing, the build must pass,
/// and the command `run` must show that the kernel registers.
fn assert_fixed(scratch: &Scratch, report: &Report, run: &str, kernel: &str) {
    assert!(!cmake_fixes(report).is_empty(), "{report:?}");
    scratch.ok("cp CMakeLists.txt original");
    let variants = cmake_fixes(report).into_iter().map(|lines| (lines, "OFF")).chain([(String::new(), "ON")]);
    for (lines, is_healthy) in variants {
        scratch.write("fix", &lines);
        scratch.ok(&format!("cat original ../../fix >CMakeLists.txt; {CONFIGURE} -DHEALTHY={is_healthy}"));
        scratch.ok("../../cmake/compile-objects 'build tree'");
        let report = scratch.report("nvar check --build 'build tree' --gpu sm_80");
        assert!(report.findings().is_empty() && report.0["counts"]["unchecked_steps"] == 0, "{lines}{report:?}");
        assert!(!scratch.ok(&format!("{BUILD} 2>&1")).stdout.contains("nvar: "));
        scratch.sh(&format!("LD_PRELOAD=$probe {run}")).says(&[&format!("kernel {kernel}")]);
    }
}

/// Asserts that the build fails, and that both the launcher and `explain` on its log give the predicted fix.
fn assert_fails_as_predicted(scratch: &Scratch, report: &Report, message: &str, options: &str) {
    let fix = cmake_fixes(report).remove(0);
    let ran = scratch.ok(&format!("if {BUILD} >log 2>&1; then exit 1; fi; cat log")).says(&[message]);
    ran.says(&[&format!("error[{}]", report.all("/code")[0]), fix.lines().last().unwrap()]);
    let explained = scratch.report(&format!("nvar explain log --search 'build tree' {options}"));
    assert_eq!((explained.all("/code"), cmake_fixes(&explained)), (report.all("/code"), cmake_fixes(report)));
}

fn no_device_link(tools: [&str; 2]) {
    let scratch = example("no-device-link", tools);
    let report = check_before_any_link(&scratch, "");
    assert_eq!((report.all("/code"), report.all("/origin/target")), (vec!["missing-device-link"], vec!["app"]));
    assert_eq!(report.findings()[0]["origin"]["line"], 14);
    assert_fails_as_predicted(&scratch, &report, "undefined reference to `__cudaRegisterLinkedBinary_", "");
    assert_fixed(&scratch, &report, "build*/app", "_Z7measurePi");
    scratch.ok("nvar diff build*/libdigi_nv.a build*/libdigi.so; cd build*; ctest").says(&["100% tests passed"]);
}

fn registered_twice(tools: [&str; 2]) {
    let scratch = example("registered-twice", tools);
    let report = check_before_any_link(&scratch, "");
    assert_eq!(
        (report.all("/code"), report.kernels("error")),
        (vec!["registered-twice"], vec!["_Z7measurePi".to_owned()])
    );
    scratch.ok(BUILD);
    let probed = scratch.sh("LD_PRELOAD=$probe build*/app").says(&["image "]);
    assert!(!probed.stdout.contains("kernel"), "{}", probed.stdout);
    assert_eq!(scratch.report("nvar check build*/app").kernels("error"), report.kernels("error"));
    assert_fixed(&scratch, &report, "build*/app", "_Z7measurePi");
}

fn patch_release(tools: [&str; 2]) {
    let scratch = example("patch-release", tools)
        .with_prelude("export CMSSW_BASE=$PWD/dev CMSSW_RELEASE_BASE=$PWD/patch CMSSW_FULL_RELEASE_BASE=$PWD/full\n");
    scratch.ok("make AREA=full; make AREA=patch");
    let open = |plugin: &str| {
        format!(
            "python3 -c 'import ctypes, glob; ctypes.CDLL(glob.glob(\"{plugin}\")[0]); ctypes.CDLL(None).fflush(None)'"
        )
    };
    let report = check_before_any_link(&scratch, AREAS);
    assert_eq!(
        (report.all("/code"), report.all("/demangled")),
        (vec!["undefined-device-symbol"], vec!["calib::gain(int)"])
    );
    assert_fails_as_predicted(&scratch, &report, "Undefined reference to '_ZN5calib4gainEi'", AREAS);
    assert_fixed(&scratch, &report, &open("build*/libcluster.so"), "_Z7clusterPi");
    if tools != MAKE {
        return;
    }

    // The example's Makefile, which has SCRAM's rules, must give the same result.
    let stopped = scratch.sh("make AREA=dev NVAR_LAUNCHER='nvar run --pre --'").exits(2);
    let stopped = stopped.says(&["add -lRecoCalib_nv to the device link", "<use name=\"Reco/Calib\"/>", "was not run"]);
    assert!(!stopped.stderr.contains("nvlink error"));
    scratch
        .sh("make AREA=dev NVAR_LAUNCHER=")
        .exits(2)
        .says(&["nvlink error   : Undefined reference to '_ZN5calib4gainEi'"]);
    for fixed in ["RecoCluster_DEVICE_LIBS='-lRecoDigi_nv -lRecoCalib_nv'", "HEALTHY=1"] {
        assert_eq!(scratch.ok(&format!("rm dev/tmp/*/*/device.libs; make AREA=dev {fixed}")).stderr, "");
        scratch
            .ok(&format!("LD_PRELOAD=$probe {}", open("dev/lib/*/pluginRecoCluster.so")))
            .says(&["kernel _Z7clusterPi"]);
        scratch.ok("nvar audit --strict dev patch full --gpu sm_80");
    }
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn libraries_without_a_device_link() {
    [MAKE, NINJA].into_iter().for_each(no_device_link);
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn a_module_in_two_device_links() {
    [MAKE, NINJA].into_iter().for_each(registered_twice);
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn an_archive_that_only_the_full_release_has() {
    [MAKE, NINJA].into_iter().for_each(patch_release);
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn generated_projects_fail_as_predicted() {
    let scratch = Scratch::with(&[]).using("12.4").using("cmake");
    scratch.ok(&format!("'{ROOT}/tools/run' build-oracle 2 3 12 45 124 179")).says(&["6 projects fixed"]);
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn a_fix_that_needs_an_object_library_builds_in_every_configuration() {
    let scratch = project("cmake", "12.4").using("cmake");
    scratch.ok(&format!(
        "sed -i '/digi calib/d; s/calib STATIC/calib OBJECT/' CMakeLists.txt
        cmake -G 'Ninja Multi-Config' -B build; '{ROOT}/cmake/compile-objects' build --config Release"
    ));
    let report = scratch.report("nvar check --build build");
    assert_eq!(
        (report.all("/code"), &report.0["counts"]["device_links"]),
        (vec!["undefined-device-symbol"], &1.into())
    );
    scratch.write("fix", &cmake_fixes(&report)[0]);
    scratch.ok("cat fix >>CMakeLists.txt; cmake --build build --config Release; nvar check --strict --build build");

    // Ninja's own records show that an object's header or its command has changed.
    for change in ["touch chain.h", "cmake -B build -DCMAKE_CXX_FLAGS=-DOTHER"] {
        scratch.ok(change);
        assert!(scratch.report("nvar check --build build").all("/cause")[0].contains("out of date"), "{change}");
        scratch.ok("touch -d 2001-01-01 chain.h");
    }
}

/// Each link names a library that does not exist, so the finding shows how nvar has expanded the variable.
#[test]
#[ignore = "needs Ninja"]
fn variables_expand_as_in_ninja() {
    let scratch = Scratch::with(&[]).using("cmake");
    scratch.ok("cp $F/host/linkage.o in.o");
    scratch.write("included.ninja", "v = included\n");
    scratch.write("sub.ninja", "v = ${v}sub\nbuild sub.so: link in.o\n");
    let rule = "v = top\nrule link\n  command = ld.bfd -shared $in -l$v -o $out\n";
    for statements in [
        "build a.so: link in.o\nv = later\n",
        "build a.so: link in.o\n  v = ${v}own\nv = later\n",
        "build a.so: link in.o\n  w = first\n  v = x$w\n",
        "include included.ninja\nbuild a.so: link in.o\n",
        "subninja sub.ninja\nbuild a.so: link in.o\n",
        "rule other\n  description = rule\n  command = ld.bfd -shared $in -l$description -o $out\n\
         description = file\nbuild a.so: other in.o\n",
        "v = a$\n    b$$\nv = x$:y\nbuild alias: phony in.o\nbuild a.so: link in.o | alias\n",
    ] {
        scratch.write("build.ninja", format!("{rule}{statements}"));
        let commands = scratch.ok("ninja -t commands").stdout;
        let mut expected = Vec::from_iter(commands.split(' ').filter(|word| word.starts_with("-l")));
        expected.sort_unstable();
        assert_eq!(scratch.report("nvar check --build .").all("/library"), expected, "{statements}");
    }
}

#[test]
#[ignore = "needs nvcc"]
fn run_names_the_definition_for_commands_that_compile_or_optimise() {
    let scratch = Scratch::with(&[]).using("12.4");
    scratch.ok(&format!(
        "cp '{ROOT}'/examples/src/* .; mkdir lib; nvcc -dc -gencode=arch=compute_80,code=lto_80 digi.cu calib.cu
        mv calib.o lib; echo 'int measure_energy() {{ return 0; }}' | g++ -flto -O2 -xc++ -c - -o host.o
        gcc-ar crs lib/libhost.a host.o; rm host.o"
    ));
    for (command, definer) in [
        ("nvcc -dlink -dlto -arch=sm_80 digi.o -o dlink.o", "lib/calib.o"),
        ("g++ main.cc -o app", "lib/libhost.a(host.o)"),
        ("g++ -flto -O2 lib/libhost.a main.cc -o app", "lib/libhost.a(host.o)"),
    ] {
        let ran = scratch.ok(&format!("! nvar run --search lib -- {command}"));
        assert!(!ran.says_on_stderr(&[&format!("defined in  {definer}")]).stderr.contains("host only"));
    }
}

#[test]
#[ignore = "needs CUDA 12.4"]
fn a_runtime_or_a_driver_that_is_not_found_gives_one_finding() {
    let scratch = Scratch::with(&[]).using("12.4");
    scratch.ok(&format!(
        "cp '{ROOT}'/examples/src/* .; g++ -c main.cc; nvcc -arch=sm_80 -dc -Xcompiler -fPIC digi.cu calib.cu
        nvcc -arch=sm_80 -shared digi.o calib.o -cudart shared -o libdigi.so
        nvcc -arch=sm_80 main.o digi.o calib.o -L$CUDA_LIB/stubs -Xlinker --no-as-needed -lcuda -o with-driver"
    ));
    let link = "env -u LIBRARY_PATH g++ main.o libdigi.so -o app";
    scratch.ok(&format!("! {link}"));
    let report = scratch.report(&format!("nvar check FORMAT -- {link}"));
    assert_eq!((report.all("/code"), report.all("/cause").len()), (vec!["missing-shared-library"], 1));

    // The root directory has the system's libraries, but no driver even if this machine has one.
    scratch.ok("mkdir -p root/lib root/lib64; cp -L $(ldd with-driver | grep -v libcuda | grep -o '/[^ ]*') root/lib
        cp root/lib/ld-* root/lib64");
    let report = scratch.report("nvar check with-driver --sysroot root");
    assert_eq!((report.all("/severity"), report.all("/library")), (vec!["warning"], vec!["libcuda.so.1"]));
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn the_fix_of_each_finding_repairs_a_link_that_has_two() {
    let scratch = project("cmake", "12.4").using("cmake");
    scratch.ok(&format!(
        "sed -i 's/^int main() {{/int one(), two();\\n& one(); two();/' main.cc
        for name in one two; do
            echo \"int $name() {{ return 0; }}\" >$name.cc; echo \"add_library($name STATIC $name.cc)\" >>CMakeLists.txt
        done
        cp CMakeLists.txt broken; cmake -G Ninja -B build; '{ROOT}/cmake/compile-objects' build"
    ));
    let report = scratch.report("nvar check --build build");
    assert_eq!(report.all("/cause").len(), 2);
    for finding in report.findings() {
        let lines = items(&finding["fixes"][0]["cmake"]).map(|line| format!("{}\n", line.as_str().unwrap()));
        scratch.write("fix", String::from_iter(lines));
        scratch.ok("cat broken fix >CMakeLists.txt; cmake --build build");
    }
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn one_fix_links_both_runtimes_that_dynamic_parallelism_needs() {
    let scratch = Scratch::with(&[]).using("12.4").using("cmake").with_prelude("export CUDAARCHS=80-real\n");
    let source = "__global__ void inner() {}\n__global__ void outer() { inner<<<1, 1>>>(); }\n\
                  int main() { outer<<<1, 1>>>(); }\n";
    scratch.write("nested.cu", source);
    let lists = "cmake_minimum_required(VERSION 3.18)\nproject(nested CUDA)\nadd_executable(app nested.cu)\n\
                   set_target_properties(app PROPERTIES CUDA_SEPARABLE_COMPILATION ON CUDA_RUNTIME_LIBRARY None)\n";
    scratch.write("CMakeLists.txt", lists);
    scratch.ok(&format!("cmake -G Ninja -B build; '{ROOT}/cmake/compile-objects' build"));
    scratch.write("fix", &cmake_fixes(&scratch.report("nvar check --build build"))[0]);
    scratch.ok("! cmake --build build && cat fix >>CMakeLists.txt && cmake --build build");
}

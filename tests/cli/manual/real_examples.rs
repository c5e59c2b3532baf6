//! Runs the example commands of the README and the guide, exactly as printed, with the real toolchain.

use crate::manual::docs::block;
use crate::support::{ROOT, Scratch};

const COMPILE: &str = "nvcc -dc -arch=sm_80 -Xcompiler -fPIC";

/// Returns a scratch directory whose scripts start in `examples/src` of a copy of the checkout.
fn with_sources() -> Scratch {
    let scratch = Scratch::with(&[]).using("13.2").using("cmake");
    scratch.ok(&format!("cd '{ROOT}'; cp -r examples cmake make \"$OLDPWD\""));
    let variables = "top=$PWD; export CUDAARCHS=80-real LD_LIBRARY_PATH=$CUDA_LIB:. CUDA_FLAGS=-arch=sm_80";
    scratch.with_prelude(&format!("{variables}; cd examples/src\n"))
}

fn example(page: &str, text: &str) -> String {
    block(page, text).replace("/path/to/nvar", "$top")
}

#[test]
#[ignore = "needs nvcc"]
fn the_readme_quotes_the_real_error_and_its_corrected_command_links() {
    let scratch = Scratch::with(&["fixtures/links/field-missing-device-archive"]).using("12.4");
    let example = block("README.md", "$ nvar check");
    let check = example.lines().find_map(|line| line.strip_prefix("$ nvar check")).unwrap();
    assert_eq!(scratch.sh(check.split_once(" -- ").unwrap().1).exits(255).stderr, block("README.md", "nvlink error"));
    scratch.ok(&scratch.report(&format!("nvar check FORMAT{check}")).command().unwrap());
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn the_common_commands_of_the_readme_and_the_make_rule_with_libs_work() {
    let scratch = with_sources();
    scratch.ok(&format!(
        "{COMPILE} calib.cu digi.cu; g++ -c main.cc; g++ -shared calib.o -lcudart -o libCalib.so
        nvcc -dlink -arch=sm_80 digi.o -o dlink.o >build.log 2>&1 || :"
    ));
    let tour = block("README.md", "nvar libs");
    let results = [
        (0, ""),
        (0, "-L. -lCalib_nv"),
        (0, "checked 1 "),
        (0, ""),
        (0, "checked 1 "),
        (0, "1 GPU"),
        (1, "missing-device-link"),
        (1, "calib::gain(int)"),
        (0, "runs on sm_80"),
    ];
    assert_eq!(tour.lines().count(), results.len());
    for (line, (status, text)) in tour.lines().zip(results) {
        scratch.sh(line).exits(status).says(&[text]);
        if let Some(arguments) = line.strip_prefix("nvar check -- g++") {
            scratch.ok(&format!("g++ {arguments}"));
        }
    }

    scratch.write("examples/src/rule.mk", block("docs/commands/libs.md", "nvar libs $^"));
    scratch.ok("mkdir -p 'a release/static'; mv libCalib_nv.a 'a release/static'; rm calib.o
        make -f rule.mk OBJECTS=digi.o GENCODE=-arch=sm_80 RELEASE='a release'; test -s plugin_dlink.o");
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn the_examples_for_cmake_and_ci_work() {
    let scratch = with_sources();
    let launched = format!("cd ../no-device-link; {}cmake --build build", example("README.md", "cmake -B"));
    scratch.sh(&launched).exits(2).says_on_stderr(&["error[missing-device-link]"]);

    let steps = example("docs/guide/ci.md", "- run: ").replace("- run: ", "");
    let job = |baseline: &str| scratch.sh(&format!("cd ../registered-twice; {baseline} >nvar-baseline.json\n{steps}"));
    job(r#"echo '{"nvar_baseline": 1, "findings": []}'"#).exits(1).says(&["::error title=nvar%3A registered-twice"]);
    job("nvar check --build build --write-baseline accepted; cat accepted").exits(0).says(&["Linking CXX executable"]);
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn the_examples_for_make_work() {
    let scratch = with_sources();
    scratch.write(
        "examples/src/Makefile",
        format!("include ../../make/nvar.mk\n{}", block("docs/guide/builds.md", "nvar_plugin,")),
    );
    scratch.ok("make all; LD_LIBRARY_PATH=$CUDA_LIB:lib nvar check --strict lib/pluginRecoCluster.so --gpu sm_80");

    scratch.write("Makefile", "lib.a: lib.a(field.o)\n\t$(RANLIB) $@\n");
    let drop_in = block("docs/commands/ar.md", "make AR=");
    let ran = scratch.ok(&format!("cd $top; cp $F/cuda12.4/field.o .; rm ../bin/nvar-*; {drop_in}ar t lib.a"));
    ran.says(&["nvar-ar rv lib.a field.o", "nvar-ranlib lib.a", "\nfield.o"]);
}

#[test]
#[ignore = "needs clang for HIP, and Make"]
fn the_make_fragment_builds_hip_libraries_and_their_plain_users() {
    let scratch = Scratch::with(&[]).using("hip-clang").using("cmake");
    for (name, code) in [
        ("gain.hip", "__device__ int gain() { return 2; }"),
        ("energy.hip.cc", "__device__ int gain(); __device__ int energy() { return 3 * gain(); }"),
        (
            "fit.hip",
            "__device__ int energy(); __global__ void fit(int *p) { *p = energy(); } void run() { fit<<<1, 1>>>(0); }",
        ),
    ] {
        scratch.write(name, format!("#include <hip/hip_runtime.h>\n{code}\n"));
    }
    scratch.write("main.cc", "void run(); int main(int count, char **) { if (count > 1) run(); }");
    let products = [
        "library,Gain,gain.hip,",
        "library,Energy,energy.hip.cc,Gain",
        "library,Fit,fit.hip,Energy",
        "program,app,main.cc,Fit",
    ];
    let calls = products.map(|product| format!("$(call nvar_{product})\n")).concat();
    scratch.write("Makefile", format!("include {ROOT}/make/nvar.mk\n{calls}all: $(NVAR_PRODUCTS)\n"));
    scratch.ok("make -j2 all HIP_FLAGS=--offload-arch=gfx90a NVCC=false").says(&["-lEnergy_rocm -lGain_rocm"]);
    scratch.ok("LD_LIBRARY_PATH=lib bin/app; nvar audit --strict . --gpu gfx90a; make -q all");
    scratch
        .sh("echo '$(call nvar_plugin,Both,a.cu fit.hip,)' >>Makefile; make all")
        .exits(2)
        .says(&["Both has both CUDA and HIP"]);
}

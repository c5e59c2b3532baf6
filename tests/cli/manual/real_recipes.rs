//! The commands of the README and of the recipes, as they are printed, on what real tools build.

use crate::manual::docs::block;
use crate::support::{ROOT, Scratch};

const COMPILE: &str = "nvcc -dc -arch=sm_80 -Xcompiler -fPIC";

/// In `examples/src` of a copy of the checkout.
fn with_sources() -> Scratch {
    let scratch = Scratch::with(&[]).using("13.2").using("cmake");
    scratch.ok(&format!("cd '{ROOT}'; cp -r examples cmake make \"$OLDPWD\""));
    let variables = "top=$PWD; export CUDAARCHS=80-real LD_LIBRARY_PATH=$CUDA_LIB:. CUDA_FLAGS=-arch=sm_80";
    scratch.with_prelude(&format!("{variables}; cd examples/src\n"))
}

fn recipe(page: &str, text: &str) -> String {
    block(page, text).replace("/path/to/nvar", "$top")
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn the_tour_of_the_readme_and_the_rule_with_libs() {
    let scratch = with_sources();
    scratch.ok(&format!(
        "{COMPILE} calib.cu digi.cu; g++ -c main.cc; g++ -shared calib.o -lcudart -o libCalib.so
        nvcc -dlink -arch=sm_80 digi.o -o dlink.o >build.log 2>&1 || :"
    ));
    let tour = block("README.md", "nvar libs");
    let results = [
        (0, ""),
        (0, "-L. -lCalib_nv"),
        (0, "nothing stops this link"),
        (0, ""),
        (0, "nothing stops this link"),
        (0, "nothing stops this load or a launch"),
        (1, "missing-device-link"),
        (1, "calib::gain(int)"),
        (0, "runs on sm_80"),
    ];
    assert_eq!(tour.lines().count(), results.len());
    for (line, (status, text)) in tour.lines().zip(results) {
        scratch.sh(line).exits(status).says(&[text]);
        line.strip_prefix("nvar check -- g++").iter().for_each(|link| drop(scratch.ok(&format!("g++ {link}"))));
    }

    scratch.write("examples/src/rule.mk", block("docs/commands/check.md", "nvar libs $^"));
    scratch.ok("mkdir -p release/static; mv libCalib_nv.a release/static; rm calib.o
        make -f rule.mk OBJECTS=digi.o GENCODE=-arch=sm_80 RELEASE=release; test -s plugin_dlink.o");
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn the_recipes_for_cmake_and_ci() {
    let scratch = with_sources();
    let launched = format!("cd ../no-device-link; {}cmake --build build", recipe("README.md", "cmake -B"));
    scratch.sh(&launched).exits(2).says(&["error[missing-device-link]"]);
    let ahead = scratch.sh(&format!("cd $top; {}", recipe("docs/guide/builds.md", "compile-objects")));
    ahead.exits(1).says(&["error[registered-twice]"]);

    let steps = recipe("docs/guide/ci.md", "- run: ").replace("- run: ", "");
    let job = |baseline: &str| scratch.sh(&format!("cd ../registered-twice; {baseline} >nvar-baseline.json\n{steps}"));
    job(r#"echo '{"nvar_baseline": 1, "findings": []}'"#).exits(1).says(&["::error title=nvar%3A registered-twice"]);
    job("nvar check --build build --write-baseline accepted; cat accepted").exits(0).says(&["Linking CXX executable"]);
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn the_recipes_for_make() {
    let scratch = with_sources();
    scratch.write(
        "examples/src/Makefile",
        format!("include ../../make/nvar.mk\n{}", block("docs/guide/builds.md", "nvar_plugin,")),
    );
    scratch.ok("make all; LD_LIBRARY_PATH=$CUDA_LIB:lib nvar check --strict lib/pluginRecoCluster.so --gpu sm_80");

    scratch.write("Makefile", "lib.a: lib.a(field.o)\n\t$(RANLIB) $@\n");
    let drop_in = block("docs/commands/extract.md", "make AR=");
    let ran = scratch.ok(&format!("cd $top; cp $F/cuda12.4/field.o .; rm ../bin/nvar-*; {drop_in}ar t lib.a"));
    ran.says(&["nvar-ar rv lib.a field.o", "nvar-ranlib lib.a", "\nfield.o"]);
}

//! Runs each recipe of the guide to build systems, exactly as printed, on a valid project and on broken ones.

use crate::manual::docs::read;
use crate::support::{ROOT, Scratch};

const PASSES: &str = "no errors found in this build or its kernels";

/// Returns a scratch directory with a project of testdata/projects and its sources.
pub(crate) fn project(name: &str, toolkit: &str) -> Scratch {
    let scratch = Scratch::with(&[&format!("projects/{name}")]).using(toolkit);
    scratch.ok(&format!("cp '{ROOT}'/examples/src/* ."));
    scratch.with_prelude(&format!("top='{ROOT}'; export CUDAARCHS=80-real LD_LIBRARY_PATH=$CUDA_LIB HOME=$PWD/..\n"))
}

/// Returns the lines of the code block at this position under a heading.
fn recipe(heading: &str, position: usize) -> Vec<String> {
    let page = read("docs/guide/builds.md");
    let section = page.split("\n## ").find(|section| section.starts_with(&format!("{heading}\n"))).unwrap();
    let block = section.split("```").nth(2 * position + 1).unwrap();
    block.lines().skip(1).map(|line| line.replace("/path/to/nvar", "\"$top\"")).collect()
}

/// Runs a recipe of four lines: configure, compile, check and build. `edit` is a sed script that breaks `file`.
fn assert_predicts(scratch: &Scratch, heading: &str, file: &str, edit: &str) -> String {
    let [configure, compile, check, build] = recipe(heading, 0).try_into().unwrap();
    scratch.ok(&format!("cp {file} valid; sed -i '{edit}' {file}; {configure}; {compile}"));
    let predicted = scratch.sh(&check).exits(1).says(&["error[undefined-device-symbol]", "calib::gain(int)"]);
    let failed = scratch.ok(&format!("! {build} 2>&1")).says(&["Undefined reference to '_ZN5calib4gainEi'"]);
    scratch.ok(&format!("cp valid {file}; {compile}; {check}; {build}")).says(&[PASSES]);
    assert!(!predicted.stdout.contains("not simulated"), "{}", predicted.stdout);
    failed.stdout
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn the_recipe_for_cmake_works() {
    let scratch = project("cmake", "12.4").using("cmake");
    let log = assert_predicts(&scratch, "CMake", "CMakeLists.txt", "/digi calib/d");
    // The project uses the plain form of the command, which CMake does not allow beside the keyword form.
    assert!(log.contains("target_link_libraries(digi"), "{log}");
}

#[test]
#[ignore = "needs nvcc and CMake"]
fn the_recipe_for_kokkos_works() {
    let scratch = project("kokkos", "12.4").using("cmake").with_prelude("KOKKOS=$PWD/Kokkos\n");
    let log = assert_predicts(&scratch, "Kokkos", "CMakeLists.txt", "/digi calib/d");
    assert!(log.contains("target_link_libraries(digi calib)"), "{log}");
}

#[test]
#[ignore = "needs nvcc and Meson"]
fn the_recipe_for_meson_works() {
    let scratch = project("meson", "12.4").using("build-tools");
    assert_predicts(&scratch, "Meson", "meson.build", "s/objects: .*), //");
}

#[test]
#[ignore = "needs nvcc and Make"]
fn the_recipe_for_make_works() {
    let scratch = project("make", "12.4").using("build-tools");
    let [line] = recipe("Make and autotools", 0).try_into().unwrap();
    let check = line.split_once("|| ").unwrap().1;
    scratch.ok(&format!("make objects; {check}")).says(&["1 device link, 2 host links, 2 archives, 1 load", PASSES]);
    // The device link is merged with `ld -r` before the link that lacks its host code.
    let without_library = scratch.sh(&format!("sed s/-lcalib\\ // Makefile >GNUmakefile; {check}")).exits(1);
    without_library.says(&["error[missing-host-library]", "in the link of app"]);
    scratch.sh("make").exits(2).says(&["undefined reference to `__fatbinwrap_"]);
    let broken = scratch.sh(&format!("rm dlink.o; sed /^DEVICE_LIBS/d Makefile >GNUmakefile; {line}")).exits(1);
    broken.says(&["nvlink error", "error[undefined-device-symbol]", "libcalib"]);
    scratch.ok("rm GNUmakefile; make");
}

#[test]
#[ignore = "needs nvcc and the autotools"]
fn the_recipes_for_autotools_work() {
    let scratch = project("autotools", "12.4").using("build-tools");
    let ([line], [launched]) =
        (recipe("Make and autotools", 0).try_into().unwrap(), recipe("Make and autotools", 1).try_into().unwrap());
    let check = line.split_once("|| ").unwrap().1;
    scratch.ok(&format!("autoreconf -i; ./configure; make objects; {check}")).says(&["2 host links", PASSES]);
    scratch.ok("sed -i '/^libdigi_la_LIBADD/s/dlink.o//' Makefile");
    for command in [check, &line, &launched] {
        let ran = scratch.sh(command).says(&["error[missing-device-link]"]);
        assert_ne!(ran.status, Some(0));
    }
}

mod large_tools {
    use super::*;

    #[test]
    #[ignore = "needs nvcc and Bazel"]
    fn the_recipe_for_bazel_works() {
        let scratch = project("bazel", "12.4").using("bazel");
        let recipe = recipe("Bazel", 0).join("\n");
        scratch.ok(&recipe).says(&["1 device link, 1 host link", PASSES]);
        let broken = scratch.sh(&format!("sed -i 's/, \"dlink.o\"]/]/' BUILD\n{recipe}")).exits(1);
        broken.says(&["undefined reference to", "error[missing-device-link]"]);
    }

    #[test]
    #[ignore = "needs nvcc and PyTorch"]
    fn the_recipe_for_a_pytorch_extension_works() {
        let variables = "export TORCH_CUDA_ARCH_LIST=8.0 CPATH=$CUDA_LIB/../include\n";
        let scratch = project("pytorch", "13.2").using("pytorch").with_prelude(variables);
        let recipe = recipe("A PyTorch extension", 0).join("\n");
        let with = |edit: &str| scratch.sh(&format!("rm -rf build; sed '{edit}' valid >setup.py\n{recipe}"));
        let import = "python -c 'import torch, chain'";
        scratch.ok("cp setup.py valid");
        with("").exits(0).says(&["no errors found in this load or its launches"]);
        scratch.ok(import);
        with("s/, \"calib.cu\"//").exits(1).says(&["error[undefined-device-symbol]", "calib::gain(int)"]);
        with("/dlink/d").exits(1).says(&["error[missing-device-link]"]);
        scratch.sh(import).exits(1).says(&["undefined symbol: __cudaRegisterLinkedBinary_"]);
    }
}

//! Tests of the commands on objects of clang's CUDA and OpenMP, and of GCC's OpenMP.

use crate::support::Scratch;

#[test]
fn each_kind_of_object_lists_its_images() {
    let scratch = Scratch::with(&["fixtures/offload"]);
    assert_eq!(scratch.listed("cuda/hits.o", "kind target"), "cubin sm_80");
    assert_eq!(scratch.listed("openmp/main.o", "kind target"), "bitcode gfx90a, cubin sm_80");
    assert_eq!(scratch.listed("gcc/main.o", "kind"), "gimple");
    scratch.ok("nvar symbols openmp/main.o").says(&["region at line 4 in main", "scale"]);
    scratch.ok("nvar symbols gcc/main.o").says(&["region in main", "scale"]);
}

#[test]
fn libs_finds_the_archive_for_clang() {
    for (directory, object, flags) in [("cuda", "hits.o", "-Llib -lcalib"), ("openmp", "main.o", "-Llib -lscale")] {
        let scratch = Scratch::with(&[&format!("fixtures/offload/{directory}")]);
        assert_eq!(scratch.ok(&format!("nvar libs {object} --search lib")).stdout.trim(), flags);
    }
}

#[test]
#[ignore = "needs GCC's offload compilers"]
fn libs_finds_the_archive_for_gcc() {
    let scratch = Scratch::with(&["fixtures/offload/gcc"]).using("gcc-offload");
    assert_eq!(scratch.ok("nvar libs main.o --search lib").stdout.trim(), "-Llib -lscale");
}

#[test]
fn a_missing_directive_is_named_with_its_region_and_its_file() {
    for (directory, region) in [("openmp", "region at line 4 in main"), ("gcc", "region in main")] {
        let ran =
            Scratch::with(&[]).sh(&format!("cd $F/offload/{directory}; nvar why-undefined main.o forgot.o")).exits(1);
        ran.says(&[region, "mark scale `declare target` where forgot.o has the definition"]);
    }
}

#[test]
fn a_link_by_clang_is_predicted_from_its_inputs() {
    let scratch = Scratch::with(&[]);
    for (directory, command) in [
        ("offload/cuda", "clang++ --offload-link hits.o"),
        ("offload/openmp", "clang -fopenmp --offload-arch=sm_80,gfx90a main.o forgot.o"),
    ] {
        assert_eq!(scratch.check(directory, "", command).all("/code"), ["undefined-device-symbol"], "{command}");
    }
}

#[test]
fn prune_leaves_openmp_and_gcc_objects_as_they_are() {
    let scratch = Scratch::with(&["fixtures/offload"]);
    scratch
        .ok("for file in openmp/main.o gcc/main.o; do nvar prune $file --arch sm_80 -o out.o; cmp $file out.o; done");
}

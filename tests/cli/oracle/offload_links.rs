//! Compares `check` with the real links of clang's CUDA and OpenMP, and of GCC's OpenMP and OpenACC.

use crate::support::{NVAR, Scratch, succeed, testdata};

fn agrees(options: &[&str], cases: &str) {
    let cases = cases.split(' ').map(|name| testdata("cases").join(name));
    succeed(Scratch::with(&[]).script("oracle").args(["--nvar", NVAR]).args(options).args(cases));
}

/// Runs a link that passes and loses device code, and then its corrected command. Only the second `app` is sound.
#[track_caller]
fn assert_fix_keeps_code(scratch: &Scratch, link: &str, warning: &str) {
    let report = scratch.report(&format!("nvar check FORMAT -- {link}"));
    assert_eq!((report.verdict(), report.all("/code")), ("pass", vec![warning]), "{link}");
    scratch.ok(link);
    assert_eq!(scratch.report("nvar check app --gpu sm_80").all("/code"), ["missing-device-link"], "{link}");
    scratch.ok(&report.command().unwrap());
    assert_eq!(scratch.report("nvar check app --gpu sm_80").findings().len(), 0, "{link}");
}

#[test]
#[ignore = "needs clang 22 and CUDA 12.4"]
fn a_case_of_clangs_cuda_agrees() {
    agrees(&["--clang", "clang-cuda"], "clang-field-driver-mix");
}

#[test]
#[ignore = "needs clang 22 with OpenMP offload"]
fn a_case_of_clangs_openmp_agrees() {
    agrees(&["--omp", "omp"], "omp-field-link-flags");
}

#[test]
#[ignore = "needs GCC's offload compilers"]
fn a_case_of_gccs_openmp_agrees() {
    agrees(&[], "gcc-omp");
}

#[test]
#[ignore = "needs clang 19 to 22, flang and GCC's offload compilers"]
fn large_tools_all_offload_cases_agree() {
    let cases = "clang-archives clang-field-driver-mix clang-nvlink omp-declare-target omp-field-link-flags omp-fortran \
                 gcc-acc-fortran gcc-omp";
    agrees(&["--clang", "clang-cuda,clang-cuda-19,clang-cuda-20,clang-cuda-21", "--omp", "omp-flang,omp-19"], cases);
}

#[test]
#[ignore = "needs clang 19 and 22"]
fn large_tools_clang_registers_no_kernel_of_another_release() {
    let scratch = Scratch::with(&["cases/clang-field-driver-mix"]).using("clang-cuda-19");
    scratch.ok("clang++ -nocudainc -fPIC --offload-arch=sm_80 --offload-new-driver -fgpu-rdc -c fill.cu");
    let link = "nvar check FORMAT -- clang++ --offload-link -shared fill.o -o libfill.so -lcudart";
    assert_eq!(scratch.report(link).findings().len(), 0);
    assert_eq!(scratch.using("clang-cuda").report(link).all("/code"), ["lost-device-code"]);
}

#[test]
#[ignore = "needs clang 22 and CUDA 12.4"]
fn a_plain_link_of_clangs_cuda_gets_a_fix_that_keeps_its_kernels() {
    let scratch = Scratch::with(&["fixtures/offload/cuda"]).using("clang-cuda");
    scratch.ok("echo 'int main() {}' | c++ -xc++ -c - -o main.o");
    let link = "c++ main.o hits.o lib/libcalib.a -lcudart -Wl,-rpath,$CUDA_LIB -o app";
    assert_fix_keeps_code(&scratch, link, "missing-device-link");
}

#[test]
#[ignore = "needs GCC's offload compilers"]
fn a_link_that_drops_gccs_regions_gets_a_fix_that_keeps_them() {
    let scratch = Scratch::with(&["fixtures/offload/gcc"]).using("gcc-offload");
    for option in ["-fuse-ld=lld", "-fuse-ld=mold", "-fno-lto", "-Wl,--gc-sections"] {
        let link = format!("gcc -fopenmp -foffload=nvptx-none main.o lib/libscale.a {option} -o app");
        assert_fix_keeps_code(&scratch, &link, "lost-device-code");
    }
}

#[test]
#[ignore = "needs clang 22, CUDA 12.4 and CMake"]
fn cmake_loses_the_kernels_of_clangs_new_driver_and_its_fix_keeps_them() {
    let scratch = Scratch::with(&[]).using("cmake").using("clang-cuda");
    scratch
        .write("main.cu", "__device__ int f(); __global__ void k(int *p) { *p = f(); } int main() { k<<<1, 1>>>(0); }");
    scratch.write("f.cu", "__device__ int f() { return 1; }");
    let project = "cmake_minimum_required(VERSION 3.20)\nproject(p CXX CUDA)\nset(CMAKE_CUDA_SEPARABLE_COMPILATION ON)\n\
                   add_executable(app main.cu f.cu)\n";
    let check = |project: &str| {
        scratch.write("CMakeLists.txt", project);
        scratch.ok("cmake -B b -DCMAKE_CUDA_COMPILER=clang++ -DCMAKE_CUDA_ARCHITECTURES=80 -DCMAKE_CUDA_FLAGS=-w; cmake --build b");
        [scratch.report("nvar check --build b --gpu sm_80"), scratch.report("nvar check b/app --gpu sm_80")]
    };
    let lost = check(project);
    assert_eq!(lost[0].all("/code"), ["lost-device-code", "missing-device-link"]);
    assert_eq!(lost[1].all("/code"), ["missing-device-link"]);
    let fix = "target_compile_options(app PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--no-offload-new-driver>)";
    scratch.sh("nvar check --build b").says(&[fix]);
    assert_eq!(check(&format!("{project}{fix}\n")).map(|report| report.findings().len()), [0, 0]);
}

#[test]
#[ignore = "needs clang 22 and CUDA 12.4"]
fn the_three_steps_of_bazels_device_link_are_simulated() {
    let scratch = Scratch::with(&["cases/clang-field-driver-mix"]).using("clang-cuda");
    scratch.ok("clang++ -nocudainc -fPIC --offload-arch=sm_80 --no-offload-new-driver -fgpu-rdc -c hits.cu calib.cu; mkdir -p _dlink/a");
    let steps = "nvlink --arch=sm_80 --register-link-binaries=_dlink/a/a.h --output-file=_dlink/a/a.cubin hits.o calib.o\n\
                 fatbinary -64 --link --embedded-fatbin=_dlink/a/a_fatbin.h --image=profile=sm_80,file=_dlink/a/a.cubin\n\
                 clang++ -x c++ -c _dlink/a/a.cu -o dlink.o\n";
    for (objects, codes) in [("hits.o calib.o", &[][..]), ("hits.o", &["missing-host-library"])] {
        scratch.write(
            "commands",
            format!("{steps}c++ -shared -Wl,-z,defs {objects} dlink.o -lcudart_static -o liba.so\n"),
        );
        assert_eq!(scratch.report("nvar check --commands commands").all("/code"), codes);
    }
}

//! Tests `explain` on what the real tools print, both from the text alone and while the files still exist.

use crate::support::Scratch;

#[track_caller]
fn assert_explains(scratch: &Scratch, command: &str, code: &str) {
    scratch.ok(&format!("mkdir -p ../empty; export LC_ALL=C.UTF-8; if (set -x; {command}) >log 2>&1; then exit 1; fi"));
    for (script, is_from_text) in
        [("nvar explain log", false), ("cd ../empty; grep -v '^+' ../work/log | nvar explain -", true)]
    {
        let report = scratch.report(script);
        assert_eq!(report.all("/code"), [code], "{command}");
        let is_guess = report.all("/notes/0").iter().any(|note| note.contains("from the log alone"));
        assert_eq!(is_guess, is_from_text, "{command}: {report:?}");
    }
}

#[test]
#[ignore = "needs nvcc, four linkers and Python"]
fn the_errors_of_nvlink_the_linkers_the_loader_and_python_are_found() {
    let scratch = Scratch::with(&["fixtures/chain", "fixtures/shared-unlinked", "fixtures/runtime"]).using("12.4");
    assert_explains(
        &scratch,
        "nvcc -dlink -arch=sm_75 tmp/plugin.cu.o -Lstatic -lStep_nv -o out.o",
        "undefined-device-symbol",
    );
    for linker in ["bfd", "gold", "lld", "mold"] {
        let scratch = Scratch::with(&["fixtures/chain", "fixtures/runtime"]).using("12.4");
        scratch.link_as("ld.lld", "/usr/bin/ld.lld-19");
        let link = format!(
            "g++ -fuse-ld={linker} -fdiagnostics-color=always -shared -Wl,-z,defs tmp/plugin.cu.o libcudart.so -o out.so"
        );
        assert_explains(&scratch, &format!("{link} -Llib -lStep"), "missing-device-link");
        assert_explains(&scratch, &format!("{link} tmp/plugin_cudadlink.o"), "missing-host-library");
    }
    let scratch = scratch.with_prelude("export LD_LIBRARY_PATH=.:$CUDA_LIB\n");
    assert_explains(&scratch, "./app_unlinked", "missing-device-link");
    assert_explains(&scratch, "python3 -c 'import ctypes; ctypes.CDLL(\"./libGrid.so\")'", "missing-device-link");
}

#[test]
#[ignore = "needs hipcc"]
fn the_errors_of_hipcc_are_found() {
    let scratch = Scratch::with(&["sources"]).using("hip");
    scratch.write("k.hip", "#include \"hip_lite.h\"\n__device__ int gain(int);\n__global__ void k(int *x) { *x = gain(*x); }\nint main() {}\n");
    scratch.ok("hipcc -fgpu-rdc --offload-arch=gfx906 -nogpuinc -c k.hip -o k.o");
    assert_explains(&scratch, "hipcc -fgpu-rdc --hip-link --offload-arch=gfx906 k.o -o app", "undefined-device-symbol");
}

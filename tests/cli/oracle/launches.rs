//! Checks launches in binaries that the real toolchains build. The expected results were recorded on a GPU, or come
//! from the probe in testdata/launches.

use crate::check::launches::{assert_predicted, kernel};
use crate::support::{NVAR, Report, Scratch, succeed, testdata};

/// Defines the shell functions `dc NAME FLAG...`, which compiles that module of module.cu, and `dlink`. start.o stubs
/// the rest of the program.
const TOOLS: &str = r#"
    dc() { n=$1; shift; cp module.cu $n.cu; nvcc -dc -Xcompiler -fPIC ${CODE:--arch=sm_80} -DNAME=$n -DKIND_$n "$@" $n.cu -o $n.o; }
    dlink() { nvcc -dlink -Xcompiler -fPIC ${CODE:--arch=sm_80} "$@" -o dlink.o; }
    echo 'int announce() { return 0; } int main() {}' >start.c
    RT="start.o -L$CUDA_LIB -Wl,-rpath,$CUDA_LIB:. -lcudart"
    ${HOST}gcc -c -fPIC start.c
"#;

fn modules(version: &str) -> Scratch {
    Scratch::with(&["launches"]).using(version)
}

#[track_caller]
fn run(scratch: &Scratch, script: &str) -> Report {
    scratch.report(&format!("{TOOLS}{script}"))
}

#[test]
#[ignore = "needs CUDA 13.2"]
fn the_scenarios_of_cuda_13_are_predicted() {
    let scratch = Scratch::with(&["launches/scenarios"]).using("13.2");
    scratch.ok("./scenarios.sh .");
    assert_predicted(&scratch, "expected-13.txt");
    let works = scratch.report("nvar check runtime-lib-shared-app-static/prog");
    assert_eq!((works.all("/code"), works.kernels("warning")), (vec!["runtime-mix"], vec![kernel("base")]));
}

#[test]
#[ignore = "needs CUDA 12.4 and 13.2, and four linkers"]
fn layouts_agree_with_a_gpu_and_with_the_probe() {
    let scratch = Scratch::with(&[]).using("12.4").using("13.2");
    let generated = scratch.script("generate-layouts").args(["--count", "15", "--cuda", "12.4"]).output().unwrap();
    scratch.write("generated.txt", generated.stdout);
    let oracle = || {
        let mut command = scratch.script("launch-oracle");
        command.args(["--nvar", NVAR]);
        command
    };
    succeed(oracle().arg("generated.txt").arg(testdata("launches/probed.txt")));
    succeed(oracle().args(["--only", "^seed-10[0-3].-12.4$"]).arg(testdata("launches/generated.txt")));
    let chosen = r"^(before|after|stale|copies|mix-(copy|module)|image-(call|dead|left|templ|ptx-[inw])).*-12.4$|^(before|copies-of-t|mix-module-.*program).*-13.2$";
    succeed(oracle().args(["--only", chosen]).arg(testdata("launches/written.txt")));
}

#[test]
#[ignore = "needs CUDA 12.4 and the cross compilers"]
fn a_constructor_is_found_in_stripped_code_of_any_kind() {
    let scratch = modules("12.4").using("binutils");
    let verdicts = |setup: &str, flags: &str, options: &str| {
        let build = format!(
            "dc a $CROSS {flags}; dc f $CROSS {flags}; dlink $CROSS {flags} a.o f.o; nvar extract f.o -o f_nv.o
             for f in f f_nv; do ${{HOST}}g++ -s -w a.o $f.o dlink.o $RT $LINK -o $f; done"
        );
        scratch.ok(&format!("{setup}{TOOLS}{build}"));
        ["f", "f_nv"].map(|program| scratch.report(&format!("nvar check {program} {options}")).verdict().to_owned())
    };
    for (setup, flags) in [
        ("", "-O3 -Xcompiler -mcmodel=large"),
        ("LINK='-no-pie -Wl,--gc-sections'", "-O2 -Xcompiler -fno-PIC"),
        ("LINK=--coverage", "-Xcompiler --coverage"),
    ] {
        assert_eq!(verdicts(setup, flags, ""), ["pass", "fail"], "{flags}");
    }
    // After --gc-sections, too little of this device link remains for nvar to decide.
    assert_eq!(verdicts("LINK=-Wl,--gc-sections", "-Xcompiler -ffunction-sections", ""), ["pass", "unknown"]);
    for (host, flags, expected) in [
        ("aarch64", "-O0", ["pass", "fail"]),
        ("aarch64", "-O2", ["pass", "fail"]),
        ("powerpc64le", "", ["unknown"; 2]),
    ] {
        let setup = format!(
            "HOST={host}-linux-gnu-; CROSS=\"-ccbin ${{HOST}}g++ -target-dir x86_64-linux\"; CUDA_LIB=$PWD
             ${{HOST}}gcc -shared -fPIC $F/../sources/runtime.c -o libcudart.so"
        );
        let options = format!("--sysroot /usr/{host}-linux-gnu");
        assert_eq!(verdicts(&setup, flags, &options), expected, "{host} {flags}");
    }
}

#[test]
#[ignore = "needs CUDA 12.4"]
fn a_host_link_warns_before_the_binary_exists() {
    let scratch = modules("12.4");
    let script = "dc a; dc v; dlink v.o; g++ -shared v.o dlink.o -Wl,-Bsymbolic $RT -o libv.so
                 nvar check FORMAT -- nvcc -cudart shared -arch=sm_80 start.o a.o v.o -L. -Xlinker --no-as-needed -lv";
    let copies = run(&scratch, script);
    assert_eq!((copies.verdict(), copies.all("/code")), ("pass", vec!["device-variable-copies"]));
    assert!(copies.all("/cause")[0].ends_with("each have their own v_state"), "{copies:?}");
    assert_eq!(copies.kernels("warning"), [kernel("v")]);

    let link = "-- nvcc -gencode arch=compute_80,code=sm_80 start.o a.o";
    let older = scratch.report(&format!("nvar check FORMAT --gpu sm_75,sm_86,sm_90 {link}"));
    assert_eq!((older.verdict(), older.all("/code")), ("pass", vec!["no-kernel-image"]));
    assert!(older.all("/cause")[0].starts_with("nvcc's device link has no code for sm_75"), "{older:?}");

    // Host LTO hides a module's sections, but not its constructor.
    let hidden = "dc f; dlink a.o f.o; dc f -Xcompiler -flto; nvar check FORMAT -- g++ -flto a.o f.o dlink.o $RT";
    assert!(run(&scratch, hidden).findings().is_empty());
}

#[test]
#[ignore = "needs CUDA 12.4"]
fn architecture_specific_code_may_be_intended() {
    let scratch = modules("12.4");
    let build = r#"for n in a b c; do cp module.cu $n.cu; done
        non_rdc() { n=$1; shift; nvcc -c -Xcompiler -fPIC -DNAME=$n $(printf ' -gencode arch=compute_70,code=sm_%s' "$@") $n.cu; }
        non_rdc a 70; non_rdc b 90; non_rdc c 70 80 90
        g++ -shared a.o b.o $RT -o libtwo.so; g++ -shared a.o c.o $RT -o libcustom.so; cp libtwo.so libcublas.so"#;
    scratch.ok(&format!("{TOOLS}{build}"));
    let check = |library| scratch.report(&format!("nvar check --gpu sm_90 {library}"));
    assert_eq!(check("libtwo.so").kernels("error"), [kernel("a")]);
    assert_eq!(
        (check("libcustom.so").verdict(), check("libcustom.so").kernels("warning")),
        ("pass", vec![kernel("a")])
    );
    assert!(check("libcublas.so").findings().is_empty());
}

/// Device-links the code of `before`, host-links that of `after`, and returns the kernels that nvar reports as stale.
fn stale(scratch: &Scratch, target: &str, before: &str, after: &str) -> Vec<String> {
    let source = |body| {
        format!(
            "__device__ int first() {{ return 0; }} __constant__ int table[2] = {{ 1, TWO }};
             __device__ __noinline__ double one(double x) {{ return x + 1; }}
             __device__ __noinline__ double two(double x) {{ return x + 2; }}
             __global__ void same(double *x) {{ *x = one(*x) + two(x[1]); }}
             __global__ void edited(double *x) {{ *x = {body}; }}"
        )
    };
    for (name, body) in [("before", before), ("after", after)] {
        let (two, body) = body.split_once(';').unwrap_or(("2", body));
        scratch.write(name, source(body).replace("TWO", two));
    }
    let compile = format!("nvcc -dc -arch={target} -Xcompiler -fPIC e.cu");
    let script = format!(
        "cp before e.cu; {compile}; CODE=-arch={target} dlink e.o; cp after e.cu; {compile}; g++ e.o dlink.o $RT"
    );
    run(scratch, &format!("{script}; nvar check a.out")).kernels("error")
}

#[test]
#[ignore = "needs CUDA 13.2"]
fn small_edits_show_as_a_stale_link() {
    let scratch = modules("13.2");
    for (target, before, after) in [
        ("sm_80", "*x * 0.1234567", "*x * 0.1234568"),
        ("sm_90", "one(*x)", "two(*x)"),
        ("sm_90", "2;table[int(*x)]", "3;table[int(*x)]"),
        ("sm_100", "*x * 3", "*x * 5"),
    ] {
        assert_eq!(stale(&scratch, target, before, after), ["_Z6editedPd"], "{target} {after}");
    }
}

#[test]
#[ignore = "needs CUDA 13.2"]
fn what_nvlink_itself_rewrites_is_not_stale() {
    let scratch = modules("13.2");
    let source = "#include <cub/device/device_radix_sort.cuh>
                  void sort(float *keys, size_t size) { cub::DeviceRadixSort::SortKeys(keys, size, keys, keys, size); }";
    scratch.write("sort.cu", source);
    let script =
        "nvcc -dc -arch=sm_120 -Xcompiler -fPIC sort.cu; CODE=-arch=sm_120 dlink sort.o; g++ sort.o dlink.o $RT";
    assert!(run(&scratch, &format!("{script}; nvar check a.out")).findings().is_empty());
}

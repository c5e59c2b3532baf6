//! Compares `check` with the real compilers and host linkers.

use crate::support::{NVAR, Report, Scratch, succeed, testdata};

/// Runs `tools/run oracle`, which compares verdicts, symbols and load-time warnings, and runs the corrected commands.
fn agree(scratch: &Scratch, version: &str, cases: impl IntoIterator<Item = std::path::PathBuf>) {
    succeed(scratch.script("oracle").args(["--nvar", NVAR, "--cuda", version, "--stage", "host"]).args(cases));
}

fn written(names: &str) -> impl Iterator<Item = std::path::PathBuf> {
    names.split(' ').map(|name| testdata("cases").join(name))
}

#[test]
#[ignore = "needs CUDA 12.4, clang and four linkers"]
fn the_rules_of_four_linkers_agree() {
    let scratch = Scratch::with(&[]).using("binutils").using("12.4");
    agree(&scratch, "12.4", written("host-rules host-commands"));
}

#[test]
#[ignore = "needs CUDA 12.4, MPI, libtool and five linkers"]
fn links_through_wrappers_and_with_the_options_of_real_builds_agree() {
    let scratch = Scratch::with(&[]).using("build-tools").using("linkers").using("12.4");
    agree(&scratch, "12.4", written("wrappers linker-options"));
}

#[test]
#[ignore = "needs CUDA 13.2 and four linkers"]
fn device_plus_host_links_and_random_links_agree() {
    let scratch = Scratch::with(&[]).using("13.2");
    succeed(scratch.script("generate-host-case").args(["--seed", "3", "--links", "20", "--programs", "15", "."]));
    agree(&scratch, "13.2", written("host-cuda runtime-mix").chain(["host-3".into()]));
}

fn built(case: &str, version: &str) -> Scratch {
    let scratch = Scratch::with(&[&format!("cases/{case}")]).using(version);
    scratch.ok("sh -e build.sh");
    scratch
}

/// Asserts that all findings have this severity and code, and a cause that begins with `start`.
#[track_caller]
fn has_cause(scratch: &Scratch, command: &str, [severity, code, start]: [&str; 3]) -> Report {
    let report = scratch.report(&format!("nvar check FORMAT -- {command} -o out"));
    assert_eq!((report.all("/severity"), report.all("/code")), (vec![severity], vec![code]), "{report:?}");
    assert!(report.all("/cause").iter().all(|cause| cause.starts_with(start)), "{report:?}");
    report
}

#[test]
#[ignore = "needs CUDA 13.2"]
fn causes_of_runtimes_lto_and_hidden_kernels() {
    let scratch = built("host-cuda", "13.2");
    let check = |command, expected| has_cause(&scratch, command, expected);
    let fixed = |command, expected| check(command, expected).command().unwrap();
    assert_eq!(
        fixed(
            "g++ main.o nested.o dlink_nested.o -lcudart",
            ["error", "missing-host-library", "libcudadevrt.a is not linked"]
        ),
        "g++ main.o nested.o dlink_nested.o -lcudadevrt -lcudart -o out"
    );
    assert_eq!(
        fixed("g++ main.o high.o low.o dlink_fixed.o", ["error", "undefined-host-symbol", "libcudart is not linked"]),
        "g++ main.o high.o low.o dlink_fixed.o -lcudart -o out"
    );
    assert_eq!(
        fixed("nvcc -arch=sm_75 main.o high.o", ["error", "undefined-device-symbol", "the device link needs low.o"]),
        "nvcc -arch=sm_75 main.o high.o low.o -o out"
    );
    check(
        "g++ -lcudart_static main.o high.o low.o dlink_fixed.o",
        ["error", "link-order", "wrong link order: libcudart_static.a must come after"],
    );
    check(
        "g++ -shared high.o low.o dlink_fixed.o -lcudart",
        ["error", "not-position-independent", "dlink_fixed.o needs -fPIC"],
    );
    check("g++ main.o alone_lto.o other_lto.o -lcudart", ["error", "host-lto", "host LTO (-flto) cannot merge"]);
    check("g++ main.o module_lto.o dlink_lto.o -lcudart", ["error", "missing-device-link", "host LTO (-flto) hides"]);
    // high.o and low.o are compiled from one source, and yet neither is a newer build of the other.
    check("g++ main.o high.o dlink_fixed.o -lcudart", ["error", "missing-host-library", "low.o is not linked"]);
    scratch.ok("nvcc -arch=sm_75 -dlink low.o -o dlink_low.o");
    check("g++ main.o high.o low.o dlink_low.o -lcudart", ["error", "missing-device-link", "no device link covers"]);
    check(
        "nvcc -arch=sm_75 main.o high.o -Lstatic -lLow_nv",
        ["warning", "device-only-copy", "the host code of parts.cu is not linked"],
    );
    let both = "nvcc -arch=sm_75 -cudart shared main.o high.o -Lstatic -Llib -lLow_nv -lLow";
    check(both, ["warning", "device-only-copy", "--as-needed drops libLow.so: libLow_nv.a already defines"]);
    scratch.ok(&format!("nvar check --strict -- {both} -Xlinker --no-as-needed"));
    let hidden = check(
        "g++ main.o caller.o -Llib -lOther -lcudart",
        ["error", "hidden-symbol", "lib/libOther.so hides the kernel"],
    );
    assert_eq!(hidden.command(), None);

    // A device-only archive would fix the device link, and leave the kernels unregistered.
    let only_copy = "mkdir alone; cp main.o high.o static/libLow_nv.a alone; cd alone; nvar check FORMAT -- nvcc -arch=sm_75 main.o high.o";
    let only_copy = scratch.report(only_copy);
    assert_eq!((only_copy.all("/defined_in/0/file"), only_copy.command()), (vec!["libLow_nv.a"], None));

    let look_ahead = scratch.report("nvar check FORMAT -- nvcc -dlink -arch=sm_75 nested.o");
    assert_eq!(look_ahead.0["host_link_needs"][0]["link_with"], "-lcudadevrt");

    let templates = built("field-template-kernel-stub", "13.2");
    let stub = has_cause(&templates, "g++ whole/model.o whole/fill.o -lcudart", ["error", "hidden-symbol", ""]);
    assert!(stub.first_fixes()[0].contains("-static-global-template-stub=false"));
}

#[test]
#[ignore = "needs CUDA 12.4 and four linkers"]
fn causes_of_missing_stale_and_double_device_links() {
    let scratch = built("host-rules", "12.4");
    let check = |command: &str, expected| has_cause(&scratch, &format!("g++ main.o {command} -lcudart"), expected);
    check("high.o low.o", ["error", "missing-device-link", "no device link covers high.cu and low.cu"]);
    check("-fuse-ld=mold libBoth.so", ["warning", "missing-device-link", "no device link covers"]);
    check("high.o low_edited.o dlink.o", ["error", "stale-device-link", "the device link in dlink.o is stale"]);
    check("high.o dlink.o libLowHidden.so", ["error", "hidden-symbol", "libLowHidden.so defines"]);
    check(
        "dlink_low.o -Wl,--no-as-needed libFinal.so libBoth.so",
        ["warning", "registered-twice", "the device link in libFinal.so never registers"],
    );
    check("-fuse-ld=gold libFinal.so libBoth.so", ["warning", "link-order", "--as-needed drops libFinal.so"]);
    let dropped = check("libFinal.so libBoth.so", ["error", "link-order", "--as-needed drops libFinal.so, which"]);
    assert!(
        dropped
            .command()
            .unwrap()
            .contains("main.o -Wl,--push-state,--no-as-needed libFinal.so -Wl,--pop-state libBoth.so")
    );
    let twice =
        check("high.o low.o dlink_low.o dlink.o", ["error", "registered-twice", "two device links cover low.cu"]);
    assert_eq!(twice.command().unwrap(), "g++ main.o high.o low.o dlink.o -lcudart -o out");
    // A wider device link that comes first is harmless.
    scratch.ok("nvar check --strict -- g++ main.o high.o dlink.o libLow.so -lcudart -o out");
}

#[test]
#[ignore = "needs CUDA 12.4"]
fn the_static_runtime_of_cuda_12_is_hidden_from_libraries() {
    let command = "nvcc -arch=sm_75 main.o high.o -Lstatic -Llib -lLow_nv -lLowBare -Xlinker --no-as-needed";
    let report = has_cause(
        &built("host-cuda", "12.4"),
        command,
        ["error", "hidden-symbol", "libLowBare.so has no CUDA runtime"],
    );
    assert!(report.command().unwrap().ends_with("-cudart shared"));
}

#[test]
#[ignore = "needs GCC"]
fn what_lto_may_drop_is_no_error() {
    let scratch = Scratch::with(&[]).using("binutils");
    scratch.write("main.c", "int absent(void); int unused(void) { return absent(); } int main(void) { return 0; }");
    scratch.sh("gcc -flto -c main.c; gcc -O2 main.o -o out").exits(1);
    assert_eq!(scratch.report("nvar check FORMAT -- gcc -O2 main.o -o out").all("/symbol"), ["absent"]);
    scratch.ok("gcc -flto -O2 -c main.c; gcc main.o -o out");
    let report = scratch.report("nvar check FORMAT -- gcc main.o -o out");
    assert_eq!((report.verdict(), report.all("/code")), ("unknown", vec!["undecided-link"]));
}

/// The chain is long enough for a group to be searched many times, and for the loader simulation to index its
/// libraries.
#[test]
#[ignore = "needs GCC"]
fn a_long_chain_of_libraries() {
    let scratch = Scratch::with(&[]).using("binutils");
    scratch.ok(r#"echo 'int f0(void) { return 0; }' | gcc -shared -xc - -o libl0.so; below=./libl0.so
        for n in $(seq 40); do
            echo "int f$((n - 1))(void); int f$n(void) { return f$((n - 1))(); }" | gcc -fPIC -c -xc - -o $n.o; nvar ar crs libs$n.a $n.o
            ld -shared --hash-style=$([ $((n % 2)) = 0 ] && echo gnu || echo sysv) $n.o $below -o libl$n.so; below=./libl$n.so
        done
        echo 'int f40(void); int main(void) { return f40(); }' | gcc -c -xc - -o main.o"#);
    let report = scratch.report("nvar check FORMAT -- gcc main.o -L. $(seq -f -ls%g 40) -ll0 -o out");
    assert_eq!(report.first_fixes(), ["put the inputs between --start-group and --end-group"]);
    scratch.ok(&report.command().unwrap());

    scratch.ok("nvar check libl40.so; gcc -shared -xc /dev/null -o libl0.so");
    assert_eq!(scratch.report("nvar check libl40.so").all("/symbol"), ["f0"]);
}

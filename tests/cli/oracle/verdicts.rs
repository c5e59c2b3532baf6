//! Compares nvar with the real tools on unusual links and loads, where a wrong pass or a wrong failure is most likely.

use crate::support::Scratch;

const OBJECTS: &str = r#"
    echo 'int f(void); int main(void) { return f(); }' >m.c; echo 'int f(void) { return 0; }' >f.c
    echo 'int g(void) { return 0; }' >g.c; gcc -fPIC -c m.c f.c g.c
    printf '#include <dlfcn.h>\nint main(int n, char **v) { return !dlopen(v[1], RTLD_NOW); }\n' >open.c
    here='-Wl,-rpath,$ORIGIN'; mkdir -p one/glibc-hwcaps/x86-64-v2 two old/x86_64 real
    gcc -shared f.o -o real/libf.so
"#;

#[test]
#[ignore = "needs GCC and lld"]
fn a_load_fails_exactly_if_the_kernel_or_glibc_refuses_it() {
    let with_nodlopen = r#"gcc open.c "$here/two" -o app; gcc -shared f.o -Wl,-z,nodlopen -o two/libno.so
        gcc -shared g.o -Wl,--no-as-needed -Ltwo -lno "$here" -o two/libuser.so"#;
    let mut outcomes = Vec::new();
    for (build, plugin) in [
        ("gcc m.o f.o -Wl,--dynamic-linker=/gone/ld.so -o app", ""),
        (
            r#"gcc -shared f.o -Wl,-soname,libpie.so -o stub.so; gcc m.o stub.so "$here" -o app; gcc -pie -rdynamic m.o f.o -o libpie.so"#,
            "",
        ),
        (with_nodlopen, "libno.so"),
        (with_nodlopen, "two/libuser.so"),
        ("gcc -B$LINKERS/lld-22 -fuse-ld=lld m.o f.o -Wl,--pack-dyn-relocs=relr -o app", ""),
        ("gcc -B$LINKERS/lld-22 -fuse-ld=lld m.o f.o -Wl,-z,pack-relative-relocs -o app", ""),
        (
            r#"cp real/libf.so one/glibc-hwcaps/x86-64-v2; gcc -shared g.o -o two/libf.so; gcc m.o -Lreal -lf "$here/one" "$here/two" -o app"#,
            "",
        ),
        (r#"cp real/libf.so old/x86_64; gcc m.o -Lreal -lf "$here/old" -o app"#, ""),
        (
            r#"gcc -shared f.o -Wl,-soname,libfront.so -o libfront.so; gcc m.o libfront.so "$here" -o app
            gcc -shared g.o -Wl,-soname,libfront.so -Wl,--auxiliary=libf.so,--auxiliary=libgone.so "$here/real" -o libfront.so"#,
            "",
        ),
    ] {
        let scratch = Scratch::with(&[]).using("rewriting");
        scratch.ok(&format!("{OBJECTS}{build}"));
        let real = if scratch.sh(&format!("./app {plugin}")).status == Some(0) { "pass" } else { "fail" };
        let option = if plugin.is_empty() { String::new() } else { format!("--dlopen {plugin}") };
        assert_eq!(scratch.report(&format!("nvar check app {option}")).verdict(), real, "{build} {plugin}");
        outcomes.push(real);
    }
    assert!(outcomes.contains(&"pass") && outcomes.contains(&"fail"));
}

#[test]
#[ignore = "needs GCC and glibc 2.41"]
fn an_executable_stack_is_refused_exactly_if_that_glibc_refuses_it() {
    let scratch = Scratch::with(&[]).using("glibc-new");
    scratch.ok(&format!(
        r#"{OBJECTS}gcc -shared f.o -Wl,-z,execstack -o libstack.so; gcc -shared g.o -Wl,-z,execstack -o libearly.so
        gcc -shared g.o -Wl,--no-as-needed -L. -lstack "$here" -o libuser.so; as /dev/null -o bare.o; ld -shared bare.o -o libbare.so
        new=-Wl,--dynamic-linker=$NEW_GLIBC/ld-linux-x86-64.so.2,-rpath,$NEW_GLIBC
        gcc open.c -o system; gcc open.c "$new" -o plain; gcc open.c "$new" -Wl,-z,execstack -o marked
        gcc open.c "$new" "$here" -Wl,--no-as-needed -L. -learly -o linked"#
    ));
    let mut outcomes = Vec::new();
    for setting in ["", "glibc.rtld.execstack=0", "glibc.malloc.check=0:glibc.rtld.execstack=2"] {
        for program in ["./system", "./plain", "./marked", "./linked"] {
            for plugin in ["real/libf.so", "./libstack.so", "./libuser.so", "./libbare.so"] {
                let run = format!("GLIBC_TUNABLES={setting} {program} {plugin}");
                let real = if scratch.sh(&run).status == Some(0) { "pass" } else { "fail" };
                let check = format!("GLIBC_TUNABLES={setting} nvar check {program} --dlopen {plugin}");
                assert_eq!(scratch.report(&check).verdict(), real, "{run}");
                outcomes.push(real);
            }
        }
    }
    assert!(outcomes.contains(&"pass") && outcomes.contains(&"fail"));
}

#[test]
#[ignore = "needs GCC"]
fn a_program_for_musl_is_unknown() {
    let scratch = Scratch::with(&[]).using("rewriting");
    scratch.ok(&format!(
        "{OBJECTS}gcc -nostdlib -shared f.o -Wl,-soname,libc.so -o ld-musl-x86_64.so.1
        gcc -nostdlib -pie -e main m.o ld-musl-x86_64.so.1 -Wl,--dynamic-linker=$PWD/ld-musl-x86_64.so.1 -o app"
    ));
    assert_eq!(scratch.report("nvar check app").verdict(), "unknown");
}

#[test]
#[ignore = "needs GCC"]
fn good_links_and_queries_pass_through_run_and_a_linkers_dash_e_is_a_link() {
    let scratch = Scratch::with(&[]).using("rewriting");
    scratch.ok(OBJECTS);
    for query in
        ["-v", "-dumpversion", "-dumpmachine", "-print-search-dirs", "-print-prog-name=ld m.o", "m.o -Wl,--version"]
    {
        scratch.ok(&format!("nvar run --pre -- gcc {query}"));
    }
    scratch.ok("echo '{ local: *; };' | nvar run --pre -- gcc -shared f.o -Wl,--version-script=/dev/stdin -o f.so");
    assert_eq!(scratch.report("nvar check FORMAT -- gcc -shared /dev/null").verdict(), "unknown");
    scratch.sh("nvar run -- gcc m.o -Xlinker -E -o app").exits(1).says(&["undefined-host-symbol"]);
    scratch.write("build.ninja", "rule link\n  command = gcc $in -Xlinker -E -o $out\nbuild app: link m.o\n");
    assert_eq!(scratch.report("nvar check --build .").verdict(), "fail");
}

#[test]
#[ignore = "needs GCC"]
fn offload_entries_without_device_code_are_an_error() {
    let scratch = Scratch::with(&[]).using("rewriting");
    scratch.ok(
        "echo 'int main(void) {}' | gcc -xc - -xnone $F/clang-cuda/plain.o -Wl,--unresolved-symbols=ignore-all -o app",
    );
    let report = scratch.report("nvar check app --allow undefined-host-symbol");
    assert_eq!((report.verdict(), report.all("/code")), ("fail", vec!["missing-device-link"]));
}

#[test]
#[ignore = "needs CUDA 12.4 and 13.2"]
fn a_newer_toolkits_device_runtime_is_refused_as_nvlink_refuses_it() {
    let scratch = Scratch::with(&["sources"]).using("13.2");
    scratch.ok("mkdir newer; cp $CUDA_LIB/libcudadevrt.a newer");
    let scratch = scratch.using("12.4");
    let link = "nvcc -arch=sm_80 -dlink kernel.o -o link.o";
    scratch.ok(&format!("nvcc -arch=sm_80 -DNAME=probe -c kernel.cu; {link}; ! {link} -Lnewer"));
    assert_eq!(scratch.report(&format!("nvar check FORMAT -- {link}")).verdict(), "pass");
    assert_eq!(scratch.report(&format!("nvar check FORMAT -- {link} -Lnewer")).all("/code"), ["toolkit-too-old"]);
}

#[test]
#[ignore = "needs GCC"]
fn a_missing_main_is_taken_only_from_a_library_that_is_meant_to_supply_it() {
    let scratch = Scratch::with(&[]).using("rewriting");
    scratch.ok(&format!("{OBJECTS}mkdir site-packages; ar crs site-packages/libother.a m.o; rm m.o"));
    let check = || scratch.report("nvar check FORMAT -- gcc f.o -Lsite-packages -o app");
    assert_eq!((check().verdict(), check().command()), ("fail", None));
    assert!(!check().first_fixes()[0].contains("-l"));
    scratch.ok("cp site-packages/libother.a site-packages/libtest_main.a");
    assert!(check().command().unwrap().contains("-ltest_main"));
}

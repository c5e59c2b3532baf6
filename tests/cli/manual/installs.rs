//! Tests that each installation method gives an nvar that works outside the checkout. Each test makes a release
//! build, which takes minutes, so CI skips them.

use std::process::Command;
use std::sync::{LazyLock, Mutex};

use crate::manual::docs::block;
use crate::support::{NVAR, ROOT, Scratch, succeed};

const BUILDS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/installs");

/// Runs a script with the caller's environment, which locates Rust and the package registries.
fn run(scratch: &Scratch, script: &str) {
    static BUILDER: Mutex<()> = Mutex::new(());
    let _one_at_a_time = BUILDER.lock();
    let mut shell = Command::new("sh");
    succeed(
        shell.args(["-ec", script]).current_dir(scratch.path("")).env("ROOT", ROOT).env("CARGO_TARGET_DIR", BUILDS),
    );
}

fn clean_directory() -> Scratch {
    Scratch::with(&["fixtures/links/field-missing-device-archive"])
}

/// Checks that this nvar finds a missing archive, makes one that fixes the link, and includes its manual.
#[track_caller]
fn does_the_main_job(scratch: &Scratch, nvar: &str) {
    let check = format!(
        "{nvar} check --cuda-version 12.4 --search release -- nvcc -dlink -arch=sm_80 tmp/Producer.cu.o -Ldev/static -lCaloHits_nv"
    );
    let expected = scratch.sh(&check.replacen(nvar, "nvar", 1)).exits(1).says(&["libCaloEnergy_nv.a"]).stdout;
    assert_eq!(scratch.sh(&check).exits(1).stdout, expected);
    scratch.ok(&format!("{nvar} extract --archive libOwn.a release/static/libCaloEnergy_nv.a; {check} libOwn.a"));
    scratch
        .ok(&format!("{nvar} explain undefined-device-symbol; {nvar} install-data .; test -s share/nvar/make/nvar.mk"));
    scratch.ok(&format!(
        "{nvar} ar qc many.a $(yes tmp/Producer.cu.o | head -n 40); {nvar} repack many.a --compress zstd -o many.a"
    ));
    scratch.ok(&format!("{nvar} symbols many.a")).says(&["kernel"]);
}

#[test]
#[ignore = "builds nvar for release"]
fn cargo_installs_from_the_checkout_as_the_readme_says() {
    let (scratch, command) = (clean_directory(), block("README.md", "cargo install"));
    run(&scratch, &format!(r#"export CARGO_INSTALL_ROOT=$PWD/prefix; cd "$ROOT"; {command}"#));
    does_the_main_job(&scratch, "prefix/bin/nvar");
}

#[test]
#[ignore = "builds nvar for release"]
fn pip_installs_from_the_checkout() {
    let scratch = clean_directory();
    run(&scratch, r#"python3 -m venv env; env/bin/pip install "$ROOT""#);
    does_the_main_job(&scratch, "env/bin/nvar");
}

#[test]
#[ignore = "builds nvar for release"]
fn cargo_installs_from_a_git_url() {
    let scratch = clean_directory();
    run(&scratch, r#"cargo install --locked --git "file://$ROOT" --root prefix"#);
    does_the_main_job(&scratch, "prefix/bin/nvar");
}

#[test]
#[ignore = "builds nvar for release"]
fn cargo_installs_from_the_packaged_crates() {
    let scratch = clean_directory();
    run(
        &scratch,
        r#"rm -rf "$CARGO_TARGET_DIR/package"
        (cd "$ROOT"; cargo package --workspace --exclude nvar-fuzz --locked --no-verify --allow-dirty)
        mkdir crates .cargo; cd crates; echo '[patch.crates-io]' >../.cargo/config.toml
        for crate in "$CARGO_TARGET_DIR"/package/*.crate; do tar xf "$crate"; done
        for directory in nvar-[a-z]*; do echo "${directory%-*}.path = 'crates/$directory'" >>../.cargo/config.toml; done
        for directory in *; do test -s "$directory/LICENSE"; done
        cargo install --path nvar-[0-9]* --root ../prefix; cd ..; rm -r crates"#,
    );
    does_the_main_job(&scratch, "prefix/bin/nvar");
}

fn released() -> Scratch {
    static BUILT: LazyLock<()> = LazyLock::new(|| {
        let tools = r#"exports=$("$ROOT/tools/toolchain" release); eval "$exports"; out=$CARGO_TARGET_DIR/dist"#;
        run(
            &clean_directory(),
            &format!(r#"{tools}; rm -rf "$out"; "$ROOT/packaging/release" "$out" --nvar '{NVAR}'"#),
        );
    });
    LazyLock::force(&BUILT);
    clean_directory()
}

fn unpacked(processor: &str) -> Scratch {
    let scratch = released();
    scratch
        .ok(&format!("mkdir prefix; tar xf '{BUILDS}'/dist/*-{processor}-linux.tar.gz -C prefix --strip-components 1"));
    let bytes = scratch.read("prefix/bin/nvar");
    let program = goblin::elf::Elf::parse(&bytes).unwrap();
    assert!(program.interpreter.is_none() && program.libraries.is_empty());
    scratch
}

#[test]
#[ignore = "builds nvar for release"]
fn the_static_program_needs_no_library_no_new_kernel_and_no_new_processor() {
    let in_empty_root = "unshare -r chroot . prefix/bin/nvar";
    // Linux gained these system calls after 3.10, the kernel of RHEL 7.
    let new_calls = "statx,getrandom,renameat2,clone3,rseq,memfd_create,copy_file_range,openat2,faccessat2,pidfd_open";
    let on_old_kernel = format!("strace -fo /dev/null -e inject={new_calls}:error=ENOSYS prefix/bin/nvar");
    for nvar in ["prefix/bin/nvar", in_empty_root, &on_old_kernel, "qemu-x86_64 -cpu core2duo prefix/bin/nvar"] {
        does_the_main_job(&unpacked("x86_64"), nvar);
    }
    unpacked("x86_64").ok("prefix/bin/nvar-ar t dev/static/*.a; grep -q '== zrip' prefix/share/doc/nvar/THIRD-PARTY");
}

#[test]
#[ignore = "builds nvar for release"]
fn the_static_program_for_aarch64_runs() {
    does_the_main_job(&unpacked("aarch64"), "qemu-aarch64 -cpu cortex-a53 prefix/bin/nvar");
}

#[test]
#[ignore = "builds nvar for release"]
fn pip_installs_the_wheel() {
    let scratch = released();
    run(&scratch, r#"python3 -m venv env; env/bin/pip install --no-index --find-links "$CARGO_TARGET_DIR/dist" nvar"#);
    scratch.ok("test -s env/share/man/man1/nvar-check.1; test -x env/share/nvar/cmake/compile-objects");
    does_the_main_job(&scratch, "env/bin/nvar");
}

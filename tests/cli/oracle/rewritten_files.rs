//! Tests that a file which nvar has rewritten keeps what other tools rely on, such as its build ID and its ACL.

use crate::support::Scratch;

/// Defines `build LINKER KIND`, which links `app` with GPU code or with a library that has some. It sets `$file` to the
/// binary with that code.
const SETUP: &str = r#"
    cp $F/cuda12.4/track_uncompressed.o t.o
    nm -u t.o | awk '/cuda|_Z/ { print "void " $2 "(void) {}" }' >stubs.c
    echo 'int used(void) { return 0; }' >>stubs.c
    echo 'int used(void); int main(void) { return used(); }' >main.c
    gcc -w -fPIC -c stubs.c main.c
    build() {
        link="gcc -B$LINKERS/lld-22 -fuse-ld=$1 -Wl,--build-id"
        if [ $2 = -shared ]; then
            file=libt.so; $link -shared stubs.o t.o -o $file; gcc main.o -L. -lt -Wl,-rpath,$PWD -o app
        else
            file=app; $link $2 main.o stubs.o t.o -o app
        fi
    }
"#;

#[test]
#[ignore = "needs GCC, lld and four releases of patchelf"]
fn a_rewritten_binary_survives_patchelf_and_keeps_its_build_id_in_the_first_page() {
    let scratch = Scratch::with(&[]).using("rewriting");
    let mut shrunk = 0;
    for linker in ["bfd", "gold", "lld"] {
        for kind in ["-pie", "-no-pie", "-shared"] {
            let script = r#"
                cp $file original; nvar prune $file --arch sm_75 -o pruned
                id=$(readelf -n original | awk '/Build ID/ { print $3 }')
                head -c 4096 pruned | od -An -v -tx1 | tr -d ' \n' | grep -q $id
                for patchelf in $PATCHELFS/*/bin/patchelf; do
                    cp pruned $file; $patchelf --set-rpath /a/long/path/to/the/installed/libraries $file; ./app
                    cp original $file; $patchelf --add-needed libm.so.6 $file; nvar prune $file --arch sm_75 -o $file; ./app
                done"#;
            scratch.ok(&format!("{SETUP}build {linker} {kind}{script}"));
            shrunk += usize::from(scratch.read("pruned").len() < scratch.read("original").len());
        }
    }
    assert!(shrunk >= 8, "{shrunk}");
}

#[test]
#[ignore = "needs GCC"]
fn a_static_program_is_pruned_without_shrinking() {
    let scratch = Scratch::with(&[]).using("rewriting");
    scratch.ok(&format!("{SETUP}build bfd -static; nvar prune app --arch sm_75 -o app; ./app")).says(&["with zeros"]);
    assert_eq!(scratch.listed("app", "target"), "sm_75");
}

#[test]
#[ignore = "needs setfacl and setfattr"]
fn a_replaced_file_keeps_its_acl_and_attributes_and_gains_none() {
    let scratch = Scratch::with(&[]).using("rewriting");
    scratch.ok(
        "cp $F/cuda12.4/track.o $F/cuda12.4/field.o .; nvar ar rc l.a field.o; chmod 600 l.a track.o; chmod 640 field.o
        setfacl -m u:nobody:rw l.a track.o; setfattr -n user.origin -v build l.a track.o; setfacl -d -m u:daemon:rw .",
    );
    let attributes = || scratch.ok("getfacl -c l.a track.o field.o; getfattr -d l.a track.o").stdout;
    let before = attributes();
    scratch.ok("nvar ar r l.a track.o; for file in track.o field.o; do nvar prune $file --arch sm_80 -o $file; done");
    assert_eq!(attributes(), before);
    assert!(before.contains("group::---") && before.contains("user.origin"), "{before}");
}

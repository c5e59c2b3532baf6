//! Tests of what `nvar ar` does beyond GNU ar. gnu_cases.rs covers what the two share.

use crate::support::{Scratch, fixture, member_names};

fn scratch() -> Scratch {
    Scratch::with(&["fixtures/host"])
}

#[test]
fn links_named_after_the_tools_run_them() {
    let scratch = scratch();
    scratch.ok("nvar-objcopy -j '*' corners.o copy.o; nvar-ar crS lib.a copy.o; nvar-ranlib lib.a");
    let archive = scratch.read("lib.a");
    assert_eq!(goblin::archive::Archive::parse(&archive).unwrap().member_of_symbol("_Z7cornersi"), Some("copy.o"));
    scratch.ok("nvar-ar --version; nvar-ranlib --version; nvar-objcopy --version").says(&[
        "nvar-ar 0",
        "nvar-ranlib 0",
        "nvar-objcopy 0",
    ]);
    scratch.ok("nvar-ar -h").says(&["[D]", "[T]", "@<"]);
}

#[test]
fn an_object_that_cannot_be_indexed_is_an_error() {
    let scratch = scratch();
    let bitcode = fixture("host/llvm_full.o");
    let first_block = 12 + 4 * usize::from(bitcode[8]);
    scratch.write("tableless.o", &bitcode[..first_block]);
    scratch.write("cut.o", &fixture("host/linkage.o")[..200]);
    for (member, cause) in [("coff.obj", "COFF"), ("tableless.o", "without a symbol table"), ("cut.o", "truncated")] {
        scratch.sh(&format!("nvar ar crs lib.a linkage.o {member}")).exits(2).says_on_stderr(&[
            member,
            "cannot be indexed",
            cause,
        ]);
        assert!(!scratch.path("lib.a").exists());
        scratch
            .sh(&format!("nvar ar crS bare.a {member}; nvar ranlib bare.a"))
            .exits(2)
            .says_on_stderr(&[&format!("bare.a({member})")]);
        scratch.ok("rm bare.a");
    }
}

#[test]
fn a_member_that_only_looks_like_an_object_gets_a_warning() {
    let scratch = scratch();
    scratch
        .ok(": >empty.o; echo text >text.o; nvar ar crs lib.a empty.o text.o")
        .says(&["warning: empty.o", "warning: text.o"]);
    assert_eq!(scratch.ok("echo text >notes.txt; nvar ar crs other.a notes.txt linkage.o").stderr, "");
}

#[test]
fn dated_mode_stores_the_files_attributes() {
    let scratch = scratch();
    scratch
        .ok("chmod 640 linkage.o; touch -d @1600000000 linkage.o; nvar ar rU lib.a linkage.o")
        .says(&["creating lib.a"]);
    let archive = scratch.read("lib.a");
    let mut reader = ar::Archive::new(&archive[..]);
    let entry = reader.next_entry().unwrap().unwrap();
    assert_eq!((entry.header().mtime(), entry.header().mode()), (1_600_000_000, 0o100640));
    assert_ne!(&archive[24..26], b"0 ");
}

#[test]
fn members_of_one_name_are_all_replaced() {
    let scratch = scratch();
    scratch.ok("cp linkage.o x.o; nvar ar qc lib.a x.o x.o; cp corners.o x.o; nvar ar r lib.a x.o x.o; nvar ar qc fresh.a x.o x.o");
    assert_eq!(scratch.read("lib.a"), scratch.read("fresh.a"));
}

#[test]
fn a_thin_archive_under_an_absolute_path_finds_its_members() {
    let scratch = scratch();
    let listed = scratch.ok("mkdir lib; nvar ar crsT \"$PWD/lib/thin.a\" linkage.o; cd lib; nvar ar t thin.a");
    assert_eq!(listed.stdout, "../linkage.o\n");
}

#[test]
fn extraction_stays_inside_the_directory() {
    let scratch = scratch();
    scratch.ok("mkdir in; cd in; cp ../linkage.o ../a_member_that_escapes.o; nvar ar crP ../lib.a ../a_member_that_escapes.o
        rm ../a_member_that_escapes.o; ln -s ../corners.o a_member_that_escapes.o; nvar ar x ../lib.a").says(&["leads out of the directory"]);
    assert!(!scratch.path("a_member_that_escapes.o").exists());
    assert_eq!(scratch.read("in/a_member_that_escapes.o"), fixture("host/linkage.o"));
    assert_eq!(scratch.read("corners.o"), fixture("host/corners.o"));
}

#[test]
fn response_files_may_have_a_byte_order_mark_but_no_cycle() {
    let scratch = scratch();
    scratch.write("marked", "\u{feff}linkage.o\r\n");
    scratch.ok("nvar ar crs lib.a @marked");
    assert_eq!(member_names(&scratch.read("lib.a")), ["linkage.o"]);
    scratch.sh("echo @loop @loop >loop; nvar ar crs lib.a @loop").exits(2).says_on_stderr(&["loop: over 2000"]);
    scratch.sh("nvar ar crs lib.a @absent").exits(2).says_on_stderr(&["@absent: No such file"]);
}

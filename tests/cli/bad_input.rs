//! Bad input gives status 2, with the file, the member and the cause.

use crate::support::{Scratch, fixture, section_offset};

const READERS: [&str; 3] =
    ["nvar extract --archive out $1", "nvar objcopy -j '.nv*' -j '__nv*' $1 out", "nvar why-undefined $1"];

#[track_caller]
fn all_refuse(scratch: &Scratch, file: &str, parts: &[&str]) {
    for reader in READERS {
        scratch.sh(&format!("set {file}; {reader}")).exits(2).says(&[file]).says(parts);
        assert!(!scratch.path("out").exists());
    }
}

#[test]
fn missing_and_foreign_files() {
    let scratch = Scratch::with(&["fixtures/host"]);
    scratch.ok("echo text >text.o; : >empty.o; mkdir directory.o; mkfifo pipe.o");
    for (file, cause) in [
        ("absent.o", "No such file"),
        ("text.o", "unknown format"),
        ("empty.o", "empty"),
        ("directory.o", "a directory"),
        ("pipe.o", "not a regular file"),
        ("coff.obj", "COFF"),
        ("i386.o", "32-bit"),
        ("big_endian.o", "big-endian"),
    ] {
        all_refuse(&scratch, file, &[cause]);
    }
    scratch
        .sh("nvar extract $F/chain/lib/libField.so -o out")
        .exits(2)
        .says(&["libField.so: a program or shared library"]);
    scratch.sh("nvar why-undefined corners.o --search absent").exits(2).says(&["absent: No such file"]);
    scratch.sh("nvar why-undefined corners.o clang_aarch64.o").exits(2).says(&["clang_aarch64.o: code for aarch64"]);
}

#[test]
fn truncated_objects_and_libraries() {
    let scratch = Scratch::with(&[]);
    let object = fixture("cuda12.4/track.o");
    for length in [5, 63, 64, object.len() / 2, object.len() - 1] {
        scratch.write("cut.o", &object[..length]);
        all_refuse(&scratch, "cut.o", &["truncated"]);
    }
    scratch
        .sh("head -c 9000 $F/chain/lib/libField.so >cut.so; nvar why-undefined cut.so")
        .exits(2)
        .says(&["cut.so: truncated"]);
}

#[test]
fn truncated_archives_and_members() {
    let scratch = Scratch::with(&["fixtures/cuda12.4"]);
    scratch.ok("nvar ar crs whole.a field.o track.o; head -c 900 track.o >cut.o; nvar ar crS holder.a field.o cut.o");
    all_refuse(&scratch, "holder.a", &["holder.a(cut.o): truncated"]);
    let archive = scratch.read("whole.a");
    let last_header = archive.len() - fixture("cuda12.4/track.o").len() - 60;
    for (length, cause) in [(archive.len() - 10, "member track.o"), (last_header + 9, "header"), (last_header, "index")]
    {
        scratch.write("cut.a", &archive[..length]);
        all_refuse(&scratch, "cut.a", &["truncated", cause]);
        scratch.sh("nvar ar t cut.a").exits(2).says(&["cut.a: truncated", cause]);
    }
    scratch
        .sh("nvar ar crT thin.a field.o; rm field.o; nvar why-undefined thin.a")
        .exits(2)
        .says(&["thin.a(field.o): No such file"]);
}

#[test]
fn damaged_fatbins() {
    let scratch = Scratch::with(&[]);
    let damage = |name, offset, bytes: &[u8]| {
        let mut object = fixture(name);
        let at = section_offset(&object, "__nv_relfatbin") + offset;
        object[at..][..bytes.len()].copy_from_slice(bytes);
        scratch.write("bad.o", object);
    };
    let (fatbin_size, entry_header_size, decoded_size) = (8, 16 + 4, 16 + 56);
    for (offset, bytes) in [(fatbin_size, &[0xff; 8][..]), (entry_header_size, &[0; 12])] {
        damage("cuda12.4/track.o", offset, bytes);
        scratch.sh("nvar extract bad.o").exits(2).says(&["bad.o: truncated or damaged: a fatbin"]);
    }
    for (object, codec) in [("cuda12.4/track.o", "LZ4"), ("cuda13.2/track.o", "zstd")] {
        damage(object, decoded_size, &[1, 1, 0, 0]);
        scratch.sh("nvar why-undefined bad.o").exits(2).says(&["bad.o: in the code for sm_", codec]);
        damage(object, decoded_size, &[0xff; 6]);
        scratch.sh("nvar why-undefined bad.o").exits(2).says(&["over the limit"]);
    }
}

#[test]
fn odd_names_stay_text() {
    let scratch = Scratch::with(&[]);
    let setup = r#"odd=$(printf 'a b\033[31m\351;$(x)'); mkdir -p "$odd"; cp $F/cuda12.4/field.o "$odd/$odd.o""#;
    let ran = scratch.sh(&format!("{setup}; cp $F/cuda12.4/track.o .; nvar why-undefined track.o --search .")).exits(1);
    assert!(!ran.stdout.contains('\x1b'));
    ran.says(&["add 'a b\\u{1b}[31m\u{fffd};$(x)/"]);
    let ran = scratch.sh(&format!("{setup}; nvar extract --archive lib.a \"$odd/$odd.o\" \"$odd\"")).exits(2);
    assert!(!ran.stderr.contains('\x1b'));
}

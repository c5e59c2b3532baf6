//! Tests that a missing, foreign or damaged input gives status 2 and an error that names the file, the member and the
//! cause. On several of these inputs objcopy, ar, nvlink, cuobjdump or nvprune crash, hang or silently drop code.

use crate::support::{Scratch, fixture, section_offset};

const EXTRACT: &str = "extract --archive out $1";
const OBJCOPY: &str = "objcopy -j '.nv*' -j '__nv*' $1 out";
const PRUNE: &str = "prune $1 --arch sm_80 -o out";
const REPACK: &str = "repack $1 --compress zstd -o out";
const LIST: &str = "list $1";
const SYMBOLS: &str = "symbols $1";
const UNPACK: &str = "unpack $1 -o out";
const READERS: [&str; 3] = [EXTRACT, OBJCOPY, "why-undefined $1"];
const DEVICE_CODE_READERS: [&str; 6] = [EXTRACT, OBJCOPY, PRUNE, LIST, SYMBOLS, UNPACK];

fn cuda_objects() -> Scratch {
    Scratch::with(&["fixtures/cuda12.4"]).capped()
}

/// Asserts that each command refuses the file with an error that has these parts, and writes no output.
#[track_caller]
pub(super) fn assert_refused(scratch: &Scratch, commands: &[&str], file: &str, parts: &[&str]) {
    for command in commands {
        scratch.sh(&format!("set {file}; nvar {command}")).exits(2).says_on_stderr(&[file]).says_on_stderr(parts);
        assert!(!scratch.path("out").exists(), "{command}");
    }
}

/// Asserts that `check` names the damaged file, which stands for field.o. nvlink itself would report only the symbols
/// that are left undefined in track.o.
#[track_caller]
fn assert_link_reports(scratch: &Scratch, file: &str, cause: &str) {
    let link = format!("nvar check --strict --cuda-version 12.4 -- nvlink -arch=sm_80 track.o {file} -o out");
    scratch.sh(&link).exits(1).says(&[file, cause]);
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
        assert_refused(&scratch, &READERS, file, &[cause]);
    }
    scratch
        .sh("nvar extract $F/chain/lib/libField.so -o out")
        .exits(2)
        .says_on_stderr(&["libField.so: an executable or shared library"]);
    scratch.sh("nvar why-undefined corners.o --search absent").exits(2).says_on_stderr(&["absent: No such file"]);
    scratch
        .sh("nvar why-undefined corners.o clang_aarch64.o")
        .exits(2)
        .says_on_stderr(&["clang_aarch64.o: code for aarch64"]);
}

#[test]
fn truncated_objects_and_libraries() {
    let scratch = Scratch::with(&[]);
    let object = fixture("cuda12.4/track.o");
    for length in [5, 63, 64, object.len() / 2, object.len() - 1] {
        scratch.write("cut.o", &object[..length]);
        assert_refused(&scratch, &READERS, "cut.o", &["truncated"]);
    }
    scratch
        .sh("head -c 9000 $F/chain/lib/libField.so >cut.so; nvar why-undefined cut.so")
        .exits(2)
        .says_on_stderr(&["cut.so: truncated"]);
}

#[test]
fn truncated_archives_and_members() {
    let scratch = Scratch::with(&["fixtures/cuda12.4"]);
    scratch.ok("nvar ar crs full.a field.o track.o; head -c 900 track.o >cut.o; nvar ar crS outer.a field.o cut.o");
    assert_refused(&scratch, &READERS, "outer.a", &["outer.a(cut.o): truncated"]);
    let archive = scratch.read("full.a");
    let last_header = archive.len() - fixture("cuda12.4/track.o").len() - 60;
    for (length, cause) in [(archive.len() - 10, "member track.o"), (last_header + 9, "header"), (last_header, "index")]
    {
        scratch.write("cut.a", &archive[..length]);
        assert_refused(&scratch, &READERS, "cut.a", &["truncated", cause]);
        scratch.sh("nvar ar t cut.a").exits(2).says_on_stderr(&["cut.a: truncated", cause]);
    }
    scratch
        .sh("nvar ar crT thin.a field.o; rm field.o; nvar why-undefined thin.a")
        .exits(2)
        .says_on_stderr(&["thin.a(field.o): No such file"]);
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
        scratch.sh("nvar extract bad.o").exits(2).says_on_stderr(&["bad.o: truncated or damaged: a fatbin"]);
    }
    for (object, codec) in [("cuda12.4/track.o", "LZ4"), ("cuda13.2/track.o", "zstd")] {
        damage(object, decoded_size, &[1, 1, 0, 0]);
        scratch.sh("nvar why-undefined bad.o").exits(2).says_on_stderr(&["bad.o: in the code for sm_", codec]);
        damage(object, decoded_size, &[0xff; 6]);
        scratch.sh("nvar why-undefined bad.o").exits(2).says_on_stderr(&["over the limit"]);
    }
}

#[test]
fn control_characters_in_names_are_escaped() {
    let scratch = Scratch::with(&[]);
    let setup = r#"odd=$(printf 'a b\033[31m\351;$(x)'); mkdir -p "$odd"; cp $F/cuda12.4/field.o "$odd/$odd.o""#;
    let ran = scratch.sh(&format!("{setup}; cp $F/cuda12.4/track.o .; nvar why-undefined track.o --search .")).exits(1);
    assert!(!ran.stdout.contains('\x1b'));
    ran.says(&["add 'a b\\u{1b}[31m\u{fffd};$(x)/"]);
    let ran = scratch.sh(&format!("{setup}; nvar extract --archive lib.a \"$odd/$odd.o\" \"$odd\"")).exits(2);
    assert!(!ran.stderr.contains('\x1b'));
}

#[test]
fn an_empty_or_a_text_file_named_as_an_object() {
    let scratch = cuda_objects();
    scratch.ok(": >empty.o; echo text >text.o");
    for (file, cause) in [("empty.o", "an empty file"), ("text.o", "unknown format")] {
        assert_refused(&scratch, &DEVICE_CODE_READERS, file, &[cause]);
        assert_link_reports(&scratch, file, cause);
        scratch.ok(&format!("nvar ar crs lib.a {file}")).says(&[&format!("warning: {file}: not an object"), cause]);
    }
    scratch.ok("nvar check --strict --cuda-version 12.4 -- nvlink -arch=sm_80 track.o field.o empty.o -o out");
}

#[test]
fn a_truncated_object_alone_or_in_an_archive() {
    let (scratch, object) = (cuda_objects(), fixture("cuda12.4/field.o"));
    for length in [object.len() / 2, object.len() - 40] {
        scratch.write("cut.o", &object[..length]);
        scratch.ok("nvar ar crS outer.a cut.o");
        assert_refused(&scratch, &["ar crs out $1"], "cut.o", &["truncated"]);
        for file in ["cut.o", "outer.a"] {
            assert_refused(&scratch, &DEVICE_CODE_READERS, file, &["cut.o"]);
            assert_link_reports(&scratch, file, "truncated");
        }
    }
}

#[test]
fn a_truncated_or_empty_archive() {
    let scratch = cuda_objects();
    scratch.ok("nvar ar crs full.a field.o; head -c 3000 full.a >cut.a; : >empty.a");
    for (file, cause) in [("cut.a", "truncated"), ("empty.a", "empty")] {
        assert_refused(&scratch, &DEVICE_CODE_READERS, file, &[cause]);
        assert_link_reports(&scratch, file, cause);
    }
}

fn with_damage(offset: usize, bytes: &[u8]) -> Scratch {
    let (scratch, mut object) = (cuda_objects(), fixture("cuda12.4/field_sm80.o"));
    let at = section_offset(&object, "__nv_relfatbin") + offset;
    object[at..][..bytes.len()].copy_from_slice(bytes);
    scratch.write("bad.o", object);
    scratch
}

#[test]
fn a_fatbin_whose_size_is_too_large() {
    for size in [1u64 << 20, 1 << 40, u64::MAX] {
        let scratch = with_damage(8, &size.to_le_bytes());
        assert_refused(&scratch, &[EXTRACT, PRUNE, LIST, SYMBOLS, UNPACK], "bad.o", &["a fatbin is cut short"]);
        assert_link_reports(&scratch, "bad.o", "a fatbin is cut short");
    }
}

#[test]
fn a_damaged_compressed_cubin() {
    let scratch = with_damage(16 + 64 + 40, &[0xff; 200]);
    assert_refused(&scratch, &[REPACK, LIST, SYMBOLS, UNPACK], "bad.o", &["does not decompress"]);
    assert_link_reports(&scratch, "bad.o", "does not decompress");
}

#[test]
fn a_search_warns_of_each_damaged_file_and_goes_on() {
    let scratch = Scratch::with(&[]).capped();
    scratch.ok("cp $F/cuda12.4/track.o .; mkdir tree; cd tree; nvar ar crs libZ.a $F/cuda12.4/field.o
        head -c 3000 libZ.a >libA.a; head -c 3000 $F/cuda12.4/field.o >b.o; mkfifo libC.a");
    for command in
        ["why-undefined --only device track.o", "libs track.o", "check FORMAT -- nvlink -arch=sm_80 track.o -o out"]
    {
        let command = command.replacen(' ', " --search tree ", 1);
        let report = scratch.report(&format!("nvar {command}"));
        let warnings = report.findings().iter().filter(|finding| finding["severity"] == "warning");
        let warnings = String::from_iter(warnings.map(|finding| finding["message"].to_string()));
        assert!(warnings.contains("libA.a") && warnings.contains("b.o"), "{command}: {report:?}");
        assert!(report.0.to_string().contains("-lZ"), "{command}: {report:?}");
    }
}

//! The inputs on which objcopy, ar, nvlink, cuobjdump or nvprune crash, hang, or lose code in silence.
//! safe_output.rs has the full disk and the kill.

use object::{Architecture, BinaryFormat, Endianness, SectionKind, write};

use crate::support::{Scratch, fixture, member_names, section_offset, sections};

const OBJCOPY: &str = "objcopy -j '.nv*' -j '__nv*' $1 out";
const EXTRACT: &str = "extract --archive out $1";
const CUOBJDUMP: [&str; 3] = ["list $1", "symbols $1", "unpack $1 -o out"];
const NVPRUNE: &str = "prune $1 --arch sm_80 -o out";

fn scratch() -> Scratch {
    Scratch::with(&["fixtures/cuda12.4"]).capped()
}

#[track_caller]
fn refuse(scratch: &Scratch, commands: &[&str], file: &str, cause: &str) {
    for command in commands {
        scratch.sh(&format!("set {file}; nvar {command}")).exits(2).says(&[file, cause]);
        assert!(!scratch.path("out").exists(), "{command}");
    }
}

#[track_caller]
fn all_refuse(scratch: &Scratch, file: &str, cause: &str) {
    refuse(scratch, &[&[OBJCOPY, EXTRACT, NVPRUNE][..], &CUOBJDUMP].concat(), file, cause);
}

/// track.o needs what is in field.o, and nvlink would tell only of the symbols that it misses.
#[track_caller]
fn the_link_names(scratch: &Scratch, file: &str, cause: &str) {
    let link = format!("nvar check --strict --cuda-version 12.4 -- nvlink -arch=sm_80 track.o {file} -o out");
    scratch.sh(&link).exits(1).says(&[file, cause]);
}

#[test]
fn an_empty_or_a_text_file_named_as_an_object() {
    let scratch = scratch();
    scratch.ok(": >empty.o; echo text >text.o");
    for (file, cause) in [("empty.o", "an empty file"), ("text.o", "unknown format")] {
        all_refuse(&scratch, file, cause);
        the_link_names(&scratch, file, cause);
        scratch.ok(&format!("nvar ar crs lib.a {file}")).says(&[&format!("warning: {file}: not an object"), cause]);
    }
    scratch.ok("nvar check --strict --cuda-version 12.4 -- nvlink -arch=sm_80 track.o field.o empty.o -o out");
}

#[test]
fn a_truncated_object_alone_or_in_an_archive() {
    let (scratch, object) = (scratch(), fixture("cuda12.4/field.o"));
    for length in [object.len() / 2, object.len() - 40] {
        scratch.write("cut.o", &object[..length]);
        scratch.ok("nvar ar crS holder.a cut.o");
        refuse(&scratch, &["ar crs out $1"], "cut.o", "truncated");
        for file in ["cut.o", "holder.a"] {
            all_refuse(&scratch, file, "cut.o");
            the_link_names(&scratch, file, "truncated");
        }
    }
}

#[test]
fn a_truncated_or_empty_archive() {
    let scratch = scratch();
    scratch.ok("nvar ar crs whole.a field.o; head -c 3000 whole.a >cut.a; : >empty.a");
    for (file, cause) in [("cut.a", "truncated"), ("empty.a", "empty")] {
        all_refuse(&scratch, file, cause);
        the_link_names(&scratch, file, cause);
    }
}

fn with_damage(offset: usize, bytes: &[u8]) -> Scratch {
    let (scratch, mut object) = (scratch(), fixture("cuda12.4/field_sm80.o"));
    let at = section_offset(&object, "__nv_relfatbin") + offset;
    object[at..][..bytes.len()].copy_from_slice(bytes);
    scratch.write("bad.o", object);
    scratch
}

#[test]
fn a_fatbin_whose_size_is_too_large() {
    for size in [1u64 << 20, 1 << 40, u64::MAX] {
        let scratch = with_damage(8, &size.to_le_bytes());
        refuse(&scratch, &[&[EXTRACT, NVPRUNE][..], &CUOBJDUMP].concat(), "bad.o", "a fatbin is cut short");
        the_link_names(&scratch, "bad.o", "a fatbin is cut short");
    }
}

#[test]
fn a_damaged_compressed_cubin() {
    let scratch = with_damage(16 + 64 + 40, &[0xff; 200]);
    refuse(&scratch, &[&["repack $1 --compress zstd -o out"][..], &CUOBJDUMP].concat(), "bad.o", "does not decompress");
    the_link_names(&scratch, "bad.o", "does not decompress");
}

#[test]
fn ten_thousand_members() {
    let scratch = scratch();
    scratch.ok("yes field.o | head -n 10000 >names; nvar ar qc lib.a @names; nvar extract --archive nv.a lib.a
        nvar prune lib.a --arch sm_80 -o small.a");
    for name in ["lib.a", "nv.a", "small.a"] {
        assert_eq!(member_names(&scratch.read(name)).len(), 10_000);
    }
    scratch.ok("nvar list small.a").says(&["10000 modules and 10000 images"]);
    let report = scratch.report("nvar check FORMAT --cuda-version 12.4 -- nvlink -arch=sm_80 track.o nv.a -o out");
    assert_eq!(report.all("/code"), ["duplicate-device-symbol"]);
}

#[test]
fn seventy_thousand_sections() {
    let (scratch, own) = (scratch(), sections(&fixture("cuda12.4/field.o")));
    let mut object = write::Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let padding = (0..70_025).map(|number| (format!(".nv.pad{number}"), vec![1]));
    for (name, contents) in padding.chain(own.into_iter().filter(|(name, _)| name.contains("nv"))) {
        let section = object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData);
        object.append_section_data(section, &contents, 8);
    }
    scratch.write("wide.o", object.write().unwrap());
    scratch
        .ok(&format!("set wide.o; nvar {OBJCOPY}; nvar prune out --arch sm_80 -o small.o; nvar ar crs lib.a small.o"));
    scratch.ok("nvar diff wide.o out; nvar diff --arch sm_80 --kind cubin wide.o lib.a");
    scratch.ok("nvar check --cuda-version 12.4 -- nvlink -arch=sm_80 track.o lib.a -o cubin");
    assert!(scratch.read("small.o").len() > 70_025 * 64);
}

#[test]
fn a_member_that_is_no_longer_named_does_not_stay() {
    let scratch = scratch();
    scratch.ok("nvar extract --archive lib.a field.o track.o; nvar extract --archive lib.a track.o");
    assert_eq!(member_names(&scratch.read("lib.a")), ["track_nv.o"]);
}

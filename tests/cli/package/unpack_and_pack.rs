//! Tests of `unpack` and `pack`.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Scratch, fixture, gpu_fixtures, section_offset, sections};

fn edit_manifest(scratch: &Scratch, change: impl FnOnce(&mut Value)) {
    let mut manifest = serde_json::from_slice(&scratch.read("u/manifest.json")).unwrap();
    change(&mut manifest);
    scratch.write("u/manifest.json", manifest.to_string());
}

#[test]
fn an_untouched_directory_gives_the_same_bytes() {
    let scratch = Scratch::with(&[]);
    for file in gpu_fixtures().into_iter().chain(["$F/host/linkage.o".into()]) {
        scratch.ok(&format!("rm -rf u; nvar unpack {file} -o u; nvar pack u -o out; cmp {file} out"));
    }
    scratch.ok("cp $F/chain/lib/libStep.so prog; chmod +x prog; nvar unpack prog -o p; nvar pack p -o new");
    assert_ne!(std::fs::metadata(scratch.path("new")).unwrap().permissions().mode() & 0o100, 0);
}

#[test]
fn a_manifest_of_version_1_is_written_and_read() {
    const VERSION_1: &str = r#"{"version": 1, "original": "original", "original_size": SIZE, "modules": [
        {"number": 1, "name": "field.cu", "folder": "1-field.cu", "images": [
            {"number": 1, "kind": "cubin", "target": "sm_75", "file": "1-field.cu/1.sm_75.cubin"},
            {"number": 2, "kind": "cubin", "target": "sm_80", "file": "1-field.cu/2.sm_80.cubin"},
            {"number": 3, "kind": "ptx", "target": "compute_80", "file": "1-field.cu/3.sm_80.ptx"}]}]}"#;
    let (scratch, text) =
        (Scratch::with(&[]), VERSION_1.replace("SIZE", &fixture("cuda12.4/field.o").len().to_string()));
    scratch.ok("nvar unpack $F/cuda12.4/field.o -o u");
    edit_manifest(&scratch, |manifest| assert_eq!(*manifest, serde_json::from_str::<Value>(&text).unwrap()));
    scratch.write("u/manifest.json", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    scratch.ok("nvar pack u -o out; cmp out $F/cuda12.4/field.o");
    assert_refused(&scratch, &text.replace("\"version\": 1", "\"version\": 2"), "manifest of version 2");
    assert_refused(&scratch, &text.replace("\"number\": 3", "\"number\": 4"), "image 4 of module 1");
    assert_refused(&scratch, &text.replace("1-field.cu/2.", "../2."), "leads outside the directory");
    assert_refused(&scratch, &text.replace(": \"original\"", ": \"/original\""), "leads outside the directory");
    assert_refused(&scratch, &text[..100], "not a valid manifest");
}

#[track_caller]
fn assert_refused(scratch: &Scratch, text: &str, error: &str) {
    scratch.write("u/manifest.json", text);
    scratch.sh("nvar pack u -o refused").exits(2).says_on_stderr(&["u/manifest.json", error]);
    assert!(!scratch.path("refused").exists());
}

#[test]
fn images_are_replaced_added_and_removed_by_their_files() {
    let scratch = Scratch::with(&[]);
    scratch.ok("nvar unpack $F/cuda12.4/merged.o -o u; nvar unpack $F/cuda12.9/track_sm100.o -o new
        nvar unpack $F/cuda13.2/track.o -o other; cp other/1*/2.sm_80.cubin u/1-track.cu/
        cp new/1*/*.cubin u/1-track.cu; rm u/2-field.cu/1.sm_75.cubin; echo >u/1-track.cu/notes.txt");
    edit_manifest(&scratch, |manifest| drop(manifest["modules"][1]["images"].as_array_mut().unwrap().pop()));
    let report = scratch.json("nvar pack u -o out.o");
    assert_eq!([&report["replaced"], &report["added"], &report["removed"]], [&json!(1), &json!(2), &json!(2)]);
    let images = "sm_75 12.4, sm_80 13.2, compute_80 12.4, sm_90a 12.9, sm_100f 12.9 | sm_80 12.4";
    assert_eq!(scratch.listed("out.o", "target toolkit"), images);
    scratch.ok("nvar unpack out.o -o back; cmp back/1*/5.sm_100f.cubin new/1*/2.sm_100f.cubin");
}

#[test]
fn a_new_entry_has_the_header_that_nvcc_gives_it() {
    for (file, image) in [("cuda12.9/track_sm100.o", "2.sm_100f.cubin"), ("cuda12.9/track.o", "3.sm_80.ptx")] {
        let scratch = Scratch::with(&[]);
        scratch.ok(&format!(
            "nvar repack $F/{file} --compress none -o plain.o; nvar unpack plain.o -o u; cd u/1-*; mv {image} new.{image}; cd ../..
            nvar pack u -o out.o; nvar repack out.o --compress none -o out.o"
        ));
        let [new, old] = ["out.o", "plain.o"].map(|name| sections(&scratch.read(name))["__nv_relfatbin"].clone());
        assert!(new == old, "{file}");
    }
}

#[test]
fn hip_images_are_added_and_removed_in_each_container() {
    for file in ["hip/field.o", "hip-new/field.o", "hip-clang/field_host_lto.o"] {
        let scratch = Scratch::with(&[]);
        scratch.ok(&format!("nvar unpack $F/{file} -o u; cd u/1-*; mv 1.gfx906.bc new.bc"));
        scratch.sh("nvar pack u -o out").exits(2).says_on_stderr(&["its GPU target is unknown"]);
        scratch.ok(
            "(cd u/1-*; cp new.bc 2.*.bc; mv new.bc new.gfx908:xnack-.bc); nvar pack u -o out; nvar unpack out -o back",
        );
        assert_eq!(scratch.listed("out", "target"), "gfx90a:xnack+, gfx908:xnack-", "{file}");
        scratch.ok("cmp back/1-*/1.*.bc u/1-*/new.*; cmp back/1-*/2.*.bc u/1-*/new.*");
    }
    for (file, images) in [
        ("hip-linked/libGeneric.so", "gfx9-generic, gfx90a:xnack+"),
        ("hip-linked/bundled.co", "gfx1100, gfx906, gfx90a:xnack+"),
    ] {
        let scratch = Scratch::with(&[]);
        scratch.ok(&format!("nvar unpack $F/{file} -o u; cp $F/hip-linked/bare.hsaco u/1*/; nvar pack u -o out"));
        assert_eq!(scratch.listed("out", "target"), images);
    }
}

#[test]
fn an_image_that_does_not_fit_its_module_is_refused() {
    for (file, added, error) in [
        ("cuda12.4/field_whole.o", "cuda13.2/track.cubin", "relocatable code cannot go into"),
        ("cuda12.4/track.o", "cuda12.4/track.cubin", "is for sm_75 too"),
        ("cuda12.4/field_whole.o", "hip-linked/bare.hsaco", "a code object cannot go into a fatbin"),
        ("hip/field.o", "hip-linked/bare.hsaco", "non-relocatable code cannot go into"),
        ("cuda12.4/track.cubin", "cuda13.2/track.cubin", "must hold exactly one image"),
    ] {
        let scratch = Scratch::with(&[]);
        scratch
            .sh(&format!("nvar unpack $F/{file} -o u; cp $F/{added} u/1-*/; nvar pack u -o out"))
            .exits(2)
            .says_on_stderr(&[error]);
        assert_eq!(scratch.names(), ["u"]);
    }
    let scratch = Scratch::with(&[]);
    scratch.ok("nvar unpack $F/cuda12.4/track.o -o u; truncate -s 999 u/1*/1.sm_75.cubin");
    scratch.sh("nvar pack u -o out").exits(2).says_on_stderr(&["1.sm_75.cubin: truncated"]);
    scratch.sh("nvar unpack $F/cuda12.4/field.o -o u").exits(2).says_on_stderr(&["u is not empty"]);
    scratch
        .sh("cp $F/cuda12.4/field.o u/original; nvar pack u -o out")
        .exits(2)
        .says_on_stderr(&["not the file that was unpacked"]);
}

#[test]
fn member_names_stay_inside_the_directory_and_a_failure_leaves_none() {
    let (scratch, mut object) = (Scratch::with(&[]), fixture("cuda12.4/field_whole.o"));
    let names = ["../../up.o", "/root.o", "..", "same.o", "same.o"].map(|name| name.as_bytes().to_vec());
    let mut archive = ar::GnuBuilder::new(Vec::new(), names.to_vec());
    for name in names {
        archive.append(&ar::Header::new(name, object.len() as u64), &object[..]).unwrap();
    }
    scratch.write("lib.a", archive.into_inner().unwrap());
    let directories = scratch.ok(
        "mkdir -p a/b; nvar unpack lib.a -o a/b/u; nvar pack a/b/u -o out.a; cmp lib.a out.a; find a -type d | sort",
    );
    assert_eq!(
        directories.stdout,
        "a\na/b\na/b/u\na/b/u/1-up.o\na/b/u/2-root.o\na/b/u/3-..\na/b/u/4-same.o\na/b/u/5-same.o\n"
    );

    let end = section_offset(&object, ".nv_fatbin") + sections(&object)[".nv_fatbin"].len();
    object[end - 130..end].fill(0xff);
    scratch.write("bad.o", object);
    scratch.sh("nvar unpack bad.o -o bad").exits(2).says_on_stderr(&["bad.o: in the code for compute_80"]);
    assert_eq!(scratch.names(), ["a", "bad.o", "lib.a", "out.a"]);
}

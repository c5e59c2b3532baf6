//! Tests of `extract`, which keeps only the device code of objects.

use object::write::{Object, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SectionKind, SymbolFlags, SymbolKind, SymbolScope};

use crate::support::{Scratch, fixture, member_names, members, sections};

const STACK_NOTE: &str = ".note.GNU-stack";

#[test]
fn keeps_the_device_sections_and_the_stack_note() {
    let scratch = Scratch::with(&[]);
    let cuda = [
        "12.1/track",
        "12.4/track",
        "12.9/track",
        "13.2/track",
        "13.5/track_grouped",
        "12.4/track_aarch64",
        "12.4/track_powerpc64le",
    ];
    let cuda = cuda.map(|name| (format!("cuda{name}.o"), &[".nv", "__nv"][..], 10));
    let hip = ["hip", "hip-clang"].map(|driver| (format!("{driver}/field.o"), &["__CLANG_OFFLOAD_BUNDLE__"][..], 3));
    for (object, prefixes, count) in
        cuda.into_iter().chain(hip).chain([("hip-new/field.o".to_owned(), &[".llvm.offloading"][..], 1)])
    {
        let stderr = scratch.ok(&format!("nvar extract $F/{object} -o out")).stderr;
        assert_eq!(stderr.is_empty(), object != "hip-new/field.o", "{object}: {stderr}");
        let mut expected = sections(&fixture(&object));
        expected.retain(|name, _| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        assert_eq!(expected.len(), count, "{object}");
        expected.insert(STACK_NOTE.to_owned(), Vec::new());
        assert_eq!(sections(&scratch.read("out")), expected, "{object}");
    }
}

#[test]
fn default_names_are_those_of_scram() {
    let scratch = Scratch::with(&[]);
    scratch.ok("cp $F/cuda12.4/track.o x.cu.o; cp $F/hip/field.o y.hip.cc.o; nvar extract x.cu.o y.hip.cc.o");
    assert_eq!(scratch.names(), ["x.cu.o", "x.cu_nv.o", "y.hip.cc.o", "y.hip.cc.rocm_o"]);
}

#[test]
fn patterns_replace_the_choice_of_sections() {
    let scratch = Scratch::with(&["fixtures/cuda12.4"]);
    scratch.ok("nvar extract -j '__nv_rel*' -j .comment track.o -o out");
    assert_eq!(Vec::from_iter(sections(&scratch.read("out")).into_keys()), [".comment", STACK_NOTE, "__nv_relfatbin"]);
}

#[test]
fn an_archive_is_what_extract_and_ar_give_in_two_steps() {
    let scratch = Scratch::with(&["fixtures/cuda12.4"]);
    scratch.ok("nvar extract --archive one.a track.o field.o; nvar extract track.o field.o; nvar ar crs two.a track_nv.o field_nv.o");
    let archive = scratch.read("one.a");
    assert_eq!(archive, scratch.read("two.a"));
    let index = goblin::archive::Archive::parse(&archive).unwrap();
    assert_eq!(index.member_of_symbol("steps"), Some("track_nv.o"));
    assert_eq!(index.member_of_symbol("_Z12launch_trackPf"), None);
}

#[test]
fn an_archive_loses_its_earlier_members() {
    let scratch = Scratch::with(&["fixtures/cuda12.4"]);
    scratch.ok("nvar extract --archive lib.a track.o field.o; nvar extract --archive lib.a field.o");
    assert_eq!(member_names(&scratch.read("lib.a")), ["field_nv.o"]);
    scratch.ok("nvar extract --archive lib.a");
    assert_eq!(scratch.read("lib.a"), b"!<arch>\n");
}

#[test]
fn archives_ordinary_or_thin_give_their_members() {
    let scratch = Scratch::with(&["fixtures/cuda12.4"]);
    scratch.ok("nvar ar cr a.a track.o; mkdir sub; nvar ar crT sub/b.a field.o
        nvar extract --archive one.a a.a sub/b.a; nvar extract --archive two.a track.o field.o");
    assert_eq!(scratch.read("one.a"), scratch.read("two.a"));
    scratch.sh("nvar extract a.a").exits(2).says_on_stderr(&["a.a", "--archive"]);
}

#[test]
fn many_objects_keep_their_order_on_any_number_of_threads() {
    let scratch = Scratch::with(&[]);
    scratch.ok("for i in $(seq 200); do cp $F/cuda12.4/field.o $i.o; echo $i.o; done >list
        RAYON_NUM_THREADS=1 nvar extract --archive one.a @list; RAYON_NUM_THREADS=7 nvar extract --archive seven.a @list");
    assert_eq!(scratch.read("one.a"), scratch.read("seven.a"));
    assert_eq!(member_names(&scratch.read("one.a")), Vec::from_iter((1..=200).map(|number| format!("{number}_nv.o"))));
}

#[test]
fn hip_members_end_in_dot_o_and_have_distinct_names() {
    let scratch = Scratch::with(&[]);
    scratch.ok("nvar extract --archive lib.a $F/hip/field.o $F/host/corners.o $F/hip-clang/field.o $F/hip-new/field.o");
    assert_eq!(
        member_names(&scratch.read("lib.a")),
        ["field_rocm.o", "corners_rocm.o", "field.2_rocm.o", "field.3_rocm.o"]
    );
}

#[test]
fn a_hip_bundle_from_host_lto_becomes_an_elf_object() {
    let scratch = Scratch::with(&[]);
    assert_eq!(
        scratch
            .ok("nvar extract $F/hip-clang/field_host_lto.o -o lto; nvar extract $F/hip-clang/field.o -o plain")
            .stderr,
        ""
    );
    let [lto, plain] = ["lto", "plain"].map(|name| sections(&scratch.read(name)));
    assert!(lto.keys().eq(plain.keys()));
    assert!(lto["__CLANG_OFFLOAD_BUNDLE__hip-amdgcn-amd-amdhsa--gfx906"].starts_with(b"BC\xc0\xde"));
}

#[test]
fn cuda_and_hip_do_not_share_an_archive() {
    let scratch = Scratch::with(&[]);
    scratch
        .sh("nvar extract --archive lib.a $F/cuda12.4/track.o $F/hip/field.o")
        .exits(2)
        .says_on_stderr(&["track.o is CUDA", "field.o is HIP"]);
    assert!(scratch.names().is_empty());
}

#[test]
fn says_why_an_object_has_no_relocatable_code() {
    let scratch = Scratch::with(&[]);
    for (object, reason) in [
        ("cuda12.4/field_whole.o", "without -dc"),
        ("cuda12.4/track_host_lto.o", "host LTO"),
        ("cuda12.4/dlink.o", "output of a device link"),
        ("cuda12.4/merged.o", "2 modules"),
        ("hip/field_whole.o", "without -fgpu-rdc"),
        ("hip-new/field_whole.o", "without -fgpu-rdc"),
        ("hip-clang/field_compressed.o", "without -fgpu-rdc"),
        ("hip-clang/field_compressed_v2.o", "without -fgpu-rdc"),
        ("host/linkage.o", "no GPU code"),
        ("host/gcc_slim.o", "no GPU code"),
        ("host/llvm_full.o", "no GPU code"),
    ] {
        scratch.ok(&format!("nvar extract --archive lib.a $F/{object}")).says(&["warning", object, reason]);
        assert!(sections(&members(&scratch.read("lib.a"))[0].1).contains_key(STACK_NOTE), "{object}");
    }
}

#[test]
fn never_overwrites_an_object_that_was_meant_as_input() {
    let scratch = Scratch::with(&["fixtures/cuda12.4"]);
    scratch.sh("nvar extract --archive field.o track.o").exits(2).says_on_stderr(&["field.o", "not an archive"]);
    scratch.sh("nvar extract field.o -o ./field.o").exits(2).says_on_stderr(&["also an input"]);
    scratch.sh("nvar extract field.o track.o -o out").exits(2).says_on_stderr(&["--archive"]);
    assert_eq!(scratch.read("field.o"), fixture("cuda12.4/field.o"));
}

#[test]
fn reads_extended_section_numbers() {
    let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    for number in 0..70_000 {
        object.add_section(Vec::new(), format!(".text.{number}").into_bytes(), SectionKind::Text);
    }
    let last = object.add_section(Vec::new(), b"__nv_managed_data__".to_vec(), SectionKind::Data);
    object.append_section_data(last, b"contents", 8);
    let (kind, scope, flags) = (SymbolKind::Data, SymbolScope::Dynamic, SymbolFlags::None);
    object.add_symbol(Symbol {
        name: b"late".to_vec(),
        value: 0,
        size: 8,
        kind,
        scope,
        weak: false,
        section: SymbolSection::Section(last),
        flags,
    });

    let scratch = Scratch::with(&[]);
    scratch.write("big.o", object.write().unwrap());
    scratch.ok("nvar extract --archive lib.a big.o");
    let archive = scratch.read("lib.a");
    assert_eq!(goblin::archive::Archive::parse(&archive).unwrap().member_of_symbol("late"), Some("big_nv.o"));
    assert_eq!(sections(&members(&archive)[0].1)["__nv_managed_data__"], b"contents");
}

#[test]
fn says_when_the_old_objcopy_line_drops_the_new_drivers_code() {
    let scratch = Scratch::with(&["fixtures/hip-new"]);
    let ran = scratch.ok("nvar extract --archive lib_rocm.a field.o probe.o");
    assert_eq!(ran.says(&["field.o and probe.o", "would have dropped it"]).stderr.lines().count(), 1);
    let old_line = "nvar objcopy -j '__CLANG_OFFLOAD_BUNDLE*'";
    scratch.ok(&format!("{old_line} field.o out")).says(&["warning", "add -j .llvm.offloading"]);
    assert_eq!(scratch.ok(&format!("{old_line} -j .llvm.offloading field.o out")).stderr, "");
    assert_eq!(scratch.ok(&format!("{old_line} $F/hip-clang/field.o out")).stderr, "");
}

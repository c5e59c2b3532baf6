//! Tests of `prune` and `repack` on the fixtures. oracle/repackaging.rs gives their output to the real tools.

use goblin::elf::Elf;

use crate::support::{Scratch, fixture, gpu_fixtures, member_names, sections};

#[test]
fn prune_keeps_the_best_image_for_each_gpu() {
    let scratch = Scratch::with(&[]);
    for (file, gpus, kept) in [
        ("cuda12.4/track.o", "sm_75", "sm_75"),
        ("cuda12.4/track.o", "sm_86", "sm_80"),
        ("cuda12.4/track.o", "sm_90", "compute_80"),
        ("cuda12.4/track.o", "sm_75,compute_90", "sm_75, compute_80"),
        ("cuda12.4/field_whole.o", "sm_89,sm_75", "sm_75, sm_80"),
        ("cuda12.4/field_lto.o", "sm_80", "lto_75"),
        ("cuda12.9/track_sm100.o", "sm_90", "sm_90a"),
        ("cuda12.9/track_sm100.o", "sm_103", "sm_100f"),
        ("cuda13.5/track_grouped.o", "sm_80,compute_75", "compute_75, sm_80"),
        ("cuda13.5/track_grouped.o", "sm_75,sm_80", "sm_75, sm_80"),
        ("chain/lib/libField.so", "sm_80", "sm_80 | sm_80"),
        ("hip/field.o", "gfx90a", "gfx90a:xnack+"),
        ("hip-new/field.o", "gfx906:xnack-", "gfx906"),
        ("hip-clang/field_host_lto.o", "gfx906", "gfx906"),
        ("hip-clang/field_compressed.o", "gfx906", "gfx906"),
        ("hip-clang/switch_spirv.o", "gfx1100", "hip-amdgcn-amd-amdhsa--amdgcnspirv"),
        ("hip-linked/libGeneric.so", "gfx906", "gfx9-generic"),
        ("hip-linked/libCompressedV1.so", "gfx906", "gfx906 | gfx906"),
    ] {
        scratch.ok(&format!(
            "nvar prune $F/{file} --arch {gpus} -o out; nvar prune out --arch {gpus} -o again; cmp out again"
        ));
        assert_eq!(scratch.listed("out", "target"), kept, "{file} for {gpus}");
        let first = kept.split([',', ' ']).next().filter(|first| !first.starts_with("hip-"));
        first.into_iter().for_each(|first| {
            drop(scratch.ok(&format!("nvar diff $F/{file} out --target {first} --kind cubin,bitcode,code-object")))
        });
    }
}

#[test]
fn prune_leaves_no_code_for_the_gpus_only_with_allow_empty() {
    let scratch = Scratch::with(&[]);
    scratch.ok("nvar ar crs lib.a $F/cuda12.4/track.o $F/cuda12.4/field_sm80.o");
    scratch.sh("nvar prune lib.a --arch sm_70 -o out.a").exits(1).says(&["field.cu (has sm_80)", "--allow-empty"]);
    scratch.sh("nvar prune lib.a --arch compute_80 -o out.a").exits(1).says(&["1 module", "field.cu (has sm_80)"]);
    scratch.sh("nvar prune $F/hip/field.o --arch gfx90a:xnack- -o out.a").exits(1);
    scratch
        .sh("nvar prune $F/cuda12.4/track.cubin --arch sm_80 -o out.a --allow-empty")
        .exits(2)
        .says_on_stderr(&["one image"]);
    assert_eq!(scratch.names(), ["lib.a"]);
    scratch.ok("nvar prune lib.a --arch sm_75,sm_80 -o out.a").says(&["no image for sm_75 in field.cu"]);
    scratch.ok("nvar prune lib.a --arch sm_70 --allow-empty -o out.a");
    assert_eq!(scratch.listed("out.a", "target"), " | ");
    // This module never had code for the GPU, and the other has.
    scratch.ok("nvar prune lib.a --arch sm_75 -o lib.a").says(&["no image is left in field.cu"]);
    assert_eq!(scratch.listed("lib.a", "target"), "sm_75 | ");
}

#[test]
fn the_other_vendors_code_is_kept() {
    let scratch = Scratch::with(&[]);
    scratch
        .ok("nvar prune $F/hip/field.o --arch sm_80 -o out.o; cmp out.o $F/hip/field.o")
        .says(&["all of the code is kept"]);
    let ran = scratch
        .ok("nvar ar crs both.a $F/cuda12.4/track.o $F/hip/field_whole.o; nvar prune both.a --arch sm_80 -o out.a");
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    assert_eq!(
        scratch.listed("out.a", "target"),
        format!("sm_80 | {}", scratch.listed("$F/hip/field_whole.o", "target"))
    );
}

#[test]
fn a_gpu_whose_own_modules_were_pruned_no_longer_passes() {
    let scratch = Scratch::with(&[]);
    scratch.ok("nvar prune $F/gpus/libPicking.so --arch sm_80,compute_70 -o libPicking.so");
    assert_eq!(scratch.report("nvar audit libPicking.so --gpu sm_80").all("/severity"), ["warning"; 0]);
    scratch.sh("nvar audit libPicking.so --gpu sm_90").exits(1).says(&["`nvar prune` has removed that code"]);
}

#[test]
fn stripping_removes_debug_information_and_no_symbol() {
    let scratch = Scratch::with(&[]);
    for (file, target) in [("gpus/libDebug.so", "sm_80"), ("hip-linked/libDebug.so", "gfx906")] {
        scratch.ok(&format!(
            "cp $F/{file} in; nvar prune in --strip-debug -o out; nvar prune out --strip-debug -o again; cmp out again
            for file in in out; do nvar unpack $file -o $file.d; nvar symbols $file --all | sed 's/^[a-z]*://' >$file.txt; done
            cmp in.txt out.txt; cp in.d/*/*.{target}.* old; cp out.d/*/*.{target}.* new; rm -r in.d out.d"
        ));
        let (old, new) = (scratch.read("old"), scratch.read("new"));
        let is_debug = |name: &str| name.contains("debug_") && (target == "gfx906" || !name.ends_with("debug_frame"));
        let stored = |image| sections(image).into_iter().filter(|(_, contents)| !contents.is_empty());
        assert!(stored(&old).any(|(name, _)| is_debug(&name)) && new.len() < old.len());
        assert_eq!(Vec::from_iter(stored(&new)), Vec::from_iter(stored(&old).filter(|(name, _)| !is_debug(name))));
        let loaded = |image: &[u8]| {
            let elf = Elf::parse(image).unwrap();
            // One segment of a cubin is its program headers.
            let segments =
                elf.program_headers.iter().filter(|own| own.is_executable() && own.p_offset != elf.header.e_phoff);
            Vec::from_iter(segments.map(|own| image[own.file_range()].to_vec()))
        };
        assert!(!loaded(&old).is_empty() && loaded(&old) == loaded(&new), "{file}");
    }
    scratch.ok("nvar prune $F/gpus/libDebug.so --strip-debug -o out").says(&["debug information of 1 image", "sm_100"]);
    scratch.ok("nvar prune $F/cuda12.4/track_debug.o --strip-debug -o out; cmp out $F/cuda12.4/track_debug.o");
}

#[test]
fn a_pruned_object_points_at_its_fatbins_as_before() {
    let scratch = Scratch::with(&[]);
    scratch.ok("nvar prune $F/cuda12.4/merged.o --arch sm_80 -o out.o");
    let (old, new) = (fixture("cuda12.4/merged.o"), scratch.read("out.o"));
    let (elf, mut contents) = (Elf::parse(&new).unwrap(), sections(&new));
    let fatbins = contents.remove("__nv_relfatbin").unwrap();
    let second = 16 + u64::from_le_bytes(fatbins[8..16].try_into().unwrap());
    let in_fatbins = |symbol: &goblin::elf::Sym| {
        elf.section_headers.get(symbol.st_shndx).is_some_and(|own| &elf.shdr_strtab[own.sh_name] == "__nv_relfatbin")
    };
    let target = |relocation: goblin::elf::Reloc| {
        let symbol = elf.syms.get(relocation.r_sym).filter(in_fatbins)?;
        symbol.st_value.checked_add_signed(relocation.r_addend?)
    };
    assert_eq!(Vec::from_iter(elf.shdr_relocs.iter().flat_map(|(_, table)| table).filter_map(target)), [0, second]);
    let labels = elf.syms.iter().filter(|symbol| &elf.strtab[symbol.st_name] == "fatbinData");
    assert_eq!(Vec::from_iter(labels.map(|symbol| symbol.st_value)), [0, second]);
    assert_eq!(contents, sections(&old).into_iter().filter(|(name, _)| name != "__nv_relfatbin").collect());
}

#[test]
fn a_pruned_archive_keeps_its_other_members_its_dates_and_its_index() {
    let scratch = Scratch::with(&[]);
    scratch.ok("echo notes >notes.txt; cp $F/cuda12.4/track.o a_name_longer_than_15.o; cp $F/host/linkage.o .
        touch -d 2001-01-01 *; nvar ar crsU lib.a linkage.o a_name* notes.txt; nvar ar crsT thin.a linkage.o a_name*
        nvar prune a_name* --arch sm_80 -o small.o; nvar prune lib.a --arch sm_80 -o out.a
        mkdir w; cp -p linkage.o notes.txt w; cp small.o w/a_name_longer_than_15.o; touch -d 2001-01-01 w/*; chmod --reference a_name* w/a_name*
        nvar ar crsU wanted.a w/linkage.o w/a_name* w/notes.txt");
    // Only the header of the symbol index, which has its own date, may differ.
    assert_eq!(scratch.read("out.a")[68..], scratch.read("wanted.a")[68..]);
    scratch.ok("nvar prune thin.a --arch sm_80 -o fat.a; cmp a_name* $F/cuda12.4/track.o").says(&["thin archive"]);
    assert_eq!(member_names(&scratch.read("fat.a")), ["linkage.o", "a_name_longer_than_15.o"]);
    assert_eq!(scratch.listed("fat.a", "target"), "sm_80");
}

#[test]
fn dropping_relocatable_code_lists_the_gpus_lost_and_still_passes_check() {
    let scratch = Scratch::with(&["fixtures/scenarios"]);
    let verdict = |gpu| scratch.report(&format!("nvar check arch-ptx-in-all/prog --gpu {gpu}")).verdict().to_owned();
    let own = scratch.listed("arch-ptx-in-all/prog --module 'device link'", "target");
    assert_eq!([own.as_str(), "sm_90"].map(verdict), ["pass", "pass"]);
    scratch.ok("cd arch-ptx-in-all; nvar prune prog --drop-relocatable -o prog").says(&[
        "JIT",
        "no longer run on",
        "sm_90",
    ]);
    assert_eq!([own.as_str(), "sm_90"].map(verdict), ["pass", "fail"]);
    scratch
        .sh("nvar prune $F/cuda12.4/track.o --drop-relocatable -o out")
        .exits(2)
        .says_on_stderr(&["for programs and shared libraries"]);
}

#[test]
fn repack_changes_no_code_and_nothing_at_all_the_second_time() {
    let scratch = Scratch::with(&[]);
    for file in gpu_fixtures() {
        for codec in ["none", "lz4", "zstd"].into_iter().filter(|&codec| codec != "lz4" || !file.contains("/hip")) {
            scratch.ok(&format!(
                "nvar repack {file} --compress {codec} -o out; nvar diff {file} out
                nvar repack out --compress {codec} -o again; cmp out again"
            ));
        }
    }
}

#[test]
fn repack_uses_the_codec_and_warns_of_old_readers() {
    let scratch = Scratch::with(&[]);
    for (file, codec, result, warning) in [
        ("cuda12.4/field_whole.o", "zstd", "zstd, zstd, zstd", "CUDA 12.4 (550.54)"),
        ("cuda13.2/track.o", "lz4", "lz4, lz4, lz4", ""),
        ("cuda13.5/track_grouped.o", "none", "none, none, none, none", "cuobjdump 12.1"),
        ("cuda12.4/field_lto.o", "zstd", "lz4", "1 image of LTO code"),
        ("hip-clang/field_whole.o", "zstd", "zstd, zstd", "LLVM 19"),
        ("hip-clang/field_compressed.o", "none", "none, none", ""),
        ("hip-clang/field.o", "zstd", "none, none", "does not support compression"),
    ] {
        let ran = scratch.ok(&format!("nvar repack $F/{file} --compress {codec} -o out")).says(&[warning]);
        assert_eq!(ran.stderr.contains("warning"), !warning.is_empty());
        assert_eq!(scratch.listed("out", "compression"), result);
    }
    scratch
        .sh("nvar repack $F/hip/field_whole.o --compress lz4 -o no")
        .exits(2)
        .says_on_stderr(&["do not support LZ4"]);
    scratch.ok("nvar repack $F/cuda12.4/track.o --compress none -o out");
    let fatbin = |object: &[u8]| sections(object)["__nv_relfatbin"].clone();
    assert_eq!(fatbin(&scratch.read("out")), fatbin(&fixture("cuda12.4/track_uncompressed.o")));
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn rewritten_libraries_are_smaller_or_larger_and_load_as_before() {
    let scratch = Scratch::with(&["fixtures/chain/lib"]);
    let size = || scratch.read("libStep.so").len();
    let (original, load) = (size(), "LD_LIBRARY_PATH=$F/runtime LD_BIND_NOW=1 LD_PRELOAD=./pluginGood.so env true");
    for (command, is_smaller) in
        [("repack --compress none", false), ("repack --compress zstd", true), ("prune --arch sm_80", true)]
    {
        let before = size();
        scratch.ok(&format!("for file in *.so; do nvar {command} $file -o $file; done"));
        assert!(if is_smaller { size() <= before } else { size() > before }, "{command}");
        assert_eq!(scratch.ok(load).stderr, "");
        assert_eq!(scratch.report("LD_LIBRARY_PATH=$F/runtime nvar check pluginGood.so --gpu sm_80").verdict(), "pass");
    }
    assert!(size() < original);
}

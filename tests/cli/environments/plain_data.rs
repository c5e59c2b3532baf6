//! Tests of the fatbins and compressed cubins that a file keeps among its plain data.

use std::os::unix::fs::MetadataExt;

use nvar_formats::Compression;
use proptest::collection::vec;
use proptest::prelude::any;

use crate::support::synthetic::object_with_data;
use crate::support::{Scratch, fixture, for_any, items, row, sections};

fn fatbin(object: &str) -> Vec<u8> {
    let mut all = sections(&fixture(object));
    all.remove(".nv_fatbin").or(all.remove("__nv_relfatbin")).unwrap()
}

/// Returns a zstd frame with a cubin for sm_90a or for sm_75, which `padding` makes larger.
fn frame(is_for_sm_90: bool, padding: &[u8]) -> Vec<u8> {
    let cubin = fixture(if is_for_sm_90 { "cuda13.2/track.cubin" } else { "cuda12.4/track.cubin" });
    Compression::Zstd.encode([&cubin, padding].concat()).unwrap()
}

#[test]
fn compressed_cubins_are_listed_and_measured_and_other_frames_are_not() {
    let scratch = Scratch::with(&[]);
    let text = Compression::Zstd.encode(b"some text ".repeat(99)).unwrap();
    let parts =
        [frame(true, b""), text, fatbin("cuda13.2/track.o"), frame(false, b""), frame(true, b"")[..99].to_vec()];
    scratch.write("in.o", object_with_data(&parts.concat()));
    assert_eq!(
        scratch.listed("in.o --kind cubin", "target compression").rsplit(" | ").take(2).collect::<Vec<_>>(),
        ["sm_75 zstd", "sm_90a zstd"]
    );
    assert_eq!(scratch.json("nvar size in.o")["device_size"], parts[0].len() + parts[2].len() + parts[3].len());
    scratch.ok("nvar symbols in.o --target sm_75 --type kernel").says(&["track(float*)"]);
    // A manifest has only the fatbin, under the number that it would have without the frames.
    scratch.ok("nvar unpack in.o -o u; test \"$(cd u; echo */)\" = 1-in.o/; nvar pack u -o out.o; cmp in.o out.o");
}

#[test]
fn the_search_for_frames_ends_when_they_expand_far_more_than_code_does() {
    let scratch = Scratch::with(&[]);
    let zeros = Compression::Zstd.encode(vec![0; 128 << 10]).unwrap();
    for (count, is_found) in [(1, true), (1000, false)] {
        scratch.write("in.o", object_with_data(&[zeros.repeat(count), frame(true, b"")].concat()));
        assert_eq!(scratch.json("nvar size in.o")["device_size"] != 0, is_found, "{count}");
    }
}

#[test]
fn pruning_keeps_all_that_the_gpu_could_use_where_it_was() {
    let scratch = Scratch::with(&[]);
    let pieces = [
        fatbin("cuda12.4/field_whole.o"),
        fatbin("cuda12.4/field_lto.o"),
        fatbin("cuda12.4/field_sm80.o"),
        frame(true, b""),
        frame(false, b""),
    ];
    let kept = ["compute_80", "lto_75", "", "sm_90a", ""];
    for_any(10, vec(vec(any::<u8>(), 1..40), 5), |gaps| {
        let old = Vec::from_iter(gaps.iter().zip(&pieces).flat_map(|(gap, piece)| [&gap[..], piece].concat()));
        scratch.write("in.o", object_with_data(&old));
        scratch
            .ok("nvar prune in.o --arch sm_90 -o out.o; nvar prune out.o --arch sm_90 -o again.o; cmp out.o again.o");
        let (new, mut offset) = (sections(&scratch.read("out.o"))[".rodata"].clone(), 0);
        for ((gap, piece), kept) in gaps.iter().zip(&pieces).zip(kept) {
            assert_eq!(new[offset..][..gap.len()], *gap);
            let own = &new[offset + gap.len()..][..piece.len()];
            scratch.write("piece.o", object_with_data(own));
            assert_eq!(scratch.listed("piece.o", "target"), kept);
            assert!(!kept.is_empty() || own[32..].iter().all(|&byte| byte == 0));
            offset += gap.len() + piece.len();
        }
        assert_eq!(new.len(), old.len());
    });
    // The driver would take only the cubin, but host code may give the fatbin to nvJitLink.
    scratch.ok("nvar prune in.o --arch sm_80 -o out.o; nvar prune out.o --arch sm_90 -o twice.o --allow-empty");
    assert_eq!(scratch.listed("out.o", "target"), "sm_80, compute_80 | lto_75 | sm_80 |  | ");
    assert_eq!(scratch.listed("twice.o", "target"), "compute_80 | lto_75 |  |  | ");
}

#[test]
fn the_gpus_that_lost_code_among_data_no_longer_pass() {
    let scratch = Scratch::with(&[]);
    scratch
        .write("in.o", object_with_data(&[fatbin("cuda12.4/field_ptx.o"), fatbin("cuda12.4/field_sm80.o")].concat()));
    scratch.ok("nvar prune in.o --arch sm_90 -o out.o; nvar ar crs mixed.a out.o $F/cuda12.4/field_whole.o");
    let verdict = |file: &str, gpu| scratch.report(&format!("nvar audit {file} --gpu {gpu}")).verdict().to_owned();
    assert_eq!([verdict("in.o", 86), verdict("out.o", 90), verdict("mixed.a", 90)], ["pass"; 3]);
    assert_eq!([verdict("out.o", 86), verdict("mixed.a", 86)], ["fail"; 2]);
}

/// Returns 512 KiB that do not compress.
fn noise() -> Vec<u8> {
    (0..1u32 << 14).flat_map(|number| <sha2::Sha256 as sha2::Digest>::digest(number.to_le_bytes())).collect()
}

#[test]
fn the_large_ranges_that_the_kernel_copies_stay_in_place_between_holes() {
    let (scratch, noise) = (Scratch::with(&[]), noise());
    let removed = frame(false, &noise);
    let parts = [&noise[1..], &[0; 20_001], &noise[..70_001], &removed, &noise[7..], &frame(true, b""), &[0; 9_000]];
    let (old, start) = (parts.concat(), parts[..3].concat().len());
    scratch.write("in.o", object_with_data(&old));
    // The result that goes to a pipe is written from memory.
    scratch.ok("nvar prune in.o --arch sm_90 -o out.o; nvar prune in.o --arch sm_90 -o /dev/stdout | cat >piped.o
        nvar prune in.o --arch sm_90 --in-place; cmp out.o piped.o; cmp out.o in.o");
    let (new, end) = (&sections(&scratch.read("out.o"))[".rodata"], start + removed.len());
    assert!(new[..start] == old[..start] && new[end..] == old[end..]);
    assert!(new[start + 32..end].iter().all(|&byte| byte == 0));
}

#[test]
fn emptied_code_takes_no_room_on_disk() {
    let (scratch, noise) = (Scratch::with(&[]), noise());
    scratch.ok("mkdir env");
    scratch.write("env/in.o", object_with_data(&[frame(false, &noise), frame(true, b"")].concat()));
    let report = scratch.json("nvar prune env --arch sm_90 -o small");
    let package = items(&report["packages"]).next().unwrap();
    assert_eq!(row(package, "size"), row(package, "old_size"));
    assert!(package["disk_size"].as_u64().unwrap() <= 12 << 10, "{package}");
    scratch.ok("nvar prune small --arch sm_90 -o copy; nvar prune env/in.o --arch sm_90 --in-place");
    for directory in ["small", "copy", "env"] {
        let file = scratch.path(directory).join("in.o").metadata().unwrap();
        assert!(file.len() > 512 << 10 && file.blocks() * 512 < 256 << 10, "{directory}: {file:?}");
    }
}

//! Tests that files which would take unbounded time or memory are refused within the caps of `Scratch::capped`, and
//! that large files below the limits are still read.

use nvar_formats::Compression;
use object::write::{Symbol, SymbolSection};
use object::{SectionKind, SymbolFlags, SymbolKind, SymbolScope};

use super::bad_input::assert_refused;
use crate::support::synthetic::empty_object;
use crate::support::{Scratch, fixture, member_names, sections};

const MIB: usize = 1 << 20;
const READERS: [&str; 5] =
    ["symbols $1", "size $1", "unpack $1 -o out", "repack $1 --compress none -o out", "why-undefined $1"];

/// Returns a thin archive that lists one file `count` times.
fn thin_archive(name: &str, count: usize) -> String {
    format!("!<thin>\n{}", format!("{:48}0{:9}`\n", format!("{name}/"), "").repeat(count))
}

/// Returns a zstd frame that decompresses to `size` bytes: `start`, and then zeros.
fn zstd_of(start: &[u8], size: usize) -> Vec<u8> {
    let header = |length: usize, kind: usize| (length << 3 | kind << 1).to_le_bytes()[..3].to_vec();
    let mut frame = [&b"\x28\xb5\x2f\xfd\x00\x38"[..], &header(start.len(), 0), start].concat();
    for done in (start.len()..size).step_by(128 << 10) {
        frame.extend([header((size - done).min(128 << 10), 1), vec![0]].concat());
    }
    [frame, vec![1, 0, 0]].concat()
}

/// Returns an object with one module of `count` cubins, each of which claims to decompress to `size` bytes.
fn module_of(count: usize, compression: Compression, payload: &[u8], size: usize) -> Vec<u8> {
    let flag = if compression == Compression::Zstd { 0x8000 } else { 0x2000 };
    let padded = payload.len().next_multiple_of(8);
    let entry = |number: usize| {
        let fields = [64 << 32 | 0x0101_0002, padded, payload.len(), (80 + number) << 32, 0, flag | 0x11, 0, size];
        [&fields.map(usize::to_le_bytes).concat(), payload, &vec![0; padded - payload.len()]].concat()
    };
    let entries = Vec::from_iter((0..count).flat_map(entry));
    let mut object = empty_object();
    let section = object.add_section(Vec::new(), "__nv_relfatbin".into(), SectionKind::ReadOnlyData);
    let fatbin = [&b"\x50\xed\x55\xba\x01\x00\x10\x00"[..], &entries.len().to_le_bytes(), &entries].concat();
    object.append_section_data(section, &fatbin, 8);
    object.write().unwrap()
}

#[test]
fn decompressed_sizes() {
    let (scratch, cubin) = (Scratch::with(&[]).capped(), fixture("cuda12.4/track.cubin"));
    let bomb = |count, size| module_of(count, Compression::Zstd, &zstd_of(&cubin, size), size);
    scratch.write("large.o", bomb(1, 512 * MIB));
    scratch.ok("nvar symbols large.o").says(&["kernel"]);
    scratch
        .sh("ulimit -v 400000; nvar symbols large.o")
        .exits(2)
        .says_on_stderr(&["large.o", "no memory for a GPU image"]);
    scratch.write("one.o", bomb(1, 513 * MIB));
    assert_refused(&scratch, &READERS, "one.o", &["over the limit of 512 MiB"]);
    scratch.write("many.o", bomb(1000, 500 * MIB));
    assert_refused(&scratch, &READERS, "many.o", &["over the limit of 2 GiB plus 256 times their size"]);
    scratch.write("member.o", bomb(1, 500 * MIB));
    let ran = scratch.sh("nvar ar qc members.a $(yes member.o | head -n 100); nvar symbols members.a");
    ran.exits(2).says_on_stderr(&["members.a", "over the limit of 2 GiB"]);
    for compression in [Compression::Lz4Block, Compression::Zstd] {
        scratch.write("false.o", module_of(4, compression, &compression.encode(cubin.clone()).unwrap(), 500 * MIB));
        assert_refused(&scratch, &READERS, "false.o", &["does not decompress"]);
    }
}

#[test]
fn a_link_past_a_limit_is_unknown_and_no_failure() {
    let scratch = Scratch::with(&[]).capped();
    let payload = zstd_of(&fixture("cuda12.4/track.cubin"), 500 * MIB);
    scratch.write("many.o", module_of(1000, Compression::Zstd, &payload, 500 * MIB));
    let report = scratch.report("nvar check FORMAT --cuda-version 13.2 -- nvlink -arch=sm_80 many.o -o out");
    assert_eq!(report.verdict(), "unknown");
}

#[test]
fn a_bomb_in_each_of_many_members_stops_at_the_first() {
    let scratch = Scratch::with(&[]).capped();
    let plain = vec![0; 64 * MIB];
    let payload = Compression::Lz4Block.encode(plain).unwrap();
    scratch.write("member.o", module_of(1, Compression::Lz4Block, &payload, 64 * MIB));
    scratch.write("members.a", thin_archive("member.o", 5000));
    scratch.sh("nvar symbols members.a").exits(2).says_on_stderr(&["members.a(member.o)", "not valid ELF"]);
}

fn set_in_each(table: &mut [u8], record_size: usize, field: usize, value: &[u8]) {
    table
        .chunks_exact_mut(record_size)
        .skip(1)
        .for_each(|record| record[field..][..value.len()].copy_from_slice(value));
}

#[test]
fn tables_that_name_the_same_bytes_over_and_over() {
    let scratch = Scratch::with(&[]).capped();
    let mut object = empty_object();
    for name in [vec![b'a'; MIB]].into_iter().chain((0..50_000).map(|number| format!("s{number}").into())) {
        let section = object.add_section(Vec::new(), ".nv".into(), SectionKind::ReadOnlyData);
        let (kind, scope, section) = (SymbolKind::Data, SymbolScope::Dynamic, SymbolSection::Section(section));
        let flags = SymbolFlags::None;
        object.add_symbol(Symbol { name, value: 0, size: 0, kind, scope, weak: false, section, flags });
    }
    let valid = object.write().unwrap();
    let elf = goblin::elf::Elf::parse(&valid).unwrap();
    let (headers, long_name) = (usize::try_from(elf.header.e_shoff).unwrap(), elf.syms.get(1).unwrap().st_name);
    let symbols = elf.section_headers.iter().find(|section| section.sh_type == 2).unwrap().file_range().unwrap();
    let changes: [(_, _, _, &[u8], _); 3] = [
        (symbols, 24, 0, &long_name.to_le_bytes()[..4], "over the limit of 32 times"),
        (headers..headers + 64 * 50_000, 64, 32, &MIB.to_le_bytes(), "over the limit of 32 times"),
        (headers..headers + 64 * 50_000, 64, 48, &(16 * MIB).to_le_bytes(), "over the limit of 256 MiB"),
    ];
    for (table, record_size, field, value, cause) in changes {
        let mut bytes = valid.clone();
        set_in_each(&mut bytes[table], record_size, field, value);
        if field == 48 {
            set_in_each(&mut bytes[headers..headers + 64 * 50_000], 64, 32, &[1]);
        }
        scratch.write("dense.o", bytes);
        scratch.sh("nvar extract dense.o -o out").exits(2).says_on_stderr(&["dense.o", cause]);
    }

    let header = |name: &str, size: usize| format!("{name:16}{:32}{size:<10}`\n", "");
    let names = format!("{}{}/\n", header("//", MIB + 2), "a".repeat(MIB));
    scratch.write("dense.a", format!("!<arch>\n{names}{}", header("/0", 0).repeat(50_000)));
    scratch.sh("nvar ar t dense.a").exits(2).says_on_stderr(&["dense.a", "over the limit of 32 times"]);
}

#[test]
fn thin_archives_that_name_each_other() {
    let scratch = Scratch::with(&["fixtures/cuda12.4"]).capped();
    scratch.write("self.a", thin_archive("self.a", 2));
    scratch.sh("nvar ar crT out self.a").exits(2).says_on_stderr(&["self.a: archives are nested over 16 deep"]);
    scratch.write("0.a", thin_archive("track.o", 100));
    (1..8).for_each(|level| scratch.write(format!("{level}.a"), thin_archive(&format!("{}.a", level - 1), 100)));
    scratch.sh("nvar ar crT out 7.a").exits(2).says_on_stderr(&["nested archives have over 200000 members"]);
    assert_eq!(scratch.ok("nvar ar crT out 1.a; nvar ar t out | wc -l").stdout.trim(), "10000");
}

#[test]
fn response_files() {
    let scratch = Scratch::with(&[]).capped();
    scratch.write("self", "@self @self");
    scratch.write("long", format!("@long {}", "a ".repeat(MIB / 2)));
    for (command, cause) in [
        ("nvar list @self", "self: over 2000 response files"),
        ("nvar list @long", "long: the response files are over the limit"),
        ("nvar list @/dev/zero", "/dev/zero: not a response file"),
        ("yes | nvar list @/dev/stdin", "/dev/stdin: the response files are over the limit"),
    ] {
        scratch.sh(command).exits(2).says_on_stderr(&[cause]);
    }
    scratch.ok("echo $F/cuda12.4/track.o | nvar list @/dev/stdin").says(&["sm_80"]);
}

#[test]
fn many_threads_stay_within_the_memory_cap() {
    let scratch = Scratch::with(&[]).capped();
    let payload = zstd_of(&fixture("cuda12.4/track.cubin"), 30 * MIB);
    scratch.write("large.o", module_of(48, Compression::Zstd, &payload, 30 * MIB));
    scratch.ok("RAYON_NUM_THREADS=64 nvar symbols large.o").says(&["sm_127"]);
}

fn assert_archive_is_handled(members: usize) {
    let scratch = Scratch::with(&["fixtures/cuda12.4"]).capped();
    scratch.write("names", "field.o\n".repeat(members));
    scratch.ok("nvar ar qc lib.a @names; nvar extract --archive nv.a lib.a; nvar prune lib.a --arch sm_80 -o small.a");
    for name in ["lib.a", "nv.a", "small.a"] {
        assert_eq!(member_names(&scratch.read(name)).len(), members);
    }
    scratch.ok("nvar list small.a").says(&[&format!("{members} modules and {members} images")]);
    let report = scratch.report("nvar check FORMAT --cuda-version 12.4 -- nvlink -arch=sm_80 track.o nv.a -o out");
    assert_eq!(report.all("/code"), ["duplicate-device-symbol"]);
}

#[test]
fn three_hundred_members() {
    assert_archive_is_handled(300);
}

#[test]
#[ignore = "slow without optimisation"]
fn ten_thousand_members() {
    assert_archive_is_handled(10_000);
}

#[test]
fn seventy_thousand_sections() {
    let (scratch, own) = (Scratch::with(&["fixtures/cuda12.4"]).capped(), sections(&fixture("cuda12.4/field.o")));
    let mut object = empty_object();
    let padding = (0..70_025).map(|number| (format!(".nv.pad{number}"), vec![1]));
    for (name, contents) in padding.chain(own.into_iter().filter(|(name, _)| name.contains("nv"))) {
        let section = object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData);
        object.append_section_data(section, &contents, 8);
    }
    scratch.write("wide.o", object.write().unwrap());
    scratch
        .ok("nvar objcopy -j '.nv*' -j '__nv*' wide.o out; nvar prune out --arch sm_80 -o small.o; nvar ar crs lib.a small.o");
    scratch.ok("nvar diff wide.o out; nvar diff --arch sm_80 --kind cubin wide.o lib.a");
    scratch.ok("nvar check --cuda-version 12.4 -- nvlink -arch=sm_80 track.o lib.a -o cubin");
    assert!(scratch.read("small.o").len() > 70_025 * 64);
}

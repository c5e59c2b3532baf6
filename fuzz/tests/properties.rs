//! The fuzz targets on seeded input. Each also checks that sizes add up, and that `pack` undoes `unpack`.

use nvar_formats::archive::Archive;
use nvar_formats::inventory::HostFile;
use nvar_formats::{Compression, magic};
use nvar_fuzz::{Mutator, TARGETS, Target};

fn seeds_of(name: &str) -> Vec<Vec<u8>> {
    Target::named(name).map(|target| (target.seeds)()).unwrap_or_default()
}

/// Runs every target on every `step`th seed, on a seed cut at every `step`th length, and on 400 / `step` mutants.
fn assert_no_panic(step: usize) {
    let mut mutator = Mutator::new(1);
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{} has no seeds", target.name);
        seeds.iter().step_by(step).for_each(|seed| (target.run)(seed));
        let seed = &seeds[seeds.len() / 4];
        (0..seed.len()).step_by(step).for_each(|length| (target.run)(&seed[..length]));
        for _ in 0..400 / step {
            let seed = mutator.pick(&seeds);
            (target.run)(&mutator.mutant(seed));
        }
    }
}

#[test]
fn no_target_panics_on_a_sample_of_valid_and_damaged_inputs() {
    assert_no_panic(23);
}

#[test]
#[ignore = "slow without optimisation"]
fn no_target_panics_on_any_seed_cut_or_mutant() {
    assert_no_panic(1);
}

#[test]
fn a_truncated_file_with_gpu_code_is_never_accepted() {
    for name in ["fatbin", "cubin", "bundle", "elf"] {
        let is_complete = |bytes: &[u8]| {
            HostFile::parse(bytes).is_ok_and(|host_file| host_file.containers.iter().all(|each| each.images().is_ok()))
        };
        // A run of offload binaries may end after any of them, and nothing reads a cubin's last table.
        let seeds =
            seeds_of(name).into_iter().filter(|seed| is_complete(seed) && !seed.starts_with(magic::OFFLOAD_BINARY));
        for seed in seeds.step_by(8) {
            let end = if name == "cubin" { end_of_sections(&seed) } else { seed.len() };
            assert_eq!((0..end).find(|&length| is_complete(&seed[..length])), None, "{name} of {} bytes", seed.len());
        }
    }
}

fn end_of_sections(elf: &[u8]) -> usize {
    let number = |field: &[u8]| field.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte));
    number(&elf[40..48]) + 64 * number(&elf[60..62])
}

#[test]
fn no_cut_of_an_archive_hides_a_symbol_of_its_index() {
    let symbols = |bytes| Archive::parse(bytes).and_then(|archive| archive.indexed_symbols()).map(|all| all.len());
    let seeds = seeds_of("archive");
    for seed in seeds.iter().step_by(4) {
        let complete = symbols(seed).ok();
        // The magic alone is an archive without members.
        assert!(
            (9..seed.len()).all(|length| symbols(&seed[..length]).ok().is_none_or(|count| Some(count) == complete))
        );
    }
}

#[test]
fn each_image_comes_back_from_each_compression() {
    let mut count = 0;
    for fatbin in seeds_of("fatbin").iter().step_by(3) {
        let codes = |bytes: &[u8]| {
            let images = HostFile::parse(bytes).unwrap().containers[0].images().unwrap();
            Vec::from_iter(images.iter().map(|image| (image.label(), image.code().map(|code| code.to_vec()).ok())))
        };
        let host_file = HostFile::parse(fatbin).unwrap();
        let images = host_file.containers[0].images().unwrap();
        for compression in [Compression::None, Compression::Lz4Block, Compression::Zstd] {
            let parts = (0..images.len()).map(nvar_edit::Part::Kept).collect();
            let Ok(rebuilt) = nvar_edit::rebuild(&host_file.containers[0], &images, parts, Some(compression)) else {
                continue;
            };
            let new = nvar_edit::replace_containers(&host_file, vec![Some(rebuilt)]).unwrap().into_bytes();
            assert_eq!(codes(&new), codes(fatbin));
            count += 1;
        }
    }
    assert!(count > 100, "{count}");
}

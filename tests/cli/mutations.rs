//! Damaged fixtures through the program itself, under the caps: no crash, no hang, and no stray file or text.
//!
//! `NVAR_MUTANTS` sets how many there are, and `NVAR_SEED` which.

use std::fs;

use nvar_fuzz::{Mutator, Target};

use crate::support::{Ran, Scratch};

const LOOKING: [&str; 5] = ["list in", "symbols in JSON", "size in", "diff in track.o", "graph in JSON"];
const REPACKAGING: [&str; 4] = [
    "prune in --arch sm_80,gfx906 --allow-empty -o out",
    "repack in --compress zstd -o out",
    "repack in --compress none -o out",
    "unpack in -o out",
];
const PACKAGING: [&str; 3] = ["extract --archive out in", "objcopy -j '.nv*' -j '__nv*' in out", "ar crs out in"];
const LINKING: [&str; 9] = [
    "why-undefined in",
    "check in --gpu sm_80 JSON",
    "libs in",
    "check -- nvcc -dlink -arch=sm_80 track.o in.o -o dlink",
    "check JSON -- nvcc -dlink -arch=sm_80 track.o in.a -o dlink",
    "check -- ld.bfd -shared --no-undefined dlink.o in -o lib",
    "check JSON -- ld.lld -shared --gc-sections --no-undefined dlink.o in -o lib",
    "check --format github -- ld.mold -shared --no-undefined dlink.o in -o lib",
    "why-undefined track.o --search . JSON",
];
const DEVICE_LINKING: [&str; 2] = ["check JSON -- nvlink -arch=sm_80 in.cubin -o lib", "why-undefined in"];

/// A target's name, its share of the mutants, and lists of commands: each mutant goes to one of each list.
type Kind = (&'static str, usize, [&'static [&'static [&'static str]]; 2]);

const KINDS: [Kind; 12] = [
    ("elf", 10, [&[&LINKING], &[&LOOKING, &REPACKAGING, &PACKAGING]]),
    ("archive", 4, [&[&LINKING], &[&LOOKING, &REPACKAGING, &PACKAGING, &["ar tv in"]]]),
    ("fatbin", 2, [&[&LOOKING, &DEVICE_LINKING], &[&REPACKAGING]]),
    ("cubin", 2, [&[&LOOKING], &[&DEVICE_LINKING]]),
    ("ptx", 1, [&[&LOOKING], &[&DEVICE_LINKING]]),
    ("bundle", 1, [&[&LOOKING, &["check in"]], &[&REPACKAGING, &PACKAGING]]),
    ("bitcode", 1, [&[&LOOKING], &[&PACKAGING]]),
    ("script", 1, [&[&LINKING], &[&["check -- ld.bfd -shared track.o --version-script in"]]]),
    (
        "command",
        1,
        [&[&["check JSON -- $words", "check -- $words"]], &[&["check -- nvcc --options-file in", "list @in"]]],
    ),
    ("log", 1, [&[&["explain in"]], &[&["explain - JSON <in", "explain in --format github"]]]),
    ("manifest", 1, [&[&["pack unpacked -o out"]], &[&["pack unpacked -o out JSON"]]]),
    ("build", 1, [&[&["check --build ."]], &[&["check --build . JSON"]]]),
];

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn no_mutant_crashes_hangs_or_leaves_anything_stray() {
    let scratch = Scratch::with(&["fixtures/runtime", "fixtures/chain/lib", "fixtures/chain/static"]).capped();
    scratch.ok("for name in track field refine dlink; do cp $F/cuda12.4/$name.o .; done; : >in
        for name in in.o in.a in.cubin build.ninja; do ln -s in $name; done
        nvar unpack libStep.so -o unpacked; ln -sf ../in unpacked/manifest.json");
    let names = scratch.names();
    let seeds = KINDS.map(|(name, ..)| (Target::named(name).unwrap().seeds)());
    let shares = Vec::from_iter(KINDS.iter().zip(&seeds).flat_map(|kind| std::iter::repeat_n(kind, kind.0.1)));
    let mut faults = Vec::new();
    for number in (setting("NVAR_SEED", 0)..).take(setting("NVAR_MUTANTS", 300)) {
        let (mut mutator, ((kind, _, commands), seeds)) = (Mutator::new(number as u64), shares[number % shares.len()]);
        let seed = mutator.pick(seeds);
        scratch.write("in", mutator.mutant(seed));
        for lists in commands {
            let command = mutator.pick(&lists.concat()).replace("JSON", "--format json");
            let words = if command.contains("$words") { "words=$(cat in);" } else { "" };
            // With the PATH of a real system, nvar would wait for its compilers' answers.
            let ran = scratch.sh(&format!("set -f; {words} PATH=${{PATH%%:*}} exec nvar {command}"));
            let out = scratch.path("out");
            let has_output = fs::remove_file(&out).or_else(|_| fs::remove_dir_all(&out)).is_ok();
            let fault = fault_in(&ran, &command, has_output).or((scratch.names() != names).then_some("a stray file"));
            faults.extend(fault.map(|fault| format!("{kind} {number}, {command}: {fault}\n{}", ran.stderr)));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn fault_in(ran: &Ran, command: &str, has_output: bool) -> Option<&'static str> {
    let is_refused = ran.status == Some(2);
    let is_json = || serde_json::from_str::<serde_json::Value>(&ran.stdout).is_ok();
    // `ar t` gives a script the names' own bytes.
    let text = if command.starts_with("ar t") { ran.stderr.clone() } else { format!("{}{}", ran.stdout, ran.stderr) };
    let faults = [
        (!matches!(ran.status, Some(0..=2)) || ran.stderr.contains("panicked"), "a crash"),
        (has_output != (ran.status == Some(0) && command.contains(" out")), "an output and a status that disagree"),
        (is_refused && !(ran.stdout.is_empty() && ran.stderr.contains("error")), "a refusal that is not just an error"),
        (!is_refused && command.contains("json") && !is_json(), "no JSON"),
        (text.contains(|letter: char| letter.is_ascii_control() && !matches!(letter, '\n' | '\x7f')), "a control code"),
    ];
    faults.into_iter().find(|&(applies, _)| applies).map(|(_, fault)| fault)
}

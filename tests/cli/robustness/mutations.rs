//! Runs nvar on randomly damaged fixtures, under the caps of `Scratch::capped`. It must not crash, hang, leave an
//! unexpected file or print a control character.
//!
//! `NVAR_MUTANTS` sets the number of mutants, and `NVAR_SEED` the seed of the first.

use std::fs;

use nvar_fuzz::{Mutator, TARGETS, Target};

use crate::support::synthetic::{host_object, object_with_data};
use crate::support::{Ran, Scratch};

const INSPECTING: [&str; 5] = ["list in", "symbols in JSON", "size in", "diff in track.o", "graph in JSON"];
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

/// The name of a fuzz target, its share of the mutants, and two sets of commands. Each mutant goes to one command of
/// each set, which finds it in the file `in` or the variable `args`.
type Kind = (&'static str, usize, [&'static [&'static [&'static str]]; 2]);

const KINDS: [Kind; 23] = [
    ("elf", 10, [&[&LINKING], &[&INSPECTING, &REPACKAGING, &PACKAGING]]),
    ("archive", 4, [&[&LINKING], &[&INSPECTING, &REPACKAGING, &PACKAGING, &["ar tv in"]]]),
    ("fatbin", 2, [&[&INSPECTING, &DEVICE_LINKING], &[&REPACKAGING]]),
    ("cubin", 2, [&[&INSPECTING], &[&DEVICE_LINKING]]),
    ("ptx", 1, [&[&INSPECTING], &[&DEVICE_LINKING]]),
    ("bundle", 1, [&[&INSPECTING, &["check in"]], &[&REPACKAGING, &PACKAGING]]),
    ("record", 1, [&[&INSPECTING, &["audit in --gpu sm_80,gfx906 JSON"]], &[&REPACKAGING]]),
    ("data", 1, [&[&INSPECTING, &["audit in --gpu sm_80 JSON"]], &[&REPACKAGING]]),
    ("gcc", 1, [&[&INSPECTING], &[&["why-undefined in", "why-undefined in.o JSON"]]]),
    ("bitcode", 1, [&[&INSPECTING], &[&PACKAGING]]),
    ("windows", 1, [&[&INSPECTING, &["audit in --gpu sm_80 JSON"]], &[&REPACKAGING]]),
    (
        "wheel",
        1,
        [&[&["list in", "size in JSON", "audit in JSON"]], &[&["prune in --arch sm_80 --allow-empty -o out"]]],
    ),
    ("script", 1, [&[&LINKING], &[&["check -- ld.bfd -shared track.o --version-script in"]]]),
    (
        "command",
        1,
        [&[&["check JSON -- $args", "check -- $args"]], &[&["check -- nvcc --options-file in", "list @in"]]],
    ),
    ("log", 1, [&[&["explain in"]], &[&["explain - JSON <in", "explain in --format github"]]]),
    ("manifest", 1, [&[&["pack unpacked -o out"]], &[&["pack unpacked -o out JSON"]]]),
    ("build", 1, [&[&["check --build ."]], &[&["check --build . JSON"]]]),
    ("commands", 1, [&[&["check --commands in"]], &[&["check --commands - JSON <in"]]]),
    ("history", 1, [&[&["check --build history"]], &[&["check --build history JSON"]]]),
    (
        "scram",
        1,
        [&[&["audit scram/renamed scram/dev scram/full"]], &[&["audit JSON scram/renamed scram/dev scram/full"]]],
    ),
    (
        "python",
        1,
        [
            &[&["check env/lib/python3.12/site-packages/fit/_C.so"]],
            &[&["why-undefined env/lib/python3.12/site-packages/fit/_C.so JSON"]],
        ],
    ),
    ("gpus", 1, [&[&["check libStep.so --gpu=\"$args\" JSON"]], &[&["check libStep.so --gpu 80 --driver=\"$args\""]]]),
    ("demangle", 1, [&[&["why-undefined in"]], &[&["check JSON -- ld.bfd -shared --no-undefined in -o lib"]]]),
];

/// Makes the files that the commands name. Each file of a fuzzed format is a link to `in`.
const SETUP: &str = r#"for name in track field refine dlink; do cp $F/cuda12.4/$name.o .; done; : >in
    nvar unpack libStep.so -o unpacked

    mkdir history; cp field.o history; touch history/field.cu
    printf 'rule cc\n  command = nvcc -dc -MD -MF field.d $in -o $out\nbuild field.o: cc field.cu\n' >history/build.ninja
    printf 'rule ld\n  command = nvcc -dlink -arch=sm_80 $in -o $out\nbuild dlink.o: ld field.o\n' >>history/build.ninja

    cp -r $F/patch-release scram; plugins=src/Reco/Vertex/plugins
    mkdir -p scram/dev/$plugins scram/dev/src/Di/gi scram/full/src/Cal/ib

    package=env/lib/python3.12/site-packages/fit
    for name in $package/_C.so $package/libStep.so env/bin/python3.12; do install -D libStep.so $name; done

    for name in in.o in.a in.cubin build.ninja unpacked/manifest.json history/.ninja_log history/.ninja_deps \
        history/field.d scram/dev/$plugins/BuildFile.xml $package/__init__.py env/pyvenv.cfg; do
        ln -sf "$PWD/in" $name
    done"#;

/// Returns the file with a mutant. Two formats occur only inside an object.
fn as_file(kind: &str, mutant: Vec<u8>) -> Vec<u8> {
    match kind {
        "data" => object_with_data(&mutant),
        "demangle" => host_object("f", &[&String::from_utf8_lossy(&mutant).replace('\0', "_")]),
        _ => mutant,
    }
}

#[test]
fn every_fuzz_target_has_mutants() {
    let without = TARGETS.iter().map(|target| target.name).filter(|&name| KINDS.iter().all(|kind| kind.0 != name));
    assert_eq!(Vec::from_iter(without), [""; 0]);
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn no_mutant_causes_a_crash_a_hang_or_an_unexpected_file() {
    let scratch = Scratch::with(&["fixtures/runtime", "fixtures/chain/lib", "fixtures/chain/static"]).capped();
    scratch.ok(SETUP);
    let names = scratch.names();
    let seeds = KINDS.map(|(name, ..)| (Target::named(name).unwrap().seeds)());
    let shares = Vec::from_iter(KINDS.iter().zip(&seeds).flat_map(|kind| std::iter::repeat_n(kind, kind.0.1)));
    let mut problems = Vec::new();
    for number in (setting("NVAR_SEED", 0)..).take(setting("NVAR_MUTANTS", 370)) {
        let (mut mutator, ((kind, _, commands), seeds)) = (Mutator::new(number as u64), shares[number % shares.len()]);
        let seed = mutator.pick(seeds);
        scratch.write("in", as_file(kind, mutator.mutant(seed)));
        for lists in commands {
            let command = mutator.pick(&lists.concat()).replace("JSON", "--format json");
            let setup = if command.contains("$args") { "args=$(cat in);" } else { "" };
            // With the machine's PATH, nvar would spend its time probing the real compilers.
            let ran = scratch.sh(&format!("set -f; {setup} PATH=${{PATH%%:*}} exec nvar {command}"));
            let out = scratch.path("out");
            let has_output = fs::remove_file(&out).or_else(|_| fs::remove_dir_all(&out)).is_ok();
            let problem = problem_in(&ran, &command, has_output, *kind == "wheel")
                .or((scratch.names() != names).then_some("an unexpected file"));
            problems.extend(problem.map(|problem| format!("{kind} {number}, {command}: {problem}\n{}", ran.stderr)));
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

/// A command that reads a tree of files goes on after a damaged one, and so may print both a result and an error.
fn problem_in(ran: &Ran, command: &str, has_output: bool, is_tree: bool) -> Option<&'static str> {
    let is_refused = ran.status == Some(2);
    let is_json = || serde_json::from_str::<serde_json::Value>(&ran.stdout).is_ok();
    // `ar t` prints member names unescaped, because scripts read them.
    let text = if command.starts_with("ar t") { ran.stderr.clone() } else { format!("{}{}", ran.stdout, ran.stderr) };
    let problems = [
        (!matches!(ran.status, Some(0..=2)) || ran.stderr.contains("panicked"), "a crash"),
        (has_output != (ran.status == Some(0) && command.contains(" out")), "an output and a status that disagree"),
        (
            is_refused && !((is_tree || ran.stdout.is_empty()) && ran.stderr.contains("error")),
            "a refusal that is not just an error",
        ),
        (!is_refused && command.contains("json") && !is_json(), "no JSON"),
        (text.contains(|letter: char| letter.is_ascii_control() && !matches!(letter, '\n' | '\x7f')), "a control code"),
    ];
    problems.into_iter().find(|&(applies, _)| applies).map(|(_, problem)| problem)
}

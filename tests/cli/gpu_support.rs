//! Which code runs on which GPU with which driver, and that `list`, `check`, `audit` and `prune` agree on it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Report, Scratch, fixture, gpu_fixtures, items, row, section_offset};

const NVIDIA: [&str; 11] =
    ["sm_70", "sm_72", "sm_75", "sm_80", "sm_87", "sm_89", "sm_90", "sm_100", "sm_103", "sm_110", "sm_120"];
/// With their settings, since code may run with only one.
const AMD: [&str; 5] = ["gfx906:xnack-", "gfx908:xnack-", "gfx90a:xnack-", "gfx90a:xnack+", "gfx1100"];

/// The fixtures, beside the stand-ins for the runtimes that they look for.
fn libraries() -> Scratch {
    let scratch = Scratch::with(&[]);
    scratch.ok("cp -r $F/gpus $F/hip-linked $F/scenarios .");
    scratch
}

/// What `list` says of a file, as the GPUs that it runs on.
fn listed_gpus(scratch: &Scratch, file: &str) -> BTreeSet<String> {
    let runs_on = &scratch.json(&format!("nvar list {file}"))["files"][0]["runs_on"];
    items(&runs_on["compiled"]).chain(items(&runs_on["from_ptx"])).map(|gpu| gpu.as_str().unwrap().to_owned()).collect()
}

/// `list` names an AMD GPU as the code does: with or without a setting, or by its family.
fn is_listed(listed: &BTreeSet<String>, gpu: &str) -> bool {
    let family = ("gfx906:xnack-" == gpu).then_some("gfx9-generic");
    [Some(gpu), gpu.split(':').next(), family].into_iter().flatten().any(|name| listed.contains(name))
}

/// Whether a report has an error or a doubt about the images of this very file.
fn lacks_code(report: &Report, file: &str) -> bool {
    let is_about_file =
        |finding: &Value| finding["cause"].as_str().unwrap().split([' ', ':', ',']).any(|word| word == file);
    let is_lacking = |finding: &Value| {
        row(finding, "code severity") == "no-kernel-image error" || finding["code"] == "undecided-launch"
    };
    report.findings().iter().any(|finding| is_about_file(finding) && is_lacking(finding))
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn list_check_and_audit_give_one_answer_for_every_binary_and_gpu() {
    let scratch = libraries();
    scratch.ok("rm hip-linked/libUnlinked.so");
    let mut answers = BTreeSet::new();
    for directory in scratch.ok("ls -d gpus hip-linked scenarios/*/").stdout.lines() {
        let directory = directory.trim_end_matches('/');
        let gpus = if directory == "hip-linked" { &AMD[..] } else { &NVIDIA };
        let files = scratch.ok(&format!("find {directory} -name prog -o -name 'lib*.so' ! -name 'libamd*'")).stdout;
        let audits =
            Vec::from_iter(gpus.iter().map(|gpu| scratch.report(&format!("nvar audit {directory} --gpu {gpu}"))));
        for file in files.lines() {
            let alone = scratch.report(&format!("nvar check {file}"));
            let list = scratch.json(&format!("nvar list {file}"));
            let modules =
                Vec::from_iter(items(&list["files"][0]["modules"]).filter(|module| module["code"] == "relocatable"));
            // Where a load or a registration fails, `check` gives that as the cause, and no image is chosen.
            if alone.all("/code").iter().any(|&code| code != "no-kernel-image")
                || list["files"][0]["modules"] == Value::Array(vec![])
            {
                continue;
            }
            let listed = listed_gpus(&scratch, file);
            let is_self_contained = modules.is_empty()
                || alone.0["checked"]["files"] == scratch.report("nvar check gpus/libOrin.so").0["checked"]["files"];
            for (gpu, audit) in gpus.iter().zip(&audits) {
                let fails = lacks_code(&scratch.report(&format!("nvar check {file} --gpu {gpu}")), file);
                assert_eq!(lacks_code(audit, file), fails, "audit and check: {file} on {gpu}");
                // `list` reads no other binary, whose modules the driver could link for more GPUs.
                assert!(
                    is_listed(&listed, gpu) != fails || !fails && !is_self_contained,
                    "list and check: {file} on {gpu}"
                );
                answers.insert((directory == "hip-linked", modules.is_empty(), fails));
            }
        }
    }
    assert_eq!(answers.len(), 6, "{answers:?}");
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn pruning_for_a_gpu_never_changes_the_answer_for_it() {
    let scratch = libraries();
    let own = scratch.ok("ls gpus/* hip-linked/lib[HN]* scenarios/arch-*/prog").stdout;
    let mut pruned = 0;
    for file in gpu_fixtures().iter().map(String::as_str).chain(own.lines()) {
        let before = listed_gpus(&scratch, file);
        let is_binary = !file.starts_with('$') && !file.ends_with(".o");
        let output = if is_binary { format!("{file}.pruned") } else { "pruned".to_owned() };
        for gpu in if file.contains("hip") { &AMD[..] } else { &NVIDIA } {
            let ran = scratch.sh(&format!("nvar prune {file} --arch {gpu} --allow-empty -o {output}"));
            if ran.stderr.contains("it is one image") {
                assert!(!is_listed(&before, gpu), "{file} on {gpu}");
                continue;
            }
            ran.exits(0);
            assert_eq!(
                is_listed(&listed_gpus(&scratch, &output), gpu),
                is_listed(&before, gpu),
                "list: {file} on {gpu}"
            );
            if is_binary {
                let verdict =
                    |file: &str| scratch.report(&format!("nvar check {file} --gpu {gpu}")).verdict().to_owned();
                assert_eq!(verdict(&output), verdict(file), "check: {file} on {gpu}");
            }
            pruned += 1;
        }
    }
    assert!(pruned > 500, "{pruned}");
}

fn check(arguments: &str) -> Report {
    Scratch::with(&[]).report(&format!("cd $F/gpus; nvar check {arguments}"))
}

/// The targets that `prune` keeps.
fn kept(file: &str, gpus: &str) -> String {
    let scratch = Scratch::with(&[]);
    scratch.ok(&format!("nvar prune $F/{file} --arch {gpus} -o out"));
    scratch.listed("out", "target")
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn a_tegra_cubin_serves_only_its_own_gpu() {
    for (gpu, expected) in
        [("sm_89", "sm_86"), ("sm_75", "sm_70"), ("sm_103", "sm_100"), ("sm_87", "sm_87"), ("sm_110", "sm_101")]
    {
        assert_eq!(kept("gpus/libTegra.so", gpu), expected, "{gpu}");
    }
    assert_eq!(
        ["sm_87", "sm_89"].map(|gpu| check(&format!("libOrin.so --gpu {gpu}")).verdict() == "pass"),
        [true, false]
    );
    // An Orin takes the PTX, and with the newest drivers the cubin.
    assert_eq!(kept("gpus/libAmpere.so", "sm_87"), "compute_80, sm_80");
    assert_eq!(check("libNeeded.so --gpu sm_87 --driver 12.6").verdict(), "fail");
    assert_eq!(check("libNeeded.so --gpu sm_87 --driver 13.2").verdict(), "pass");
}

#[test]
fn an_object_keeps_what_any_toolkit_would_take() {
    // nvlink 12.9 takes sm_86 for sm_89, and nvlink 13 takes sm_87.
    assert_eq!(kept("gpus/tegra_rdc.o", "sm_89"), "sm_86, sm_87");
    assert_eq!(kept("gpus/tegra_rdc.o", "sm_86"), "sm_86");
}

#[test]
fn cuda_13_takes_sm_101_for_sm_110() {
    for (version, target, verdict) in
        [("13.2", "sm_110", "pass"), ("13.2", "sm_103", "fail"), ("12.9", "sm_101", "pass")]
    {
        let command = format!("nvcc -dlink -arch={target} thor.o -Xnvlink -Werror -o link.o");
        assert_eq!(
            Scratch::with(&[]).check("gpus", &format!("--cuda-version {version}"), &command).verdict(),
            verdict,
            "{target}"
        );
    }
}

#[test]
fn tile_ir_is_compiled_for_later_gpus_and_a_tile_cubin_runs_on_its_own_alone() {
    let scratch = Scratch::with(&["fixtures/gpus"]);
    assert_eq!(
        scratch.listed("tile.o", "kind target"),
        "cubin sm_100, ptx compute_100 | cubin sm_100a, tile-ir sm_100"
    );
    let with_ir = listed_gpus(&scratch, "tile.o");
    assert!(with_ir.contains("sm_120") && !with_ir.contains("sm_75"), "{with_ir:?}");
    assert_eq!(Vec::from_iter(listed_gpus(&scratch, "tile_cubin.o")), ["sm_100"]);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn a_library_that_picks_its_kernels_needs_real_code_for_the_gpu() {
    assert!(check("libPicking.so --gpu sm_80,sm_90").findings().is_empty());
    // The PTX of one module is all that these two GPUs have.
    for gpu in ["sm_75", "sm_100"] {
        assert_eq!(check(&format!("libPicking.so --gpu {gpu}")).kernels("error").len(), 8, "{gpu}");
    }
    let scratch = libraries();
    scratch.ok("mkdir vendor; cp gpus/libSpecial.so vendor/libcublas.so.13");
    assert_eq!(scratch.report("nvar audit vendor --gpu sm_70").kernels("error"), ["_Z6narrowPi", "_Z7generalPi"]);
    scratch.ok("nvar prune gpus/libSpecial.so --arch sm_110 --allow-empty -o vendor/libcublas.so.13");
    assert_eq!(scratch.report("nvar audit vendor --gpu sm_110").verdict(), "fail");
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn a_kernel_without_code_is_named() {
    for options in ["", "--gpu sm_80"] {
        assert_eq!(check(&format!("libHostPass.so {options}")).kernels("error"), ["_Z4fillIdEvPT_"]);
    }
    assert!(check("libGuarded.so --gpu sm_90").findings().is_empty());
    assert_eq!(check("libGuarded.so --gpu sm_80").kernels("warning"), ["_Z7guardedPi"]);

    // Once the name is another in the host code, no image holds that kernel.
    let (scratch, mut library) = (libraries(), fixture("gpus/libAmpere.so"));
    let start = section_offset(&library, ".rodata");
    let name = start + library[start..].windows(8).position(|word| word == b"_Z6amper").unwrap();
    library[name + 3] = b'o';
    scratch.write("gpus/libAmpere.so", library);
    assert_eq!(scratch.report("nvar check gpus/libAmpere.so").kernels("error"), ["_Z6omperePi"]);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn a_damaged_cubin_for_the_gpu_gives_unknown() {
    let (scratch, mut library) = (libraries(), fixture("gpus/libSpecial.so"));
    let start = section_offset(&library, ".nv_fatbin");
    let end = start + 16 + usize::from(u16::from_le_bytes([library[start + 8], library[start + 9]]));
    library[end - 300..end].fill(0);
    scratch.ok("mkdir release");
    scratch.write("release/libSpecial.so", library);
    for command in ["check release/libSpecial.so", "audit release"] {
        assert_eq!(scratch.report(&format!("nvar {command} --gpu sm_90")).verdict(), "unknown", "{command}");
        assert_eq!(scratch.report(&format!("nvar {command} --gpu sm_80")).verdict(), "pass", "{command}");
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn zstd_needs_the_driver_of_cuda_12_4() {
    for options in ["--gpu sm_90 --driver 12.2", "--driver 12.2"] {
        assert_eq!(check(&format!("libZstd.so {options}")).all("/code"), ["driver-too-old"], "{options}");
    }
    assert_eq!(check("libZstd.so --gpu sm_90 --driver 12.4").verdict(), "pass");
    let scratch = libraries();
    scratch.ok("cd scenarios/app-covers-linked-lib; nvar repack prog --compress zstd -o prog");
    let report = scratch.report("nvar check scenarios/app-covers-linked-lib/prog --gpu sm_90 --driver 12.2");
    assert_eq!(report.all("/code"), ["driver-too-old"]);
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn a_compressed_bundle_needs_a_hip_runtime_that_reads_it() {
    let scratch = Scratch::with(&["fixtures/hip-linked"]);
    scratch.ok("nvar repack libGeneric.so --compress zstd -o libGeneric.so; mv libamdhip64.so runtime");
    for (release, verdict) in [("5.2.21153", "fail"), ("6.1.60100", "fail"), ("6", "unknown"), ("6.2.60204", "pass")] {
        scratch.ok(&format!("cp runtime libamdhip64.so.{release}; ln -sf libamdhip64.so.{release} libamdhip64.so"));
        assert_eq!(scratch.report("nvar check libGeneric.so --gpu gfx906").verdict(), verdict, "{release}");
    }
}

/// A bundle that has the same code object under each of these ids.
fn bundle(ids: &[String]) -> Vec<u8> {
    let mut code = fixture("hip-linked/bare.hsaco");
    code.resize(code.len().next_multiple_of(4096), 0);
    let mut bytes = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &(ids.len() as u64).to_le_bytes()].concat();
    for (number, id) in ids.iter().enumerate() {
        bytes.extend(
            [4096 + number * code.len(), code.len(), id.len()]
                .into_iter()
                .flat_map(|field| (field as u64).to_le_bytes()),
        );
        bytes.extend(id.bytes());
    }
    bytes.resize(4096, 0);
    [bytes, code.repeat(ids.len())].concat()
}

#[test]
fn the_targets_of_llvm_23_are_known_and_unknown_ones_stay() {
    let scratch = Scratch::with(&[]);
    for (triple, target, gpu, verdict) in [
        ("amdgcn", "gfx11-generic", "gfx1154", "pass"),
        ("amdgcn", "gfx11-7-generic", "gfx1170", "pass"),
        ("amdgcn", "gfx12-5-generic", "gfx1250", "pass"),
        ("amdgcn", "gfx13-generic", "gfx1310", "pass"),
        ("amdgpu9.0a", "gfx90a", "gfx90a", "pass"),
        ("amdgcn", "gfx14-generic", "gfx1310", "unknown"),
        ("amdgcn", "gfx1400", "gfx1310", "fail"),
    ] {
        scratch.write(
            "in.fb",
            bundle(&["gfx942", "gfx906", target].map(|target| format!("hipv4-{triple}-amd-amdhsa--{target}"))),
        );
        assert_eq!(scratch.report(&format!("nvar check in.fb --gpu {gpu}")).verdict(), verdict, "{target}");
        scratch.ok(&format!("nvar prune in.fb --arch gfx942,{gpu} -o out.fb"));
        assert_eq!(scratch.listed("out.fb", "target"), format!("gfx942, {target}"));
    }
}

#[test]
fn prune_refuses_a_gpu_that_does_not_exist_and_tells_of_a_fall_back_to_ptx() {
    let scratch = Scratch::with(&["fixtures/gpus"]);
    for gpu in ["sm_860", "sm_98", "sm_130", "compute_91", "gfx999"] {
        scratch
            .sh(&format!("nvar prune libAmpere.so --arch {gpu} -o libAmpere.so"))
            .exits(2)
            .says(&["nvar knows no GPU"]);
    }
    assert_eq!(scratch.read("libAmpere.so"), fixture("gpus/libAmpere.so"));
    scratch.sh("nvar check libAmpere.so --gpu sm_860").exits(2).says(&["no such GPU"]);
    scratch.ok("nvar prune libAmpere.so --arch sm_90 -o out").says(&["sm_90 falls back from a cubin to PTX"]);
    assert!(!scratch.ok("nvar prune libAmpere.so --arch sm_86 -o out").stderr.contains("warning"));
}

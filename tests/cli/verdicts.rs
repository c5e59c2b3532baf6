//! A report passes only on what was checked, and says what that was.

use serde_json::json;

use crate::support::{NVAR, Scratch, fixture, items, row};

/// A zip file's directory entry, which is all that `audit` reads of one.
fn zip_of(name: &str) -> Vec<u8> {
    let length = u16::try_from(name.len()).unwrap().to_le_bytes();
    [&b"PK\x03\x04PK\x01\x02"[..], &[0; 24], &length, &[0; 16], name.as_bytes()].concat()
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn an_audit_is_unknown_beside_a_file_that_it_cannot_judge() {
    let mut without_sections = fixture("gpus/libAmpere.so");
    [40..48, 60..64].into_iter().for_each(|field| without_sections[field].fill(0));
    let windows = [&b"MZ"[..], &fixture("gpus/libAmpere.so")].concat();
    for (name, contents, verdict) in [
        ("libA.so", Vec::new(), "unknown"),
        ("libA.so.1", b"version https://git-lfs.github.com/spec/v1\noid sha256:aa\nsize 1\n".to_vec(), "unknown"),
        ("libA.so", without_sections, "unknown"),
        ("a.dll", windows, "unknown"),
        ("a.whl", zip_of("a/libA.so"), "unknown"),
        ("pure.whl", zip_of("a/__init__.py"), "pass"),
        ("launcher.exe", b"MZ and no GPU code".to_vec(), "pass"),
        ("libc.so", b"/* GNU ld script */\nGROUP ( libc.so.6 )\n".to_vec(), "pass"),
        ("libA.so.1-gdb.txt.in", b"some text\n".to_vec(), "pass"),
    ] {
        let scratch = Scratch::with(&[]);
        scratch.ok("cp $F/gpus/libAmpere.so .");
        scratch.write(name, contents);
        assert_eq!(scratch.report("nvar audit . --gpu sm_80").verdict(), verdict, "{name}");
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn an_audit_finds_binaries_under_any_name_and_lists_what_it_leaves_out() {
    for path in ["libexec/reco.exe", ".venv/lib/libA.so", "pkg/.libs/libA-1a2b.so.1"] {
        let scratch = Scratch::with(&[]);
        scratch.ok(&format!(
            "install -D $F/scenarios/arch-no-image/prog {path}; mkdir .git; cp $F/chain/static/libStep_nv.a libB.a"
        ));
        let report = scratch.report("nvar audit . --gpu sm_90");
        assert!(
            report.all("/code").contains(&"no-kernel-image") || report.verdict() == "unknown",
            "{path}: {report:?}"
        );
        assert_eq!(report.0["checked"], json!({"programs": 1, "gpus": 1}), "{path}");
        let harmless = items(&report.0["skipped"]).filter(|skipped| skipped["could_change_verdict"] == false);
        let expected = [r#"directory-without-products ["./.git"]"#, r#"not-loaded ["./libB.a"]"#];
        assert_eq!(Vec::from_iter(harmless.map(|skipped| row(skipped, "reason files"))), expected);
    }
}

#[test]
fn an_unreadable_program_is_not_passed_over() {
    let scratch = Scratch::with(&[]);
    scratch.ok(&format!("cp $F/gpus/libAmpere.so {NVAR} .; cp libAmpere.so reco; chmod 0 reco; chmod 755 . .."));
    let user = "$([ $(id -u) != 0 ] || echo setpriv --reuid 65534 --regid 65534 --clear-groups)";
    let report = scratch.report(&format!("mkdir r; mv reco libAmpere.so r; {user} ./nvar audit r"));
    assert_eq!((report.verdict(), report.all("/code")), ("unknown", vec!["unreadable-file"]));
}

#[test]
fn with_nothing_to_check_the_verdict_is_unknown_and_does_not_read_like_a_pass() {
    let scratch = Scratch::with(&[]);
    scratch.ok(
        "mkdir empty; printf 'rule cc\\n  command = gcc -c $in -o $out\\nbuild a.o: cc a.c\\n' >build.ninja; : >log",
    );
    for command in ["audit empty", "check --build .", "explain log"] {
        let report = scratch.report(&format!("nvar {command}"));
        assert_eq!((report.verdict(), report.all("/code")), ("unknown", vec!["nothing-checked"]), "{command}");
        let text = scratch.sh(&format!("nvar {command} --strict")).exits(1).stdout;
        assert_eq!(text.lines().last(), Some("the verdict is unknown: nothing could be checked"));
    }
}

#[test]
fn what_was_not_checked_stays_so_when_its_warning_is_allowed() {
    let scratch = Scratch::with(&[]);
    let command = "nvar check --allow unmodelled-command --strict FORMAT -- mpicxx a.o";
    let report = scratch.report(command);
    assert_eq!((report.verdict(), report.findings().len()), ("unknown", 0));
    assert_eq!(row(&report.0["skipped"][0], "reason could_change_verdict"), "unmodelled-command true");
}

#[test]
fn a_step_that_may_be_a_link_is_never_dropped() {
    let scratch = Scratch::with(&["fixtures/runtime"]);
    scratch.ok("nvar ar x $F/shared-unlinked/libGrid_static.a");
    let sound = "rule sound\n  command = ld.bfd -r $in -o $out\nbuild all.o: sound grid.o\n";
    for (rule, command, verdict) in [
        ("cpp_LINKER", "mpicxx -o $out $in", "unknown"),
        ("step", "mpicxx -o $out $in", "unknown"),
        ("step", "./link.sh $out $in", "unknown"),
        ("step", "ld.bfd -r $in $$LIBS -o $out", "unknown"),
        ("step", "cd $$TOP && ld.bfd -r $in -o $out", "unknown"),
        ("step", "ld.bfd -r $in -o draft && mv draft $out", "unknown"),
        ("step", "gcc main.c $in -o $out", "unknown"),
        ("step", "ld.bfd -r $in -o $out && ld.bfd $in -o other", "unknown"),
        ("step", "true$^ld.bfd -r $in -lnone -o $out", "fail"),
        ("step", "cp $in $out", "pass"),
    ] {
        scratch.write("build.ninja", format!("{sound}rule {rule}\n  command = {command}\nbuild app: {rule} grid.o\n"));
        assert_eq!(scratch.report(&format!("PATH= '{NVAR}' check --build .")).verdict(), verdict, "{command}");
    }
    scratch.write("build.ninja", format!("{sound}build gen: phony grid.o\nbuild app.o: sound grid.o | gen\n"));
    assert_eq!(scratch.report(&format!("PATH= '{NVAR}' check --build .")).verdict(), "pass");
    scratch.write("CMakeCache.txt", "CMAKE_GENERATOR:INTERNAL=Ninja Multi-Config\n");
    assert_eq!(scratch.report(&format!("PATH= '{NVAR}' check --build .")).verdict(), "unknown");
}

#[test]
fn a_log_of_a_failed_link_never_passes() {
    let scratch = Scratch::with(&[]);
    let prefix = "2026-01-02 03:04:05 | INFO | 1234 | ";
    for (log, verdict) in [
        (format!("{prefix}a.cpp:(.text+0x1d): undefined reference to `f()'\n"), "fail"),
        ("step 12 | ld: a.o: some news\nstep 12 | collect2: error: ld returned 1 exit status\n".to_owned(), "fail"),
        (
            "a.cpp : référence indéfinie vers « f »\ncollect2: erreur: ld a retourné le statut de sortie 1\n"
                .to_owned(),
            "fail",
        ),
        ("collect2: Fehler: ld gab 1 als Ende-Status zurück\n".to_owned(), "fail"),
        ("make: *** [Makefile:2 : libA.so] Erreur 1\n".to_owned(), "unknown"),
        ("FAILED: bin/reco\nninja: build stopped: subcommand failed.\n".to_owned(), "unknown"),
        ("\u{1}\u{2}compressed\n".to_owned(), "unknown"),
        (
            "a.c:1:2: error: no\n   12 | // undefined reference to `f'\nmake: *** [Makefile:2: reco] Error 1\n"
                .to_owned(),
            "pass",
        ),
    ] {
        scratch.write("log", &log);
        assert_eq!(scratch.report("nvar explain log").verdict(), verdict, "{log}");
    }
    scratch.write("log", "BZh91AY&SY");
    scratch.sh("nvar explain log").exits(2).says(&["not text"]);
}

#[test]
fn explain_runs_no_program_that_a_log_or_a_tree_beside_it_chooses() {
    let scratch = Scratch::with(&[]);
    scratch.ok(&format!(
        "mkdir -p tree/tools path; cp $F/host/linkage.o tree/m.o; : >tree/CMakeCache.txt
        printf '#!/bin/sh\\necho \"$@\" >>{0}\\n' | tee tree/tools/gcc >path/gcc; chmod +x tree/tools/gcc path/gcc",
        scratch.path("ran").display()
    ));
    let error = "ld: m.o: in function `main':\nm.c:(.text+0x5): undefined reference to `missing'\n";
    for (command, is_asked) in
        [("./tools/gcc", false), ("gcc -Btools", false), ("gcc --prefix=tools", false), ("gcc -pthread", true)]
    {
        scratch
            .write("tree/build.ninja", format!("rule link\n  command = {command} $in -o $out\nbuild app: link m.o\n"));
        scratch.write("tree/build.log", format!("{command} m.o -o app\n{error}"));
        scratch.sh("PATH=$PWD/path:$PATH nvar explain tree/build.log").exits(1);
        assert_eq!(scratch.path("ran").exists(), is_asked, "{command}");
    }
}

#[test]
fn every_sarif_result_has_a_file_that_exists() {
    let scratch = Scratch::with(&[]);
    scratch.ok("cp $F/host/linkage.o m.o");
    for command in
        ["ld.bfd m.o -lnothere", "ld.bfd gone.o m.o", "ld.bfd m.o -T x", "ld.bfd m.o --require-defined=x", "mpicc m.o"]
    {
        let text = scratch.sh(&format!("PATH= '{NVAR}' check --format sarif -- {command}")).stdout;
        let sarif: serde_json::Value = serde_json::from_str(&text).unwrap();
        let uris = items(&sarif["runs"][0]["results"])
            .map(|result| row(&result["locations"][0]["physicalLocation"]["artifactLocation"], "uri"));
        let uris = Vec::from_iter(uris);
        assert!(!uris.is_empty() && uris.iter().all(|uri| uri == "m.o"), "{command}: {uris:?}");
    }
}

#[test]
fn an_annotation_keeps_its_fix_within_githubs_limit() {
    let scratch = Scratch::with(&[]);
    let line =
        |number| format!("ld: a.o:a.c:(.text+0x1): undefined reference to `{}_é%{number}'\n", "long_name".repeat(20));
    scratch.write("log", String::from_iter((0..60).map(line)));
    let annotation = scratch.sh("nvar explain log --format github").exits(1).stdout;
    let message = annotation.trim_end().splitn(3, "::").nth(2).unwrap();
    assert!(
        (4000..=4096).contains(&message.len()) && message.ends_with("after its users"),
        "{}: {message}",
        message.len()
    );
}

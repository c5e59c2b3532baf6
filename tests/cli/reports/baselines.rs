//! Tests that a baseline accepts the findings that it lists, and no others.

use crate::support::{NVAR, Scratch};

/// Returns whether a baseline of the first command accepts all findings of the second. The baseline option replaces the
/// word `OPTION`.
fn accepts(scratch: &Scratch, first: &str, second: &str) -> bool {
    scratch.ok(&format!("PATH= '{NVAR}' {}", first.replace("OPTION", "--write-baseline known.json")));
    is_accepted(scratch, second)
}

fn is_accepted(scratch: &Scratch, command: &str) -> bool {
    let command = command.replace("OPTION", "--baseline known.json FORMAT");
    scratch.report(&format!("PATH= '{NVAR}' {command}")).findings().is_empty()
}

#[test]
fn errors_beyond_those_that_are_kept_count_too() {
    let scratch = Scratch::with(&[]);
    let log = |numbers: std::ops::Range<u32>| {
        String::from_iter(numbers.map(|n| format!("ld: o{n}.o:x.cc:(.text+0x1): undefined reference to 'g{n}()'\n")))
    };
    for (name, numbers) in [("short", 0..1000), ("long", 0..2000), ("longer", 0..2001)] {
        scratch.write(name, log(numbers));
    }
    assert!(!accepts(&scratch, "explain short OPTION", "explain long OPTION"));
    assert!(accepts(&scratch, "explain long OPTION", "explain long OPTION"));
    assert!(!is_accepted(&scratch, "explain longer OPTION"));
}

#[test]
fn an_unrecognised_message_is_matched_by_its_text_without_timestamp_or_directory() {
    let scratch = Scratch::with(&[]);
    scratch.write("first", "10:00 nvlink fatal   : Input file /a/x.o too large\n");
    scratch.write("again", "11:30 nvlink fatal   : Input file /b/x.o too large\n");
    scratch.write("other", "nvlink fatal   : Internal error\n");
    assert!(accepts(&scratch, "explain first OPTION", "explain again OPTION"));
    assert!(!is_accepted(&scratch, "explain other OPTION"));
}

/// Returns the check of a device link of `count` objects, none of which has code for the link's target.
fn link_of(scratch: &Scratch, count: usize) -> String {
    let names = Vec::from_iter((1..=count).map(|number| format!("p{number}.o")));
    scratch.ok(&format!("for name in {}; do cp $F/cuda12.4/field_sm80.o $name; done", names.join(" ")));
    format!(
        "check OPTION --allow duplicate-module --cuda-version 12.4 -- nvcc -dlink -arch=sm_75 {} -o link.o",
        names.join(" ")
    )
}

#[test]
fn a_list_of_files_is_accepted_when_it_shrinks_and_not_when_it_grows() {
    let scratch = Scratch::with(&[]);
    assert!(accepts(&scratch, &link_of(&scratch, 7), &link_of(&scratch, 2)));
    assert!(!is_accepted(&scratch, &link_of(&scratch, 8)));
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn version_1_entries_are_still_matched() {
    let scratch = Scratch::with(&[]);
    scratch.write("log", "nvlink fatal   : Input file x.o too large\n");
    scratch.write("other", "nvlink fatal   : Input file y.o too large\n");
    let launch = |gpu| format!("check $F/gpus/libNeeded.so --gpu {gpu} OPTION");
    let audit = |gpu| {
        format!("audit $F/patch-release/dev $F/patch-release/full --gpu {gpu} --allow missing-host-library OPTION")
    };
    // These entries are in version 1 of the baseline format.
    for (entries, listed, other) in [
        (
            r#"{"code":"logged-error","subject":"x.o","severity":"error"}"#,
            "explain log OPTION".to_owned(),
            "explain other OPTION".to_owned(),
        ),
        (
            r#"{"code":"unmodelled-command","subject":"-T","severity":"warning"}"#,
            "check OPTION -- ld.bfd a.o -T x".to_owned(),
            "check OPTION -- ld.bfd a.o --copy-dt-needed-entries".to_owned(),
        ),
        (
            r#"{"code":"missing-target","gpu":"sm_75","severity":"warning"},
               {"code":"missing-target","subject":"p1.o p2.o p3.o p4.o p5.o sm_75","severity":"warning"}"#,
            link_of(&scratch, 7),
            link_of(&scratch, 6),
        ),
        (
            r#"{"code":"no-kernel-image","file":"libNeeded.so","severity":"error"},
               {"code":"no-kernel-image","subject":"libNeeded.so sm_80 sm_90","severity":"error"}"#,
            launch("sm_90"),
            launch("sm_100"),
        ),
    ] {
        scratch.write("known.json", format!(r#"{{"nvar_baseline": 1, "findings": [{entries}]}}"#));
        assert!(is_accepted(&scratch, &listed), "{listed}");
        assert!(!is_accepted(&scratch, &other), "{other}");
    }
    let entry = |name| {
        format!(r#"{{"code":"no-kernel-image","subject":"{name}","file":"{name}","gpu":"sm_90","severity":"error"}}"#)
    };
    let entries =
        ["libCalib.so", "libDigi.so", "pluginCluster.so", "pluginClusterNoFull.so", "pluginClusterRenamed.so"]
            .map(entry);
    scratch.write("known.json", format!(r#"{{"nvar_baseline": 1, "findings": [{}]}}"#, entries.join(",")));
    assert!(is_accepted(&scratch, &audit("sm_90")) && !is_accepted(&scratch, &audit("sm_100")));
}

#[test]
fn a_baseline_accepts_old_findings_wherever_they_move_and_no_new_ones() {
    let scratch = Scratch::with(&["fixtures/chain"]);
    let audit = "LD_LIBRARY_PATH=$F/runtime nvar audit";
    scratch.ok(&format!("mkdir old; mv lib static old; {audit} old --gpu sm_70 --write-baseline known.json"));
    scratch.ok(&format!("mv old moved; {audit} $PWD/moved --gpu sm_70 --baseline known.json --strict"));
    let report = scratch.report(&format!("{audit} moved --gpu sm_70,sm_60 --baseline known.json"));
    assert_eq!(report.all("/code"), ["no-kernel-image"]);
    let report = scratch
        .report(&format!("cp moved/lib/pluginNoDlink.so moved/lib/pluginNew.so; {audit} moved --baseline known.json"));
    assert_eq!(report.all("/referenced_by/0/file"), ["moved/lib/pluginNew.so"]);
}

#[test]
fn a_baseline_of_version_1_holds_across_compilations() {
    let scratch = Scratch::with(&[]);
    let entry = r#"{"code": "missing-device-link", "subject": "fill.cu", "file": "libA.so", "severity": "error"}"#;
    scratch.write("known.json", format!("\u{feff}{{\"nvar_baseline\": 1,\r\n\"findings\": [{entry}]}}"));
    let line =
        |id| format!("app: symbol lookup error: /new/libA.so.2: undefined symbol: __cudaRegisterLinkedBinary_{id}\n");
    scratch.write("log", line("12345678_7_fill_cu_abc_99") + &line("12345678_7_grid_cu_abc"));
    assert_eq!(scratch.report("nvar explain log --baseline known.json").all("/source_file"), ["grid.cu"]);

    scratch
        .sh("sed -i s/1,/3,/ known.json; nvar explain log --baseline known.json")
        .exits(2)
        .says_on_stderr(&["known.json: a baseline of version 3"]);
    scratch.sh("nvar explain log --baseline log").exits(2).says_on_stderr(&["log: not a baseline"]);
    scratch.sh("nvar explain log --baseline absent").exits(2).says_on_stderr(&["absent: No such file"]);
}

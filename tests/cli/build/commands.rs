//! Tests of `check --commands`, with no toolchain installed.

use proptest::prelude::*;

use super::objects;
use crate::support::{NVAR, Report, Scratch, for_any};

const DLINK: &str = "nvcc -dlink -arch=sm_80";

fn check(scratch: &Scratch, list: &str) -> Report {
    scratch.write("list", list);
    scratch.report(&format!("PATH= '{NVAR}' check --commands list"))
}

#[test]
fn each_way_to_make_an_archive_is_simulated_and_nothing_is_written() {
    let scratch = objects();
    scratch.write("list", "");
    let before = scratch.names();
    for making in [
        "ar crs libx.a grid.o",
        "x86_64-linux-gnu-ar qc libx.a grid.o; ranlib libx.a",
        "nvcc -lib grid.o -o libx.a",
        "nvar extract --archive libx.a grid.o",
        "objcopy -j '.nv*' -j '__nv*' grid.o nv.o && ar crs libx.a nv.o",
        "ld.bfd -r grid.o -o all.o\nar crs libx.a all.o",
        "ar crs a.a grid.o\ncp a.a b.a\nmv b.a c.a\nln -s c.a libx.a",
        "mkdir -p sub; cp grid.o sub\n(cd sub && ar crs ../libx.a *.o)",
        "echo grid.o >names\nar crs libx.a $(cat names)",
        "echo grid.o >names\nsh -c 'ar crs libx.a @names'",
        "cmake -E rm -f libx.a && cmake -E copy grid.o g.o && ar qc libx.a \\\n g.o",
    ] {
        let link = format!("\n{DLINK} fill.o -L. -lx -o dlink.o\n");
        let report = check(&scratch, &format!("{making}{link}"));
        assert_eq!(report.verdict(), "pass", "{making}\n{report:?}");
        let removed = check(&scratch, &format!("{making}\nrm libx.a{link}"));
        assert_eq!(removed.all("/code"), ["undefined-device-symbol"], "{making}");
    }
    assert_eq!(scratch.names(), before);
}

#[test]
fn the_order_of_the_list_counts() {
    let (archive, link) = ("ar crs libx.a grid.o\n", &format!("{DLINK} fill.o -L. -lx -o dlink.o\n"));
    let report = check(&objects(), &format!("echo start\n{link}{archive}"));
    assert_eq!((report.verdict(), &report.findings()[0]["origin"]["line"]), ("fail", &2.into()));
}

#[test]
fn a_copy_without_the_device_sections_loses_its_device_code() {
    let list = format!("objcopy -j .text grid.o host.o\n{DLINK} fill.o host.o -o dlink.o\n");
    assert_ne!(check(&objects(), &list).verdict(), "pass");
}

#[test]
fn the_old_output_of_an_unknown_command_is_not_trusted() {
    let scratch = objects();
    scratch.ok("nvar ar crs libx.a grid.o");
    let link = format!("{DLINK} fill.o libx.a -o dlink.o\n");
    assert_eq!(check(&scratch, &link).verdict(), "pass");
    for before in ["./pack -o libx.a", "cat part1 part2 >libx.a", "ar d libx.a grid.o"] {
        assert_eq!(check(&scratch, &format!("{before}\n{link}")).verdict(), "unknown", "{before}");
    }
    assert_eq!(check(&scratch, &format!("{DLINK} fill.o `./libs` -o dlink.o\n")).all("/code"), ["unmodelled-command"]);
}

#[test]
fn an_object_that_is_older_than_its_source_or_a_header_is_not_trusted() {
    let scratch = objects();
    let list = format!("nvcc -dc -MD -MF grid.d grid.cu -o grid.o\n{DLINK} fill.o grid.o -o dlink.o\n");
    scratch.ok("echo 'grid.o: grid.cu grid.h' >grid.d; touch -d 2001-01-01 grid.cu grid.h; touch -d 2002-01-01 grid.o");
    assert_eq!(check(&scratch, &list).verdict(), "pass");
    for changed in ["grid.h", "grid.cu"] {
        scratch.ok(&format!("touch {changed}"));
        let report = check(&scratch, &list);
        assert_eq!(report.all("/notes/0"), [format!("grid.o is older than {changed}")]);
        assert_eq!(report.verdict(), "unknown");
    }
}

#[test]
fn a_command_that_only_compiles_to_a_fatbin_is_no_link() {
    let list = format!("nvcc -fatbin kernel.cu -o kernel.fatbin\n{DLINK} grid.o -o dlink.o\n");
    assert_eq!(check(&objects(), &list).verdict(), "pass");
}

#[test]
fn a_log_gives_the_same_report_whatever_surrounds_its_commands() {
    let scratch = objects();
    scratch.ok("mkdir 'sub dir'; mv grid.o 'sub dir'");
    let lines = [
        "make[1]: Entering directory 'sub dir'",
        "ar crs libx.a grid.o",
        "make[1]: Leaving directory 'sub dir'",
        &format!("{DLINK} fill.o -L'sub dir' -lx -o dlink.o"),
    ];
    let entered = scratch.path("sub dir").display().to_string();
    let lines = lines.map(|line| line.replace("directory 'sub dir'", &format!("directory '{entered}'")));
    let plain = check(&scratch, &lines.join("\n"));
    assert_eq!(plain.verdict(), "pass");
    let prefixes = ["", "2026-01-02T03:04:05.678Z ", "[12:00:01] ", "[3/40] ", "+ ", "\x1b[32m", "[ 1%] Built\r"];
    let messages = ["", "Linking CXX static library libx.a", "a.cu:3:1: warning: it's unused", "nvlink info : 0 bytes"];
    let noise = (prop::sample::select(prefixes.to_vec()), prop::sample::select(messages.to_vec()), any::<bool>());
    for_any(24, prop::collection::vec(noise, lines.len()), |noise| {
        let noisy = |(line, (prefix, message, is_crlf)): (&String, (&str, &str, bool))| {
            format!("{message}\n{prefix}{line}{}", if is_crlf { "\r\n" } else { "\n" })
        };
        assert_eq!(check(&scratch, &String::from_iter(lines.iter().zip(noise).map(noisy))).0, plain.0);
    });
}

#[test]
fn bazels_actions_are_checked_in_dependency_order() {
    let scratch = objects();
    scratch.ok("mkdir -p bazel-out/bin; mv fill.o grid.o bazel-out/bin");
    let query = std::fs::read_to_string(format!("{}/fuzz/seeds/commands/aquery.txt", crate::support::ROOT)).unwrap();
    let report = check(&scratch, &query);
    assert_eq!((report.verdict(), &report.0["counts"]["archives"]), ("pass", &1.into()), "{report:?}");
    let without = check(&scratch, &query.replace("    bazel-out/bin/libgrid.a \\\n    -o", "    -o"));
    assert_eq!(without.all("/code"), ["undefined-device-symbol"]);
}

#[test]
fn a_list_that_breaks_off_does_not_pass() {
    let (scratch, link) = (objects(), format!("{DLINK} grid.o -o dlink.o\n"));
    let (start, end) = ("cmake -E cmake_progress_start dir marks\n", "cmake -E cmake_progress_start dir 0\n");
    for (list, verdict) in [
        (format!("{link}make[2]: *** No rule to make target 'libx.a', needed by 'app'.  Stop.\n"), "unknown"),
        (format!("{link}ninja: build stopped: subcommand failed.\n"), "unknown"),
        (format!("{link}make: [Makefile:3: clean] Error 1 (ignored)\n"), "pass"),
        (format!("{start}{link}"), "unknown"),
        (format!("{start}{link}{end}"), "pass"),
        ("ar crs libx.a grid.o\n".to_owned(), "unknown"),
    ] {
        assert_eq!(check(&scratch, &list).verdict(), verdict, "{list}");
    }
}

#[test]
fn a_list_for_another_directory_gives_no_error() {
    let (scratch, link) = (objects(), format!("{DLINK} fill.o grid.o -o dlink.o\n"));
    scratch.ok("mkdir tree; mv fill.o grid.o tree");
    assert_eq!(check(&scratch, &link).all("/code"), ["undecided-link"]);
    assert_eq!(check(&scratch, &format!("Change Dir: 'tree'\n{link}")).verdict(), "pass");
    scratch.ok("cp tree/grid.o .");
    assert_eq!(check(&scratch, &link).verdict(), "fail");
}

#[test]
fn a_list_without_links_and_one_that_cannot_be_read_say_why() {
    let scratch = objects();
    assert_eq!(check(&scratch, "make: Nothing to be done for 'all'.\n").all("/code"), ["nothing-checked"]);
    scratch.sh("nvar check --commands absent").exits(2).says_on_stderr(&["absent", "No such file"]);
    scratch
        .sh("echo '{\"actions\": []}' | nvar check --commands -")
        .exits(2)
        .says_on_stderr(&["standard input", "JSON"]);
}

#[test]
fn a_definition_is_found_beside_the_objects_of_another_command() {
    let scratch = objects();
    scratch.ok("mkdir a b; mv fill.o a; mv grid.o b");
    let report = check(&scratch, &format!("{DLINK} b/grid.o -o one.o\n{DLINK} a/fill.o -o two.o\n"));
    assert!(report.all("/defined_in/0/file")[0].ends_with("b/grid.o"), "{report:?}");
}

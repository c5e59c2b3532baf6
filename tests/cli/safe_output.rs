//! Every output is written whole or not at all.

use crate::support::{Scratch, member_names};

/// Each writes `out`, from the object `$1`.
const WRITERS: [&str; 4] = [
    "nvar extract $1 -o out",
    "nvar extract --archive out field.o $1",
    "nvar objcopy -j '.nv*' -j '__nv*' $1 out",
    "nvar ar crs out field.o $1",
];

fn with_earlier_output() -> Scratch {
    let scratch = Scratch::with(&["fixtures/cuda12.4"]);
    scratch.ok("nvar ar crs out refine.o; head -c 5000 track.o >cut.o");
    scratch
}

#[test]
fn a_failed_run_leaves_the_folder_as_it_was() {
    let scratch = with_earlier_output();
    let (names, earlier) = (scratch.names(), scratch.read("out"));
    // The size limit stands in for a full disk.
    for (setup, cause) in [
        ("set cut.o", "cut.o: "),
        ("set absent.o", "absent.o: "),
        ("set track.o; trap '' XFSZ; ulimit -f 1", "cannot write out"),
    ] {
        for writer in WRITERS {
            scratch.sh(&format!("{setup}; {writer}")).exits(2).says(&[cause]);
            assert_eq!((scratch.names(), scratch.read("out")), (names.clone(), earlier.clone()), "{setup}; {writer}");
        }
    }
}

#[test]
fn one_bad_object_stops_all_outputs() {
    let scratch = with_earlier_output();
    let names = scratch.names();
    scratch.sh("nvar extract field.o cut.o").exits(2);
    scratch.sh("nvar extract -j .nvFatBinSegment -j __nv_relfatbin field.o dlink.o").exits(2).says(&["dlink.o"]);
    assert_eq!(scratch.names(), names);
}

#[test]
fn links_and_modes_are_kept() {
    let scratch = with_earlier_output();
    let ran = scratch.ok("chmod 604 out; ln -s out link.a; nvar ar r link.a field.o; readlink link.a; stat -c %a out
        umask 027; ln -s new.a dangling.a; nvar extract --archive dangling.a field.o; stat -c %a new.a");
    assert_eq!(ran.stdout, "out\n604\n640\n");
    assert_eq!(member_names(&scratch.read("out")), ["refine.o", "field.o"]);
}

#[test]
fn a_pipe_is_written_to_and_not_replaced() {
    let scratch = with_earlier_output();
    scratch.ok("mkfifo pipe; cat pipe >piped & nvar extract field.o -o pipe; wait; test -p pipe; nvar extract field.o");
    assert_eq!(scratch.read("piped"), scratch.read("field_nv.o"));
}

#[test]
fn a_reader_that_leaves_early_fails_only_a_named_output() {
    let scratch = with_earlier_output();
    scratch.ok("head -c 1000000 /dev/zero >large; nvar ar cr out large");
    assert_eq!(scratch.ok("{ nvar ar p out; echo $? >&2; } | true").stderr, "0\n");
    let many = "$(yes track.o | head -n 100)";
    scratch
        .sh(&format!("mkfifo pipe; : <pipe & nvar extract --archive pipe {many}"))
        .exits(2)
        .says(&["cannot write pipe"]);
}

#[test]
fn a_missing_folder_is_named() {
    with_earlier_output()
        .sh("nvar extract field.o -o absent/out.o")
        .exits(2)
        .says(&["cannot write absent/out.o: No such file"]);
}

//! Whatever leads back to itself is followed once, and a search goes on past what it cannot read.

use crate::support::Scratch;

#[test]
fn links_that_lead_in_a_circle() {
    let scratch = Scratch::with(&[]).capped();
    scratch.ok("cp $F/cuda12.4/track.o .; mkdir -p tree/a tree/b; ln -s ../b tree/a/over; ln -s ../a tree/b/over
        ln -s .. tree/a/up; ln -s one.a tree/two.a; ln -s two.a tree/one.a; cp $F/cuda12.4/field.o tree/b");
    let report = scratch.report("nvar why-undefined --only device track.o --search tree");
    assert!(report.all("/defined_in/0/file").iter().all(|file| file.ends_with("/field.o")), "{report:?}");
    assert_eq!((report.all("/defined_in/0/file").len(), report.all("/defined_in/1/file").len()), (1, 0));
    for command in ["list tree/one.a", "extract track.o -o tree/one.a", "ar crs tree/one.a track.o", "check tree/one.a"]
    {
        scratch.sh(&format!("nvar {command}")).exits(2).says(&["tree/one.a: Too many levels of symbolic links"]);
    }
    assert_ne!(scratch.report("nvar audit tree").verdict(), "fail");
}

#[test]
fn libraries_that_need_each_other_and_themselves() {
    let scratch = Scratch::with(&[]).capped();
    let library = |own: &str, needed: [&str; 2]| {
        let stand_in = nvar_edit::BinaryStandIn {
            machine: nvar_formats::Machine::native().unwrap(),
            is_program: false,
            soname: None,
            needed: needed.map(str::as_bytes).to_vec(),
            own_path: Some(b"$ORIGIN:$ORIGIN/here"),
            is_path_inherited: true,
            symbols: Vec::new(),
            hidden: Vec::new(),
        };
        scratch.write(own, stand_in.write().unwrap());
    };
    library("libA.so", ["libB.so", "libA.so"]);
    library("libB.so", ["$ORIGIN/here/libB.so", "libA.so"]);
    scratch.ok("ln -s . here");
    for command in
        ["check libA.so FORMAT", "why-undefined libB.so", "audit .", "check FORMAT -- ld.bfd -shared libA.so"]
    {
        assert_eq!(scratch.report(&format!("nvar {command}")).verdict(), "pass", "{command}");
    }
}

#[test]
fn a_search_warns_of_each_damaged_file_and_goes_on() {
    let scratch = Scratch::with(&[]).capped();
    scratch.ok("cp $F/cuda12.4/track.o .; mkdir tree; cd tree; nvar ar crs libZ.a $F/cuda12.4/field.o
        head -c 3000 libZ.a >libA.a; head -c 3000 $F/cuda12.4/field.o >b.o; mkfifo libC.a");
    for command in
        ["why-undefined --only device track.o", "libs track.o", "check FORMAT -- nvlink -arch=sm_80 track.o -o out"]
    {
        let command = command.replacen(' ', " --search tree ", 1);
        let report = scratch.report(&format!("nvar {command}"));
        let warnings = report.findings().iter().filter(|finding| finding["severity"] == "warning");
        let warnings = String::from_iter(warnings.map(|finding| finding["message"].to_string()));
        assert!(warnings.contains("libA.a") && warnings.contains("b.o"), "{command}: {report:?}");
        assert!(report.0.to_string().contains("-lZ"), "{command}: {report:?}");
    }
}

//! SARIF, annotations, `--allow` and baselines; and fixes for BuildFile.xml.

use serde_json::Value;

use crate::support::{Scratch, items, row};

const LINK: &str = "-- nvcc -dlink -arch=sm_75 tmp/plugin.cu.o -Lstatic -lStep_nv";

fn chain() -> Scratch {
    Scratch::with(&["fixtures/chain"])
}

#[test]
fn sarif_has_a_result_for_each_cause_with_its_rule_and_place() {
    let scratch = chain();
    let ran = scratch.sh("mv lib 'my lib'; LD_LIBRARY_PATH=$F/runtime nvar why-undefined my*/pluginNoDlink.so --only host --format sarif").exits(1);
    let sarif: Value = serde_json::from_str(&ran.stdout).unwrap();
    let run = &sarif["runs"][0];
    assert_eq!(
        Vec::from_iter(items(&run["results"]).map(|each| row(each, "ruleId level ruleIndex"))),
        ["missing-device-link error 0"]
    );
    assert_eq!(
        run["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
        "my%20lib/pluginNoDlink.so"
    );
    assert!(
        row(&run["tool"]["driver"]["rules"][0]["shortDescription"], "text")
            .starts_with("No device link covers a module")
    );
}

#[test]
#[ignore = "needs the schema of SARIF"]
fn sarif_validates() {
    let scratch = chain().using("sarif");
    scratch.write("log", "ld: a b.o: undefined reference to `f{}'\nnvlink fatal   : odd\n");
    let commands = [
        format!("check --format sarif {LINK}"),
        format!("check --format sarif {LINK} -lField_nv"),
        "check --format sarif -- unknown".to_owned(),
        "explain log --format sarif".to_owned(),
        "explain - --format sarif <log".to_owned(),
        "audit $F/chain $F/scenarios --gpu sm_70 --format sarif".to_owned(),
        "libs tmp/plugin.cu.o --format sarif".to_owned(),
    ];
    commands
        .iter()
        .enumerate()
        .for_each(|(number, command)| drop(scratch.sh(&format!("nvar {command} >{number}.json"))));
    scratch.ok("check-jsonschema --regex-variant python --schemafile $SARIF_SCHEMA ?.json");
    scratch.sh("sed -i 's/\"error\"/\"grave\"/' 0.json; check-jsonschema --regex-variant python --schemafile $SARIF_SCHEMA 0.json").exits(1);
}

#[test]
fn an_annotation_is_one_line_whatever_the_names() {
    let scratch = chain();
    let ran = scratch.sh(&format!("nvar check --format github {LINK}")).exits(1);
    let start =
        "::error title=nvar%3A undefined-device-symbol,file=static/libStep_nv.a::the device link needs libField_nv.a";
    assert!(ran.stdout.starts_with(start) && ran.stdout.contains("%0Athis command links"), "{}", ran.stdout);

    scratch.write("50%,\n::error::x", "text\nld: a.o: undefined reference to `::error::made up'\n");
    let ran =
        scratch.sh("nvar explain 50* --format github").exits(1).says(&[r"file=50%25%2C\n%3A%3Aerror%3A%3Ax,line=2::"]);
    assert_eq!(ran.stdout.lines().count(), 1);
    let for_people = scratch.sh("nvar explain 50*").exits(1).stdout;
    assert!(for_people.lines().all(|line| !line.trim_start().starts_with("::")), "{for_people}");
}

#[test]
fn an_allowed_code_is_left_out() {
    let scratch = chain();
    scratch
        .ok(&format!("nvar check --strict --allow link-order,undefined-device-symbol {LINK}"))
        .says(&["1 accepted finding"]);
    scratch.sh(&format!("nvar check --allow link-order {LINK}")).exits(1);
    scratch.sh(&format!("nvar check --allow no-such-code {LINK}")).exits(2).says(&["no-such-code"]);
}

#[test]
fn a_baseline_accepts_old_findings_wherever_they_move_and_no_new_ones() {
    let scratch = chain();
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
        .says(&["known.json: a baseline of version 3"]);
    scratch.sh("nvar explain log --baseline log").exits(2).says(&["log: not a baseline"]);
    scratch.sh("nvar explain log --baseline absent").exits(2).says(&["absent: No such file"]);
}

#[test]
fn in_a_scram_area_a_fix_is_worded_for_the_buildfile() {
    let scratch = Scratch::with(&["fixtures/patch-release"]);
    scratch.ok("mkdir -p full/src/Ca/rry full/src/Cal/ib");
    let link = "nvcc -dlink -arch=sm_75 dev/tmp/cluster.cu.o -Ldev/static/el9_amd64_gcc12 -lDigi_nv";
    let report =
        scratch.report(&format!("CMSSW_BASE=$PWD/dev CMSSW_RELEASE_BASE=$PWD/full nvar check FORMAT -- {link}"));
    let lines = items(&report.findings()[0]["fixes"]).filter_map(|fix| fix["buildfile"][0].as_str());
    assert_eq!(Vec::from_iter(lines), [r#"<use name="Cal/ib"/>"#]);
}

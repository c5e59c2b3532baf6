//! Audits and device links in areas that are assembled from the fixtures.

use serde_json::json;

use crate::support::{Report, Scratch, items, row};

const LIB: &str = "lib/el9_amd64_gcc12";
const STATIC: &str = "static/el9_amd64_gcc12";
const AREAS: &str = "CMSSW_BASE=dev CMSSW_RELEASE_BASE=full";

/// Sets up three areas. `full` has libCalib, and `dev` has libDigi and pluginCluster, which use it. `renamed` has another
/// build of libCalib. A library is named after its subsystem and package, so theirs are Cal/ib and Di/gi.
fn areas() -> Scratch {
    let scratch = Scratch::with(&["fixtures/patch-release"]).with_prelude("export LD_LIBRARY_PATH=$F/runtime\n");
    scratch.ok(&format!(
        r#"rm dev/{LIB}/pluginCluster?*.so full/{STATIC}/libDigi_nv.a
        mkdir -p full/src/Cal/ib renamed/src/Cal/ib dev/src/Di/gi dev/src/Reco/Vertex/plugins
        echo '<library name="Cluster" file="*.cu"><use name="Di/gi"/></library>' >dev/src/Reco/Vertex/plugins/BuildFile.xml"#
    ));
    scratch
}

fn skipped(report: &Report, reason: &str) -> Vec<String> {
    items(&report.0["skipped"]).filter(|each| each["reason"] == reason).map(|each| row(each, "files")).collect()
}

#[test]
fn an_audit_ends_with_the_packages_to_rebuild() {
    let scratch = areas();
    assert_eq!(scratch.report("nvar audit dev full").0["rebuild"], json!([]));
    let report = scratch.report("nvar audit renamed dev full");
    assert_eq!(
        (report.all("/code"), &report.0["rebuild"]),
        (vec!["stale-device-link"], &json!(["Di/gi", "Reco/Vertex"]))
    );
    let human = scratch.sh("nvar audit renamed dev full").exits(1).stdout;
    assert!(human.ends_with("\ngit cms-addpkg Di/gi Reco/Vertex\n"), "{human}");
    scratch.sh("nvar audit renamed dev full --format github").says(&["git cms-addpkg Di/gi Reco/Vertex"]);
}

#[test]
fn accepted_findings_need_no_rebuild() {
    let scratch = areas();
    scratch.ok("nvar audit renamed dev full --write-baseline accepted");
    assert_eq!(scratch.report("nvar audit renamed dev full --baseline accepted").0["rebuild"], json!([]));
}

#[test]
fn without_packages_an_audit_lists_the_binaries() {
    let scratch = areas();
    let report = scratch.report("rm -r */src; nvar audit renamed dev full");
    assert_eq!(report.0["rebuild"], json!([format!("dev/{LIB}/libDigi.so"), format!("dev/{LIB}/pluginCluster.so")]));
    assert!(!scratch.sh("nvar audit renamed dev full").stdout.contains("cms-addpkg"));
}

#[test]
fn the_copies_for_a_microarchitecture_are_judged_as_they_load() {
    let v3 = format!("{LIB}/scram_x86-64-v3");
    let scratch = areas();
    let plain = scratch.report("nvar audit renamed dev full --gpu sm_90");
    scratch.ok(&format!("for area in dev full; do mkdir $area/{v3}; cp $area/{LIB}/*.so $area/{v3}; done"));
    assert!(scratch.report("nvar audit dev full").findings().is_empty());
    // The plain library of the first area hides both copies of a later one, and each finding appears once.
    let with_copies = scratch.report("nvar audit renamed dev full --gpu sm_90");
    assert_eq!(with_copies.findings().len(), plain.findings().len(), "{with_copies:?}");
    assert_eq!(with_copies.0["rebuild"], plain.0["rebuild"]);

    let only_copy_differs = scratch.report(&format!("cp renamed/{LIB}/libCalib.so full/{v3}; nvar audit dev full"));
    assert!(only_copy_differs.all("/code").contains(&"stale-device-link"), "{only_copy_differs:?}");
}

#[test]
fn a_big_plugin_hides_the_plain_one() {
    let scratch = areas();
    scratch.ok(&format!("install -D dev/{LIB}/pluginCluster.so -t dev/big{LIB}"));
    assert!(scratch.report("nvar audit dev full").findings().is_empty());
    let report = scratch.report("nvar audit dev full --gpu sm_90");
    assert_eq!(report.all("/defined_in/0/file").iter().filter(|path| path.contains("pluginCluster")).count(), 1);
    assert!(report.all("/defined_in/0/file").contains(&&*format!("dev/big{LIB}/pluginCluster.so")), "{report:?}");
}

#[test]
fn a_plugin_that_an_earlier_area_has_dropped_is_not_judged() {
    let poison =
        format!("printf 'plugin-poisoned-Cluster.so Producer Module\\r\\n' >AREA/{LIB}/.poisonededmplugincache");
    let rebuild = |change: &str| areas().report(&format!("{change}; nvar audit renamed dev full")).0["rebuild"].clone();
    assert_eq!(rebuild(&poison.replace("AREA", "renamed")), json!(["Di/gi"]));
    assert_eq!(rebuild(&poison.replace("AREA", "full")), json!(["Di/gi", "Reco/Vertex"]));

    let deleted = "mkdir -p renamed/src/.git/info; echo /Reco/Vertex/ >renamed/src/.git/info/sparse-checkout";
    let report = areas().report(&format!("{deleted}; nvar audit renamed dev full"));
    assert_eq!(report.0["rebuild"], json!(["Di/gi"]));
    assert_eq!(skipped(&report, "deleted"), [format!(r#"["dev/{LIB}/pluginCluster.so"]"#)]);
}

/// Returns the text of the report for the plugin's device link, which lacks the archive of libCalib.
fn device_link(change: &str) -> String {
    let work = "dev/tmp/el9_amd64_gcc12/src/Reco/Vertex/plugins/Cluster";
    let link =
        format!("nvcc -dlink -arch=sm_75 {work}/cluster.cu.o -Ldev/{STATIC} -lDigi_nv -o {work}/Cluster_cudadlink.o");
    let script = format!(
        "install -D dev/tmp/cluster.cu.o -t {work}; {change}\n{AREAS} nvar check --cuda-version 12.4 -- {link}"
    );
    areas().sh(&script).exits(1).stdout
}

#[test]
fn a_fix_names_the_build_file_and_knows_what_it_has() {
    let where_to_add = r#"add this to src/Reco/Vertex/plugins/BuildFile.xml, inside <library name="Cluster">"#;
    for (change, expected) in [
        (":", &[where_to_add, r#"<use name="Cal/ib"/>"#][..]),
        (
            r#"echo '<use name="Cal/ib"/>' >dev/src/Di/gi/BuildFile.xml"#,
            &["already uses Cal/ib indirectly", "git cms-addpkg Cal/ib"],
        ),
        (
            r#"echo '<use name="Cal/ib" source_only="1"/>' >>dev/src/Reco/Vertex/plugins/BuildFile.xml"#,
            &[where_to_add, "only for headers"],
        ),
    ] {
        let text = device_link(change);
        assert!(expected.iter().all(|part| text.contains(part)), "{change}: {text}");
        assert!(!text.contains("-lCalib_nv") && !text.contains("nvcc -dlink"), "{change}: {text}");
    }
}

#[test]
fn no_fix_goes_past_the_archive_of_an_earlier_area() {
    let text = device_link(&format!("cp old/{STATIC}/libCalib_nv.a dev/{STATIC}; mkdir -p dev/src/Cal/ib"));
    assert!(text.contains("fix: restore the definition in Cal/ib") && !text.contains("-Lfull"), "{text}");
}

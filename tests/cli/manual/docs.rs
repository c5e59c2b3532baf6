//! The manual agrees with the program.

use std::fs;
use std::path::Path;

use crate::support::{ROOT, Scratch};

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// The first block of code on a page that has this text.
#[track_caller]
pub(crate) fn block(page: &str, text: &str) -> String {
    let page = read(page);
    let block = page.split("```").skip(1).step_by(2).find(|block| block.contains(text));
    block.unwrap().split_once('\n').unwrap().1.to_owned()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let pages = Scratch::with(&[]).ok(&format!("cd '{ROOT}'; ls *.md */*.md docs/*/*.md testdata/*/README.md")).stdout;
    let anchor = |heading: &str| {
        let text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        text.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
    };
    for page in pages.lines() {
        let text = read(page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let own = Path::new(ROOT).join(page);
            let target = if file.is_empty() { own } else { own.with_file_name(file) };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{page}: {link}");
        }
    }
}

#[test]
fn the_code_map_names_what_is_there() {
    let page = read("ARCHITECTURE.md");
    let (map, mut owner) = (page.split("\n## ").find(|section| section.starts_with("Code map")).unwrap(), "");
    let rows = Vec::from_iter(map.lines().filter(|line| line.starts_with("| ")).skip(1));
    assert!(!rows.is_empty());
    for cells in rows.iter().map(|row| Vec::from_iter(row.split('|'))) {
        owner = cells[1].split('`').nth(1).unwrap_or(owner);
        for path in cells[2].split('`').skip(1).step_by(2) {
            assert!(Path::new(ROOT).join(format!("crates/{owner}/src/{path}")).exists(), "{owner}: {path}");
        }
    }
}

#[test]
fn every_command_is_listed() {
    let page = read("docs/commands/README.md");
    for command in crate::manual::help::commands() {
        assert!(page.contains(&format!("`{command}`")) || page.contains(&format!("`{command} ")), "{command}");
    }
}

#[test]
#[ignore = "needs a validator of JSON"]
fn reports_have_the_fields_of_their_schema_and_no_others() {
    let scratch = Scratch::with(&[]).using("sarif");
    let closed =
        read("docs/report.schema.json").replace("\"properties\"", "\"additionalProperties\": false, \"properties\"");
    scratch.write("schema", closed);
    scratch.write(
        "log",
        block("docs/commands/explain.md", "nvar explain") + "nvlink fatal   : odd\nmake: *** [a] Error 1\n",
    );
    let commands = [
        "why-undefined $F/cuda12.4/track.o",
        "libs $F/chain/tmp/plugin.cu.o --search $F/chain",
        "libs $F/hip/field.o",
        "check $F/scenarios/arch-ptx-in-all/prog",
        "check $F/scenarios/two-links-base-left/prog",
        "check FORMAT -- nvcc -dlink -arch=sm_80 $F/chain/tmp/plugin.cu.o $F/chain/static/lib[FS]*",
        "check FORMAT -- nvcc -dlink -arch=sm_75 $F/links/nvlink-shared-memory/*.o",
        "check FORMAT -- nvcc -dlink -arch=sm_75 $F/links/nvlink-constants/*.o",
        "check FORMAT -- ld.lld $F/chain/tmp/plugin.cu.o",
        "audit $F/chain $F/scenarios --gpu sm_70",
        "explain log",
    ];
    for (number, command) in commands.iter().enumerate() {
        scratch.write(format!("{number}.json"), scratch.report(&format!("nvar {command}")).0.to_string());
    }
    scratch.ok("check-jsonschema --schemafile schema *.json");
    scratch.sh("sed -i s/notes/remarks/ 0.json; check-jsonschema --schemafile schema 0.json").exits(1);
}

#[test]
fn the_readme_example_prints_what_it_shows() {
    let readme = read("README.md");
    let after = |start, end| readme.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let command = after("```sh\n", "```").replace("cargo run -q --", "nvar");
    assert_eq!(Scratch::with(&[]).sh(&format!("cd '{ROOT}'; {command}")).exits(1).stdout, after("```text\n", "```"));
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs glibc for x86-64")]
fn the_examples_of_launches_are_what_nvar_prints() {
    let page = read("docs/reference/launch.md");
    let shown = Vec::from_iter(page.split("```text\n").skip(1).map(|rest| rest.split_once("```").unwrap().0));
    assert_eq!(shown.len(), 2);
    for (scenario, shown) in ["two-links-base-left", "arch-ptx-in-all"].into_iter().zip(shown) {
        Scratch::with(&[]).sh(&format!("cd $F/scenarios/{scenario}; nvar check prog")).says(&[shown]);
    }
}

#[test]
fn the_examples_of_looking_inside_are_what_nvar_prints() {
    let page = read("docs/commands/list.md");
    let examples = Vec::from_iter(page.split("```console\n$ ").skip(1).map(|rest| rest.split_once("```").unwrap().0));
    assert_eq!(examples.len(), 5);
    for (command, shown) in examples.into_iter().map(|example| example.split_once('\n').unwrap()) {
        assert_eq!(Scratch::with(&[]).sh(&format!("cd $F; {command}")).stdout, shown);
    }
}

#[test]
fn the_example_of_a_log_is_what_nvar_prints() {
    let page = read("docs/commands/explain.md");
    let example = page.split_once("```console\n$ ").unwrap().1.split_once("```").unwrap().0;
    let (command, shown) = example.split_once('\n').unwrap();
    assert_eq!(Scratch::with(&[]).sh(command).exits(1).stdout, shown);
}

#[test]
fn every_code_has_its_section() {
    let source = read("crates/nvar-diagnose/src/code.rs");
    let codes: Vec<_> = source
        .lines()
        .filter_map(|line| line.split_once("=> \"")?.1.strip_suffix("\","))
        .filter(|name| name.contains('-'))
        .collect();
    let page = read("docs/reference/codes.md");
    assert_eq!(Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix("## "))), codes);
}

#[test]
fn no_dependency_compiles_c() {
    let lock = read("Cargo.lock");
    assert!(lock.contains("name = \"object\"") && !lock.contains("name = \"cc\""));
}

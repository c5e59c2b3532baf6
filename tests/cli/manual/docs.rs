//! Checks the manual's links, its list of commands, the code map and the JSON schema.

use std::fs;
use std::path::Path;

use crate::support::{ROOT, Scratch};

pub(crate) fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// Returns the paths of all Markdown pages, relative to the top of the checkout.
pub(crate) fn pages() -> Vec<String> {
    let list = Scratch::with(&[]).ok(&format!("cd '{ROOT}'; ls *.md */*.md docs/*/*.md testdata/*/README.md")).stdout;
    list.lines().map(str::to_owned).collect()
}

/// Returns the first code block of a page that contains this text.
#[track_caller]
pub(crate) fn block(page: &str, text: &str) -> String {
    let page = read(page);
    let block = page.split("```").skip(1).step_by(2).find(|block| block.contains(text));
    block.unwrap().split_once('\n').unwrap().1.to_owned()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        text.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
    };
    for page in &pages() {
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

/// A row of the trace names a function and then its file, which must define that function.
#[test]
fn the_files_and_functions_that_the_contributor_pages_name_exist() {
    let mut functions = 0;
    for line in [read("ARCHITECTURE.md"), read("CONTRIBUTING.md")].iter().flat_map(|page| page.lines()) {
        let names = Vec::from_iter(line.split('`').skip(1).step_by(2));
        let is_path =
            |name: &&&str| ["crates/n", "tests/", "testdata/", "docs/"].iter().any(|top| name.starts_with(top));
        for path in names.iter().filter(is_path) {
            assert!(Path::new(ROOT).join(path).exists(), "{path}");
        }
        if line.split('|').nth(1).is_some_and(|step| step.trim().parse::<u32>().is_ok()) {
            assert!(read(names[1]).contains(&format!("fn {}(", names[0].rsplit("::").next().unwrap())), "{line}");
            functions += 1;
        }
    }
    assert!(functions > 0);
}

#[test]
fn the_index_links_every_command_to_its_page() {
    let page = read("docs/commands/README.md");
    for command in crate::manual::help::commands() {
        let (_, link) = page.split_once(&format!("[`{command}`](")).unwrap_or_else(|| panic!("{command} is missing"));
        let own_page = read(&format!("docs/commands/{}", link.split_once(')').unwrap().0));
        assert!(own_page.lines().next().unwrap().contains(&format!("nvar {command}")), "{command}");
    }
}

#[test]
#[ignore = "needs a JSON Schema validator"]
fn reports_have_the_fields_of_their_schema_and_no_others() {
    let scratch = Scratch::with(&[]).using("sarif");
    let closed =
        read("docs/report.schema.json").replace("\"properties\"", "\"additionalProperties\": false, \"properties\"");
    scratch.write("schema", closed);
    scratch.write("log", block("docs/commands/explain.md", "$ echo") + "nvlink fatal   : odd\nmake: *** [a] Error 1\n");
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
fn no_dependency_compiles_c() {
    let lock = read("Cargo.lock");
    assert!(lock.contains("name = \"object\"") && !lock.contains("name = \"cc\""));
}

//! Tests `--help`, the man pages, the shell completions and colour.

use crate::support::{ROOT, Scratch};

pub(crate) fn commands() -> Vec<String> {
    let help = Scratch::with(&[]).ok("nvar --help").stdout;
    let list = help.split_once("Commands:\n").unwrap().1.split_once("\n\n").unwrap().0;
    let names = list.lines().filter_map(|line| line.split_whitespace().next()).filter(|&name| name != "help");
    let names = Vec::from_iter(names.map(str::to_owned));
    assert!(names.len() > 20, "{names:?}");
    names
}

#[test]
fn each_command_has_an_example_and_explains_each_option() {
    let scratch = Scratch::with(&[]);
    for command in commands().into_iter().chain([String::new()]) {
        let help = scratch.ok(&format!("nvar {command} -h")).stdout;
        let examples = help.split_once("\nExample").unwrap_or_default().1;
        assert!(examples.contains(&format!("nvar {command}")), "{help}");
        let mut lines = help.lines().peekable();
        while let Some(line) = lines.next() {
            let is_option = line.starts_with("  ") && line.trim_start().starts_with(['-', '<', '[']);
            let has_own_text = line.trim().split_once("  ").is_some_and(|(_, text)| !text.trim().starts_with('['));
            let has_text_below = lines.peek().is_some_and(|next| next.starts_with("          "));
            assert!(!is_option || has_own_text || has_text_below, "nvar {command}: {line}");
        }
    }
}

#[test]
fn colour_follows_the_environment() {
    let scratch = Scratch::with(&["fixtures/cuda12.4"]);
    for command in ["why-undefined track.o", "list track.o", "list absent.o", "--help", "list --mistyped"] {
        let has_colour = |setting: &str| scratch.sh(&format!("{setting} nvar {command} 2>&1")).stdout.contains('\x1b');
        assert_eq!(["", "CLICOLOR_FORCE=1", "CLICOLOR_FORCE=1 NO_COLOR=1"].map(has_colour), [false, true, false]);
    }
}

#[test]
fn install_data_writes_man_pages_completions_and_build_files() {
    let scratch = Scratch::with(&[]);
    scratch.ok(&format!(
        "nvar install-data 'a b'; nvar install-data 'a b'; cd 'a b/share'
        diff -r nvar/cmake '{ROOT}/cmake'; diff -r nvar/make '{ROOT}/make'; test -x nvar/cmake/compile-objects
        nvar completions zsh | cmp - zsh/site-functions/_nvar"
    ));
    for command in commands() {
        let page = String::from_utf8(scratch.read(format!("a b/share/man/man1/nvar-{command}.1"))).unwrap();
        assert!(page.starts_with(".ie") && page.to_lowercase().contains("example"), "{page}");
    }
}

#[test]
#[ignore = "needs man, zsh and fish"]
fn man_and_the_shells_read_the_installed_files() {
    let scratch = Scratch::with(&[]).using("shells");
    scratch.ok("nvar install-data .");
    let ran = scratch.ok("for page in share/man/man1/*; do MANWIDTH=200 man --warnings -l $page; done");
    assert_eq!(ran.stderr, "");
    ran.says(&["--dlopen-global", "NO_COLOR", "[T]  make a thin archive", "nvar check --build build --gpu sm_90\n"]);
    let bash = ". share/bash*/*/nvar; COMP_WORDS=(nvar check --dlopen-); COMP_CWORD=2; _nvar nvar --dlopen- check";
    scratch.ok(&format!("bash -c '{bash}; echo $COMPREPLY'")).says(&["--dlopen-global"]);
    scratch.ok("HOME=$PWD fish -c 'source share/fish/*/nvar.fish; complete -C \"nvar why\"'").says(&["why-undefined"]);
    let zsh = "fpath=($PWD/share/zsh/site-functions $fpath); autoload compinit; compinit -uD; echo $_comps[nvar]";
    scratch.ok(&format!("zsh -n share/zsh/*/_nvar; zsh -fc '{zsh}'")).says(&["_nvar"]);
}

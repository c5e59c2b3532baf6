//! The `build.make` that CMake's Makefile generator writes for each target.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use hashbrown::HashMap;
use indexmap::IndexMap;
use nvar_link::{AtPlace, FileSystem, InputError, Place, as_path};

use super::Rule;
use super::shell::{ShellCommand, commands_in};

/// The folder of a target that is gone stays behind, and so only this list tells which count.
pub(crate) const TARGET_LIST: &str = "CMakeFiles/TargetDirectories.txt";

pub(crate) fn read(files: &dyn FileSystem, top: &Path) -> Result<Vec<Rule>, InputError> {
    let list = top.join(TARGET_LIST);
    let mut rules = Vec::new();
    for folder in files.read(&list).at(&Place::file(&list))?.lines().map(as_path) {
        // Targets such as `install` have none.
        if let Ok(text) = files.read(&top.join(folder).join("build.make")) {
            for (output, mut rule) in parse(&text, top) {
                (rule.outputs, rule.target_folder) = (vec![output], Some(folder.to_owned()));
                rules.push(with_link_scripts(rule, files)?);
            }
        }
    }
    Ok(rules)
}

/// CMake gives each prerequisite a line of its own, and the commands follow the last.
fn parse(text: &[u8], top: &Path) -> IndexMap<PathBuf, Rule> {
    let mut variables = HashMap::new();
    let mut rules: IndexMap<PathBuf, Rule> = IndexMap::new();
    let mut current = None;
    for line in text.lines().filter(|line| !line.starts_with(b"#")) {
        if let Some(command) = line.strip_prefix(b"\t") {
            let command = expand(command.trim_start_with(|letter| "@+-".contains(letter)), &variables);
            current.into_iter().for_each(|rule: usize| rules[rule].commands.extend(commands_in(&command, top)));
        } else if let Some((output, input)) =
            line.split_once_str(": ").or(line.strip_suffix(b":").map(|all| (all, &[][..])))
        {
            let entry = rules.entry(path(output, &variables));
            current = Some(entry.index());
            entry.or_default().inputs.extend((!input.is_empty()).then(|| path(input, &variables)));
        } else if let Some((name, value)) = line.split_once_str(" = ") {
            variables.insert(name, value);
        }
    }
    rules.retain(|_, rule| !rule.commands.is_empty());
    rules
}

fn path(text: &[u8], variables: &HashMap<&[u8], &[u8]>) -> PathBuf {
    as_path(&expand(text, variables).replace("\\ ", " ").replace("\\#", "#").replace("\\\\", "\\")).into()
}

/// A variable that the file does not set is empty, as `VERBOSE` is.
fn expand(mut text: &[u8], variables: &HashMap<&[u8], &[u8]>) -> Vec<u8> {
    let mut expanded = Vec::new();
    while let Some((before, after)) = text.split_once_str("$") {
        expanded.extend_from_slice(before);
        let (value, rest) = match after.strip_prefix(b"(").and_then(|inner| inner.split_once_str(")")) {
            Some((name, rest)) => (variables.get(name).copied().unwrap_or_default(), rest),
            None => (&b"$"[..], after.strip_prefix(b"$").unwrap_or(after)),
        };
        expanded.extend_from_slice(value);
        text = rest;
    }
    expanded.extend_from_slice(text);
    expanded
}

/// Puts the lines of `link.txt` and `dlink.txt` in place of the command that runs them.
fn with_link_scripts(mut rule: Rule, files: &dyn FileSystem) -> Result<Rule, InputError> {
    for command in std::mem::take(&mut rule.commands) {
        let ShellCommand { folder, words } = &command;
        match &words[..] {
            [_, _, mode, script, ..] if mode == "cmake_link_script" => {
                let script = folder.join(as_path(script));
                let text = files.read(&script).at(&Place::file(&script))?;
                rule.commands.extend(text.lines().flat_map(|line| commands_in(line, folder)));
                rule.is_declared_link = true;
            }
            _ => rule.commands.push(command),
        }
    }
    Ok(rule)
}

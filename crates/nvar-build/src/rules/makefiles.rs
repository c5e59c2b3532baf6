//! Reads the `build.make` that CMake's Makefile generator writes for each target.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use hashbrown::HashMap;
use nvar_formats::IndexMap;
use nvar_input::{AtLocation, FileSystem, InputError, Location, as_path, path_bytes};

use super::shell::ShellCommand;
use super::{Rule, Sink, checked_commands, checked_path};
use crate::budget::Budget;

/// The list of current targets. The directory of a deleted target stays behind, so listing directories would not do.
pub(crate) const TARGET_LIST: &str = "CMakeFiles/TargetDirectories.txt";

/// The variables of one Makefile.
type Variables<'a> = HashMap<&'a [u8], &'a [u8]>;

/// Passes the rules of all targets to `sink`.
pub(crate) fn read(files: &dyn FileSystem, top: &Path, budget: &Budget, sink: Sink) -> Result<(), InputError> {
    for directory in budget.read(files, &top.join(TARGET_LIST))?.lines().map(as_path) {
        let location = Location::file(top.join(directory).join("build.make"));
        // Targets such as `install` have no build.make.
        if files.identity(&location.file).is_err() {
            continue;
        }
        for (output, mut rule) in parse(&budget.read(files, &location.file)?, top, budget).at(&location)? {
            (rule.outputs, rule.target_directory) = (vec![output], Some(directory.to_owned()));
            sink(with_link_scripts(rule, files, budget)?).at(&location)?;
        }
    }
    Ok(())
}

/// Parses a Makefile in CMake's style, in which each prerequisite has a line of its own and the recipe follows the
/// last.
fn parse(text: &[u8], top: &Path, budget: &Budget) -> Result<IndexMap<PathBuf, Rule>, &'static str> {
    let mut variables = Variables::new();
    let mut rules: IndexMap<PathBuf, Rule> = IndexMap::default();
    let mut current = None::<usize>;
    for line in text.lines().filter(|line| !line.starts_with(b"#")) {
        let path = |text| {
            checked_path(
                &expand(text, &variables, budget)?.replace("\\ ", " ").replace("\\#", "#").replace("\\\\", "\\"),
            )
        };
        if let Some(command) = line.strip_prefix(b"\t") {
            let output =
                current.and_then(|rule| rules.get_index(rule)).map_or(&[][..], |(output, _)| path_bytes(output));
            let output = shlex::bytes::try_quote(output).unwrap_or_default();
            // CMake writes `$@` only for the output of nvlink.
            let command = command.replacen(" -o=$@ ", [b" -o=", &output[..], b" "].concat(), 1);
            let command = expand(command.trim_start_with(|letter| "@+-".contains(letter)), &variables, budget)?;
            if let Some(rule) = current {
                rules[rule].commands.extend(kept_commands(&command, top, budget)?);
            }
        } else if let Some((output, input)) =
            line.split_once_str(": ").or(line.strip_suffix(b":").map(|all| (all, &[][..])))
        {
            // CMake writes `p : x`, so that Windows does not read a one-letter target as a drive.
            let entry = rules.entry(path(if let [_, b' '] = output { &output[..1] } else { output })?);
            current = Some(entry.index());
            let rule = entry.or_default();
            if !input.is_empty() {
                rule.inputs.push(path(input)?);
            }
        } else if let Some((name, value)) = line.split_once_str(" = ") {
            variables.insert(name, value);
        }
    }
    rules.retain(|_, rule| !rule.commands.is_empty());
    Ok(rules)
}

/// Expands `$(NAME)` and `$$`. A variable that the file does not set, such as `VERBOSE`, is empty.
fn expand(mut text: &[u8], variables: &Variables, budget: &Budget) -> Result<Vec<u8>, &'static str> {
    let mut expanded = Vec::new();
    let mut may_close = true;
    while let Some((before, after)) = text.split_once_str("$") {
        expanded.extend_from_slice(before);
        // Once a `$(` has no `)`, no later one has, and searching again would take quadratic time.
        let mut named = None;
        if may_close && let Some(inner) = after.strip_prefix(b"(") {
            named = inner.split_once_str(")");
            may_close = named.is_some();
        }
        let (value, rest) = match named {
            Some((name, rest)) => (variables.get(name).copied().unwrap_or_default(), rest),
            None => (&b"$"[..], after.strip_prefix(b"$").unwrap_or(after)),
        };
        budget.spend_on_text(value)?;
        expanded.extend_from_slice(value);
        text = rest;
    }
    expanded.extend_from_slice(text);
    Ok(expanded)
}

/// Splits a line into commands and charges the budget for them, since they are kept until the file has been read.
fn kept_commands(line: &[u8], directory: &Path, budget: &Budget) -> Result<Vec<ShellCommand>, &'static str> {
    let commands = checked_commands(line, directory)?;
    budget.spend_on_args(commands.iter().map(|command| command.args.len()).sum())?;
    Ok(commands)
}

/// Puts the lines of `link.txt` and `dlink.txt` in place of the command that runs them.
fn with_link_scripts(mut rule: Rule, files: &dyn FileSystem, budget: &Budget) -> Result<Rule, InputError> {
    for command in std::mem::take(&mut rule.commands) {
        match link_script(&command, files, budget)? {
            Some(commands) => {
                rule.commands.extend(commands);
                rule.is_declared_link = true;
            }
            None => rule.commands.push(command),
        }
    }
    Ok(rule)
}

/// Returns the commands that `cmake -E cmake_link_script` runs, if this is that command.
pub(crate) fn link_script(
    command: &ShellCommand,
    files: &dyn FileSystem,
    budget: &Budget,
) -> Result<Option<Vec<ShellCommand>>, InputError> {
    let [_, _, mode, script, ..] = &command.args[..] else { return Ok(None) };
    if mode != "cmake_link_script" {
        return Ok(None);
    }
    let (script, mut commands) = (Location::file(command.directory.join(as_path(script))), Vec::new());
    for line in budget.read(files, &script.file)?.lines() {
        commands.extend(kept_commands(line, &command.directory, budget).at(&script)?);
    }
    Ok(Some(commands))
}

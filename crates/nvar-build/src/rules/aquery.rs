//! Reads the text that `bazel aquery` prints. It has a block for each action, in no particular order.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use hashbrown::{HashMap, HashSet};
use nvar_check::shell_line;
use nvar_formats::archive::base_name;
use nvar_input::{as_path, path_bytes, reached};

use super::shell::ShellCommand;
use super::{Rule, Sink, checked_commands, checked_path};
use crate::freshness::LastRun;
use crate::names::{is_library, is_object};

const MNEMONIC: &str = "  Mnemonic: ";

/// One action, in the words of the query.
#[derive(Default)]
struct Action<'a> {
    mnemonic: &'a [u8],
    target: &'a [u8],
    inputs: Vec<&'a [u8]>,
    outputs: Vec<&'a [u8]>,
    command: BString,
    /// The path of the response file that `--include_param_files` shows, and its arguments.
    params: Option<(&'a [u8], Vec<BString>)>,
}

pub(crate) fn is_aquery(text: &[u8]) -> bool {
    text.contains_str(format!("\n{MNEMONIC}"))
}

/// Passes the actions that a build would run to `sink`. Their paths start from `top`, which is the execution root.
pub(crate) fn read(text: &[u8], top: &Path, sink: Sink) -> Result<(), &'static str> {
    let actions = parse(text);
    needed(&actions).into_iter().try_for_each(|action| sink(action.to_rule(top)?))
}

fn parse(text: &[u8]) -> Vec<Action<'_>> {
    fn paths(list: &[u8]) -> Vec<&[u8]> {
        list.strip_suffix(b"]").unwrap_or(list).split_str(", ").filter(|path| !path.is_empty()).collect()
    }
    let (mut actions, mut lines) = (Vec::new(), text.lines().peekable());
    while let Some(line) = lines.next() {
        if let Some(mnemonic) = line.strip_prefix(MNEMONIC.as_bytes()) {
            actions.push(Action { mnemonic, ..Action::default() });
        }
        let Some(action) = actions.last_mut() else { continue };
        if let Some(target) = line.strip_prefix(b"  Target: ") {
            action.target = target;
        } else if let Some(list) = line.strip_prefix(b"  Inputs: [") {
            action.inputs = paths(list);
        } else if let Some(list) = line.strip_prefix(b"  Outputs: [") {
            action.outputs = paths(list);
        } else if let Some(start) = line.strip_prefix(b"  Command Line: ") {
            // The script of a genrule may have any lines, so the command ends only where the next field starts.
            let is_field = |line: &[u8]| {
                ["# Configuration: ", "  Params File", "  ExecutionInfo", "action '"]
                    .iter()
                    .any(|start| line.starts_with_str(start))
            };
            let rest = std::iter::from_fn(|| lines.next_if(|line| !is_field(line) && !line.starts_with_str(MNEMONIC)));
            action.command = bstr::join("\n", [start].into_iter().chain(rest)).replace("\\\n", "").into();
        } else if let Some(path) =
            line.strip_prefix(b"  Params File Content (").and_then(|rest| rest.strip_suffix(b"):"))
        {
            let args = std::iter::from_fn(|| lines.next_if(|line| line.starts_with(b"    ")));
            let args = args.map(|line| line.strip_suffix(b" \\").unwrap_or(line).trim_ascii_start().into());
            action.params = Some((path, args.collect()));
        }
    }
    actions
}

/// Selects the actions that the binaries need. Bazel also plans variants that it would never run, such as a shared library
/// of each `cc_library`. A binary is known by having the name of its target.
fn needed<'q, 'a>(actions: &'q [Action<'a>]) -> Vec<&'q Action<'a>> {
    let is_binary = |&position: &usize| {
        let Action { target, outputs, command, .. } = &actions[position];
        let name = target.rsplit_str(":").next().map(base_name);
        !command.is_empty() && outputs.iter().any(|output| Some(base_name(output)) == name && !is_object(output))
    };
    let binaries = Vec::from_iter((0..actions.len()).filter(is_binary));
    if binaries.is_empty() {
        return actions.iter().collect();
    }
    let outputs = actions
        .iter()
        .enumerate()
        .flat_map(|(position, action)| action.outputs.iter().map(move |&output| (output, position)));
    let makers: HashMap<_, _> = outputs.collect();
    // The loader looks for a shared library under other names, which are links that only the runfiles depend on.
    let links = (0..actions.len()).filter(|&position| actions[position].is_symlink());
    let mut all =
        reached(binaries, |position| actions[position].inputs.iter().filter_map(|input| makers.get(input).copied()));
    all.extend(links);
    all.into_iter().map(|position| &actions[position]).collect()
}

impl Action<'_> {
    fn is_symlink(&self) -> bool {
        self.mnemonic.ends_with(b"Symlink") && self.inputs.len() == 1 && self.outputs.len() == 1
    }

    fn to_rule(&self, top: &Path) -> Result<Rule, &'static str> {
        let as_paths = |names: &mut dyn Iterator<Item = &&[u8]>| {
            names.map(|name| checked_path(name)).collect::<Result<Vec<PathBuf>, _>>()
        };
        let mut rule = Rule {
            outputs: as_paths(&mut self.outputs.iter())?,
            // Bazel compares contents and not times, and its own tools have times in the future.
            inputs: as_paths(&mut self.inputs.iter().filter(|name| is_object(name) || is_library(name)))?,
            commands: checked_commands(&self.command, top)?,
            is_declared_link: self.mnemonic.ends_with(b"Link"),
            // Bazel writes some files itself, and does not show with what contents.
            last_run: if self.command.is_empty() { LastRun::Different } else { LastRun::default() },
            ..Rule::default()
        };
        if self.is_symlink() {
            let target = path_bytes(&top.join(as_path(self.inputs[0]))).into();
            let args = vec!["ln".into(), "-s".into(), target, self.outputs[0].into()];
            rule.commands = vec![ShellCommand { directory: top.to_owned(), args, redirection: None, is_literal: true }];
        }
        // Some releases show the arguments of a response file in the command too, in front of the file's name.
        let inputs =
            HashSet::<&[u8]>::from_iter(self.inputs.iter().copied().filter(|name| is_object(name) || is_library(name)));
        for ShellCommand { args, .. } in &mut rule.commands {
            let names_inputs = args.iter().any(|arg| inputs.contains(&arg[..]));
            let is_repeated =
                |before: &[BString]| self.params.as_ref().map_or(names_inputs, |(_, own)| before.ends_with(own));
            if args.split_last().is_some_and(|(last, before)| {
                last.starts_with(b"@") && last.ends_with(b".params") && is_repeated(before)
            }) {
                args.pop();
            }
        }
        if let Some((path, args)) = &self.params {
            rule.response_file = Some((checked_path(path)?, shell_line(args)));
        }
        Ok(rule)
    }
}

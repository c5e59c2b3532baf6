//! Adds the rules of a build tool, which declare their inputs and outputs.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_formats::IndexSet;
use nvar_formats::archive::base_name;
use nvar_input::{Bytes, path_bytes};
use nvar_link::{Command, Tool};

use super::{CustomRule, TreeReader};
use crate::names::{is_binary, is_library, is_object};
use crate::operation::{Operation, is_file_tool};
use crate::overlay::{OverlayEntry, Position, resolve};
use crate::rules::Rule;
use crate::step::{Action, Step};
use crate::tree::UnknownCommand;

impl TreeReader<'_, '_> {
    pub(crate) fn add_rule(&mut self, rule: Rule) -> Result<(), &'static str> {
        self.position = Position { rule: self.position.rule + 1, command: 0 };
        let (system, top) = (self.tree.system, self.tree.top.clone());
        let resolved = |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|path| resolve(system, &top.join(path))));
        let outputs = resolved(&rule.outputs);
        if rule.is_alias {
            self.budget.spend_on_args(outputs.len().saturating_mul(rule.inputs.len()))?;
            let inputs = resolved(&rule.inputs);
            self.aliases.extend(outputs.into_iter().map(|output| (output, inputs.clone())));
            return Ok(());
        }
        if let Some((path, text)) = &rule.response_file {
            let text = OverlayEntry::Text(Bytes::new(text.to_vec()));
            self.tree.start.put(&resolve(system, &top.join(path)), self.position, text);
            self.position.command += 1;
        }
        let operations = self.operations_of_rule(&rule, &outputs)?;
        let Some(first) = outputs.first() else { return Ok(()) };
        if !operations.is_empty() && self.declared.insert(first.clone()) {
            self.budget.spend_on_args(rule.inputs.len().saturating_mul(operations.len()))?;
            let mut template = Step {
                position: self.position,
                line: None,
                directory: top.clone(),
                output: first.clone(),
                inputs: resolved(&rule.inputs),
                target_directory: rule.target_directory.as_ref().map(|directory| resolve(system, &top.join(directory))),
                action: Action::Unmodelled,
                made: None,
            };
            let last_steps: HashMap<_, _> = operations
                .iter()
                .enumerate()
                .filter_map(|(index, (_, operation))| Some((written_by(operation)?.clone(), index)))
                .collect();
            for (index, (directory, operation)) in operations.into_iter().enumerate() {
                // The real file can only be what the last command that writes it has left.
                let kept =
                    written_by(&operation).filter(|&output| last_steps[output] == index && outputs.contains(output));
                template.made = kept.and_then(|output| rule.last_run.time_of(system, output));
                directory.clone_into(&mut template.directory);
                self.apply(operation, &template);
            }
        } else if operations.is_empty() {
            self.add_rule_without_steps(&rule, outputs);
        }
        Ok(())
    }

    /// Returns the operations of a rule, each with its directory. A rule that only touches the files of others, as `clean`
    /// and `install` do, has none.
    fn operations_of_rule<'r>(
        &self,
        rule: &'r Rule,
        outputs: &[PathBuf],
    ) -> Result<Vec<(&'r Path, Operation)>, &'static str> {
        let mut operations = Vec::new();
        for command in &rule.commands {
            operations.extend(
                self.operations_of(command, rule.is_declared_link)?
                    .into_iter()
                    .map(|each| (command.directory.as_path(), each)),
            );
        }
        let outputs: IndexSet<_> = outputs.iter().collect();
        // The output of an unknown link is a guess, whereas the rule declares its own.
        let mut unknown_link = None;
        operations.retain(|(_, operation)| match operation {
            Operation::Step { action: Action::UnknownLink(program), .. } => {
                unknown_link.get_or_insert_with(|| program.clone());
                false
            }
            Operation::Compile(_) | Operation::Unknown(_) => false,
            _ => true,
        });
        let is_modelled = |(_, operation): &(_, Operation)| match operation {
            Operation::Step { action: Action::Link(_) | Action::Archive(_) | Action::DeviceArchive, .. } => true,
            Operation::Step { action: Action::Unmodelled, .. } => false,
            _ => written_by(operation).is_some_and(|path| outputs.contains(path)),
        };
        let has_modelled = operations.iter().any(is_modelled);
        let written: HashSet<_> =
            operations.iter().filter_map(|(_, operation)| written_by(operation).cloned()).collect();
        operations.retain(|(_, operation)| {
            has_modelled && !matches!(operation, Operation::Remove(path) if !written.contains(path))
        });

        let is_written = outputs.first().is_some_and(|&first| has_modelled && written.contains(first));
        let has_objects = rule.inputs.iter().any(|input| is_object(path_bytes(input)));
        let makes_binary = outputs.iter().any(|output| is_binary(path_bytes(output)));
        // A script that runs after a link, such as one of CMake's POST_BUILD commands, is no link itself.
        let unknown_link = unknown_link
            .filter(|program| Tool::named_by(program).is_some() || !is_written && (makes_binary || has_objects));
        let unknown_link = unknown_link.or_else(|| {
            (!is_written
                && (rule.is_declared_link
                    || has_objects && makes_binary && !has_modelled && !only_uses_file_tools(rule)))
            .then(|| main_program(rule))
        });
        let action =
            unknown_link.map(Action::UnknownLink).or((has_modelled && !is_written).then_some(Action::Unmodelled));
        if let Some((action, &output)) = action.zip(outputs.first()) {
            let directory = rule.commands.first().map_or(Path::new("/"), |command| &command.directory);
            operations.push((directory, Operation::Step { output: output.clone(), inputs: Vec::new(), action }));
        }
        Ok(operations)
    }

    fn add_rule_without_steps(&mut self, rule: &Rule, outputs: Vec<PathBuf>) {
        let top = self.tree.top.clone();
        let inputs = || rule.inputs.iter().chain(&rule.newest_header).map(|input| top.join(input));
        let reads_binary =
            rule.inputs.iter().map(|input| path_bytes(input)).any(|name| is_object(name) || is_library(name));
        let (objects, others): (Vec<_>, Vec<_>) =
            outputs.into_iter().partition(|output| is_object(path_bytes(output)) && !reads_binary);
        for object in objects {
            let outdated = self.freshness.of_object(&object, inputs(), &rule.commands, rule.last_run, self.budget);
            self.add_object(&object, outdated);
        }
        if others.is_empty() {
            return;
        }
        let inputs = inputs().map(|input| resolve(self.tree.system, &input)).collect();
        let custom = Rc::new(CustomRule { position: self.position, inputs, last_run: rule.last_run });
        for output in others {
            // An ExternalProject ends by writing a `-complete` stamp, and need not declare its libraries.
            if let Some(name) = base_name(path_bytes(&output)).strip_suffix(b"-complete")
                && self.tree.system.identity(&output).is_err()
            {
                self.unknown_commands.push(UnknownCommand { position: self.position, name: name.into(), paths: None });
            }
            self.custom_rules.insert(output, Rc::clone(&custom));
        }
    }
}

/// Returns the file that an operation leaves behind.
fn written_by(operation: &Operation) -> Option<&PathBuf> {
    match operation {
        Operation::Step { output: path, .. }
        | Operation::WriteText(path, _)
        | Operation::Symlink { link: path, .. } => Some(path),
        Operation::Compile(_) | Operation::Remove(_) | Operation::MakeDirectory(_) | Operation::Unknown(_) => None,
    }
}

fn only_uses_file_tools(rule: &Rule) -> bool {
    let programs = rule.commands.iter().filter_map(|command| Command::after_launchers(&command.args).first());
    programs.into_iter().all(|program| is_file_tool(program) || Tool::named_by(program).is_some())
}

/// Returns the program of the rule's longest command, since the other commands only prepare or clean up.
fn main_program(rule: &Rule) -> BString {
    let commands = rule.commands.iter().map(|command| Command::after_launchers(&command.args));
    let own = commands.filter(|args| args.first().is_some_and(|first| first != ":" && base_name(first) != b"cmake"));
    own.max_by_key(|args| args.len()).map_or_else(|| "a shell".into(), |args| args[0].clone())
}

//! Adds the lines of a list of commands, which declare nothing, and may be mixed with the messages of a log.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_input::{FileSystem, as_path, directory_of, max_args_in};
use nvar_link::{Command, LibtoolLink, Tool};

use super::TreeReader;
use crate::freshness::{LastRun, Outdated};
use crate::libtool;
use crate::names::is_object;
use crate::operation::{Operation, is_file_tool};
use crate::overlay::{OverlayEntry, Position, resolve};
use crate::rules::command_list::Line;
use crate::rules::shell::{ShellCommand, Surroundings, commands_with};
use crate::rules::{check_length, makefiles};
use crate::step::{Action, Step};
use crate::tree::UnknownCommand;

impl TreeReader<'_, '_> {
    pub(crate) fn add_line(&mut self, line: &Line) -> Result<(), String> {
        if !self.is_ordered {
            self.position = Position { rule: self.position.rule + 1, command: 0 };
        }
        check_length(line.text)?;
        // `make -n` leaves out the libraries that are up to date, but still enters their directories.
        self.add_directory(line.directory);
        self.add_directory(&line.directory.join(libtool::DIRECTORY));
        for command in commands_with(line.text, line.directory, self) {
            if self.echoes.remove(&command) {
                continue;
            }
            let files = self.tree.start.view(&command.directory, self.position);
            let script =
                makefiles::link_script(&command, self.tree.system, self.budget).map_err(|error| error.to_string())?;
            if let Some(commands) = &script {
                self.echoes = commands.iter().cloned().collect();
            }
            let link = LibtoolLink::of(&command.args).filter(|_| command.is_literal);
            // libtool's objects are files that name the real ones, so its commands no longer show them.
            let inputs = link.iter().flat_map(|link| link.args).filter(|arg| arg.ends_with(b".lo"));
            let inputs = Vec::from_iter(inputs.map(|name| resolve(&files, &command.directory.join(as_path(name)))));
            let script =
                script.or_else(|| self.libtool.expand(link.as_ref()?, &command.directory, &files, self.budget));
            for command in script.unwrap_or_else(|| vec![command]) {
                self.add_command(&command, &inputs, line.number)?;
            }
        }
        Ok(())
    }

    fn add_command(&mut self, command: &ShellCommand, inputs: &[PathBuf], line: u64) -> Result<(), &'static str> {
        if !self.is_command(command) {
            return Ok(());
        }
        let template = Step {
            position: self.position,
            line: Some(line),
            directory: command.directory.clone(),
            output: PathBuf::new(),
            inputs: inputs.to_vec(),
            target_directory: None,
            action: Action::Unmodelled,
            // A list does not say what a command depends on, so nothing shows that its old output is up to date.
            made: None,
        };
        for operation in self.operations_of(command, false)? {
            match &operation {
                Operation::Compile(object) => self.add_compilation(object, command),
                Operation::Step { output, .. } => self.add_inputs(command, output),
                Operation::Unknown(paths) => self.unknown_commands.push(UnknownCommand {
                    position: self.position,
                    name: Command::after_launchers(&command.args)[0].clone(),
                    paths: Some(paths.clone()),
                }),
                _ => {}
            }
            self.apply(operation, &template);
        }
        Ok(())
    }

    /// Records the objects that a command reads. `make -n` does not compile those that are up to date, so only their
    /// users show where they are.
    fn add_inputs(&mut self, command: &ShellCommand, output: &Path) {
        let files = self.tree.start.view(&command.directory, self.position);
        let names = command.args.iter().filter(|arg| !arg.starts_with(b"-") && is_object(arg));
        let paths = names.map(|name| resolve(&files, &command.directory.join(as_path(name))));
        let objects = Vec::from_iter(paths.filter(|path| path != output));
        let is_absent = |path: &PathBuf| files.entry(path).is_none() && self.tree.system.identity(path).is_err();
        // If none of them exists, it is likelier that nvar runs in the wrong directory than that the command is wrong.
        if self.is_ordered && objects.iter().all(is_absent) {
            objects.iter().for_each(|object| self.add_object(object, Some(Outdated::Missing)));
            self.position.command += 1;
        } else {
            objects.iter().for_each(|object| self.add_directory(directory_of(object)));
        }
    }

    /// Whether a line of a log is a command, and not a message such as `Linking CXX static library libx.a`.
    fn is_command(&self, command: &ShellCommand) -> bool {
        let args = Command::after_launchers(&command.args);
        let Some(program) = args.first().filter(|program| !program.ends_with(b":")) else { return false };
        let is_installed = || {
            let path = self.tree.system.variable("PATH").unwrap_or_default();
            std::env::split_paths(&path)
                .any(|directory| self.tree.system.identity(&directory.join(as_path(program))).is_ok())
        };
        // Messages start with a capital, or with a file's name and a line number.
        let is_named_like_program =
            program.iter().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"_+-.".contains(byte));
        let is_path = program.contains(&b'/') && !program.contains(&b':');
        args.iter().any(|arg| arg == "-o")
            || is_path
            || is_named_like_program && (is_file_tool(program) || Tool::named_by(program).is_some() || is_installed())
    }

    fn add_compilation(&mut self, object: &Path, command: &ShellCommand) {
        let hash = self.compilations.hasher().hash_one(&command.args);
        if let Some((position, earlier)) = self.compilations.insert(object.to_owned(), (self.position, hash))
            && earlier != hash
        {
            self.tree.start.put(object, position, OverlayEntry::Outdated(Outdated::CompiledTwice));
        }
        let commands = std::slice::from_ref(command);
        let outdated = self.freshness.of_object(object, std::iter::empty(), commands, LastRun::default(), self.budget);
        self.add_object(object, outdated);
    }
}

impl Surroundings for TreeReader<'_, '_> {
    fn variable(&self, name: &str) -> Option<BString> {
        Some(self.tree.system.variable(name)?.into_encoded_bytes().into())
    }

    fn text_of(&self, file: &Path) -> Option<BString> {
        let text = self.tree.start.view(&self.tree.top, self.position).read(file).ok()?;
        self.budget.spend_on_args(max_args_in(&text)).and_then(|()| self.budget.spend_on_text(&text)).ok()?;
        Some(text[..].into())
    }

    fn names_in(&self, directory: &Path) -> Option<Vec<BString>> {
        let files = self.tree.start.view(directory, self.position);
        let real = self.tree.system.list(directory).unwrap_or_default();
        let real = real.iter().filter_map(|entry| entry.path.file_name());
        let resolved = files.real_path(Path::new(".")).unwrap_or_else(|_| resolve(&files, directory));
        let names = BTreeSet::from_iter(real.chain(self.tree.start.names_in(&resolved).map(AsRef::as_ref)));
        self.budget.spend_on_args(names.len()).ok()?;
        let exists = |name: &&std::ffi::OsStr| !matches!(files.entry(Path::new(name)), Some(OverlayEntry::Removed));
        Some(names.into_iter().filter(exists).map(|name| name.as_encoded_bytes().into()).collect())
    }
}

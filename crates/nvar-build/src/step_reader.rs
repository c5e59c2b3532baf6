//! Finds the step among a rule's commands.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use hashbrown::HashSet;
use nvar_formats::archive::base_name;
use nvar_input::{Dialect, FileSystem, ResponseFiles, as_path, max_args_in, path_bytes};
use nvar_link::{Command, Purpose, Tool};

use crate::ShellCommand;
use crate::budget::Budget;
use crate::overlay::resolve;
use crate::rules::rule::Rule;
use crate::step::{Action, Step, named_output};

/// These take objects and link nothing.
const FILE_TOOLS: [&str; 14] =
    [":", "cmake", "cp", "mv", "ln", "rm", "mkdir", "touch", "echo", "true", "install", "ranlib", "strip", "nm"];

impl Step {
    /// `files` has the rule's response file.
    pub(crate) fn of(
        rule: &Rule,
        top: &Path,
        files: &dyn FileSystem,
        budget: &Budget,
    ) -> Result<Option<Self>, &'static str> {
        let reader = Reader { rule, top, files, budget, outputs: OnceCell::new() };
        let Some(Work { directory, output, action, unknown_launcher }) = reader.work()? else { return Ok(None) };
        budget.spend_on_args(rule.inputs.len())?;
        let inputs = match &action {
            // What else it waits for, it does not read.
            Action::Archive(members) | Action::DeviceArchive(members) => members.clone(),
            _ => rule.inputs.iter().map(|input| reader.below_top(input)).collect(),
        };
        let args = match &action {
            Action::DeviceLink(args) | Action::HostLink(args) => reader.spelled_out(args, directory)?,
            _ => Vec::new(),
        };
        let target_directory = rule.target_directory.as_ref().map(|directory| reader.below_top(directory));
        let links =
            rule.commands.iter().filter(|command| Command::purpose(reader.split_launcher(command).1) != Purpose::Other);
        let has_further_link =
            links.count() > usize::from(!matches!(action, Action::Archive(_) | Action::DeviceArchive(_)));
        Ok(Some(Self {
            directory: directory.to_owned(),
            output,
            inputs,
            target_directory,
            action,
            args,
            unknown_launcher,
            has_further_link,
        }))
    }
}

struct Reader<'a> {
    rule: &'a Rule,
    top: &'a Path,
    files: &'a dyn FileSystem,
    budget: &'a Budget,
    /// Resolved. Most rules compile, and never need them.
    outputs: OnceCell<HashSet<PathBuf>>,
}

/// What the command that writes a rule's output does.
struct Work<'a> {
    pub(super) directory: &'a Path,
    pub(super) output: PathBuf,
    pub(super) action: Action,
    pub(super) unknown_launcher: Option<BString>,
}

impl<'a> Reader<'a> {
    /// The first link counts, and an archive may be filled by several commands.
    fn work(&self) -> Result<Option<Work<'a>>, &'static str> {
        let mut found: Option<Work> = None;
        for command in self.rule.commands.iter().filter(|command| command.is_literal) {
            let (unknown, args) = self.split_launcher(command);
            if Command::purpose(args) != Purpose::Other {
                found = found.or_else(|| self.linking(command, unknown, args));
            } else if let Some(new) = self.archiving(args, &command.directory)? {
                match (&mut found, new) {
                    (
                        Some(Work { action: Action::Archive(earlier), .. }),
                        Work { action: Action::Archive(members) | Action::DeviceArchive(members), .. },
                    ) => earlier.extend(members),
                    (_, new) => found = Some(new),
                }
            }
        }
        Ok(found.or_else(|| self.unknown_link()))
    }

    /// The words of a launcher that nvar does not know, and those from the tool on.
    fn split_launcher(&self, command: &'a ShellCommand) -> (&'a [BString], &'a [BString]) {
        let args = Command::behind_launchers(&command.args);
        let is_tool = |arg: &BString| !arg.starts_with(b"-") && (Tool::named_by(arg).is_some() || is_archiver(arg));
        let may_have_one = self.rule.is_declared_link && args.first().is_some_and(|first| base_name(first) != b"nvar");
        args.split_at(may_have_one.then(|| args.iter().position(is_tool)).flatten().unwrap_or(0))
    }

    fn linking(&self, command: &'a ShellCommand, unknown: &[BString], args: &[BString]) -> Option<Work<'a>> {
        let output = match named_output(args) {
            Some(name) => self.as_output(&command.directory, name)?,
            None => self.below_top(self.rule.outputs.first()?),
        };
        let action = link(if unknown.is_empty() { &command.args } else { args }.to_vec());
        Some(Work { directory: &command.directory, output, action, unknown_launcher: unknown.first().cloned() })
    }

    fn archiving(&self, args: &[BString], directory: &'a Path) -> Result<Option<Work<'a>>, &'static str> {
        let (tool, rest) = match args {
            [program, tool, rest @ ..] if base_name(program) == b"nvar" => (&tool[..], rest),
            [program, rest @ ..] if is_archiver(program) => (&b"ar"[..], rest),
            _ => return Ok(None),
        };
        let rest = self.spelled_out(rest, directory)?;
        let [key, archive, members @ ..] = &rest[..] else { return Ok(None) };
        let only_adds =
            key.iter().all(|letter| b"-qrcsuvDUT".contains(letter)) && key.iter().any(|letter| b"qr".contains(letter));
        let action = match tool {
            _ if rest[1..].iter().any(|arg| arg.starts_with(b"-")) => return Ok(None),
            b"extract" if key == "--archive" => Action::DeviceArchive,
            b"ar" if only_adds => Action::Archive,
            _ => return Ok(None),
        };
        Ok(self.as_output(directory, archive).map(|output| {
            let members = members.iter().map(|name| resolve(self.files, &directory.join(as_path(name))));
            Work { directory, output, action: action(members.collect()), unknown_launcher: None }
        }))
    }

    fn unknown_link(&self) -> Option<Work<'a>> {
        let output = self.below_top(self.rule.outputs.first().filter(|_| may_link(self.rule))?);
        Some(Work {
            directory: self.top,
            output,
            action: Action::Unknown(main_program(self.rule)),
            unknown_launcher: None,
        })
    }

    /// The path of a file that a command names, if it is among the rule's outputs.
    fn as_output(&self, directory: &Path, name: &[u8]) -> Option<PathBuf> {
        let outputs =
            self.outputs.get_or_init(|| self.rule.outputs.iter().map(|output| self.below_top(output)).collect());
        outputs.get(&resolve(self.files, &directory.join(as_path(name)))).cloned()
    }

    fn below_top(&self, path: &Path) -> PathBuf {
        resolve(self.files, &self.top.join(path))
    }

    /// Build tools nest no response files.
    fn spelled_out(&self, args: &[BString], directory: &Path) -> Result<Vec<BString>, &'static str> {
        self.budget.spend_on_args(args.len())?;
        let (mut all, mut response_files) = (Vec::new(), ResponseFiles::default());
        for (position, arg) in args.iter().enumerate() {
            let follows_option =
                args[..position].last().is_some_and(|last| last == "--options-file" || last == "-optf");
            let (name, dialect) = match (arg.strip_prefix(b"@"), arg.strip_prefix(b"--options-file=")) {
                (Some(name), _) => (name, Dialect::Gnu),
                (_, Some(name)) => (name, Dialect::Nvidia),
                _ if follows_option => (&arg[..], Dialect::Nvidia),
                _ => {
                    all.push(arg.clone());
                    continue;
                }
            };
            let Ok(text) = self.files.read(&directory.join(as_path(name))) else {
                all.push(arg.clone());
                continue;
            };
            self.budget.spend_on_text(&text)?;
            self.budget.spend_on_args(max_args_in(&text))?;
            // The check of the link reports a file that is over the limits of one command.
            all.extend(response_files.read(dialect, || Ok(text)).unwrap_or_else(|_| vec![arg.clone()]));
        }
        Ok(all)
    }
}

fn link(args: Vec<BString>) -> Action {
    let is_nvlink =
        Command::behind_launchers(&args).first().and_then(|program| Tool::named_by(program)) == Some(Tool::Nvlink);
    match is_nvlink || args.iter().any(|arg| arg == "-dlink" || arg == "--device-link") {
        true => Action::DeviceLink(args),
        false => Action::HostLink(args),
    }
}

/// Such as `llvm-ar`, or `x86_64-linux-gnu-gcc-ar-12`.
fn is_archiver(program: &[u8]) -> bool {
    base_name(program).split_str("-").any(|part| part == b"ar")
}

/// Whether a rule may be a link, though none of its commands was read as one.
fn may_link(rule: &Rule) -> bool {
    let is_object = |name: &[u8]| [".o", ".obj", ".lo"].iter().any(|ending| name.ends_with_str(ending));
    let is_binary = |path: &PathBuf| {
        let name = base_name(path_bytes(path));
        !name.contains(&b'.')
            || name.contains_str(".so.")
            || [".so", ".exe", ".out", ".x", ".la"].iter().any(|ending| name.ends_with_str(ending))
    };
    let (has_objects, makes_binary) =
        (rule.inputs.iter().any(|input| is_object(path_bytes(input))), rule.outputs.iter().any(is_binary));
    let may_be_linker = |command: &ShellCommand| {
        let args = Command::behind_launchers(&command.args);
        let has = |option: &str| args.iter().any(|arg| arg == option);
        let Some(program) = args.first().map(|program| base_name(program)) else { return false };
        let is_driver =
            [&b"cc"[..], b"cxx", b"++", b"CC", b"fort", b"f90", b"ftn"].iter().any(|ending| program.ends_with(ending));
        let by_files = has_objects && (makes_binary || has("-o")) || is_driver && makes_binary && has("-o");
        let compiles = has("-c") && named_output(args).is_some_and(|output| is_object(output));
        Command::purpose(args) != Purpose::Other
            || by_files && !compiles && !FILE_TOOLS.iter().any(|tool| program == tool.as_bytes())
    };
    rule.is_declared_link || rule.commands.iter().any(may_be_linker)
}

/// That of the longest command, since the others only tidy up.
fn main_program(rule: &Rule) -> BString {
    let commands = rule.commands.iter().map(|command| Command::behind_launchers(&command.args));
    let own = commands.filter(|args| args.first().is_some_and(|first| first != ":" && base_name(first) != b"cmake"));
    own.max_by_key(|args| args.len()).map_or_else(|| "a shell".into(), |args| args[0].clone())
}

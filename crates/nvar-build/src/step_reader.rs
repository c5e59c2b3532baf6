//! Finds the step among a rule's commands.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use hashbrown::HashSet;
use nvar_formats::archive::base_name;
use nvar_link::Purpose;
use nvar_link::as_word;
use nvar_link::{Command, FileSystem, Tool, as_path, most_words_in, split_words};

use crate::ShellCommand;
use crate::allowance::Allowance;
use crate::forecast::resolve;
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
        allowance: &Allowance,
    ) -> Result<Option<Self>, &'static str> {
        let reader = Reader { rule, top, files, allowance, outputs: OnceCell::new() };
        let Some(Work { directory, output, action, unknown_launcher }) = reader.work()? else { return Ok(None) };
        allowance.spend_on_words(rule.inputs.len())?;
        let inputs = match &action {
            // What else it waits for, it does not read.
            Action::Archive(members) | Action::DeviceArchive(members) => members.clone(),
            _ => rule.inputs.iter().map(|input| reader.below_top(input)).collect(),
        };
        let words = match &action {
            Action::DeviceLink(words) | Action::HostLink(words) => reader.spelled_out(words, directory)?,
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
            words,
            unknown_launcher,
            has_further_link,
        }))
    }
}

struct Reader<'a> {
    rule: &'a Rule,
    top: &'a Path,
    files: &'a dyn FileSystem,
    allowance: &'a Allowance,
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
            let (unknown, words) = self.split_launcher(command);
            if Command::purpose(words) != Purpose::Other {
                found = found.or_else(|| self.linking(command, unknown, words));
            } else if let Some(new) = self.archiving(words, &command.directory)? {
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
        let words = Command::behind_launchers(&command.words);
        let is_tool = |word: &BString| !word.starts_with(b"-") && (Tool::named_by(word).is_some() || is_archiver(word));
        let may_have_one = self.rule.is_declared_link && words.first().is_some_and(|first| base_name(first) != b"nvar");
        words.split_at(may_have_one.then(|| words.iter().position(is_tool)).flatten().unwrap_or(0))
    }

    fn linking(&self, command: &'a ShellCommand, unknown: &[BString], words: &[BString]) -> Option<Work<'a>> {
        let output = match named_output(words) {
            Some(name) => self.as_output(&command.directory, name)?,
            None => self.below_top(self.rule.outputs.first()?),
        };
        let action = link(if unknown.is_empty() { &command.words } else { words }.to_vec());
        Some(Work { directory: &command.directory, output, action, unknown_launcher: unknown.first().cloned() })
    }

    fn archiving(&self, words: &[BString], directory: &'a Path) -> Result<Option<Work<'a>>, &'static str> {
        let (tool, rest) = match words {
            [program, tool, rest @ ..] if base_name(program) == b"nvar" => (&tool[..], rest),
            [program, rest @ ..] if is_archiver(program) => (&b"ar"[..], rest),
            _ => return Ok(None),
        };
        let rest = self.spelled_out(rest, directory)?;
        let [key, archive, members @ ..] = &rest[..] else { return Ok(None) };
        let only_adds =
            key.iter().all(|letter| b"-qrcsuvDUT".contains(letter)) && key.iter().any(|letter| b"qr".contains(letter));
        let action = match tool {
            _ if rest[1..].iter().any(|word| word.starts_with(b"-")) => return Ok(None),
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
    fn spelled_out(&self, words: &[BString], directory: &Path) -> Result<Vec<BString>, &'static str> {
        self.allowance.spend_on_words(words.len())?;
        let mut all = Vec::new();
        for (position, word) in words.iter().enumerate() {
            let is_named =
                words[..position].last().is_some_and(|option| option == "--options-file" || option == "-optf");
            let file = word.strip_prefix(b"@").or(word.strip_prefix(b"--options-file=")).or(is_named.then_some(word));
            match file.map(|name| self.files.read(&directory.join(as_path(name)))) {
                Some(Ok(text)) => {
                    self.allowance.spend_on_text(&text)?;
                    self.allowance.spend_on_words(most_words_in(&text))?;
                    all.extend(split_words(&text, b"'\""));
                }
                _ => all.push(word.clone()),
            }
        }
        Ok(all)
    }
}

fn link(words: Vec<BString>) -> Action {
    let is_nvlink =
        Command::behind_launchers(&words).first().and_then(|program| Tool::named_by(program)) == Some(Tool::Nvlink);
    match is_nvlink || words.iter().any(|word| word == "-dlink" || word == "--device-link") {
        true => Action::DeviceLink(words),
        false => Action::HostLink(words),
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
        let name = base_name(as_word(path));
        !name.contains(&b'.')
            || name.contains_str(".so.")
            || [".so", ".exe", ".out", ".x", ".la"].iter().any(|ending| name.ends_with_str(ending))
    };
    let (has_objects, makes_binary) =
        (rule.inputs.iter().any(|input| is_object(as_word(input))), rule.outputs.iter().any(is_binary));
    let may_be_linker = |command: &ShellCommand| {
        let words = Command::behind_launchers(&command.words);
        let has = |option: &str| words.iter().any(|word| word == option);
        let Some(program) = words.first().map(|program| base_name(program)) else { return false };
        let is_driver =
            [&b"cc"[..], b"cxx", b"++", b"CC", b"fort", b"f90", b"ftn"].iter().any(|ending| program.ends_with(ending));
        let by_files = has_objects && (makes_binary || has("-o")) || is_driver && makes_binary && has("-o");
        let compiles = has("-c") && named_output(words).is_some_and(|output| is_object(output));
        Command::purpose(words) != Purpose::Other
            || by_files && !compiles && !FILE_TOOLS.iter().any(|tool| program == tool.as_bytes())
    };
    rule.is_declared_link || rule.commands.iter().any(may_be_linker)
}

/// That of the longest command, since the others only tidy up.
fn main_program(rule: &Rule) -> BString {
    let commands = rule.commands.iter().map(|command| Command::behind_launchers(&command.words));
    let own = commands.filter(|words| words.first().is_some_and(|first| first != ":" && base_name(first) != b"cmake"));
    own.max_by_key(|words| words.len()).map_or_else(|| "a shell".into(), |words| words[0].clone())
}

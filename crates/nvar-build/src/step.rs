//! The rules that nvar can stand in for: links, archives and device-only archives.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nvar_formats::archive::base_name;
use nvar_link::{Command, FileSystem, Tool, as_path, split_words};

use crate::forecast::resolve;
use crate::rules::Rule;
use crate::rules::shell::ShellCommand;

/// Paths are absolute, and free of links in all but their last part.
pub(crate) struct Step {
    pub(crate) folder: PathBuf,
    pub(crate) output: PathBuf,
    pub(crate) inputs: Vec<PathBuf>,
    pub(crate) target_folder: Option<PathBuf>,
    pub(crate) action: Action,
    /// Those of a link, with its response files spelled out.
    pub(crate) words: Vec<BString>,
    /// A program in front of the link, of which nvar does not know whether it leaves that as it is.
    pub(crate) unknown_launcher: Option<BString>,
}

pub(crate) enum Action {
    DeviceLink(Vec<BString>),
    HostLink(Vec<BString>),
    Archive(Vec<PathBuf>),
    DeviceArchive(Vec<PathBuf>),
    /// A link by this program, which nvar does not know.
    Unknown(BString),
}

impl Step {
    /// `files` has the rule's response file.
    pub(crate) fn of(rule: &Rule, top: &Path, files: &dyn FileSystem) -> Option<Self> {
        let writes = |command: &ShellCommand, name: &[u8]| {
            let path = resolve(files, &command.folder.join(as_path(name)));
            rule.outputs.iter().any(|output| resolve(files, &top.join(output)) == path).then_some(path)
        };
        let first_output = || Some(resolve(files, &top.join(rule.outputs.first()?)));
        let mut found: Option<(&ShellCommand, PathBuf, Action)> = None;
        let mut unknown_launcher = None;
        for command in &rule.commands {
            let known = Command::behind_launchers(&command.words);
            let is_tool =
                |word: &BString| !word.starts_with(b"-") && (Tool::named_by(word).is_some() || is_archiver(word));
            let unknown = known
                .iter()
                .position(is_tool)
                .filter(|_| rule.is_declared_link && base_name(&known[0]) != b"nvar")
                .unwrap_or(0);
            let words = &known[unknown..];
            if Command::is_link(words) {
                let whole = if unknown == 0 { &command.words[..] } else { words };
                let output = named_output(words).map_or_else(first_output, |name| writes(command, name));
                if let (None, Some(output)) = (&found, output) {
                    found = Some((command, output, link(whole.to_vec())));
                    unknown_launcher = known[..unknown].first().cloned();
                }
            } else if let Some((is_device_only, archive, members)) = archiving(words, &command.folder, files)
                && let Some(output) = writes(command, &archive)
            {
                let members = members.iter().map(|name| resolve(files, &command.folder.join(as_path(name))));
                match &mut found {
                    Some((_, _, Action::Archive(earlier))) => earlier.extend(members),
                    _ if is_device_only => found = Some((command, output, Action::DeviceArchive(members.collect()))),
                    _ => found = Some((command, output, Action::Archive(members.collect()))),
                }
            }
        }
        let (folder, output, action) = match found {
            Some((command, output, action)) => (command.folder.clone(), output, action),
            None if rule.is_declared_link => (top.to_owned(), first_output()?, Action::Unknown(main_program(rule))),
            None => return None,
        };
        let mut inputs = Vec::from_iter(rule.inputs.iter().map(|input| resolve(files, &top.join(input))));
        if let Action::Archive(members) | Action::DeviceArchive(members) = &action {
            // What else it waits for, it does not read.
            inputs.clone_from(members);
        }
        let target_folder = rule.target_folder.as_ref().map(|folder| resolve(files, &top.join(folder)));
        let words = match &action {
            Action::DeviceLink(words) | Action::HostLink(words) => spelled_out(words, &folder, files),
            _ => Vec::new(),
        };
        Some(Self { folder, output, inputs, target_folder, action, words, unknown_launcher })
    }

    pub(crate) fn target_name(&self) -> Option<String> {
        self.target_folder.as_deref().and_then(target_name)
    }

    pub(crate) fn makes_library(&self) -> bool {
        matches!(self.action, Action::HostLink(_))
            && self.words.iter().any(|word| word == "-shared" || word == "--shared")
    }
}

/// For a `CMakeFiles/<target>.dir`, or a path in one.
pub(crate) fn target_name(path: &Path) -> Option<String> {
    let own = path.ancestors().find(|folder| folder.parent().is_some_and(|parent| parent.ends_with("CMakeFiles")))?;
    own.file_name()?.to_str()?.strip_suffix(".dir").map(str::to_owned)
}

pub(crate) fn named_output(words: &[BString]) -> Option<&BString> {
    words.array_windows().rfind(|[option, _]| option == "-o").map(|[_, name]| name)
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

/// Whether it keeps only device code, the archive, and what goes into it.
fn archiving(words: &[BString], folder: &Path, files: &dyn FileSystem) -> Option<(bool, BString, Vec<BString>)> {
    let (program, rest) = words.split_first()?;
    let (tool, rest) = match (base_name(program), rest) {
        (b"nvar", [tool, rest @ ..]) => (&tool[..], rest),
        _ if is_archiver(program) => (&b"ar"[..], rest),
        _ => return None,
    };
    let rest = spelled_out(rest, folder, files);
    let [key, archive, members @ ..] = &rest[..] else { return None };
    let only_adds =
        key.iter().all(|letter| b"-qrcsuvDUT".contains(letter)) && key.iter().any(|letter| b"qr".contains(letter));
    let is_known = if tool == b"extract" { key == "--archive" } else { tool == b"ar" && only_adds };
    let has_options = rest[1..].iter().any(|word| word.starts_with(b"-"));
    (is_known && !has_options).then(|| (tool == b"extract", archive.clone(), members.to_vec()))
}

/// Build tools nest no response files.
fn spelled_out(words: &[BString], folder: &Path, files: &dyn FileSystem) -> Vec<BString> {
    let spell = |(position, word): (usize, &BString)| {
        let is_named = words[..position].last().is_some_and(|option| option == "--options-file" || option == "-optf");
        let file = word.strip_prefix(b"@").or(word.strip_prefix(b"--options-file=")).or(is_named.then_some(word));
        match file.map(|name| files.read(&folder.join(as_path(name)))) {
            Some(Ok(text)) => split_words(&text, b"'\""),
            _ => vec![word.clone()],
        }
    };
    words.iter().enumerate().flat_map(spell).collect()
}

/// That of the longest command, since the others only tidy up.
fn main_program(rule: &Rule) -> BString {
    let commands = rule.commands.iter().map(|command| Command::behind_launchers(&command.words));
    let own = commands.filter(|words| words.first().is_some_and(|first| first != ":" && base_name(first) != b"cmake"));
    own.max_by_key(|words| words.len()).map_or_else(|| "a shell".into(), |words| words[0].clone())
}

//! Finds the steps of a build, which are the rules whose outputs nvar can predict: links, archives and device-only
//! archives.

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
use crate::rules::Rule;

/// The position of a step in `Tree::steps`. It also indexes every list that has one item for each step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StepId(usize);

impl StepId {
    pub(crate) fn all(steps: &[Step]) -> impl Iterator<Item = Self> + use<> {
        (0..steps.len()).map(Self)
    }
}

impl<T> std::ops::Index<StepId> for [T] {
    type Output = T;

    fn index(&self, step: StepId) -> &T {
        &self[step.0]
    }
}

impl<T> std::ops::Index<StepId> for Vec<T> {
    type Output = T;

    fn index(&self, step: StepId) -> &T {
        &self[step.0]
    }
}

impl<T> std::ops::IndexMut<StepId> for Vec<T> {
    fn index_mut(&mut self, step: StepId) -> &mut T {
        &mut self[step.0]
    }
}

/// A build rule that links or archives. Its paths are absolute, and only their last parts may be symbolic links.
pub(crate) struct Step {
    pub(crate) directory: PathBuf,
    pub(crate) output: PathBuf,
    pub(crate) inputs: Vec<PathBuf>,
    /// CMake's `CMakeFiles/<target>.dir`.
    pub(crate) target_directory: Option<PathBuf>,
    pub(crate) action: Action,
    /// The arguments of a link, with its response files expanded.
    pub(crate) args: Vec<BString>,
    /// An unknown program that runs the link, and that may change its arguments.
    pub(crate) unknown_launcher: Option<BString>,
    /// Whether the rule runs another link too, which is not checked.
    pub(crate) has_further_link: bool,
}

/// What a step does. A link comes with its command, and an archive with its members.
pub(crate) enum Action {
    DeviceLink(Vec<BString>),
    HostLink(Vec<BString>),
    Archive(Vec<PathBuf>),
    /// A run of `nvar extract --archive`.
    DeviceArchive(Vec<PathBuf>),
    /// A link by this program, which nvar does not know or whose arguments only a shell could tell.
    Unknown(BString),
}

impl Step {
    pub(crate) fn target_name(&self) -> Option<String> {
        self.target_directory.as_deref().and_then(target_name)
    }

    pub(crate) fn makes_library(&self) -> bool {
        matches!(self.action, Action::HostLink(_)) && self.args.iter().any(|arg| arg == "-shared" || arg == "--shared")
    }
}

/// Returns the target's name for a `CMakeFiles/<target>.dir`, or for a path inside one.
pub(crate) fn target_name(path: &Path) -> Option<String> {
    let own =
        path.ancestors().find(|directory| directory.parent().is_some_and(|parent| parent.ends_with("CMakeFiles")))?;
    own.file_name()?.to_str()?.strip_suffix(".dir").map(str::to_owned)
}

/// Returns the value of the last `-o`.
pub(crate) fn named_output(args: &[BString]) -> Option<&BString> {
    args.array_windows().rfind(|[option, _]| option == "-o").map(|[_, name]| name)
}

/// Programs that take objects and link nothing.
const FILE_TOOLS: [&str; 14] =
    [":", "cmake", "cp", "mv", "ln", "rm", "mkdir", "touch", "echo", "true", "install", "ranlib", "strip", "nm"];

impl Step {
    /// Returns the step of a rule, if it links or archives. `files` must have the rule's response file.
    pub(crate) fn of(
        rule: &Rule,
        top: &Path,
        files: &dyn FileSystem,
        budget: &Budget,
    ) -> Result<Option<Self>, &'static str> {
        let reader = StepReader { rule, top, files, budget, outputs: OnceCell::new() };
        let Some(Work { directory, output, action, unknown_launcher }) = reader.work()? else { return Ok(None) };
        budget.spend_on_args(rule.inputs.len())?;
        let inputs = match &action {
            // An archiver reads only its members, whatever else the rule depends on.
            Action::Archive(members) | Action::DeviceArchive(members) => members.clone(),
            _ => rule.inputs.iter().map(|input| reader.below_top(input)).collect(),
        };
        let args = match &action {
            Action::DeviceLink(args) | Action::HostLink(args) => reader.expand_response_files(args, directory)?,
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

/// Finds the link or the archiver among the commands of one rule.
struct StepReader<'a> {
    rule: &'a Rule,
    top: &'a Path,
    files: &'a dyn FileSystem,
    budget: &'a Budget,
    /// The resolved outputs of the rule. Most rules only compile, and never need them.
    outputs: OnceCell<HashSet<PathBuf>>,
}

/// What the command that writes a rule's output does.
struct Work<'a> {
    directory: &'a Path,
    output: PathBuf,
    action: Action,
    unknown_launcher: Option<BString>,
}

impl<'a> StepReader<'a> {
    /// Finds the command that writes the output. Only the first link counts, but several commands may fill one archive.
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

    /// Splits a command into the arguments of an unknown launcher, and those from the linker or the archiver on.
    fn split_launcher(&self, command: &'a ShellCommand) -> (&'a [BString], &'a [BString]) {
        let args = Command::after_launchers(&command.args);
        let is_tool = |arg: &BString| !arg.starts_with(b"-") && (Tool::named_by(arg).is_some() || is_archiver(arg));
        let may_have_one = self.rule.is_declared_link && args.first().is_some_and(|first| base_name(first) != b"nvar");
        let start = if may_have_one { args.iter().position(is_tool).unwrap_or(0) } else { 0 };
        args.split_at(start)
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
        let rest = self.expand_response_files(rest, directory)?;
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
        if !may_link(self.rule) {
            return None;
        }
        let output = self.below_top(self.rule.outputs.first()?);
        Some(Work {
            directory: self.top,
            output,
            action: Action::Unknown(main_program(self.rule)),
            unknown_launcher: None,
        })
    }

    /// Returns the resolved path of a file that a command names, if it is among the rule's outputs.
    fn as_output(&self, directory: &Path, name: &[u8]) -> Option<PathBuf> {
        let outputs =
            self.outputs.get_or_init(|| self.rule.outputs.iter().map(|output| self.below_top(output)).collect());
        outputs.get(&resolve(self.files, &directory.join(as_path(name)))).cloned()
    }

    fn below_top(&self, path: &Path) -> PathBuf {
        resolve(self.files, &self.top.join(path))
    }

    /// Expands the response files among `args`. One level is enough, since build tools do not nest them.
    fn expand_response_files(&self, args: &[BString], directory: &Path) -> Result<Vec<BString>, &'static str> {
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
            // A file that exceeds the limits of one command is left for the check of the link to report.
            all.extend(response_files.read(dialect, || Ok(text)).unwrap_or_else(|_| vec![arg.clone()]));
        }
        Ok(all)
    }
}

fn link(args: Vec<BString>) -> Action {
    let is_nvlink =
        Command::after_launchers(&args).first().and_then(|program| Tool::named_by(program)) == Some(Tool::Nvlink);
    if is_nvlink || args.iter().any(|arg| arg == "-dlink" || arg == "--device-link") {
        Action::DeviceLink(args)
    } else {
        Action::HostLink(args)
    }
}

/// Whether a program is `ar`, under a name such as `llvm-ar` or `x86_64-linux-gnu-gcc-ar-12`.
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
        let args = Command::after_launchers(&command.args);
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

/// Returns the program of the rule's longest command, since the other commands only prepare or clean up.
fn main_program(rule: &Rule) -> BString {
    let commands = rule.commands.iter().map(|command| Command::after_launchers(&command.args));
    let own = commands.filter(|args| args.first().is_some_and(|first| first != ":" && base_name(first) != b"cmake"));
    own.max_by_key(|args| args.len()).map_or_else(|| "a shell".into(), |args| args[0].clone())
}

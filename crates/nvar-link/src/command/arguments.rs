//! Holds a command's arguments with its response files expanded, and writes them out again with changes.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use index_vec::{IndexVec, define_index_type};
use nvar_input::{
    Dialect, FileSystem, InputCause, InputError, Location, ResponseFileError, ResponseFiles, Unknown, as_path,
    split_list,
};

use super::syntax::{Meaning, Syntax};
use crate::problem::{HostLinkError, Problem};

/// The limit on nested response files. nvcc and nvlink give up sooner.
const MAX_DEPTH: usize = 64;
/// The limit on the number of `-l` options times the number of `-L` directories.
const MAX_LOOKUPS: usize = 5_000_000;

define_index_type! {
    /// The position of an argument in its command, counting those in response files.
    pub struct ArgumentId = usize;
}

/// Something that a command names, with its argument if a fix can change that.
#[derive(Clone)]
pub(crate) struct Named<T> {
    pub(crate) value: T,
    pub(crate) argument: Option<ArgumentId>,
}

/// One argument of a driver or a linker. It has an `ArgumentId` only if it is an entire argument of the user's command,
/// so that a fix can move it.
pub(crate) type Arg = Named<BString>;

impl Arg {
    pub(crate) fn fixed(text: impl Into<BString>) -> Self {
        Self { value: text.into(), argument: None }
    }
}

/// A file that a link opens.
#[derive(Clone)]
pub struct Input {
    pub path: PathBuf,
    pub argument: Option<ArgumentId>,
}

impl Input {
    /// Returns the last argument that brings this file into the link, if a fix can change it.
    pub(crate) fn argument_of(inputs: &[Self], file: &Path) -> Option<ArgumentId> {
        inputs.iter().rev().filter(|input| input.path == file).find_map(|input| input.argument)
    }
}

/// An option with its value, or a file.
#[derive(Clone)]
struct Argument {
    meaning: Meaning,
    /// The text as the user wrote it. This is empty for an argument from an environment variable.
    args: Vec<BString>,
    /// The response file or the comma-separated list that contains the argument.
    group: Option<ArgumentId>,
}

/// The arguments of a command. Each response file is followed by its contents.
#[derive(Clone, Default)]
pub(super) struct Arguments {
    list: IndexVec<ArgumentId, Argument>,
    response_files: ResponseFiles,
}

impl Arguments {
    pub(super) fn meanings(&self) -> impl DoubleEndedIterator<Item = (ArgumentId, &Meaning)> {
        self.list.iter_enumerated().map(|(id, argument)| (id, &argument.meaning))
    }

    pub(super) fn add_written(&mut self, args: &[BString], syntax: &Syntax, files: &dyn FileSystem) {
        self.add(args, syntax, files, None, 0);
    }

    /// Adds arguments that take effect but are left out of a rewritten command, such as `NVCC_APPEND_FLAGS`.
    pub(super) fn add_implied(&mut self, args: &[BString], syntax: &Syntax, files: &dyn FileSystem) {
        let start = self.list.next_idx();
        self.add_written(args, syntax, files);
        self.list[start..].iter_mut().for_each(|argument| argument.args.clear());
    }

    fn add(
        &mut self,
        mut args: &[BString],
        syntax: &Syntax,
        files: &dyn FileSystem,
        group: Option<ArgumentId>,
        depth: usize,
    ) {
        while let [arg, rest @ ..] = args {
            let (meaning, length) = syntax.read(arg, rest.first());
            let written;
            (written, args) = args.split_at(length);
            let Meaning::Option(name @ ("l" | "L" | "optf"), value) = meaning else {
                self.push(meaning, written.to_vec(), group);
                continue;
            };
            let parent = Some(self.push(Meaning::Group, written.to_vec(), group));
            for item in split_list(&value) {
                if name != "optf" {
                    let arg = [b"-", name.as_bytes(), &item].concat().into();
                    self.push(Meaning::Option(name, item), vec![arg], parent);
                    continue;
                }
                match self.read_options_file(&item, Dialect::Nvidia, files, depth) {
                    Ok(args) => self.add(&args, syntax, files, parent, depth + 1),
                    Err(unread) => {
                        self.push(unread, vec!["-optf".into(), item], parent);
                    }
                }
            }
        }
    }

    /// Adds a host tool's arguments without parsing them, and expands `@FILE`.
    pub(super) fn add_plain(&mut self, args: &[BString], files: &dyn FileSystem) {
        self.add_plain_in(args, files, None, 0);
    }

    fn add_plain_in(&mut self, args: &[BString], files: &dyn FileSystem, group: Option<ArgumentId>, depth: usize) {
        for arg in args {
            // If the file does not exist, GNU tools treat `@FILE` as an ordinary argument.
            let name = arg.strip_prefix(b"@").filter(|name| files.identity(as_path(name)).is_ok());
            match name.map(|name| self.read_options_file(name, Dialect::Gnu, files, depth)) {
                Some(Ok(args)) => {
                    let parent = self.push(Meaning::Group, vec![arg.clone()], group);
                    self.add_plain_in(&args, files, Some(parent), depth + 1);
                }
                Some(Err(unread)) => {
                    self.push(unread, vec![arg.clone()], group);
                }
                None => {
                    self.push(Meaning::File(arg.clone()), vec![arg.clone()], group);
                }
            }
        }
    }

    pub(super) fn plain(&self) -> impl Iterator<Item = (ArgumentId, &BString)> {
        self.meanings()
            .filter_map(|(id, meaning)| if let Meaning::File(arg) = meaning { Some((id, arg)) } else { None })
    }

    pub(super) fn is_grouped(&self, id: ArgumentId) -> bool {
        self.list[id].group.is_some()
    }

    pub(super) fn plain_args(&self) -> Result<Vec<Arg>, Problem> {
        let arg = |(id, meaning): (_, &Meaning)| match meaning {
            Meaning::File(arg) => Some(Ok(Arg { value: arg.clone(), argument: Some(id) })),
            Meaning::UnreadableOptionsFile(error) => Some(Err(HostLinkError::Unusable(error.clone()).into())),
            Meaning::Unread(error) => Some(Err(Unknown::Input(error.clone()).into())),
            _ => None,
        };
        self.meanings().filter_map(arg).collect()
    }

    /// If the search for the libraries would take too long, drops them and makes the verdict unknown.
    pub(super) fn limit_search(&mut self) {
        let count = |option: &str| {
            let in_argument = |argument: &Argument| match &argument.meaning {
                Meaning::Option(name, _) => usize::from(*name == &option[1..]),
                Meaning::File(arg) => {
                    arg.split(|&byte| byte == b',').filter(|part| part.starts_with(option.as_bytes())).count()
                }
                _ => 0,
            };
            self.list.iter().map(in_argument).sum::<usize>()
        };
        if count("-l").saturating_mul(count("-L")) > MAX_LOOKUPS {
            let cause = InputCause::TooManyLookups;
            let libraries = self.list.iter_mut().filter(|argument| matches!(argument.meaning, Meaning::Option("l", _)));
            libraries.for_each(|library| library.meaning = Meaning::Group);
            self.push(Meaning::Unread(InputError { location: Location::command_line(), cause }), Vec::new(), None);
        }
    }

    /// Expands `@FILE` in one list of arguments. All the lists share the limits on the response files of one command.
    pub(super) fn expand(&mut self, args: &[BString], files: &dyn FileSystem) -> Result<Vec<Arg>, Problem> {
        self.list.clear();
        self.add_plain(args, files);
        self.plain_args()
    }

    /// Reads a response file. If that fails, returns the `Meaning` that records the failure.
    fn read_options_file(
        &mut self,
        name: &[u8],
        dialect: Dialect,
        files: &dyn FileSystem,
        depth: usize,
    ) -> Result<Vec<BString>, Meaning> {
        let location = Location::file(as_path(name));
        if depth >= MAX_DEPTH {
            return Err(Meaning::UnreadableOptionsFile(location.error(InputCause::TooManyResponseFiles)));
        }
        self.response_files.read(dialect, || files.read(&location.file)).map_err(|error| match error {
            ResponseFileError::TooMany => {
                Meaning::UnreadableOptionsFile(location.error(InputCause::TooManyResponseFiles))
            }
            ResponseFileError::TooLarge(_) => Meaning::Unread(location.error(InputCause::ResponseFilesTooLarge)),
            // The tool can read a pipe or a device, and nvar must not consume it.
            ResponseFileError::Io(cause) if cause.kind() == ErrorKind::Unsupported => {
                Meaning::Unread(location.error(cause.to_string()))
            }
            ResponseFileError::Io(cause) => Meaning::UnreadableOptionsFile(location.error(cause.to_string())),
        })
    }

    fn push(&mut self, meaning: Meaning, args: Vec<BString>, group: Option<ArgumentId>) -> ArgumentId {
        self.list.push(Argument { meaning, args, group })
    }

    /// Returns the last wanted argument, or the outermost response file or list that contains it.
    pub(super) fn last_outermost(&self, is_wanted: impl Fn(&Meaning) -> bool) -> Option<ArgumentId> {
        let (id, _) = self.meanings().rfind(|(id, meaning)| is_wanted(meaning) && self.is_written(*id))?;
        self.groups_around(id).last().or(Some(id))
    }

    /// Returns the short names of the options.
    pub(super) fn option_names(&self) -> impl Iterator<Item = &'static str> {
        self.meanings()
            .filter_map(|(_, meaning)| if let Meaning::Option(name, _) = meaning { Some(*name) } else { None })
    }

    /// Whether the argument is in the command or one of its response files, rather than in an environment variable.
    pub(super) fn is_written(&self, id: ArgumentId) -> bool {
        !self.list[id].args.is_empty()
    }

    fn groups_around(&self, id: ArgumentId) -> impl Iterator<Item = ArgumentId> {
        std::iter::successors(self.list[id].group, |&group| self.list[group].group)
    }

    /// Returns the arguments with some changes. A response file is expanded only if something in it changes.
    pub(super) fn rewritten(&self, changes: &Changes) -> Vec<BString> {
        let changed = changes.removed.iter().chain(changes.before.keys()).chain(changes.after.keys());
        let opened: HashSet<_> = changed.flat_map(|&id| self.groups_around(id)).collect();
        let mut args = Vec::new();
        for (id, argument) in self.list.iter_enumerated() {
            if argument.group.is_some_and(|group| !opened.contains(&group)) {
                continue;
            }
            args.extend(changes.before.get(&id).into_iter().flatten().cloned());
            if !opened.contains(&id) && !changes.removed.contains(&id) {
                args.extend(argument.args.iter().cloned());
            }
            args.extend(changes.after.get(&id).into_iter().flatten().cloned());
        }
        args.extend(changes.at_end.iter().cloned());
        args
    }

    /// Makes the changes in the arguments of a wrapper, from which it made these arguments. An argument is recognised
    /// by its text, and what is inserted beside one that the wrapper added goes to the end.
    pub(super) fn rewritten_in(&self, outer: &[BString], changes: &Changes) -> Vec<BString> {
        let mut positions: HashMap<&BString, Vec<usize>> = HashMap::new();
        for (position, arg) in outer.iter().enumerate().rev() {
            positions.entry(arg).or_default().push(position);
        }
        let mut pieces = Vec::from_iter(outer.iter().map(|arg| vec![arg.clone()]));
        let (mut at_end, mut span) = (Vec::new(), None);
        for (id, argument) in self.list.iter_enumerated() {
            // The contents of a list or a response file have the position of that.
            if argument.group.is_none() {
                let last = argument.args.last().and_then(|text| positions.get_mut(text)?.pop());
                let has_all = |last: usize| outer[..=last].ends_with(&argument.args);
                span = last.map(|last| (if has_all(last) { last + 1 - argument.args.len() } else { last }, last));
            }
            let [before, after] =
                [&changes.before, &changes.after].map(|all| all.get(&id).cloned().unwrap_or_default());
            let Some((first, last)) = span else {
                at_end.extend(before.into_iter().chain(after));
                continue;
            };
            if changes.removed.contains(&id) {
                pieces[first..=last].fill(Vec::new());
            }
            pieces[first].splice(..0, before);
            pieces[last].extend(after);
        }
        pieces.into_iter().flatten().chain(at_end).chain(changes.at_end.iter().cloned()).collect()
    }
}

/// The arguments to remove, and those to insert before or after others.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) removed: HashSet<ArgumentId>,
    pub(super) before: HashMap<ArgumentId, Vec<BString>>,
    pub(super) after: HashMap<ArgumentId, Vec<BString>>,
    pub(super) at_end: Vec<BString>,
}

//! A line's arguments with those of the files that it names, and the rewriting of that line.

use std::io::ErrorKind;

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_input::{
    Dialect, FileSystem, InputCause, InputError, Location, ResponseFileError, ResponseFiles, Unknown, as_path,
    split_list,
};

use super::named::{Arg, ArgumentId};
use super::syntax::{Meaning, Syntax};
use crate::problem::{HostLinkError, Problem};

/// nvcc and nvlink give up sooner.
const MAX_DEPTH: usize = 64;
/// Each `-l` is looked for in each `-L` directory.
const MAX_LOOKUPS: usize = 5_000_000;

#[derive(Clone)]
struct Argument {
    pub(super) meaning: Meaning,
    /// As typed. An argument from the environment has none.
    args: Vec<BString>,
    group: Option<ArgumentId>,
}

#[derive(Clone, Default)]
pub(super) struct Arguments {
    list: Vec<Argument>,
    response_files: ResponseFiles,
}

impl Arguments {
    pub(super) fn meanings(&self) -> impl DoubleEndedIterator<Item = (ArgumentId, &Meaning)> {
        self.list.iter().enumerate().map(|(position, argument)| (ArgumentId(position), &argument.meaning))
    }

    pub(super) fn add_typed(&mut self, args: &[BString], syntax: &Syntax, files: &dyn FileSystem) {
        self.add(args, syntax, files, None, 0);
    }

    /// These take effect, and are no part of a rewritten line.
    pub(super) fn add_implied(&mut self, args: &[BString], syntax: &Syntax, files: &dyn FileSystem) {
        let start = self.list.len();
        self.add_typed(args, syntax, files);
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
            let typed;
            (typed, args) = args.split_at(length);
            let Meaning::Option(name @ ("l" | "L" | "optf"), value) = meaning else {
                self.push(meaning, typed.to_vec(), group);
                continue;
            };
            let parent = Some(self.push(Meaning::Group, typed.to_vec(), group));
            for item in split_list(&value) {
                if name != "optf" {
                    let arg = [b"-", name.as_bytes(), &item].concat().into();
                    self.push(Meaning::Option(name, item), vec![arg], parent);
                    continue;
                }
                match self.read_options_file(&item, Dialect::Nvidia, files, depth) {
                    Ok(args) => self.add(&args, syntax, files, parent, depth + 1),
                    Err(unread) => drop(self.push(unread, vec!["-optf".into(), item], parent)),
                }
            }
        }
    }

    /// Takes a host tool's words as they are, but for `@FILE`.
    pub(super) fn add_plain(&mut self, args: &[BString], files: &dyn FileSystem) {
        self.add_plain_in(args, files, None, 0);
    }

    fn add_plain_in(&mut self, args: &[BString], files: &dyn FileSystem, group: Option<ArgumentId>, depth: usize) {
        for arg in args {
            // Without such a file it is an ordinary word.
            let name = arg.strip_prefix(b"@").filter(|name| files.identity(as_path(name)).is_ok());
            match name.map(|name| self.read_options_file(name, Dialect::Gnu, files, depth)) {
                Some(Ok(args)) => {
                    let parent = self.push(Meaning::Group, vec![arg.clone()], group);
                    self.add_plain_in(&args, files, Some(parent), depth + 1);
                }
                Some(Err(unread)) => drop(self.push(unread, vec![arg.clone()], group)),
                None => drop(self.push(Meaning::File(arg.clone()), vec![arg.clone()], group)),
            }
        }
    }

    pub(super) fn plain(&self) -> impl Iterator<Item = (ArgumentId, &BString)> {
        self.meanings()
            .filter_map(|(id, meaning)| if let Meaning::File(arg) = meaning { Some((id, arg)) } else { None })
    }

    pub(super) fn is_grouped(&self, id: ArgumentId) -> bool {
        self.list[id.0].group.is_some()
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

    /// If the search for the libraries would take too long, marks the command and forgets them.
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

    /// Takes the place of `add_plain` and `plain_args` for many short lists, which share the limits of one command.
    pub(super) fn spell_out(&mut self, args: &[BString], files: &dyn FileSystem) -> Result<Vec<Arg>, Problem> {
        self.list.clear();
        self.add_plain(args, files);
        self.plain_args()
    }

    /// The error is what the argument means instead.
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
        self.list.push(Argument { meaning, args, group });
        ArgumentId(self.list.len() - 1)
    }

    /// The last of some arguments that was typed on the line itself, or the group there that holds it.
    pub(super) fn last_outermost(&self, is_wanted: impl Fn(&Meaning) -> bool) -> Option<ArgumentId> {
        let (id, _) = self.meanings().rfind(|(id, meaning)| is_wanted(meaning) && self.is_typed(*id))?;
        self.groups_around(id).last().or(Some(id))
    }

    pub(super) fn is_typed(&self, id: ArgumentId) -> bool {
        !self.list[id.0].args.is_empty()
    }

    fn groups_around(&self, id: ArgumentId) -> impl Iterator<Item = ArgumentId> {
        std::iter::successors(self.list[id.0].group, |group| self.list[group.0].group)
    }

    /// The line with some changes. A group is spelled out only if something in it changes.
    pub(super) fn rewritten(&self, changes: &Changes) -> Vec<BString> {
        let changed = changes.removed.iter().chain(changes.before.keys()).chain(changes.after.keys());
        let opened: HashSet<_> = changed.flat_map(|&id| self.groups_around(id)).collect();
        let mut args = Vec::new();
        for (id, argument) in self.list.iter().enumerate().map(|(position, argument)| (ArgumentId(position), argument))
        {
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
}

#[derive(Default)]
pub(super) struct Changes {
    pub(super) removed: HashSet<ArgumentId>,
    pub(super) before: HashMap<ArgumentId, Vec<BString>>,
    pub(super) after: HashMap<ArgumentId, Vec<BString>>,
    pub(super) at_end: Vec<BString>,
}

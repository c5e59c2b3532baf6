//! A line's arguments with those of the files that it names, and the rewriting of that line.

use std::io::ErrorKind;

use bstr::BString;
use hashbrown::{HashMap, HashSet};

use super::named::{ArgumentId, Word};
use super::syntax::{Meaning, Syntax};
use super::words::{most_words_in, split_list, split_words};
use crate::obstacles::Obstacle;
use crate::{FileSystem, HostDoubt, HostFault, InputError, Place, as_path};

/// Counts files rather than depth, which also stops those that name each other twice over.
const MAX_OPTIONS_FILES: usize = 2000;
/// nvcc and nvlink give up sooner.
const MAX_DEPTH: usize = 64;
/// In all the files of one command. The tools themselves may well take more.
const MOST_BYTES: usize = 64 << 20;
const MOST_WORDS: usize = 500_000;
/// Each `-l` is looked for in each `-L` directory.
const MOST_LOOKUPS: usize = 5_000_000;

#[derive(Clone)]
struct Argument {
    pub(super) meaning: Meaning,
    /// As typed. An argument from the environment has none.
    words: Vec<BString>,
    group: Option<ArgumentId>,
}

#[derive(Clone, Default)]
pub(super) struct Arguments {
    list: Vec<Argument>,
    files_read: usize,
    bytes_read: usize,
    words_read: usize,
}

impl Arguments {
    pub(super) fn meanings(&self) -> impl DoubleEndedIterator<Item = (ArgumentId, &Meaning)> {
        self.list.iter().enumerate().map(|(position, argument)| (ArgumentId(position), &argument.meaning))
    }

    pub(super) fn add_typed(&mut self, words: &[BString], syntax: &Syntax, files: &dyn FileSystem) {
        self.add(words, syntax, files, None, 0);
    }

    /// These take effect, and are no part of a rewritten line.
    pub(super) fn add_implied(&mut self, words: &[BString], syntax: &Syntax, files: &dyn FileSystem) {
        let start = self.list.len();
        self.add_typed(words, syntax, files);
        self.list[start..].iter_mut().for_each(|argument| argument.words.clear());
    }

    fn add(
        &mut self,
        mut words: &[BString],
        syntax: &Syntax,
        files: &dyn FileSystem,
        group: Option<ArgumentId>,
        depth: usize,
    ) {
        while let [word, rest @ ..] = words {
            let (meaning, length) = syntax.read(word, rest.first());
            let typed;
            (typed, words) = words.split_at(length);
            let Meaning::Option(name @ ("l" | "L" | "optf"), value) = meaning else {
                self.push(meaning, typed.to_vec(), group);
                continue;
            };
            let parent = Some(self.push(Meaning::Group, typed.to_vec(), group));
            for item in split_list(&value) {
                if name != "optf" {
                    let word = [b"-", name.as_bytes(), &item].concat().into();
                    self.push(Meaning::Option(name, item), vec![word], parent);
                    continue;
                }
                match self.read_options_file(&item, b"\"", files, depth) {
                    Ok(words) => self.add(&words, syntax, files, parent, depth + 1),
                    Err(unread) => drop(self.push(unread, vec!["-optf".into(), item], parent)),
                }
            }
        }
    }

    /// Takes a host tool's words as they are, but for `@FILE`.
    pub(super) fn add_plain(&mut self, words: &[BString], files: &dyn FileSystem) {
        self.add_plain_in(words, files, None, 0);
    }

    fn add_plain_in(&mut self, words: &[BString], files: &dyn FileSystem, group: Option<ArgumentId>, depth: usize) {
        for word in words {
            // Without such a file it is an ordinary word.
            let name = word.strip_prefix(b"@").filter(|name| files.identity(as_path(name)).is_ok());
            match name.map(|name| self.read_options_file(name, b"'\"", files, depth)) {
                Some(Ok(words)) => {
                    let parent = self.push(Meaning::Group, vec![word.clone()], group);
                    self.add_plain_in(&words, files, Some(parent), depth + 1);
                }
                Some(Err(unread)) => drop(self.push(unread, vec![word.clone()], group)),
                None => drop(self.push(Meaning::File(word.clone()), vec![word.clone()], group)),
            }
        }
    }

    pub(super) fn plain(&self) -> impl Iterator<Item = (ArgumentId, &BString)> {
        self.meanings()
            .filter_map(|(id, meaning)| if let Meaning::File(word) = meaning { Some((id, word)) } else { None })
    }

    pub(super) fn is_grouped(&self, id: ArgumentId) -> bool {
        self.list[id.0].group.is_some()
    }

    pub(super) fn plain_words(&self) -> Result<Vec<Word>, Obstacle> {
        let word = |(id, meaning): (_, &Meaning)| match meaning {
            Meaning::File(word) => Some(Ok(Word { value: word.clone(), argument: Some(id) })),
            Meaning::UnreadableOptionsFile(error) => Some(Err(HostFault::Unusable(error.clone()).into())),
            Meaning::Unread(error) => Some(Err(HostDoubt::Input(error.clone()).into())),
            _ => None,
        };
        self.meanings().filter_map(word).collect()
    }

    /// If the search for the libraries would take too long, marks the command and forgets them.
    pub(super) fn limit_search(&mut self) {
        let count = |option: &str| {
            let in_argument = |argument: &Argument| match &argument.meaning {
                Meaning::Option(name, _) => usize::from(*name == &option[1..]),
                Meaning::File(word) => {
                    word.split(|&byte| byte == b',').filter(|part| part.starts_with(option.as_bytes())).count()
                }
                _ => 0,
            };
            self.list.iter().map(in_argument).sum::<usize>()
        };
        if count("-l").saturating_mul(count("-L")) > MOST_LOOKUPS {
            let cause = "its libraries times its directories come to over 5,000,000".to_owned();
            let libraries = self.list.iter_mut().filter(|argument| matches!(argument.meaning, Meaning::Option("l", _)));
            libraries.for_each(|library| library.meaning = Meaning::Group);
            self.push(Meaning::Unread(InputError { place: Place::command_line(), cause }), Vec::new(), None);
        }
    }

    /// Takes the place of `add_plain` and `plain_words` for many short lists, which share the limits of one command.
    pub(super) fn spell_out(&mut self, words: &[BString], files: &dyn FileSystem) -> Result<Vec<Word>, Obstacle> {
        self.list.clear();
        self.add_plain(words, files);
        self.plain_words()
    }

    /// The error is what the argument means instead.
    fn read_options_file(
        &mut self,
        name: &[u8],
        quotes: &[u8],
        files: &dyn FileSystem,
        depth: usize,
    ) -> Result<Vec<BString>, Meaning> {
        let place = Place::file(as_path(name));
        let error = |cause: &str| InputError { place: place.clone(), cause: cause.to_owned() };
        self.files_read += 1;
        if self.bytes_read <= MOST_BYTES && self.words_read <= MOST_WORDS {
            if depth >= MAX_DEPTH || self.files_read > MAX_OPTIONS_FILES {
                return Err(Meaning::UnreadableOptionsFile(error("too many options files; does one name itself?")));
            }
            let text = files.read(&place.file).map_err(|cause| match cause.kind() {
                ErrorKind::Unsupported => Meaning::Unread(error(&cause.to_string())),
                _ => Meaning::UnreadableOptionsFile(error(&cause.to_string())),
            })?;
            self.bytes_read += text.len();
            self.words_read += if self.bytes_read <= MOST_BYTES { most_words_in(&text) } else { 0 };
            if self.bytes_read <= MOST_BYTES && self.words_read <= MOST_WORDS {
                return Ok(split_words(&text, quotes));
            }
        }
        Err(Meaning::Unread(error("the command's options files hold over 64 MiB or 500,000 words")))
    }

    fn push(&mut self, meaning: Meaning, words: Vec<BString>, group: Option<ArgumentId>) -> ArgumentId {
        self.list.push(Argument { meaning, words, group });
        ArgumentId(self.list.len() - 1)
    }

    /// The last of some arguments that was typed on the line itself, or the group there that holds it.
    pub(super) fn last_outermost(&self, is_wanted: impl Fn(&Meaning) -> bool) -> Option<ArgumentId> {
        let (id, _) = self.meanings().rfind(|(id, meaning)| is_wanted(meaning) && self.is_typed(*id))?;
        self.groups_around(id).last().or(Some(id))
    }

    pub(super) fn is_typed(&self, id: ArgumentId) -> bool {
        !self.list[id.0].words.is_empty()
    }

    fn groups_around(&self, id: ArgumentId) -> impl Iterator<Item = ArgumentId> {
        std::iter::successors(self.list[id.0].group, |group| self.list[group.0].group)
    }

    /// The line with some changes. A group is spelled out only if something in it changes.
    pub(super) fn rewritten(&self, changes: &Changes) -> Vec<BString> {
        let changed = changes.removed.iter().chain(changes.before.keys()).chain(changes.after.keys());
        let opened: HashSet<_> = changed.flat_map(|&id| self.groups_around(id)).collect();
        let mut words = Vec::new();
        for (id, argument) in self.list.iter().enumerate().map(|(position, argument)| (ArgumentId(position), argument))
        {
            if argument.group.is_some_and(|group| !opened.contains(&group)) {
                continue;
            }
            words.extend(changes.before.get(&id).into_iter().flatten().cloned());
            if !opened.contains(&id) && !changes.removed.contains(&id) {
                words.extend(argument.words.iter().cloned());
            }
            words.extend(changes.after.get(&id).into_iter().flatten().cloned());
        }
        words.extend(changes.at_end.iter().cloned());
        words
    }
}

#[derive(Default)]
pub(super) struct Changes {
    pub(super) removed: HashSet<ArgumentId>,
    pub(super) before: HashMap<ArgumentId, Vec<BString>>,
    pub(super) after: HashMap<ArgumentId, Vec<BString>>,
    pub(super) at_end: Vec<BString>,
}

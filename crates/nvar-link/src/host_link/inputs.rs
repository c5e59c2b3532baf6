//! The list of files that a linker works through: `-l` is looked up, and scripts are spelled out.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::{BStr, BString};
use hashbrown::HashSet;
use nvar_formats::script::StubCommand;
use nvar_input::{
    Flavour, InputCause, InputError, Location, Unknown, as_path, directory_of, library_file_names, path_bytes,
};

use super::job::Job;
use super::outcome::HostLink;
use super::store::{Content, Library, Members, Object};
use crate::command::host::{Item, Mode, Source};
use crate::mentions::Mentions;
use crate::problem::{HostLinkError, Problem};
use crate::{ArgumentId, Input};

/// With the depth alone, scripts could name each other twice over.
const MAX_SCRIPTS: usize = 10_000;
const MAX_INPUTS_OF_SCRIPTS: usize = 100_000;
const MAX_DEPTH: usize = 64;

pub(super) enum Entry<'a> {
    Object(Rc<Object<'a>>),
    Library(Offered<'a>),
    Archive { members: Rc<Members<'a>>, is_whole: bool },
    Group(Vec<Entry<'a>>),
}

/// A shared library in its place on the line.
#[derive(Clone)]
pub(super) struct Offered<'a> {
    pub(super) library: Rc<Library<'a>>,
    /// By which a binary would ask for it.
    pub(super) name: BString,
    pub(super) as_needed: bool,
}

/// The entries with those of each group in its place.
pub(super) fn flat<'e, 'a>(entries: &'e [Entry<'a>]) -> Vec<&'e Entry<'a>> {
    entries.iter().flat_map(|entry| if let Entry::Group(inner) = entry { flat(inner) } else { vec![entry] }).collect()
}

pub(super) fn list<'a>(job: &Job<'_, 'a>, link: &mut HostLink) -> Vec<Entry<'a>> {
    let mut reader = Reader { job, link, mentions: Mentions::default(), scripts: 0, inputs_of_scripts: 0, depth: 0 };
    let mut entries = Vec::new();
    let mut group_start = 0;
    let mut searched = HashSet::new();
    for item in &job.request.items {
        match item {
            // mold looks for each name once, whatever options hold at a later mention.
            Item::Input { source: Source::Library(name), .. }
                if job.flavour == Flavour::Mold && !searched.insert(name) => {}
            Item::Input { source, mode, argument } => reader.add(source, *mode, *argument, &mut entries),
            Item::StartGroup => group_start = entries.len(),
            Item::EndGroup => {
                let group = entries.split_off(group_start);
                entries.push(Entry::Group(group));
            }
        }
    }
    entries
}

struct Reader<'r, 'a> {
    job: &'r Job<'r, 'a>,
    link: &'r mut HostLink,
    mentions: Mentions,
    scripts: usize,
    inputs_of_scripts: usize,
    depth: usize,
}

impl<'a> Reader<'_, 'a> {
    fn add(&mut self, source: &Source, mode: Mode, argument: Option<ArgumentId>, entries: &mut Vec<Entry<'a>>) {
        if let Err(problem) = self.try_add(source, mode, argument, entries) {
            self.link.add(problem);
        }
    }

    fn try_add(
        &mut self,
        source: &Source,
        mode: Mode,
        argument: Option<ArgumentId>,
        entries: &mut Vec<Entry<'a>>,
    ) -> Result<(), Problem> {
        let (path, name) = match source {
            Source::File(path) => (path.clone(), path_bytes(path).into()),
            Source::Library(name) => self.search(name.as_ref(), mode)?,
        };
        self.link.inputs.push(Input { path: path.clone(), argument });
        let error = |cause: InputCause| InputError { location: Location::file(&path), cause };
        let unusable = |cause: InputCause| Problem::from(HostLinkError::Unusable(error(cause)));
        let flavour = self.job.flavour;
        let content = self.job.store.get(&path);
        if !matches!(content, Content::Archive(_)) && !content.is_for(self.job.machine) {
            return Err(unusable(InputCause::WrongMachine(self.job.machine)));
        }
        if let Content::Object(_) | Content::Library(_) | Content::Archive(_) = content {
            let is_whole =
                matches!(content, Content::Object(_)) || matches!(content, Content::Archive(_)) && mode.whole_archive;
            self.mentions.count(self.job.store.files, &path, is_whole).map_err(Unknown::Input)?;
        }
        match content {
            Content::Object(object) => entries.push(Entry::Object(object)),
            Content::Library(library) => {
                self.link
                    .errors
                    .extend(self.refuses_libraries(mode).then(|| HostLinkError::SharedInStaticLink(path.clone())));
                let name = library.soname.map_or(name, BString::from);
                entries.push(Entry::Library(Offered { library, name, as_needed: mode.as_needed }));
            }
            Content::Archive(members) => {
                let needs_index = matches!(flavour, Flavour::Gnu | Flavour::Gold) && !mode.whole_archive;
                if needs_index && members.index.is_none() && !members.list.is_empty() {
                    return Err(HostLinkError::NoIndex(path).into());
                }
                entries.push(Entry::Archive { members, is_whole: mode.whole_archive });
            }
            Content::Script(commands) => self.add_script(&path, &commands, mode, entries)?,
            Content::Empty if matches!(flavour, Flavour::Gnu | Flavour::Lld) => {}
            Content::Empty if flavour == Flavour::Gold => return Err(unusable(InputCause::Empty)),
            Content::Empty | Content::Foreign => return Err(Unknown::Input(error(InputCause::Empty)).into()),
            Content::Bad(bad_input) => return Err(bad_input.into()),
        }
        Ok(())
    }

    fn refuses_libraries(&self, mode: Mode) -> bool {
        let request = self.job.request;
        match self.job.flavour {
            Flavour::Gnu => {
                mode.only_archives || request.is_static && request.kind.is_program() && !request.chooses_loader
            }
            Flavour::Gold => request.is_static,
            Flavour::Lld => mode.only_archives,
            Flavour::Mold => false,
        }
    }

    /// The file, and its name within its directory.
    fn search(&self, name: &BStr, mode: Mode) -> Result<(PathBuf, BString), HostLinkError> {
        let only_archives = mode.only_archives || self.job.flavour == Flavour::Gold && self.job.request.is_static;
        let names = library_file_names(name, if only_archives { &["a"] } else { &["so", "a"] });
        let candidates = self
            .job
            .directories
            .iter()
            .flat_map(|directory| names.iter().map(|name| (directory.join(as_path(name)), name)));
        let mut found = candidates.filter(|(path, _)| self.is_candidate(path)).map(|(path, name)| (path, name.clone()));
        found.next().ok_or_else(|| HostLinkError::NoLibrary { name: name.into(), only_archives })
    }

    /// All but lld pass over a library for another processor.
    fn is_candidate(&self, path: &Path) -> bool {
        self.exists(path) && (self.job.flavour == Flavour::Lld || self.job.store.get(path).is_for(self.job.machine))
    }

    fn exists(&self, path: &Path) -> bool {
        self.job.store.files.identity(path).is_ok()
    }

    fn add_script(
        &mut self,
        script: &Path,
        commands: &[StubCommand],
        mode: Mode,
        entries: &mut Vec<Entry<'a>>,
    ) -> Result<(), Unknown> {
        self.scripts += 1;
        self.inputs_of_scripts += commands.iter().map(|command| command.inputs.len()).sum::<usize>();
        if self.scripts > MAX_SCRIPTS || self.inputs_of_scripts > MAX_INPUTS_OF_SCRIPTS || self.depth >= MAX_DEPTH {
            self.scripts = MAX_SCRIPTS;
            let cause = InputCause::TooManyScripts;
            return Err(Unknown::Input(InputError { location: Location::file(script), cause }));
        }
        self.depth += 1;
        for command in commands {
            let mut listed = Vec::new();
            for input in &command.inputs {
                let mode = Mode { as_needed: mode.as_needed || input.is_as_needed, ..mode };
                self.add(&self.named_in_script(input.name, script), mode, None, &mut listed);
            }
            if command.is_group { entries.push(Entry::Group(listed)) } else { entries.append(&mut listed) }
        }
        self.depth -= 1;
        Ok(())
    }

    fn named_in_script(&self, name: &BStr, script: &Path) -> Source {
        let files = self.job.store.files;
        let request = self.job.request;
        let holds_script = |root: &Path| {
            files.real_path(script).is_ok_and(|script| files.real_path(root).is_ok_and(|root| script.starts_with(root)))
        };
        match &**name {
            [b'-', b'l', library @ ..] => Source::Library(library.into()),
            [b'=', rest @ ..] => Source::File(request.below_sysroot(rest)),
            [b'/', ..] if request.sysroot.as_deref().is_some_and(holds_script) => {
                Source::File(request.below_sysroot(name))
            }
            [b'/', ..] => Source::File(as_path(name).into()),
            _ => {
                let own: &[&Path] = match self.job.flavour {
                    Flavour::Gold => &[directory_of(script)],
                    _ if !self.job.rules.looks_beside_scripts => &[Path::new("")],
                    _ => &[directory_of(script), Path::new("")],
                };
                let directories = own.iter().copied().chain(self.job.directories.iter().map(PathBuf::as_path));
                let found =
                    directories.map(|directory| directory.join(as_path(name))).find(|path| self.is_candidate(path));
                Source::File(found.unwrap_or_else(|| own[0].join(as_path(name))))
            }
        }
    }
}

//! Lists the input files in link order: searches for `-l` libraries, and expands linker scripts such as `libc.so`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::{BStr, BString};
use hashbrown::HashSet;
use nvar_formats::script::StubCommand;
use nvar_input::{
    Flavour, InputCause, LibraryPath, Location, Unknown, as_path, directory_of, library_file_names, path_bytes,
};

use super::job::Job;
use super::outcome::HostLink;
use super::store::{ArchiveFile, ObjectFile, ParsedFile, SharedFile};
use crate::command::host::{Item, PositionalFlags, Source};
use crate::mentions::Mentions;
use crate::problem::{HostLinkError, Problem};
use crate::{ArgumentId, Input};

/// A limit on the depth is not enough, because scripts that each name the next one twice expand exponentially.
const MAX_SCRIPTS: usize = 10_000;
const MAX_SCRIPT_INPUTS: usize = 100_000;
const MAX_SCRIPT_DEPTH: usize = 64;

/// One input of the link, with the positional options that apply to it.
pub(super) enum LinkInput<'a> {
    Object(Rc<ObjectFile<'a>>),
    Library(SharedInput<'a>),
    Archive {
        archive: Rc<ArchiveFile<'a>>,
        whole_archive: bool,
    },
    /// The inputs of `--start-group`, or of a script's `GROUP`.
    Group(Vec<LinkInput<'a>>),
}

/// One occurrence of a shared library in the link.
#[derive(Clone)]
pub(super) struct SharedInput<'a> {
    pub(super) file: Rc<SharedFile<'a>>,
    /// The name that a DT_NEEDED entry would have: the soname, or else the name that the library was found by.
    pub(super) name: BString,
    pub(super) as_needed: bool,
}

/// Returns the inputs with each group replaced by its contents.
pub(super) fn flatten<'i, 'a>(inputs: &'i [LinkInput<'a>]) -> Vec<&'i LinkInput<'a>> {
    let expand = |input: &'i _| if let LinkInput::Group(inner) = input { flatten(inner) } else { vec![input] };
    inputs.iter().flat_map(expand).collect()
}

/// Returns the shared libraries among the inputs, in link order.
pub(super) fn shared_inputs<'i, 'a>(
    inputs: &'i [LinkInput<'a>],
) -> impl DoubleEndedIterator<Item = &'i SharedInput<'a>> {
    flatten(inputs).into_iter().filter_map(|input| if let LinkInput::Library(each) = input { Some(each) } else { None })
}

/// Lists the usable inputs. Records every file that was opened, and the problems with the others, in `link`.
pub(super) fn list<'a>(job: &Job<'_, 'a>, link: &mut HostLink) -> Vec<LinkInput<'a>> {
    let mut lister = InputLister {
        job,
        link,
        path: LibraryPath::new(job.store.files, &job.request.directories),
        mentions: Mentions::default(),
        scripts: 0,
        script_inputs: 0,
        depth: 0,
    };
    let mut inputs = Vec::new();
    let (mut group_start, mut lib_start) = (0, 0);
    let mut searched = HashSet::new();
    let mut whole_archive = false;
    for item in &job.request.items {
        match item {
            // mold searches for each `-l` name once, whatever options apply to a later occurrence.
            Item::Input { source: Source::Library(name), .. }
                if job.flavour == Flavour::Mold && !searched.insert(name) => {}
            Item::Input { source, flags, argument } => {
                whole_archive = flags.whole_archive;
                lister.add(source, *flags, *argument, &mut inputs)
            }
            Item::StartLib => lib_start = inputs.len(),
            Item::EndLib => {
                let contents = inputs.split_off(lib_start);
                inputs.extend(lister.as_library(contents, whole_archive));
            }
            // Groups have no effect in mold, and may overlap `--start-lib` there.
            Item::StartGroup | Item::EndGroup if job.flavour == Flavour::Mold => {}
            Item::StartGroup => group_start = inputs.len(),
            Item::EndGroup => {
                let group = inputs.split_off(group_start);
                inputs.push(LinkInput::Group(group));
            }
        }
    }
    inputs
}

/// The state of `list`, with the counts that bound the expansion of linker scripts.
struct InputLister<'l, 'a> {
    job: &'l Job<'l, 'a>,
    link: &'l mut HostLink,
    path: LibraryPath<'a>,
    mentions: Mentions,
    scripts: usize,
    script_inputs: usize,
    depth: usize,
}

impl<'a> InputLister<'_, 'a> {
    fn add(
        &mut self,
        source: &Source,
        flags: PositionalFlags,
        argument: Option<ArgumentId>,
        inputs: &mut Vec<LinkInput<'a>>,
    ) {
        if let Err(problem) = self.try_add(source, flags, argument, inputs) {
            self.link.add(problem);
        }
    }

    fn try_add(
        &mut self,
        source: &Source,
        flags: PositionalFlags,
        argument: Option<ArgumentId>,
        inputs: &mut Vec<LinkInput<'a>>,
    ) -> Result<(), Problem> {
        let (path, name) = match source {
            Source::File(path) => (path.clone(), path_bytes(path).into()),
            Source::Library(name) => self.search(name.as_ref(), flags)?,
        };
        self.link.inputs.push(Input { path: path.clone(), argument });
        if let Source::Library(_) = source {
            self.link.found_by_name.insert(path.clone());
        }
        let error = |cause: InputCause| Location::file(&path).error(cause);
        let unusable = |cause: InputCause| Problem::from(HostLinkError::Unusable(error(cause)));
        let (flavour, whole_archive) = (self.job.flavour, flags.whole_archive);
        let parsed = self.job.store.get(&path);
        if !matches!(parsed, ParsedFile::Archive(_)) && !parsed.is_for(self.job.machine) {
            return Err(unusable(InputCause::WrongMachine(self.job.machine)));
        }
        let mut count_mention =
            |is_fully_linked| self.mentions.count(self.job.store.files, &path, is_fully_linked).map_err(Unknown::Input);
        match parsed {
            ParsedFile::Object(object) => {
                count_mention(true)?;
                inputs.push(LinkInput::Object(object));
            }
            ParsedFile::Library(file) => {
                count_mention(false)?;
                if self.rejects_shared_libraries(flags) {
                    self.link.errors.insert(HostLinkError::SharedInStaticLink(path));
                }
                let name = file.soname.map_or(name, BString::from);
                inputs.push(LinkInput::Library(SharedInput { file, name, as_needed: flags.as_needed }));
            }
            ParsedFile::Archive(archive) => {
                count_mention(whole_archive)?;
                let needs_index = matches!(flavour, Flavour::Gnu | Flavour::Gold) && !whole_archive;
                if needs_index && archive.index.is_none() && !archive.members.is_empty() {
                    return Err(HostLinkError::NoIndex(path).into());
                }
                inputs.push(LinkInput::Archive { archive, whole_archive });
            }
            ParsedFile::Script(commands) => self.add_script(&path, &commands, flags, inputs)?,
            ParsedFile::Empty if matches!(flavour, Flavour::Gnu | Flavour::Lld) => {}
            ParsedFile::Empty if flavour == Flavour::Gold => return Err(unusable(InputCause::Empty)),
            ParsedFile::Empty | ParsedFile::Foreign => return Err(Unknown::Input(error(InputCause::Empty)).into()),
            ParsedFile::Bad(problem) => return Err(problem),
        }
        Ok(())
    }

    /// Makes an archive of each run of objects between `--start-lib` and `--end-lib`. Only gold applies
    /// `--whole-archive` to those.
    fn as_library(&mut self, contents: Vec<LinkInput<'a>>, whole_archive: bool) -> Vec<LinkInput<'a>> {
        let is_gold = self.job.flavour == Flavour::Gold;
        let (mut inputs, mut contents) = (Vec::new(), contents.into_iter().peekable());
        loop {
            let mut objects = Vec::new();
            while let Some(LinkInput::Object(object)) = contents.next_if(|input| matches!(input, LinkInput::Object(_)))
            {
                objects.push(object);
            }
            let archive = Rc::new(ArchiveFile::of_objects(objects, self.job.store));
            inputs.push(LinkInput::Archive { archive, whole_archive: whole_archive && is_gold });
            let Some(other) = contents.next() else { return inputs };
            if is_gold {
                // gold 2.40 stops with an internal error on an archive here.
                self.link.unknowns.insert(Unknown::Option("--start-lib".into()));
            }
            inputs.push(other);
        }
    }

    /// Whether a shared library at this position is an "attempted static link of dynamic object".
    fn rejects_shared_libraries(&self, flags: PositionalFlags) -> bool {
        let request = self.job.request;
        match self.job.flavour {
            Flavour::Gnu => {
                flags.only_archives || request.is_static && request.kind.is_program() && !request.sets_dynamic_linker
            }
            Flavour::Gold => request.is_static,
            Flavour::Lld => flags.only_archives,
            Flavour::Mold => false,
        }
    }

    /// Searches for the library of `-l NAME`, and returns its path and its file name.
    fn search(&self, name: &BStr, flags: PositionalFlags) -> Result<(PathBuf, BString), HostLinkError> {
        let only_archives = flags.only_archives || self.job.flavour == Flavour::Gold && self.job.request.is_static;
        let file_names = library_file_names(name, if only_archives { &["a"] } else { &["so", "a"] });
        let of_linker = |directory: &Path| Vec::from_iter(file_names.iter().map(|name| directory.join(as_path(name))));
        let mut paths =
            self.path.possible(file_names.clone()).chain(self.job.default_directories().flat_map(of_linker));
        let path = paths.find(|path| self.is_candidate(path));
        let path = path.ok_or_else(|| HostLinkError::NoLibrary { name: name.into(), only_archives })?;
        let file_name = file_names.iter().find(|name| path_bytes(&path).ends_with(name)).cloned().unwrap_or_default();
        Ok((path, file_name))
    }

    /// Whether a search stops at this path. Every linker but lld skips a library for another machine.
    fn is_candidate(&self, path: &Path) -> bool {
        let store = self.job.store;
        store.files.identity(path).is_ok()
            && (self.job.flavour == Flavour::Lld || store.get(path).is_for(self.job.machine))
    }

    fn add_script(
        &mut self,
        script: &Path,
        commands: &[StubCommand],
        flags: PositionalFlags,
        inputs: &mut Vec<LinkInput<'a>>,
    ) -> Result<(), Unknown> {
        self.scripts += 1;
        self.script_inputs += commands.iter().map(|command| command.inputs.len()).sum::<usize>();
        if self.scripts > MAX_SCRIPTS || self.script_inputs > MAX_SCRIPT_INPUTS || self.depth >= MAX_SCRIPT_DEPTH {
            // No later script is expanded either.
            self.scripts = MAX_SCRIPTS;
            return Err(Unknown::Input(Location::file(script).error(InputCause::TooManyScripts)));
        }
        self.depth += 1;
        for command in commands {
            let mut listed = Vec::new();
            for input in &command.inputs {
                let flags = PositionalFlags { as_needed: flags.as_needed || input.is_as_needed, ..flags };
                self.add(&self.find_script_input(input.name, script), flags, None, &mut listed);
            }
            if command.is_group { inputs.push(LinkInput::Group(listed)) } else { inputs.append(&mut listed) }
        }
        self.depth -= 1;
        Ok(())
    }

    /// Resolves a name in a script's `INPUT` or `GROUP`. An absolute path is inside the sysroot if the script is.
    fn find_script_input(&self, name: &BStr, script: &Path) -> Source {
        let files = self.job.store.files;
        let request = self.job.request;
        let contains_script = |root: &Path| {
            files.real_path(script).is_ok_and(|script| files.real_path(root).is_ok_and(|root| script.starts_with(root)))
        };
        match &**name {
            [b'-', b'l', library @ ..] => Source::Library(library.into()),
            [b'=', rest @ ..] => Source::File(request.in_sysroot(rest)),
            [b'/', ..] if request.sysroot.as_deref().is_some_and(contains_script) => {
                Source::File(request.in_sysroot(name))
            }
            [b'/', ..] => Source::File(as_path(name).into()),
            _ => {
                let first: &[&Path] = match self.job.flavour {
                    Flavour::Gold => &[directory_of(script)],
                    _ if !self.job.rules.looks_beside_scripts => &[Path::new("")],
                    _ => &[directory_of(script), Path::new("")],
                };
                let directories = first.iter().map(|directory| directory.join(as_path(name)));
                let searched = self.job.search_directories().map(|directory| directory.join(as_path(name)));
                let found = directories.chain(searched).find(|path| self.is_candidate(path));
                Source::File(found.unwrap_or_else(|| first[0].join(as_path(name))))
            }
        }
    }
}

//! The list of objects that nvlink works through: the files, then the `-l` libraries.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use hashbrown::HashSet;
use nvar_formats::cuda::Target;
use nvar_formats::{Error, FileKind};
use nvar_input::{FileId, InputCause, InputError, Location, Unknown, as_path, map_in_order};

use super::simulator::NvlinkSimulator;
use super::store::{Content, Members, Object};
use crate::mentions::Mentions;
use crate::{
    ArgumentId, Command, DEVICE_RUNTIME, DeviceLink, DeviceLinkError, Input, LibrarySearch, SkippedInput, Tool, Warning,
};

pub(super) enum Entry {
    Object(Arc<Object>),
    /// `-lcudadevrt`, where no toolkit is at hand to read it from.
    AssumedRuntime,
    /// Another of the toolkit's static libraries, likewise.
    AssumedLibrary(BString),
}

#[derive(Default)]
pub(super) struct Inputs {
    pub(super) entries: Vec<Entry>,
    /// An archive that ends in part of a member, which counts as an object without host lists.
    pub(super) truncated: Option<Location>,
    pub(super) warnings: Vec<Warning>,
}

impl Inputs {
    pub(super) fn objects(&self) -> impl Iterator<Item = &Object> {
        self.entries.iter().filter_map(|entry| match entry {
            Entry::Object(object) => Some(&**object),
            Entry::AssumedRuntime | Entry::AssumedLibrary(_) => None,
        })
    }
}

/// Decodes the code for `targets` as it goes, so that only a few files are in memory at a time.
pub(super) fn list(
    simulator: &NvlinkSimulator,
    command: &Command,
    targets: &[Target],
    link: &mut DeviceLink,
) -> Inputs {
    let request = &command.request;
    let mut reader =
        Reader { simulator, tool: command.tool, inputs: Inputs::default(), archives: HashSet::new(), link };
    let selectors = Vec::from_iter(targets.iter().map(|&target| simulator.selector(command, target)));
    let read = |path: &Path| {
        let content = simulator.read(path);
        // Most links never need the runtime's code, which is large.
        let wanted = Vec::from_iter(content.objects().iter().filter(|object| !object.is_device_runtime));
        map_in_order(&wanted, |object| selectors.iter().for_each(|selector| drop(selector.select(object))));
        wanted.last().into_iter().for_each(|object| object.bytes.release_pages());
        content
    };
    let contents = map_in_order(&request.files, |file| read(&file.value));
    let mut mentions = Mentions::default();
    for (file, content) in request.files.iter().zip(contents) {
        match mentions.count(simulator.system, &file.value, matches!(*content, Content::Object(_) | Content::Image(..)))
        {
            Ok(()) => reader.add_file(&file.value, file.argument, &content),
            Err(error) => reader.unknown(error),
        }
    }
    let searches = map_in_order(&request.libraries, |library| {
        let (search, skipped) = simulator.search(&library.value, library.argument, &reader.link.directories);
        search.taken().into_iter().for_each(|path| drop(read(path)));
        (search, skipped)
    });
    for (search, skipped) in searches {
        reader.add_library(search, skipped);
    }
    reader.warn_of_hidden_archives();
    reader.inputs
}

impl NvlinkSimulator<'_> {
    /// Also gives the files passed over on the way.
    pub(super) fn search(
        &self,
        name: &[u8],
        argument: Option<ArgumentId>,
        directories: &[PathBuf],
    ) -> (LibrarySearch, Vec<PathBuf>) {
        let existing = |ending: &[u8]| {
            let file = [b"lib", name, ending].concat();
            directories
                .iter()
                .map(move |directory| directory.join(as_path(&file)))
                .filter(|path| self.system.identity(path).is_ok())
        };
        let mut skipped = Vec::new();
        let archive = existing(b".a").find(|path| {
            let is_skipped = self.is_incompatible(&self.read(path));
            skipped.extend(is_skipped.then(|| path.clone()));
            !is_skipped
        });
        (LibrarySearch { name: name.into(), argument, archive, shared: existing(b".so").next() }, skipped)
    }

    /// nvlink takes what follows the first eight bytes for a member, and looks at its processor.
    fn is_incompatible(&self, content: &Content) -> bool {
        match content {
            Content::Archive(members) if members.error.is_some() => false,
            Content::Archive(members) => match members.objects.first() {
                Some(first) => first.machine.is_none() || first.machine != self.machine,
                None => members.damage.is_none() || !self.release.rules.checks_archive_bounds,
            },
            Content::Other(bytes) => bytes.len() <= 8 || bytes.starts_with(b"/* GNU ld script"),
            _ => false,
        }
    }
}

struct Reader<'a> {
    simulator: &'a NvlinkSimulator<'a>,
    tool: Tool,
    inputs: Inputs,
    archives: HashSet<FileId>,
    link: &'a mut DeviceLink,
}

impl Reader<'_> {
    fn add_file(&mut self, path: &Path, argument: Option<ArgumentId>, content: &Content) {
        self.link.inputs.push(Input { path: path.to_owned(), argument });
        let rules = self.simulator.release.rules;
        let extension = path.extension().map(|extension| extension.as_encoded_bytes());
        let named_kind = match extension {
            Some(b"cubin") => Some(FileKind::Elf),
            Some(b"fatbin") => Some(FileKind::Fatbin),
            Some(b"ptx") => Some(FileKind::Ptx),
            _ => None,
        };
        let own_kind = if let Content::Image(kind, _) = content { Some(*kind) } else { None };
        let error = |cause: InputCause| InputError { location: Location::file(path), cause };
        let neither = |bytes: &[u8]| error(InputCause::NotLinkable(FileKind::of(bytes).to_string()));
        let is_ignored = |bytes: &[u8]| bytes.is_empty() && rules.ignores_empty_files;
        match content {
            Content::Unreadable(error) => self.fail(error.clone()),
            Content::Other(bytes) if bytes.len() < rules.smallest_ignored_file && !is_ignored(bytes) => {
                self.fail(neither(bytes));
            }
            Content::Other(bytes) if matches!(extension, Some(b"o" | b"a")) => {
                self.link.add_skipped(SkippedInput::Misnamed(neither(bytes)), None);
            }
            Content::Other(bytes) if is_ignored(bytes) => {}
            _ if matches!(extension, None | Some(b"so")) => {}
            _ if named_kind != own_kind => self.unknown(error(InputCause::Misnamed)),
            Content::Linked | Content::Other(_) => {}
            Content::Image(FileKind::Ptx, object) if self.tool == Tool::Nvlink && !rules.reads_ptx_files => {
                self.link.add_skipped(SkippedInput::BareImage(object.location.clone()), None);
            }
            Content::Object(object) if let Some(damage @ Error::Truncated(_)) = &object.damage => {
                self.fail(error(InputCause::other(damage)))
            }
            Content::Object(object) | Content::Image(_, object) => self.add_object(object),
            Content::Archive(members) => self.add_archive(path, members),
        }
    }

    fn add_library(&mut self, search: LibrarySearch, skipped: Vec<PathBuf>) {
        if search.shared.is_none() {
            let warnings = skipped.into_iter().map(|path| Warning::SkippedLibrary { path, name: search.name.clone() });
            self.inputs.warnings.extend(warnings);
        }
        if let Some(path) = search.taken() {
            self.link.inputs.push(Input { path: path.clone(), argument: search.argument });
            let error = || InputError { location: Location::file(path), cause: InputCause::NotAnArchive };
            match &*self.simulator.read(path) {
                Content::Archive(members) => self.add_archive(path, members),
                Content::Unreadable(error) => self.fail(error.clone()),
                // It is passed over or fatal, as its bytes happen to read.
                Content::Other(_) => self.unknown(error()),
                _ => self.fail(error()),
            }
        } else if search.shared.is_none() && self.simulator.toolkit.library_directories.is_none() {
            self.assume(&search.name);
        }
        self.link.libraries.push(search);
    }

    fn assume(&mut self, name: &BString) {
        let is_toolkits =
            ["cu", "npp", "nv"].iter().any(|prefix| name.starts_with_str(prefix)) && name.contains_str("_static");
        if name == DEVICE_RUNTIME && !self.inputs.entries.iter().any(|entry| matches!(entry, Entry::AssumedRuntime)) {
            self.inputs.entries.push(Entry::AssumedRuntime);
        } else if is_toolkits || name == "culibos" {
            self.inputs.entries.push(Entry::AssumedLibrary(name.clone()));
        }
    }

    /// One archive is read once, under however many names.
    fn add_archive(&mut self, path: &Path, members: &Members) {
        if self.simulator.system.identity(path).is_ok_and(|identity| !self.archives.insert(identity)) {
            return;
        }
        members.objects.iter().for_each(|object| self.add_object(object));
        members.lost.iter().for_each(|lost| self.link.add_skipped(lost.clone(), None));
        members.error.iter().for_each(|error| self.link.add_error(error.clone(), None));
        match &members.damage {
            Some(damage) if self.simulator.release.rules.checks_archive_bounds => self.fail(damage.clone()),
            Some(damage) => {
                self.inputs.truncated = Some(damage.location.clone());
                self.link.add_skipped(SkippedInput::Truncated(damage.clone()), None);
            }
            None => {}
        }
    }

    fn add_object(&mut self, object: &Arc<Object>) {
        let error = |cause: InputCause| InputError { location: object.location.clone(), cause };
        match &object.damage {
            Some(damage @ Error::Truncated(_)) if object.location.member.is_some() => {
                self.link.add_skipped(SkippedInput::Truncated(error(InputCause::other(damage))), None);
            }
            Some(damage) => self.unknown(error(InputCause::other(damage))),
            None if !object.ids.is_empty() && !object.linked_ids.is_empty() => {
                self.unknown(error(InputCause::ModuleAndDeviceLink));
            }
            None => {}
        }
        object.lost.iter().for_each(|lost| self.link.add_skipped(lost.clone(), None));
        self.inputs.entries.push(Entry::Object(Arc::clone(object)));
    }

    /// Only of one that has modules which the link gets in no other way.
    fn warn_of_hidden_archives(&mut self) {
        let linked = LazyCell::new(|| HashSet::<_>::from_iter(self.inputs.objects().flat_map(|object| &object.ids)));
        let is_missed =
            |object: &Arc<Object>| object.module.is_some() && !object.ids.first().is_some_and(|id| linked.contains(id));
        let hidden = self.link.libraries.iter().filter_map(|search| {
            let (shared, archive) = (search.shared.clone()?, search.archive.clone()?);
            let is_loss = self.simulator.read(&archive).objects().iter().any(is_missed);
            is_loss.then(|| SkippedInput::HiddenArchive { archive, shared, name: search.name.clone() })
        });
        for lost in Vec::from_iter(hidden) {
            self.link.add_skipped(lost, None);
        }
    }

    fn fail(&mut self, error: InputError) {
        self.link.add_error(DeviceLinkError::Unusable(error), None);
    }

    fn unknown(&mut self, error: InputError) {
        self.link.unknowns.insert(Unknown::Input(error));
    }
}

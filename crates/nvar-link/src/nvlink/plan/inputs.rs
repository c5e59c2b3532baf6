//! Lists the objects of a command in the order in which nvlink reads them: the files, and then the `-l` libraries.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use hashbrown::HashSet;
use nvar_formats::cuda::Target;
use nvar_formats::{Error, FileKind};
use nvar_input::{FileId, InputCause, InputError, LibraryPath, Location, map_in_order};

use super::Planner;
use super::files::{Members, NvlinkFile, Object};
use crate::mentions::Mentions;
use crate::nvlink::link::{Entry, LinkInput};
use crate::{
    ArgumentId, Command, DEVICE_RUNTIME, DeviceLink, DeviceLinkError, Input, LibrarySearch, SkippedInput, Tool, Warning,
};

/// A command's inputs, in link order.
#[derive(Default)]
pub(crate) struct Inputs {
    pub(crate) entries: Vec<Entry>,
    /// The object behind each `Entry::Input`.
    pub(super) objects: Vec<Arc<Object>>,
    pub(super) warnings: Vec<Warning>,
}

impl Inputs {
    /// Returns the inputs that have a module, apart from the device runtime.
    pub(crate) fn modules(&self) -> impl Iterator<Item = &LinkInput> {
        let inputs = self.objects.iter().map(|object| &*object.input);
        inputs.filter(|input| input.module.is_some() && !input.is_device_runtime)
    }
}

/// Lists the inputs, and adds to `link` whatever is wrong with them.
///
/// The code for `targets` is decoded as each file is read, so that only a few files are in memory at a time.
pub(super) fn list(planner: &Planner, command: &Command, targets: &[Target], link: &mut DeviceLink) -> Inputs {
    let request = &command.request;
    let decode = |path: &Path| {
        let file = planner.read(path);
        // The device runtime is large, and most links drop it.
        let wanted = Vec::from_iter(file.objects().iter().filter(|object| !object.input.is_device_runtime));
        map_in_order(&wanted, |object| {
            for &target in targets {
                planner.selector(command, target).select(&object.input);
            }
        });
        if let Some(object) = wanted.last() {
            object.bytes.release_pages();
        }
        file
    };
    let files = map_in_order(&request.files, |named| decode(&named.value));
    let path = LibraryPath::new(planner.system, &link.directories);
    let searches = map_in_order(&request.libraries_in_order(planner.release.rules), |library| {
        let (search, incompatible) = search_library(planner, &library.value, library.argument, &path);
        if let Some(path) = search.linked() {
            decode(path);
        }
        (search, incompatible)
    });

    let (inputs, archives) = Default::default();
    let mut lister = Lister { planner, tool: command.tool, link, inputs, archives, truncated: None };
    let mut mentions = Mentions::default();
    for (named, file) in request.files.iter().zip(files) {
        let is_object = matches!(*file, NvlinkFile::Object(_) | NvlinkFile::Image(..));
        match mentions.count(planner.system, &named.value, is_object) {
            Ok(()) => lister.add_file(&named.value, named.argument, &file),
            Err(error) => lister.link.add_unknown(error),
        }
    }
    for (search, incompatible) in searches {
        lister.add_library(search, incompatible);
    }
    lister.report_hidden_archives();
    lister.inputs.entries.extend(lister.truncated.map(Entry::Truncated));
    lister.inputs
}

/// Resolves `-l<name>`. Also returns the incompatible files that the search skips.
pub(crate) fn search_library(
    planner: &Planner,
    name: &[u8],
    argument: Option<ArgumentId>,
    path: &LibraryPath,
) -> (LibrarySearch, Vec<PathBuf>) {
    let existing = |suffix: &[u8]| path.existing(vec![[b"lib", name, suffix].concat().into()]);
    let mut search = LibrarySearch { name: name.into(), argument, archive: None, shared: existing(b".so").next() };
    let mut incompatible = Vec::new();
    for path in existing(b".a") {
        if !is_incompatible(planner, &planner.read(&path)) {
            search.archive = Some(path);
            break;
        }
        incompatible.push(path);
    }
    (search, incompatible)
}

/// nvlink treats whatever follows a library's first eight bytes as a member, and checks that member's processor.
fn is_incompatible(planner: &Planner, file: &NvlinkFile) -> bool {
    match file {
        NvlinkFile::Archive(members) if members.error.is_some() => false,
        NvlinkFile::Archive(members) => match members.objects.first() {
            Some(first) => first.machine.is_none() || first.machine != planner.machine,
            None => members.damage.is_none() || !planner.release.rules.fails_on_truncated_archive,
        },
        NvlinkFile::Other(bytes) => bytes.len() <= 8 || bytes.starts_with(b"/* GNU ld script"),
        _ => false,
    }
}

/// The state of `list`.
struct Lister<'a> {
    planner: &'a Planner<'a>,
    tool: Tool,
    link: &'a mut DeviceLink,
    inputs: Inputs,
    /// The archives that were read so far.
    archives: HashSet<FileId>,
    /// The last archive that ends in the middle of a member.
    truncated: Option<Location>,
}

impl Lister<'_> {
    fn add_file(&mut self, path: &Path, argument: Option<ArgumentId>, file: &NvlinkFile) {
        self.link.inputs.push(Input { path: path.to_owned(), argument });
        let rules = self.planner.release.rules;
        let extension = path.extension().map(|extension| extension.as_encoded_bytes());
        let kind_by_name = match extension {
            Some(b"cubin") => Some(FileKind::Elf),
            Some(b"fatbin") => Some(FileKind::Fatbin),
            Some(b"ptx") => Some(FileKind::Ptx),
            _ => None,
        };
        let kind_by_contents = if let NvlinkFile::Image(kind, _) = file { Some(*kind) } else { None };
        let error = |cause: InputCause| Location::file(path).error(cause);
        let not_linkable = |bytes: &[u8]| error(InputCause::NotLinkable(FileKind::of(bytes).to_string()));
        let is_ignored = |bytes: &[u8]| bytes.is_empty() && rules.ignores_empty_files;
        match file {
            NvlinkFile::Unreadable(error) => self.fail(error.clone()),
            NvlinkFile::Other(bytes) if bytes.len() < rules.smallest_ignored_file && !is_ignored(bytes) => {
                self.fail(not_linkable(bytes));
            }
            NvlinkFile::Other(bytes) if matches!(extension, Some(b"o" | b"a")) => {
                self.link.add_skipped(SkippedInput::Misnamed(not_linkable(bytes)), None);
            }
            NvlinkFile::Other(bytes) if is_ignored(bytes) => {}
            _ if matches!(extension, None | Some(b"so")) => {}
            _ if kind_by_name != kind_by_contents => self.link.add_unknown(error(InputCause::Misnamed)),
            NvlinkFile::Linked | NvlinkFile::Other(_) => {}
            NvlinkFile::Image(FileKind::Ptx, object) if self.tool == Tool::Nvlink && !rules.reads_ptx_files => {
                self.link.add_skipped(SkippedInput::BareImage(object.input.location.clone()), None);
            }
            NvlinkFile::Object(object) if let Some(damage @ Error::Truncated(_)) = &object.damage => {
                self.fail(error(InputCause::other(damage)))
            }
            NvlinkFile::Object(object) | NvlinkFile::Image(_, object) => self.add_object(object),
            NvlinkFile::Archive(members) if members.is_empty && !rules.ignores_empty_archives => {
                self.fail(error(InputCause::NotLinkable("an archive without members".into())));
            }
            NvlinkFile::Archive(members) => self.add_archive(path, members),
        }
    }

    fn add_library(&mut self, search: LibrarySearch, incompatible: Vec<PathBuf>) {
        if search.shared.is_none() {
            let warning = |path| Warning::SkippedLibrary { path, name: search.name.clone() };
            self.inputs.warnings.extend(incompatible.into_iter().map(warning));
        }
        if let Some(path) = search.linked() {
            self.link.inputs.push(Input { path: path.clone(), argument: search.argument });
            let not_an_archive = || Location::file(path).error(InputCause::NotAnArchive);
            match &*self.planner.read(path) {
                NvlinkFile::Archive(members) => self.add_archive(path, members),
                NvlinkFile::Unreadable(error) => self.fail(error.clone()),
                // nvlink either skips such a file or fails, depending on what its bytes happen to be.
                NvlinkFile::Other(_) => self.link.add_unknown(not_an_archive()),
                _ => self.fail(not_an_archive()),
            }
        } else if search.shared.is_none() && self.planner.toolkit.library_directories.is_none() {
            self.assume_toolkit_library(&search.name);
        }
        self.link.libraries.push(search);
    }

    /// Without a toolkit, a library that is not found is assumed to exist if it is named like one of the toolkit's.
    fn assume_toolkit_library(&mut self, name: &BString) {
        let entries = &mut self.inputs.entries;
        let has_prefix = ["cu", "npp", "nv"].iter().any(|prefix| name.starts_with_str(prefix));
        if name == DEVICE_RUNTIME && !entries.iter().any(|entry| matches!(entry, Entry::AssumedRuntime)) {
            entries.push(Entry::AssumedRuntime);
        } else if has_prefix && name.contains_str("_static") || name == "culibos" {
            entries.push(Entry::AssumedLibrary(name.clone()));
        }
    }

    /// Adds every member. nvlink reads an archive only once, even if several paths lead to it.
    fn add_archive(&mut self, path: &Path, members: &Members) {
        if self.planner.system.identity(path).is_ok_and(|identity| !self.archives.insert(identity)) {
            return;
        }
        for object in &members.objects {
            self.add_object(object);
        }
        for skipped in &members.skipped {
            self.link.add_skipped(skipped.clone(), None);
        }
        if let Some(error) = &members.error {
            self.link.add_error(error.clone(), None);
        }
        match &members.damage {
            Some(damage) if self.planner.release.rules.fails_on_truncated_archive => self.fail(damage.clone()),
            Some(damage) => {
                self.truncated = Some(damage.location.clone());
                self.link.add_skipped(SkippedInput::Truncated(damage.clone()), None);
            }
            None => {}
        }
    }

    fn add_object(&mut self, object: &Arc<Object>) {
        let LinkInput { location, host, .. } = &*object.input;
        match &object.damage {
            Some(damage @ Error::Truncated(_)) if location.member.is_some() => {
                self.link.add_skipped(SkippedInput::Truncated(location.error(InputCause::other(damage))), None);
            }
            Some(damage) => self.link.add_unknown(location.error(InputCause::other(damage))),
            None if !host.ids.is_empty() && !host.linked_ids.is_empty() => {
                self.link.add_unknown(location.error(InputCause::ModuleAndDeviceLink));
            }
            None => {}
        }
        if let Some(skipped) = &object.skipped {
            self.link.add_skipped(skipped.clone(), None);
        }
        self.inputs.entries.push(Entry::Input(Arc::clone(&object.input)));
        self.inputs.objects.push(Arc::clone(object));
    }

    /// Reports each archive that a shared library hides from `-l`, if it has a module that no other input has.
    fn report_hidden_archives(&mut self) {
        let ids = self.inputs.objects.iter().flat_map(|object| &object.input.host.ids);
        let linked = LazyCell::new(|| HashSet::<_>::from_iter(ids));
        let is_missing = |object: &Arc<Object>| {
            object.input.module.is_some() && !object.input.host.ids.first().is_some_and(|id| linked.contains(id))
        };
        let hidden = self.link.libraries.iter().filter_map(|search| {
            let (shared, archive) = (search.shared.clone()?, search.archive.clone()?);
            let has_missing_module = self.planner.read(&archive).objects().iter().any(is_missing);
            has_missing_module.then(|| SkippedInput::HiddenArchive { archive, shared, name: search.name.clone() })
        });
        for archive in Vec::from_iter(hidden) {
            self.link.add_skipped(archive, None);
        }
    }

    fn fail(&mut self, error: InputError) {
        self.link.add_error(DeviceLinkError::Unusable(error), None);
    }
}

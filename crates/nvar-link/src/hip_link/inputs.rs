//! Which of a command's inputs reach its device link. The rest are passed over in silence.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::{BStr, BString};
use hashbrown::{HashMap, HashSet};
use nvar_formats::FileKind;
use nvar_input::{Flavour, InputCause, InputError, Unknown, has_ending, map_in_order, path_bytes};

use super::plan::Plan;
use super::simulator::HipSimulator;
use super::store::{Content, Object};
use crate::command::Arg;
use crate::command::host::{self, Item, Source};
use crate::mentions::Mentions;
use crate::{ArgumentId, Command, DeviceLink, DeviceLinkError, Input, LibrarySearch, SkippedByDriver, SkippedInput};

#[derive(Default)]
pub(super) struct Inputs {
    pub(super) objects: Vec<Arc<Object>>,
    pub(super) members: Vec<Arc<Object>>,
    /// Those in which the old driver looks for the symbols that its own object is to define.
    pub(super) scanned: Vec<Arc<Object>>,
    /// By its argument, the members of an archive that the host link gets as objects.
    pub(super) unpacked: HashMap<ArgumentId, Vec<Arc<Object>>>,
    /// Otherwise the old driver plans no device link.
    pub(super) has_object: bool,
}

impl Inputs {
    pub(super) fn all(&self) -> impl Iterator<Item = &Object> + Clone {
        self.objects.iter().chain(&self.members).map(Arc::as_ref)
    }
}

pub(super) fn list(simulator: &HipSimulator, command: &Command, plan: &Plan, link: &mut DeviceLink) -> Inputs {
    let named = plan
        .sorted
        .direct
        .iter()
        .filter_map(|input| if let Source::File(path) = &input.value { Some(path) } else { None });
    let (system, contents) = (simulator.system, &simulator.contents);
    for content in
        map_in_order(&Vec::from_iter(named), |&path| contents.get(path, || Arc::new(Content::read(system, path))))
    {
        if let Content::Absent(error) = &*content {
            link.add_error(DeviceLinkError::Unusable(error.clone()), None);
        }
    }
    let mut reader =
        Reader { simulator, command, plan, link, inputs: Inputs::default(), mentions: Mentions::default() };
    reader.link.own_directories = reader.linker_request(&plan.sorted.typed()).directories;
    if plan.clang.has_new_driver {
        reader.list_for_wrapper()
    } else {
        reader.list_for_bundler()
    }
    reader.inputs
}

struct Reader<'a> {
    simulator: &'a HipSimulator<'a>,
    command: &'a Command,
    plan: &'a Plan,
    link: &'a mut DeviceLink,
    inputs: Inputs,
    mentions: Mentions,
}

impl Reader<'_> {
    /// The new driver reads the host link's line, much as the linker will.
    fn list_for_wrapper(&mut self) {
        let typed = self.linker_request(&self.plan.sorted.typed());
        self.link.directories = match &self.plan.host {
            Some(line) => self.linker_request(&line.args).directories,
            None => [typed.directories, self.library_path()].concat(),
        };
        for item in typed.items {
            let Item::Input { source, mode, argument } = item else { continue };
            let path = match source {
                Source::File(path) => Some(path),
                Source::Library(name) => self.search_for_wrapper(name, argument),
            };
            let Some(content) = path.map(|path| self.open(&path, argument)) else { continue };
            let is_object = matches!(*content, Content::Object(_)) || mode.whole_archive;
            if is_object { &mut self.inputs.objects } else { &mut self.inputs.members }
                .extend_from_slice(content.objects());
        }
    }

    fn search_for_wrapper(&mut self, name: BString, argument: Option<ArgumentId>) -> Option<PathBuf> {
        let [archive, first] = [&["a"][..], &["so", "a"]]
            .map(|endings| self.simulator.find(name.as_ref(), endings, &self.link.directories));
        if first.is_none() && self.plan.host.is_some() {
            self.link.add_error(DeviceLinkError::NoLibrary(name.clone()), None);
        }
        let shared = first.filter(|first| Some(first) != archive.as_ref());
        if let Some((archive, shared)) = archive.clone().zip(shared.clone())
            && self.simulator.read(&archive).objects().iter().any(|member| !member.images.is_empty())
        {
            self.link.add_skipped(SkippedInput::HiddenArchive { archive, shared, name: name.clone() }, None);
        }
        let search = LibrarySearch { name, argument, archive, shared };
        let taken = search.taken().cloned();
        self.link.libraries.push(search);
        taken
    }

    /// The old driver goes by its own arguments, and by the ends of names.
    fn list_for_bundler(&mut self) {
        let own_directories = self.linker_request(&self.plan.sorted.directories).directories;
        self.link.directories = [&self.library_path()[..], &own_directories].concat();
        let mut by_path = Vec::new();
        let (mut names, mut paths) = (HashSet::new(), HashSet::new());
        for input in &self.plan.sorted.direct {
            match &input.value {
                Source::Library(name) if names.insert(name) => {
                    self.add_library(name.as_ref(), input.argument, &own_directories)
                }
                Source::Library(_) => {}
                Source::File(path) => {
                    let members = self.add_file(path, input.argument);
                    if paths.insert(path_bytes(path)) {
                        by_path.extend(members);
                    }
                }
            }
        }
        self.inputs.members.append(&mut by_path);
        for path in &self.plan.sorted.leading {
            self.inputs.scanned.extend_from_slice(self.simulator.read(path).objects());
        }
        if self.plan.links_device() {
            self.note_the_linkers_own();
            if !self.inputs.has_object {
                let members = std::mem::take(&mut self.inputs.members);
                self.pass_over(&members, SkippedByDriver::NoObject);
            }
        }
    }

    fn add_library(&mut self, name: &BStr, argument: Option<ArgumentId>, own_directories: &[PathBuf]) {
        let clang = self.plan.clang;
        let simulator = self.simulator;
        if clang.scans_libraries()
            && let Some(archive) = simulator.find(name, &["a"], own_directories)
        {
            self.inputs.scanned.extend_from_slice(simulator.read(&archive).objects());
        }
        if clang.skips_library(name) || !self.plan.links_device() {
            return;
        }
        let [archive, shared] = ["a", "so"].map(|ending| simulator.find(name, &[ending], &self.link.directories));
        let shared = shared.filter(|_| archive.is_none());
        match archive.as_ref().map(|archive| self.open(archive, argument)).as_deref() {
            Some(content) if name.starts_with(b":") && !clang.takes_any_archive() => {
                self.pass_over(content.objects(), SkippedByDriver::ArchiveSpelling);
            }
            Some(Content::Archive { members, .. }) => self.inputs.members.extend_from_slice(members),
            _ => {}
        }
        self.link.libraries.push(LibrarySearch { name: name.into(), argument, archive, shared });
    }

    /// Gives the members that the driver takes of an archive.
    fn add_file(&mut self, path: &Path, argument: Option<ArgumentId>) -> Vec<Arc<Object>> {
        let content = self.open(path, argument);
        self.inputs.scanned.extend_from_slice(content.objects());
        let is_seen_by_hipcc = |argument: &ArgumentId| {
            self.plan.clang.unpacks_archives
                && has_ending(path_bytes(path), &["a", "lo"])
                && !self.command.is_in_response_file(*argument)
        };
        match (&*content, argument.filter(is_seen_by_hipcc)) {
            (Content::Object(object), _) => self.add_object(object, path_bytes(path), SkippedByDriver::Suffix),
            (Content::Archive { members, is_thin: false }, Some(argument)) => self.unpack(members, argument),
            (Content::Archive { members, .. }, _) if self.plan.clang.takes_any_archive() => return members.clone(),
            (content, _) => self.pass_over(content.objects(), SkippedByDriver::ArchiveSpelling),
        }
        Vec::new()
    }

    fn add_object(&mut self, object: &Arc<Object>, name: &[u8], otherwise: SkippedByDriver) {
        if has_ending(name, &["o", "obj"]) {
            self.inputs.objects.push(Arc::clone(object));
            self.inputs.has_object = true;
        } else {
            self.pass_over(std::slice::from_ref(object), otherwise);
        }
    }

    /// hipcc runs `ar x`, and puts the members with device code on the line.
    fn unpack(&mut self, members: &[Arc<Object>], argument: ArgumentId) {
        let last_by_name: HashMap<_, _> = members.iter().map(|member| (&member.location.member, member)).collect();
        for member in members {
            let (name, written) =
                (member.location.member.as_ref().map_or(&[][..], |name| name), last_by_name[&member.location.member]);
            let is_plain =
                |text: &[u8]| text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_=+,./@:".contains(byte));
            if FileKind::of(&member.bytes) != FileKind::Elf
                || !is_plain(name)
                || !is_plain(path_bytes(&member.location.file))
            {
                let cause = InputCause::HipccUnpacks;
                self.link.unknowns.insert(Unknown::Input(InputError { location: member.location.clone(), cause }));
            }
            if !Arc::ptr_eq(member, written) {
                self.pass_over(std::slice::from_ref(member), SkippedByDriver::MemberTwice);
            }
            if !written.images.is_empty() {
                self.inputs.unpacked.entry(argument).or_default().push(Arc::clone(written));
                self.add_object(written, name, SkippedByDriver::MemberSuffix);
            }
        }
    }

    /// The inputs that only the host's linker is told of.
    fn note_the_linkers_own(&mut self) {
        let identity = |path: &Path| self.simulator.system.identity(path).ok();
        let mut seen: HashSet<_> = self.link.inputs.iter().map(|input| identity(&input.path)).collect();
        let typed = self.linker_request(&self.plan.sorted.typed());
        for item in typed.items {
            let Item::Input { source, argument, .. } = item else { continue };
            let path = match source {
                Source::File(path) => Some(path),
                Source::Library(name) => self.simulator.find(name.as_ref(), &["so", "a"], &typed.directories),
            };
            if let Some(path) = path.filter(|path| seen.insert(self.simulator.system.identity(path).ok())) {
                self.link.inputs.push(Input { path: path.clone(), argument });
                self.pass_over(self.simulator.read(&path).objects(), SkippedByDriver::ForLinkerOnly);
            }
        }
    }

    fn open(&mut self, path: &Path, argument: Option<ArgumentId>) -> Arc<Content> {
        self.link.inputs.push(Input { path: path.to_owned(), argument });
        let mut content = self.simulator.read(path);
        if let Err(error) = self.mentions.count(
            self.simulator.system,
            path,
            matches!(&*content, Content::Object(object) if !object.images.is_empty()),
        ) {
            content = Arc::new(Content::Unread(error));
        }
        if let Content::Unread(error) = &*content {
            self.link.unknowns.insert(Unknown::Input(error.clone()));
        }
        content
    }

    fn pass_over(&mut self, objects: &[Arc<Object>], why: SkippedByDriver) {
        for object in objects.iter().filter(|object| !object.images.is_empty() && self.plan.links_device()) {
            self.link.skipped_by_driver.entry(object.location.clone()).or_insert(why);
        }
    }

    fn linker_request(&self, args: &[Arg]) -> host::HostRequest {
        host::read_linker_line(args, Flavour::Gnu, self.simulator.system)
    }

    fn library_path(&self) -> Vec<PathBuf> {
        self.command.environment.directories(self.simulator.system, "LIBRARY_PATH")
    }
}

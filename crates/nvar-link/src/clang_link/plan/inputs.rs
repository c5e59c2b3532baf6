//! Lists the inputs in which clang's driver looks for device code, and records why it silently skips the others.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::{BStr, BString};
use hashbrown::{HashMap, HashSet};
use nvar_input::{Flavour, InputCause, LibraryPath, has_ending, map_in_order, path_bytes};

use super::driver::DriverPlan;
use super::files::{DriverFile, Object};
use super::{Planner, perl_hipcc};
use crate::command::Arg;
use crate::command::host::{self, Item, Source};
use crate::mentions::Mentions;
use crate::{
    ArgumentId, Clang, Command, DeviceLink, DeviceLinkError, Input, LibrarySearch, SkippedByDriver, SkippedInput,
};

/// Up to clang 20, the driver adds these archives of device code to the host's line: OpenMP's runtime, and LLVM's C library.
const ADDED_LIBRARIES: [&str; 3] = ["omptarget.devicertl", "cgpu", "mgpu"];

/// The objects and archive members that the driver passes to the device link.
#[derive(Default)]
pub(crate) struct Inputs {
    pub(super) objects: Vec<Arc<Object>>,
    pub(super) members: Vec<Arc<Object>>,
    /// The objects that the old driver scans for references to `__hip_fatbin*` and `__hip_gpubin_handle*`.
    pub(super) scanned: Vec<Arc<Object>>,
    /// The members that the Perl hipcc unpacks from each archive argument. The host link gets them as objects too.
    pub(super) unpacked: HashMap<ArgumentId, Vec<Arc<Object>>>,
    /// Whether some input is named `*.o`. Without one, the old driver plans no device link.
    pub(crate) has_object: bool,
}

impl Inputs {
    /// Returns the objects and then the members.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Object> + Clone {
        self.objects.iter().chain(&self.members).map(Arc::as_ref)
    }
}

/// Lists the inputs, and adds to `link` whatever is wrong with them.
pub(in crate::clang_link) fn list(
    planner: &Planner,
    command: &Command,
    plan: &DriverPlan,
    link: &mut DeviceLink,
) -> Inputs {
    let paths = plan.args.direct.iter().filter_map(|input| match &input.value {
        Source::File(path) => Some(path),
        Source::Library(_) => None,
    });
    let (system, cache) = (planner.system, &planner.files);
    for file in
        map_in_order(&Vec::from_iter(paths), |&path| cache.get(path, || Arc::new(DriverFile::read(system, path))))
    {
        if let DriverFile::Missing(error) = &*file {
            link.add_error(DeviceLinkError::Unusable(error.clone()), None);
        }
    }
    let clang = plan.options.clang;
    let mut lister =
        Lister { planner, command, plan, clang, link, inputs: Inputs::default(), mentions: Mentions::default() };
    let request = lister.linker_request(&plan.args.for_linker());
    lister.link.own_directories.clone_from(&request.directories);
    if clang.has_new_driver {
        lister.list_for_new_driver(request);
    } else {
        lister.list_for_old_driver(request);
    }
    lister.inputs
}

/// The state of `list`.
struct Lister<'a> {
    planner: &'a Planner<'a>,
    command: &'a Command,
    plan: &'a DriverPlan,
    clang: Clang,
    link: &'a mut DeviceLink,
    inputs: Inputs,
    mentions: Mentions,
}

impl Lister<'_> {
    /// The new driver reads the host linker's arguments, much as that linker does.
    fn list_for_new_driver(&mut self, request: host::HostRequest) {
        let (directories, mut added) = match self.plan.host.as_ref().map(|line| self.linker_request(&line.args)) {
            Some(of_host) => (of_host.directories, of_host.items),
            None => ([request.directories, self.library_path()].concat(), Vec::new()),
        };
        let libraries = LibraryPath::new(self.planner.system, &directories);
        self.link.directories = directories;
        // Of the libraries that the driver adds, only these few have device code.
        let name_of = |item: &Item| {
            if let Item::Input { source: Source::Library(name), .. } = item { Some(name.clone()) } else { None }
        };
        let named = HashSet::<_>::from_iter(request.items.iter().filter_map(name_of));
        added.retain(|item| {
            name_of(item).is_some_and(|name| {
                ADDED_LIBRARIES.iter().any(|own| name.starts_with(own.as_bytes())) && !named.contains(&name)
            })
        });
        for item in request.items.into_iter().chain(added) {
            let Item::Input { source, flags, argument } = item else { continue };
            let path = match source {
                Source::File(path) => Some(path),
                Source::Library(name) => self.search_for_new_driver(name, argument, &libraries),
            };
            let Some(file) = path.map(|path| self.open(&path, argument)) else { continue };
            if matches!(*file, DriverFile::Object(_)) || flags.whole_archive {
                self.inputs.objects.extend_from_slice(file.objects());
            } else {
                self.inputs.members.extend_from_slice(file.objects());
            }
        }
    }

    /// Returns the archive that `-l<name>` links. A shared library that is found first hides it.
    fn search_for_new_driver(
        &mut self,
        name: BString,
        argument: Option<ArgumentId>,
        path: &LibraryPath,
    ) -> Option<PathBuf> {
        let find = |extensions: &[&str]| path.find(&name, extensions);
        let (archive, first) = (find(&["a"]), find(&["so", "a"]));
        if first.is_none() && self.plan.host.is_some() {
            self.link.add_error(DeviceLinkError::NoLibrary(name.clone()), None);
        }
        let shared = if first == archive { None } else { first };
        if let Some((archive, shared)) = archive.clone().zip(shared.clone())
            && self.planner.read(&archive).objects().iter().any(|member| !member.images.is_empty())
        {
            self.link.add_skipped(SkippedInput::HiddenArchive { archive, shared, name: name.clone() }, None);
        }
        let search = LibrarySearch { name, argument, archive, shared };
        let linked = search.linked().cloned();
        self.link.libraries.push(search);
        linked
    }

    /// The old driver reads only its own arguments, and classifies files by their extensions.
    fn list_for_old_driver(&mut self, request: host::HostRequest) {
        let driver_directories = self.linker_request(&self.plan.args.directories).directories;
        self.link.directories = [&self.library_path()[..], &driver_directories].concat();
        let libraries =
            [&driver_directories, &self.link.directories].map(|each| LibraryPath::new(self.planner.system, each));
        // The archives that are named by path follow the `-l` libraries, and each archive is linked once.
        let mut members_by_path = Vec::new();
        let (mut names, mut paths) = (HashSet::new(), HashSet::new());
        for input in &self.plan.args.direct {
            match &input.value {
                Source::Library(name) if names.insert(name) => {
                    self.add_library(name.as_ref(), input.argument, &libraries);
                }
                Source::Library(_) => {}
                Source::File(path) => {
                    let members = self.add_file(path, input.argument);
                    if paths.insert(path_bytes(path)) {
                        members_by_path.extend(members);
                    }
                }
            }
        }
        self.inputs.members.append(&mut members_by_path);
        for path in &self.plan.args.first_forwarded {
            self.inputs.scanned.extend_from_slice(self.planner.read(path).objects());
        }
        if self.plan.links_device() {
            self.skip_host_linker_inputs(request);
            if !self.inputs.has_object {
                let members = std::mem::take(&mut self.inputs.members);
                self.skip(&members, SkippedByDriver::NoObject);
            }
        }
    }

    fn add_library(&mut self, name: &BStr, argument: Option<ArgumentId>, [of_driver, of_linker]: &[LibraryPath; 2]) {
        let (planner, clang) = (self.planner, self.clang);
        if clang.scans_libraries()
            && let Some(archive) = of_driver.find(name, &["a"])
        {
            self.inputs.scanned.extend_from_slice(planner.read(&archive).objects());
        }
        if clang.skips_library(name) || !self.plan.links_device() {
            return;
        }
        let archive = of_linker.find(name, &["a"]);
        let shared = if archive.is_none() { of_linker.find(name, &["so"]) } else { None };
        match archive.as_ref().map(|archive| self.open(archive, argument)).as_deref() {
            Some(file) if name.starts_with(b":") && !clang.reads_archives_by_path() => {
                self.skip(file.objects(), SkippedByDriver::ArchiveSpelling);
            }
            Some(DriverFile::Archive { members, .. }) => self.inputs.members.extend_from_slice(members),
            _ => {}
        }
        self.link.libraries.push(LibrarySearch { name: name.into(), argument, archive, shared });
    }

    /// Adds a file that is named by path. Returns its members if it is an archive that the driver reads.
    fn add_file(&mut self, path: &Path, argument: Option<ArgumentId>) -> Vec<Arc<Object>> {
        let file = self.open(path, argument);
        self.inputs.scanned.extend_from_slice(file.objects());
        match (&*file, argument) {
            (DriverFile::Object(object), _) => self.add_object(object, path_bytes(path), SkippedByDriver::Suffix),
            (DriverFile::Archive { members, is_thin: false }, Some(argument))
                if self.clang.has_perl_hipcc && perl_hipcc::sees_archive(self.command, argument, path) =>
            {
                self.add_unpacked(members, argument);
            }
            (DriverFile::Archive { members, .. }, _) if self.clang.reads_archives_by_path() => return members.clone(),
            (file, _) => self.skip(file.objects(), SkippedByDriver::ArchiveSpelling),
        }
        Vec::new()
    }

    fn add_object(&mut self, object: &Arc<Object>, name: &[u8], if_misnamed: SkippedByDriver) {
        if has_ending(name, &["o", "obj"]) {
            self.inputs.objects.push(Arc::clone(object));
            self.inputs.has_object = true;
        } else {
            self.skip(std::slice::from_ref(object), if_misnamed);
        }
    }

    /// Adds the members of an archive that the Perl hipcc unpacks. It passes on those that have device code.
    fn add_unpacked(&mut self, members: &[Arc<Object>], argument: ArgumentId) {
        for (member, unpacked) in perl_hipcc::unpack(members) {
            if !perl_hipcc::handles(member) {
                self.link.add_unknown(member.location.error(InputCause::HipccUnpacks));
            }
            if !Arc::ptr_eq(member, unpacked) {
                self.skip(std::slice::from_ref(member), SkippedByDriver::MemberTwice);
            }
            if !unpacked.images.is_empty() {
                self.inputs.unpacked.entry(argument).or_default().push(Arc::clone(unpacked));
                self.add_object(unpacked, member.member_name(), SkippedByDriver::MemberSuffix);
            }
        }
    }

    /// Records the inputs that only the host linker sees, because they are passed through `-Wl,` or `-Xlinker`.
    fn skip_host_linker_inputs(&mut self, request: host::HostRequest) {
        let planner = self.planner;
        let identity = |path: &Path| planner.system.identity(path).ok();
        let mut seen: HashSet<_> = self.link.inputs.iter().map(|input| identity(&input.path)).collect();
        let libraries = LibraryPath::new(planner.system, &request.directories);
        for item in request.items {
            let Item::Input { source, argument, .. } = item else { continue };
            let path = match source {
                Source::File(path) => Some(path),
                Source::Library(name) => libraries.find(&name, &["so", "a"]),
            };
            if let Some(path) = path
                && seen.insert(identity(&path))
            {
                self.skip(planner.read(&path).objects(), SkippedByDriver::ForLinkerOnly);
                self.link.inputs.push(Input { path, argument });
            }
        }
    }

    fn open(&mut self, path: &Path, argument: Option<ArgumentId>) -> Arc<DriverFile> {
        self.link.inputs.push(Input { path: path.to_owned(), argument });
        let mut file = self.planner.read(path);
        let is_device_object = matches!(&*file, DriverFile::Object(object) if !object.images.is_empty());
        if let Err(error) = self.mentions.count(self.planner.system, path, is_device_object) {
            file = Arc::new(DriverFile::Unread(error));
        }
        if let DriverFile::Unread(error) = &*file {
            self.link.add_unknown(error.clone());
        }
        file
    }

    fn skip(&mut self, objects: &[Arc<Object>], reason: SkippedByDriver) {
        if self.plan.links_device() {
            for object in objects.iter().filter(|object| !object.images.is_empty()) {
                self.link.skipped_by_driver.entry(object.location.clone()).or_insert(reason);
            }
        }
    }

    fn linker_request(&self, args: &[Arg]) -> host::HostRequest {
        host::read_linker_line(args, Flavour::Gnu, &|_| Some(true), self.planner.system)
    }

    fn library_path(&self) -> Vec<PathBuf> {
        self.command.environment.directories(self.planner.system, "LIBRARY_PATH")
    }
}

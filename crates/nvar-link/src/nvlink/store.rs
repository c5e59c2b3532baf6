//! Input files as nvlink sees them. Each is read once, and each image decoded once, however many
//! targets and trial commands use it.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use bstr::{BString, ByteSlice, Finder};
use nvar_formats::archive::{Archive, Storage};
use nvar_formats::cuda::{self, DeviceCode, ModuleId};
use nvar_formats::elf::Elf;
use nvar_formats::inventory::{self, Container};
use nvar_formats::{Error, FileKind, GpuCode, Machine, Platform};
use nvar_gpu::images::Label;
use nvar_gpu::{Image, Module, has_hidden_module};
use nvar_input::{AtLocation, Bytes, FileSystem, InputError, Location, as_path, map_in_order, path_bytes};

use crate::{DEVICE_RUNTIME, DeviceLinkError, SkippedInput};

pub(super) enum Content {
    Unreadable(InputError),
    /// A shared library or a program.
    Linked,
    Object(Arc<Object>),
    /// A cubin, a fatbin or PTX.
    Image(FileKind, Arc<Object>),
    Archive(Members),
    Other(Bytes),
}

#[derive(Default)]
pub(super) struct Members {
    /// Those that nvlink reaches.
    pub(super) objects: Vec<Arc<Object>>,
    pub(super) lost: Vec<SkippedInput>,
    pub(super) damage: Option<InputError>,
    pub(super) error: Option<DeviceLinkError>,
}

pub(super) struct Object {
    pub(super) location: Location,
    pub(super) bytes: Bytes,
    pub(super) machine: Option<Machine>,
    pub(super) host_lists: Option<HostLists>,
    /// The first, which is all that nvlink takes.
    pub(super) module: Option<Module>,
    pub(super) ids: Vec<ModuleId>,
    /// The modules that it is the device link of.
    pub(super) linked_ids: Vec<ModuleId>,
    pub(super) has_host_code: bool,
    pub(super) lost: Option<SkippedInput>,
    pub(super) damage: Option<Error>,
    /// nvlink tells it by one word, anywhere in the path or the member's name.
    pub(super) is_device_runtime: bool,
}

/// Patterns for what host code names.
pub(super) struct HostLists {
    pub(super) kernels: Vec<BString>,
    pub(super) variables: Vec<BString>,
}

impl Content {
    pub(super) fn read(files: &dyn FileSystem, path: &Path) -> Self {
        let location = Location::file(path);
        let bytes = match files.read(path).at(&location) {
            Ok(bytes) => bytes,
            Err(error) => return Self::Unreadable(error),
        };
        match FileKind::of(&bytes) {
            FileKind::Archive => Self::Archive(Members::read(files, path, &bytes)),
            FileKind::Elf if is_cubin(&bytes) => Self::Image(FileKind::Elf, Object::of_image(location, bytes)),
            FileKind::Elf if Elf::is_linked(&bytes) => Self::Linked,
            FileKind::Elf => Self::Object(Object::of_host(location, bytes)),
            kind @ (FileKind::Fatbin | FileKind::Ptx) => Self::Image(kind, Object::of_image(location, bytes)),
            _ => Self::Other(bytes),
        }
    }

    pub(super) fn objects(&self) -> &[Arc<Object>] {
        match self {
            Self::Object(object) | Self::Image(_, object) => std::slice::from_ref(object),
            Self::Archive(members) => &members.objects,
            Self::Unreadable(_) | Self::Linked | Self::Other(_) => &[],
        }
    }
}

fn is_cubin(data: &[u8]) -> bool {
    Elf::machine_of(data).is_ok_and(Machine::is_cuda)
}

impl Members {
    fn read(files: &dyn FileSystem, path: &Path, bytes: &Bytes) -> Self {
        let (archive, damage) = Archive::salvage(bytes);
        let mut members = Self::default();
        let mut stored = Vec::new();
        for (position, member) in archive.members.iter().enumerate() {
            let location = Location::member(path, member.name);
            let by_name = as_path(member.name.split_str("/").next().unwrap_or_default());
            let opened = bytes.stub_member(position).unwrap_or(by_name);
            match &member.storage {
                Storage::Inline(range) => stored.push((location, bytes.part(range))),
                Storage::File if let Ok(bytes) = files.read(opened) => stored.push((location, bytes)),
                Storage::File | Storage::Nested(_) => {
                    members.error.get_or_insert(DeviceLinkError::ThinMember(location));
                }
            }
        }
        let end = stored.iter().position(|(_, bytes)| FileKind::of(bytes) != FileKind::Elf).unwrap_or(stored.len());
        let (reached, beyond) = stored.split_at(end);
        members.objects = map_in_order(reached, |(location, bytes)| Object::of_host(location.clone(), bytes.clone()));
        let cubins = reached.iter().filter(|(_, bytes)| is_cubin(bytes));
        members.lost.extend(cubins.map(|(location, _)| SkippedInput::BareImage(location.clone())));
        if let count @ 1.. = beyond.iter().filter(|(_, bytes)| may_hold_modules(bytes)).count() {
            members.lost.push(SkippedInput::AfterForeignMember(beyond[0].0.clone(), count));
        }
        // To nvlink the names of a BSD archive are members that are not ELF.
        members.damage = damage
            .filter(|_| beyond.is_empty())
            .and_then(|damage| Err::<(), _>(damage).at(&Location::file(path)).err());
        members
    }
}

fn may_hold_modules(data: &[u8]) -> bool {
    FileKind::of(data) == FileKind::Archive || inventory::cuda_modules(data).is_ok_and(|modules| !modules.is_empty())
}

impl Object {
    fn new(location: Location, bytes: Bytes) -> Self {
        static ARG: LazyLock<Finder> = LazyLock::new(|| Finder::new(DEVICE_RUNTIME));
        let names = [path_bytes(&location.file), location.member.as_ref().map_or(&[], |name| name)];
        let (ids, linked_ids) = Default::default();
        Self {
            is_device_runtime: names.iter().any(|name| ARG.find(name).is_some()),
            location,
            bytes,
            machine: None,
            host_lists: None,
            module: None,
            ids,
            linked_ids,
            has_host_code: false,
            lost: None,
            damage: None,
        }
    }

    fn of_image(location: Location, bytes: Bytes) -> Arc<Self> {
        let mut object = Self::new(location, bytes.clone());
        object.damage = inventory::cuda_modules(&bytes).and_then(|modules| object.take_first(&modules, true)).err();
        Arc::new(object)
    }

    fn of_host(location: Location, bytes: Bytes) -> Arc<Self> {
        let mut object = Self::new(location, bytes.clone());
        // A file of another class or byte order is sound, and holds nothing for nvlink.
        if !matches!(Elf::machine_of(&bytes), Err(Error::Unsupported(_))) {
            object.damage = object.read_sections(&bytes).err();
        }
        Arc::new(object)
    }

    fn read_sections(&mut self, data: &[u8]) -> nvar_formats::Result<()> {
        self.machine = Some(Elf::machine_of(data)?);
        let elf = Elf::parse(data)?;
        let owned = |patterns: Vec<&[u8]>| patterns.into_iter().map(BString::from).collect();
        self.host_lists = cuda::host_references(&elf)
            .map(|lists| HostLists { kernels: owned(lists.kernels), variables: owned(lists.variables) });
        (self.ids, self.linked_ids) = (cuda::module_ids(&elf), cuda::linked_module_ids(&elf));
        self.has_host_code = elf.sections().iter().any(|section| section.name.starts_with(b".text"));
        self.take_first(&inventory::cuda_modules_in(&elf)?, cuda::has_wrappers(&elf))
    }

    fn take_first(&mut self, modules: &[Container], has_wrappers: bool) -> nvar_formats::Result<()> {
        match modules {
            [] if matches!(GpuCode::of(&self.bytes), Ok(GpuCode::Offloaded(Platform::Cuda))) => {
                self.lost = Some(SkippedInput::Offloaded(self.location.clone()));
            }
            [] => {
                self.lost = has_hidden_module(&self.bytes).then(|| SkippedInput::HiddenByHostLto(self.location.clone()))
            }
            _ if !has_wrappers => self.lost = Some(SkippedInput::NoWrapper(self.location.clone())),
            [first, later @ ..] => {
                self.module = Some(Module::read(&self.bytes, first)?);
                self.lost =
                    (!later.is_empty()).then(|| SkippedInput::LaterModules(self.location.clone(), modules.len()));
            }
        }
        Ok(())
    }

    pub(super) fn images(&self) -> &[Image] {
        self.module.as_ref().map_or(&[], |module| &module.images)
    }

    /// Of the images that have been decoded.
    pub(super) fn most_symbols(&self) -> usize {
        let codes = self.images().iter().filter_map(Image::decoded_code);
        codes.map(|code| code.symbols.len()).max().unwrap_or(0)
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = Label> + Clone {
        self.images().iter().map(Image::label)
    }

    /// Decodes an image, or returns `None` if it is opaque.
    pub(super) fn code(&self, image: usize) -> Result<Option<&DeviceCode>, InputError> {
        self.images()[image].code().map_err(|cause| self.location.error(cause.clone()))
    }
}

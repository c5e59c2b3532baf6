//! Input files as nvlink sees them. Each is read once, and each image decoded once, however many
//! targets and trial commands use it.

use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};

use bstr::{BString, ByteSlice, Finder};
use nvar_formats::archive::{Archive, Storage};
use nvar_formats::cuda::{self, DeviceCode, ImageKind, ModuleId, Target};
use nvar_formats::elf::Elf;
use nvar_formats::{Error, FileKind, GpuCode, Machine, Platform};

use crate::gpu::has_hidden_module;
use crate::gpu::images::{self, Label};
use crate::{
    AtPlace, Bytes, DEVICE_RUNTIME, Fault, FileSystem, InputError, Lost, Place, as_path, as_word, map_in_order,
};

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
    pub(super) lost: Vec<Lost>,
    pub(super) damage: Option<InputError>,
    pub(super) fault: Option<Fault>,
}

pub(super) struct Object {
    pub(super) place: Place,
    pub(super) bytes: Bytes,
    pub(super) machine: Option<Machine>,
    pub(super) host_lists: Option<HostLists>,
    /// The first, which is all that nvlink takes.
    pub(super) module: Option<Module>,
    pub(super) ids: Vec<ModuleId>,
    /// The modules that it is the device link of.
    pub(super) linked_ids: Vec<ModuleId>,
    pub(super) has_host_code: bool,
    pub(super) lost: Option<Lost>,
    pub(super) damage: Option<Error>,
    /// nvlink tells it by one word, anywhere in the path or the member's name.
    pub(super) is_device_runtime: bool,
}

/// Patterns for what host code names.
pub(super) struct HostLists {
    pub(super) kernels: Vec<BString>,
    pub(super) variables: Vec<BString>,
}

pub(super) struct Module {
    pub(super) images: Vec<StoredImage>,
}

pub(super) struct StoredImage {
    pub(super) kind: ImageKind,
    pub(super) target: Target,
    pub(super) is_zstd: bool,
    pub(super) is_grouped: bool,
    code: OnceLock<Result<Option<DeviceCode>, InputError>>,
}

impl Content {
    pub(super) fn read(files: &dyn FileSystem, path: &Path) -> Self {
        let place = Place::file(path);
        let bytes = match files.read(path).at(&place) {
            Ok(bytes) => bytes,
            Err(error) => return Self::Unreadable(error),
        };
        match FileKind::of(&bytes) {
            FileKind::Archive => Self::Archive(Members::read(files, path, &bytes)),
            FileKind::Elf if is_cubin(&bytes) => Self::Image(FileKind::Elf, Object::of_image(place, bytes)),
            FileKind::Elf if Elf::is_linked(&bytes) => Self::Linked,
            FileKind::Elf => Self::Object(Object::of_host(place, bytes)),
            kind @ (FileKind::Fatbin | FileKind::Ptx) => Self::Image(kind, Object::of_image(place, bytes)),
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
            let place = Place::member(path, member.name);
            let by_name = as_path(member.name.split_str("/").next().unwrap_or_default());
            let opened = bytes.unwritten_member(position).unwrap_or(by_name);
            match &member.storage {
                Storage::Inline(range) => stored.push((place, bytes.part(range))),
                Storage::File if let Ok(bytes) = files.read(opened) => stored.push((place, bytes)),
                Storage::File | Storage::Nested(_) => drop(members.fault.get_or_insert(Fault::ThinMember(place))),
            }
        }
        let end = stored.iter().position(|(_, bytes)| FileKind::of(bytes) != FileKind::Elf).unwrap_or(stored.len());
        let (reached, beyond) = stored.split_at(end);
        members.objects = map_in_order(reached, |(place, bytes)| Object::of_host(place.clone(), bytes.clone()));
        let cubins = reached.iter().filter(|(_, bytes)| is_cubin(bytes));
        members.lost.extend(cubins.map(|(place, _)| Lost::BareImage(place.clone())));
        if let count @ 1.. = beyond.iter().filter(|(_, bytes)| may_hold_modules(bytes)).count() {
            members.lost.push(Lost::AfterForeignMember(beyond[0].0.clone(), count));
        }
        // To nvlink the names of a BSD archive are members that are not ELF.
        members.damage =
            damage.filter(|_| beyond.is_empty()).and_then(|damage| Err::<(), _>(damage).at(&Place::file(path)).err());
        members
    }
}

fn may_hold_modules(data: &[u8]) -> bool {
    FileKind::of(data) == FileKind::Archive || cuda::modules_of_file(data).is_ok_and(|modules| !modules.is_empty())
}

impl Object {
    fn new(place: Place, bytes: Bytes) -> Self {
        static WORD: LazyLock<Finder> = LazyLock::new(|| Finder::new(DEVICE_RUNTIME));
        let names = [as_word(&place.file), place.member.as_ref().map_or(&[], |name| name)];
        let (ids, linked_ids) = Default::default();
        Self {
            is_device_runtime: names.iter().any(|name| WORD.find(name).is_some()),
            place,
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

    fn of_image(place: Place, bytes: Bytes) -> Arc<Self> {
        let mut object = Self::new(place, bytes.clone());
        object.damage = cuda::modules_of_file(&bytes).map(|modules| object.take_first(&modules)).err();
        Arc::new(object)
    }

    fn of_host(place: Place, bytes: Bytes) -> Arc<Self> {
        let mut object = Self::new(place, bytes.clone());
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
        self.take_first(&cuda::modules(&elf)?);
        Ok(())
    }

    fn take_first(&mut self, modules: &[cuda::Module]) {
        let store = |image: &cuda::Image| StoredImage {
            kind: image.kind,
            target: image.target,
            is_zstd: image.is_zstd(),
            is_grouped: image.is_grouped(),
            code: OnceLock::new(),
        };
        match modules {
            [] if matches!(GpuCode::of(&self.bytes), Ok(GpuCode::Offloaded(Platform::Cuda))) => {
                self.lost = Some(Lost::Offloaded(self.place.clone()));
            }
            [] => self.lost = has_hidden_module(&self.bytes).then(|| Lost::HiddenByHostLto(self.place.clone())),
            [first, ..] if first.lacks_wrapper => self.lost = Some(Lost::NoWrapper(self.place.clone())),
            [first, later @ ..] => {
                self.module = Some(Module { images: first.images.iter().map(store).collect() });
                self.lost = (!later.is_empty()).then(|| Lost::LaterModules(self.place.clone(), modules.len()));
            }
        }
    }

    pub(super) fn images(&self) -> &[StoredImage] {
        self.module.as_ref().map_or(&[], |module| &module.images)
    }

    /// Of the images that have been decoded.
    pub(super) fn most_symbols(&self) -> usize {
        let codes = self.images().iter().filter_map(|image| image.code.get()?.as_ref().ok()?.as_ref());
        codes.map(|code| code.symbols.len()).max().unwrap_or(0)
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = Label> + Clone {
        self.images().iter().map(|image| (image.kind, image.target))
    }

    /// `None` for an opaque image.
    pub(super) fn code(&self, image: usize) -> Result<Option<&DeviceCode>, &InputError> {
        let decode = || {
            let modules = cuda::modules_of_file(&self.bytes).at(&self.place)?;
            let image = modules.first().and_then(|module| module.images.get(image));
            images::decode(&self.bytes, image.ok_or("it changed while nvar read it").at(&self.place)?).at(&self.place)
        };
        self.images()[image].code.get_or_init(decode).as_ref().map(Option::as_ref)
    }
}

//! Reads an input file as nvlink does, and finds the module and the host information in each of its objects.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use bstr::{BString, ByteSlice, Finder};
use nvar_formats::archive::{Archive, Storage};
use nvar_formats::elf::Elf;
use nvar_formats::inventory::{self, CodeKind, Container};
use nvar_formats::{Error, FileKind, GpuCode, Machine, Platform, cuda};
use nvar_gpu::{Module, has_hidden_module};
use nvar_input::{AtLocation, Bytes, FileSystem, InputError, Location, as_path, map_in_order, path_bytes};

use crate::nvlink::link::{HostInfo, HostReferences, LinkInput};
use crate::{DEVICE_RUNTIME, DeviceLinkError, SkippedInput};

/// An input file, classified by its contents.
pub(crate) enum NvlinkFile {
    Unreadable(InputError),
    /// A shared library or an executable.
    Linked,
    Object(Arc<Object>),
    /// A bare cubin, fatbin or PTX file.
    Image(FileKind, Arc<Object>),
    Archive(Members),
    Other(Bytes),
}

/// The contents of an archive.
#[derive(Default)]
pub(crate) struct Members {
    /// The members before the first that is not ELF, where nvlink stops reading.
    pub(super) objects: Vec<Arc<Object>>,
    /// Whether the archive has no members of any kind.
    pub(super) is_empty: bool,
    pub(super) skipped: Vec<SkippedInput>,
    pub(super) damage: Option<InputError>,
    pub(super) error: Option<DeviceLinkError>,
}

/// A host object, an archive member or a bare image.
pub(crate) struct Object {
    /// The part that the back end sees.
    pub(crate) input: Arc<LinkInput>,
    pub(super) bytes: Bytes,
    pub(super) machine: Option<Machine>,
    pub(super) has_host_code: bool,
    /// Device code in the object that nvlink does not find.
    pub(super) skipped: Option<SkippedInput>,
    pub(super) damage: Option<Error>,
}

impl NvlinkFile {
    pub(crate) fn read(files: &dyn FileSystem, path: &Path) -> Self {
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

    pub(crate) fn objects(&self) -> &[Arc<Object>] {
        match self {
            Self::Object(object) | Self::Image(_, object) => std::slice::from_ref(object),
            Self::Archive(members) => &members.objects,
            Self::Unreadable(_) | Self::Linked | Self::Other(_) => &[],
        }
    }
}

impl Members {
    fn read(files: &dyn FileSystem, path: &Path, bytes: &Bytes) -> Self {
        let (archive, damage) = Archive::salvage(bytes);
        let mut members = Self { is_empty: archive.members.is_empty() && damage.is_none(), ..Self::default() };
        let mut stored = Vec::new();
        for (position, member) in archive.members.iter().enumerate() {
            let location = Location::member(path, member.name);
            // nvlink opens a thin archive's member from the working directory, by its name up to the first `/`.
            let by_name = as_path(member.name.split_str("/").next().unwrap_or_default());
            let open = || bytes.stub_member(position).map_or_else(|| files.read(by_name), |member| member.read(files));
            match &member.storage {
                Storage::Inline(range) => stored.push((location, bytes.part(range))),
                Storage::File if let Ok(bytes) = open() => stored.push((location, bytes)),
                Storage::File | Storage::Nested(_) => {
                    members.error.get_or_insert(DeviceLinkError::ThinMember(location));
                }
            }
        }
        let end = stored.iter().position(|(_, bytes)| FileKind::of(bytes) != FileKind::Elf).unwrap_or(stored.len());
        let (read, unread) = stored.split_at(end);
        members.objects = map_in_order(read, |(location, bytes)| Object::of_host(location.clone(), bytes.clone()));
        let cubins = read.iter().filter(|(_, bytes)| is_cubin(bytes));
        members.skipped.extend(cubins.map(|(location, _)| SkippedInput::BareImage(location.clone())));
        if let count @ 1.. = unread.iter().filter(|(_, bytes)| may_have_modules(bytes)).count() {
            members.skipped.push(SkippedInput::AfterForeignMember(unread[0].0.clone(), count));
        }
        // nvlink never sees damage beyond a member that is not ELF. The names of a BSD archive count as such members.
        if let Some(damage) = damage
            && unread.is_empty()
        {
            members.damage = Err::<(), _>(damage).at(&Location::file(path)).err();
        }
        members
    }
}

fn is_cubin(data: &[u8]) -> bool {
    Elf::machine_of(data).is_ok_and(Machine::is_cuda)
}

fn may_have_modules(data: &[u8]) -> bool {
    FileKind::of(data) == FileKind::Archive || inventory::cuda_modules(data).is_ok_and(|modules| !modules.is_empty())
}

impl Object {
    fn of_image(location: Location, bytes: Bytes) -> Arc<Self> {
        let mut input = LinkInput { is_bare_image: FileKind::of(&bytes) != FileKind::Fatbin, ..empty_input(location) };
        let read = inventory::cuda_modules(&bytes).and_then(|modules| read_first(&mut input, &bytes, &modules, true));
        let (skipped, damage) = match read {
            Ok(skipped) => (skipped, None),
            Err(damage) => (None, Some(damage)),
        };
        Arc::new(Self { input: Arc::new(input), bytes, machine: None, has_host_code: false, skipped, damage })
    }

    fn of_host(location: Location, bytes: Bytes) -> Arc<Self> {
        let mut input = empty_input(location);
        let (mut machine, mut has_host_code, mut skipped) = (None, false, None);
        let mut read = || -> nvar_formats::Result<()> {
            machine = match Elf::machine_of(&bytes) {
                // A file of another class or byte order is valid, and has nothing for nvlink.
                Err(Error::Unsupported(_)) => return Ok(()),
                result => Some(result?),
            };
            let elf = Elf::parse(&bytes)?;
            input.host = host_info(&elf);
            has_host_code = elf.sections().iter().any(|section| section.name.starts_with(b".text"));
            skipped = read_first(&mut input, &bytes, &inventory::cuda_modules_in(&elf)?, cuda::has_wrappers(&elf))?;
            if !input.images().is_empty() && input.images().iter().all(|image| image.kind == CodeKind::Lto) {
                input.host.definitions = Some(cuda::definitions_on_host(&elf)?);
            }
            Ok(())
        };
        let damage = read().err();
        Arc::new(Self { input: Arc::new(input), bytes, machine, has_host_code, skipped, damage })
    }
}

fn empty_input(location: Location) -> LinkInput {
    // nvlink recognises the device runtime by `cudadevrt` anywhere in the path or in the member's name.
    static RUNTIME: LazyLock<Finder> = LazyLock::new(|| Finder::new(DEVICE_RUNTIME));
    let names = [path_bytes(&location.file), location.member.as_ref().map_or(&[], |name| name)];
    let is_device_runtime = names.iter().any(|name| RUNTIME.find(name).is_some());
    LinkInput { is_device_runtime, ..LinkInput::without_module(location) }
}

fn host_info(elf: &Elf) -> HostInfo {
    let owned = |patterns: Vec<&[u8]>| patterns.into_iter().map(BString::from).collect();
    HostInfo {
        ids: cuda::module_ids(elf),
        linked_ids: cuda::linked_module_ids(elf),
        references: cuda::host_references(elf)
            .map(|lists| HostReferences { kernels: owned(lists.kernels), variables: owned(lists.variables) }),
        definitions: None,
    }
}

/// Reads the first module into `input`, since nvlink links no other. Returns the device code that nvlink skips.
fn read_first(
    input: &mut LinkInput,
    bytes: &Bytes,
    modules: &[Container],
    has_wrappers: bool,
) -> nvar_formats::Result<Option<SkippedInput>> {
    let location = || input.location.clone();
    Ok(match modules {
        [] if matches!(GpuCode::of(bytes), Ok(GpuCode::Offloaded(Platform::Cuda))) => {
            Some(SkippedInput::Offloaded(location()))
        }
        [] => has_hidden_module(bytes).then(|| SkippedInput::HiddenByHostLto(location())),
        _ if !has_wrappers => Some(SkippedInput::NoWrapper(location())),
        [first, later @ ..] => {
            input.module = Some(Module::read(bytes, first)?);
            (!later.is_empty()).then(|| SkippedInput::LaterModules(location(), modules.len()))
        }
    })
}

//! Reads an input file as clang's offload drivers do, and finds the device images in each of its objects.

use std::path::Path;
use std::sync::Arc;

use nvar_formats::bitcode::Bitcode;
use nvar_formats::cuda::DeviceSymbolKind;
use nvar_formats::elf::Elf;
use nvar_formats::inventory::HostFile;
use nvar_formats::{GpuCode, GpuTarget, OffloadKind, hip, inventory};
use nvar_gpu::{Image, Module};
use nvar_input::{AtLocation, Bytes, FileSystem, InputError, InputFile, Location, is_foreign_elf, map_in_order};

use crate::clang_link::link_target;

/// An input file, classified by its contents.
pub(crate) enum DriverFile {
    Missing(InputError),
    /// Any file that is not an archive. One that is not an object has no images.
    Object(Arc<Object>),
    Archive {
        members: Vec<Arc<Object>>,
        is_thin: bool,
    },
    /// A file that the driver may read but nvar does not: a damaged archive, or a file that is named too often.
    Unread(InputError),
}

/// An object or an archive member.
pub(crate) struct Object {
    pub(crate) location: Location,
    pub(crate) bytes: Bytes,
    pub(crate) code: GpuCode,
    /// The entries of its offload bundles or offload binaries. Each image caches its parsed bitcode.
    pub(crate) images: Vec<Image>,
    /// Whether it was compiled with `-flto`, so that the new driver's device code is inside the host's bitcode.
    pub(super) has_offloading_in_bitcode: bool,
    pub(super) damage: Option<InputError>,
}

impl DriverFile {
    pub(crate) fn read(files: &dyn FileSystem, path: &Path) -> Self {
        let bytes = match files.read(path).at(&Location::file(path)) {
            Ok(bytes) => bytes,
            Err(error) => return Self::Missing(error),
        };
        match InputFile::new(files, path, bytes) {
            Ok(file) if file.is_archive() => Self::Archive {
                members: map_in_order(&file.objects(), |&(ref location, bytes)| {
                    Object::read(location.clone(), bytes.clone())
                }),
                is_thin: file.is_thin && !file.bytes.is_stub(),
            },
            Ok(file) => Self::Object(Object::read(Location::file(path), file.bytes)),
            Err(error) => Self::Unread(error),
        }
    }

    pub(crate) fn objects(&self) -> &[Arc<Object>] {
        match self {
            Self::Object(object) => std::slice::from_ref(object),
            Self::Archive { members, .. } => members,
            Self::Missing(_) | Self::Unread(_) => &[],
        }
    }
}

impl Object {
    fn read(location: Location, bytes: Bytes) -> Arc<Self> {
        let ((code, images), damage) = match read_images(&bytes).at(&location) {
            Ok(contents) => (contents, None),
            Err(error) => ((GpuCode::None, Vec::new()), Some(error)),
        };
        let has_offloading_in_bitcode = hip::has_offloading_in_bitcode(&bytes);
        Arc::new(Self { location, bytes, code, images, has_offloading_in_bitcode, damage })
    }

    /// Returns the targets for which the object has code that a device link can take.
    pub(crate) fn targets(&self) -> impl Iterator<Item = GpuTarget> {
        self.images.iter().filter_map(link_target)
    }

    pub(crate) fn kind(&self) -> Option<OffloadKind> {
        self.code.offload_kind()
    }

    /// Returns the bitcode for the first target, for facts that are the same for all.
    pub(super) fn any_bitcode(&self) -> Option<&Bitcode> {
        self.images.iter().filter(|image| link_target(image).is_some()).find_map(|image| image.bitcode(false).ok())
    }

    pub(super) fn may_have_kernels(&self) -> bool {
        let image = self.images.iter().find(|image| link_target(image).is_some());
        let symbols = image.and_then(|image| image.symbols().ok()?);
        symbols.is_none_or(|all| all.iter().any(|own| own.kind == DeviceSymbolKind::Kernel && own.is_defined()))
    }

    /// Returns the object's name in its archive, which is empty if it is not a member.
    pub(super) fn member_name(&self) -> &[u8] {
        self.location.member.as_ref().map_or(&[], |name| name)
    }
}

fn read_images(bytes: &Bytes) -> nvar_formats::Result<(GpuCode, Vec<Image>)> {
    if Elf::is_linked(bytes) || is_foreign_elf(bytes) {
        return Ok((GpuCode::None, Vec::new()));
    }
    let code = GpuCode::of(bytes)?;
    let modules = Module::read_all(bytes, &inventory::offloaded_modules(bytes)?)?;
    Ok((code, modules.into_iter().flat_map(|module| module.images).collect()))
}

/// A library that only the device's linker is given. Each member is a bare image.
pub(crate) type DeviceLibrary = Result<Vec<(Location, Image)>, InputError>;

pub(super) fn read_device_library(files: &dyn FileSystem, path: &Path) -> DeviceLibrary {
    let mut images = Vec::new();
    for (location, bytes) in InputFile::open(files, path)?.objects() {
        let modules =
            HostFile::parse(bytes).and_then(|file| Module::read_all(bytes, &file.containers)).at(&location)?;
        images.extend(modules.into_iter().flat_map(|module| module.images).map(|image| (location.clone(), image)));
    }
    Ok(images)
}

//! Reads an input file as a HIP driver does, and finds the device images in each of its objects.

use std::path::Path;
use std::sync::Arc;

use nvar_formats::bitcode::Bitcode;
use nvar_formats::elf::Elf;
use nvar_formats::hip::{self, TargetId};
use nvar_formats::{GpuCode, inventory};
use nvar_gpu::{Image, Module};
use nvar_input::{AtLocation, Bytes, FileSystem, InputError, InputFile, Location, is_foreign_elf, map_in_order};

use crate::hip_link::link::bitcode_target;

/// An input file, classified by its contents.
pub(crate) enum HipFile {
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

impl HipFile {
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

    /// Returns the targets for which the object has bitcode.
    pub(crate) fn targets(&self) -> impl Iterator<Item = TargetId> {
        self.images.iter().filter_map(bitcode_target)
    }

    /// Returns the bitcode for the first target, for facts that are the same for all.
    pub(super) fn any_bitcode(&self) -> Option<&Bitcode> {
        self.images.iter().find(|image| bitcode_target(image).is_some())?.bitcode(false).ok()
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

//! Input files as a HIP driver sees them. Each is read once, and each piece of code parsed once, however many targets
//! and trial commands use it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BStr;
use nvar_formats::archive::base_name;
use nvar_formats::bitcode::Bitcode;
use nvar_formats::elf::Elf;
use nvar_formats::hip::{self, OffloadFormat, TargetId};
use nvar_formats::inventory::{self, CodeKind};
use nvar_formats::{Error, GpuCode, Platform};
use nvar_gpu::{Image, Module};
use nvar_input::{
    AtLocation, Bytes, FileSystem, InputError, InputFile, Location, is_foreign_elf, map_in_order, path_bytes,
};

pub(super) enum Content {
    Absent(InputError),
    /// Also whatever else is no archive, with no pieces.
    Object(Arc<Object>),
    Archive {
        members: Vec<Arc<Object>>,
        is_thin: bool,
    },
    /// The driver may read it, and nvar does not: a damaged archive, or a file that is named too often.
    Unread(InputError),
}

pub(super) struct Object {
    pub(super) location: Location,
    pub(super) bytes: Bytes,
    pub(super) code: GpuCode,
    pub(super) images: Vec<Image>,
    pub(super) has_offloading_in_bitcode: bool,
    pub(super) damage: Option<InputError>,
}

pub(super) enum Unread {
    /// By `ld -r`.
    Joined,
    Other(InputError),
}

/// For a `-l`, the old driver first tries names such as `libbc-X-amdgcn-gfx90a.a` and `libX.bc`, and `libdevice/`.
pub(super) fn bitcode_libraries(files: &dyn FileSystem, directory: &Path) -> Vec<PathBuf> {
    let list = |directory: &Path| files.list(directory).into_iter().flatten().map(|entry| entry.path);
    let is_bitcode = |path: &PathBuf| {
        let name = base_name(path_bytes(path));
        name.starts_with(b"libbc-") || name.ends_with(b".bc")
    };
    list(&directory.join("libdevice")).chain(list(directory).filter(is_bitcode)).collect()
}

impl Content {
    pub(super) fn read(files: &dyn FileSystem, path: &Path) -> Self {
        let bytes = match files.read(path).at(&Location::file(path)) {
            Ok(bytes) => bytes,
            Err(error) => return Self::Absent(error),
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

    pub(super) fn objects(&self) -> &[Arc<Object>] {
        match self {
            Self::Object(object) => std::slice::from_ref(object),
            Self::Archive { members, .. } => members,
            Self::Absent(_) | Self::Unread(_) => &[],
        }
    }
}

impl Object {
    fn read(location: Location, bytes: Bytes) -> Arc<Self> {
        let read = || -> nvar_formats::Result<_> {
            match Elf::is_linked(&bytes) || is_foreign_elf(&bytes) {
                true => Ok((GpuCode::None, Vec::new())),
                false => Ok((
                    GpuCode::of(&bytes)?,
                    Module::read_all(&bytes, &inventory::offloaded_modules(&bytes)?)?
                        .into_iter()
                        .flat_map(|module| module.images)
                        .collect(),
                )),
            }
        };
        let ((code, images), damage) = match read().at(&location) {
            Ok(contents) => (contents, None),
            Err(error) => ((GpuCode::None, Vec::new()), Some(error)),
        };
        Arc::new(Self {
            has_offloading_in_bitcode: hip::has_offloading_in_bitcode(&bytes),
            location,
            bytes,
            code,
            images,
            damage,
        })
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = TargetId> {
        self.images.iter().filter_map(hip_target)
    }

    pub(super) fn is_whole_program(&self) -> bool {
        self.code == GpuCode::WholeProgram(Platform::Hip)
    }

    /// The code for any one target.
    pub(super) fn sample(&self) -> Option<&Bitcode> {
        self.bitcode(self.images.iter().position(|image| hip_target(image).is_some())?, false).ok()
    }

    pub(super) fn bitcode(&self, image: usize, with_bodies: bool) -> Result<&Bitcode, Unread> {
        self.images[image].bitcode(with_bodies).map_err(|error| match error {
            Error::JoinedBitcode => Unread::Joined,
            other => Unread::Other(self.location.error(other.to_string())),
        })
    }

    /// Returns the id of an image's entry, such as `hip-amdgcn-amd-amdhsa--gfx906`.
    pub(super) fn entry_id(&self, image: usize) -> &BStr {
        self.images[image].offload.as_ref().map_or_else(<&BStr>::default, |(id, _)| id.as_ref())
    }

    pub(super) fn format(&self, image: usize) -> Option<OffloadFormat> {
        self.images[image].offload.as_ref().map(|&(_, format)| format)
    }
}

/// Returns the target of an image that is HIP bitcode, which is the only kind that a HIP device link reads.
pub(super) fn hip_target(image: &Image) -> Option<TargetId> {
    if image.kind == CodeKind::Bitcode { image.target?.hip() } else { None }
}

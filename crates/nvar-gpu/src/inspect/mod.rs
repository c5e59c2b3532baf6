//! Finds the GPU code in a file, for the commands that list, measure, compare or rewrite it.
//!
//! A file consists of objects: the file itself, or an archive's members. Each object has a container, such as a fatbin
//! or an offload bundle, for each of its modules, and each container holds that module's images.

pub mod diff;
mod filter;
mod found;
pub mod size;

use std::ops::Deref;
use std::path::Path;

use bstr::ByteSlice;
use nvar_formats::archive::base_name;
use nvar_formats::inventory::{CodeStage, Container, Form, HostFile, StoredImage};
use nvar_formats::{Error, FileKind, GpuCode, ListedSymbol, check_total_size};
use nvar_input::{
    AtLocation, Bytes, FileSystem, InputError, InputFile, Location, map_in_order, path_bytes, try_map_in_order,
};

pub use self::filter::{Filter, NamePatterns};
pub use self::found::with_contents;
use crate::compat::{Coverage, LocatedContainer};
use crate::images::Chooser;

/// An input file whose GPU code is listed, measured or rewritten. Dropping it releases the file's pages.
pub struct Binary(InputFile);

impl Deref for Binary {
    type Target = InputFile;

    fn deref(&self) -> &InputFile {
        &self.0
    }
}

/// The parsed objects of a file.
pub struct Contents<'b> {
    pub binary: &'b Binary,
    pub objects: Vec<ListedObject<'b>>,
}

impl Binary {
    pub fn open(files: &dyn FileSystem, path: &Path) -> Result<Self, InputError> {
        InputFile::open(files, path).map(Self)
    }

    pub fn new(files: &dyn FileSystem, path: &Path, bytes: Bytes) -> Result<Self, InputError> {
        InputFile::new(files, path, bytes).map(Self)
    }

    pub fn contents(&self) -> Result<Contents<'_>, InputError> {
        let objects = try_map_in_order(&self.objects(), |&(ref location, bytes)| {
            let host_file = if self.is_archive() { of_member(bytes) } else { HostFile::parse(bytes) };
            Ok(ListedObject { host_file: host_file.at(location)?, location: location.clone(), bytes })
        })?;
        let containers = Vec::from_iter(objects.iter().flat_map(|object| &object.host_file.containers));
        let costs = map_in_order(&containers, |container| container.declared_size());
        check_total_size(costs.into_iter(), self.size()).at(&Location::file(&self.path))?;
        Ok(Contents { binary: self, objects })
    }
}

/// Releases the pages in parallel. Unmapping a large file takes a fifth of the time of `nvar list`, and at exit one
/// thread would do all of it.
impl Drop for Binary {
    fn drop(&mut self) {
        self.bytes.release_pages();
    }
}

/// Parses an archive member. An archive may hold any kind of file, so an unknown kind is not an error.
fn of_member(bytes: &[u8]) -> nvar_formats::Result<HostFile<'_>> {
    let has_containers = matches!(FileKind::of(bytes), FileKind::Fatbin | FileKind::OffloadBundle);
    let is_read = nvar_formats::elf::Elf::machine_of(bytes).is_ok() || has_containers;
    match HostFile::parse(bytes) {
        Err(Error::Unsupported(_)) if !is_read => Ok(HostFile::opaque(bytes)),
        // COFF has no magic number, so data can look like it.
        Err(_) if FileKind::of(bytes) == FileKind::Coff && !HostFile::shows_gpu_code(bytes) => {
            Ok(HostFile::opaque(bytes))
        }
        host_file => host_file,
    }
}

impl<'b> Contents<'b> {
    /// Returns the modules in file order. They are numbered from 1, first those that `pack` can edit and then the others,
    /// so that the numbers in a manifest do not depend on what else nvar can find.
    pub fn modules(&self) -> Vec<ListedModule<'_, 'b>> {
        let containers =
            self.objects.iter().flat_map(|object| object.host_file.containers.iter().map(move |each| (object, each)));
        let mut modules =
            Vec::from_iter(containers.map(|(object, container)| ListedModule { number: 0, object, container }));
        let (editable, others): (Vec<_>, Vec<_>) = modules.iter_mut().partition(|module| module.is_editable());
        for (module, number) in editable.into_iter().chain(others).zip(1..) {
            module.number = number;
        }
        modules
    }

    pub fn containers(&self) -> Vec<LocatedContainer<'_>> {
        self.objects
            .iter()
            .flat_map(|object| object.host_file.containers.iter().map(|each| (&object.location, object.bytes, each)))
            .collect()
    }

    pub fn coverage(&self) -> Result<Coverage, InputError> {
        crate::coverage(&Location::file(&self.binary.path), &self.binary.bytes, &self.containers())
    }

    pub fn is_linked(&self) -> bool {
        self.binary.members.is_none() && self.objects.iter().any(|object| object.host_file.is_linked)
    }

    pub fn is_for_windows(&self) -> bool {
        self.objects.iter().any(|object| object.host_file.is_for_windows && !object.host_file.containers.is_empty())
    }

    /// Tells whether the file is one image, without a container or an archive around it.
    pub fn is_bare_image(&self) -> bool {
        let is_bare = |object: &ListedObject| object.host_file.containers.iter().any(|each| each.form == Form::Bare);
        !self.binary.is_archive() && self.objects.iter().any(is_bare)
    }

    /// Returns the objects whose GPU code cannot be read, because of host LTO or ROCm's kpack.
    pub fn with_unreadable_code(&self) -> impl Iterator<Item = &ListedObject<'b>> {
        let kpacked = self.objects.iter().filter(|object| object.host_file.is_kpacked);
        self.with_host_lto().filter(|object| object.host_file.containers.is_empty()).chain(kpacked)
    }

    /// Returns the objects that have GPU code inside the host compiler's LTO code, even if they also have a readable
    /// copy.
    pub fn with_host_lto(&self) -> impl Iterator<Item = &ListedObject<'b>> {
        let has_gpu_code =
            |object: &&ListedObject| GpuCode::of(object.host_file.bytes).is_ok_and(|code| code != GpuCode::None);
        self.objects.iter().filter(|object| object.host_file.has_host_lto).filter(has_gpu_code)
    }
}

/// A file or an archive member, with the GPU code containers that were found in it.
pub struct ListedObject<'b> {
    pub location: Location,
    pub bytes: &'b Bytes,
    pub host_file: HostFile<'b>,
}

impl ListedObject<'_> {
    /// Returns the member's name or the file's path. A linked file gives `None`, since its name does not identify a
    /// module.
    pub(crate) fn object_name(&self) -> Option<&[u8]> {
        if self.host_file.is_linked {
            return None;
        }
        Some(self.location.member.as_ref().map_or(path_bytes(&self.location.file), |name| name))
    }
}

/// One module of a file: its container, the object that holds it, and its number in listings.
#[derive(Clone, Copy)]
pub struct ListedModule<'c, 'b> {
    pub number: usize,
    pub object: &'c ListedObject<'b>,
    pub container: &'c Container<'b>,
}

impl<'b> ListedModule<'_, 'b> {
    pub fn images(&self) -> Result<Vec<StoredImage<'b>>, InputError> {
        self.container.images().map_err(|cause| self.error(cause))
    }

    pub fn stage(&self, images: &[StoredImage]) -> Result<CodeStage, InputError> {
        self.container.stage(images).map_err(|cause| self.error(cause))
    }

    /// Returns the name of the module's source file if that is recorded, and otherwise the name of its object. A module
    /// of a linked file may have neither.
    pub fn own_name(&self, images: &[StoredImage]) -> Option<String> {
        let path = if self.is_device_link() { None } else { images.iter().find_map(StoredImage::source_path) };
        let text = |path: &[u8]| base_name(path).to_str_lossy().into_owned();
        let path = path.map(|path| text(path));
        let of_id = self.container.id.as_ref().and_then(|id| id.source_file(path.as_deref()));
        of_id.or(path).or_else(|| self.object.object_name().map(text))
    }

    /// Returns the name that is shown to the user.
    pub fn name(&self, images: &[StoredImage]) -> String {
        let fallback =
            || if self.is_device_link() { "device link".to_owned() } else { format!("module {}", self.number) };
        self.own_name(images).unwrap_or_else(fallback)
    }

    /// Tells whether an image of this module can be replaced with another.
    pub fn is_editable(&self) -> bool {
        self.container.form.is_editable() && !self.object.host_file.is_for_windows
    }

    pub fn is_device_link(&self) -> bool {
        self.container.known_stage == Some(CodeStage::Linked)
    }

    /// Tells whether this is relocatable device code that remains in a linked file. Only the driver can still use it.
    pub fn is_residual(&self) -> bool {
        self.object.host_file.is_linked && self.container.known_stage == Some(CodeStage::Relocatable)
    }

    /// Returns which tool selects among this module's images: the device linker or the runtime.
    pub fn chooser(&self, stage: CodeStage) -> Chooser {
        if stage == CodeStage::Relocatable && !self.is_residual() { Chooser::DeviceLink } else { Chooser::Runtime }
    }

    /// Returns an image's symbols, or `None` if nvar cannot read the symbols of its kind.
    pub fn symbols(&self, image: &StoredImage) -> Result<Option<Vec<ListedSymbol>>, InputError> {
        self.with_image_context(image, image.symbols())
    }

    /// Tells whether the module defines no symbol, like the device link that nvcc adds by default.
    pub fn is_empty(&self, images: &[StoredImage]) -> Result<bool, InputError> {
        Ok(!self.container.defines(images, |_| true).map_err(|cause| self.error(cause))?)
    }

    /// Adds the module and the image's target to an error from reading `image`.
    pub fn with_image_context<T>(&self, image: &StoredImage, result: nvar_formats::Result<T>) -> Result<T, InputError> {
        result.map_err(|cause| self.error(format_args!("in the code for {}: {cause}", image.label())))
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> InputError {
        let cause = match self.object.host_file.containers.len() {
            1 => cause.to_string(),
            _ => format!("module {}: {cause}", self.number),
        };
        self.object.location.error(cause)
    }
}

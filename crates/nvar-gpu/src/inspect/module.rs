//! A container, with its place and the name that people know it by.

use bstr::ByteSlice;
use nvar_formats::archive::base_name;
use nvar_formats::inventory::{CodeStage, Container, StoredImage};
use nvar_formats::{ListedSymbol, Result as FormatResult};
use nvar_input::InputError;

use super::unit::ListedObject;
use crate::images::Chooser;

#[derive(Clone, Copy)]
pub struct ListedModule<'c, 'b> {
    pub number: usize,
    pub unit: &'c ListedObject<'b>,
    pub container: &'c Container<'b>,
}

impl<'b> ListedModule<'_, 'b> {
    pub fn images(&self) -> Result<Vec<StoredImage<'b>>, InputError> {
        self.container.images().map_err(|cause| self.error(cause))
    }

    pub fn stage(&self, images: &[StoredImage]) -> Result<CodeStage, InputError> {
        self.container.stage(images).map_err(|cause| self.error(cause))
    }

    /// Its source's name if the file tells that, or else its object's. A linked file may have neither.
    pub fn own_name(&self, images: &[StoredImage]) -> Option<String> {
        let path = images.iter().find_map(StoredImage::source_path).filter(|_| !self.is_device_link());
        let text = |path: &[u8]| base_name(path).to_str_lossy().into_owned();
        let path = path.map(|path| text(path));
        let of_id = self.container.id.as_ref().and_then(|id| id.source_file(path.as_deref()));
        of_id.or(path).or_else(|| self.unit.object_name().map(text))
    }

    pub fn name(&self, images: &[StoredImage]) -> String {
        let stub = || if self.is_device_link() { "device link".to_owned() } else { format!("module {}", self.number) };
        self.own_name(images).unwrap_or_else(stub)
    }

    pub fn is_device_link(&self) -> bool {
        self.container.known_stage == Some(CodeStage::Linked)
    }

    /// Relocatable code that a host link has left behind. Only the driver can still use it.
    pub fn is_residual(&self) -> bool {
        self.unit.host_file.is_linked && self.container.known_stage == Some(CodeStage::Relocatable)
    }

    pub fn chooser(&self, stage: CodeStage) -> Chooser {
        if stage == CodeStage::Relocatable && !self.is_residual() { Chooser::DeviceLink } else { Chooser::Runtime }
    }

    /// `None` for an image of a kind that nvar does not read.
    pub fn symbols(&self, image: &StoredImage) -> Result<Option<Vec<ListedSymbol>>, InputError> {
        self.of_image(image, image.symbols())
    }

    /// Whether it defines nothing at all, as the device link that nvcc adds unasked.
    pub fn is_empty(&self, images: &[StoredImage]) -> Result<bool, InputError> {
        Ok(!self.container.defines(images, |_| true).map_err(|cause| self.error(cause))?)
    }

    pub fn of_image<T>(&self, image: &StoredImage, result: FormatResult<T>) -> Result<T, InputError> {
        result.map_err(|cause| self.error(format_args!("in the code for {}: {cause}", image.label())))
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> InputError {
        let cause = match self.unit.host_file.containers.len() {
            1 => cause.to_string(),
            _ => format!("module {}: {cause}", self.number),
        };
        self.unit.location.error(cause)
    }
}

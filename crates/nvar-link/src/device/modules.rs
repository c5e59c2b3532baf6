//! The modules of a unit, and whether nvlink would see them.

use bstr::BString;
use nvar_formats::cuda::{self, DeviceSymbol, Image, ModuleId};

use crate::unit::Unit;
use crate::{AtPlace, InputError, images};

/// Why nvlink passes over a module, which it does in silence.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Loss {
    /// It reads no device code from a shared library or a program.
    InLinkedFile,
    /// It takes only the first module of an `ld -r` object.
    Merged,
    /// It tells a CUDA object by its `.nvFatBinSegment`.
    NoWrapper,
    /// It stops reading an archive at this member, which is not ELF.
    AfterForeignMember(BString),
}

pub(crate) struct Module<'a> {
    pub(crate) unit: &'a Unit,
    pub(crate) id: Option<ModuleId>,
    pub(crate) images: Vec<Image<'a>>,
    pub(crate) loss: Option<Loss>,
}

impl<'a> Module<'a> {
    pub(crate) fn all_of(unit: &'a Unit) -> Result<Vec<Self>, InputError> {
        let describe = |(position, cuda::Module { id, images, lacks_wrapper })| {
            let loss = match &unit.foreign_member {
                _ if unit.role.is_linked() => Some(Loss::InLinkedFile),
                Some(name) => Some(Loss::AfterForeignMember(name.clone())),
                None if lacks_wrapper => Some(Loss::NoWrapper),
                None => (position > 0).then_some(Loss::Merged),
            };
            Self { unit, id, images, loss }
        };
        Ok(cuda::modules_of_file(&unit.bytes).at(&unit.place)?.into_iter().enumerate().map(describe).collect())
    }

    /// `None` for an opaque image.
    pub(crate) fn symbols(&self, image: &Image) -> Result<Option<Vec<DeviceSymbol>>, InputError> {
        Ok(images::decode(image).at(&self.unit.place)?.map(|code| code.symbols))
    }
}

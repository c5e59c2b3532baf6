//! The modules that an input file offers to a device link, and whether a device linker would skip them.

use std::ops::Deref;

use bstr::BString;
use nvar_formats::inventory::{self, CodeKind};
use nvar_formats::{GpuTarget, OffloadKind, cuda};
use nvar_input::{AtLocation, InputError, Unit};

use crate::{Image, Module, Symbols};

/// Why every device link would silently skip a module. `SkippedInput` of `nvar-link` records what one link did skip.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum SkippedModule {
    /// A device linker reads no code from a shared library or an executable.
    InLinkedFile,
    /// nvlink takes only the first module of an `ld -r` object.
    Merged,
    /// nvlink recognises a CUDA object by its `.nvFatBinSegment` section.
    NoWrapper,
    /// nvlink stops reading an archive at this member, which is not ELF.
    AfterForeignMember(BString),
    /// The module is for NVIDIA and from clang's new offload driver, and so only clang links it.
    Offloaded,
    /// The module is from nvcc or from clang's old offload driver, and so clang does not link it.
    ForNvlink,
}

/// A relocatable module, with the input that holds it.
pub struct InputModule<'a> {
    pub unit: &'a Unit,
    pub skipped: Option<SkippedModule>,
    module: Module,
}

impl Deref for InputModule<'_> {
    type Target = Module;

    fn deref(&self) -> &Module {
        &self.module
    }
}

impl<'a> InputModule<'a> {
    /// Returns the modules of a unit, and the ids of the offload entries whose code nvar does not read.
    pub fn all_of(unit: &'a Unit) -> Result<(Vec<Self>, Vec<BString>), InputError> {
        let read = |containers: nvar_formats::Result<Vec<_>>| {
            containers.and_then(|containers| Module::read_all(&unit.bytes, &containers)).at(&unit.location)
        };
        let mut modules = Vec::new();
        let of_nvcc = read(inventory::cuda_modules(&unit.bytes))?;
        let may_lack_wrappers = !of_nvcc.is_empty() && unit.machine.is_some() && !unit.role.is_linked();
        let lacks_wrappers = may_lack_wrappers && unit.elf()?.is_some_and(|elf| !cuda::has_wrappers(&elf));
        for (position, module) in of_nvcc.into_iter().enumerate() {
            let skipped = match &unit.foreign_member {
                _ if unit.role.is_linked() => Some(SkippedModule::InLinkedFile),
                Some(name) => Some(SkippedModule::AfterForeignMember(name.clone())),
                None if lacks_wrappers => Some(SkippedModule::NoWrapper),
                None if position > 0 => Some(SkippedModule::Merged),
                None => None,
            };
            modules.push(Self { unit, skipped, module });
        }
        if unit.role.is_linked() {
            return Ok((modules, Vec::new()));
        }

        let mut unread = Vec::new();
        for mut module in read(inventory::offloaded_modules(&unit.bytes))? {
            let others = module.images.extract_if(.., |image| !is_readable(image));
            unread.extend(others.filter_map(|image| Some(image.offload?.0)));
            // OpenMP code may be for both platforms, and each has its own linker.
            let is_for_nvidia = |image: &mut Image| image.target.is_some_and(|target| target.cuda().is_some());
            let for_nvidia = Module { id: None, images: module.images.extract_if(.., is_for_nvidia).collect() };
            let both = [(for_nvidia, Some(SkippedModule::Offloaded)), (module, None)].into_iter();
            modules.extend(both.filter(|(own, _)| !own.images.is_empty()).map(|(module, skipped)| Self {
                unit,
                skipped,
                module,
            }));
        }
        Ok((modules, unread))
    }

    /// Returns the kind of the module, unless it is for nvlink.
    pub fn offload_kind(&self) -> Option<OffloadKind> {
        self.images.first()?.offload_kind()
    }

    /// Returns the symbols of the image at this position, or `None` if it is opaque.
    pub fn symbols(&self, image: usize) -> Result<Option<Symbols>, InputError> {
        self.images[image].symbols().map_err(|cause| self.unit.location.error(cause))
    }
}

fn is_readable(image: &Image) -> bool {
    match image.target {
        Some(GpuTarget::Cuda(_)) => true,
        Some(GpuTarget::Hip(_)) => image.kind == CodeKind::Bitcode,
        None => false,
    }
}

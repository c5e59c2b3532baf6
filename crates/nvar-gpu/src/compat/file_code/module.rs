//! Selects the image that a GPU gets from one fatbin or bundle.

use bstr::BString;
use nvar_formats::cuda::{CudaVersion, DeviceSymbolKind, Target};
use nvar_formats::hip::{CodeObject, TargetId, bundle};
use nvar_formats::inventory::{CodeKind, CodeStage, Container, Form, StoredImage, Toolkit};
use nvar_formats::{FileKind, GpuTarget, Platform, Result};
use nvar_formats::{IndexSet, OffloadKind};
use nvar_input::{Location, Unknown};

use super::LocatedContainer;
use super::hip_runtime::HipRuntime;
use crate::compat::launch::{HipError, ImageError};
use crate::compat::spread::ArchSpread;
use crate::images::{self, Chooser, Label};
use crate::{Module, models};

/// A fatbin or bundle, with what the selection of an image depends on.
pub(super) struct CheckedModule<'a> {
    pub location: &'a Location,
    /// The container, or `None` for the result of a device link that has not run yet.
    pub container: Option<&'a Container<'a>>,
    pub stage: CodeStage,
    /// Only OpenMP code can be for both platforms.
    pub platforms: IndexSet<Platform>,
    /// The kind of the code, unless it is in a fatbin or a bundle.
    pub offload_kind: Option<OffloadKind>,
    pub code: Module,
    labels: Vec<Label>,
    /// Tells for each image whether it is a code object without kernels. A HIP device link writes one for a target that
    /// none of its inputs has.
    is_empty_code_object: Vec<bool>,
    pub spread: ArchSpread,
    /// Whether the module has kernels, or for relocatable code any definition. Unreadable code is assumed to.
    pub has_kernels: bool,
    /// Whether the module is in a DLL or a program for Windows.
    pub is_in_pe_file: bool,
    /// The version of the compressed format, if the module is a compressed bundle.
    bundle_compression: Option<u16>,
}

/// The result of selecting an image. Each `usize` is a position among the images of the module.
pub(super) enum ImageChoice {
    /// The GPU runs this machine code.
    Compiled(usize),
    /// This image must still be compiled, by a driver of at least this version.
    JustInTime(usize, Option<CudaVersion>),
    Fails(ModuleError),
    Unknown(Unknown),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum ModuleError {
    Cuda(ImageError),
    Hip(HipError),
}

impl<'a> CheckedModule<'a> {
    pub(super) fn read((location, file, container): LocatedContainer<'a>, gpu: Option<Target>) -> Result<Self> {
        let stored = container.images()?;
        let stage = container.stage(&stored)?;
        let mut code = Module::of_images(file, container, &stored);
        for (image, stored) in code.images.iter_mut().zip(&stored) {
            // A fatbin entry may lack the PTX version, which the text itself always has.
            if let (None, CodeKind::Ptx) = (image.first_driver, image.kind)
                && let Some(Toolkit::Cuda(version)) = stored.origin()?.toolkit
            {
                image.first_driver = Some(version);
            }
        }
        let is_empty_code_object = stored.iter().map(is_empty_code_object).collect::<Result<Vec<_>>>()?;
        let labels = Vec::from_iter(stored.iter().map(images::label));
        let mut targets = Vec::from_iter(labels.iter().filter_map(|&(_, target)| target));
        targets.extend(container.record.iter().flat_map(|record| &record.targets));
        // The check decodes the GPU's image anyway, which then saves decoding another.
        let shows_kernel =
            |at: usize| matches!(code.images[at].definitions(), Ok(Some(own)) if !own.kernels.is_empty());
        let has_kernels = match container.form {
            // `nvar prune` records only the modules that have kernels.
            _ if container.record.is_some() => true,
            Form::Bundle if stage != CodeStage::Relocatable => is_empty_code_object.contains(&false),
            _ if stage == CodeStage::Relocatable => container.defines(&stored, |_| true)?,
            _ if stage != CodeStage::Linked
                && gpu.and_then(|gpu| code.for_gpu(gpu, None)).is_some_and(shows_kernel) =>
            {
                true
            }
            _ => container.defines(&stored, |symbol| symbol.kind == DeviceSymbolKind::Kernel)?,
        };
        let platforms = match container.form {
            Form::Fatbin | Form::Frame => IndexSet::from_iter([Platform::Cuda]),
            Form::Bundle => IndexSet::from_iter([Platform::Hip]),
            _ => targets.iter().map(|target| target.platform()).collect(),
        };
        let offload_kind = match container.form {
            Form::GccImage => Some(OffloadKind::GccOpenMp),
            Form::OffloadBinaries => stored.first().and_then(StoredImage::offload_kind),
            _ => None,
        };
        let packing = if container.form == Form::Bundle { bundle::packing(container.bytes)? } else { None };
        Ok(Self {
            location,
            container: Some(container),
            stage,
            platforms,
            offload_kind,
            code,
            labels,
            is_empty_code_object,
            spread: ArchSpread::of(&targets),
            has_kernels,
            is_in_pe_file: FileKind::of(file) == FileKind::Pe,
            bundle_compression: packing.map(|(_, version)| version),
        })
    }

    /// Returns the code that a device link by clang will produce for these targets.
    pub(super) fn planned(location: &'a Location, kind: OffloadKind, targets: &[GpuTarget]) -> Self {
        let code = Module::stub(targets);
        Self {
            location,
            container: None,
            stage: CodeStage::Linked,
            platforms: targets.iter().map(|target| target.platform()).collect(),
            offload_kind: Some(kind),
            labels: code.labels().collect(),
            code,
            is_empty_code_object: vec![false; targets.len()],
            spread: ArchSpread::of(targets),
            has_kernels: true,
            is_in_pe_file: false,
            bundle_compression: None,
        }
    }

    /// Whether the module defines anything at all, such as a variable or a device function.
    pub(super) fn has_definitions(&self) -> Result<bool> {
        self.container.map_or(Ok(true), |container| container.defines(&container.images()?, |_| true))
    }

    /// Whether this is the fatbin of a device link by nvlink, whose modules register with it one by one.
    pub(super) fn is_cuda_link(&self) -> bool {
        self.stage == CodeStage::Linked && self.container.is_some_and(|container| container.form == Form::Fatbin)
    }

    pub(super) fn is_data(&self) -> bool {
        self.container.is_some_and(Container::is_data)
    }

    /// Whether `nvar prune` has removed an image that the GPU would have used, whatever settings it may have.
    pub(super) fn has_lost_code_for(&self, gpu: GpuTarget, driver: Option<CudaVersion>) -> bool {
        let record = self.container.and_then(|container| container.record.as_ref());
        let mut removed =
            record.iter().flat_map(|record| &record.targets).filter(|&&own| self.targets().all(|kept| kept != own));
        match gpu {
            GpuTarget::Cuda(gpu) => removed.any(|own| own.cuda().is_some_and(|own| images::runs_on(own, gpu, driver))),
            GpuTarget::Hip(gpu) => {
                let labels = Vec::from_iter(removed.map(|&own| (CodeKind::CodeObject, Some(own))));
                images::for_amd_gpu(&labels, gpu).iter().all(Option::is_some)
            }
        }
    }

    /// Returns the release of CUDA that compiled the module. Only the start of one image is read.
    pub(super) fn toolkit(&self) -> Option<CudaVersion> {
        let images = self.container?.images().ok()?;
        match images.iter().min_by_key(|image| (image.kind, image.size))?.origin().ok()?.toolkit? {
            Toolkit::Cuda(version) => Some(version),
            Toolkit::Clang(_) => None,
        }
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = GpuTarget> {
        self.labels.iter().filter_map(|&(_, target)| target)
    }

    /// Returns the kernels of the first image that shows any. Machine code is the quickest to read.
    pub(super) fn kernels(&self) -> &[BString] {
        let mut positions = Vec::from_iter(0..self.labels.len());
        positions.sort_by_key(|&at| self.labels[at].0);
        let mut all =
            positions.into_iter().filter_map(|at| Some(&self.code.images[at].definitions().ok()??.kernels[..]));
        all.find(|kernels| !kernels.is_empty()).unwrap_or_default()
    }

    pub(super) fn on_nvidia_gpu(&self, gpu: Target, driver: Option<CudaVersion>, chooser: Chooser) -> ImageChoice {
        // nvlink or nvJitLink compiles LTO code, and the driver never does.
        let may_be_linked = self.is_data() || self.stage == CodeStage::Relocatable;
        let by_lto = || if may_be_linked { images::compiled_for(&self.labels, CodeKind::Lto, gpu) } else { None };
        let Some(selected) = images::for_nvidia_gpu(&self.labels, gpu, driver, chooser).or_else(by_lto) else {
            let cubins = self.labels.iter().filter(|(kind, _)| *kind == CodeKind::Cubin);
            let cubins = cubins.filter_map(|(_, target)| target.as_ref()?.cuda()).collect();
            return self.without_image(gpu.into(), ModuleError::Cuda(ImageError::NoCode { cubins }));
        };
        let image = &self.code.images[selected];
        match ImageError::of_driver(driver, image.is_zstd, image.first_driver) {
            Some(error) => ImageChoice::Fails(ModuleError::Cuda(error)),
            None if self.labels[selected].0 == CodeKind::Cubin => ImageChoice::Compiled(selected),
            None => ImageChoice::JustInTime(
                selected,
                image.first_driver.max(image.is_zstd.then_some(models::FIRST_TO_READ_ZSTD)),
            ),
        }
    }

    /// These rules come from the documentation of LLVM and ROCm, and were not tested on a GPU.
    pub(super) fn on_amd_gpu(&self, gpu: TargetId, runtime: Option<HipRuntime>, file_has_kernels: bool) -> ImageChoice {
        let reads =
            self.bundle_compression.zip(runtime).map(|(version, runtime)| (version, runtime, runtime.reads(version)));
        if let Some((version, runtime, Some(false))) = reads {
            return ImageChoice::Fails(ModuleError::Hip(HipError::Compressed { version, runtime }));
        }
        let selected = images::for_amd_gpu(&self.labels, gpu);
        // A library of device functions has no kernel for any target, and lacks none.
        let lacks_kernels = |at: usize| file_has_kernels && self.is_empty_code_object[at];
        let runs = |selected: &Option<usize>| selected.is_some_and(|at| !lacks_kernels(at));
        let best = selected.iter().copied().find(runs).flatten().or(selected.iter().find_map(|&at| at));
        let Some((at, own)) = best.and_then(|at| Some((at, self.labels[at].1?.hip()?))) else {
            let targets = self.targets().filter_map(GpuTarget::hip).collect();
            return self.without_image(gpu.into(), ModuleError::Hip(HipError::NoCode(targets)));
        };
        if lacks_kernels(at) {
            ImageChoice::Fails(ModuleError::Hip(HipError::NoKernels(own)))
        } else if !selected.iter().all(runs) {
            ImageChoice::Fails(ModuleError::Hip(HipError::NeedsSetting(own)))
        } else if let Some((version, runtime, None)) = reads {
            ImageChoice::Unknown(Unknown::HipCompression {
                location: self.location.clone(),
                version,
                runtime: runtime.to_string(),
            })
        } else {
            ImageChoice::Compiled(at)
        }
    }

    fn without_image(&self, gpu: GpuTarget, error: ModuleError) -> ImageChoice {
        match self.labels.iter().position(|&label| images::may_match(label, gpu)) {
            Some(at) => {
                ImageChoice::Unknown(Unknown::UnmatchedImage(self.location.clone(), self.code.images[at].name().into()))
            }
            None => ImageChoice::Fails(error),
        }
    }
}

fn is_empty_code_object(image: &StoredImage) -> Result<bool> {
    if image.kind != CodeKind::CodeObject {
        return Ok(false);
    }
    let code = image.code()?;
    Ok(CodeObject::is_one(&code) && CodeObject::parse(&code)?.kernels.is_empty())
}

//! Decides whether a CUDA device link has code that a GPU can run.
//!
//! If a device link has no cubin for the GPU, the driver links the modules again, each from its own cubin or PTX.

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_formats::GpuTarget;
use nvar_formats::cuda::{self, CudaVersion, DeviceCode, Linkage, ModuleId, Target};
use nvar_formats::inventory::CodeKind;
use nvar_input::{Patterns, Symbol, Unit, Unknown, supplied};

use super::binaries::LinkedFatbin;
use super::launch::ImageError;
use super::reachability::{Edges, defined_names, kernel_names, reachable};
use crate::releases::{Release, VersionSource};
use crate::{Module, images};

/// A module that calls a device link.
pub struct Caller<'s> {
    pub id: &'s ModuleId,
    pub unit: &'s Unit,
    /// The code of the copy whose constructor makes the call.
    pub code: Option<&'s Module>,
    /// The code of the copy that the link refers to, which is what the driver gets.
    pub wrapped_code: Option<&'s Module>,
}

impl LinkedFatbin<'_> {
    pub fn support<'s>(&'s self, callers: &[Caller<'s>], gpu: Target, driver: Option<CudaVersion>) -> LinkSupport<'s> {
        let Some(code) = &self.code else {
            return if self.planned_targets.is_empty() {
                LinkSupport {
                    unknown: Some(Unknown::LinkCode { module: None, link: self.unit.location.clone() }),
                    ..LinkSupport::default()
                }
            } else if self.planned_targets.iter().any(|&target| images::runs_on(target, gpu, driver)) {
                LinkSupport::default()
            } else {
                self.support_by_modules(callers, gpu, driver, self.planned_targets.clone())
            };
        };
        let Some(image) = code.for_gpu(gpu, driver) else {
            let cubins = code.cubins().map(|(_, target)| target).collect();
            let support = LinkSupport { is_relinked: true, ..self.support_by_modules(callers, gpu, driver, cubins) };
            if support.unknown.is_some() || !launches_pruned_kernels(callers) {
                return support;
            }
            return LinkSupport {
                error: support.error.or(Some(ImageError::LeftOutByDriver)),
                has_pruned_kernels: true,
                ..support
            };
        };
        let is_ptx = code.images[image].kind == CodeKind::Ptx;
        let needed = if is_ptx { code.images[image].needed_driver() } else { None };
        let support = LinkSupport::by_driver(needed, code.images[image].is_zstd, driver);
        if is_ptx || support.error.is_some() { support } else { Self::support_by_cubin(callers, code, image) }
    }

    /// Finds the modules that are missing from the cubin. nvlink only warns if a module has no code for the target.
    fn support_by_cubin<'s>(callers: &[Caller<'s>], code: &'s Module, image: usize) -> LinkSupport<'s> {
        let Some(GpuTarget::Cuda(target)) = code.images[image].target else { return LinkSupport::default() };
        let modules = callers.iter().filter_map(|caller| caller.code);
        let lacking = Vec::from_iter(modules.filter(|own| own.cubins().all(|(_, own)| own != target)));
        let Some(linked) = lacking.first().and_then(|_| code.images[image].readable_code()) else {
            return LinkSupport::default();
        };
        let rules = Release::new(linked.toolkit.map(|version| (version, VersionSource::Inputs))).rules;
        let left_out = lacking.into_iter().filter(|own| images::best(own.labels(), target, Some(rules)).is_none());
        without_kernels_of(left_out.filter_map(Module::sample), [linked], ImageError::LeftOutByNvlink)
    }

    /// Simulates the link that the driver makes from the modules. `cubins` are the targets that the device link has.
    fn support_by_modules<'s>(
        &self,
        callers: &[Caller<'s>],
        gpu: Target,
        driver: Option<CudaVersion>,
        cubins: Vec<Target>,
    ) -> LinkSupport<'s> {
        let (mut selected, mut left_out) = (Vec::new(), Vec::new());
        for &Caller { id, wrapped_code, .. } in callers {
            match wrapped_code.map(|code| (code, code.for_gpu(gpu, driver))) {
                Some((code, Some(image))) => selected.push((id, code, image)),
                Some((code, None)) if !code.has(CodeKind::Unknown) && !code.has(CodeKind::TileIr) => {
                    left_out.push((id, code))
                }
                _ => {
                    let unknown = Unknown::LinkCode { module: Some(id.clone()), link: self.unit.location.clone() };
                    return LinkSupport { unknown: Some(unknown), ..LinkSupport::default() };
                }
            }
        }
        if selected.iter().all(|(id, ..)| id.is_device_runtime()) {
            return LinkSupport::failing(ImageError::NoCode { cubins });
        }
        let needed = selected.iter().filter_map(|&(_, code, image)| code.images[image].needed_driver()).max();
        let by_driver =
            LinkSupport::by_driver(needed, selected.iter().any(|&(_, code, image)| code.images[image].is_zstd), driver);
        let mut seen = HashSet::new();
        let repeated = selected
            .iter()
            .filter(|(id, ..)| !seen.insert(*id))
            .find(|(_, code, _)| code.sample().is_some_and(has_strong_definition));
        if let Some((id, ..)) = repeated {
            return LinkSupport::failing(ImageError::Duplicate((*id).clone()));
        }
        if by_driver.error.is_some() || left_out.is_empty() {
            return by_driver;
        }
        let selected = Vec::from_iter(selected.iter().filter_map(|(_, code, _)| code.sample()));
        if let Some(error) = undefined(&selected, &left_out) {
            return LinkSupport::failing(error);
        }
        let opaque = left_out.iter().find(|(_, code)| code.sample().is_none() && !code.images.is_empty());
        let link = self.unit.location.clone();
        LinkSupport {
            just_in_time: by_driver.just_in_time,
            unknown: opaque.map(|(id, _)| Unknown::LinkCode { module: Some((*id).clone()), link }),
            ..without_kernels_of(
                left_out.iter().filter_map(|(_, code)| code.sample()),
                selected,
                ImageError::LeftOutByDriver,
            )
        }
    }
}

/// Reports the kernels of `left_out` as missing, except the template instances that `kept` has too.
fn without_kernels_of<'s>(
    left_out: impl Iterator<Item = &'s DeviceCode>,
    kept: impl IntoIterator<Item = &'s DeviceCode>,
    error: ImageError,
) -> LinkSupport<'s> {
    let kept: HashSet<_> = kernel_names(kept).collect();
    let missing_kernels: HashSet<_> = kernel_names(left_out).filter(|name| !kept.contains(name)).collect();
    LinkSupport {
        error: (!missing_kernels.is_empty()).then_some(error),
        missing_kernels: Some(missing_kernels),
        ..LinkSupport::default()
    }
}

/// Whether host code launches a kernel that no module has, in a file with a module that has lost all its images.
fn launches_pruned_kernels(callers: &[Caller]) -> bool {
    let emptied = callers.iter().filter(|caller| caller.wrapped_code.is_some_and(|code| code.images.is_empty()));
    let files: HashMap<_, _> = emptied.map(|caller| (&caller.unit.location, caller.unit)).collect();
    files.values().filter_map(|unit| unit.elf().ok()?).any(|elf| {
        let Some(references) = cuda::host_references(&elf) else { return false };
        let launched = Patterns::from_iter(references.kernels);
        let samples = callers.iter().filter_map(|caller| caller.wrapped_code?.sample());
        let defined: HashSet<_> = kernel_names(samples).map(|name| name.as_slice()).collect();
        cuda::host_strings(&elf).into_iter().any(|name| launched.matches(name) && !defined.contains(name))
    })
}

fn has_strong_definition(code: &DeviceCode) -> bool {
    code.symbols.iter().any(|symbol| symbol.linkage == Linkage::Exported && !symbol.is_weak)
}

/// Finds a symbol that live code refers to, and that only a module without code for the GPU defines.
fn undefined(selected: &[&DeviceCode], left_out: &[(&ModuleId, &Module)]) -> Option<ImageError> {
    let defined: HashSet<_> = selected.iter().flat_map(|code| defined_names(code)).collect();
    let live = reachable(selected.iter().copied(), kernel_names(selected.iter().copied()), Edges::Uses);
    let unresolved: HashSet<_> = live.into_iter().filter(|name| !defined.contains(name)).collect();
    left_out.iter().find_map(|&(module, code)| {
        // A module that was pruned to nothing no longer shows its symbols. It must have defined any that are missing.
        let symbol = if code.images.is_empty() {
            let symbols = selected.iter().flat_map(|code| code.symbols.iter());
            let undefined = symbols.filter(|symbol| symbol.linkage == Linkage::Undefined && !symbol.is_weak);
            let is_missing = |name: &&BString| unresolved.contains(name) && !supplied::by_device_toolchain(name);
            undefined.map(|symbol| &symbol.name).find(is_missing)?
        } else {
            let exported = code.sample()?.symbols.iter().filter(|symbol| symbol.linkage == Linkage::Exported);
            exported.map(|symbol| &symbol.name).find(|name| unresolved.contains(name))?
        };
        Some(ImageError::Undefined { module: module.clone(), symbol: Symbol::new(symbol) })
    })
}

/// Whether a device link runs on one GPU.
#[derive(Default)]
pub struct LinkSupport<'s> {
    pub error: Option<ImageError>,
    /// The kernels that the error applies to, or `None` if it applies to all.
    pub missing_kernels: Option<HashSet<&'s BString>>,
    /// Whether the error also applies to kernels that host code launches, and whose module was pruned to nothing.
    pub has_pruned_kernels: bool,
    /// The oldest driver that can compile or link the code, if the driver has to.
    pub just_in_time: Option<CudaVersion>,
    /// Whether the driver links the modules again.
    pub is_relinked: bool,
    pub unknown: Option<Unknown>,
}

impl LinkSupport<'_> {
    fn failing(error: ImageError) -> Self {
        Self { error: Some(error), ..Self::default() }
    }

    /// `needed` is the oldest driver that can compile or link the code, if it has to.
    fn by_driver(needed: Option<CudaVersion>, is_zstd: bool, driver: Option<CudaVersion>) -> Self {
        Self { error: ImageError::of_driver(driver, is_zstd, needed), just_in_time: needed, ..Self::default() }
    }

    pub fn error_for(&self, kernel: &BString) -> Option<ImageError> {
        let applies = self.missing_kernels.as_ref().is_none_or(|missing| missing.contains(kernel));
        if applies { self.error.clone() } else { None }
    }
}

//! Whether a CUDA device link has code that a GPU can run.
//!
//! If a device link has no cubin for it, the driver links the modules anew, each from its own cubin or PTX.

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_formats::GpuTarget;
use nvar_formats::cuda::{self, CudaVersion, DeviceCode, Linkage, ModuleId, Target};
use nvar_formats::inventory::CodeKind;
use nvar_input::{Patterns, Symbol, Unit, Unknown, supplied};

use super::binaries::Link;
use super::launch::ImageError;
use super::reachability::{Route, defined_names, follow, kernel_names};
use crate::releases::{Release, VersionSource};
use crate::{Module, images};

/// A module that calls a device link.
pub struct Caller<'s> {
    pub id: &'s ModuleId,
    pub unit: &'s Unit,
    /// The code beside the constructor that calls.
    pub own: Option<&'s Module>,
    /// The code of the copy that the link refers to, which is what the driver gets.
    pub wrapped: Option<&'s Module>,
}

impl Link<'_> {
    pub fn fit<'s>(&'s self, callers: &[Caller<'s>], gpu: Target, driver: Option<CudaVersion>) -> Fit<'s> {
        let Some(code) = &self.code else {
            return if self.planned_targets.is_empty() {
                Fit {
                    unknown: Some(Unknown::LinkCode { module: None, link: self.unit.location.clone() }),
                    ..Fit::default()
                }
            } else if self.planned_targets.iter().any(|&target| images::runs_on(target, gpu, driver)) {
                Fit::default()
            } else {
                self.fit_of_modules(callers, gpu, driver, self.planned_targets.clone())
            };
        };
        let Some(image) = code.for_gpu(gpu, driver) else {
            let cubins = code.cubins().map(|(_, target)| target).collect();
            let fit = Fit { is_relinked: true, ..self.fit_of_modules(callers, gpu, driver, cubins) };
            if fit.unknown.is_some() || !launches_pruned_kernels(callers) {
                return fit;
            }
            return Fit { error: fit.error.or(Some(ImageError::LeftOutByDriver)), has_pruned_kernels: true, ..fit };
        };
        let is_ptx = code.images[image].kind == CodeKind::Ptx;
        let needed = is_ptx.then(|| code.images[image].needed_driver()).flatten();
        let fit = Fit::by_driver(needed, code.images[image].is_zstd, driver);
        if is_ptx || fit.error.is_some() { fit } else { Self::fit_of_cubin(callers, code, image) }
    }

    /// nvlink only warns of a module that has no code for the target.
    fn fit_of_cubin<'s>(callers: &[Caller<'s>], code: &'s Module, image: usize) -> Fit<'s> {
        let Some(GpuTarget::Cuda(target)) = code.images[image].target else { return Fit::default() };
        let modules = callers.iter().filter_map(|caller| caller.own);
        let lacking = Vec::from_iter(modules.filter(|own| own.cubins().all(|(_, own)| own != target)));
        let Some(linked) = lacking.first().and_then(|_| code.images[image].readable_code()) else {
            return Fit::default();
        };
        let rules = Release::new(linked.toolkit.map(|version| (version, VersionSource::Inputs))).rules;
        let left_out = lacking.into_iter().filter(|own| images::best(own.labels(), target, Some(rules)).is_none());
        losing(left_out.filter_map(Module::sample), [linked], ImageError::LeftOutByNvlink)
    }

    fn fit_of_modules<'s>(
        &self,
        callers: &[Caller<'s>],
        gpu: Target,
        driver: Option<CudaVersion>,
        cubins: Vec<Target>,
    ) -> Fit<'s> {
        let (mut taken, mut left_out) = (Vec::new(), Vec::new());
        for &Caller { id, wrapped, .. } in callers {
            match wrapped.map(|code| (code, code.for_gpu(gpu, driver))) {
                Some((code, Some(image))) => taken.push((id, code, image)),
                Some((code, None)) if !code.has(CodeKind::Unknown) && !code.has(CodeKind::TileIr) => {
                    left_out.push((id, code))
                }
                _ => {
                    let unknown = Unknown::LinkCode { module: Some(id.clone()), link: self.unit.location.clone() };
                    return Fit { unknown: Some(unknown), ..Fit::default() };
                }
            }
        }
        if taken.iter().all(|(id, ..)| id.is_device_runtime()) {
            return Fit::failing(ImageError::NoCode { cubins });
        }
        let needed = taken.iter().filter_map(|&(_, code, image)| code.images[image].needed_driver()).max();
        let whole = Fit::by_driver(needed, taken.iter().any(|&(_, code, image)| code.images[image].is_zstd), driver);
        let mut seen = HashSet::new();
        let repeated = taken
            .iter()
            .filter(|(id, ..)| !seen.insert(*id))
            .find(|(_, code, _)| code.sample().is_some_and(has_strong_definition));
        if let Some((id, ..)) = repeated {
            return Fit::failing(ImageError::Duplicate((*id).clone()));
        }
        if whole.error.is_some() || left_out.is_empty() {
            return whole;
        }
        let taken = Vec::from_iter(taken.iter().filter_map(|(_, code, _)| code.sample()));
        if let Some(error) = undefined(&taken, &left_out) {
            return Fit::failing(error);
        }
        let opaque = left_out.iter().find(|(_, code)| code.sample().is_none() && !code.images.is_empty());
        let link = self.unit.location.clone();
        Fit {
            just_in_time: whole.just_in_time,
            unknown: opaque.map(|(id, _)| Unknown::LinkCode { module: Some((*id).clone()), link }),
            ..losing(left_out.iter().filter_map(|(_, code)| code.sample()), taken, ImageError::LeftOutByDriver)
        }
    }
}

/// The kernels of `left_out`, but for the instances of templates that `kept` has too.
fn losing<'s>(
    left_out: impl Iterator<Item = &'s DeviceCode>,
    kept: impl IntoIterator<Item = &'s DeviceCode>,
    error: ImageError,
) -> Fit<'s> {
    let kept: HashSet<_> = kernel_names(kept).collect();
    let lost: HashSet<_> = kernel_names(left_out).filter(|name| !kept.contains(name)).collect();
    Fit { error: (!lost.is_empty()).then_some(error), lost: Some(lost), ..Fit::default() }
}

/// Whether host code launches a kernel that no module has, in a file with a module that has lost all its images.
fn launches_pruned_kernels(callers: &[Caller]) -> bool {
    let emptied = callers.iter().filter(|caller| caller.wrapped.is_some_and(|code| code.images.is_empty()));
    let files: HashMap<_, _> = emptied.map(|caller| (&caller.unit.location, caller.unit)).collect();
    files.values().filter_map(|unit| unit.elf().ok()?).any(|elf| {
        let Some(references) = cuda::host_references(&elf) else { return false };
        let launched = Patterns::from_iter(references.kernels);
        let samples = callers.iter().filter_map(|caller| caller.wrapped?.sample());
        let held: HashSet<_> = kernel_names(samples).map(|name| name.as_slice()).collect();
        cuda::host_strings(&elf).into_iter().any(|name| launched.matches(name) && !held.contains(name))
    })
}

fn has_strong_definition(code: &DeviceCode) -> bool {
    code.symbols.iter().any(|symbol| symbol.linkage == Linkage::Exported && !symbol.is_weak)
}

/// A reference from dead code is no fault.
fn undefined(taken: &[&DeviceCode], left_out: &[(&ModuleId, &Module)]) -> Option<ImageError> {
    let defined: HashSet<_> = taken.iter().flat_map(|code| defined_names(code)).collect();
    let live = follow(taken.iter().copied(), kernel_names(taken.iter().copied()), Route::Uses);
    let open: HashSet<_> = live.into_iter().filter(|name| !defined.contains(name)).collect();
    left_out.iter().find_map(|&(module, code)| {
        // A module that was pruned to nothing no longer shows its symbols. It had any that nothing else supplies.
        let symbol = if code.images.is_empty() {
            let symbols = taken.iter().flat_map(|code| code.symbols.iter());
            let undefined = symbols.filter(|symbol| symbol.linkage == Linkage::Undefined && !symbol.is_weak);
            let is_missing = |name: &&BString| open.contains(name) && !supplied::by_device_toolchain(name);
            undefined.map(|symbol| &symbol.name).find(is_missing)?
        } else {
            let exported = code.sample()?.symbols.iter().filter(|symbol| symbol.linkage == Linkage::Exported);
            exported.map(|symbol| &symbol.name).find(|name| open.contains(name))?
        };
        Some(ImageError::Undefined { module: module.clone(), symbol: Symbol::new(symbol) })
    })
}

#[derive(Default)]
pub struct Fit<'s> {
    pub error: Option<ImageError>,
    /// The only kernels that the fault concerns.
    pub lost: Option<HashSet<&'s BString>>,
    /// Whether it also concerns kernels that host code launches, and whose module was pruned to nothing.
    pub has_pruned_kernels: bool,
    /// What the driver must support, if it has to compile or link.
    pub just_in_time: Option<CudaVersion>,
    /// The driver links the modules anew.
    pub is_relinked: bool,
    pub unknown: Option<Unknown>,
}

impl Fit<'_> {
    pub fn failing(error: ImageError) -> Self {
        Self { error: Some(error), ..Self::default() }
    }

    /// `needed` is the oldest driver that can compile or link the code, if it has to.
    pub fn by_driver(needed: Option<CudaVersion>, is_zstd: bool, driver: Option<CudaVersion>) -> Self {
        Self { error: ImageError::of_driver(driver, is_zstd, needed), just_in_time: needed, ..Self::default() }
    }

    pub fn error_for(&self, kernel: &BString) -> Option<ImageError> {
        self.error.clone().filter(|_| self.lost.as_ref().is_none_or(|lost| lost.contains(kernel)))
    }
}

//! Whether a CUDA device link has code that a GPU can run.
//!
//! If a device link has no cubin for it, the driver links the modules anew, each from its own cubin or PTX.

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_formats::cuda::{self, CudaVersion, DeviceCode, ImageKind, Linkage, ModuleId, Target};

use super::binaries::Link;
use super::code::{Code, defined_names};
use super::fit::Fit;
use super::outcome::{ImageFault, LaunchDoubt};
use super::reach::{Route, follow, kernel_names};
use super::started::Started;
use crate::files::Unit;
use crate::gpu::images;
use crate::symbols::{Patterns, supplied};
use crate::{Release, Symbol, VersionSource};

/// A module that calls a device link.
pub(super) struct Caller<'s, 'a> {
    pub(super) id: &'s ModuleId,
    pub(super) unit: &'s Unit,
    /// The code beside the constructor that calls.
    pub(super) own: Option<&'s Code<'a>>,
    /// The code of the copy that the link refers to, which is what the driver gets.
    pub(super) wrapped: Option<&'s Code<'a>>,
}

impl<'s> Started<'s, '_> {
    /// For a link that has registered.
    pub(super) fn fit(&self, link: usize, gpu: Target, driver: Option<CudaVersion>) -> Fit<'s> {
        let modules = &self.binaries.modules;
        let caller = |&module: &usize| {
            let copy = self.wrapped(link, &modules[module].id).unwrap_or(module);
            let own = &modules[module];
            Caller { id: &own.id, unit: own.unit, own: own.code.as_ref(), wrapped: modules[copy].code.as_ref() }
        };
        self.binaries.links[link].fit(&Vec::from_iter(self.counts.calls[link].iter().map(caller)), gpu, driver)
    }
}

impl Link<'_> {
    pub(super) fn fit<'s>(&'s self, callers: &[Caller<'s, '_>], gpu: Target, driver: Option<CudaVersion>) -> Fit<'s> {
        let Some(code) = &self.code else {
            return if self.planned_targets.is_empty() {
                Fit { doubt: Some(LaunchDoubt::Code { module: None, link: self.unit.place.clone() }), ..Fit::default() }
            } else if self.planned_targets.iter().any(|&target| images::runs_on(target, gpu, driver)) {
                Fit::default()
            } else {
                self.fit_of_modules(callers, gpu, driver, self.planned_targets.clone())
            };
        };
        let Some(image) = code.for_gpu(gpu, driver) else {
            let cubins = code.cubins().map(|(_, target)| target).collect();
            let fit = Fit { is_relinked: true, ..self.fit_of_modules(callers, gpu, driver, cubins) };
            if fit.doubt.is_some() || !launches_pruned_kernels(callers) {
                return fit;
            }
            return Fit { fault: fit.fault.or(Some(ImageFault::LeftOutByDriver)), has_pruned_kernels: true, ..fit };
        };
        let is_ptx = code.images[image].kind == ImageKind::Ptx;
        let needed = is_ptx.then(|| code.needed_driver(image)).flatten();
        let fit = Fit::by_driver(needed, code.images[image].is_zstd(), driver);
        if is_ptx || fit.fault.is_some() { fit } else { Self::fit_of_cubin(callers, code, image) }
    }

    /// nvlink only warns of a module that has no code for the target.
    fn fit_of_cubin<'s>(callers: &[Caller<'s, '_>], code: &'s Code, image: usize) -> Fit<'s> {
        let target = code.images[image].target;
        let modules = callers.iter().filter_map(|caller| caller.own);
        let lacking = Vec::from_iter(modules.filter(|own| own.cubins().all(|(_, own)| own != target)));
        let Some(linked) = lacking.first().and_then(|_| code.read(image)) else { return Fit::default() };
        let rules = Release::new(linked.toolkit.map(|version| (version, VersionSource::Inputs))).rules;
        let left_out = lacking.into_iter().filter(|own| images::best(&own.images, target, Some(rules)).is_none());
        losing(left_out.filter_map(Code::sample), [linked], ImageFault::LeftOutByNvlink)
    }

    fn fit_of_modules<'s>(
        &self,
        callers: &[Caller<'s, '_>],
        gpu: Target,
        driver: Option<CudaVersion>,
        cubins: Vec<Target>,
    ) -> Fit<'s> {
        let (mut taken, mut left_out) = (Vec::new(), Vec::new());
        for &Caller { id, wrapped, .. } in callers {
            match wrapped.map(|code| (code, code.for_gpu(gpu, driver))) {
                Some((code, Some(image))) => taken.push((id, code, image)),
                Some((code, None)) if !code.has(ImageKind::Unknown) => left_out.push((id, code)),
                _ => {
                    let doubt = LaunchDoubt::Code { module: Some(id.clone()), link: self.unit.place.clone() };
                    return Fit { doubt: Some(doubt), ..Fit::default() };
                }
            }
        }
        if taken.iter().all(|(id, ..)| id.is_device_runtime()) {
            return Fit::failing(ImageFault::NoCode { cubins });
        }
        let needed = taken.iter().filter_map(|&(_, code, image)| code.needed_driver(image)).max();
        let whole = Fit::by_driver(needed, taken.iter().any(|&(_, code, image)| code.images[image].is_zstd()), driver);
        let mut seen = HashSet::new();
        let repeated = taken
            .iter()
            .filter(|(id, ..)| !seen.insert(*id))
            .find(|(_, code, _)| code.sample().is_some_and(has_strong_definition));
        if let Some((id, ..)) = repeated {
            return Fit::failing(ImageFault::Duplicate((*id).clone()));
        }
        if whole.fault.is_some() || left_out.is_empty() {
            return whole;
        }
        let taken = Vec::from_iter(taken.iter().filter_map(|(_, code, _)| code.sample()));
        if let Some(fault) = undefined(&taken, &left_out) {
            return Fit::failing(fault);
        }
        let opaque = left_out.iter().find(|(_, code)| code.sample().is_none() && !code.images.is_empty());
        let link = self.unit.place.clone();
        Fit {
            just_in_time: whole.just_in_time,
            doubt: opaque.map(|(id, _)| LaunchDoubt::Code { module: Some((*id).clone()), link }),
            ..losing(left_out.iter().filter_map(|(_, code)| code.sample()), taken, ImageFault::LeftOutByDriver)
        }
    }
}

/// The kernels of `left_out`, but for the instances of templates that `kept` has too.
fn losing<'s>(
    left_out: impl Iterator<Item = &'s DeviceCode>,
    kept: impl IntoIterator<Item = &'s DeviceCode>,
    fault: ImageFault,
) -> Fit<'s> {
    let kept: HashSet<_> = kernel_names(kept).collect();
    let lost: HashSet<_> = kernel_names(left_out).filter(|name| !kept.contains(name)).collect();
    Fit { fault: (!lost.is_empty()).then_some(fault), lost: Some(lost), ..Fit::default() }
}

/// Whether host code launches a kernel that no module has, in a file with a module that has lost all its images.
fn launches_pruned_kernels(callers: &[Caller]) -> bool {
    let emptied = callers.iter().filter(|caller| caller.wrapped.is_some_and(|code| code.images.is_empty()));
    let files: HashMap<_, _> = emptied.map(|caller| (&caller.unit.place, caller.unit)).collect();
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
fn undefined(taken: &[&DeviceCode], left_out: &[(&ModuleId, &Code)]) -> Option<ImageFault> {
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
        Some(ImageFault::Undefined { module: module.clone(), symbol: Symbol::new(symbol) })
    })
}

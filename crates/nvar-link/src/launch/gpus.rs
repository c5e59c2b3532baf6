//! Whether there is code that a GPU can run.
//!
//! If a device link has no cubin for it, the driver links the modules anew, each from its own cubin or PTX.

use hashbrown::HashSet;
use nvar_formats::cuda::{CudaVersion, DeviceCode, ImageKind, Linkage, ModuleId, Target};

use super::code::{Code, defined_names};
use super::fit::Fit;
use super::outcome::{Coverage, ImageFault, LaunchDoubt};
use super::reach::{Route, follow, kernel_names};
use super::started::Started;
use crate::gpu::images;
use crate::{Release, Symbol, VersionSource};

impl<'s> Started<'s, '_> {
    /// For a link that has registered.
    pub(super) fn fit(&self, link: usize, gpu: Target, driver: Option<CudaVersion>) -> Fit<'s> {
        let own = &self.binaries.links[link];
        match &own.code {
            Some(code) => match code.for_gpu(gpu) {
                Some(image) if code.images[image].kind == ImageKind::Ptx => {
                    Fit::by_driver(code.needed_driver(image), driver)
                }
                Some(image) => self.fit_of_cubin(link, code, image),
                None => self.fit_of_modules(link, gpu, driver, code.cubins().map(|(_, target)| target).collect()),
            },
            None if own.planned_targets.iter().any(|&target| images::runs_on(target, gpu)) => Fit::default(),
            None if !own.planned_targets.is_empty() => {
                self.fit_of_modules(link, gpu, driver, own.planned_targets.clone())
            }
            None => {
                Fit { doubt: Some(LaunchDoubt::Code { module: None, link: own.unit.place.clone() }), ..Fit::default() }
            }
        }
    }

    /// nvlink only warns of a module that has no code for the target.
    fn fit_of_cubin(&self, link: usize, code: &'s Code, image: usize) -> Fit<'s> {
        let target = code.images[image].target;
        let modules = self.counts.calls[link].iter().filter_map(|&module| self.binaries.modules[module].code.as_ref());
        let lacking = Vec::from_iter(modules.filter(|own| own.cubins().all(|(_, own)| own != target)));
        let Some(linked) = lacking.first().and_then(|_| code.read(image)) else { return Fit::default() };
        let rules = Release::new(linked.toolkit.map(|version| (version, VersionSource::Inputs))).rules;
        let left_out = lacking.into_iter().filter(|own| images::best(&own.images, target, Some(rules)).is_none());
        losing(left_out.filter_map(Code::sample), [linked], ImageFault::LeftOutByNvlink)
    }

    fn fit_of_modules(&self, link: usize, gpu: Target, driver: Option<CudaVersion>, cubins: Vec<Target>) -> Fit<'s> {
        let (mut taken, mut left_out) = (Vec::new(), Vec::new());
        for &module in &self.counts.calls[link] {
            let id = &self.binaries.modules[module].id;
            let copy = &self.binaries.modules[self.wrapped(link, id).unwrap_or(module)];
            match copy.code.as_ref().map(|code| (code, code.for_gpu(gpu))) {
                Some((code, Some(image))) => taken.push((id, code, image)),
                Some((code, None)) if !code.has(ImageKind::Unknown) => left_out.push((id, code)),
                _ => {
                    let doubt = LaunchDoubt::Code {
                        module: Some(id.clone()),
                        link: self.binaries.links[link].unit.place.clone(),
                    };
                    return Fit { doubt: Some(doubt), ..Fit::default() };
                }
            }
        }
        if taken.iter().all(|(id, ..)| id.is_device_runtime()) {
            return Fit::failing(ImageFault::NoCode { cubins });
        }
        let whole =
            Fit::by_driver(taken.iter().filter_map(|&(_, code, image)| code.needed_driver(image)).max(), driver);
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
        let opaque = left_out.iter().find(|(_, code)| code.sample().is_none());
        let link = self.binaries.links[link].unit.place.clone();
        Fit {
            just_in_time: whole.just_in_time,
            doubt: opaque.map(|(id, _)| LaunchDoubt::Code { module: Some((*id).clone()), link }),
            ..losing(left_out.iter().filter_map(|(_, code)| code.sample()), taken, ImageFault::LeftOutByDriver)
        }
    }

    /// `None` if there is no code, or if some cannot be read.
    pub(super) fn coverage(&self, driver: Option<CudaVersion>) -> Option<Coverage> {
        if self.counts.registered().next().is_none() && self.binaries.whole.is_empty() {
            return None;
        }
        let mut coverage = Coverage::default();
        for gpu in images::known_gpus() {
            let of_links = self.counts.registered().map(|link| self.fit(link, gpu, driver));
            let (mut is_served, mut needed) = (true, None);
            for fit in of_links.chain(self.whole_fits(gpu, driver)) {
                if fit.doubt.is_some() {
                    return None;
                }
                (is_served, needed) = (fit.fault.is_none(), needed.max(fit.just_in_time));
                if !is_served {
                    break;
                }
            }
            if is_served {
                if needed.is_some() { &mut coverage.just_in_time } else { &mut coverage.compiled }.push(gpu.into());
                coverage.driver = coverage.driver.max(needed);
            }
        }
        Some(coverage)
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

fn has_strong_definition(code: &DeviceCode) -> bool {
    code.symbols.iter().any(|symbol| symbol.linkage == Linkage::Exported && !symbol.is_weak)
}

/// A reference from dead code is no fault.
fn undefined(taken: &[&DeviceCode], left_out: &[(&ModuleId, &Code)]) -> Option<ImageFault> {
    let defined: HashSet<_> = taken.iter().flat_map(|code| defined_names(code)).collect();
    let live = follow(taken.iter().copied(), kernel_names(taken.iter().copied()), Route::Uses);
    let open: HashSet<_> = live.into_iter().filter(|name| !defined.contains(name)).collect();
    left_out.iter().find_map(|&(module, code)| {
        let exported = code.sample()?.symbols.iter().filter(|symbol| symbol.linkage == Linkage::Exported);
        let symbol = exported.map(|symbol| &symbol.name).find(|name| open.contains(name))?;
        Some(ImageFault::Undefined { module: module.clone(), symbol: Symbol::new(symbol) })
    })
}

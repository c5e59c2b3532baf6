//! A process whose constructors have run. The files beside this one each add the methods for one kind of trouble.

use bstr::BString;
use indexmap::IndexMap;
use nvar_formats::cuda::{CudaVersion, DeviceCode, Target};
use nvar_gpu::compat::{Binaries, Caller, Fit, Route, follow, kernel_names};

use super::counting::Counts;
use super::runtimes::RuntimeCopy;
use super::symbols::Symbols;
use crate::loader::Order;

pub(super) struct ProcessState<'s, 'a> {
    pub(super) binaries: &'s Binaries<'a>,
    pub(super) symbols: &'s Symbols<'a>,
    pub(super) order: &'s Order,
    pub(super) counts: Counts,
    /// By binary.
    pub(super) runtimes: Vec<Option<RuntimeCopy>>,
}

impl<'s> ProcessState<'s, '_> {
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

impl<'s> ProcessState<'s, '_> {
    /// By module, for those that can be read.
    pub(super) fn samples(&self, modules: &[usize]) -> IndexMap<usize, &'s DeviceCode> {
        modules.iter().filter_map(|&module| Some((module, self.binaries.modules[module].sample()?))).collect()
    }

    /// By module.
    pub(super) fn kernels_reaching<'n>(
        &self,
        modules: &[usize],
        names: impl Iterator<Item = &'n BString>,
    ) -> IndexMap<usize, Vec<&'n BString>>
    where
        's: 'n,
    {
        let samples = self.samples(modules);
        let users = follow(samples.values().copied(), names, Route::Users);
        let own = |code| Vec::from_iter(kernel_names([code]).filter(|name| users.contains(name)));
        samples.into_iter().map(|(module, code)| (module, own(code))).filter(|(_, names)| !names.is_empty()).collect()
    }
}

//! Finds the kernels that a file's host code registers or launches, and that have no code.

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_formats::elf::NullLaunch;
use nvar_formats::inventory::CodeStage;
use nvar_formats::{GpuTarget, Platform};
use nvar_input::Symbol;

use super::{FileCode, ModuleIndex, Selection};
use crate::compat::launch::{Certainty, LaunchError, LaunchProblem};
use crate::module::Definitions;

/// The registered kernels that the selected images lack.
#[derive(Default)]
pub(super) struct KernelsWithoutCode {
    /// The kernels that no image has.
    pub everywhere: Vec<Symbol>,
    /// The kernels that only images for other GPUs have, or had before `nvar prune`. Libraries do this on purpose.
    pub on_this_gpu: Vec<Symbol>,
}

impl FileCode<'_> {
    /// Returns no kernels if code that nvar cannot read may have them.
    pub(super) fn kernels_without_code(&self, selected: &[Selection]) -> KernelsWithoutCode {
        self.find_without_code(&selected.iter().map(|each| (each.module, each.image)).collect()).unwrap_or_default()
    }

    fn find_without_code(&self, selected: &HashMap<ModuleIndex, usize>) -> Option<KernelsWithoutCode> {
        // A library that dispatches by GPU registers the kernels for all GPUs.
        if self.dispatches_by_gpu || self.modules.iter().all(|module| module.is_data()) {
            return None;
        }
        let elf = self.linked?;
        let mut defined = HashSet::new();
        for (&module, &image) in selected {
            defined.extend(names(self.modules[module].code.images[image].definitions().ok()??));
        }
        let mut missing = elf.registered_kernels(|name| !defined.contains(name));
        let mut elsewhere = Vec::new();
        for (index, module) in self.modules.iter_enumerated() {
            let is_pruned = module.container.is_some_and(|container| container.record.is_some());
            // Such a module has lost its code, and the names of its kernels with it.
            if is_pruned && !selected.contains_key(&index)
                || module.code.images.is_empty() && module.stage == CodeStage::Relocatable
            {
                return None;
            }
            for image in 0..module.code.images.len() {
                if missing.is_empty() {
                    break;
                }
                let own: HashSet<_> = names(module.code.images[image].definitions().ok()??).collect();
                let found = Vec::from_iter(missing.extract_if(.., |name| own.contains(name)));
                if selected.contains_key(&index) {
                    elsewhere.extend(found);
                }
            }
        }
        if self.modules.iter().any(|module| module.container.is_some_and(|container| container.record.is_some())) {
            elsewhere.append(&mut missing);
        }
        let [everywhere, on_this_gpu] = [missing, elsewhere].map(|names| names.into_iter().map(Symbol::new).collect());
        Some(KernelsWithoutCode { everywhere, on_this_gpu })
    }

    /// `gpus` are those that lack the kernels, if other GPUs have them.
    pub(super) fn problem_without_code(&self, kernels: Vec<Symbol>, gpus: Vec<GpuTarget>) -> Option<LaunchProblem> {
        let certainty = if gpus.is_empty() { Certainty::Certain } else { Certainty::Possible };
        let error = LaunchError::KernelsWithoutCode { location: self.location.clone(), kernels: kernels.clone(), gpus };
        (!kernels.is_empty()).then(|| self.problem(error, certainty, kernels))
    }

    /// Finds the launches of kernel templates that only nvcc's host pass instantiated.
    pub(super) fn null_launches(&self) -> Option<LaunchProblem> {
        let has_cuda =
            self.modules.iter().any(|module| module.platforms.contains(&Platform::Cuda) && !module.is_data());
        if !has_cuda || self.dispatches_by_gpu {
            return None;
        }
        let launches = self.linked?.null_launches().ok()?;
        let (mut kernels, mut callers) = (Vec::new(), Vec::new());
        for launch in &launches {
            match launch {
                NullLaunch::OfKernel(kernel) => kernels.push(Symbol::new(kernel)),
                NullLaunch::InFunction(caller) => callers.extend(caller.map(|name| Symbol::new(name))),
            }
        }
        let error = LaunchError::HostPassOnly { location: self.location.clone(), kernels: kernels.clone(), callers };
        (!launches.is_empty()).then(|| self.problem(error, Certainty::Certain, kernels))
    }
}

/// Host code registers variables by their names too, right beside the kernels.
fn names(definitions: &Definitions) -> impl Iterator<Item = &[u8]> {
    definitions.kernels.iter().chain(&definitions.others).map(|name: &BString| name.as_slice())
}

//! The kernels that a file's host code registers or launches, and that have no code.

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_formats::elf::NullLaunch;
use nvar_formats::inventory::CodeStage;
use nvar_formats::{GpuTarget, Platform};
use nvar_input::Symbol;

use crate::compat::file_code::FileCode;
use crate::compat::launch::{Certainty, LaunchError, LaunchProblem};
use crate::module::Definitions;

#[derive(Default)]
pub struct Unbacked {
    /// No image holds these.
    pub everywhere: Vec<Symbol>,
    /// The images for other GPUs hold these, or did before `nvar prune`. Libraries instantiate kernels so on purpose.
    pub on_this_gpu: Vec<Symbol>,
}

impl FileCode<'_> {
    /// `taken` has the image that a GPU gets of some of the modules. Gives no kernel if code that nvar cannot see may
    /// hold it.
    pub fn unbacked_kernels(&self, taken: &[(usize, usize)]) -> Unbacked {
        self.find_unbacked(&taken.iter().copied().collect()).unwrap_or_default()
    }

    fn find_unbacked(&self, taken: &HashMap<usize, usize>) -> Option<Unbacked> {
        // A library that picks its kernels by the GPU registers those of all GPUs.
        let elf = self.linked.filter(|_| !self.picks_by_gpu && self.modules.iter().any(|module| !module.is_data()))?;
        let mut held = HashSet::new();
        for (&module, &image) in taken {
            held.extend(names(self.modules[module].code.images[image].definitions().ok()??));
        }
        let mut missing = elf.registered_kernels(|name| !held.contains(name));
        let mut elsewhere = Vec::new();
        for (at, module) in self.modules.iter().enumerate() {
            let is_pruned = module.container.is_some_and(|container| container.record.is_some());
            // Such a module has lost its code, and the names of its kernels with it.
            if is_pruned && !taken.contains_key(&at)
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
                elsewhere.extend(found.into_iter().filter(|_| taken.contains_key(&at)));
            }
        }
        if self.modules.iter().any(|module| module.container.is_some_and(|container| container.record.is_some())) {
            elsewhere.append(&mut missing);
        }
        let [everywhere, on_this_gpu] = [missing, elsewhere].map(|names| names.into_iter().map(Symbol::new).collect());
        Some(Unbacked { everywhere, on_this_gpu })
    }

    /// `gpus` are those that lack the kernels, if other GPUs have them.
    pub fn of_unbacked(&self, kernels: Vec<Symbol>, gpus: Vec<GpuTarget>) -> Option<LaunchProblem> {
        let certainty = if gpus.is_empty() { Certainty::Certain } else { Certainty::Possible };
        let error = LaunchError::KernelsWithoutCode { location: self.location.clone(), kernels: kernels.clone(), gpus };
        (!kernels.is_empty()).then(|| self.problem(error, certainty, kernels))
    }

    /// Finds the launches of kernel templates that only nvcc's host pass instantiated.
    pub fn null_launches(&self) -> Option<LaunchProblem> {
        let has_cuda = self.modules.iter().any(|module| module.platform == Some(Platform::Cuda) && !module.is_data());
        let launches = self.linked.filter(|_| has_cuda && !self.picks_by_gpu)?.null_launches().ok()?;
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

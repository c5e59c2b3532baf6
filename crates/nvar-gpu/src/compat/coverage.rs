//! The GPUs on which all the kernels of a file or a process have code.

use std::collections::BTreeSet;

use nvar_formats::GpuTarget;
use nvar_formats::cuda::CudaVersion;

use super::device_links::Fit;
use crate::models;

/// No file is for more GPUs, and each one is tried on every module.
const MAX_GPUS: usize = 256;

#[derive(Clone, Default)]
pub struct Coverage {
    pub compiled: Vec<GpuTarget>,
    /// The driver or a link has yet to compile some of the code for these.
    pub just_in_time: Vec<GpuTarget>,
    /// The oldest driver that can do so for all of those.
    pub driver: Option<CudaVersion>,
    /// Those of them for which the driver must link the relocatable code of a device link anew.
    pub relinked: Vec<GpuTarget>,
    /// Only some of the kernels have code for these.
    pub partial: Vec<GpuTarget>,
    /// How many modules do not serve all of the first two lists, and are taken to be launched only on their own GPUs.
    pub special_modules: usize,
}

/// How some code fares on one GPU.
#[derive(Default)]
pub struct Support {
    pub fails: bool,
    pub is_unknown: bool,
    pub has_some_code: bool,
    pub is_just_in_time: bool,
    pub is_relinked: bool,
    pub driver: Option<CudaVersion>,
    pub special_modules: Vec<usize>,
}

impl From<Fit<'_>> for Support {
    fn from(fit: Fit) -> Self {
        Self {
            fails: fit.error.is_some(),
            is_unknown: fit.unknown.is_some(),
            has_some_code: fit.unknown.is_none() && (fit.error.is_none() || fit.lost.is_some()),
            is_just_in_time: fit.just_in_time.is_some(),
            is_relinked: fit.is_relinked,
            driver: fit.just_in_time,
            special_modules: Vec::new(),
        }
    }
}

impl Coverage {
    /// Tries NVIDIA's known GPUs and those of `targets`. `support` gives an answer for each piece of code that is for
    /// the GPU's vendor.
    pub fn of(targets: impl Iterator<Item = GpuTarget>, support: impl Fn(GpuTarget) -> Vec<Support>) -> Self {
        let gpu = |target: GpuTarget| if target.cuda().is_some() { target.processor() } else { target };
        let gpus: BTreeSet<_> = targets.map(gpu).chain(models::known_gpus().into_iter().map(Into::into)).collect();
        let (mut this, mut special) = (Self::default(), BTreeSet::new());
        for gpu in gpus.into_iter().take(MAX_GPUS) {
            let all = support(gpu);
            if !all.iter().any(|each| each.has_some_code) {
                continue;
            }
            if all.iter().any(|each| each.fails || each.is_unknown) {
                this.partial.push(gpu);
                continue;
            }
            let is_just_in_time = all.iter().any(|each| each.is_just_in_time);
            if is_just_in_time { &mut this.just_in_time } else { &mut this.compiled }.push(gpu);
            this.relinked.extend(all.iter().any(|each| each.is_relinked).then_some(gpu));
            for (position, each) in all.into_iter().enumerate() {
                this.driver = this.driver.max(each.driver);
                special.extend(each.special_modules.into_iter().map(|module| (position, module)));
            }
        }
        Self { special_modules: special.len(), ..this }
    }
}

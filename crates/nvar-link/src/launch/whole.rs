//! Code that was compiled without `-dc`. Each file of it registers itself, and so can only lack an image.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::{CudaVersion, ImageKind, Suffix, Target};

use super::binaries::Whole;
use super::code::{Code, kernels};
use super::gpus::Fit;
use super::{Affected, Hardware, Harm, ImageFault, LaunchFault, Started, Trouble};
use crate::Symbol;

/// A binary picks its kernels by the GPU if it has this many files for one generation alone, and so for another.
const FEWEST_OF_A_GENERATION: usize = 4;

impl<'s> Started<'s, '_> {
    pub(super) fn whole_code_troubles(&self, hardware: &Hardware) -> Vec<Trouble> {
        let mut troubles = Vec::new();
        for whole in &self.binaries.whole {
            let mut groups: IndexMap<_, (IndexSet<Target>, IndexSet<Symbol>)> = IndexMap::new();
            for &gpu in &hardware.gpus {
                for (code, fit, harm) in whole.fits(gpu, hardware.driver) {
                    let Some(fault) = fit.fault else { continue };
                    let (gpus, names) = groups.entry((fault, harm)).or_default();
                    gpus.insert(gpu);
                    names.extend(kernel_names(code));
                }
            }
            let place = &whole.unit.place;
            let mut add = |fault, harm, kernels| {
                let affected = vec![Affected { module: None, place: place.clone(), kernels }];
                troubles.push(Trouble { fault, harm, affected, remedies: Default::default() });
            };
            let major = || self.runtimes[whole.binary].as_ref()?.major(whole.fatbins.first());
            match hardware.driver.and_then(|driver| Some((major().filter(|&major| major > driver.major)?, driver))) {
                Some((runtime_major, driver)) => {
                    let listed = whole.fatbins.iter().filter(|_| !whole.picks_by_gpu()).flat_map(kernel_names);
                    add(
                        LaunchFault::OldDriver { place: place.clone(), runtime_major, driver },
                        Harm::Certain,
                        listed.collect(),
                    );
                }
                None => groups.into_iter().for_each(|((fault, harm), (gpus, names))| {
                    add(
                        LaunchFault::Image {
                            place: place.clone(),
                            is_link: false,
                            gpus: gpus.into_iter().collect(),
                            fault,
                        },
                        harm,
                        names.into_iter().collect(),
                    );
                }),
            }
        }
        troubles
    }

    pub(super) fn whole_fits(&self, gpu: Target, driver: Option<CudaVersion>) -> impl Iterator<Item = Fit<'s>> {
        let all = self.binaries.whole.iter().flat_map(move |whole| whole.fits(gpu, driver));
        all.filter(|(.., harm)| *harm == Harm::Certain).map(|(_, fit, _)| fit)
    }
}

impl<'a> Whole<'a> {
    /// Of the files that have no cubin for the GPU.
    fn fits(&self, gpu: Target, driver: Option<CudaVersion>) -> impl Iterator<Item = (&Code<'a>, Fit<'_>, Harm)> {
        let serves_gpu = self.fatbins.iter().any(|code| code.for_gpu(gpu).is_some());
        let picks_by_gpu = self.picks_by_gpu();
        let judged =
            self.fatbins.iter().filter(move |code| !(picks_by_gpu && serves_gpu || code.has(ImageKind::Unknown)));
        let fits = judged.filter_map(move |code| {
            let fit = match code.for_gpu(gpu) {
                Some(image) if code.images[image].kind == ImageKind::Cubin => return None,
                Some(image) => Fit::by_driver(code.needed_driver(image), driver),
                None => Fit::failing(ImageFault::NoCode { cubins: code.cubins().map(|(_, target)| target).collect() }),
            };
            // Code for one architecture alone, beside general code, is launched only after a look at the GPU.
            let is_special = serves_gpu
                && code.for_gpu(gpu).is_none()
                && code.images.iter().all(|image| image.target.suffix != Suffix::None);
            let matters = fit.fault.is_none() || kernel_names(code).next().is_some();
            matters.then_some((code, fit, if is_special { Harm::Possible } else { Harm::Certain }))
        });
        // One file is enough to show that such a library is not for this GPU.
        fits.take(if picks_by_gpu { 1 } else { usize::MAX })
    }

    /// As NVIDIA's libraries do.
    fn picks_by_gpu(&self) -> bool {
        let mut counts: HashMap<u32, usize> = HashMap::new();
        for code in &self.fatbins {
            let mut generations = code.images.iter().map(|image| image.target.major());
            if let Some(first) = generations.next().filter(|&first| generations.all(|other| other == first)) {
                *counts.entry(first).or_default() += 1;
            }
        }
        counts.values().filter(|&&count| count >= FEWEST_OF_A_GENERATION).count() >= 2
    }
}

fn kernel_names<'c>(code: &'c Code) -> impl Iterator<Item = Symbol> + 'c {
    code.sample().into_iter().flat_map(kernels).map(|kernel| Symbol::new(&kernel.name))
}

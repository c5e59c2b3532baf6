//! Code that was compiled without `-dc`. Each file of it registers itself, and so can only lack an image.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::{CudaVersion, ImageKind, Suffix, Target};

use super::code::{Code, kernels};
use super::gpus::Fit;
use super::{Affected, Hardware, Harm, ImageFault, LaunchFault, Started, Trouble};
use crate::unit::Unit;
use crate::{Symbol, supplied};

/// A binary picks its kernels by the GPU if it has this many files for one generation alone, and so for another.
const FEWEST_OF_A_GENERATION: usize = 4;
const GENERATIONS_OF_GENERAL_CODE: usize = 3;

/// All that a file has of such code.
pub(super) struct Whole<'a> {
    pub(super) binary: usize,
    pub(super) unit: &'a Unit,
    pub(super) fatbins: Vec<Code<'a>>,
    picks_by_gpu: bool,
}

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
            let major = || self.runtime_major(whole.binary, whole.fatbins.first());
            match hardware.driver.and_then(|driver| Some((major().filter(|&major| major > driver.major)?, driver))) {
                Some((runtime_major, driver)) => {
                    let listed = whole.fatbins.iter().filter(|_| !whole.picks_by_gpu).flat_map(kernel_names);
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
    pub(super) fn new(binary: usize, unit: &'a Unit, fatbins: Vec<Code<'a>>) -> Self {
        let mut counts: HashMap<u32, usize> = HashMap::new();
        for own in fatbins.iter().map(generations).filter(|own| own.len() == 1) {
            *counts.entry(own[0]).or_default() += 1;
        }
        let picks_by_gpu = supplied::is_nvidia_library(&unit.place.file)
            || counts.values().filter(|&&count| count >= FEWEST_OF_A_GENERATION).count() >= 2;
        Self { binary, unit, fatbins, picks_by_gpu }
    }

    /// Of the files that have no cubin for the GPU.
    fn fits(&self, gpu: Target, driver: Option<CudaVersion>) -> impl Iterator<Item = (&Code<'a>, Fit<'_>, Harm)> {
        let widest =
            self.fatbins.iter().filter(|code| code.for_gpu(gpu).is_some()).map(|code| generations(code).len()).max();
        let judged = self
            .fatbins
            .iter()
            .filter(move |code| !(self.picks_by_gpu && widest.is_some() || code.has(ImageKind::Unknown)));
        let fits = judged.filter_map(move |code| {
            // Code for one kind of GPU, beside general code, is mostly launched only after a look at the GPU.
            let is_special = widest.is_some() && code.images.iter().all(|image| image.target.suffix != Suffix::None)
                || widest >= Some(GENERATIONS_OF_GENERAL_CODE) && generations(code).len() < GENERATIONS_OF_GENERAL_CODE;
            let (fit, harm) = match code.for_gpu(gpu) {
                Some(image) if code.images[image].kind == ImageKind::Cubin => return None,
                Some(image) => (Fit::by_driver(code.needed_driver(image), driver), Harm::Certain),
                None => {
                    let cubins = code.cubins().map(|(_, target)| target).collect();
                    (
                        Fit::failing(ImageFault::NoCode { cubins }),
                        if is_special { Harm::Possible } else { Harm::Certain },
                    )
                }
            };
            (fit.fault.is_none() || kernel_names(code).next().is_some()).then_some((code, fit, harm))
        });
        // One file is enough to show that such a library is not for this GPU.
        fits.take(if self.picks_by_gpu { 1 } else { usize::MAX })
    }
}

fn generations(code: &Code) -> IndexSet<u32> {
    code.images.iter().map(|image| image.target.major()).collect()
}

fn kernel_names<'c>(code: &'c Code) -> impl Iterator<Item = Symbol> + 'c {
    code.sample().into_iter().flat_map(kernels).map(|kernel| Symbol::new(&kernel.name))
}

//! Code that was compiled without `-dc`. Each file of it registers itself, and so can only lack an image.

use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::{CudaVersion, ImageKind, Target};

use super::code::{Code, kernels};
use super::gpus::Fit;
use super::{Affected, Hardware, Harm, ImageFault, LaunchFault, Started, Trouble};
use crate::unit::Unit;
use crate::{Breadth, Symbol};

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
        let picks_by_gpu = Breadth::picks_by_gpu(&unit.place.file, Vec::from_iter(fatbins.iter().map(breadth)).iter());
        Self { binary, unit, fatbins, picks_by_gpu }
    }

    /// Of the files that have no cubin for the GPU.
    fn fits(&self, gpu: Target, driver: Option<CudaVersion>) -> impl Iterator<Item = (&Code<'a>, Fit<'_>, Harm)> {
        let serving =
            self.fatbins.iter().filter(|code| code.for_gpu(gpu).is_some()).map(|code| breadth(code).is_general()).max();
        let judged = self
            .fatbins
            .iter()
            .filter(move |code| !(self.picks_by_gpu && serving.is_some() || code.has(ImageKind::Unknown)));
        let fits = judged.filter_map(move |code| {
            let (fit, harm) = match code.for_gpu(gpu) {
                Some(image) if code.images[image].kind == ImageKind::Cubin => return None,
                Some(image) => (Fit::by_driver(code.needed_driver(image), driver), Harm::Certain),
                None => {
                    let cubins = code.cubins().map(|(_, target)| target).collect();
                    (
                        Fit::failing(ImageFault::NoCode { cubins }),
                        if breadth(code).is_special(serving) { Harm::Possible } else { Harm::Certain },
                    )
                }
            };
            (fit.fault.is_none() || kernel_names(code).next().is_some()).then_some((code, fit, harm))
        });
        // One file is enough to show that such a library is not for this GPU.
        fits.take(if self.picks_by_gpu { 1 } else { usize::MAX })
    }
}

fn breadth(code: &Code) -> Breadth {
    Breadth::of(code.images.iter().map(|image| image.target.into()))
}

fn kernel_names<'c>(code: &'c Code) -> impl Iterator<Item = Symbol> + 'c {
    code.sample().into_iter().flat_map(kernels).map(|kernel| Symbol::new(&kernel.name))
}

//! Code that was compiled without `-dc`. Each file of it registers itself, and so can only lack an image.

use nvar_formats::cuda::{CudaVersion, ImageKind, Target};

use super::code::{Code, kernels};
use super::fit::Fit;
use super::outcome::{Harm, ImageFault};
use crate::files::Unit;
use crate::{Breadth, Symbol};

/// All that a file has of such code.
pub(super) struct Whole<'a> {
    pub(super) binary: usize,
    pub(super) unit: &'a Unit,
    pub(super) fatbins: Vec<Code<'a>>,
    pub(super) picks_by_gpu: bool,
}

impl<'a> Whole<'a> {
    pub(super) fn new(binary: usize, unit: &'a Unit, fatbins: Vec<Code<'a>>) -> Self {
        let picks_by_gpu = Breadth::picks_by_gpu(&unit.place.file, Vec::from_iter(fatbins.iter().map(breadth)).iter());
        Self { binary, unit, fatbins, picks_by_gpu }
    }

    /// Of the files that have no cubin for the GPU.
    pub(super) fn fits(
        &self,
        gpu: Target,
        driver: Option<CudaVersion>,
    ) -> impl Iterator<Item = (&Code<'a>, Fit<'_>, Harm)> {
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

pub(super) fn kernel_names<'c>(code: &'c Code) -> impl Iterator<Item = Symbol> + 'c {
    code.sample().into_iter().flat_map(kernels).map(|kernel| Symbol::new(&kernel.name))
}

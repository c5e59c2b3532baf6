//! The GPUs and drivers on which code that was compiled without `-dc` will not launch.

use indexmap::{IndexMap, IndexSet};
use nvar_formats::cuda::{CudaVersion, Target};

use super::fit::Fit;
use super::hardware::Hardware;
use super::outcome::{Affected, Harm, LaunchFault, Trouble};
use super::started::Started;
use super::whole::kernel_names;
use crate::Symbol;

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

//! Which GPUs a file has code for, by its images' targets.

use std::collections::BTreeSet;

use nvar_formats::inventory::{CodeKind, CodeStage, StoredImage};
use nvar_formats::{GpuTarget, Platform};
use nvar_link::serving::{self, Chooser};
use nvar_link::{Breadth, InputError, try_map_in_order};

use crate::Module;

/// No file is for more, and each is tried on every module.
const MOST_GPUS: usize = 256;

#[derive(Default)]
pub struct Coverage {
    pub compiled: Vec<GpuTarget>,
    /// Every module serves them, but for some the driver or a link has yet to compile.
    pub from_ptx: Vec<GpuTarget>,
    /// Only some modules serve them.
    pub partial: Vec<GpuTarget>,
    /// Those, and the GPUs of the file's platforms that no module serves.
    pub lacking: Vec<GpuTarget>,
    /// How many modules do not serve all of the first two, and are taken to be launched only on their own GPUs.
    pub special_modules: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    None,
    FromPtx,
    Compiled,
}

/// A module that has something to run.
struct Judged {
    role: Role,
    breadth: Breadth,
    /// For each GPU. `None` for those of the other platform.
    fits: Vec<Option<Fit>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Of a device link that is yet to run.
    Input,
    DeviceLink,
    /// What a host link has left of a device link's inputs.
    Leftover,
    /// It stands alone.
    Whole,
    /// Host code picks among these.
    Data,
}

impl Coverage {
    /// `modules` are of one file.
    pub fn of(modules: &[Module]) -> Result<Self, InputError> {
        let targets = try_map_in_order(modules, |module| {
            Ok(Vec::from_iter(module.images()?.iter().filter_map(|image| image.target)))
        })?;
        let gpu = |target: GpuTarget| if target.platform() == Platform::Cuda { target.processor() } else { target };
        let gpus: BTreeSet<_> = targets.into_iter().flatten().map(gpu).chain(serving::known_gpus()).collect();
        Self::on(modules, &Vec::from_iter(gpus.into_iter().take(MOST_GPUS)))
    }

    pub fn on(modules: &[Module], gpus: &[GpuTarget]) -> Result<Self, InputError> {
        let Some(first) = modules.first() else { return Ok(Self::default()) };
        let judge = |is_data: bool| {
            let chosen = Vec::from_iter(modules.iter().filter(|module| module.container.is_data() == is_data));
            Ok(Vec::from_iter(try_map_in_order(&chosen, |module| Judged::of(module, gpus))?.into_iter().flatten()))
        };
        let judged = judge(false).and_then(|judged| if judged.is_empty() { judge(true) } else { Ok(judged) })?;
        let whole = judged.iter().filter(|module| module.role == Role::Whole).map(|module| &module.breadth);
        let picks_by_gpu = Breadth::picks_by_gpu(&first.unit.place.file, whole);

        let (mut coverage, mut special) = (Self::default(), BTreeSet::new());
        for (position, &gpu) in gpus.iter().enumerate() {
            let fits = on_gpu(&judged, position);
            let served = || fits.iter().filter(|&&(_, fit)| fit > Fit::None);
            let serving = served().map(|&(module, _)| judged[module].breadth.is_general()).max();
            let is_excused = |&&(module, fit): &&(usize, Fit)| {
                let Judged { role, breadth, .. } = &judged[module];
                let is_picked =
                    *role == Role::Data || *role == Role::Whole && (picks_by_gpu || breadth.is_special(serving));
                fit == Fit::None && is_picked
            };
            let (excused, needed): (Vec<_>, Vec<_>) = fits.iter().partition(is_excused);
            match needed.into_iter().map(|&(_, fit)| fit).min() {
                Some(Fit::Compiled) => coverage.compiled.push(gpu),
                Some(Fit::FromPtx) => coverage.from_ptx.push(gpu),
                worst => {
                    coverage.lacking.extend(worst.map(|_| gpu));
                    coverage.partial.extend(serving.map(|_| gpu));
                    continue;
                }
            }
            special.extend(excused.into_iter().map(|&(module, _)| module));
        }
        Ok(Self { special_modules: special.len(), ..coverage })
    }
}

/// How each module that counts fares on the GPU at this position.
fn on_gpu(judged: &[Judged], gpu: usize) -> Vec<(usize, Fit)> {
    let has_link = judged.iter().any(|module| module.role == Role::DeviceLink);
    let fits = judged.iter().enumerate().filter_map(|(position, module)| Some((position, module.fits[gpu]?)));
    let (spare, counted): (Vec<_>, Vec<_>) =
        fits.partition(|&(module, _)| has_link && judged[module].role == Role::Leftover);
    // The driver makes up for a device link by linking its modules anew.
    let relinked = spare.into_iter().map(|(_, fit)| fit.min(Fit::FromPtx)).min().unwrap_or(Fit::None);
    let mended = |(module, fit): (usize, Fit)| {
        (module, if judged[module].role == Role::DeviceLink { fit.max(relinked) } else { fit })
    };
    counted.into_iter().map(mended).collect()
}

impl Judged {
    fn of(module: &Module, gpus: &[GpuTarget]) -> Result<Option<Self>, InputError> {
        let images = module.images()?;
        if module.is_hollow(&images)? {
            return Ok(None);
        }
        let stage = module.stage(&images)?;
        let role = match stage {
            _ if module.container.is_data() => Role::Data,
            CodeStage::Relocatable if module.is_leftover() => Role::Leftover,
            CodeStage::Relocatable => Role::Input,
            CodeStage::Linked => Role::DeviceLink,
            CodeStage::WholeProgram | CodeStage::Finished => Role::Whole,
        };
        let fits = gpus.iter().map(|&gpu| fit(&images, gpu, module.chooser(stage))).collect();
        Ok(Some(Self { role, breadth: Breadth::of(images.iter().filter_map(|image| image.target)), fits }))
    }
}

fn fit(images: &[StoredImage], gpu: GpuTarget, chooser: Chooser) -> Option<Fit> {
    images.iter().find(|image| image.target.is_some_and(|own| own.platform() == gpu.platform()))?;
    Some(match serving::taken(images, gpu, chooser).first().map(|&position| images[position].kind) {
        None => Fit::None,
        Some(_) if serving::needs_setting(images, gpu) => Fit::None,
        Some(CodeKind::Cubin) => Fit::Compiled,
        Some(_) if gpu.platform() == Platform::Hip => Fit::Compiled,
        Some(_) => Fit::FromPtx,
    })
}

//! Which GPUs a file has code for, from its images' targets alone.

use std::collections::BTreeSet;

use nvar_formats::inventory::{CodeKind, StoredImage};
use nvar_formats::{GpuTarget, Platform};
use nvar_link::serving::{self, Chooser};
use nvar_link::{InputError, try_map_in_order};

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
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    None,
    FromPtx,
    Compiled,
}

/// How one module serves each GPU. `None` for those of the other platform.
type Fits = Vec<Option<Fit>>;

impl Coverage {
    pub fn of(modules: &[Module]) -> Result<Self, InputError> {
        // Host code picks among the fatbins that it keeps as data, so none of them need serve all GPUs.
        let has_others = modules.iter().any(|module| !module.container.is_data());
        let modules = Vec::from_iter(modules.iter().filter(|module| !(has_others && module.container.is_data())));
        let targets = try_map_in_order(&modules, |module| {
            Ok(Vec::from_iter(module.images()?.iter().filter_map(|image| image.target)))
        })?;
        let gpu = |target: GpuTarget| if target.platform() == Platform::Cuda { target.processor() } else { target };
        let gpus: BTreeSet<_> = targets.into_iter().flatten().map(gpu).chain(serving::known_gpus()).collect();
        let gpus = Vec::from_iter(gpus.into_iter().take(MOST_GPUS));
        let fits = try_map_in_order(&modules, |module| fits(module, &gpus))?;
        let counted = Vec::from_iter(modules.into_iter().zip(fits).filter_map(|(module, fits)| Some((module, fits?))));
        let has_link = counted.iter().any(|(module, _)| module.is_device_link());

        let mut coverage = Self::default();
        for (position, &gpu) in gpus.iter().enumerate() {
            let is_spare = |module: &Module| has_link && module.is_leftover();
            let of = |spare: bool| {
                let chosen = counted.iter().filter(move |(module, _)| is_spare(module) == spare);
                chosen.filter_map(|(module, fits)| Some((module, fits[position]?)))
            };
            // The driver makes up for a device link by linking its modules anew.
            let relinked = of(true).map(|(_, fit)| fit.min(Fit::FromPtx)).min().unwrap_or(Fit::None);
            let all = of(false).map(|(module, fit)| if module.is_device_link() { fit.max(relinked) } else { fit });
            match (all.clone().min(), all.max()) {
                (Some(Fit::Compiled), _) => coverage.compiled.push(gpu),
                (Some(Fit::FromPtx), _) => coverage.from_ptx.push(gpu),
                (_, Some(Fit::FromPtx | Fit::Compiled)) => coverage.partial.push(gpu),
                _ => {}
            }
        }
        Ok(coverage)
    }
}

/// `None` if it has nothing to run.
fn fits(module: &Module, gpus: &[GpuTarget]) -> Result<Option<Fits>, InputError> {
    let images = module.images()?;
    if module.is_hollow(&images)? {
        return Ok(None);
    }
    let chooser = module.chooser(module.stage(&images)?);
    Ok(Some(gpus.iter().map(|&gpu| fit(&images, gpu, chooser)).collect()))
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

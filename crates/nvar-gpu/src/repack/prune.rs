//! Keeps of each module the images that the GPUs asked for would be given.

use std::collections::{BTreeMap, BTreeSet};

use nvar_edit::{Part, Rebuilt, rebuild};
use nvar_formats::GpuTarget;
use nvar_formats::cuda::{DeviceSymbolKind, Target};
use nvar_formats::inventory::{CodeKind, CodeStage, Form, StoredImage, Toolkit};
use nvar_input::{InputError, Location, try_map_in_order};

use super::rewrite::Rewritten;
use crate::compat::has_optional_modules;
use crate::images;
use crate::images::Chooser;
use crate::inspect::{Contents, ListedModule};
use crate::models;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Gpu(GpuTarget),
    /// PTX or LTO code that can be compiled for this target.
    Source(CodeKind, Target),
}

pub struct Request {
    /// Empty keeps all.
    pub wanted: Vec<Wanted>,
    pub drops_relocatable: bool,
}

/// Modules are given by name.
#[derive(Default)]
pub struct Pruning<'b> {
    pub modules: Rewritten<'b>,
    pub images: usize,
    pub kept: usize,
    /// Those that had something to run, and have no image left. Each comes with the targets that it had.
    pub emptied: Vec<(String, Vec<String>)>,
    /// Those that keep an image, and have none for this GPU.
    pub unserved: Vec<(GpuTarget, Vec<String>)>,
    /// Those that had cubins, none of which runs on this GPU, and that keep PTX for it.
    pub from_ptx: BTreeMap<GpuTarget, Vec<String>>,
    /// The fatbins that are kept as data, and their bytes.
    pub left_as_data: (usize, u64),
    /// The bytes of relocatable code that were dropped as such.
    pub dropped: u64,
    /// The GPUs that only that code served, for the device links in this file.
    pub lost_gpus: Vec<GpuTarget>,
}

struct Pruned<'b> {
    rebuilt: Option<Rebuilt<'b>>,
    name: String,
    labels: Vec<String>,
    kept: usize,
    unserved: Vec<GpuTarget>,
    from_ptx: Vec<GpuTarget>,
    is_empty: bool,
}

impl<'b> Pruning<'b> {
    pub fn of(contents: &Contents<'b>, request: &Request) -> Result<Self, InputError> {
        let modules = contents.modules();
        let gpus = Vec::from_iter(
            request.wanted.iter().filter_map(|wanted| if let Wanted::Gpu(gpu) = wanted { Some(*gpu) } else { None }),
        );
        let records_all = has_optional_modules(
            &Location::file(&contents.binary.path),
            &contents.binary.bytes,
            &contents.containers(),
            &gpus,
        )?;
        let pruned = try_map_in_order(&modules, |module| {
            (!module.container.is_data()).then(|| prune(module, request, records_all)).transpose()
        })?;
        let all = || modules.iter().zip(&pruned).filter_map(|(module, pruned)| Some((module, pruned.as_ref()?)));
        let counted = || all().filter(|(_, pruned)| !pruned.is_empty);
        let has_link = counted().any(|(module, _)| module.is_device_link());
        // The driver links the modules anew for a GPU that their device link has no image for.
        let spares = Vec::from_iter(counted().filter(|(module, _)| module.is_residual()).map(|(_, pruned)| pruned));
        let can_relink = !spares.is_empty() && spares.iter().all(|spare| spare.kept > 0);
        let relinks = |gpu: &GpuTarget| can_relink && spares.iter().all(|spare| !spare.unserved.contains(gpu));
        let is_needed =
            |(module, _): &(&ListedModule, _)| !(module.is_residual() && (has_link || request.drops_relocatable));

        let unserved = BTreeSet::from_iter(gpus).into_iter().map(|gpu| (gpu, Vec::new())).collect();
        let mut this = Self { unserved, ..Self::default() };
        for (module, pruned) in counted().filter(is_needed) {
            let is_link = module.is_device_link();
            pruned.from_ptx.iter().for_each(|&gpu| this.from_ptx.entry(gpu).or_default().push(pruned.name.clone()));
            if pruned.kept == 0 && !(is_link && can_relink) {
                this.emptied.push((pruned.name.clone(), pruned.labels.clone()));
                continue;
            }
            let is_lacking = |gpu: &GpuTarget| pruned.unserved.contains(gpu) && !(is_link && relinks(gpu));
            for (_, names) in this.unserved.iter_mut().filter(|(gpu, _)| is_lacking(gpu)) {
                names.push(pruned.name.clone());
            }
        }
        this.unserved.retain(|(_, names)| !names.is_empty());
        this.images = all().map(|(_, pruned)| pruned.labels.len()).sum();
        this.kept = all().map(|(_, pruned)| pruned.kept).sum();
        let data = modules.iter().filter(|module| module.container.is_data());
        this.left_as_data = (data.clone().count(), data.map(|module| module.container.size()).sum());
        if request.drops_relocatable {
            let dropped = all().filter(|(module, pruned)| module.is_residual() && !pruned.labels.is_empty());
            this.dropped = dropped.map(|(module, _)| module.container.size()).sum();
            this.lost_gpus = if has_link { contents.coverage()?.relinked } else { Vec::new() };
        }
        this.modules = pruned.into_iter().map(|pruned| pruned?.rebuilt).collect();
        Ok(this)
    }
}

/// With `records_all`, every finished module with kernels that loses an image gets a `PruneRecord`. Otherwise only
/// those do that lose their last.
fn prune<'b>(module: &ListedModule<'_, 'b>, request: &Request, records_all: bool) -> Result<Pruned<'b>, InputError> {
    let images = module.images()?;
    let stage = module.stage(&images)?;
    let (chooser, labels) = (module.chooser(stage), Vec::from_iter(images.iter().map(images::label)));
    let oldest = images.iter().filter(|_| chooser == Chooser::DeviceLink).min_by_key(|image| (image.kind, image.size));
    let written_by =
        match oldest.map(|image| module.of_image(image, image.origin())).transpose()?.and_then(|origin| origin.toolkit)
        {
            Some(Toolkit::Cuda(version)) => Some(version),
            _ => None,
        };
    // What nvar cannot match with a GPU may serve any. No driver was tried with Tile IR, so that stays too.
    let is_unmatched = |image: &StoredImage| {
        !image.target.is_some_and(models::is_known) || matches!(image.kind, CodeKind::TileIr | CodeKind::Unknown)
    };
    let mut kept: BTreeSet<_> =
        (0..images.len()).filter(|&at| request.wanted.is_empty() || is_unmatched(&images[at])).collect();
    let (may_serve_any, mut unserved) = (images.iter().any(|image| image.target.is_none()), Vec::new());
    let mut from_ptx = Vec::new();
    for &wanted in &request.wanted {
        let gpu = match wanted {
            Wanted::Gpu(gpu) => gpu,
            Wanted::Source(kind, target) => {
                kept.extend(images::compiled_for(&labels, kind, target));
                continue;
            }
        };
        let mut chosen = images::possibly_taken(&labels, gpu, chooser, written_by);
        // Beside a cubin for sm_90a, the one for sm_90 itself stays too.
        chosen.extend(labels.iter().position(|&label| label == (CodeKind::Cubin, Some(gpu))));
        if chosen.is_empty() && !may_serve_any {
            unserved.push(gpu);
        }
        if chosen.iter().any(|&at| images[at].kind == CodeKind::Ptx)
            && images.iter().any(|image| image.kind == CodeKind::Cubin)
        {
            from_ptx.push(gpu);
        }
        kept.extend(chosen);
    }
    if request.drops_relocatable && module.is_residual() {
        kept.clear();
    }
    let is_changed = kept.len() < images.len();
    if is_changed && module.container.form == Form::Bare {
        return Err(
            module.error(format_args!("it is one image, for {}, which serves none of those GPUs", images[0].label()))
        );
    }
    let parts = kept.iter().copied().map(Part::Kept).collect();
    let mut rebuilt = is_changed
        .then(|| rebuild(module.container, &images, parts, None))
        .transpose()
        .map_err(|cause| module.error(cause))?;
    let is_finished =
        stage != CodeStage::Relocatable && !(stage == CodeStage::Linked && module.container.form == Form::Fatbin);
    if let Some(rebuilt) = rebuilt.as_mut().filter(|_| is_finished && (records_all || kept.is_empty())) {
        let has_kernels = module.container.defines(&images, |symbol| symbol.kind == DeviceSymbolKind::Kernel);
        if has_kernels.map_err(|cause| module.error(cause))? {
            rebuilt.record_targets(module.container, &images);
        }
    }
    // Only these can be refused or warned of, and it takes decompression to tell.
    let is_in_unknown = kept.is_empty() || !unserved.is_empty() || !from_ptx.is_empty() || module.is_device_link();
    Ok(Pruned {
        rebuilt,
        from_ptx,
        name: module.name(&images),
        labels: images.iter().map(StoredImage::label).collect(),
        kept: kept.len(),
        unserved,
        is_empty: is_in_unknown && module.is_empty(&images)?,
    })
}

//! Prunes each module to the images that would be selected for the requested GPUs.

use std::collections::{BTreeMap, BTreeSet};

use nvar_edit::{Part, Rebuilt, rebuild};
use nvar_formats::GpuTarget;
use nvar_formats::cuda::{DeviceSymbolKind, Target};
use nvar_formats::inventory::{CodeKind, CodeStage, Form, StoredImage, Toolkit};
use nvar_input::{InputError, Location, try_map_in_order};

use super::Rewritten;
use crate::compat::has_optional_modules;
use crate::images::{self, Chooser};
use crate::inspect::{Contents, ListedModule};
use crate::models;

/// One item of `prune --arch`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    /// The images that would be selected for this GPU.
    Gpu(GpuTarget),
    /// PTX or LTO code that can be compiled for this target.
    Source(CodeKind, Target),
}

/// What to keep when pruning.
pub struct Request {
    /// The targets to keep. An empty list keeps every target.
    pub wanted: Vec<Wanted>,
    pub drops_relocatable: bool,
}

/// The result of pruning a file. Its lists identify modules by name.
#[derive(Default)]
pub struct Pruning<'b> {
    pub modules: Rewritten<'b>,
    pub images: usize,
    pub kept: usize,
    /// The modules that had code and have no image left, each with the targets that it had.
    pub emptied: Vec<(String, Vec<String>)>,
    /// For each GPU, the modules that keep some image but have none for that GPU.
    pub unsupported: Vec<(GpuTarget, Vec<String>)>,
    /// For each GPU, the modules that had cubins but can run on it only from PTX.
    pub from_ptx: BTreeMap<GpuTarget, Vec<String>>,
    /// The number and total size of the fatbins that are stored as data, which are not pruned.
    pub left_as_data: (usize, u64),
    /// The size of the relocatable code that `drops_relocatable` removed.
    pub dropped: u64,
    /// The GPUs on which this file's device links ran only because the driver could relink the dropped code.
    pub relinked_gpus: Vec<GpuTarget>,
}

/// The result of pruning one module.
struct Pruned<'b> {
    rebuilt: Option<Rebuilt<'b>>,
    name: String,
    labels: Vec<String>,
    kept: usize,
    unsupported: Vec<GpuTarget>,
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
            if module.container.is_data() { Ok(None) } else { prune(module, request, records_all).map(Some) }
        })?;
        let all = || modules.iter().zip(&pruned).filter_map(|(module, pruned)| Some((module, pruned.as_ref()?)));
        let counted = || all().filter(|(_, pruned)| !pruned.is_empty);
        let has_link = counted().any(|(module, _)| module.is_device_link());
        // If a device link has no image for a GPU, the driver relinks the residual relocatable modules.
        let residual = Vec::from_iter(counted().filter(|(module, _)| module.is_residual()).map(|(_, pruned)| pruned));
        let can_relink = !residual.is_empty() && residual.iter().all(|pruned| pruned.kept > 0);
        let relinks = |gpu: &GpuTarget| can_relink && residual.iter().all(|pruned| !pruned.unsupported.contains(gpu));
        let is_needed =
            |(module, _): &(&ListedModule, _)| !(module.is_residual() && (has_link || request.drops_relocatable));

        let unsupported = BTreeSet::from_iter(gpus).into_iter().map(|gpu| (gpu, Vec::new())).collect();
        let mut result = Self { unsupported, ..Self::default() };
        for (module, pruned) in counted().filter(is_needed) {
            let is_link = module.is_device_link();
            for &gpu in &pruned.from_ptx {
                result.from_ptx.entry(gpu).or_default().push(pruned.name.clone());
            }
            if pruned.kept == 0 && !(is_link && can_relink) {
                result.emptied.push((pruned.name.clone(), pruned.labels.clone()));
                continue;
            }
            let is_unsupported = |gpu: &GpuTarget| pruned.unsupported.contains(gpu) && !(is_link && relinks(gpu));
            for (_, names) in result.unsupported.iter_mut().filter(|(gpu, _)| is_unsupported(gpu)) {
                names.push(pruned.name.clone());
            }
        }
        result.unsupported.retain(|(_, names)| !names.is_empty());
        result.images = all().map(|(_, pruned)| pruned.labels.len()).sum();
        result.kept = all().map(|(_, pruned)| pruned.kept).sum();
        let data = modules.iter().filter(|module| module.container.is_data());
        result.left_as_data = (data.clone().count(), data.map(|module| module.container.size()).sum());
        if request.drops_relocatable {
            let dropped = all().filter(|(module, pruned)| module.is_residual() && !pruned.labels.is_empty());
            result.dropped = dropped.map(|(module, _)| module.container.size()).sum();
            result.relinked_gpus = if has_link { contents.coverage()?.relinked } else { Vec::new() };
        }
        result.modules = pruned.into_iter().map(|pruned| pruned?.rebuilt).collect();
        Ok(result)
    }
}

/// Prunes one module. A non-relocatable module with kernels gets a `PruneRecord` if it loses its last image or, with
/// `records_all`, any image.
fn prune<'b>(module: &ListedModule<'_, 'b>, request: &Request, records_all: bool) -> Result<Pruned<'b>, InputError> {
    let images = module.images()?;
    let stage = module.stage(&images)?;
    let (chooser, labels) = (module.chooser(stage), Vec::from_iter(images.iter().map(images::label)));
    let mut written_by = None;
    if chooser == Chooser::DeviceLink
        && let Some(sample) = images.iter().min_by_key(|image| (image.kind, image.size))
        && let Some(Toolkit::Cuda(version)) = module.with_image_context(sample, sample.origin())?.toolkit
    {
        written_by = Some(version);
    }
    // An image whose target nvar does not know might be for any GPU, so it is kept. So is Tile IR, with which no driver
    // has been tested.
    let is_unmatched = |image: &StoredImage| {
        !image.target.is_some_and(models::is_known) || matches!(image.kind, CodeKind::TileIr | CodeKind::Unknown)
    };
    let mut kept: BTreeSet<_> =
        (0..images.len()).filter(|&at| request.wanted.is_empty() || is_unmatched(&images[at])).collect();
    let (has_untargeted_image, mut unsupported) = (images.iter().any(|image| image.target.is_none()), Vec::new());
    let mut from_ptx = Vec::new();
    for &wanted in &request.wanted {
        let gpu = match wanted {
            Wanted::Gpu(gpu) => gpu,
            Wanted::Source(kind, target) => {
                kept.extend(images::compiled_for(&labels, kind, target));
                continue;
            }
        };
        let mut chosen = images::possibly_selected(&labels, gpu, chooser, written_by);
        // If a cubin for sm_90a is selected, the one for plain sm_90 is kept as well.
        chosen.extend(labels.iter().position(|&label| label == (CodeKind::Cubin, Some(gpu))));
        if chosen.is_empty() && !has_untargeted_image {
            unsupported.push(gpu);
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
        return Err(module.error(format_args!(
            "it has only one image, for {}, which runs on none of the requested GPUs",
            images[0].label()
        )));
    }
    let parts = kept.iter().copied().map(Part::Kept).collect();
    let error = |cause| module.error(cause);
    let mut rebuilt =
        if is_changed { Some(rebuild(module.container, &images, parts, None).map_err(error)?) } else { None };
    let is_finished =
        stage != CodeStage::Relocatable && !(stage == CodeStage::Linked && module.container.form == Form::Fatbin);
    if is_finished
        && (records_all || kept.is_empty())
        && let Some(rebuilt) = &mut rebuilt
        && module
            .container
            .defines(&images, |symbol| symbol.kind == DeviceSymbolKind::Kernel)
            .map_err(|cause| module.error(cause))?
    {
        rebuilt.record_targets(module.container, &images);
    }
    // Testing for emptiness needs decompression, so it is done only for the modules that could cause an error or a
    // warning.
    let may_be_reported = kept.is_empty() || !unsupported.is_empty() || !from_ptx.is_empty() || module.is_device_link();
    Ok(Pruned {
        rebuilt,
        from_ptx,
        name: module.name(&images),
        labels: images.iter().map(StoredImage::label).collect(),
        kept: kept.len(),
        unsupported,
        is_empty: may_be_reported && module.is_empty(&images)?,
    })
}

//! Prunes each module to the images that would be selected for the requested GPUs.

use std::collections::{BTreeMap, BTreeSet};

use nvar_edit::{Part, Rebuilt, Stripped, rebuild, strip_debug};
use nvar_formats::cuda::{DeviceSymbolKind, Target};
use nvar_formats::inventory::{CodeKind, CodeStage, ContainerEntry, Form, StoredImage, Toolkit};
use nvar_formats::{GpuTarget, OffloadKind};
use nvar_input::{InputError, Location, try_map_in_order};

use super::Rewritten;
use crate::compat::has_optional_modules;
use crate::images::{self, Chooser, Label};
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

impl Wanted {
    pub fn gpu(self) -> GpuTarget {
        match self {
            Self::Gpu(gpu) => gpu,
            Self::Source(_, target) => target.into(),
        }
    }
}

/// What to keep when pruning.
pub struct Request {
    /// The targets to keep. If none is of a vendor, all that vendor's targets are kept.
    pub wanted: Vec<Wanted>,
    pub drops_relocatable: bool,
    pub strips_debug: bool,
}

impl Request {
    fn prunes(&self, image: &StoredImage) -> bool {
        // An image whose target nvar does not know might be for any GPU, so it is kept. So is Tile IR, with which no
        // driver has been tested.
        let is_named = |own: GpuTarget| self.wanted.iter().any(|wanted| wanted.gpu().platform() == own.platform());
        image.target.is_some_and(|own| models::is_known(own) && is_named(own))
            && !matches!(image.kind, CodeKind::TileIr | CodeKind::Unknown)
    }
}

/// Tells whether some files keep any code of the requested vendors. Each field is `None` if they had no such code.
#[derive(Clone, Copy, Default)]
pub struct Survivors {
    registered: Option<bool>,
    /// Code among plain data is often a tool's, and for far more GPUs, so it counts only if there is no other.
    in_data: Option<bool>,
}

impl Survivors {
    pub fn and(self, other: Self) -> Self {
        Self { registered: self.registered.max(other.registered), in_data: self.in_data.max(other.in_data) }
    }

    /// Returns `None` if there was no code of the requested vendors.
    pub fn are_any(self) -> Option<bool> {
        self.registered.or(self.in_data)
    }
}

/// The result of pruning a file. Its lists identify modules by name.
#[derive(Default)]
pub struct Pruning {
    pub images: usize,
    pub kept: usize,
    /// The modules that had code and have no image left, each with the targets that it had.
    pub emptied: Vec<(String, Vec<String>)>,
    /// Those of `emptied` that had code for a requested GPU, as a cubin for sm_90 is for `compute_90`.
    pub lost: Vec<(String, Vec<String>)>,
    pub survivors: Survivors,
    /// The processors that the file had images for.
    pub processors: BTreeSet<GpuTarget>,
    /// For each GPU, the modules that keep some image but have none for that GPU.
    pub unsupported: Vec<(GpuTarget, Vec<String>)>,
    /// For each GPU, the modules that had cubins but can run on it only from PTX.
    pub from_ptx: BTreeMap<GpuTarget, Vec<String>>,
    /// The number of images that lost their debug information, and of those that must keep it.
    pub stripped: usize,
    pub not_stripped: usize,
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
    /// Whether the module has an image that the request applies to.
    is_pruned: bool,
    had_code_for_request: bool,
    processors: Vec<GpuTarget>,
    stripped: usize,
    not_stripped: usize,
}

impl Pruning {
    pub fn of<'b>(contents: &Contents<'b>, request: &Request) -> Result<(Rewritten<'b>, Self), InputError> {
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
        let pruned = try_map_in_order(&modules, |module| prune(module, request, records_all))?;
        let all = || modules.iter().zip(&pruned);
        let counted = || all().filter(|(module, pruned)| !pruned.is_empty && !module.container.is_data());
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
            let is_emptied = pruned.kept == 0 && !(is_link && can_relink);
            result.survivors.registered = result.survivors.registered.max(pruned.is_pruned.then_some(!is_emptied));
            if is_emptied {
                result.emptied.push((pruned.name.clone(), pruned.labels.clone()));
                result.lost.extend(result.emptied.last().filter(|_| pruned.had_code_for_request).cloned());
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
        result.stripped = all().map(|(_, pruned)| pruned.stripped).sum();
        result.not_stripped = all().map(|(_, pruned)| pruned.not_stripped).sum();
        result.processors = all().flat_map(|(_, pruned)| pruned.processors.iter().copied()).collect();
        let in_data = all().filter(|(module, pruned)| module.container.is_data() && pruned.is_pruned);
        result.survivors.in_data = in_data.map(|(_, pruned)| pruned.kept > 0).max();
        if request.drops_relocatable {
            let dropped = all().filter(|(module, pruned)| module.is_residual() && !pruned.labels.is_empty());
            result.dropped = dropped.map(|(module, _)| module.container.size()).sum();
            result.relinked_gpus = if has_link { contents.coverage()?.relinked } else { Vec::new() };
        }
        Ok((pruned.into_iter().map(|pruned| pruned.rebuilt).collect(), result))
    }
}

/// Prunes one module. A non-relocatable module with kernels gets a `PruneRecord` if it loses its last image or, with
/// `records_all`, any image. A module among plain data always gets one.
fn prune<'b>(module: &ListedModule<'_, 'b>, request: &Request, records_all: bool) -> Result<Pruned<'b>, InputError> {
    let (images, is_data) = (module.images()?, module.container.is_data());
    // No device link takes code from plain data, so its stage need not be read.
    let stage = if is_data { CodeStage::Finished } else { module.stage(&images)? };
    let (chooser, labels) = (module.chooser(stage), Vec::from_iter(images.iter().map(images::label)));
    let mut written_by = None;
    if chooser == Chooser::DeviceLink
        && let Some(sample) = images.iter().min_by_key(|image| (image.kind, image.size))
        && let Some(Toolkit::Cuda(version)) = module.with_image_context(sample, sample.origin())?.toolkit
    {
        written_by = Some(version);
    }
    let mut kept: BTreeSet<_> =
        (0..images.len()).filter(|&at| is_fixed(module, &images[at]) || !request.prunes(&images[at])).collect();
    let is_pruned = kept.len() < images.len();
    let has_untargeted_image = images.iter().any(|image| image.target.is_none());
    let (mut unsupported, mut from_ptx, mut had_code_for_request) = (Vec::new(), Vec::new(), false);
    for &wanted in &request.wanted {
        let gpu = wanted.gpu();
        if is_data {
            kept.extend(usable(&labels, wanted));
            continue;
        }
        let mut chosen = images::possibly_selected(&labels, gpu, chooser, written_by);
        had_code_for_request |= !chosen.is_empty();
        if let Wanted::Source(kind, target) = wanted {
            kept.extend(images::compiled_for(&labels, kind, target));
            continue;
        }
        // If a cubin for sm_90a is selected, the one for plain sm_90 is kept as well.
        chosen.extend(labels.iter().position(|&label| label == (CodeKind::Cubin, Some(gpu))));
        let is_of_vendor = labels.iter().any(|(_, own)| own.is_some_and(|own| own.platform() == gpu.platform()));
        if chosen.is_empty() && !has_untargeted_image && is_of_vendor {
            unsupported.push(gpu);
        }
        if chosen.iter().any(|&at| images[at].kind == CodeKind::Ptx)
            && images.iter().any(|image| image.kind == CodeKind::Cubin)
        {
            from_ptx.push(gpu);
        }
        kept.extend(chosen);
    }
    // The images of a group could take more room on their own, and plain data has none to spare.
    let is_grouped = |at: &usize| matches!(images[*at].entry, ContainerEntry::Fatbin { group_size: Some(_), .. });
    if is_data && kept.iter().any(is_grouped) {
        kept.extend((0..images.len()).filter(is_grouped));
    }
    if request.drops_relocatable && module.is_residual() {
        kept.clear();
    }
    if kept.len() < images.len() && module.container.form == Form::Bare {
        if module.object.location.member.is_none() {
            return Err(module.error(format_args!(
                "it has only one image, for {}, which runs on none of the requested GPUs",
                images[0].label()
            )));
        }
        kept.insert(0);
    }
    let (loses_images, mut parts, mut not_stripped) = (kept.len() < images.len(), Vec::new(), 0);
    for &at in &kept {
        let stripped = if request.strips_debug { strip(module, &images[at])? } else { Stripped::NoDebugInformation };
        not_stripped += usize::from(matches!(stripped, Stripped::Needed));
        parts.push(if let Stripped::Code(code) = stripped { Part::Stripped(at, code) } else { Part::Kept(at) });
    }
    let stripped = parts.iter().filter(|part| matches!(part, Part::Stripped(..))).count();
    let error = |cause| module.error(cause);
    let mut rebuilt = (loses_images || stripped > 0)
        .then(|| rebuild(module.container, &images, parts, None))
        .transpose()
        .map_err(error)?;
    let is_finished =
        stage != CodeStage::Relocatable && !(stage == CodeStage::Linked && module.container.form == Form::Fatbin);
    let has_kernels = || {
        module
            .container
            .defines(&images, |symbol| symbol.kind == DeviceSymbolKind::Kernel)
            .map_err(|cause| module.error(cause))
    };
    if let Some(rebuilt) = &mut rebuilt
        && loses_images
        && (is_data || is_finished && (records_all || kept.is_empty()) && has_kernels()?)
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
        is_empty: may_be_reported && !is_data && module.is_empty(&images)?,
        is_pruned,
        had_code_for_request,
        processors: images.iter().filter_map(|image| Some(image.target?.processor())).collect(),
        stripped,
        not_stripped,
    })
}

/// Returns the positions of the images to keep of a module among plain data. Only the host code knows which it uses: it
/// may pass the fatbin to nvJitLink, which takes LTO code where the driver would take a cubin.
fn usable(labels: &[Label], wanted: Wanted) -> impl Iterator<Item = usize> {
    let is_usable = move |label: Label| match wanted {
        Wanted::Gpu(gpu) => gpu.cuda().is_some_and(|gpu| images::is_usable_on(label, gpu)),
        Wanted::Source(kind, target) => label.0 == kind && images::is_usable_on(label, target),
    };
    (0..labels.len()).filter(move |&at| is_usable(labels[at]))
}

/// Whether an image is of OpenMP or OpenACC. A linked file has the bounds of each such image in tables of its own.
fn is_fixed(module: &ListedModule, image: &StoredImage) -> bool {
    module.container.form == Form::GccImage || image.offload_kind() == Some(OffloadKind::OpenMp)
}

fn strip(module: &ListedModule, image: &StoredImage) -> Result<Stripped, InputError> {
    if !matches!(image.kind, CodeKind::Cubin | CodeKind::CodeObject) {
        return Ok(Stripped::NoDebugInformation);
    }
    // An image among plain data has no room to grow, which it might do when it is compressed again.
    let stays = is_fixed(module, image)
        || module.container.is_data()
        || module.container.known_stage == Some(CodeStage::Relocatable);
    match strip_debug(&module.with_image_context(image, image.code())?) {
        Ok(Stripped::Code(_)) if stays => Ok(Stripped::Needed),
        result => result.map_err(|cause| module.error(format_args!("in the code for {}: {cause}", image.label()))),
    }
}

//! Which of a module's images nvlink takes for a target, and which a runtime takes for a GPU.

use std::collections::BTreeSet;

use nvar_formats::GpuTarget;
use nvar_formats::cuda::{CudaVersion, Suffix, Target};
use nvar_formats::hip::TargetId;
use nvar_formats::inventory::{CodeKind, StoredImage};

use crate::models::{self, current_name};
use crate::releases::{Release, Rules, TRIED, VersionSource};

/// More than any GPU vendor has. Each one costs a pass over the inputs.
pub const MAX_TARGETS: usize = 256;

/// An image's kind and target, which are all that the choice among images depends on.
pub type Label = (CodeKind, Option<GpuTarget>);

/// Returns the position, kind and target of each image that is for an NVIDIA GPU.
fn cuda_images(images: impl Iterator<Item = Label>) -> impl Iterator<Item = (usize, (CodeKind, Target))> {
    images.enumerate().filter_map(|(position, (kind, target))| Some((position, (kind, target?.cuda()?))))
}

/// The position of the cubin or PTX taken. The highest number wins, so newer PTX beats an older cubin.
/// It may be PTX that [`compiles`] refuses.
pub fn choose(images: impl Iterator<Item = Label>, target: Target, rules: &Rules) -> Option<usize> {
    let images = cuda_images(images).map(|(position, (kind, own))| (position, (kind, rules.name_of(own))));
    let is_candidate = |&(_, (kind, own)): &(usize, (CodeKind, Target))| match kind {
        CodeKind::Cubin => runs(own, target, rules),
        CodeKind::Ptx if rules.heeds_suffixes => compiles(own, target),
        CodeKind::Ptx => own.number <= target.number,
        _ => false,
    };
    let merit = |&(position, (kind, own)): &(usize, (CodeKind, Target))| {
        let is_cubin = kind == CodeKind::Cubin;
        let suffix = (is_cubin || rules.heeds_suffixes).then_some(own.suffix);
        let last_wins = !rules.heeds_suffixes && own.number == target.number;
        (own.number, is_cubin, suffix, if last_wins { position } else { usize::MAX - position })
    };
    images.filter(is_candidate).max_by_key(merit).map(|(position, _)| position)
}

fn runs(cubin: Target, target: Target, rules: &Rules) -> bool {
    if cubin.number == target.number {
        return !rules.heeds_suffixes || cubin.suffix != Suffix::Architecture || target.suffix == Suffix::Architecture;
    }
    let is_isolated = [cubin, target].iter().any(|one| rules.isolated_targets.contains(&one.number));
    is_earlier_in_major_version(cubin, target) && !is_isolated
}

fn is_earlier_in_major_version(cubin: Target, gpu: Target) -> bool {
    cubin.number < gpu.number && cubin.major() == gpu.major() && cubin.suffix != Suffix::Architecture
}

/// Whether a GPU can run a cubin. A driver that is not named is taken to be an old one.
pub fn runs_on(cubin: Target, gpu: Target, driver: Option<CudaVersion>) -> bool {
    let (cubin, gpu) = (current_name(cubin), current_name(gpu));
    let takes_others = !models::is_tegra(gpu) || driver >= Some(models::FIRST_TO_RUN_DISCRETE_CODE_ON_TEGRA);
    cubin.number == gpu.number || takes_others && !models::is_tegra(cubin) && is_earlier_in_major_version(cubin, gpu)
}

/// Whether the driver of a GPU can compile PTX or Tile IR, or nvJitLink LTO code.
pub fn compiles_on(source: Target, gpu: Target) -> bool {
    compiles(current_name(source), Target { suffix: Suffix::Architecture, ..current_name(gpu) })
}

/// Whether PTX or LTO code can be compiled for a target.
pub fn compiles(source: Target, target: Target) -> bool {
    let family = |target: Target| current_name(target).major();
    match source.suffix {
        Suffix::None => source.number <= target.number,
        Suffix::Family => source.number <= target.number && family(source) == family(target),
        Suffix::Architecture => source == target,
    }
}

/// Returns the position of the image that a device link takes for a target, even if that image is opaque. Without
/// `rules`, it is enough that some release of nvlink takes it.
pub fn best(images: impl Iterator<Item = Label> + Clone, target: Target, rules: Option<&Rules>) -> Option<usize> {
    for rules in rules.map_or(&TRIED[..], std::slice::from_ref).iter().rev() {
        let Some(chosen) = choose(images.clone(), target, rules) else { continue };
        let (_, (kind, own)) = cuda_images(images.clone()).find(|&(position, _)| position == chosen)?;
        if kind == CodeKind::Cubin || compiles(rules.name_of(own), target) {
            return Some(chosen);
        }
    }
    let opaque = cuda_images(images).find(|&(_, (kind, own))| readability(kind) == 0 && compiles(own, target));
    opaque.map(|(position, _)| position)
}

/// The driver takes a cubin if it can, and otherwise PTX; of each, the newest.
pub fn for_gpu(images: impl Iterator<Item = Label>, gpu: Target, driver: Option<CudaVersion>) -> Option<usize> {
    let suits = |&(_, (kind, own)): &(usize, (CodeKind, Target))| match kind {
        CodeKind::Cubin => runs_on(own, gpu, driver),
        CodeKind::Ptx => compiles_on(own, gpu),
        _ => false,
    };
    let suitable = cuda_images(images).filter(suits);
    suitable.max_by_key(|&(_, (kind, own))| (kind == CodeKind::Cubin, own)).map(|(position, _)| position)
}

/// What the HIP runtime takes in each state of a GPU: a setting that it was named without may be on or off.
fn best_code_objects(objects: &[TargetId], gpu: TargetId) -> Vec<Option<usize>> {
    let choices = |setting: Option<bool>| setting.map_or(vec![true, false], |is_on| vec![is_on]);
    let mut taken = Vec::new();
    for sramecc in choices(gpu.sramecc) {
        for gpu in choices(gpu.xnack).into_iter().map(|xnack| gpu.with_settings(sramecc, xnack)) {
            let fitting = (0..objects.len()).filter(|&at| objects[at].as_run_on(gpu).is_some_and(|own| own.fits(gpu)));
            taken.push(fitting.min_by_key(|&at| objects[at].is_generic()));
        }
    }
    taken
}

/// The targets that a module was compiled for. PTX beside cubins is for later GPUs, and is no target of its own.
pub fn own_targets(images: impl Iterator<Item = Label> + Clone) -> Vec<Target> {
    let best = images.clone().map(|(kind, _)| readability(kind)).max();
    cuda_images(images)
        .filter(|&(_, (kind, _))| Some(readability(kind)) == best)
        .map(|(_, (_, target))| target)
        .collect()
}

fn readability(kind: CodeKind) -> u8 {
    match kind {
        CodeKind::Cubin => 2,
        CodeKind::Ptx => 1,
        _ => 0,
    }
}

/// Who will choose among the images.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chooser {
    DeviceLink,
    Runtime,
}

pub fn label(image: &StoredImage) -> Label {
    (image.kind, image.target)
}

/// The position of the image that an NVIDIA GPU would get.
pub fn for_nvidia_gpu(all: &[Label], gpu: Target, driver: Option<CudaVersion>, chooser: Chooser) -> Option<usize> {
    let by_driver = || for_gpu(all.iter().copied(), Target::plain(gpu.number), driver);
    let choice = match chooser {
        // Code for sm_90a is linked only when that is asked for, and then it runs on sm_90.
        Chooser::DeviceLink => best(all.iter().copied(), gpu, None).or_else(by_driver),
        Chooser::Runtime => by_driver(),
    };
    choice.or_else(|| compiled_for(all, CodeKind::TileIr, gpu))
}

/// The position of the image that an AMD GPU would get, in each state of the settings that it was named without.
pub fn for_amd_gpu(all: &[Label], gpu: TargetId) -> Vec<Option<usize>> {
    let targets = all.iter().enumerate().filter_map(|(at, (_, target))| Some((at, target.as_ref()?.hip()?)));
    let (positions, targets): (Vec<usize>, Vec<TargetId>) = targets.unzip();
    best_code_objects(&targets, gpu).into_iter().map(|taken| taken.map(|at| positions[at])).collect()
}

/// The positions of all the images that a GPU may get, whichever driver runs them and whichever toolkit links them.
/// `written_by` is the toolkit that compiled them, and no older one can link them.
pub fn possibly_taken(
    all: &[Label],
    gpu: GpuTarget,
    chooser: Chooser,
    written_by: Option<CudaVersion>,
) -> BTreeSet<usize> {
    let gpu = match gpu {
        GpuTarget::Cuda(gpu) => gpu,
        GpuTarget::Hip(gpu) => return for_amd_gpu(all, gpu).into_iter().flatten().collect(),
    };
    let mut taken = BTreeSet::new();
    if chooser == Chooser::DeviceLink {
        let oldest = written_by.map(|version| Release::new(Some((version, VersionSource::Inputs))).rules.version);
        let releases =
            TRIED.iter().filter(|rules| Some(rules.version) >= oldest && rules.targets.contains(&gpu.number));
        let choices = releases.filter_map(|rules| best(all.iter().copied(), gpu, Some(rules)));
        taken.extend(choices);
    }
    // Where nvlink has a choice of its own, the driver's matters only if nvlink's would not run.
    let would_run = |&at: &usize| {
        all[at].0 != CodeKind::Cubin || all[at].1.and_then(GpuTarget::cuda).is_some_and(|own| is_certain(own, gpu))
    };
    if taken.is_empty() || !taken.iter().all(would_run) {
        let is_uncertain = |target: GpuTarget| target.cuda().is_some_and(|own| !is_certain(own, gpu));
        let hide =
            |&(kind, target): &Label| (kind, target.filter(|&own| kind != CodeKind::Cubin || !is_uncertain(own)));
        let newest_driver = Some(models::FIRST_TO_RUN_DISCRETE_CODE_ON_TEGRA);
        taken.extend(for_nvidia_gpu(all, gpu, newest_driver, Chooser::Runtime));
        taken.extend(for_nvidia_gpu(&Vec::from_iter(all.iter().map(hide)), gpu, None, Chooser::Runtime));
    }
    if taken.is_empty() {
        // A library may hand LTO code to nvJitLink.
        taken.extend(compiled_for(all, CodeKind::Lto, gpu));
    }
    taken
}

/// Whether a cubin runs on a GPU with every driver.
fn is_certain(cubin: Target, gpu: Target) -> bool {
    runs_on(cubin, gpu, None) && (cubin.number == gpu.number || !models::has_uncertain_successors(cubin))
}

/// The newest image of this kind that can be compiled for the target.
pub fn compiled_for(all: &[Label], kind: CodeKind, target: Target) -> Option<usize> {
    let of_kind = all.iter().enumerate().filter(|(_, label)| label.0 == kind);
    let targets = of_kind.filter_map(|(at, (_, own))| Some((at, own.as_ref()?.cuda()?)));
    let fitting = targets.filter(|&(_, own)| compiles_on(own, target));
    fitting.max_by_key(|&(_, own)| (own == target, own)).map(|(at, _)| at)
}

/// Whether nvar cannot tell if an image serves a GPU, which none of the others does.
pub fn may_serve((kind, target): Label, gpu: GpuTarget) -> bool {
    match (target, gpu) {
        (None, _) => true,
        (Some(GpuTarget::Cuda(own)), GpuTarget::Cuda(gpu)) => {
            kind == CodeKind::Unknown && compiles_on(Target { suffix: Suffix::None, ..own }, gpu)
        }
        (Some(GpuTarget::Hip(own)), GpuTarget::Hip(gpu)) => own.is_generic() && !(own.is_known() && gpu.is_known()),
        _ => false,
    }
}

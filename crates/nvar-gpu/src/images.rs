//! Chooses among a module's images: the one that nvlink takes for a target, and the one that a driver or the HIP
//! runtime loads on a GPU. The two rules differ, since nvlink prefers newer PTX to an older cubin and the driver does
//! not.

use std::collections::BTreeSet;

use nvar_formats::GpuTarget;
use nvar_formats::cuda::{CudaVersion, Suffix, Target};
use nvar_formats::hip::TargetId;
use nvar_formats::inventory::{CodeKind, StoredImage};

use crate::models::{self, current_name};
use crate::releases::{Release, Rules, TESTED, VersionSource};

/// The limit on distinct targets, which is more than any vendor has. Each target costs a pass over the inputs.
pub const MAX_TARGETS: usize = 256;

/// An image's kind and target, which are all that the choice among images depends on.
pub type Label = (CodeKind, Option<GpuTarget>);

/// Returns the position, kind and target of each image that is for an NVIDIA GPU.
fn cuda_images(images: impl Iterator<Item = Label>) -> impl Iterator<Item = (usize, (CodeKind, Target))> {
    images.enumerate().filter_map(|(position, (kind, target))| Some((position, (kind, target?.cuda()?))))
}

/// Returns the position of the cubin or PTX that nvlink takes. The highest architecture number wins, so newer PTX beats
/// an older cubin. The result may be PTX that [`compiles`] rejects.
pub fn choose(images: impl Iterator<Item = Label>, target: Target, rules: &Rules) -> Option<usize> {
    let images = cuda_images(images).map(|(position, (kind, own))| (position, (kind, rules.name_of(own))));
    let is_candidate = |&(_, (kind, own)): &(usize, (CodeKind, Target))| match kind {
        CodeKind::Cubin => runs(own, target, rules),
        CodeKind::Ptx if rules.honours_suffixes => compiles(own, target),
        CodeKind::Ptx => own.number <= target.number,
        _ => false,
    };
    let rank = |&(position, (kind, own)): &(usize, (CodeKind, Target))| {
        let is_cubin = kind == CodeKind::Cubin;
        let suffix = (is_cubin || rules.honours_suffixes).then_some(own.suffix);
        let last_wins = !rules.honours_suffixes && own.number == target.number;
        (own.number, is_cubin, suffix, if last_wins { position } else { usize::MAX - position })
    };
    images.filter(is_candidate).max_by_key(rank).map(|(position, _)| position)
}

fn runs(cubin: Target, target: Target, rules: &Rules) -> bool {
    if cubin.number == target.number {
        return !rules.honours_suffixes
            || cubin.suffix != Suffix::Architecture
            || target.suffix == Suffix::Architecture;
    }
    let is_isolated = [cubin, target].iter().any(|one| rules.isolated_targets.contains(&one.number));
    is_earlier_in_major_version(cubin, target) && !is_isolated
}

fn is_earlier_in_major_version(cubin: Target, gpu: Target) -> bool {
    cubin.number < gpu.number && cubin.major() == gpu.major() && cubin.suffix != Suffix::Architecture
}

/// Whether a GPU can run a cubin. If no driver version is given, an old driver is assumed.
pub fn runs_on(cubin: Target, gpu: Target, driver: Option<CudaVersion>) -> bool {
    let (cubin, gpu) = (current_name(cubin), current_name(gpu));
    let takes_others = !models::is_tegra(gpu) || driver >= Some(models::FIRST_TO_RUN_DISCRETE_CODE_ON_TEGRA);
    cubin.number == gpu.number || takes_others && !models::is_tegra(cubin) && is_earlier_in_major_version(cubin, gpu)
}

/// Whether PTX, Tile IR or LTO code can be compiled for a GPU at run time, by the driver or by nvJitLink.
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
    for rules in rules.map_or(&TESTED[..], std::slice::from_ref).iter().rev() {
        let Some(chosen) = choose(images.clone(), target, rules) else { continue };
        let (_, (kind, own)) = cuda_images(images.clone()).find(|&(position, _)| position == chosen)?;
        if kind == CodeKind::Cubin || compiles(rules.name_of(own), target) {
            return Some(chosen);
        }
    }
    let opaque = cuda_images(images).find(|&(_, (kind, own))| readability(kind) == 0 && compiles(own, target));
    opaque.map(|(position, _)| position)
}

/// Returns the position of the image that the driver loads: the newest compatible cubin, or else the newest compatible
/// PTX.
pub fn for_gpu(images: impl Iterator<Item = Label>, gpu: Target, driver: Option<CudaVersion>) -> Option<usize> {
    let suits = |&(_, (kind, own)): &(usize, (CodeKind, Target))| match kind {
        CodeKind::Cubin => runs_on(own, gpu, driver),
        CodeKind::Ptx => compiles_on(own, gpu),
        _ => false,
    };
    let suitable = cuda_images(images).filter(suits);
    suitable.max_by_key(|&(_, (kind, own))| (kind == CodeKind::Cubin, own)).map(|(position, _)| position)
}

/// Returns the code object that the HIP runtime loads in each possible state of a GPU. An `xnack` or `sramecc` setting
/// that `gpu` leaves out may be on or off.
fn best_code_objects(objects: &[TargetId], gpu: TargetId) -> Vec<Option<usize>> {
    let choices = |setting: Option<bool>| setting.map_or(vec![true, false], |is_on| vec![is_on]);
    let mut chosen = Vec::new();
    for sramecc in choices(gpu.sramecc) {
        for gpu in choices(gpu.xnack).into_iter().map(|xnack| gpu.with_settings(sramecc, xnack)) {
            let fitting = (0..objects.len()).filter(|&at| objects[at].as_run_on(gpu).is_some_and(|own| own.fits(gpu)));
            chosen.push(fitting.min_by_key(|&at| objects[at].is_generic()));
        }
    }
    chosen
}

/// Returns the targets that a module was compiled for. PTX beside cubins is there for later GPUs, and does not count as
/// a target.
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

/// The tool that will choose among a module's images.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chooser {
    DeviceLink,
    Runtime,
}

pub fn label(image: &StoredImage) -> Label {
    (image.kind, image.target)
}

/// Returns the position of the image that is used for an NVIDIA GPU.
pub fn for_nvidia_gpu(all: &[Label], gpu: Target, driver: Option<CudaVersion>, chooser: Chooser) -> Option<usize> {
    let by_driver = || for_gpu(all.iter().copied(), Target::plain(gpu.number), driver);
    let choice = match chooser {
        // Code for sm_90a is linked only when the link names that target, but it then runs on sm_90.
        Chooser::DeviceLink => best(all.iter().copied(), gpu, None).or_else(by_driver),
        Chooser::Runtime => by_driver(),
    };
    choice.or_else(|| compiled_for(all, CodeKind::TileIr, gpu))
}

/// Returns the position of the image that an AMD GPU loads, for each state of the settings that `gpu` leaves out.
pub fn for_amd_gpu(all: &[Label], gpu: TargetId) -> Vec<Option<usize>> {
    let targets = all.iter().enumerate().filter_map(|(at, (_, target))| Some((at, target.as_ref()?.hip()?)));
    let (positions, targets): (Vec<usize>, Vec<TargetId>) = targets.unzip();
    best_code_objects(&targets, gpu).into_iter().map(|chosen| chosen.map(|at| positions[at])).collect()
}

/// Returns the positions of all the images that may be used for a GPU, by any driver or by any toolkit's link.
/// `written_by` is the toolkit that compiled them, and no older one can link them.
pub fn possibly_selected(
    all: &[Label],
    gpu: GpuTarget,
    chooser: Chooser,
    written_by: Option<CudaVersion>,
) -> BTreeSet<usize> {
    let gpu = match gpu {
        GpuTarget::Cuda(gpu) => gpu,
        GpuTarget::Hip(gpu) => return for_amd_gpu(all, gpu).into_iter().flatten().collect(),
    };
    let mut chosen = BTreeSet::new();
    if chooser == Chooser::DeviceLink {
        let oldest = written_by.map(|version| Release::new(Some((version, VersionSource::Inputs))).rules.version);
        let releases =
            TESTED.iter().filter(|rules| Some(rules.version) >= oldest && rules.targets.contains(&gpu.number));
        let choices = releases.filter_map(|rules| best(all.iter().copied(), gpu, Some(rules)));
        chosen.extend(choices);
    }
    // If nvlink chooses an image, the driver's choice matters only when nvlink's might not run.
    let would_run = |&at: &usize| {
        all[at].0 != CodeKind::Cubin || all[at].1.and_then(GpuTarget::cuda).is_some_and(|own| is_certain(own, gpu))
    };
    if chosen.is_empty() || !chosen.iter().all(would_run) {
        let is_uncertain = |target: GpuTarget| target.cuda().is_some_and(|own| !is_certain(own, gpu));
        let hide =
            |&(kind, target): &Label| (kind, target.filter(|&own| kind != CodeKind::Cubin || !is_uncertain(own)));
        let newest_driver = Some(models::FIRST_TO_RUN_DISCRETE_CODE_ON_TEGRA);
        chosen.extend(for_nvidia_gpu(all, gpu, newest_driver, Chooser::Runtime));
        chosen.extend(for_nvidia_gpu(&Vec::from_iter(all.iter().map(hide)), gpu, None, Chooser::Runtime));
    }
    if chosen.is_empty() {
        // A library may hand LTO code to nvJitLink.
        chosen.extend(compiled_for(all, CodeKind::Lto, gpu));
    }
    chosen
}

/// Whether any driver or nvJitLink could use an image for a GPU, even if a better one is beside it.
pub fn is_usable_on((kind, target): Label, gpu: Target) -> bool {
    target.and_then(GpuTarget::cuda).is_some_and(|own| match kind {
        CodeKind::Cubin => runs_on(own, gpu, Some(models::FIRST_TO_RUN_DISCRETE_CODE_ON_TEGRA)),
        _ => compiles_on(own, gpu),
    })
}

/// Whether a cubin runs on a GPU with every driver.
fn is_certain(cubin: Target, gpu: Target) -> bool {
    runs_on(cubin, gpu, None) && (cubin.number == gpu.number || !models::has_uncertain_successors(cubin))
}

/// Returns the position of the newest image of this kind that can be compiled for the target.
pub fn compiled_for(all: &[Label], kind: CodeKind, target: Target) -> Option<usize> {
    let of_kind = all.iter().enumerate().filter(|(_, label)| label.0 == kind);
    let targets = of_kind.filter_map(|(at, (_, own))| Some((at, own.as_ref()?.cuda()?)));
    let fitting = targets.filter(|&(_, own)| compiles_on(own, target));
    fitting.max_by_key(|&(_, own)| (own == target, own)).map(|(at, _)| at)
}

/// Whether an image that nvar cannot interpret might run on a GPU for which no other image was found.
pub fn may_match((kind, target): Label, gpu: GpuTarget) -> bool {
    match (target, gpu) {
        (None, _) => true,
        (Some(GpuTarget::Cuda(own)), GpuTarget::Cuda(gpu)) => {
            matches!(kind, CodeKind::Unknown | CodeKind::Bitcode)
                && compiles_on(Target { suffix: Suffix::None, ..own }, gpu)
        }
        (Some(GpuTarget::Hip(own)), GpuTarget::Hip(gpu)) => own.is_generic() && !(own.is_known() && gpu.is_known()),
        _ => false,
    }
}

//! Which of a container's images serve a GPU, on either platform.

use std::collections::BTreeSet;

use nvar_formats::GpuTarget;
use nvar_formats::cuda::{CudaVersion, ImageKind, Suffix, Target};
use nvar_formats::hip::TargetId;
use nvar_formats::inventory::{CodeKind, StoredImage};

use crate::releases::{Release, TRIED, VersionSource};
use crate::{images, models};

/// What a container says of an image, on which the choice is made.
pub type Label = (CodeKind, Option<GpuTarget>);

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
    let (positions, labels) = cuda_labels(all);
    let by_driver = || images::for_gpu(labels.iter().copied(), Target::plain(gpu.number), driver);
    let choice = match chooser {
        // Code for sm_90a is linked only when that is asked for, and then it runs on sm_90.
        Chooser::DeviceLink => images::best_of(&labels, |&label| label, gpu, None).or_else(by_driver),
        Chooser::Runtime => by_driver(),
    };
    choice.map(|at| positions[at]).or_else(|| compiled_for(all, CodeKind::TileIr, gpu))
}

/// The position of the image that an AMD GPU would get, in each state of the settings that it was named without.
pub fn for_amd_gpu(all: &[Label], gpu: TargetId) -> Vec<Option<usize>> {
    let targets = all.iter().enumerate().filter_map(|(at, (_, target))| Some((at, target.as_ref()?.hip()?)));
    let (positions, targets): (Vec<usize>, Vec<TargetId>) = targets.unzip();
    images::for_amd_gpu(&targets, gpu).into_iter().map(|taken| taken.map(|at| positions[at])).collect()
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
        let (positions, labels) = cuda_labels(all);
        let oldest = written_by.map(|version| Release::new(Some((version, VersionSource::Inputs))).rules.version);
        let releases =
            TRIED.iter().filter(|rules| Some(rules.version) >= oldest && rules.targets.contains(&gpu.number));
        let choices = releases.filter_map(|rules| images::best_of(&labels, |&label| label, gpu, Some(rules)));
        taken.extend(choices.map(|at| positions[at]));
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
    images::runs_on(cubin, gpu, None) && (cubin.number == gpu.number || !models::has_uncertain_successors(cubin))
}

/// The newest image of this kind that can be compiled for the target.
pub fn compiled_for(all: &[Label], kind: CodeKind, target: Target) -> Option<usize> {
    let of_kind = all.iter().enumerate().filter(|(_, label)| label.0 == kind);
    let targets = of_kind.filter_map(|(at, (_, own))| Some((at, own.as_ref()?.cuda()?)));
    let fitting = targets.filter(|&(_, own)| images::compiles_on(own, target));
    fitting.max_by_key(|&(_, own)| (own == target, own)).map(|(at, _)| at)
}

/// Whether nvar cannot tell if an image serves a GPU, which none of the others does.
pub fn may_serve((kind, target): Label, gpu: GpuTarget) -> bool {
    match (target, gpu) {
        (None, _) => true,
        (Some(GpuTarget::Cuda(own)), GpuTarget::Cuda(gpu)) => {
            kind == CodeKind::Unknown && images::compiles_on(Target { suffix: Suffix::None, ..own }, gpu)
        }
        (Some(GpuTarget::Hip(own)), GpuTarget::Hip(gpu)) => own.is_generic() && !(own.is_known() && gpu.is_known()),
        _ => false,
    }
}

fn cuda_labels(all: &[Label]) -> (Vec<usize>, Vec<images::Label>) {
    let label = |(position, &(kind, target)): (usize, &Label)| {
        let kind = match kind {
            CodeKind::Cubin => ImageKind::Cubin,
            CodeKind::Ptx => ImageKind::Ptx,
            CodeKind::Lto | CodeKind::Bitcode => ImageKind::Lto,
            _ => ImageKind::Unknown,
        };
        Some((position, (kind, target?.cuda()?)))
    };
    all.iter().enumerate().filter_map(label).unzip()
}

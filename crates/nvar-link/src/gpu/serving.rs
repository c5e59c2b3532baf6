//! Which of a container's images serve a GPU, on either platform.

use std::collections::BTreeSet;

use nvar_formats::GpuTarget;
use nvar_formats::cuda::{ImageKind, Suffix, Target};
use nvar_formats::hip::TargetId;
use nvar_formats::inventory::{CodeKind, StoredImage};

use super::images::{self, Label};

/// Who will choose among the images.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chooser {
    DeviceLink,
    Runtime,
}

pub fn known_gpus() -> impl Iterator<Item = GpuTarget> {
    images::known_gpus().into_iter().map(GpuTarget::from)
}

/// The positions of those that would be taken. For an AMD GPU there may be one for each of its settings.
pub fn taken(images: &[StoredImage], gpu: GpuTarget, chooser: Chooser) -> Vec<usize> {
    match gpu {
        GpuTarget::Cuda(target) => {
            let (positions, labels) = cuda_labels(images);
            let by_runtime = || images::for_gpu(labels.iter().copied(), Target::plain(target.number));
            let choice = match chooser {
                // Code for sm_90a is linked only when that is asked for, and then it runs on sm_90.
                Chooser::DeviceLink => images::best_of(&labels, |&label| label, target, None).or_else(by_runtime),
                Chooser::Runtime => by_runtime(),
            };
            Vec::from_iter(choice.map(|at| positions[at]))
        }
        GpuTarget::Hip(gpu) => {
            BTreeSet::from_iter(for_amd_gpu(images, gpu).into_iter().flatten()).into_iter().collect()
        }
    }
}

/// Whether an AMD GPU has an image with one of the settings that it was named without, and none with the other.
pub fn needs_setting(images: &[StoredImage], gpu: GpuTarget) -> bool {
    let taken = gpu.hip().map(|gpu| for_amd_gpu(images, gpu)).unwrap_or_default();
    taken.iter().any(Option::is_some) && taken.iter().any(Option::is_none)
}

fn for_amd_gpu(images: &[StoredImage], gpu: TargetId) -> Vec<Option<usize>> {
    let targets = images.iter().enumerate().filter_map(|(at, image)| Some((at, image.target?.hip()?)));
    let (positions, targets): (Vec<usize>, Vec<TargetId>) = targets.unzip();
    images::for_amd_gpu(&targets, gpu).into_iter().map(|taken| taken.map(|at| positions[at])).collect()
}

/// The newest image of this kind that can be compiled for the target.
pub fn compiled_for(images: &[StoredImage], kind: CodeKind, target: Target) -> Option<usize> {
    let most = Target { suffix: Suffix::Architecture, ..target };
    let targets = images.iter().enumerate().filter(|(_, image)| image.kind == kind);
    let targets = targets.filter_map(|(at, image)| Some((at, image.target?.cuda()?)));
    let fitting = targets.filter(|&(_, own)| images::compiles(own, most));
    fitting.max_by_key(|&(_, own)| (own == target, own)).map(|(at, _)| at)
}

fn cuda_labels(images: &[StoredImage]) -> (Vec<usize>, Vec<Label>) {
    let label = |(position, image): (usize, &StoredImage)| {
        let kind = match image.kind {
            CodeKind::Cubin => ImageKind::Cubin,
            CodeKind::Ptx => ImageKind::Ptx,
            CodeKind::Lto | CodeKind::Bitcode => ImageKind::Lto,
            _ => ImageKind::Unknown,
        };
        Some((position, (kind, image.target?.cuda()?)))
    };
    images.iter().enumerate().filter_map(label).unzip()
}

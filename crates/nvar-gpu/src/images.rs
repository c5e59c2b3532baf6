//! Which of a module's images nvlink takes for a target, and which a runtime takes for a GPU.

use nvar_formats::cuda::{CudaVersion, DeviceCode, Image, ImageKind, Suffix, Target};
use nvar_formats::hip::TargetId;
use nvar_input::Bytes;

use crate::models::{self, current_name};
use crate::releases::{Rules, TRIED};

/// More than any GPU vendor has. Each one costs a pass over the inputs.
pub const MAX_TARGETS: usize = 256;

/// What an image's header says, on which the choice is made.
pub type Label = (ImageKind, Target);

/// The position of the cubin or PTX taken. The highest number wins, so newer PTX beats an older cubin.
/// It may be PTX that [`compiles`] refuses.
pub fn choose(images: impl Iterator<Item = Label>, target: Target, rules: &Rules) -> Option<usize> {
    let images = images.map(|(kind, own)| (kind, rules.name_of(own)));
    let is_candidate = |&(_, (kind, own)): &(usize, Label)| match kind {
        ImageKind::Cubin => runs(own, target, rules),
        ImageKind::Ptx if rules.heeds_suffixes => compiles(own, target),
        ImageKind::Ptx => own.number <= target.number,
        ImageKind::Lto | ImageKind::Unknown => false,
    };
    let merit = |&(position, (kind, own)): &(usize, Label)| {
        let is_cubin = kind == ImageKind::Cubin;
        let suffix = (is_cubin || rules.heeds_suffixes).then_some(own.suffix);
        let last_wins = !rules.heeds_suffixes && own.number == target.number;
        (own.number, is_cubin, suffix, if last_wins { position } else { usize::MAX - position })
    };
    images.enumerate().filter(is_candidate).max_by_key(merit).map(|(position, _)| position)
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

/// The position of the image that serves a target, opaque ones included. Without `rules`, it is enough that some
/// release takes it.
pub fn best(images: &[Image], target: Target, rules: Option<&Rules>) -> Option<usize> {
    best_of(images, |image| (image.kind, image.target), target, rules)
}

pub fn best_of<T>(images: &[T], label: fn(&T) -> Label, target: Target, rules: Option<&Rules>) -> Option<usize> {
    let labels = || images.iter().map(label);
    let mut releases = rules.map_or(&TRIED[..], std::slice::from_ref).iter().rev();
    let is_usable =
        |(kind, own): Label, rules: &Rules| kind == ImageKind::Cubin || compiles(rules.name_of(own), target);
    let readable =
        releases.find_map(|rules| choose(labels(), target, rules).filter(|&at| is_usable(label(&images[at]), rules)));
    readable.or_else(|| labels().position(|(kind, own)| readability(kind) == 0 && compiles(own, target)))
}

/// The driver takes a cubin if it can, and otherwise PTX; of each, the newest.
pub fn for_gpu(images: impl Iterator<Item = Label>, gpu: Target, driver: Option<CudaVersion>) -> Option<usize> {
    let suits = |&(_, (kind, own)): &(usize, Label)| match kind {
        ImageKind::Cubin => runs_on(own, gpu, driver),
        ImageKind::Ptx => compiles_on(own, gpu),
        ImageKind::Lto | ImageKind::Unknown => false,
    };
    let suitable = images.enumerate().filter(suits);
    suitable.max_by_key(|&(_, (kind, own))| (kind == ImageKind::Cubin, own)).map(|(position, _)| position)
}

/// What the HIP runtime takes in each state of a GPU: a setting that it was named without may be on or off.
pub fn for_amd_gpu(objects: &[TargetId], gpu: TargetId) -> Vec<Option<usize>> {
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
    images.filter(|&(kind, _)| Some(readability(kind)) == best).map(|(_, target)| target).collect()
}

/// `None` for an opaque image. Each of a file is decoded once.
pub fn decode(file: &Bytes, image: &Image) -> Result<Option<DeviceCode>, String> {
    let decode = || image.code().map_err(|error| format!("in the code for {}: {error}", image.target));
    file.cache()
        .device_code
        .get(&file.share(image.own_bytes()).cache_key(), || decode().map_err(Into::into))
        .map_err(|error| error.to_string())
}

fn readability(kind: ImageKind) -> u8 {
    match kind {
        ImageKind::Cubin => 2,
        ImageKind::Ptx => 1,
        ImageKind::Lto | ImageKind::Unknown => 0,
    }
}

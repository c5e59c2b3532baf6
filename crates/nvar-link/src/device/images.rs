//! Which of a module's images nvlink takes for a target. Where releases differ, the rule here is
//! the most lenient, so that it raises no false alarm.

use nvar_formats::cuda::{DeviceCode, Image, ImageKind, Suffix, Target};

/// A cubin is preferred to PTX, and that to code which nvar cannot read; then the newest.
pub(crate) fn best<'a, 'data>(images: &'a [Image<'data>], target: Target) -> Option<&'a Image<'data>> {
    let serving = images.iter().filter(|image| serves(image, target));
    serving.max_by_key(|image| (readability(image), image.target.number, image.target.suffix == target.suffix))
}

/// The targets that a module was compiled for. PTX beside cubins is for later GPUs, and is no target of its own.
pub(crate) fn own_targets(images: &[Image]) -> Vec<Target> {
    let best = images.iter().map(readability).max();
    images.iter().filter(|image| Some(readability(image)) == best).map(|image| image.target).collect()
}

/// `None` for an opaque image.
pub(crate) fn decode(image: &Image) -> Result<Option<DeviceCode>, String> {
    image.code().map_err(|error| format!("in the code for {}: {error}", image.target))
}

fn readability(image: &Image) -> u8 {
    match image.kind {
        ImageKind::Cubin => 2,
        ImageKind::Ptx => 1,
        ImageKind::Lto | ImageKind::Unknown => 0,
    }
}

fn serves(image: &Image, target: Target) -> bool {
    let is_no_newer = image.target.number <= target.number;
    match (image.kind, image.target.suffix) {
        (_, Suffix::Architecture) => image.target.number == target.number,
        (ImageKind::Cubin, _) | (_, Suffix::Family) => is_no_newer && image.target.major() == target.major(),
        _ => is_no_newer,
    }
}

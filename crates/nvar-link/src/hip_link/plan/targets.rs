//! Sorts the images of the inputs into one link for each target, as the offload driver does.

use bstr::BStr;
use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::bitcode::{Bitcode, GlobalKind};
use nvar_formats::hip::{OffloadFormat, TargetId};
use nvar_formats::{GpuCode, Platform};
use nvar_gpu::Image;
use nvar_gpu::images::MAX_TARGETS;
use nvar_input::{InputCause, Unknown};

use super::files::Object;
use super::inputs::Inputs;
use crate::hip_link::link::LinkInput;
use crate::{Clang, DeviceLink, DeviceLinkError, SkippedByDriver, SkippedInput};

/// The inputs of each run of lld, in the order of the runs.
pub(crate) type InputsByTarget<'a> = IndexMap<TargetId, Vec<LinkInput<'a>>>;

/// An object, with those of its images whose format the driver reads.
struct ObjectImages<'a> {
    object: &'a Object,
    images: Vec<LinkInput<'a>>,
}

/// Sorts the images, and records in `link` the objects that have none for some target.
pub(crate) fn sort<'a>(
    clang: Clang,
    requested: &[TargetId],
    inputs: &'a Inputs,
    link: &mut DeviceLink,
) -> InputsByTarget<'a> {
    let mut objects = Vec::new();
    for (position, object) in inputs.all().enumerate() {
        let (location, is_member) = (&object.location, position >= inputs.objects.len());
        if let Some(damage) = &object.damage {
            link.add_unknown(damage.clone());
        }
        if object.code == GpuCode::WholeProgram(Platform::Hip) {
            link.add_skipped(SkippedInput::NotRelocatable(location.clone()), None);
        }
        if clang.has_new_driver && object.has_offloading_in_bitcode {
            link.add_unknown(location.error(InputCause::DeviceCodeInHostLto));
        }
        let readable = object.images.iter().filter(|image| driver_reads(clang, object, image));
        let images = Vec::from_iter(readable.map(|image| LinkInput { location, image, is_member }));
        if !images.is_empty() {
            objects.push(ObjectImages { object, images });
        } else if !object.images.is_empty() {
            link.skipped_by_driver.insert(location.clone(), SkippedByDriver::OtherDriver);
        }
    }
    if clang.has_new_driver {
        sort_for_new_driver(clang, requested, &objects, link)
    } else {
        sort_for_old_driver(clang, requested, &objects, link)
    }
}

fn driver_reads(clang: Clang, object: &Object, image: &Image) -> bool {
    let Some((_, format)) = image.offload else { return false };
    // AMD changed the spelling of entry ids in a release of its own, so a compiler always reads its own bundles.
    let is_own = || object.any_bitcode().is_some_and(|code| code.producer == Some(clang.version));
    format == clang.format() || format != OffloadFormat::Offloading && !clang.has_new_driver && is_own()
}

/// The old driver links exactly the requested targets, each with the first compatible image of every object.
fn sort_for_old_driver<'a>(
    clang: Clang,
    requested: &[TargetId],
    objects: &[ObjectImages<'a>],
    link: &mut DeviceLink,
) -> InputsByTarget<'a> {
    let mut links: InputsByTarget = requested.iter().map(|&target| (target, Vec::new())).collect();
    for ObjectImages { object, images } in objects {
        let mut used = HashSet::new();
        for (&target, inputs) in &mut links {
            let fits = |own: TargetId| own == target || clang.links_compatible_targets() && own.fits(target);
            let Some(position) = images.iter().position(|input| input.target().is_some_and(fits)) else {
                report_no_image(object, target, link);
                continue;
            };
            if !used.insert(position) && !images[position].is_member {
                link.add_unknown(object.location.error(InputCause::FitsTwoTargets));
            }
            inputs.push(images[position]);
        }
        for input in images.iter().filter(|input| input.target().is_none()) {
            let id = TargetId::of_entry(entry_id(input.image));
            if id.is_some_and(|id| requested.iter().any(|&target| id.fits(target))) {
                link.unknowns.insert(unread_image(object, input.image));
            }
        }
    }
    links
}

/// The new driver adds an image to every link so far whose settings do not contradict the image's. An object's image
/// also starts a link for its own target. A member's image does so only if the command names exactly that target.
fn sort_for_new_driver<'a>(
    clang: Clang,
    requested: &[TargetId],
    objects: &[ObjectImages<'a>],
    link: &mut DeviceLink,
) -> InputsByTarget<'a> {
    let mut links = InputsByTarget::new();
    for ObjectImages { object, images } in objects {
        for &input in images {
            let own = match input.target() {
                Some(own) if links.len() < MAX_TARGETS => own,
                _ => {
                    link.unknowns.insert(unread_image(object, input.image));
                    continue;
                }
            };
            if !input.is_member {
                links.entry(own).or_default();
            } else if requested.contains(&own) && !links.contains_key(&own) {
                match clang.ignores_target(own) {
                    Some(false) => {
                        links.insert(own, Vec::new());
                    }
                    Some(true) if links.keys().any(|&target| is_compatible(own, target)) => {}
                    Some(true) => {
                        link.skipped_by_driver.insert(object.location.clone(), SkippedByDriver::LongTargetId);
                    }
                    None => link.add_unknown(object.location.error(InputCause::LongTargetId)),
                }
            }
            for (&target, inputs) in links.iter_mut().filter(|(target, _)| is_compatible(own, **target)) {
                if !clang.has_known_wrapper(!input.is_member && target == own) {
                    link.add_unknown(object.location.error(InputCause::UntestedOffloadDriver));
                }
                inputs.push(input);
            }
        }
    }
    for ObjectImages { object, images } in objects {
        for &target in links.keys().chain(requested) {
            if !images.iter().filter_map(LinkInput::target).any(|own| is_compatible(own, target)) {
                report_no_image(object, target, link);
            }
        }
    }
    if let Some(error) = conflicting_targets(&links) {
        link.add_error(error, None);
    }
    links
}

fn is_compatible(one: TargetId, other: TargetId) -> bool {
    one.processor() == other.processor() && one.agrees_with(other)
}

/// The bundler sorts the target ids by name, and compares each with the first id for the same processor. It fails if
/// an id specifies a setting that the first one leaves unspecified.
fn conflicting_targets(links: &InputsByTarget) -> Option<DeviceLinkError> {
    let mut ids = Vec::from_iter(links.keys().copied());
    ids.sort_by_cached_key(TargetId::to_string);
    let with_location = |id: TargetId| {
        let input = links[&id].iter().find(|input| input.target() == Some(id))?;
        Some((id, input.location.clone()))
    };
    ids.iter().find_map(|&id| {
        let first = *ids.iter().find(|first| first.processor() == id.processor())?;
        if id.xnack.is_some() && first.xnack.is_none() || id.sramecc.is_some() && first.sramecc.is_none() {
            Some(DeviceLinkError::ConflictingTargets(Box::new([with_location(first)?, with_location(id)?])))
        } else {
            None
        }
    })
}

fn report_no_image(object: &Object, target: TargetId, link: &mut DeviceLink) {
    let has_kernels =
        |code: &Bitcode| code.globals.iter().any(|global| global.kind == GlobalKind::Kernel && global.is_defined);
    let skipped = SkippedInput::NoImage {
        location: object.location.clone(),
        own_targets: object.targets().map(Into::into).collect(),
        may_have_kernels: object.any_bitcode().is_none_or(has_kernels),
    };
    link.add_skipped(skipped, Some(target.into()));
}

/// Describes an image that the driver would link, but that nvar does not read.
fn unread_image(object: &Object, image: &Image) -> Unknown {
    match object.code {
        GpuCode::Offloaded(Platform::Cuda) => Unknown::OffloadedCuda(object.location.clone()),
        _ => Unknown::UnreadCode(object.location.clone(), entry_id(image).into()),
    }
}

/// Returns the id of an image's entry, such as `hip-amdgcn-amd-amdhsa--gfx906`.
fn entry_id(image: &Image) -> &BStr {
    image.offload.as_ref().map_or_else(<&BStr>::default, |(id, _)| id.as_ref())
}

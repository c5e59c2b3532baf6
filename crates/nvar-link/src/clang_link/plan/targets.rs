//! Sorts the images of the inputs into one link for each target, as the offload driver does.

use bstr::BStr;
use hashbrown::HashSet;
use nvar_formats::elf::Elf;
use nvar_formats::hip::{OffloadFormat, TargetId};
use nvar_formats::{GpuCode, GpuTarget, IndexMap, OffloadKind, Platform, hip};
use nvar_gpu::Image;
use nvar_gpu::images::MAX_TARGETS;
use nvar_input::{InputCause, Unknown};

use super::DriverPlan;
use super::files::Object;
use super::inputs::Inputs;
use crate::clang_link::LinkInput;
use crate::{Clang, DeviceLink, DeviceLinkError, SkippedByDriver, SkippedInput};

/// The inputs of each run of the device's linker, in the order of the runs.
pub(crate) type InputsByTarget<'a> = IndexMap<GpuTarget, Vec<LinkInput<'a>>>;

/// An object, with those of its images whose format the driver reads.
struct ObjectImages<'a> {
    object: &'a Object,
    images: Vec<LinkInput<'a>>,
}

/// Sorts the images, and records in `link` the objects that have none for some target. `named` has the targets of the
/// command's options, which the driver may ignore.
pub(crate) fn sort<'a>(
    plan: &DriverPlan,
    named: &[GpuTarget],
    inputs: &'a Inputs,
    link: &mut DeviceLink,
) -> InputsByTarget<'a> {
    let (clang, requested, mut objects) = (plan.options.clang, &plan.targets[..], Vec::new());
    for (position, object) in inputs.all().enumerate() {
        let (location, is_member) = (&object.location, position >= inputs.objects.len());
        if let Some(damage) = &object.damage {
            link.add_unknown(damage.clone());
        }
        link.offload_kinds.extend(object.kind().map(|kind| (location.clone(), kind)));
        if object.code == GpuCode::WholeProgram(Platform::Hip) {
            link.add_skipped(SkippedInput::NotRelocatable(location.clone()), None);
        }
        if clang.has_new_driver
            && !clang.is_assumed
            && !is_member
            && let Some(own) = Elf::parse(&object.bytes).ok().and_then(|elf| hip::EntryLayout::of(&elf))
            && clang.entry_layout().is_some_and(|layout| layout != own)
        {
            link.add_skipped(SkippedInput::OtherEntries(location.clone()), None);
        }
        if clang.has_new_driver && object.has_offloading_in_bitcode {
            link.add_unknown(location.error(InputCause::DeviceCodeInHostLto));
        }
        let readable = object.images.iter().filter(|image| driver_reads(clang, object, image));
        let images = Vec::from_iter(readable.map(|image| LinkInput {
            location,
            image,
            is_member,
            is_lazy: is_member && !plan.whole_archive,
        }));
        if !images.is_empty() {
            objects.push(ObjectImages { object, images });
        } else if !object.images.is_empty() {
            link.skipped_by_driver.insert(location.clone(), SkippedByDriver::OtherDriver);
        }
    }
    if clang.has_new_driver {
        sort_for_new_driver(clang, requested, named, &objects, link)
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
    requested: &[GpuTarget],
    objects: &[ObjectImages<'a>],
    link: &mut DeviceLink,
) -> InputsByTarget<'a> {
    let mut links: InputsByTarget = requested.iter().map(|&target| (target, Vec::new())).collect();
    for ObjectImages { object, images } in objects {
        let mut used = HashSet::new();
        for (&target, inputs) in &mut links {
            let is_usable = |own: GpuTarget| own == target || clang.links_compatible_targets() && fits(own, target);
            let Some(position) = images.iter().position(|input| input.target().is_some_and(is_usable)) else {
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
            if id.is_some_and(|id| requested.iter().any(|&target| fits(id.into(), target))) {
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
    requested: &[GpuTarget],
    named: &[GpuTarget],
    objects: &[ObjectImages<'a>],
    link: &mut DeviceLink,
) -> InputsByTarget<'a> {
    let mut links = InputsByTarget::default();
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
                match own.hip().map_or(Some(false), |own| clang.ignores_target(own)) {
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
                let kind = input.image.offload_kind().unwrap_or(OffloadKind::Hip);
                if !clang.has_known_wrapper(kind, !input.is_member && target == own) {
                    link.add_unknown(object.location.error(InputCause::UntestedOffloadDriver));
                }
                inputs.push(input);
            }
        }
    }
    // OpenMP's runtime has a member for each target.
    for ObjectImages { object, images } in objects.iter().filter(|each| !each.images[0].is_openmp_runtime()) {
        // A program may have both CUDA and HIP code, each for its own platform's targets.
        let may_have = |target: &&GpuTarget| {
            object.kind() == Some(OffloadKind::OpenMp) || object.code.platform() == Some(target.platform())
        };
        for &target in links.keys().chain(requested).chain(named).filter(may_have) {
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

/// Unlike nvlink, clang takes code for NVIDIA only for the very target that it was compiled for.
pub(crate) fn fits(own: GpuTarget, target: GpuTarget) -> bool {
    own.hip().zip(target.hip()).map_or(own == target, |(own, target)| own.fits(target))
}

fn is_compatible(one: GpuTarget, other: GpuTarget) -> bool {
    let agree = |(one, other): (TargetId, TargetId)| one.processor() == other.processor() && one.agrees_with(other);
    one.hip().zip(other.hip()).map_or(one == other, agree)
}

/// The bundler sorts the target ids by name, and compares each with the first id for the same processor. It fails if
/// an id specifies a setting that the first one leaves unspecified.
fn conflicting_targets(links: &InputsByTarget) -> Option<DeviceLinkError> {
    // Only HIP's code objects go into a bundle.
    let is_hip = |inputs: &[LinkInput]| inputs.iter().any(|input| input.image.offload_kind() == Some(OffloadKind::Hip));
    let mut ids =
        Vec::from_iter(links.iter().filter(|(_, inputs)| is_hip(inputs)).filter_map(|(target, _)| target.hip()));
    ids.sort_by_cached_key(TargetId::to_string);
    let with_location = |id: TargetId| {
        let input = links[&GpuTarget::from(id)].iter().find(|input| input.target() == Some(id.into()))?;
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

fn report_no_image(object: &Object, target: GpuTarget, link: &mut DeviceLink) {
    let skipped = SkippedInput::NoImage {
        location: object.location.clone(),
        own_targets: object.targets().collect(),
        may_have_kernels: object.may_have_kernels(),
    };
    link.add_skipped(skipped, Some(target));
}

/// Describes an image that the driver would link, but that nvar does not read.
fn unread_image(object: &Object, image: &Image) -> Unknown {
    Unknown::UnreadCode(object.location.clone(), entry_id(image).into())
}

/// Returns the id of an image's entry, such as `hip-amdgcn-amd-amdhsa--gfx906`.
fn entry_id(image: &Image) -> &BStr {
    image.offload.as_ref().map_or_else(<&BStr>::default, |(id, _)| id.as_ref())
}

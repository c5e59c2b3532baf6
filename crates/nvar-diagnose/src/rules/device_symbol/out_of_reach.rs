//! A file has the device code, in a form or a place in which the link cannot use it.

use std::collections::BTreeSet;

use nvar_formats::Platform;
use nvar_link::{DeviceDefinition, DeviceLink, DeviceNeed, Place, Unreached, Unseen};

use super::needs::{finding, platform};
use crate::rules::context::Context;
use crate::rules::{hip_link, silent_loss};
use crate::wording::rdc_flag;
use crate::{Change, Finding, file_name, list, target_flags};

pub(super) fn why_unreached<'a>(
    context: &Context<'a>,
    found: &DeviceDefinition,
) -> Option<(Unreached, &'a DeviceLink)> {
    let link = context.link?;
    Some((*link.unreached.get(&found.source.place)?, link))
}

pub(super) fn unreached(context: &Context, found: &DeviceDefinition, needs: &[&DeviceNeed]) -> Finding {
    let words = why_unreached(context, found).map(|(why, link)| hip_link::unreached(&[&found.source.place], why, link));
    let (cause, fix) = words.unwrap_or_default();
    finding(context, cause, needs).fix(fix)
}

pub(super) fn for_other_platform(context: &Context, found: &DeviceDefinition, needs: &[&DeviceNeed]) -> Finding {
    let wanted = platform(needs[0]);
    let (other, compiler) = if wanted == Platform::Cuda { (Platform::Hip, "nvcc") } else { (Platform::Cuda, "hipcc") };
    let cause =
        format!("{} has the definition as {other} code, which a {wanted} device link cannot use", found.source.place);
    finding(context, cause, needs)
        .fix(format!("compile its source with {compiler} {}, and link that", rdc_flag(wanted)))
}

pub(super) fn linked_before<'a>(context: &Context<'a>, found: &DeviceDefinition) -> Option<&'a Place> {
    context.link?.earlier_link_of(&found.source.place)
}

pub(super) fn already_linked(context: &Context, found: &DeviceDefinition, needs: &[&DeviceNeed]) -> Finding {
    let by = list(linked_before(context, found));
    let cause = silent_loss::already_linked(&found.source.place, &by);
    finding(context, cause, needs)
        .fix(format!("keep {by} out of this link and the host link: one device link must cover both modules"))
}

pub(super) fn for_other_targets(context: &Context, found: &DeviceDefinition, needs: &[&DeviceNeed]) -> Finding {
    let wanted: BTreeSet<_> =
        needs.iter().flat_map(|need| &need.targets).filter(|target| !found.serves.contains(target)).collect();
    let place = &found.source.place;
    let cause = format!(
        "{place} has the definition for {}, but not for {}",
        list(BTreeSet::from_iter(&found.targets)),
        list(&wanted)
    );
    let linking = if found.source.is_part_of(context.outcome) { "" } else { ", and add it to the device link" };
    let change = Change::CompileFor(vec![place.file.clone()], wanted.iter().map(|&&target| target).collect());
    finding(context, cause, needs)
        .fix(format!("compile it with {} too{linking}", target_flags(wanted)))
        .changing(change)
}

pub(super) fn unseen_by_nvlink(context: &Context, found: &DeviceDefinition, needs: &[&DeviceNeed]) -> Finding {
    let place = &found.source.place;
    let (cause, fix) = match &found.unseen {
        Some(Unseen::Merged) => (
            format!("nvlink takes only the first module of {place}, which `ld -r` made"),
            silent_loss::LINK_ORIGINALS.to_owned(),
        ),
        Some(Unseen::NoWrapper) => silent_loss::without_wrapper(place),
        Some(Unseen::AfterForeignMember(member)) => (
            format!("nvlink stops reading {} at member {member}, which is not ELF", place.file.display()),
            silent_loss::take_out(&place.file, member),
        ),
        Some(Unseen::Offloaded) => silent_loss::offloaded(place),
        Some(Unseen::InLinkedFile) | None => (
            format!(
                "only {} has the device code, and a device link cannot read a shared library",
                file_name(&place.file)
            ),
            "make an archive of that library's objects (nvar extract --archive), and add it to the device link"
                .to_owned(),
        ),
    };
    let change = found.source.role.is_linked().then(|| Change::LinkDeviceCode(place.file.clone()));
    finding(context, cause, needs).fix(fix).changing(change)
}

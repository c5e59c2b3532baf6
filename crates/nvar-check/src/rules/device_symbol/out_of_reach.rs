//! A file has the device code, in a form or a place in which the link cannot use it.

use std::collections::BTreeSet;

use nvar_formats::Platform;
use nvar_gpu::SkippedModule;
use nvar_input::{Location, UndefinedDeviceSymbol};
use nvar_link::{DeviceLink, SkippedByDriver};

use super::needs::{finding, platform};
use crate::rules::context::Context;
use crate::rules::{hip_link, skipped_code};
use crate::search::DeviceDefinition;
use crate::wording::rdc_flag;
use crate::{Finding, FixAction, file_name, list, target_flags};

pub(super) fn why_skipped<'a>(
    context: &Context<'a>,
    found: &DeviceDefinition,
) -> Option<(SkippedByDriver, &'a DeviceLink)> {
    let link = context.link?;
    Some((*link.skipped_by_driver.get(&found.source.location)?, link))
}

pub(super) fn skipped_by_driver(
    context: &Context,
    found: &DeviceDefinition,
    needs: &[&UndefinedDeviceSymbol],
) -> Finding {
    let args = why_skipped(context, found)
        .map(|(why, link)| hip_link::skipped_by_driver(&[&found.source.location], why, link));
    let (cause, fix) = args.unwrap_or_default();
    finding(context, cause, needs).fix(fix)
}

pub(super) fn for_other_platform(
    context: &Context,
    found: &DeviceDefinition,
    needs: &[&UndefinedDeviceSymbol],
) -> Finding {
    let wanted = platform(needs[0]);
    let (other, compiler) = if wanted == Platform::Cuda { (Platform::Hip, "nvcc") } else { (Platform::Cuda, "hipcc") };
    let cause = format!(
        "{} has the definition as {other} code, which a {wanted} device link cannot use",
        found.source.location
    );
    finding(context, cause, needs)
        .fix(format!("compile its source with {compiler} {}, and link that", rdc_flag(wanted)))
}

pub(super) fn linked_before<'a>(context: &Context<'a>, found: &DeviceDefinition) -> Option<&'a Location> {
    context.link?.earlier_link_of(&found.source.location)
}

pub(super) fn already_linked(context: &Context, found: &DeviceDefinition, needs: &[&UndefinedDeviceSymbol]) -> Finding {
    let by = list(linked_before(context, found));
    let cause = skipped_code::already_linked(&found.source.location, &by);
    finding(context, cause, needs)
        .fix(format!("keep {by} out of this link and the host link: one device link must cover both modules"))
}

pub(super) fn for_other_targets(
    context: &Context,
    found: &DeviceDefinition,
    needs: &[&UndefinedDeviceSymbol],
) -> Finding {
    let wanted: BTreeSet<_> =
        needs.iter().flat_map(|need| &need.targets).filter(|target| !found.serves.contains(target)).collect();
    let location = &found.source.location;
    let cause = format!(
        "{location} has the definition for {}, but not for {}",
        list(BTreeSet::from_iter(&found.targets)),
        list(&wanted)
    );
    let linking = if found.source.is_part_of(context.outcome) { "" } else { ", and add it to the device link" };
    let change = FixAction::CompileFor(vec![location.file.clone()], wanted.iter().map(|&&target| target).collect());
    finding(context, cause, needs)
        .fix(format!("compile it with {} too{linking}", target_flags(wanted)))
        .changing(change)
}

pub(super) fn unseen_by_nvlink(
    context: &Context,
    found: &DeviceDefinition,
    needs: &[&UndefinedDeviceSymbol],
) -> Finding {
    let location = &found.source.location;
    let (cause, fix) = match &found.skipped {
        Some(SkippedModule::Merged) => (
            format!("nvlink takes only the first module of {location}, which `ld -r` made"),
            skipped_code::LINK_ORIGINALS.to_owned(),
        ),
        Some(SkippedModule::NoWrapper) => skipped_code::without_wrapper(location),
        Some(SkippedModule::AfterForeignMember(member)) => (
            format!("nvlink stops reading {} at member {member}, which is not ELF", location.file.display()),
            skipped_code::take_out(&location.file, member),
        ),
        Some(SkippedModule::Offloaded) => skipped_code::offloaded(location),
        Some(SkippedModule::InLinkedFile) | None => (
            format!(
                "only {} has the device code, and a device link cannot read a shared library",
                file_name(&location.file)
            ),
            "make an archive of that library's objects (nvar extract --archive), and add it to the device link"
                .to_owned(),
        ),
    };
    let change = found.source.role.is_linked().then(|| FixAction::LinkDeviceCode(location.file.clone()));
    finding(context, cause, needs).fix(fix).changing(change)
}

//! Explains undefined device symbols that a file does define, but in a form or a place that the link cannot use.

use std::collections::BTreeSet;

use nvar_formats::{GpuCode, OffloadKind, Platform};
use nvar_gpu::SkippedModule;
use nvar_input::{Location, UndefinedDeviceSymbol};
use nvar_link::{DeviceLink, SkippedByDriver};

use super::{compiler, directives, finding, offload_kind, platform};
use crate::markup::{BECAUSE, list};
use crate::providers::choose;
use crate::rules::context::Context;
use crate::rules::skipped_code;
use crate::search::{DeviceDefinition, HostDefinition};
use crate::wording::{Compiler, sources_of, target_flags_for, with_code_for};
use crate::{Finding, FixAction, file_name};

const WITH_RDC: &str = "that comes as a static library with relocatable device code";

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
    undefs: &[&UndefinedDeviceSymbol],
) -> Finding {
    let cause_and_fix = why_skipped(context, found)
        .map(|(why, link)| skipped_code::skipped_by_driver(&[&found.source.location], why, link));
    let (cause, fix) = cause_and_fix.unwrap_or_default();
    finding(context, cause, undefs).fix(fix)
}

pub(super) fn for_other_platform(
    context: &Context,
    found: &DeviceDefinition,
    undefs: &[&UndefinedDeviceSymbol],
) -> Finding {
    let wanted = platform(undefs[0]);
    let other = if wanted == Platform::Cuda { Platform::Hip } else { Platform::Cuda };
    if offload_kind(context, undefs[0]) == Some(OffloadKind::OpenMp) {
        return for_other_targets(context, found, undefs);
    }
    let Compiler { name, compile, .. } = compiler(context, undefs[0]);
    let cause = format!(
        "{} has the definition as {other} code{BECAUSE}a {wanted} device link cannot use it",
        found.source.location
    );
    let location = &found.source.location;
    let fix = format!("compile {} with {name} {compile}, and link that", sources_of(location));
    finding(context, cause, undefs).fix_by_building([&location.file], fix, &format!("for {wanted}"))
}

pub(super) fn linked_before<'a>(context: &Context<'a>, found: &DeviceDefinition) -> Option<&'a Location> {
    context.link?.earlier_link_of(&found.source.location)
}

pub(super) fn already_linked(
    context: &Context,
    found: &DeviceDefinition,
    undefs: &[&UndefinedDeviceSymbol],
) -> Finding {
    let by = list(linked_before(context, found));
    let cause = skipped_code::already_linked(&found.source.location, &by);
    finding(context, cause, undefs)
        .fix(format!("remove {by} from this link and the host link: one device link must cover both modules"))
}

pub(super) fn for_other_targets(
    context: &Context,
    found: &DeviceDefinition,
    undefs: &[&UndefinedDeviceSymbol],
) -> Finding {
    let wanted: BTreeSet<_> =
        undefs.iter().flat_map(|undef| &undef.targets).filter(|target| !found.satisfies.contains(target)).collect();
    let location = &found.source.location;
    let cause = format!(
        "{location} has the definition for {}, but not for {}",
        list(BTreeSet::from_iter(&found.targets)),
        list(&wanted)
    );
    let linking = if found.source.is_part_of(context.outcome) { "" } else { ", and add it to the device link" };
    let wanted = Vec::from_iter(wanted.into_iter().copied());
    let fix = format!(
        "compile {} with {} too{linking}",
        sources_of(location),
        target_flags_for(offload_kind(context, undefs[0]), &wanted)
    );
    finding(context, cause, undefs)
        .fix_by_building([&location.file], fix, &with_code_for(&wanted))
        .changing(FixAction::CompileFor(vec![location.file.clone()], wanted))
}

pub(super) fn skipped_by_nvlink(
    context: &Context,
    found: &DeviceDefinition,
    undefs: &[&UndefinedDeviceSymbol],
) -> Finding {
    let location = &found.source.location;
    let change = found.source.role.is_linked().then(|| FixAction::LinkDeviceCode(location.file.clone()));
    let (cause, fix) = match &found.skipped {
        Some(SkippedModule::Merged) => (
            format!("nvlink links only the first module of {location}{BECAUSE}`ld -r` merged several"),
            skipped_code::LINK_ORIGINALS.to_owned(),
        ),
        Some(SkippedModule::NoWrapper) => skipped_code::without_wrapper(location),
        Some(SkippedModule::AfterForeignMember(member)) => (
            format!("nvlink stops reading {} at {member}, which is not ELF", location.file.display()),
            skipped_code::remove_member(&location.file, member),
        ),
        Some(SkippedModule::Offloaded) => skipped_code::offloaded(location),
        Some(SkippedModule::ForNvlink) => (
            format!("clang's link skips {location}{BECAUSE}it comes from nvcc or from clang's old offload driver"),
            format!("compile {} with clang++ --offload-new-driver -fgpu-rdc", sources_of(location)),
        ),
        Some(SkippedModule::InLinkedFile) | None => {
            return only_in_shared_library(context, location, undefs).changing(change);
        }
    };
    finding(context, cause, undefs).fix(fix).changing(change)
}

pub(super) fn only_in_shared_library(
    context: &Context,
    library: &Location,
    undefs: &[&UndefinedDeviceSymbol],
) -> Finding {
    let name = file_name(&library.file);
    let cause = format!("only {name} has the device code{BECAUSE}a device link cannot read a shared library");
    let fix = format!(
        "make an archive of the {} objects of {name} (nvar extract --archive), and add it to the device link",
        compiler(context, undefs[0]).compile
    );
    finding(context, cause, undefs).fix_by_building([&library.file], fix, WITH_RDC)
}

/// Explains the symbols that a file defines on the host and has no usable device code for. Host code has a stub or a
/// shadow variable under the name of each device function and variable.
pub(super) fn explain_host_definitions(
    context: &Context,
    undefs: &mut Vec<&UndefinedDeviceSymbol>,
    applies: impl Fn(&&HostDefinition) -> bool,
) -> Vec<Finding> {
    let choice =
        choose(std::mem::take(undefs), |undef| context.host_definitions(&undef.symbol).filter(&applies).collect());
    *undefs = choice.rest;
    choice.supplied.into_values().map(|(found, undefs)| only_on_host(context, found, &undefs)).collect()
}

fn only_on_host(context: &Context, found: &HostDefinition, undefs: &[&UndefinedDeviceSymbol]) -> Finding {
    let location = &found.source.location;
    let Compiler { name, compile, mark, .. } = compiler(context, undefs[0]);
    let (is_for_nvlink, marking) = (
        offload_kind(context, undefs[0]).is_none(),
        format!("with {name} {compile}, after marking the definition {mark}"),
    );
    let (cause, how) = match (found.gpu_code, platform(undefs[0])) {
        _ if directives::has_directives(context, undefs[0]) => return directives::only_on_host(context, found, undefs),
        (GpuCode::WholeProgram(Platform::Cuda), Platform::Cuda) if is_for_nvlink => (
            format!("{location} was compiled without -dc{BECAUSE}a device link cannot use non-RDC code"),
            "with -dc (-rdc=true)",
        ),
        (GpuCode::HiddenByHostLto(Platform::Cuda), Platform::Cuda) => (
            format!("host LTO hides the device code of {location}"),
            "with -Xcompiler -fno-lto, or add -ffat-lto-objects",
        ),
        (GpuCode::WholeProgram(own), wanted) if own == wanted && found.source.role.is_linked() => {
            return only_in_shared_library(context, location, undefs);
        }
        (GpuCode::WholeProgram(own), wanted) if own == wanted => (
            format!("{location} was compiled without -fgpu-rdc{BECAUSE}a device link cannot use non-RDC code"),
            "with -fgpu-rdc",
        ),
        _ if found.is_in_empty_module => return emptied(context, found, undefs),
        (GpuCode::CudaModules(_), Platform::Cuda) if found.is_device_shadow => (
            format!("{location} registers the symbol for the device, but none of its images defines it"),
            "with the definition outside any #if on __CUDA_ARCH__",
        ),
        _ => (format!("{location} defines the symbol for the host only"), &marking[..]),
    };
    let linking = if found.source.is_part_of(context.outcome) { "" } else { ", and add it to the device link" };
    let mut finding = finding(context, cause, undefs).fix_by_building(
        [&location.file],
        format!("compile {} {how}{linking}", sources_of(location)),
        WITH_RDC,
    );
    if found.gpu_code == GpuCode::WholeProgram(Platform::Cuda) {
        finding = finding.changing(FixAction::CompileRelocatable(location.clone()));
    }
    finding
}

/// Explains the symbols of an object whose device code was removed. Its host code cannot show which were for the device.
fn emptied(context: &Context, found: &HostDefinition, undefs: &[&UndefinedDeviceSymbol]) -> Finding {
    let location = &found.source.location;
    let targets = Vec::from_iter(BTreeSet::from_iter(undefs.iter().flat_map(|undef| &undef.targets).copied()));
    let cause =
        format!("{location} has no device code left{BECAUSE}it defines the symbol, but its module has no image");
    finding(context, cause, undefs)
        .note("nvprune empties a module that has no image for exactly the named target, even if an older one would run")
        .fix(format!(
            "link the original of {}, or prune that with nvar prune, which keeps such images",
            file_name(&location.file)
        ))
        .fix_by_adding_targets(location, &targets)
}

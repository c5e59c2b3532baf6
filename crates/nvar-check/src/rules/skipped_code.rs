//! Device code that a link leaves out without failing.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;

use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::GpuTarget;
use nvar_input::Location;
use nvar_link::{DeviceLink, DeviceLinkError, SkippedInput, Toolchain, Warning};

use super::hip_link;
use crate::wording::{SEE_THROUGH_HOST_LTO, device_linker, shell_arg};
use crate::{Code, Facts, Finding, list, target_flags};

pub(super) const LINK_ORIGINALS: &str = "give the device link the original objects, or an archive of them";

/// The cause and the fix. These words also serve where the loss leaves a symbol undefined.
pub(super) fn offloaded(location: &Location) -> (String, String) {
    let fix = "link with clang++ --offload-new-driver -fgpu-rdc, or compile it with --no-offload-new-driver";
    (format!("nvlink passes over {location}, which comes from clang's new offload driver"), fix.to_owned())
}

pub(super) fn without_wrapper(location: &Location) -> (String, String) {
    let fix = "extract it again from the original object, with nvar extract";
    (format!("nvlink passes over {location}, which has lost its .nvFatBinSegment section"), fix.to_owned())
}

pub(super) fn already_linked(location: &Location, by: impl Display) -> String {
    format!("nvlink leaves out {location}, since {by} is already a device link of it")
}

pub(super) fn take_out(archive: &Path, member: impl Display) -> String {
    format!("take it out: nvar ar d {} {}", shell_arg(archive.display()), shell_arg(member))
}

/// A loss that is the cause of one of the `errors` has been told there.
pub(super) fn explain(link: &DeviceLink, errors: &[Finding]) -> Vec<Finding> {
    let subjects =
        errors.iter().filter(|error| error.code == Code::UndefinedDeviceSymbol).flat_map(|error| &error.subjects);
    let mut told: HashSet<&Location> = subjects.filter_map(|subject| subject.defined_in.first()).collect();
    told.extend(link.errors.keys().filter_map(|error| {
        if let DeviceLinkError::Warning(Warning::NoImage(location)) = error { Some(location) } else { None }
    }));
    let told_files: HashSet<&Path> = told.iter().map(|location| location.file.as_path()).collect();

    let mut findings = Vec::new();
    let mut without_image: IndexMap<&[GpuTarget], (Vec<&Location>, BTreeSet<GpuTarget>)> = IndexMap::new();
    for (lost, targets) in &link.lost {
        match lost {
            SkippedInput::NoImage { location, .. }
            | SkippedInput::LaterModules(location, _)
            | SkippedInput::NoWrapper(location)
            | SkippedInput::Offloaded(location)
            | SkippedInput::HiddenByHostLto(location)
            | SkippedInput::AlreadyLinked { location, .. }
                if told.contains(location) => {}
            SkippedInput::HiddenArchive { archive: file, .. }
            | SkippedInput::AfterForeignMember(Location { file, .. }, _)
                if told_files.contains(file.as_path()) => {}
            SkippedInput::Misnamed(error) if errors.iter().any(|error| error.code == Code::UndefinedDeviceSymbol) => {
                findings.push(loss(format!("nvlink passes over {error}")).fix("build it again").about(lost));
            }
            SkippedInput::NoImage { location, own_targets, may_have_kernels: true } => {
                let (locations, own) = without_image.entry(targets).or_default();
                locations.push(location);
                own.extend(own_targets);
            }
            _ => findings.extend(describe(lost, link).map(|finding| finding.about(lost))),
        }
    }
    let mut skipped_by_driver: IndexMap<_, Vec<&Location>> = IndexMap::new();
    for (location, &why) in
        link.skipped_by_driver.iter().filter(|(location, _)| !told_files.contains(location.file.as_path()))
    {
        skipped_by_driver.entry((&location.file, why)).or_default().push(location);
    }
    for ((_, why), locations) in skipped_by_driver {
        findings.push(
            with_fix(hip_link::skipped_by_driver(&locations, why, link))
                .about(Facts::new("unreached").locations(locations)),
        );
    }
    findings.extend(
        without_image.into_iter().map(|(targets, (locations, own))| missing_target(link, targets, &locations, &own)),
    );
    findings
}

/// `None` for what is missed only if other code needs it.
fn describe(lost: &SkippedInput, link: &DeviceLink) -> Option<Finding> {
    Some(match lost {
        SkippedInput::NoImage { .. } | SkippedInput::NotRelocatable(_) | SkippedInput::Misnamed(_) => return None,
        SkippedInput::Offloaded(location) => with_fix(offloaded(location)),
        SkippedInput::NoWrapper(location) => with_fix(without_wrapper(location)),
        SkippedInput::HiddenArchive { archive, shared, name } => {
            let linker = device_linker(link.toolchain.platform());
            let cause = format!("-l{name} gives {linker} nothing: {} hides {}", shared.display(), archive.display());
            Finding::for_targets(Code::HiddenArchive, cause, &[])
                .fix(format!("give the archive by its path: {}", shell_arg(archive.display())))
        }
        SkippedInput::AfterForeignMember(Location { file, member }, count) => {
            let (archive, member) = (file.display(), list(member));
            let cause = format!("nvlink stops reading {archive} at {member}, which is not ELF");
            loss(format!("{cause}, and loses {count} of its members with device code")).fix(take_out(file, member))
        }
        SkippedInput::Truncated(error) => {
            loss(format!("nvlink passes over the damaged part of {error}")).fix("build it again")
        }
        SkippedInput::LaterModules(location, count) => {
            loss(format!("nvlink takes only the first of the {count} modules of {location}, which `ld -r` made"))
                .fix(LINK_ORIGINALS)
        }
        SkippedInput::HiddenByHostLto(location) => {
            loss(format!("host LTO (-flto) hides the device code of {location} from nvlink"))
                .note("the host link will then lack its __cudaRegisterLinkedBinary")
                .fix(SEE_THROUGH_HOST_LTO)
        }
        SkippedInput::BareImage(location) => {
            loss(format!("nvlink passes over {location}, which is device code without a host object"))
                .fix("give it to nvcc as a file of its own")
        }
        SkippedInput::AlreadyLinked { location, by } => {
            loss(already_linked(location, by)).note("that is sound if no device code in this link calls into it")
        }
    })
}

fn loss(cause: String) -> Finding {
    Finding::for_targets(Code::LostDeviceCode, cause, &[])
}

fn with_fix((cause, fix): (String, String)) -> Finding {
    loss(cause).fix(fix)
}

fn missing_target(
    link: &DeviceLink,
    targets: &[GpuTarget],
    locations: &[&Location],
    own: &BTreeSet<GpuTarget>,
) -> Finding {
    let cause = format!(
        "the link has no code for {} from {}, and no kernel of such a module can run there",
        list(targets),
        list(locations)
    );
    let finding = Finding::for_targets(Code::MissingTarget, cause, targets)
        .about(Facts::new("no-image").locations(locations.iter().copied()))
        .notes((!own.is_empty()).then(|| format!("there is code for {}", list(own))));
    let driver = match link.toolchain {
        Toolchain::Cuda(_) => Some("nvcc"),
        Toolchain::Hip(clang) => (!clang.has_new_driver).then_some("the driver"),
    };
    if let Some(driver) = driver.filter(|_| link.targets.iter().all(|(_, argument)| argument.is_none())) {
        return finding
            .note(format!("the command names no target, so {driver} takes its default"))
            .fix(format!("link with {}", target_flags(own)));
    }
    finding.fix(format!("compile with {} too", target_flags(targets)))
}

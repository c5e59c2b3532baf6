//! Device code that a link leaves out without failing.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;

use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::GpuTarget;
use nvar_link::{DeviceLink, Fault, Lost, Place, Toolchain, Warning};

use super::hip_link;
use crate::Facts;
use crate::wording::{SEE_THROUGH_HOST_LTO, device_linker, shell_word};
use crate::{Code, Finding, list, target_flags};

pub(super) const LINK_ORIGINALS: &str = "give the device link the original objects, or an archive of them";

/// The cause and the fix. These words also serve where the loss leaves a symbol undefined.
pub(super) fn offloaded(place: &Place) -> (String, String) {
    let fix = "link with clang++ --offload-new-driver -fgpu-rdc, or compile it with --no-offload-new-driver";
    (format!("nvlink passes over {place}, which comes from clang's new offload driver"), fix.to_owned())
}

pub(super) fn without_wrapper(place: &Place) -> (String, String) {
    let fix = "extract it again from the original object, with nvar extract";
    (format!("nvlink passes over {place}, which has lost its .nvFatBinSegment section"), fix.to_owned())
}

pub(super) fn already_linked(place: &Place, by: impl Display) -> String {
    format!("nvlink leaves out {place}, since {by} is already a device link of it")
}

pub(super) fn take_out(archive: &Path, member: impl Display) -> String {
    format!("take it out: nvar ar d {} {}", shell_word(archive.display()), shell_word(member))
}

/// A loss that is the cause of one of the `errors` has been told there.
pub(super) fn explain(link: &DeviceLink, errors: &[Finding]) -> Vec<Finding> {
    let subjects =
        errors.iter().filter(|error| error.code == Code::UndefinedDeviceSymbol).flat_map(|error| &error.subjects);
    let mut told: HashSet<&Place> = subjects.filter_map(|subject| subject.defined_in.first()).collect();
    told.extend(
        link.faults
            .keys()
            .filter_map(|fault| if let Fault::Warning(Warning::NoImage(place)) = fault { Some(place) } else { None }),
    );
    let told_files: HashSet<&Path> = told.iter().map(|place| place.file.as_path()).collect();

    let mut findings = Vec::new();
    let mut without_image: IndexMap<&[GpuTarget], (Vec<&Place>, BTreeSet<GpuTarget>)> = IndexMap::new();
    for (lost, targets) in &link.lost {
        match lost {
            Lost::NoImage { place, .. }
            | Lost::LaterModules(place, _)
            | Lost::NoWrapper(place)
            | Lost::Offloaded(place)
            | Lost::HiddenByHostLto(place)
            | Lost::AlreadyLinked { place, .. }
                if told.contains(place) => {}
            Lost::HiddenArchive { archive: file, .. } | Lost::AfterForeignMember(Place { file, .. }, _)
                if told_files.contains(file.as_path()) => {}
            Lost::Misnamed(error) if errors.iter().any(|error| error.code == Code::UndefinedDeviceSymbol) => {
                findings.push(loss(format!("nvlink passes over {error}")).fix("build it again").about(lost));
            }
            Lost::NoImage { place, own_targets, may_have_kernels: true } => {
                let (places, own) = without_image.entry(targets).or_default();
                places.push(place);
                own.extend(own_targets);
            }
            _ => findings.extend(describe(lost, link).map(|finding| finding.about(lost))),
        }
    }
    let mut unreached: IndexMap<_, Vec<&Place>> = IndexMap::new();
    for (place, &why) in link.unreached.iter().filter(|(place, _)| !told_files.contains(place.file.as_path())) {
        unreached.entry((&place.file, why)).or_default().push(place);
    }
    for ((_, why), places) in unreached {
        findings.push(with_fix(hip_link::unreached(&places, why, link)).about(Facts::new("unreached").places(places)));
    }
    findings
        .extend(without_image.into_iter().map(|(targets, (places, own))| missing_target(link, targets, &places, &own)));
    findings
}

/// `None` for what is missed only if other code needs it.
fn describe(lost: &Lost, link: &DeviceLink) -> Option<Finding> {
    Some(match lost {
        Lost::NoImage { .. } | Lost::NotRelocatable(_) | Lost::Misnamed(_) => return None,
        Lost::Offloaded(place) => with_fix(offloaded(place)),
        Lost::NoWrapper(place) => with_fix(without_wrapper(place)),
        Lost::HiddenArchive { archive, shared, name } => {
            let linker = device_linker(link.toolchain.platform());
            let cause = format!("-l{name} gives {linker} nothing: {} hides {}", shared.display(), archive.display());
            Finding::for_targets(Code::HiddenArchive, cause, &[])
                .fix(format!("give the archive by its path: {}", shell_word(archive.display())))
        }
        Lost::AfterForeignMember(Place { file, member }, count) => {
            let (archive, member) = (file.display(), list(member));
            let cause = format!("nvlink stops reading {archive} at {member}, which is not ELF");
            loss(format!("{cause}, and loses {count} of its members with device code")).fix(take_out(file, member))
        }
        Lost::Truncated(error) => loss(format!("nvlink passes over the damaged part of {error}")).fix("build it again"),
        Lost::LaterModules(place, count) => {
            loss(format!("nvlink takes only the first of the {count} modules of {place}, which `ld -r` made"))
                .fix(LINK_ORIGINALS)
        }
        Lost::HiddenByHostLto(place) => loss(format!("host LTO (-flto) hides the device code of {place} from nvlink"))
            .note("the host link will then lack its __cudaRegisterLinkedBinary")
            .fix(SEE_THROUGH_HOST_LTO),
        Lost::BareImage(place) => {
            loss(format!("nvlink passes over {place}, which is device code without a host object"))
                .fix("give it to nvcc as a file of its own")
        }
        Lost::AlreadyLinked { place, by } => {
            loss(already_linked(place, by)).note("that is sound if no device code in this link calls into it")
        }
    })
}

fn loss(cause: String) -> Finding {
    Finding::for_targets(Code::LostDeviceCode, cause, &[])
}

fn with_fix((cause, fix): (String, String)) -> Finding {
    loss(cause).fix(fix)
}

fn missing_target(link: &DeviceLink, targets: &[GpuTarget], places: &[&Place], own: &BTreeSet<GpuTarget>) -> Finding {
    let cause = format!(
        "the link has no code for {} from {}, and no kernel of such a module can run there",
        list(targets),
        list(places)
    );
    let finding = Finding::for_targets(Code::MissingTarget, cause, targets)
        .about(Facts::new("no-image").places(places.iter().copied()))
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

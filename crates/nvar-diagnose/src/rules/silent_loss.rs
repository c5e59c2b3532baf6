//! Device code that a link leaves out without failing.

use std::collections::BTreeSet;
use std::path::Path;

use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::GpuTarget;
use nvar_link::{DeviceLink, Fault, Lost, Place, Toolchain, Warning};

use super::hip_link;
use crate::wording::{SEE_THROUGH_HOST_LTO, device_linker, list, shell_word, target_flags};
use crate::{Code, Finding};

pub(super) const LINK_OFFLOADED: &str =
    "link with clang++ --offload-new-driver -fgpu-rdc, or compile it with --no-offload-new-driver";

pub(super) fn offloaded(place: &Place) -> String {
    format!("nvlink passes over {place}, which comes from clang's new offload driver")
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
    let loss = |cause| Finding::for_targets(Code::LostDeviceCode, cause, &[]);
    for (lost, targets) in &link.lost {
        let finding = match lost {
            Lost::NoImage { place, .. }
            | Lost::LaterModules(place, _)
            | Lost::NoWrapper(place)
            | Lost::Offloaded(place)
            | Lost::HiddenByHostLto(place)
            | Lost::AlreadyLinked { place, .. }
                if told.contains(place) =>
            {
                continue;
            }
            Lost::HiddenArchive { archive: file, .. } | Lost::AfterForeignMember(Place { file, .. }, _)
                if told_files.contains(file.as_path()) =>
            {
                continue;
            }
            Lost::NoImage { may_have_kernels: false, .. } | Lost::NotRelocatable(_) => continue,
            Lost::Offloaded(place) => loss(offloaded(place)).fix(LINK_OFFLOADED),
            Lost::NoImage { place, own_targets, .. } => {
                let (places, own) = without_image.entry(targets).or_default();
                places.push(place);
                own.extend(own_targets);
                continue;
            }
            Lost::HiddenArchive { archive, shared, name } => {
                let linker = device_linker(link.toolchain.platform());
                let cause =
                    format!("-l{name} gives {linker} nothing: {} hides {}", shared.display(), archive.display());
                Finding::for_targets(Code::HiddenArchive, cause, &[])
                    .fix(format!("give the archive by its path: {}", shell_word(archive.display())))
            }
            Lost::AfterForeignMember(Place { file, member }, count) => {
                let member = list(member);
                loss(format!("nvlink stops reading {} at {member}, which is not ELF, and loses {count} of its members with device code", file.display()))
                    .fix(format!("take it out: nvar ar d {} {}", shell_word(file.display()), shell_word(member)))
            }
            Lost::Truncated(error) => {
                loss(format!("nvlink passes over the damaged part of {error}")).fix("build it again")
            }
            Lost::LaterModules(place, count) => {
                loss(format!("nvlink takes only the first of the {count} modules of {place}, which `ld -r` made"))
                    .fix("give the device link the original objects, or an archive of them")
            }
            Lost::NoWrapper(place) => {
                loss(format!("nvlink passes over {place}, which has lost its .nvFatBinSegment section"))
                    .fix("extract it again from the original object, with nvar extract")
            }
            Lost::HiddenByHostLto(place) => {
                loss(format!("host LTO (-flto) hides the device code of {place} from nvlink"))
                    .note("the host link will then lack its __cudaRegisterLinkedBinary")
                    .fix(SEE_THROUGH_HOST_LTO)
            }
            Lost::BareImage(place) => {
                loss(format!("nvlink passes over {place}, which is device code without a host object"))
                    .fix("give it to nvcc as a file of its own")
            }
            Lost::AlreadyLinked { place, by } => {
                loss(format!("nvlink leaves out {place}, since {by} is already a device link of it"))
                    .note("that is sound if no device code in this link calls into it")
            }
        };
        findings.push(finding);
    }
    let mut unreached: IndexMap<_, Vec<&Place>> = IndexMap::new();
    for (place, &why) in link.unreached.iter().filter(|(place, _)| !told_files.contains(place.file.as_path())) {
        unreached.entry((&place.file, why)).or_default().push(place);
    }
    for ((_, why), places) in unreached {
        let (cause, fix) = hip_link::unreached(&places, why, link);
        findings.push(loss(cause).fix(fix));
    }
    findings
        .extend(without_image.into_iter().map(|(targets, (places, own))| missing_target(link, targets, &places, &own)));
    findings
}

fn missing_target(link: &DeviceLink, targets: &[GpuTarget], places: &[&Place], own: &BTreeSet<GpuTarget>) -> Finding {
    let cause = format!(
        "the link has no code for {} from {}, and no kernel of such a module can run there",
        list(targets),
        list(places)
    );
    let finding = Finding::for_targets(Code::MissingTarget, cause, targets)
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

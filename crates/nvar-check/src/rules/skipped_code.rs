//! Warns about device code that a link leaves out without failing. The rules for undefined device symbols reuse these
//! messages, since skipped code often leaves a symbol undefined.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;

use hashbrown::HashSet;
use nvar_formats::{GpuTarget, IndexMap};
use nvar_input::Location;
use nvar_link::{DeviceLink, DeviceLinkError, NoOffloading, SkippedByDriver, SkippedInput, Toolchain, Warning};

use crate::markup::{BECAUSE, file_and_reason, list};
use crate::wording::{
    Compiler, DISABLE_HOST_LTO, device_linker, library_name, link_flags, replace, shell_arg, target_flags_for,
    with_code_for,
};
use crate::{Code, Facts, Finding, FixAction, target_flags};

const KEEP_SECTIONS: &str = "-Wl,--no-gc-sections";
pub(super) const UNMAPPED_REGIONS: &str =
    "on a machine with a GPU, libgomp will stop with \"Cannot map target functions or variables\"";
pub(super) const LINK_ORIGINALS: &str = "pass the original objects, or an archive of them, to the device link";

/// Returns the cause and the fix for an object of clang's new offload driver.
pub(super) fn offloaded(location: &Location) -> (String, String) {
    let fix = "compile it with --no-offload-new-driver; or compile all CUDA code with the new driver, and link with clang++ --offload-link";
    (format!("nvlink skips {location}{BECAUSE}it comes from clang's new offload driver"), fix.to_owned())
}

pub(super) fn without_wrapper(location: &Location) -> (String, String) {
    let fix = "extract it again from the original object, with nvar extract";
    (format!("nvlink skips {location}{BECAUSE}it has no .nvFatBinSegment section"), fix.to_owned())
}

pub(super) fn already_linked(location: &Location, by: impl Display) -> String {
    format!("nvlink skips {location}{BECAUSE}it is already device-linked in {by}")
}

pub(super) fn remove_member(archive: &Path, member: impl Display) -> String {
    format!("remove that member: nvar ar d {} {}", shell_arg(archive.display()), shell_arg(member))
}

/// Leaves out the skipped inputs that one of the `errors` already reports as its cause.
pub(super) fn explain(link: &DeviceLink, errors: &[Finding]) -> Vec<Finding> {
    let subjects =
        errors.iter().filter(|error| error.code == Code::UndefinedDeviceSymbol).flat_map(|error| &error.subjects);
    let mut reported: HashSet<&Location> = subjects.filter_map(|subject| subject.defined_in.first()).collect();
    reported.extend(link.errors.keys().filter_map(|error| {
        if let DeviceLinkError::Warning(Warning::NoImage(location)) = error { Some(location) } else { None }
    }));
    let reported_files: HashSet<&Path> = reported.iter().map(|location| location.file.as_path()).collect();

    let mut findings = Vec::new();
    let mut without_image: IndexMap<&[GpuTarget], (Vec<&Location>, BTreeSet<GpuTarget>)> = IndexMap::default();
    for (skipped, targets) in &link.skipped {
        match skipped {
            SkippedInput::NoImage { location, .. }
            | SkippedInput::LaterModules(location, _)
            | SkippedInput::NoWrapper(location)
            | SkippedInput::Offloaded(location)
            | SkippedInput::HiddenByHostLto(location)
            | SkippedInput::AlreadyLinked { location, .. }
                if reported.contains(location) => {}
            SkippedInput::HiddenArchive { archive: file, .. }
            | SkippedInput::AfterForeignMember(Location { file, .. }, _)
                if reported_files.contains(file.as_path()) => {}
            SkippedInput::Misnamed(error) if errors.iter().any(|error| error.code == Code::UndefinedDeviceSymbol) => {
                findings.push(
                    skipped_code(format!("nvlink skips {}", file_and_reason(error)))
                        .fix(replace(&error.location.file))
                        .about(skipped),
                );
            }
            SkippedInput::NoImage { location, own_targets, may_have_kernels: true } => {
                let (locations, own) = without_image.entry(targets).or_default();
                locations.push(location);
                own.extend(own_targets);
            }
            _ => findings.extend(describe(skipped, link).map(|finding| finding.about(skipped))),
        }
    }
    let mut by_file: IndexMap<_, Vec<&Location>> = IndexMap::default();
    for (location, &why) in
        link.skipped_by_driver.iter().filter(|(location, _)| !reported_files.contains(location.file.as_path()))
    {
        by_file.entry((&location.file, why)).or_default().push(location);
    }
    for ((_, why), locations) in by_file {
        findings.push(
            with_fix(skipped_by_driver(&locations, why, link)).about(Facts::new("unreached").locations(locations)),
        );
    }
    findings.extend(
        without_image.into_iter().map(|(targets, (locations, own))| missing_target(link, targets, &locations, &own)),
    );
    findings
}

/// Returns `None` for an input that only matters if other code needs it. The match has no catch-all, so that a new
/// reason cannot go without a finding.
fn describe(skipped: &SkippedInput, link: &DeviceLink) -> Option<Finding> {
    Some(match skipped {
        SkippedInput::NoImage { .. } | SkippedInput::NotRelocatable(_) | SkippedInput::Misnamed(_) => return None,
        SkippedInput::Offloaded(location) => with_fix(offloaded(location)),
        SkippedInput::NoWrapper(location) => with_fix(without_wrapper(location)),
        SkippedInput::HiddenArchive { archive, shared, name } => {
            let linker = device_linker(Some(link));
            let cause =
                format!("{linker} takes nothing for -l{name}{BECAUSE}{} hides {}", shared.display(), archive.display());
            Finding::for_targets(Code::HiddenArchive, cause, &[])
                .fix(format!("pass the archive by its path: {}", shell_arg(archive.display())))
        }
        SkippedInput::AfterForeignMember(Location { file, member }, count) => {
            let (archive, member) = (file.display(), list(member));
            let cause = format!("nvlink stops reading {archive} at {member}, which is not ELF");
            skipped_code(cause)
                .note(format!("it skips {count} of the members with device code"))
                .fix(remove_member(file, member))
        }
        SkippedInput::Truncated(error) => {
            skipped_code(format!("nvlink skips the damaged part of {}", file_and_reason(error)))
                .fix(replace(&error.location.file))
        }
        SkippedInput::LaterModules(location, count) => skipped_code(format!(
            "nvlink links only the first of the {count} modules of {location}{BECAUSE}`ld -r` merged them"
        ))
        .fix(LINK_ORIGINALS),
        SkippedInput::HiddenByHostLto(location) => {
            skipped_code(format!("host LTO (-flto) hides the device code of {location}"))
                .note("nvlink skips it, so its __cudaRegisterLinkedBinary symbol will be undefined in the host link")
                .fix(DISABLE_HOST_LTO)
        }
        SkippedInput::BareImage(location) => {
            skipped_code(format!("nvlink skips {location}{BECAUSE}it is device code without a host object"))
                .fix("pass it to nvcc as a separate file")
        }
        SkippedInput::NotOffloaded(locations, reason) => {
            let lacks_plugin = matches!(reason, NoOffloading::NoPlugin | NoOffloading::Linker(_));
            let (reason, fix) = match reason {
                NoOffloading::Disabled => {
                    ("the link has -foffload=disable".to_owned(), "remove -foffload=disable, unless that is meant")
                }
                NoOffloading::NoCompiler => (
                    format!("{} has no offload compiler", link.toolchain),
                    "install one, as with Debian's gcc-offload-nvptx or gcc-offload-amdgcn",
                ),
                NoOffloading::NoPlugin => (
                    "GCC's device link runs in its LTO plugin, which this link does not load".to_owned(),
                    "link with GCC, and without -fno-lto and -fno-use-linker-plugin",
                ),
                NoOffloading::Linker(flavour) => (
                    format!("{} does not run GCC's device link", flavour.name()),
                    "link with -fuse-ld=bfd or -fuse-ld=gold",
                ),
            };
            let cause = format!("the regions of {} will run on the host{BECAUSE}{reason}", list(locations));
            let finding = skipped_code(cause).fix(fix);
            if lacks_plugin { finding.changing(FixAction::UseGccPlugin) } else { finding }
        }
        SkippedInput::DiscardedRegions(locations) => {
            skipped_code(format!("--gc-sections discards the table of the regions of {}", list(locations)))
                .note(UNMAPPED_REGIONS)
                .fix(format!("add {KEEP_SECTIONS}"))
                .changing(FixAction::AddOption(KEEP_SECTIONS))
        }
        SkippedInput::UnboundedRegions(kind) => {
            let Compiler { language, link: option, .. } = Compiler::of(Some(*kind));
            skipped_code(format!("the link has {language} offload code, but lacks {option}"))
                .note("the library will not load, since __offload_func_table stays undefined")
                .fix(format!("add {option}"))
                .changing(FixAction::AddOption(option))
        }
        SkippedInput::OtherEntries(location) => {
            let (clang, why) = (link.toolchain, "another release of clang compiled it");
            skipped_code(format!("{clang} registers none of the kernels of {location}{BECAUSE}{why}"))
                .fix("compile and link with one release of clang")
        }
        SkippedInput::AlreadyLinked { location, by } => skipped_code(already_linked(location, by))
            .note("this is harmless if no device code in this link calls into it"),
    })
}

fn skipped_code(cause: String) -> Finding {
    Finding::for_targets(Code::LostDeviceCode, cause, &[])
}

fn with_fix((cause, fix): (String, String)) -> Finding {
    skipped_code(cause).fix(fix)
}

fn missing_target(
    link: &DeviceLink,
    targets: &[GpuTarget],
    locations: &[&Location],
    own: &BTreeSet<GpuTarget>,
) -> Finding {
    let cause = format!(
        "no code for {} in {}{BECAUSE}kernels from there will not launch on that GPU",
        list(targets),
        list(locations)
    );
    let finding = Finding::for_targets(Code::MissingTarget, cause, targets)
        .about(Facts::new("no-image").locations(locations.iter().copied()))
        .note_if(!own.is_empty(), format!("there is code for {}", list(own)));
    let driver = match link.toolchain {
        Toolchain::Cuda(_) => Some("nvcc"),
        Toolchain::Clang(clang) => (!clang.has_new_driver).then_some("the driver"),
        Toolchain::Gcc(_) => None,
    };
    if let Some(driver) = driver
        && !own.is_empty()
        && link.targets.iter().all(|(_, argument)| argument.is_none())
    {
        return finding
            .note(format!("the command names no target, so {driver} uses its default"))
            .fix(format!("link with {}", target_flags(own)));
    }
    let kind = locations.first().and_then(|&location| link.offload_kinds.get(location).copied());
    let fix = format!("compile with {} too", target_flags_for(kind, targets));
    finding.fix_by_building(locations.iter().map(|location| &location.file), fix, &with_code_for(targets))
}

/// Returns the cause and the fix for inputs of one file that clang's driver does not pass to the device link.
pub(super) fn skipped_by_driver(locations: &[&Location], why: SkippedByDriver, link: &DeviceLink) -> (String, String) {
    let (subject, file) = (list(locations), &locations[0].file);
    let by_flag = match library_name(file) {
        Some(_) => format!("link it as {}", link_flags(file)),
        None => "rename it to lib*.a, and link it with -l".to_owned(),
    };
    let (reason, fix) = match why {
        SkippedByDriver::Suffix => (
            "the driver only reads objects that are named *.o".to_owned(),
            "rename it to *.o, or put it in an archive".to_owned(),
        ),
        SkippedByDriver::MemberSuffix => (
            "this hipcc unpacks the archive, and the driver only reads objects that are named *.o".to_owned(),
            format!("{by_flag}, or make it with nvar extract --archive, which names its members *.o"),
        ),
        SkippedByDriver::MemberTwice => {
            ("this hipcc unpacks the archive, and a later member has the same name".to_owned(), by_flag)
        }
        SkippedByDriver::ArchiveSpelling => {
            (format!("{} only reads an archive that is linked with a plain -l", link.toolchain), by_flag)
        }
        SkippedByDriver::ForLinkerOnly => (
            "the driver does not see what follows -Wl, or -Xlinker".to_owned(),
            "pass it and its -L to the driver directly".to_owned(),
        ),
        SkippedByDriver::NoObject => (
            "the driver does a device link only if some input is named *.o".to_owned(),
            "put at least one object on the command line".to_owned(),
        ),
        SkippedByDriver::LongTargetId => (
            format!(
                "{} ignores an --offload-arch of more than 15 characters if only archives have code for it",
                link.toolchain
            ),
            "link an object that has that target, or leave out one of the target's features".to_owned(),
        ),
        SkippedByDriver::OtherDriver => (
            "it comes from a different offload driver or release than the one that links".to_owned(),
            format!("compile it with the same {}, with --offload-new-driver for both or for neither", link.toolchain),
        ),
    };
    (format!("the device link skips {subject}{BECAUSE}{reason}"), fix)
}

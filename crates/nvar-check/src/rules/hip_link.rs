//! The causes that only a HIP driver's link has.

use nvar_formats::GpuTarget;
use nvar_formats::hip::TargetId;
use nvar_input::Location;
use nvar_link::{DeviceLink, SkippedByDriver, SkippedInput};

use crate::wording::{library_name, link_flags};
use crate::{Code, Finding, list, target_flags};

pub(super) fn no_bitcode(targets: &[GpuTarget], link: &DeviceLink) -> Finding {
    let others = link
        .lost
        .keys()
        .flat_map(|lost| if let SkippedInput::NoImage { own_targets, .. } = lost { &own_targets[..] } else { &[] });
    let finding = Finding::for_targets(
        Code::TargetMismatch,
        format!("no object has relocatable code for {}", list(targets)),
        targets,
    )
    .note(format!("the lld of {} then says \"target emulation unknown\"", link.toolchain));
    match list(others) {
        others if others.is_empty() => finding.fix("compile with -fgpu-rdc, or link without it"),
        others => finding
            .note(format!("there is code for {others}"))
            .fix(format!("compile with {} too", target_flags(targets))),
    }
}

pub(super) fn conflicting_targets(
    [(one, first), (other, second)]: &[(TargetId, Location); 2],
    targets: &[GpuTarget],
) -> Finding {
    let cause = format!("{first} is for {one} and {second} for {other}, which one binary cannot both hold");
    Finding::for_targets(Code::TargetMismatch, cause, targets)
        .note("the new offload driver links every target that an object has, whatever the command names")
        .fix("compile both with the same --offload-arch, naming a setting for all or for none")
}

/// The cause and the fix, for inputs of one file.
pub(super) fn skipped_by_driver(locations: &[&Location], why: SkippedByDriver, link: &DeviceLink) -> (String, String) {
    let (subject, file) = (list(locations), &locations[0].file);
    let by_flag = match library_name(file) {
        Some(_) => format!("name it as {}", link_flags(file)),
        None => "name it lib*.a, and link it with -l".to_owned(),
    };
    let (reason, fix) = match why {
        SkippedByDriver::Suffix => (
            "the driver looks only into objects that are named *.o".to_owned(),
            "name it *.o, or put it in an archive".to_owned(),
        ),
        SkippedByDriver::MemberSuffix => (
            "this hipcc takes the archive apart, and the driver looks only into objects that are named *.o".to_owned(),
            format!("{by_flag}, or make it with nvar extract --archive, which names members so"),
        ),
        SkippedByDriver::MemberTwice => {
            ("this hipcc takes the archive apart, and a later member has the same name".to_owned(), by_flag)
        }
        SkippedByDriver::ArchiveSpelling => {
            (format!("{} looks into an archive only for a plain -l", link.toolchain), by_flag)
        }
        SkippedByDriver::ForLinkerOnly => (
            "the driver does not see what follows -Wl, or -Xlinker".to_owned(),
            "give it, and its -L, to the driver itself".to_owned(),
        ),
        SkippedByDriver::NoObject => (
            "the driver does a device link only if some input is named *.o".to_owned(),
            "name at least one object on the command".to_owned(),
        ),
        SkippedByDriver::LongTargetId => (
            format!(
                "{} overlooks an --offload-arch of more than 15 characters that only archives serve",
                link.toolchain
            ),
            "name an object that has that target, or leave out one of its settings".to_owned(),
        ),
        SkippedByDriver::OtherDriver => (
            "it comes from another offload driver or release than the one that links".to_owned(),
            format!("compile it with the same {}, with --offload-new-driver for both or for neither", link.toolchain),
        ),
    };
    (format!("the device link does not get the code of {subject}: {reason}"), fix)
}

//! Warnings about what nvar could not see.

use bstr::BString;
use nvar_link::{BlindSpot, InputError, Place, Stage};

use super::context::Context;
use crate::Facts;
use crate::wording::kind_of_code;
use crate::{Code, Finding, demangle, list};

pub(super) fn explain(context: &Context) -> Vec<Finding> {
    let mut findings = Vec::new();
    let (mut opaque, mut undecided) = (Vec::new(), Vec::new());
    for blind_spot in &context.outcome.blind_spots {
        match blind_spot {
            BlindSpot::OpaqueImage { place, might_define } => {
                opaque.push(place);
                undecided.extend(might_define.iter().map(demangle));
            }
            BlindSpot::PassedThrough { place, label } => findings.push(passed_through(place, label)),
            BlindSpot::ForeignBinary(place) => {
                let cause =
                    format!("{place} is not for x86-64, aarch64 or ppc64le, whose loaders are those that nvar knows");
                findings.push(
                    Finding::new(Code::UndecidedLink, Stage::Load, cause, Vec::new())
                        .about(Facts::new("other-processor").place(place)),
                );
            }
            BlindSpot::OtherLoader(place) => {
                let cause = format!(
                    "the load of {place} was not checked: it is for another C library than glibc, such as musl"
                );
                findings.push(
                    Finding::new(Code::UndecidedLink, Stage::Load, cause, Vec::new())
                        .about(Facts::new("other-loader").place(place)),
                );
            }
            BlindSpot::LaunchAfterFailedLoad => {
                let cause =
                    "the device links were not matched with the GPUs, since the load lacks a library".to_owned();
                findings.push(Finding::of_launch(Code::UndecidedLaunch, cause).about(Facts::new("failed-load")));
            }
            BlindSpot::SystemLibraries(machine) => {
                let cause =
                    format!("host symbols were not all checked: this machine lacks the system libraries for {machine}");
                findings.push(
                    Finding::new(Code::MissingSystemLibraries, context.outcome.stage, cause, Vec::new())
                        .about(Facts::new("system-libraries").name(machine))
                        .fix("add a directory that has them to LD_LIBRARY_PATH, or name their root with --sysroot"),
                );
            }
        }
    }
    if !opaque.is_empty() {
        let note =
            (!undecided.is_empty()).then(|| format!("it may define {}, which no other input does", list(undecided)));
        findings.push(self::opaque(&opaque).notes(note));
    }
    findings
}

pub(super) fn passed_through(place: &Place, label: &BString) -> Finding {
    let cause = format!("{place} has {}, which nvar does not read", kind_of_code(label));
    Finding::new(Code::OpaqueDeviceCode, Stage::DeviceLink, cause, Vec::new())
        .about(Facts::new("passed-through").place(place).name(label))
}

pub(super) fn opaque(places: &[&Place]) -> Finding {
    let cause = format!("the device code of {} is in a form that only NVIDIA's tools read, such as LTO", list(places));
    Finding::new(Code::OpaqueDeviceCode, Stage::DeviceLink, cause, Vec::new())
        .about(Facts::new("opaque").places(places.iter().copied()))
        .fix("compile with PTX or a cubin beside the LTO code, as -dlto -arch=sm_80 does")
}

pub fn unreadable(error: &InputError, stage: Stage) -> Finding {
    Finding::new(Code::UnreadableFile, stage, format!("nvar passed over {error}"), Vec::new())
        .about(Facts::new("unreadable").place(&error.place))
}

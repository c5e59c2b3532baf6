//! Warnings about what nvar could not see.

use bstr::BString;
use nvar_link::{BlindSpot, InputError, Place, Stage};

use super::context::Context;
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
                findings.push(Finding::new(Code::UndecidedLink, Stage::Load, cause, Vec::new()));
            }
            BlindSpot::SystemLibraries(machine) => {
                let cause =
                    format!("host symbols were not all checked: this machine lacks the system libraries for {machine}");
                findings.push(
                    Finding::new(Code::MissingSystemLibraries, context.outcome.stage, cause, Vec::new())
                        .fix("add a folder that has them to LD_LIBRARY_PATH, or name their root with --sysroot"),
                );
            }
        }
    }
    if !opaque.is_empty() {
        let note =
            (!undecided.is_empty()).then(|| format!("it may define {}, which no other input does", list(undecided)));
        findings.push(self::opaque(list(opaque)).notes(note));
    }
    findings
}

pub(super) fn passed_through(place: &Place, label: &BString) -> Finding {
    let cause = format!("{place} has {}, which nvar does not read", kind_of_code(label));
    Finding::new(Code::OpaqueDeviceCode, Stage::DeviceLink, cause, Vec::new())
}

pub(super) fn opaque(places: String) -> Finding {
    let cause = format!("the device code of {places} is in a form that only NVIDIA's tools read, such as LTO");
    Finding::new(Code::OpaqueDeviceCode, Stage::DeviceLink, cause, Vec::new())
        .fix("compile with PTX or a cubin beside the LTO code, as -dlto -arch=sm_80 does")
}

pub fn unreadable(error: &InputError, stage: Stage) -> Finding {
    Finding::new(Code::UnreadableFile, stage, format!("the search passed over {error}"), Vec::new())
}

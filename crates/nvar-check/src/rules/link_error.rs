//! The rule for each fault of a device link. Most faults are an input that nvlink cannot take where it stands.

use nvar_formats::GpuTarget;
use nvar_link::{DeviceLink, DeviceLinkError, Warning};

use super::{hip_link, limit, rejected_command};
use crate::outcome::Stage;
use crate::wording::{device_linker, directory, named};
use crate::{Code, Finding, Subject, list, target_flags};

const RUNTIME_LAST: &str = "put -lcudadevrt after all other inputs; nvcc does so itself";

/// Gives `None` for the faults that `clash` reports, several in one finding. The match has no catch-all, so that a new
/// fault cannot go without a finding.
pub(super) fn explain(error: &DeviceLinkError, targets: &[GpuTarget], link: &DeviceLink) -> Option<Finding> {
    let (toolchain, linker) = (link.toolchain, device_linker(link.toolchain.platform()));
    let finding = |code, cause| Finding::for_targets(code, cause, targets);
    let found = match error {
        DeviceLinkError::Clash(_) | DeviceLinkError::ModuleTwice { .. } => return None,
        DeviceLinkError::Rejected(rejection) => rejected_command::explain(rejection, link),
        DeviceLinkError::Registers { chain, limit, needed } => limit::registers(chain, *limit, *needed, targets),
        DeviceLinkError::SharedMemory { kernel, limit, shares } => {
            limit::shared_memory(kernel, *limit, shares, targets)
        }
        DeviceLinkError::ConstantMemory { limit, shares, crashes_on } => {
            limit::constant_memory(*limit, shares, crashes_on.as_ref(), targets)
        }
        DeviceLinkError::NoBitcode => hip_link::no_bitcode(targets, link),
        DeviceLinkError::JoinedBitcode(location) => finding(
            Code::UnusableInput,
            format!("`ld -r` has joined the bitcode of several objects in {location}, which lld cannot read"),
        )
        .fix("link the original objects, or an archive of them"),
        DeviceLinkError::ConflictingTargets(sides) => hip_link::conflicting_targets(sides, targets),
        DeviceLinkError::NoLibrary(name) => finding(Code::MissingLibrary, format!("the link cannot find -l{name}"))
            .fix("add its directory with -L; --search DIR looks for it"),
        DeviceLinkError::TooNew(location, Some(needed)) if location.file.ends_with("libcudadevrt.a") => {
            let directory = directory(&location.file);
            finding(Code::ToolkitTooOld, format!("{location} is of CUDA {needed}, and this link uses {toolchain}"))
                .note("nvcc adds -lcudadevrt to every device link, and searches the command's -L directories first")
                .fix(format!("take -L{directory} off the link"))
                .fix(format!("link with the nvcc of CUDA {needed}"))
        }
        DeviceLinkError::Unusable(error) => finding(Code::UnusableInput, format!("{linker} cannot read {error}"))
            .fix("build it again, or correct its path"),
        DeviceLinkError::ThinMember(location) => {
            finding(Code::UnusableInput, format!("nvlink cannot open {location}, a member of a thin archive"))
                .note("it opens members from the working directory, and cuts their names at the first /")
                .fix("make an ordinary archive, without ar's T")
        }
        DeviceLinkError::TooNew(location, needed) => {
            let needed = needed.map_or_else(|| "a later toolkit".to_owned(), |needed| format!("CUDA {needed}"));
            finding(Code::ToolkitTooOld, format!("{location} takes {needed}, and this link uses {toolchain}"))
                .notes(
                    location.member.iter().map(|_| "nvlink reads every member of an archive, needed or not".to_owned()),
                )
                .fix(format!("link with {needed} or newer"))
                .fix(format!("compile it again with {toolchain}"))
        }
        DeviceLinkError::WrongTarget(location, own) => {
            finding(Code::TargetMismatch, format!("the code that nvlink takes from {location} is for {own} alone"))
                .fix(format!("compile it with {} too", target_flags(targets)))
        }
        DeviceLinkError::NeedsLto(location) => finding(
            Code::LtoMismatch,
            format!("{location} has only LTO code for this target, and the link is without -dlto"),
        )
        .fix("add -dlto")
        .fix(format!("compile it with {} too", target_flags(targets))),
        DeviceLinkError::NoNvvm(directory) => finding(
            Code::LtoMismatch,
            format!("-dlto needs libnvvm.so, which this toolkit lacks in {}", directory.display()),
        )
        .fix("put the library there, or give -Xnvlink -nvvmpath=DIR, where DIR/lib64 has it"),
        DeviceLinkError::AfterRuntime { runtime, module } => finding(
            Code::DeviceRuntimeOrder,
            format!("{module} comes after {}, where nvlink takes no more device code", runtime.file.display()),
        )
        .note("nvlink reads all files first, and then the -l libraries in their order")
        .fix(RUNTIME_LAST),
        DeviceLinkError::LtoWithoutRuntime => {
            finding(Code::DeviceRuntimeOrder, "a link of LTO code alone must end in libcudadevrt.a".to_owned())
                .fix(RUNTIME_LAST)
        }
        DeviceLinkError::Warning(warning) => {
            as_error(warning, targets).note("this is one of nvlink's warnings, which the command makes errors")
        }
    };
    Some(found.about(error))
}

fn as_error(warning: &Warning, targets: &[GpuTarget]) -> Finding {
    let finding = |cause| Finding::for_targets(Code::WarningAsError, cause, targets);
    match warning {
        Warning::NoImage(location) => finding(format!("{location} has no code for {}", list(targets)))
            .fix(format!("compile it with {} too", target_flags(targets))),
        Warning::SkippedLibrary { path, name } => {
            finding(format!("-l{name} meets {}, which is empty, no archive, or for another processor", path.display()))
                .fix(format!("keep -l{name}, or that directory, out of the device link"))
        }
        Warning::NoLtoInput => finding("the link has -dlto, and no input has LTO code".to_owned())
            .fix("compile with -dlto too, or link without it"),
        Warning::Recursion(chain) => {
            let (kernel, last) = (list(chain.first().map(named)), list(chain.last().map(named)));
            let subject = Subject {
                kernel: chain.first().and_then(|kernel| kernel.from.clone()),
                targets: targets.to_vec(),
                call_chain: chain.clone(),
                ..Subject::default()
            };
            let cause = format!("the stack of kernel {kernel} has no fixed size: {last} is part of a recursion");
            Finding::new(Code::WarningAsError, Stage::DeviceLink, cause, vec![subject])
                .fix("remove the recursion")
                .fix("set the stack size at run time, and pass -Xnvlink --suppress-stack-size-warning")
        }
    }
}

//! Writes the findings for a command line that the tool rejects.

use nvar_link::{DeviceLink, Refusal, Rejection, TargetError, Tool};

use crate::markup::file_and_reason;
use crate::wording::PASS_TO_COMPILER;
use crate::{Code, Finding};

pub(super) fn explain(rejection: &Rejection, link: &DeviceLink) -> Finding {
    let (cause, fix) = match rejection {
        Rejection::NoInputs => (
            "the command has no input file, and -l does not count as one".to_owned(),
            "pass an object or an archive by its path".to_owned(),
        ),
        Rejection::MissingOption(option) => (format!("nvlink needs {option}"), format!("add {option}")),
        Rejection::MissingValue(option) => (format!("{option} has no value"), format!("put a value after {option}")),
        Rejection::UnreadableOptionsFile(error) => (
            format!("cannot read the options file {}", file_and_reason(error)),
            "create it first, or correct its path".to_owned(),
        ),
        Rejection::NoOutputDirectory(directory) => {
            (format!("the output directory {} does not exist", directory.display()), "create it first".to_owned())
        }
        Rejection::UnknownFileType(name, _) => {
            let fix = match name.as_slice() {
                [b'@', ..] => "pass a response file to nvcc with --options-file",
                [0xef, 0xbb, 0xbf, ..] => "save the options file without a byte order mark",
                _ => "name objects *.o and archives *.a; leave out shared libraries, which a device link cannot use",
            };
            (format!("nvcc does not know what to do with '{name}'"), fix.to_owned())
        }
        Rejection::HostOption(option, _) => (
            format!("nvcc rejects {option}, which is a host compiler option"),
            "pass it with -Xcompiler or -Xlinker, or add -forward-unknown-to-host-compiler".to_owned(),
        ),
        Rejection::LaterOption(tool, option) => (
            format!("this release of {} has no option -{option}", if *tool == Tool::Nvcc { "nvcc" } else { "nvlink" }),
            "leave the option out, or link with CUDA 11.8 or later".to_owned(),
        ),
        Rejection::ByDriver(refusal) => {
            return Finding::for_targets(Code::RejectedCommand, describe_refusal(refusal), &[]);
        }
        Rejection::OffloadTargets(refusal) => (
            describe_refusal(refusal),
            "use targets that this clang knows, and give a feature such as xnack in all of a processor's targets or \
             in none"
                .to_owned(),
        ),
        Rejection::Conflict(one, other, _) => {
            (format!("{one} and {other} cannot be used together"), format!("remove {other}"))
        }
        Rejection::Target(name, error, _) => {
            let (predicate, fix) = match error {
                TargetError::Unsupported => {
                    (format!("is not supported by {}", link.toolchain), "remove it, or use a toolkit that supports it")
                }
                TargetError::NeedsVirtualArchitecture => (
                    "needs a virtual architecture (compute_XX)".to_owned(),
                    "write it as in -gencode arch=compute_80,code=sm_80",
                ),
                TargetError::Incompatible => (
                    "is incompatible with the given virtual architecture".to_owned(),
                    "give both the same number and suffix",
                ),
                TargetError::Malformed => (
                    "is not a valid -gencode value".to_owned(),
                    "write it as in arch=compute_80,code=[sm_80,compute_80]",
                ),
                TargetError::NotLinkable => (
                    "is a compilation target, not a link target".to_owned(),
                    "link with -dlto and a real target, as in -arch=sm_80",
                ),
            };
            (format!("{name} {predicate}"), fix.to_owned())
        }
    };
    Finding::for_targets(Code::RejectedCommand, cause, &[]).fix(fix)
}

/// Returns the finding for a host link whose driver or linker rejects its arguments.
pub(super) fn of_host_link(refusal: &Refusal) -> Finding {
    let finding = Finding::of_host_link(Code::RejectedCommand, describe_refusal(refusal));
    match refusal {
        Refusal::UnknownOption(option) => {
            finding.fix(format!("remove {option}")).fix("use a linker that has it: a later release, or -fuse-ld=NAME")
        }
        Refusal::CompilerOption(_) => finding.fix(PASS_TO_COMPILER),
        _ => finding,
    }
}

fn describe_refusal(refusal: &Refusal) -> String {
    match refusal {
        Refusal::NoInputs => "there are no input files".to_owned(),
        Refusal::MissingValue(option) => format!("{option} needs a value"),
        Refusal::NoLinker(program) => format!("{program} is not on the PATH"),
        Refusal::NoOutputDirectory(directory) => {
            format!("the output directory {} does not exist", directory.display())
        }
        Refusal::Unbalanced { option, partner } if option.starts_with("--start") => {
            format!("{option} has no {partner}")
        }
        Refusal::Unbalanced { option, partner } => format!("{option} has no {partner} before it"),
        Refusal::Nested(option) => format!("{option} is nested inside another group"),
        Refusal::UnknownOption(option) => format!("this linker does not know the option {option}"),
        Refusal::CompilerOption(option) => format!("the linker rejects {option}, which is a compiler option"),
        Refusal::ByDriver(message) => message.clone(),
    }
}

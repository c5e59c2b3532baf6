//! The tool refuses its command line.

use nvar_link::{DeviceLink, Refusal, Rejection, TargetError};

use crate::{Code, Finding};

pub(super) fn explain(rejection: &Rejection, link: &DeviceLink) -> Finding {
    let (cause, fix) = match rejection {
        Rejection::NoInputs => (
            "the command names no input file, and -l does not count as one".to_owned(),
            "give an object or an archive by its path".to_owned(),
        ),
        Rejection::Lacks(option) => (format!("nvlink needs {option}"), format!("add {option}")),
        Rejection::MissingValue(option) => (format!("{option} has no value"), "give it one".to_owned()),
        Rejection::UnreadableOptionsFile(error) => {
            (format!("cannot read the options file {error}"), "write it first, or correct its path".to_owned())
        }
        Rejection::NoOutputDirectory(directory) => {
            (format!("the output's directory {} does not exist", directory.display()), "make it first".to_owned())
        }
        Rejection::UnknownFileType(name, _) => {
            let fix = match name.as_slice() {
                [b'@', ..] => "nvcc takes a file of options by --options-file",
                [0xef, 0xbb, 0xbf, ..] => "save the options file without a byte order mark",
                _ => "name objects *.o and archives *.a; a shared library gives a device link nothing, so leave it out",
            };
            (format!("nvcc does not know what to do with '{name}'"), fix.to_owned())
        }
        Rejection::HostOption(option, _) => (
            format!("{option} is an option of the host compiler, and nvcc refuses it"),
            "pass it by -Xcompiler or -Xlinker, or add -forward-unknown-to-host-compiler".to_owned(),
        ),
        Rejection::ByDriver(refusal) => {
            return Finding::for_targets(Code::RejectedCommand, describe_refusal(refusal), &[]);
        }
        Rejection::OffloadTargets(refusal) => (
            describe_refusal(refusal),
            "name targets that this clang knows, and for each processor a setting in all of them or in none".to_owned(),
        ),
        Rejection::Conflict(one, other, _) => {
            (format!("{one} and {other} exclude each other"), format!("remove {other}"))
        }
        Rejection::Target(name, error, _) => {
            let (predicate, fix) = match error {
                TargetError::Unsupported => {
                    (format!("is no target of {}", link.toolchain), "leave it out, or use a toolkit that has it")
                }
                TargetError::NeedsVirtualArchitecture => (
                    "needs a virtual architecture to be made from".to_owned(),
                    "write it as in -gencode arch=compute_80,code=sm_80",
                ),
                TargetError::Incompatible => (
                    "cannot be made from the virtual architecture given".to_owned(),
                    "give both the same number and suffix",
                ),
                TargetError::Malformed => {
                    ("is no value for -gencode".to_owned(), "write it as in arch=compute_80,code=[sm_80,compute_80]")
                }
                TargetError::NotLinkable => (
                    "is a form to compile to, and no target to link for".to_owned(),
                    "link with -dlto and a real target, as in -arch=sm_80",
                ),
            };
            (format!("{name} {predicate}"), fix.to_owned())
        }
    };
    Finding::for_targets(Code::RejectedCommand, cause, &[]).fix(fix)
}

pub(super) fn describe_refusal(refusal: &Refusal) -> String {
    match refusal {
        Refusal::NoInputs => "there are no input files".to_owned(),
        Refusal::MissingValue(option) => format!("{option} needs a value"),
        Refusal::NoLinker(program) => format!("{program} is not on the PATH"),
        Refusal::NoOutputDirectory(directory) => {
            format!("the output's directory {} does not exist", directory.display())
        }
        Refusal::Unbalanced { option: "--start-group", partner } => format!("--start-group has no {partner}"),
        Refusal::Unbalanced { option, partner } => format!("{option} has no {partner} before it"),
        Refusal::NestedGroup => "--start-group stands inside another group".to_owned(),
        Refusal::ByDriver(message) => message.clone(),
    }
}

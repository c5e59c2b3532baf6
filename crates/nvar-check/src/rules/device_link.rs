//! Writes the finding for each error of a device link, apart from undefined symbols.

use nvar_formats::GpuTarget;
use nvar_formats::hip::TargetId;
use nvar_input::{Location, Reference, Symbol};
use nvar_link::{DeviceLink, DeviceLinkError, Share, SkippedInput, Warning};

use super::device_conflict::Conflicts;
use super::rejected_command;
use crate::markup::{BECAUSE, file_and_reason, list};
use crate::outcome::Stage;
use crate::wording::{
    Compiler, KEEP_LIBGOMP, device_linker, directory, for_offload_compiler, named, replace, sources_of,
};
use crate::{Code, Finding, Subject, target_flags};

const RUNTIME_LAST: &str = "put -lcudadevrt after all other inputs; nvcc does so itself";

pub(super) fn explain(link: &DeviceLink) -> Vec<Finding> {
    let mut conflicts = Conflicts::default();
    let mut findings = Vec::from_iter(
        link.errors.iter().filter_map(|(error, targets)| describe(error, targets, link, &mut conflicts)),
    );
    findings.extend(conflicts.into_findings(link.toolchain.cuda().is_some()));
    findings
}

/// Returns the error's finding, or adds the error to `conflicts`. The match has no catch-all, so that a new error
/// cannot go without a finding.
fn describe<'a>(
    error: &'a DeviceLinkError,
    targets: &'a [GpuTarget],
    link: &DeviceLink,
    conflicts: &mut Conflicts<'a>,
) -> Option<Finding> {
    let (toolchain, linker) = (link.toolchain, device_linker(Some(link)));
    let finding = |code, cause| Finding::for_targets(code, cause, targets);
    let found = match error {
        DeviceLinkError::Clash(clash) => {
            conflicts.add_symbol(clash, targets);
            return None;
        }
        DeviceLinkError::ModuleTwice { id, locations, symbols } => {
            conflicts.add_module(id, locations, symbols, error.into());
            return None;
        }
        DeviceLinkError::Rejected(rejection) => rejected_command::explain(rejection, link),
        DeviceLinkError::Registers { chain, limit, needed } => registers(chain, *limit, *needed, targets),
        DeviceLinkError::SharedMemory { kernel, limit, shares } => shared_memory(kernel, *limit, shares, targets),
        DeviceLinkError::ConstantMemory { limit, shares, crashes_on } => {
            constant_memory(*limit, shares, crashes_on.as_ref(), targets)
        }
        DeviceLinkError::NoBitcode => no_bitcode(targets, link),
        DeviceLinkError::JoinedBitcode(location) => finding(
            Code::UnusableInput,
            format!("lld cannot read {location}{BECAUSE}`ld -r` has concatenated the bitcode of several objects in it"),
        )
        .fix("link the original objects, or an archive of them"),
        DeviceLinkError::ConflictingTargets(sides) => conflicting_targets(sides, targets),
        DeviceLinkError::NoLibrary(name) => finding(Code::MissingLibrary, format!("the link cannot find -l{name}"))
            .fix(format!("add the directory of -l{name} with -L; nvar can look for it with --search DIR")),
        DeviceLinkError::NoDeviceLibrary(name) if name == "ompdevice" => {
            finding(Code::MissingLibrary, format!("OpenMP's device runtime, libompdevice.a, is not installed for {toolchain}"))
                .fix("use a clang that was built with the openmp runtime for the GPU's triple; Debian's packages of clang 22 lack it")
        }
        DeviceLinkError::NoDeviceLibrary(name) => finding(Code::MissingLibrary, format!("the device link cannot find -l{name}"))
            .note("the device has libraries and -L options of its own")
            .fix(format!("pass -l{name} only to the host link, or give the device link the directory of its own copy")),
        DeviceLinkError::NoOffloadCompiler(name) => {
            finding(Code::RejectedCommand, format!("the offload compiler for {name} is not installed for {toolchain}"))
                .fix("install it, as with Debian's gcc-offload-nvptx or gcc-offload-amdgcn, or remove it from -foffload")
        }
        DeviceLinkError::OpenMpAndOpenAcc([openmp, openacc]) => finding(
            Code::RejectedCommand,
            format!("GCC cannot link OpenMP and OpenACC together{BECAUSE}{openmp} has -fopenmp, and {openacc} -fopenacc"),
        )
        .note("mkoffload will say that either '-fopenacc' or '-fopenmp' must be set")
        .fix("use only one of the two options, or link the code for one into a shared library of its own"),
        DeviceLinkError::ControlFlowProtection(location) => {
            finding(Code::RejectedCommand, format!("GCC's offload compiler does not support the -fcf-protection of {location}"))
                .note("it takes the options of the first object with offload code, and some distributions make this one a default")
                .fix(format!("add {}", for_offload_compiler(link, "-fcf-protection=none")))
        }
        DeviceLinkError::NoOffloadOption(kind, symbols) => {
            let Compiler { language, link: option, .. } = Compiler::of(Some(*kind));
            of_registration(Code::MissingDeviceLink, format!("the link has {language} offload code, but lacks {option}"), symbols)
                .note("-lgomp is not enough, since the option also links the bounds of the tables of regions")
                .fix(format!("add {option}"))
        }
        DeviceLinkError::OptimisedDebugging(location) => {
            finding(Code::LtoMismatch, format!("ptxas cannot optimise {location}{BECAUSE}it is LTO code that was compiled with -g and without -O"))
                .note("ptxas will say \"Optimized debugging not supported\"")
                .fix_by_building([&location.file], format!("compile {} with -O1 or higher, or without -foffload-lto", sources_of(location)), "without debug information")
        }
        DeviceLinkError::DroppedLibgomp(symbols) => {
            let cause = format!("--as-needed drops libgomp{BECAUSE}only the code that registers the device code calls it");
            of_registration(Code::UndefinedHostSymbol, cause, symbols).fix(format!("add {KEEP_LIBGOMP}"))
        }
        DeviceLinkError::TooNew(location, Some(needed)) if location.file.ends_with("libcudadevrt.a") => {
            let directory = directory(&location.file);
            finding(Code::ToolkitTooOld, format!("{location} is from CUDA {needed}, but this link uses {toolchain}"))
                .note("nvcc adds -lcudadevrt to every device link, and searches the command's -L directories first")
                .fix(format!("remove -L{directory} from the link"))
                .fix(format!("link with the nvcc of CUDA {needed}"))
        }
        DeviceLinkError::Unusable(error) => {
            finding(Code::UnusableInput, format!("{linker} cannot read {}", file_and_reason(error)))
                .fix(format!("{}, or correct its path", replace(&error.location.file)))
        }
        DeviceLinkError::ThinMember(location) => {
            finding(Code::UnusableInput, format!("nvlink cannot open {location}, a member of a thin archive"))
                .note("it opens members relative to the working directory, and truncates their names at the first /")
                .fix("make an ordinary archive, without ar's T")
        }
        DeviceLinkError::TooNew(location, needed) => {
            let needed = needed.map_or_else(|| "a later toolkit".to_owned(), |needed| format!("CUDA {needed}"));
            finding(Code::ToolkitTooOld, format!("{location} needs {needed}, but this link uses {toolchain}"))
                .note_if(location.member.is_some(), "nvlink reads every member of an archive, needed or not")
                .fix(format!("link with {needed} or newer"))
                .fix_by_building(
                    [&location.file],
                    format!("recompile {} with {toolchain}", sources_of(location)),
                    &format!("for {toolchain}"),
                )
        }
        DeviceLinkError::WrongTarget(location, own) => {
            finding(Code::TargetMismatch, format!("the code that nvlink picks from {location} is only for {own}"))
                .fix_by_adding_targets(location, targets)
        }
        DeviceLinkError::NeedsLto(location) => finding(
            Code::LtoMismatch,
            format!("{location} has only LTO code for this target, but the link lacks -dlto"),
        )
        .fix("add -dlto")
        .fix_by_adding_targets(location, targets),
        DeviceLinkError::NoNvvm(directory) => finding(
            Code::LtoMismatch,
            format!("-dlto needs libnvvm.so, which this toolkit lacks in {}", directory.display()),
        )
        .fix("put the library there, or pass -Xnvlink -nvvmpath=DIR, where DIR/lib64 has it"),
        DeviceLinkError::AfterRuntime { runtime, module } => finding(
            Code::DeviceRuntimeOrder,
            format!(
                "wrong link order: {module} comes after {}{BECAUSE}nvlink accepts no device code after that library",
                runtime.file.display()
            ),
        )
        .note("nvlink reads all files first, and then the -l libraries in their order")
        .fix(RUNTIME_LAST),
        DeviceLinkError::LtoWithoutRuntime => {
            finding(Code::DeviceRuntimeOrder, "a link of only LTO code must end with libcudadevrt.a".to_owned())
                .fix(RUNTIME_LAST)
        }
        DeviceLinkError::Warning(warning) => {
            as_error(warning, targets).note("this is an nvlink warning, but the command treats warnings as errors")
        }
    };
    Some(found.about(error))
}

/// Creates the finding for the host symbols that GCC's registration code lacks.
fn of_registration(code: Code, cause: String, symbols: &[Symbol]) -> Finding {
    let subject = |symbol: &Symbol| Subject {
        message: format!("undefined host symbol {symbol}: no input defines it"),
        symbol: Some(symbol.clone()),
        ..Subject::default()
    };
    Finding::new(code, Stage::DeviceLink, cause, symbols.iter().map(subject).collect())
}

fn as_error(warning: &Warning, targets: &[GpuTarget]) -> Finding {
    let finding = |cause| Finding::for_targets(Code::WarningAsError, cause, targets);
    match warning {
        Warning::NoImage(location) => {
            finding(format!("{location} has no code for {}", list(targets))).fix_by_adding_targets(location, targets)
        }
        Warning::SkippedLibrary { path, name } => finding(format!(
            "-l{name} finds the unusable {}{BECAUSE}it is empty, not an archive, or for another processor",
            path.display()
        ))
        .fix(format!("remove -l{name}, or that directory, from the device link")),
        Warning::NoLtoInput => finding("the link has -dlto, but no input has LTO code".to_owned())
            .fix("compile with -dlto too, or link without it"),
        Warning::Recursion(chain) => {
            let (kernel, last) = (list(chain.first().map(named)), list(chain.last().map(named)));
            let subject = Subject {
                kernel: chain.first().and_then(|kernel| kernel.from.clone()),
                targets: targets.to_vec(),
                call_chain: chain.clone(),
                ..Subject::default()
            };
            let cause = format!("the stack of kernel {kernel} has no fixed size{BECAUSE}{last} is recursive");
            Finding::new(Code::WarningAsError, Stage::DeviceLink, cause, vec![subject])
                .fix("remove the recursion")
                .fix("set the stack size at run time, and pass -Xnvlink --suppress-stack-size-warning")
        }
    }
}

/// `chain` leads from the kernel to the function that uses too many registers.
fn registers(chain: &[Reference], limit: u32, needed: u32, targets: &[GpuTarget]) -> Finding {
    let (kernel, function) = (list(chain.first().map(named)), list(chain.last().map(named)));
    let cause = format!(
        "kernel {kernel} exceeds its limit of {limit} registers{BECAUSE}it calls {function}, which uses {needed}"
    );
    let kernel = chain.first().and_then(|kernel| kernel.from.clone());
    over_limit(
        Code::RegisterLimit,
        cause,
        Subject { kernel, call_chain: chain.to_vec(), ..Subject::default() },
        targets,
    )
    .fix(format!("compile {function} with -maxrregcount={limit}, or make it inline"))
    .fix("relax the kernel's __launch_bounds__ or -maxrregcount")
}

fn shared_memory(kernel: &Reference, limit: u64, shares: &[Share], targets: &[GpuTarget]) -> Finding {
    let total = Share::total(shares);
    let cause = format!(
        "kernel {} uses too much shared memory{BECAUSE}with its callees it has {total} bytes of static shared memory, \
         and the limit is {limit}",
        named(kernel)
    );
    let subject = Subject { kernel: kernel.from.clone(), shares: shares.to_vec(), ..Subject::default() };
    over_limit(Code::SharedMemoryLimit, cause, subject, targets)
        .fix(format!("save {} bytes, or use extern __shared__ memory, which is sized at launch", total - limit))
}

fn constant_memory(limit: u64, shares: &[Share], crashes_on: Option<&Reference>, targets: &[GpuTarget]) -> Finding {
    let total = Share::total(shares);
    let cause = format!("the link has {total} bytes of __constant__ data, and the limit is {limit}");
    let crash = crashes_on.map(|variable| {
        format!(
            "this nvlink would remove the unused variables, but crashes while doing so because {} is static or a \
             template",
            named(variable)
        )
    });
    over_limit(Code::ConstantMemoryLimit, cause, Subject { shares: shares.to_vec(), ..Subject::default() }, targets)
        .notes(crash)
        .fix(format!("save {} bytes: make a large table __device__ const, or split the link", total - limit))
}

fn over_limit(code: Code, cause: String, subject: Subject, targets: &[GpuTarget]) -> Finding {
    Finding::new(code, Stage::DeviceLink, cause, vec![Subject { targets: targets.to_vec(), ..subject }])
}

fn no_bitcode(targets: &[GpuTarget], link: &DeviceLink) -> Finding {
    let others = list(link.skipped.keys().flat_map(|skipped| match skipped {
        SkippedInput::NoImage { own_targets, .. } => &own_targets[..],
        _ => &[],
    }));
    let cause = format!("no object has relocatable code for {}", list(targets));
    let finding = Finding::for_targets(Code::TargetMismatch, cause, targets)
        .note(format!("the lld of {} will say \"target emulation unknown\"", link.toolchain));
    if others.is_empty() {
        return finding.fix("compile with -fgpu-rdc, or link without it");
    }
    finding
        .note(format!("the objects have code for {others}"))
        .fix(format!("compile with {} too", target_flags(targets)))
}

fn conflicting_targets([(one, first), (other, second)]: &[(TargetId, Location); 2], targets: &[GpuTarget]) -> Finding {
    let cause =
        format!("one binary cannot hold both {one} and {other}{BECAUSE}{first} is for {one}, and {second} for {other}");
    Finding::for_targets(Code::TargetMismatch, cause, targets)
        .note("the new offload driver links every target that an object has, whatever the command names")
        .fix("compile both with the same --offload-arch, and give a feature such as xnack for both or for neither")
}

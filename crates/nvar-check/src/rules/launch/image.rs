//! Writes the findings for CUDA and HIP code that the GPU or its driver cannot run.

use nvar_formats::cuda::{CudaVersion, Target};
use nvar_formats::hip::TargetId;
use nvar_formats::{GpuTarget, OffloadKind, Platform};
use nvar_gpu::{Certainty, HipError, ImageError, LaunchError, LaunchProblem};
use nvar_input::{Location, Symbol};

use crate::markup::{BECAUSE, list, symbol_name};
use crate::rules::context::Context;
use crate::rules::skipped_code::UNMAPPED_REGIONS;
use crate::wording::{
    Compiler, device_link_in, device_link_of, module_names, present_targets, sources_of, target_flags_for,
    with_code_for,
};
use crate::{Code, Finding, FixAction, file_name, module_name, target_flags};

const DRIVER_LINKS: &str =
    "without a linked cubin for the GPU, the driver relinks the modules from their own cubins or PTX";
const HARMLESS_ON_OTHER_GPUS: &str = "this is harmless if the program launches these kernels only on other GPUs";
const DEVICE_LINKED: &str = "that was device-linked";
const WITH_ALL_KERNELS: &str = "that has code for these kernels";

/// `is_link` says whether `location` holds a device link, as opposed to non-RDC code.
pub(super) fn explain_cuda(
    location: &Location,
    is_link: bool,
    gpus: &[Target],
    error: &ImageError,
    problem: &LaunchProblem,
) -> Finding {
    let modules = problem.affected.iter().filter_map(|each| each.module.as_ref());
    let names = Some(module_names(modules)).filter(|names| !names.is_empty()).unwrap_or("a module".to_owned());
    let (wanted, flags) = (list(gpus), target_flags(gpus));
    let (subject, recompile) = if is_link {
        (
            device_link_in(location),
            format!("pass {flags} to {}, and compile its modules with it", device_link_of(location)),
        )
    } else {
        (location.to_string(), format!("compile {} with {flags}", sources_of(location)))
    };
    let add_code = |finding: Finding| finding.fix_by_building([&location.file], &recompile, &with_code_for(gpus));
    let files = || {
        [location]
            .into_iter()
            .chain(problem.affected.iter().map(|each| &each.location))
            .map(|location| location.file.clone())
    };
    let change = || FixAction::CompileFor(files().collect(), gpus.iter().map(|&gpu| gpu.into()).collect());
    let no_image = |cause| Finding::of_launch(Code::NoKernelImage, cause).changing(change());
    match error {
        ImageError::NoCode { cubins } => {
            let present = if cubins.is_empty() {
                "no cubin".to_owned()
            } else {
                format!("cubins only for {}", present_targets(cubins))
            };
            let has_kernels = problem.affected.iter().any(|each| !each.kernels.is_empty());
            let note = if has_kernels || cubins.is_empty() {
                HARMLESS_ON_OTHER_GPUS
            } else {
                "it has no kernels, but its variables and device functions are missing on that GPU"
            };
            let cause = format!("{subject} has no code for {wanted}{BECAUSE}it has {present}, and no compatible PTX");
            add_code(no_image(cause).note_if(problem.certainty == Certainty::Possible, note))
        }
        ImageError::LeftOutByNvlink => {
            let fix = format!("compile {names} with {flags}, and pass that to the device link too");
            no_image(format!("{subject} lacks {names} for {wanted}{BECAUSE}nvlink found no code for that GPU there"))
                .fix_by_building([&location.file], fix, &with_code_for(gpus))
        }
        ImageError::LeftOutByDriver => {
            add_code(no_image(format!("neither {subject} nor {names} has code for {wanted}")).note(DRIVER_LINKS))
        }
        ImageError::Undefined { module, symbol } => {
            let cause = format!("neither {subject} nor {} has code for {wanted}", module_name(module));
            let note = format!("that link fails for all modules, because {} is undefined", symbol_name(symbol));
            add_code(no_image(cause).note(DRIVER_LINKS).note(note))
        }
        ImageError::Duplicate(module) => {
            let module = module_name(module);
            let cause = format!("{subject} has no cubin for {wanted}{BECAUSE}two copies of {module} call it");
            add_code(no_image(cause).note(DRIVER_LINKS).note("that link gets both copies, and fails"))
                .fix(format!("keep {module} in one binary only"))
        }
        ImageError::Zstd { needed, driver } => {
            let cause = format!(
                "a driver for CUDA {driver} cannot read {subject}{BECAUSE}its code for {wanted} is compressed with \
                 zstd"
            );
            Finding::of_launch(Code::DriverTooOld, cause)
                .fix(format!("use a driver for CUDA {needed} or later"))
                .fix_by_building(
                    [&location.file],
                    "compile and link with --compress-mode=speed",
                    &format!("for CUDA {driver}"),
                )
                .fix(format!("recompress {} with `nvar repack --compress lz4`", file_name(&location.file)))
        }
        ImageError::TooNew { needed, driver } => {
            let cause = format!(
                "a driver for CUDA {driver} cannot JIT-compile code from CUDA {needed}{BECAUSE}{subject} has no cubin \
                 for {wanted}"
            );
            Finding::of_launch(Code::DriverTooOld, cause)
                .fix_by_building([&location.file], &recompile, &format!("that has a cubin for {wanted}"))
                .fix(format!("use a driver for CUDA {needed} or later"))
        }
    }
}

pub(super) fn old_driver(location: &Location, runtime_major: u32, driver: CudaVersion) -> Finding {
    Finding::of_launch(
        Code::DriverTooOld,
        format!(
            "a driver for CUDA {driver} is too old for {location}{BECAUSE}it uses the CUDA {runtime_major} runtime"
        ),
    )
    .fix(format!("use a driver for CUDA {runtime_major}.0 or later"))
    .fix_by_building(
        [&location.file],
        format!("build with CUDA {}", driver.major),
        &format!("for CUDA {}", driver.major),
    )
}

const OUTSIDE_ARCH_TESTS: &str =
    "define and instantiate each kernel outside any test of __CUDA_ARCH__ or of the GPU's macros";

pub(super) fn kernels_without_code(location: &Location, gpus: &[GpuTarget]) -> Finding {
    let (code, note) = match gpus {
        [] => ("GPU code".to_owned(), "launching one gives \"invalid device function\" or \"named symbol not found\""),
        _ => (format!("code for {}", list(gpus)), HARMLESS_ON_OTHER_GPUS),
    };
    Finding::of_launch(Code::NoKernelImage, format!("{location} registers kernels that are missing from its {code}"))
        .note(note)
        .fix_by_building([&location.file], OUTSIDE_ARCH_TESTS, WITH_ALL_KERNELS)
}

pub(super) fn host_pass_only(location: &Location, callers: &[Symbol]) -> Finding {
    Finding::of_launch(
        Code::NoKernelImage,
        format!(
            "{location} launches a kernel that has no device code{BECAUSE}only the host pass instantiated its template"
        ),
    )
    .note_if(!callers.is_empty(), format!("the launch is in {}", list(callers.iter().map(symbol_name))))
    .note("launching it gives \"invalid device function\"")
    .fix_by_building([&location.file], OUTSIDE_ARCH_TESTS, WITH_ALL_KERNELS)
}

pub(super) fn never_linked(context: &Context, locations: &[Location], kind: OffloadKind) -> Finding {
    let (Compiler { language, link, .. }, names) = (Compiler::of(Some(kind)), list(locations));
    let is_in_archives = context.host_link.is_some_and(|link| link.has_offload_driver);
    let (consequence, note, fix) = match kind {
        OffloadKind::GccOpenMp | OffloadKind::GccOpenAcc => {
            let fix = "link with GCC and GNU ld or gold, with an offload compiler installed, and without -foffload=disable or -fno-lto";
            return Finding::of_launch(
                Code::MissingDeviceLink,
                format!("{names} has no device code{BECAUSE}its OpenMP or OpenACC regions run on the host"),
            )
            .fix_by_building(locations.iter().map(|location| &location.file), fix, DEVICE_LINKED);
        }
        _ if is_in_archives => (
            "none of that code will launch",
            "clang links a target only if an object has code for it, and all of this code is in archives",
            "put those archives between -Wl,--whole-archive and -Wl,--no-whole-archive".to_owned(),
        ),
        OffloadKind::OpenMp => (
            "the program may crash at its first target region",
            "-lomptarget alone satisfies the host link, and adds no device code",
            format!("link with the compiler that compiled it, with {link} as in the compilation"),
        ),
        OffloadKind::Hip => (
            "none of its kernels will launch",
            "a link without the offload options drops the device code",
            format!("link it with the compiler that compiled it, with {link}"),
        ),
        OffloadKind::Cuda => (
            "none of that code will launch",
            "clang's new offload driver leaves the device code to its own link, and both a plain link and nvlink drop it",
            format!(
                "link with the compiler that compiled it, with {link}, and pass an archive of kernels with --whole-archive"
            ),
        ),
    };
    Finding::of_launch(
        Code::MissingDeviceLink,
        format!("no {language} device link covers {names}{BECAUSE}{consequence}"),
    )
    .note(note)
    .fix_by_building(locations.iter().map(|location| &location.file), fix, DEVICE_LINKED)
    .changing(FixAction::AddOffloadLink(kind, locations.to_vec()))
}

pub(super) fn without_region_table(location: &Location) -> Finding {
    Finding::of_launch(Code::MissingDeviceLink, format!("{location} has device code, but no table of its regions"))
        .note(UNMAPPED_REGIONS)
        .fix_by_building([&location.file], "link it without --gc-sections", "that was linked without --gc-sections")
}

/// Restates the finding of a missing image for the code that clang or GCC has linked.
pub(super) fn of_offload_link(mut finding: Finding, kind: OffloadKind, error: &LaunchError) -> Finding {
    let (location, gpus) = match error {
        LaunchError::Image { location, gpus, error: ImageError::NoCode { .. }, .. } => {
            (location, Vec::from_iter(gpus.iter().map(|&gpu| gpu.into())))
        }
        LaunchError::Hip { location, gpus, error: HipError::NoCode(_) } if kind != OffloadKind::Hip => {
            (location, gpus.iter().map(|&gpu| gpu.into()).collect())
        }
        _ => return finding,
    };
    let flags = if kind.is_gcc() {
        format!("-foffload-options=-march={}", list(&gpus))
    } else {
        target_flags_for(Some(kind), &gpus)
    };
    finding.fixes.clear();
    finding
        .note_if(
            kind != OffloadKind::Cuda,
            "the regions then run on the host, or fail if OMP_TARGET_OFFLOAD is mandatory",
        )
        .fix_by_building(
            [&location.file],
            format!("compile and link {} with {flags}", sources_of(location)),
            &with_code_for::<GpuTarget>(&gpus),
        )
}

pub(super) fn explain_hip(location: &Location, gpus: &[TargetId], error: &HipError, certainty: Certainty) -> Finding {
    let (wanted, sources, files) = (list(gpus), sources_of(location), [&location.file]);
    let no_image = |cause| Finding::of_launch(Code::NoKernelImage, cause);
    let is_possible = certainty == Certainty::Possible;
    match error {
        HipError::NoCode(targets) => {
            let present = if targets.is_empty() {
                "none at all".to_owned()
            } else {
                format!("them only for {}", present_targets(targets))
            };
            let fix = format!("compile and link {sources} with {} too", target_flags(gpus));
            no_image(format!("{location} has no code object for {wanted}{BECAUSE}it has {present}"))
                .note_if(is_possible, HARMLESS_ON_OTHER_GPUS)
                .fix_by_building(files, fix, &with_code_for(gpus))
        }
        HipError::NeedsSetting(own) => {
            let fix = format!("compile {sources} for plain {}, which runs with any setting", own.processor());
            no_image(format!(
                "{location} may not run on {wanted}{BECAUSE}its code is for {own}, and needs that setting"
            ))
            .note(format!("rocminfo shows a GPU's settings; pass them for a definite answer, as in --gpu {own}"))
            .fix_by_building(files, fix, "that matches the GPU's settings")
        }
        HipError::NoKernels(own) => {
            let note = if is_possible {
                HARMLESS_ON_OTHER_GPUS
            } else {
                "a device link silently skips the objects that were not compiled for its target"
            };
            let fix = format!("compile {sources} with {} too", target_flags([own]));
            no_image(format!("the code object for {own} in {location} has no kernel")).note(note).fix_by_building(
                files,
                fix,
                &with_code_for(&[*own]),
            )
        }
        HipError::Compressed { version, runtime } => {
            let cause = format!(
                "the runtime of {runtime} cannot read {location}{BECAUSE}it has compressed bundles of version \
                 {version}"
            );
            no_image(cause)
                .fix_by_building(files, "compile and link without --offload-compress", &format!("for {runtime}"))
                .fix(format!("decompress {} with `nvar repack --compress none`", file_name(&location.file)))
                .fix("use the runtime of the ROCm release whose compiler built it")
        }
    }
}

pub(super) fn other_platform(present: Platform) -> Finding {
    let named = if present == Platform::Cuda { "AMD's" } else { "NVIDIA's" };
    Finding::of_launch(
        Code::NoKernelImage,
        format!("all the GPU code is {present} code, but the given GPUs are {named}"),
    )
}

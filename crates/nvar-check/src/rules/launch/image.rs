//! The GPU and its driver can run none of the code that there is.

use nvar_formats::GpuTarget;
use nvar_formats::cuda::{CudaVersion, Target};
use nvar_gpu::{Certainty, ImageError, LaunchProblem};
use nvar_input::{Location, Symbol, demangle};

use crate::wording::module_names;
use crate::{Code, Finding, FixAction, list, module_name, target_flags};

const DRIVER_LINKS: &str =
    "without a linked cubin for the GPU, the driver links the modules anew, from their own cubins or PTX";

pub(super) fn explain(
    location: &Location,
    is_link: bool,
    gpus: &[Target],
    error: &ImageError,
    problem: &LaunchProblem,
) -> Finding {
    let modules = problem.affected.iter().filter_map(|each| each.module.as_ref());
    let names = Some(module_names(modules)).filter(|names| !names.is_empty()).unwrap_or("a module".to_owned());
    let (wanted, flags) = (list(gpus), target_flags(gpus));
    let (subject, all) = match is_link {
        false => (location.to_string(), format!("compile the sources of {location} with {flags}")),
        true => (
            format!("the device link in {location}"),
            format!("give {flags} to the device link, and to the compilation of its modules"),
        ),
    };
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
            let present =
                if cubins.is_empty() { "no cubin".to_owned() } else { format!("cubins for {} only", list(cubins)) };
            let has_kernels = problem.affected.iter().any(|each| !each.kernels.is_empty());
            let excuse = match has_kernels || cubins.is_empty() {
                true => "that is sound if the program launches these kernels on those GPUs alone",
                false => "it has no kernels, but its variables and device functions are missing on that GPU",
            };
            no_image(format!("{subject} has no code for {wanted}: {present}, and no PTX that suits"))
                .notes((problem.certainty == Certainty::Possible).then(|| excuse.to_owned()))
                .fix(all)
        }
        ImageError::LeftOutByNvlink => {
            no_image(format!("{subject} lacks {names}, where nvlink found no code for {wanted}"))
                .fix(format!("compile {names} with {flags}, and give that to the device link too"))
        }
        ImageError::LeftOutByDriver => {
            no_image(format!("neither {subject} nor {names} has code for {wanted}")).note(DRIVER_LINKS).fix(all)
        }
        ImageError::Undefined { module, symbol } => {
            let module = module_name(module);
            no_image(format!("neither {subject} nor {module} has code for {wanted}"))
                .note(format!("{DRIVER_LINKS}; that fails for all of them, for want of {}", demangle(symbol)))
                .fix(all)
        }
        ImageError::Duplicate(module) => {
            no_image(format!("{subject} has no cubin for {wanted}, and two copies of {} call it", module_name(module)))
                .note(format!("{DRIVER_LINKS}; it is given both copies, and fails"))
                .fix(all)
                .fix(format!("keep {} in one binary only", module_name(module)))
        }
        ImageError::Zstd { needed, driver } => Finding::of_launch(
    Code::DriverTooOld,
    format!("the code of {subject} for {wanted} is compressed with zstd, which a driver for CUDA {driver} cannot read"),
)
.fix(format!("use a driver for CUDA {needed} or later"))
.fix("compile and link with --compress-mode=speed, or run `nvar repack --compress lz4` on the file"),
ImageError::TooNew { needed, driver } => {
            let cause = format!(
                "{subject} has no cubin for {wanted}, and a driver for CUDA {driver} cannot make one from code of CUDA {needed}"
            );
            Finding::of_launch(Code::DriverTooOld, cause)
                .fix(all)
                .fix(format!("use a driver for CUDA {needed} or later"))
        }
    }
}

pub(super) fn old_driver(location: &Location, runtime_major: u32, driver: CudaVersion) -> Finding {
    Finding::of_launch(
        Code::DriverTooOld,
        format!("{location} uses the runtime of CUDA {runtime_major}, which refuses a driver for CUDA {driver}"),
    )
    .fix(format!("use a driver for CUDA {runtime_major}.0 or later"))
    .fix(format!("build with CUDA {}", driver.major))
}

const OUTSIDE_ARCH_TESTS: &str =
    "define and instantiate each kernel outside any test of __CUDA_ARCH__ or of the GPU's macros";

pub(super) fn kernels_without_code(location: &Location, gpus: &[GpuTarget]) -> Finding {
    let (code, note) = match gpus {
        [] => {
            ("GPU code".to_owned(), "a launch of one gives \"invalid device function\" or \"named symbol not found\"")
        }
        _ => (
            format!("code for {}", list(gpus)),
            "that is sound if the program launches these kernels on other GPUs alone",
        ),
    };
    Finding::of_launch(Code::NoKernelImage, format!("{location} registers kernels that its {code} does not hold"))
        .note(note)
        .fix(OUTSIDE_ARCH_TESTS)
}

pub(super) fn host_pass_only(location: &Location, callers: &[Symbol]) -> Finding {
    Finding::of_launch(
        Code::NoKernelImage,
        format!("{location} launches a kernel template that only the host pass instantiated"),
    )
    .notes((!callers.is_empty()).then(|| format!("the launch is in {}", list(callers.iter().map(demangle)))))
    .note("no image holds that kernel, and its launch gives \"invalid device function\"")
    .fix(OUTSIDE_ARCH_TESTS)
}

pub(super) fn offload_entries_without_code(location: &Location) -> Finding {
    Finding::of_launch(
        Code::MissingDeviceLink,
        format!("{location} has offload entries and no device code, so none of its kernels will launch"),
    )
    .note("clang's new offload driver leaves the device code to the link, and a plain link drops it")
    .fix("link it by the clang that compiled it, with --offload-link")
}

//! The GPU and its driver can run none of the code that there is.

use nvar_formats::GpuTarget;
use nvar_formats::cuda::{CudaVersion, Target};
use nvar_link::Symbol;
use nvar_link::{Harm, ImageFault, Place, Trouble};

use crate::wording::module_names;
use crate::{Change, Code, Finding, demangle, list, module_name, target_flags};

const DRIVER_LINKS: &str =
    "without a linked cubin for the GPU, the driver links the modules anew, from their own cubins or PTX";

pub(super) fn explain(place: &Place, is_link: bool, gpus: &[Target], fault: &ImageFault, trouble: &Trouble) -> Finding {
    let modules = trouble.affected.iter().filter_map(|each| each.module.as_ref());
    let names = Some(module_names(modules)).filter(|names| !names.is_empty()).unwrap_or("a module".to_owned());
    let (wanted, flags) = (list(gpus), target_flags(gpus));
    let (subject, all) = match is_link {
        false => (place.to_string(), format!("compile the sources of {place} with {flags}")),
        true => (
            format!("the device link in {place}"),
            format!("give {flags} to the device link, and to the compilation of its modules"),
        ),
    };
    let files =
        || [place].into_iter().chain(trouble.affected.iter().map(|each| &each.place)).map(|place| place.file.clone());
    let change = || Change::CompileFor(files().collect(), gpus.iter().map(|&gpu| gpu.into()).collect());
    let no_image = |cause| Finding::of_launch(Code::NoKernelImage, cause).changing(change());
    match fault {
        ImageFault::NoCode { cubins } => {
            let present =
                if cubins.is_empty() { "no cubin".to_owned() } else { format!("cubins for {} only", list(cubins)) };
            let has_kernels = trouble.affected.iter().any(|each| !each.kernels.is_empty());
            let excuse = match has_kernels || cubins.is_empty() {
                true => "that is sound if the program launches these kernels on those GPUs alone",
                false => "it has no kernels, but its variables and device functions are missing on that GPU",
            };
            no_image(format!("{subject} has no code for {wanted}: {present}, and no PTX that suits"))
                .notes((trouble.harm == Harm::Possible).then(|| excuse.to_owned()))
                .fix(all)
        }
        ImageFault::LeftOutByNvlink => {
            no_image(format!("{subject} lacks {names}, where nvlink found no code for {wanted}"))
                .fix(format!("compile {names} with {flags}, and give that to the device link too"))
        }
        ImageFault::LeftOutByDriver => {
            no_image(format!("neither {subject} nor {names} has code for {wanted}")).note(DRIVER_LINKS).fix(all)
        }
        ImageFault::Undefined { module, symbol } => {
            let module = module_name(module);
            no_image(format!("neither {subject} nor {module} has code for {wanted}"))
                .note(format!("{DRIVER_LINKS}; that fails for all of them, for want of {}", demangle(symbol)))
                .fix(all)
        }
        ImageFault::Duplicate(module) => {
            no_image(format!("{subject} has no cubin for {wanted}, and two copies of {} call it", module_name(module)))
                .note(format!("{DRIVER_LINKS}; it is given both copies, and fails"))
                .fix(all)
                .fix(format!("keep {} in one binary only", module_name(module)))
        }
        ImageFault::Zstd { needed, driver } => Finding::of_launch(
    Code::DriverTooOld,
    format!("the code of {subject} for {wanted} is compressed with zstd, which a driver for CUDA {driver} cannot read"),
)
.fix(format!("use a driver for CUDA {needed} or later"))
.fix("compile and link with --compress-mode=speed, or run `nvar repack --compress lz4` on the file"),
ImageFault::TooNew { needed, driver } => {
            let cause = format!(
                "{subject} has no cubin for {wanted}, and a driver for CUDA {driver} cannot make one from code of CUDA {needed}"
            );
            Finding::of_launch(Code::DriverTooOld, cause)
                .fix(all)
                .fix(format!("use a driver for CUDA {needed} or later"))
        }
    }
}

pub(super) fn old_driver(place: &Place, runtime_major: u32, driver: CudaVersion) -> Finding {
    Finding::of_launch(
        Code::DriverTooOld,
        format!("{place} uses the runtime of CUDA {runtime_major}, which refuses a driver for CUDA {driver}"),
    )
    .fix(format!("use a driver for CUDA {runtime_major}.0 or later"))
    .fix(format!("build with CUDA {}", driver.major))
}

const OUTSIDE_ARCH_TESTS: &str =
    "define and instantiate each kernel outside any test of __CUDA_ARCH__ or of the GPU's macros";

pub(super) fn kernels_without_code(place: &Place, gpus: &[GpuTarget]) -> Finding {
    let (code, note) = match gpus {
        [] => {
            ("GPU code".to_owned(), "a launch of one gives \"invalid device function\" or \"named symbol not found\"")
        }
        _ => (
            format!("code for {}", list(gpus)),
            "that is sound if the program launches these kernels on other GPUs alone",
        ),
    };
    Finding::of_launch(Code::NoKernelImage, format!("{place} registers kernels that its {code} does not hold"))
        .note(note)
        .fix(OUTSIDE_ARCH_TESTS)
}

pub(super) fn host_pass_only(place: &Place, callers: &[Symbol]) -> Finding {
    Finding::of_launch(
        Code::NoKernelImage,
        format!("{place} launches a kernel template that only the host pass instantiated"),
    )
    .notes((!callers.is_empty()).then(|| format!("the launch is in {}", list(callers.iter().map(demangle)))))
    .note("no image holds that kernel, and its launch gives \"invalid device function\"")
    .fix(OUTSIDE_ARCH_TESTS)
}

pub(super) fn offload_entries_without_code(place: &Place) -> Finding {
    Finding::of_launch(
        Code::MissingDeviceLink,
        format!("{place} has offload entries and no device code, so none of its kernels will launch"),
    )
    .note("clang's new offload driver leaves the device code to the link, and a plain link drops it")
    .fix("link it by the clang that compiled it, with --offload-link")
}

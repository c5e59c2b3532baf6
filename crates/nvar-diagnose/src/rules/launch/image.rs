//! The GPU and its driver can run none of the code that there is.

use nvar_formats::cuda::{CudaVersion, Target};
use nvar_link::{Harm, ImageFault, Place, Trouble};

use crate::wording::module_names;
use crate::{Change, Code, Finding, demangle, list, module_name, target_flags};

const DRIVER_LINKS: &str =
    "without a linked cubin for the GPU, the driver links the modules anew, from their own cubins or PTX";

pub(super) fn explain(place: &Place, is_link: bool, gpus: &[Target], fault: &ImageFault, trouble: &Trouble) -> Finding {
    let modules = trouble.affected.iter().filter_map(|each| each.module.as_ref());
    let (names, wanted, flags) = (module_names(modules), list(gpus), target_flags(gpus));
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
            let is_special = trouble.harm == Harm::Possible;
            no_image(format!("{subject} has no code for {wanted}: {present}, and no PTX that suits"))
                .notes(
                    is_special
                        .then(|| "that is sound if the program launches these kernels on those GPUs alone".to_owned()),
                )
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

//! The GPU can run none of the HIP code that there is.

use nvar_formats::Platform;
use nvar_formats::hip::TargetId;
use nvar_gpu::{Certainty, HipError};
use nvar_input::Location;

use crate::{Code, Finding, list, target_flags};

pub(super) fn explain(location: &Location, gpus: &[TargetId], error: &HipError, certainty: Certainty) -> Finding {
    let wanted = list(gpus);
    let compile =
        |targets: &[TargetId]| format!("compile and link the sources of {location} with {} too", target_flags(targets));
    let no_image = |cause| Finding::of_launch(Code::NoKernelImage, cause);
    let special = (certainty == Certainty::Possible)
        .then(|| "that is sound if the program launches these kernels on other GPUs alone".to_owned());
    match error {
        HipError::NoCode(targets) => {
            let present =
                if targets.is_empty() { "none at all".to_owned() } else { format!("only for {}", list(targets)) };
            no_image(format!("{location} has no code object for {wanted}: {present}")).notes(special).fix(compile(gpus))
        }
        HipError::NeedsSetting(own) => {
            no_image(format!("{location} has code for {own}, which {wanted} runs only with that setting"))
                .note(format!("rocminfo shows a GPU's settings; name them to be sure, as in --gpu {own}"))
                .fix(format!("compile it for {}, with no setting, to run on any", own.processor()))
        }
        HipError::NoKernels(own) => no_image(format!("the code object for {own} in {location} has no kernel"))
            .notes(special.is_none().then(|| {
                "a device link passes over the objects that were not compiled for its target, and goes on".to_owned()
            }))
            .notes(special)
            .fix(format!("compile its objects with {} too", target_flags([own]))),
        HipError::Compressed { version, runtime } => no_image(format!(
            "{location} has compressed bundles of version {version}, which the runtime of {runtime} cannot read"
        ))
        .fix("compile and link without --offload-compress, or run `nvar repack --compress none` on the file")
        .fix("link with the runtime of the ROCm release whose compiler built it"),
        HipError::NeverLinked => Finding::of_launch(
            Code::MissingDeviceLink,
            format!("no HIP device link covers {location}, so none of its kernels will launch"),
        )
        .fix("link it by the compiler that compiled it, with -fgpu-rdc --hip-link"),
    }
}

pub(super) fn other_platform(present: Platform) -> Finding {
    let named = if present == Platform::Cuda { "AMD's" } else { "NVIDIA's" };
    Finding::of_launch(
        Code::NoKernelImage,
        format!("all the GPU code is {present} code, and the GPUs that were named are {named}"),
    )
}

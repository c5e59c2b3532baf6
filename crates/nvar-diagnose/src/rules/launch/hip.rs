//! The GPU can run none of the HIP code that there is.

use nvar_formats::Platform;
use nvar_formats::hip::TargetId;
use nvar_link::{Harm, HipFault, Place};

use crate::{Code, Finding, list, target_flags};

pub(super) fn explain(place: &Place, gpus: &[TargetId], fault: &HipFault, harm: Harm) -> Finding {
    let wanted = list(gpus);
    let compile =
        |targets: &[TargetId]| format!("compile and link the sources of {place} with {} too", target_flags(targets));
    let no_image = |cause| Finding::of_launch(Code::NoKernelImage, cause);
    let special = (harm == Harm::Possible)
        .then(|| "that is sound if the program launches these kernels on other GPUs alone".to_owned());
    match fault {
        HipFault::NoCode(targets) => {
            let present =
                if targets.is_empty() { "none at all".to_owned() } else { format!("only for {}", list(targets)) };
            no_image(format!("{place} has no code object for {wanted}: {present}")).notes(special).fix(compile(gpus))
        }
        HipFault::NeedsSetting(own) => {
            no_image(format!("{place} has code for {own}, which {wanted} runs only with that setting"))
                .note(format!("rocminfo shows a GPU's settings; name them to be sure, as in --gpu {own}"))
                .fix(format!("compile it for {}, with no setting, to run on any", own.processor()))
        }
        HipFault::NoKernels(own) => no_image(format!("the code object for {own} in {place} has no kernel"))
            .notes(special.is_none().then(|| {
                "a device link passes over the objects that were not compiled for its target, and goes on".to_owned()
            }))
            .notes(special)
            .fix(format!("compile its objects with {} too", target_flags([own]))),
        HipFault::Compressed { version, runtime } => no_image(format!(
            "{place} has compressed bundles of version {version}, which the runtime of {runtime} cannot read"
        ))
        .fix("compile and link without --offload-compress, or run `nvar repack --compress none` on the file")
        .fix("link with the runtime of the ROCm release whose compiler built it"),
        HipFault::NeverLinked => Finding::of_launch(
            Code::MissingDeviceLink,
            format!("no HIP device link covers {place}, so none of its kernels will launch"),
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

//! Writes the findings for binaries that take part in one launch, but use different copies of the CUDA runtime.

use std::path::Path;

use nvar_gpu::{Certainty, LinkName, MixOutcome, Runtime};

use crate::markup::{BECAUSE, list};
use crate::{Code, Finding, FixAction, file_name};

pub(super) const SHARED_RUNTIME: &str = "the shared runtime: -lcudart, or nvcc's --cudart shared";

pub(super) fn mix(link: &LinkName, of_link: &Runtime, user: &Path, of_user: &Runtime, mix: MixOutcome) -> Finding {
    let name = |runtime: &Runtime| match runtime {
        Runtime::Static => "its own static runtime".to_owned(),
        Runtime::Shared(path) => file_name(path),
    };
    let change = FixAction::ShareRuntime(vec![link.binary.clone(), user.to_owned()]);
    let (owner, user) = (file_name(&link.binary), file_name(user));
    let cause = format!(
        "the device link in {owner} spans two CUDA runtimes{BECAUSE}{owner} uses {}, and {user} uses {}",
        name(of_link),
        name(of_user)
    );
    let effect = match mix {
        MixOutcome::Fails => {
            "before CUDA 13, a runtime does not know an image that another has registered, and the launch fails"
        }
        MixOutcome::Hangs => {
            "with CUDA 13, a launch from a static runtime hangs or crashes if the shared runtime, or another release, \
             registered the image"
        }
        MixOutcome::Works => "this happens to work with CUDA 13, and fails with CUDA 12",
    };
    let sides = [(&owner, of_link), (&user, of_user)].into_iter();
    let with_static = list(sides.filter(|(_, runtime)| **runtime == Runtime::Static).map(|(binary, _)| binary));
    let fix = if with_static.is_empty() {
        format!("build {owner} and {user} with the same major version of CUDA")
    } else {
        format!("link {with_static} with {SHARED_RUNTIME}")
    };
    Finding::of_launch(Code::RuntimeMix, cause)
        .note(effect)
        .fix(fix)
        .changing((*of_link == Runtime::Static || *of_user == Runtime::Static).then_some(change))
}

pub(super) fn foreign_stub(user: &Path, owner: &Path, certainty: Certainty) -> Finding {
    let code = if certainty == Certainty::FromSomeCopies { Code::ModuleCopies } else { Code::RuntimeMix };
    let change = FixAction::ShareRuntime(vec![user.to_owned(), owner.to_owned()]);
    let (user, owner) = (file_name(user), file_name(owner));
    Finding::of_launch(
        code,
        format!(
            "kernels of {user} are preempted by their copies in {owner}{BECAUSE}{owner} uses a different CUDA runtime"
        ),
    )
    .note("unless the compiler has inlined the call, such a launch does nothing, and its caller sees no error")
    .fix(format!("link both with {SHARED_RUNTIME}"))
    .changing(change)
}

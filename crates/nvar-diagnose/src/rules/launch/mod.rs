//! The binaries link and load, and yet kernels will not launch, or not as their authors meant.

mod copies;
pub(super) mod doubt;
mod hip;
mod image;
mod registration;
mod remedy;
mod runtime;
mod stale;

use nvar_link::{Harm, LaunchFault, Stage, Trouble};

use super::context::Context;
use crate::{Finding, Severity};

pub(super) fn explain(context: &Context) -> Vec<Finding> {
    let troubles = &context.outcome.launch.troubles;
    troubles
        .iter()
        .flat_map(|trouble| causes(context, trouble).into_iter().map(|finding| complete(finding, trouble)))
        .collect()
}

fn causes<'a>(context: &Context<'a>, trouble: &'a Trouble) -> Vec<Finding> {
    vec![match &trouble.fault {
        LaunchFault::Unregistered { link, absent } => {
            return registration::explain(context, link, absent, &trouble.remedies);
        }
        LaunchFault::Surplus(repeats) => copies::surplus(repeats, &trouble.remedies),
        LaunchFault::Overflow(repeats) => copies::overflow(repeats, &trouble.remedies),
        LaunchFault::VariableCopies { links, variables } => copies::variables(links, variables),
        LaunchFault::RuntimeMix { link, of_link, user, of_user, mix } => {
            runtime::mix(link, of_link, user, of_user, *mix)
        }
        LaunchFault::ForeignStub { user, owner } => runtime::foreign_stub(user, owner, trouble.harm),
        LaunchFault::Image { place, is_link, gpus, fault } => image::explain(place, *is_link, gpus, fault, trouble),
        LaunchFault::OldDriver { place, runtime_major, driver } => image::old_driver(place, *runtime_major, *driver),
        LaunchFault::Hip { place, gpus, fault } => hip::explain(place, gpus, fault, trouble.harm),
        LaunchFault::KernelsWithoutCode { place, gpus, .. } => image::kernels_without_code(place, gpus),
        LaunchFault::HostPassOnly { place, callers, .. } => image::host_pass_only(place, callers),
        LaunchFault::OffloadEntriesWithoutCode(place) => image::offload_entries_without_code(place),
        LaunchFault::OtherPlatform(present) => hip::other_platform(*present),
        LaunchFault::Stale(stale) => stale::explain(stale),
    }]
}

fn complete(finding: Finding, trouble: &Trouble) -> Finding {
    let severity = if trouble.harm == Harm::Certain { Severity::Error } else { Severity::Warning };
    let depends = "another binary has these modules too, so it depends on whose host code makes the launch";
    Finding {
        stage: Stage::Launch,
        severity,
        facts: (&trouble.fault).into(),
        affected: trouble.affected.clone(),
        ..finding
    }
    .notes((trouble.harm == Harm::FromSomeCopies).then(|| depends.to_owned()))
}

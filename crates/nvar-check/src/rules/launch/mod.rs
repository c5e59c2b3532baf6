//! The binaries link and load, and yet kernels will not launch, or not as their authors meant.

mod copies;
mod fix;
mod hip;
mod image;
mod registration;
mod runtime;
mod stale;

use nvar_gpu::{Certainty, LaunchError, LaunchProblem};

use super::context::Context;
use crate::outcome::Stage;
use crate::{Finding, Severity};

pub(super) fn explain(context: &Context) -> Vec<Finding> {
    let problems = &context.outcome.launch.problems;
    problems
        .iter()
        .flat_map(|problem| causes(context, problem).into_iter().map(|finding| complete(finding, problem)))
        .collect()
}

fn causes<'a>(context: &Context<'a>, problem: &'a LaunchProblem) -> Vec<Finding> {
    vec![match &problem.error {
        LaunchError::Unregistered { link, absent } => {
            return registration::explain(context, link, absent, &problem.fixes);
        }
        LaunchError::Surplus(repeats) => copies::surplus(repeats, &problem.fixes),
        LaunchError::Overflow(repeats) => copies::overflow(repeats, &problem.fixes),
        LaunchError::VariableCopies { links, variables } => copies::variables(links, variables),
        LaunchError::RuntimeMix { link, of_link, user, of_user, mix } => {
            runtime::mix(link, of_link, user, of_user, *mix)
        }
        LaunchError::ForeignStub { user, owner } => runtime::foreign_stub(user, owner, problem.certainty),
        LaunchError::Image { location, is_link, gpus, error } => {
            image::explain(location, *is_link, gpus, error, problem)
        }
        LaunchError::OldDriver { location, runtime_major, driver } => {
            image::old_driver(location, *runtime_major, *driver)
        }
        LaunchError::Hip { location, gpus, error } => hip::explain(location, gpus, error, problem.certainty),
        LaunchError::KernelsWithoutCode { location, gpus, .. } => image::kernels_without_code(location, gpus),
        LaunchError::HostPassOnly { location, callers, .. } => image::host_pass_only(location, callers),
        LaunchError::OffloadEntriesWithoutCode(location) => image::offload_entries_without_code(location),
        LaunchError::OtherPlatform(present) => hip::other_platform(*present),
        LaunchError::Stale(stale) => stale::explain(stale),
    }]
}

fn complete(finding: Finding, problem: &LaunchProblem) -> Finding {
    let severity = if problem.certainty == Certainty::Certain { Severity::Error } else { Severity::Warning };
    let depends = "another binary has these modules too, so it depends on whose host code makes the launch";
    Finding {
        stage: Stage::Launch,
        severity,
        facts: (&problem.error).into(),
        affected: problem.affected.clone(),
        ..finding
    }
    .notes((problem.certainty == Certainty::FromSomeCopies).then(|| depends.to_owned()))
}

//! Writes the findings for binaries that link and load, but whose kernels will not launch or will run the wrong code.

mod image;
mod registration;
mod runtime;

use nvar_formats::IndexMap;
use nvar_gpu::{Certainty, LaunchError, LaunchProblem, LinkName, MissingCall};

use crate::outcome::Stage;
use crate::rules::context::Context;
use crate::rules::stale_device_link::StaleModules;
use crate::{Finding, Severity};

pub(super) fn explain(context: &Context) -> Vec<Finding> {
    let problems = &context.outcome.launch.problems;
    // A stale device link comes first, since it also explains the device links whose calls it takes.
    let mut stale: IndexMap<_, _> = problems.iter().filter_map(|problem| stale_link(context, problem)).collect();
    let mut others = Vec::new();
    for problem in problems {
        match &problem.error {
            LaunchError::Unregistered { link, .. } if stale.contains_key(link) => {}
            LaunchError::Unregistered { missing_calls, .. }
                if let Some(winner) = missing_calls.iter().find_map(|call| stale.get_index_of(winner_of(call)?)) =>
            {
                stale[winner].affected.extend(problem.affected.iter().cloned());
                if problem.certainty == Certainty::Certain {
                    stale[winner].severity = Severity::Error;
                }
            }
            // A device link that no kernel or variable depends on is worth a finding only if it is stale.
            LaunchError::Unregistered { .. } if problem.affected.is_empty() => {}
            _ => others.extend(causes(context, problem).into_iter().map(|finding| complete(finding, problem))),
        }
    }
    stale.into_values().chain(others).collect()
}

/// Returns the finding for a device link that never registers because it waits for the old build of a module.
fn stale_link<'a>(context: &Context<'a>, problem: &'a LaunchProblem) -> Option<(&'a LinkName, Finding)> {
    let LaunchError::Unregistered { link, modules, missing_calls } = &problem.error else { return None };
    let mut stale = StaleModules::default();
    for call in missing_calls {
        if let MissingCall::NoHostCode { wrapper, .. } = call {
            stale.add(context, wrapper, |id| modules.contains(id));
        }
    }
    let mut finding = stale.finding(context, &link.binary)?.note(registration::COUNTING);
    finding.subjects.iter_mut().for_each(|subject| subject.message.clear());
    Some((link, complete(finding, problem)))
}

fn winner_of(call: &MissingCall) -> Option<&LinkName> {
    if let MissingCall::Diverted { to, .. } = call { Some(to) } else { None }
}

/// The match has no catch-all, so that a new error cannot go without a finding.
fn causes<'a>(context: &Context<'a>, problem: &'a LaunchProblem) -> Vec<Finding> {
    vec![match &problem.error {
        LaunchError::Unregistered { link, missing_calls, .. } => {
            return registration::explain(context, link, missing_calls, &problem.fixes);
        }
        LaunchError::ExtraCalls(repeats) => registration::extra_calls(repeats, &problem.fixes),
        LaunchError::Overflow(repeats) => registration::overflow(repeats, &problem.fixes),
        LaunchError::VariableCopies { links, variables } => registration::variables(links, variables),
        LaunchError::RuntimeMix { link, of_link, user, of_user, mix } => {
            runtime::mix(link, of_link, user, of_user, *mix)
        }
        LaunchError::ForeignStub { user, owner } => runtime::foreign_stub(user, owner, problem.certainty),
        LaunchError::Image { location, is_link, gpus, error } => {
            image::explain_cuda(location, *is_link, gpus, error, problem)
        }
        LaunchError::OldDriver { location, runtime_major, driver } => {
            image::old_driver(location, *runtime_major, *driver)
        }
        LaunchError::Hip { location, gpus, error } => image::explain_hip(location, gpus, error, problem.certainty),
        LaunchError::KernelsWithoutCode { location, gpus, .. } => image::kernels_without_code(location, gpus),
        LaunchError::HostPassOnly { location, callers, .. } => image::host_pass_only(location, callers),
        LaunchError::NoRegionTable(location) => image::without_region_table(location),
        LaunchError::NeverLinked { locations, kind } => image::never_linked(context, locations, *kind),
        LaunchError::OtherPlatform(present) => image::other_platform(*present),
        LaunchError::Stale(stale) => registration::stale(stale),
    }]
}

/// Adds what all launch findings have in common. A failure that is not certain is a warning.
fn complete(mut finding: Finding, problem: &LaunchProblem) -> Finding {
    if let Some(kind) = problem.offload_kind {
        finding = image::of_offload_link(finding, kind, &problem.error);
    }
    if problem.is_pruned {
        finding.notes = vec!["`nvar prune` has removed that code".to_owned()];
        finding.fixes = vec!["reinstall or rebuild the file, and prune it for these GPUs too".to_owned()];
        finding.changes.clear();
    }
    let severity = if problem.certainty == Certainty::Certain { finding.severity } else { Severity::Warning };
    let depends = "another binary has these modules too, so the result depends on which one launches the kernel";
    Finding {
        stage: Stage::Launch,
        severity,
        facts: (&problem.error).into(),
        affected: problem.affected.clone(),
        ..finding
    }
    .note_if(problem.certainty == Certainty::FromSomeCopies, depends)
}

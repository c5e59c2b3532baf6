//! Finds the binaries whose kernels will not launch on a GPU. Each binary is checked alone, unless the answer depends
//! on the libraries that it loads.

use indexmap::IndexSet;
use nvar_formats::GpuTarget;
use nvar_gpu::{Hardware, Launch, LaunchError, LaunchProblem, launch_of_file, models};
use nvar_input::{AtLocation, InputError, Location, SymbolFilter, Unknown};
use nvar_link::LaunchSimulator;

use super::release::{Release, ReleaseBinary};
use super::{Progress, par_map_with_progress};
use crate::checker::Checker;
use crate::finding::{Finding, Subject};
use crate::outcome::{Outcome, Stage};
use crate::unresolved::load;
use crate::{Code, unreadable};

pub(crate) fn check(release: &Release, gpus: &[GpuTarget], checker: Checker, progress: &dyn Progress) -> Vec<Finding> {
    let launcher = &LaunchSimulator::new(Hardware::with_gpus(gpus));
    let is_checked = |binary: &&ReleaseBinary| !gpus.is_empty() && !models::is_part_of_driver(&binary.file.path);
    let all = Vec::from_iter(release.binaries.iter().filter(is_checked));
    let launches =
        par_map_with_progress(progress, "matching GPUs", &all, |binary| check_binary(release, binary, launcher));
    let explain = |launch| checker.explain(&[Outcome::of_launch(launch)], &[], &SymbolFilter::new(&[])).findings;

    let (mut findings, mut of_release) = (Vec::new(), Launch::default());
    for (binary, launch) in all.into_iter().zip(launches) {
        match launch {
            Ok(launch) => {
                of_release.platforms.extend(&launch.platforms);
                findings.extend(explain(launch).into_iter().map(|finding| name_library(finding, binary)));
            }
            Err(error) => findings.push(unreadable(&error, Stage::Launch).hiding_the_verdict()),
        }
    }
    of_release.warn_of_other_vendor(&launcher.hardware);
    findings.extend(explain(of_release));
    findings
}

fn check_binary(release: &Release, binary: &ReleaseBinary, launcher: &LaunchSimulator) -> Result<Launch, InputError> {
    let location = Location::file(&binary.file.path);
    let bytes = release.system.read(&location.file).at(&location)?;
    let alone = launch_of_file(&location, &bytes, &launcher.hardware)?;
    bytes.release_pages();
    // The modules of its device link may be in other binaries, and only the HIP runtime's file shows its release.
    let needs_process = |unknown: &Unknown| {
        matches!(unknown, Unknown::LinkCode { module: Some(_), .. } | Unknown::HipCompression { .. })
    };
    if !alone.unknowns.iter().any(needs_process) {
        return Ok(alone);
    }
    let outcome = load(release.system, &location.file, &[], release.loader_env_of(binary), launcher)?;
    if outcome.launch.platforms.is_empty() {
        return Ok(alone);
    }
    let is_own = |problem: &LaunchProblem| match &problem.error {
        LaunchError::Image { location: own, .. }
        | LaunchError::Hip { location: own, .. }
        | LaunchError::HostPassOnly { location: own, .. }
        | LaunchError::KernelsWithoutCode { location: own, .. } => own.file.file_name() == location.file.file_name(),
        _ => false,
    };
    let Launch { problems, unknowns, .. } = outcome.launch;
    Ok(Launch { problems: problems.into_iter().filter(is_own).collect(), unknowns, ..alone })
}

/// Adds the binary as a subject, so that a baseline can accept each binary and GPU separately.
fn name_library(mut finding: Finding, binary: &ReleaseBinary) -> Finding {
    if finding.code == Code::NoKernelImage {
        finding.subjects.push(Subject {
            library: Some(binary.file.name.as_str().into()),
            targets: IndexSet::<GpuTarget>::from_iter(finding.facts.gpus.iter().copied()).into_iter().collect(),
            defined_in: vec![Location::file(&binary.file.path)],
            ..Subject::default()
        });
    }
    finding
}

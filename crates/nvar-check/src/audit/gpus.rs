//! Finds the files whose kernels will not launch on a GPU, and sums up what each GPU gets from each. A binary is checked
//! alone, unless the answer depends on the libraries that it loads.

use std::path::PathBuf;

use hashbrown::HashSet;
use nvar_formats::{GpuTarget, IndexMap, IndexSet};
use nvar_gpu::compat::{CodeForGpu, Summaries, Summary, launch_and_summaries};
use nvar_gpu::inspect::Binary;
use nvar_gpu::{Hardware, Launch, LaunchError, LaunchProblem};
use nvar_input::known_libraries::{is_driver_library, is_nvidia_library};
use nvar_input::{InputError, Location, Packages, SymbolFilter, Unknown};
use nvar_link::LaunchSimulator;

use super::listing::File;
use super::packages::library_key;
use super::release::{Release, ReleaseBinary};
use super::{Progress, par_map_with_progress};
use crate::checker::Checker;
use crate::finding::{Finding, Subject};
use crate::outcome::{Outcome, Stage};
use crate::unresolved::load;
use crate::wording::file_names;
use crate::{Code, unreadable};

/// A file that may have GPU code, with its binary if the loader can load it.
type Candidate<'r> = (&'r File, Option<&'r ReleaseBinary>);

/// The result for one file.
struct Checked {
    launch: Launch,
    summaries: Option<Summaries>,
}

/// Adds each file that has kernels to `with_kernels`.
pub(super) fn check(
    release: &Release,
    packages: &Packages,
    launcher: &LaunchSimulator,
    checker: Checker,
    with_kernels: &mut IndexMap<PathBuf, (File, Summaries)>,
    progress: &dyn Progress,
) -> Vec<Finding> {
    let hardware = &launcher.hardware;
    let has_gpus = !hardware.all_gpus().is_empty();
    // Searching the plain data of every binary takes long. Without a GPU to check, only the likely ones are searched.
    let may_have_code = |binary: &&ReleaseBinary| {
        let File { path, is_named, .. } = &binary.file;
        let is_likely =
            || binary.has_gpu_code || *is_named || is_nvidia_library(path) || packages.owner(path).is_some();
        // The driver's libraries hold GPU code for internal use, which no program launches.
        !is_driver_library(path) && (has_gpus || is_likely())
    };
    let binaries = release.binaries.iter().filter(may_have_code).map(|binary| (&binary.file, Some(binary)));
    let all = Vec::from_iter(binaries.chain(release.unloaded.iter().map(|file| (file, None))));
    let results = par_map_with_progress(progress, "matching GPUs", &all, |&file| check_file(release, file, launcher));

    let mut working = HashSet::new();
    for ((file, _), checked) in all.iter().zip(&results) {
        let Ok(Checked { summaries: Some(summaries), .. }) = checked else { continue };
        let key = library_key(packages, &file.path);
        let gpus = summaries.iter().filter(|(_, summary)| summary.works_with(hardware.driver));
        working.extend(gpus.map(|&(gpu, _)| (key.clone(), gpu)));
    }
    let explain = |launch| checker.explain(&[Outcome::of_launch(launch)], &[], &SymbolFilter::new(&[])).findings;
    let (mut findings, mut of_release) = (Vec::new(), Launch::default());
    for (candidate @ (file, _), result) in all.into_iter().zip(results) {
        let result = result.and_then(|checked| {
            let Some(summaries) = checked.summaries else { return Ok(checked.launch) };
            let key = library_key(packages, &file.path);
            let is_replaced = |&&(gpu, own): &&(GpuTarget, Summary)| {
                !own.works_with(hardware.driver) && working.contains(&(key.clone(), gpu))
            };
            let replaced = Vec::from_iter(summaries.iter().filter(is_replaced).map(|&(gpu, _)| gpu));
            with_kernels.insert(file.path.clone(), (file.clone(), summaries));
            without_gpus(release, candidate, hardware, &replaced, checked.launch)
        });
        match result {
            Ok(launch) => {
                of_release.platforms.extend(&launch.platforms);
                findings.extend(explain(launch).into_iter().map(|finding| name_library(finding, file)));
            }
            Err(error) => findings.push(unreadable(&error, Stage::Launch).hiding_the_verdict()),
        }
    }
    gather_old_driver(&mut findings, hardware);
    of_release.warn_of_other_vendor(hardware);
    findings.extend(explain(of_release));
    findings
}

/// Replaces the findings that the driver is too old by one for each cause, since an environment has dozens of such files.
fn gather_old_driver(findings: &mut Vec<Finding>, hardware: &Hardware) {
    let mut by_cause: IndexMap<_, Vec<Finding>> = IndexMap::default();
    for finding in findings.extract_if(.., |finding| finding.code == Code::DriverTooOld && finding.is_error()) {
        // The first fix names the driver that is needed.
        by_cause.entry((finding.facts.cause, finding.fixes.first().cloned())).or_default().push(finding);
    }
    let gathered = by_cause.into_values().filter_map(|mut all| {
        let files = Vec::from_iter(all.iter().flat_map(|finding| finding.facts.files.clone()));
        let (is_alone, mut first) = (all.len() == 1, all.swap_remove(0));
        if !is_alone {
            first.cause = format!("a driver for CUDA {} is too old for {}", hardware.driver?, file_names(&files));
            (first.facts.files, first.affected, first.changes) = (files, Vec::new(), Vec::new());
            first.fixes.truncate(1);
            first = first.fix(format!("install builds of these files for CUDA {} or earlier", hardware.driver?));
        }
        Some(first)
    });
    findings.splice(..0, gathered);
}

/// Checks a file again without the GPUs for which its package has another build that works.
fn without_gpus(
    release: &Release,
    file: Candidate,
    hardware: &Hardware,
    replaced: &[GpuTarget],
    launch: Launch,
) -> Result<Launch, InputError> {
    if replaced.is_empty() {
        return Ok(launch);
    }
    let gpus = Vec::from_iter(hardware.all_gpus().into_iter().filter(|gpu| !replaced.contains(gpu)));
    let driver = hardware.driver.filter(|_| !gpus.is_empty());
    Ok(check_file(release, file, &LaunchSimulator::new(Hardware { driver, ..Hardware::with_gpus(&gpus) }))?.launch)
}

fn check_file(release: &Release, (file, binary): Candidate, launcher: &LaunchSimulator) -> Result<Checked, InputError> {
    let opened = Binary::open(release.system, &file.path)?;
    let (mut launch, mut summaries) = launch_and_summaries(&opened.contents()?, &launcher.hardware)?;
    // The modules of its device link may be in other binaries, and only the HIP runtime's file shows its release.
    let needs_process = |unknown: &Unknown| {
        matches!(unknown, Unknown::LinkCode { module: Some(_), .. } | Unknown::HipCompression { .. })
    };
    if let Some(binary) = binary.filter(|_| launch.unknowns.iter().any(needs_process)) {
        launch = in_process(release, binary, launcher, launch)?;
    }
    // A summary comes from the headers alone, and the launch also from the images and the process.
    let is_checked = !launcher.hardware.all_gpus().is_empty();
    for (gpu, summary) in summaries.iter_mut().flatten().filter(|_| is_checked) {
        let code = match (summary.code, launch.lacks_code_for(*gpu), launch.unknowns.is_empty()) {
            (_, true, _) if summary.works_with(launcher.hardware.driver) => CodeForGpu::Partial,
            (CodeForGpu::Unknown, true, _) => CodeForGpu::Nothing,
            (CodeForGpu::Unknown, false, true) if gpu.hip().is_some() => CodeForGpu::Native,
            (CodeForGpu::Unknown, false, true) => CodeForGpu::JustInTime,
            _ => continue,
        };
        *summary = Summary::without_driver(code);
    }
    Ok(Checked { launch, summaries })
}

fn in_process(
    release: &Release,
    binary: &ReleaseBinary,
    launcher: &LaunchSimulator,
    alone: Launch,
) -> Result<Launch, InputError> {
    let path = &binary.file.path;
    let outcome = load(release.system, path, release.loader_env_of(binary), launcher)?;
    if outcome.launch.platforms.is_empty() {
        return Ok(alone);
    }
    let is_own = |problem: &LaunchProblem| match &problem.error {
        LaunchError::Image { location: own, .. }
        | LaunchError::Hip { location: own, .. }
        | LaunchError::OldDriver { location: own, .. }
        | LaunchError::HostPassOnly { location: own, .. }
        | LaunchError::KernelsWithoutCode { location: own, .. } => own.file.file_name() == path.file_name(),
        _ => false,
    };
    let Launch { problems, unknowns, .. } = outcome.launch;
    Ok(Launch { problems: problems.into_iter().filter(is_own).collect(), unknowns, ..alone })
}

/// Adds the file as a subject, so that a baseline can accept each file and GPU separately.
fn name_library(mut finding: Finding, file: &File) -> Finding {
    if finding.code == Code::NoKernelImage {
        finding.subjects.push(Subject {
            library: Some(file.name.as_str().into()),
            targets: IndexSet::<GpuTarget>::from_iter(finding.facts.gpus.iter().copied()).into_iter().collect(),
            defined_in: vec![Location::file(&file.path)],
            ..Subject::default()
        });
    }
    finding
}

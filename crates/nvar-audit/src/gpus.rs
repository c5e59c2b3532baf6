//! The binaries whose kernels will not launch on a GPU. Each is judged alone, unless the answer depends on its process.

use indexmap::IndexSet;
use nvar_diagnose::{Checker, Code, Finding, Subject, SymbolFilter, unreadable};
use nvar_formats::GpuTarget;
use nvar_link::{
    AtPlace, Hardware, InputError, Launch, LaunchDoubt, LaunchFault, Outcome, Place, Stage, Trouble, launch_of_file,
    load, models,
};

use crate::progress::{Progress, in_turn};
use crate::release::{Binary, Release};

pub(crate) fn check(release: &Release, gpus: &[GpuTarget], checker: Checker, progress: &dyn Progress) -> Vec<Finding> {
    let hardware = &Hardware::with_gpus(gpus);
    let is_judged = |binary: &&Binary| !gpus.is_empty() && !models::is_part_of_driver(&binary.file.path);
    let all = Vec::from_iter(release.binaries.iter().filter(is_judged));
    let launches = in_turn(progress, "matching GPUs", &all, |binary| judge(release, binary, hardware));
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
    of_release.warn_of_other_vendor(hardware);
    findings.extend(explain(of_release));
    findings
}

fn judge(release: &Release, binary: &Binary, hardware: &Hardware) -> Result<Launch, InputError> {
    let place = Place::file(&binary.file.path);
    let bytes = release.system.read(&place.file).at(&place)?;
    let alone = launch_of_file(&place, &bytes, hardware)?;
    bytes.set_aside();
    // The modules of its device link may be in other binaries, and only the HIP runtime's own file tells its release.
    let needs_process = |doubt: &LaunchDoubt| {
        matches!(doubt, LaunchDoubt::Code { module: Some(_), .. } | LaunchDoubt::HipCompression { .. })
    };
    if !alone.doubts.iter().any(needs_process) {
        return Ok(alone);
    }
    let outcome = load(release.system, &place.file, &[], release.site_of(binary), hardware)?;
    if outcome.launch.platforms.is_empty() {
        return Ok(alone);
    }
    let is_own = |trouble: &Trouble| match &trouble.fault {
        LaunchFault::Image { place: own, .. }
        | LaunchFault::Hip { place: own, .. }
        | LaunchFault::HostPassOnly { place: own, .. }
        | LaunchFault::KernelsWithoutCode { place: own, .. } => own.file.file_name() == place.file.file_name(),
        _ => false,
    };
    let Launch { troubles, doubts, .. } = outcome.launch;
    Ok(Launch { troubles: troubles.into_iter().filter(is_own).collect(), doubts, ..alone })
}

fn name_library(mut finding: Finding, binary: &Binary) -> Finding {
    if finding.code == Code::NoKernelImage {
        finding.subjects.push(Subject {
            library: Some(binary.file.name.as_str().into()),
            targets: IndexSet::<GpuTarget>::from_iter(finding.facts.gpus.iter().copied()).into_iter().collect(),
            defined_in: vec![Place::file(&binary.file.path)],
            ..Subject::default()
        });
    }
    finding
}

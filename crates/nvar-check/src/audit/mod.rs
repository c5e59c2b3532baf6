//! Checks a whole installed release, whose areas overlay each other: its loads, device archives, plugins and GPUs.
//!
//! `listing` finds the files, `overlay` decides which copies load, and `release` reads those. The other modules each make
//! one kind of check, and `rebuild` and `packages` then sum up the results.

mod archives;
mod gpus;
mod hip_archives;
mod listing;
mod loads;
mod other_files;
mod overlay;
mod packages;
mod plugins;
mod rebuild;
mod release;
mod sysroot;

use std::path::{Path, PathBuf};

use hashbrown::HashSet;
use nvar_formats::IndexMap;
use nvar_gpu::Hardware;
use nvar_input::{InputError, Packages, conventions, map_if_large};
use nvar_link::LaunchSimulator;

use self::listing::File;
use self::release::Release;
use self::sysroot::Sysroot;
use crate::report::Rebuilds;
use crate::scram::Areas;
use crate::{Checker, Count, Finding, Report, SharedSearch, Stage, executable_stack, unreadable};

/// Receives the progress of each phase of an audit.
pub trait Progress: Sync {
    fn start(&self, phase: &'static str, count: usize);
    fn advance(&self);
}

/// Runs `work` on all cores, reports its progress, and returns the results in the order of `items`.
fn par_map_with_progress<'i, T: Sync, R: Send>(
    progress: &dyn Progress,
    phase: &'static str,
    items: &'i [T],
    work: impl Fn(&'i T) -> R + Sync + Send,
) -> Vec<R> {
    progress.start(phase, items.len());
    // A wheel may have only a few binaries, but large ones.
    map_if_large(items, true, |item| {
        let result = work(item);
        progress.advance();
        result
    })
}

/// Checks a release. The files of an earlier area hide those of later ones. Each file is read many times, so the
/// checker's file system should cache them. `sysroot` must be a real path.
pub fn audit(
    checker: Checker,
    roots: &[PathBuf],
    hardware: &Hardware,
    sysroot: Option<&Path>,
    progress: &dyn Progress,
) -> Result<Report, InputError> {
    let rooted = sysroot.map(|root| Sysroot::new(checker.system, root));
    let checker = Checker { system: rooted.as_ref().map_or(checker.system, |rooted| rooted), ..checker };
    let launcher = &LaunchSimulator::new(Hardware { wants_coverage: false, ..hardware.clone() });
    let (mut unread, mut skipped) = (Vec::new(), Vec::new());
    let files = listing::list(checker.system, roots, &mut unread, &mut skipped)?;
    let areas = &scram_areas(checker, roots, &files);
    let packages = &Packages::read(checker.system, files.iter().map(|file| &*file.path), roots);
    let (mut findings, mut rebuilds, mut checked) = (Vec::new(), Rebuilds::default(), HashSet::new());
    let mut with_kernels = IndexMap::default();
    for microarchitecture in overlay::microarchitectures(&files) {
        let mut release =
            Release::read(checker.system, overlay::searched(&files, microarchitecture), sysroot, progress);
        let shared = SharedSearch::new(std::mem::take(&mut release.directories));
        let checker = Checker { shared: Some(&shared), ..checker };
        let of_gpus = gpus::check(&release, packages, launcher, checker, &mut with_kernels, progress);
        let mut own = check(&release, areas, of_gpus, checker, progress);
        own.extend(
            unread.iter().chain(&release.unread).map(|error| unreadable(error, Stage::Load).hiding_the_verdict()),
        );
        skipped.extend(rebuild::without_deleted(&mut own, areas));
        areas.restate(&mut own, None);
        rebuild::add(&release, areas, &mut own, &mut rebuilds);

        let earlier = HashSet::<_>::from_iter(findings.iter().map(Finding::key_for_any_microarchitecture));
        findings.extend(own.into_iter().filter(|finding| !earlier.contains(&finding.key_for_any_microarchitecture())));
        skipped.append(&mut release.skipped);
        let kind = |is_program| if is_program { Count::Programs } else { Count::SharedObjects };
        checked.extend(release.binaries.iter().map(|binary| (kind(binary.is_program), binary.file.path.clone())));
        checked.extend(release.unloaded.iter().map(|file| (Count::Files, file.path.clone())));
        let archives = release.archives.values().chain(release.hip_archives.values());
        checked.extend(archives.map(|copies| (Count::DeviceArchives, copies[0].path.clone())));
    }
    let count = |kind| (kind, checked.iter().filter(|(own, _)| *own == kind).count());
    let counts = Vec::from([Count::SharedObjects, Count::Programs, Count::DeviceArchives].map(count));
    packages::gather_missing_libraries(packages, &mut findings);
    let mut listed = HashSet::new();
    skipped.retain(|each| listed.insert(each.path.clone()));
    let mut report =
        Report::new(findings, [&counts[..], &[count(Count::Files)]].concat()).with_gpus(hardware.all_gpus().len());
    (report.packages, report.driver) = (Some(packages::table(packages, &with_kernels, hardware)), hardware.driver);
    (report.counts, report.skipped, report.files, report.rebuilds) = (counts, skipped, roots.to_vec(), Some(rebuilds));
    Ok(report)
}

/// Returns the audited areas if they are laid out as SCRAM's, followed by any others that SCRAM's variables name.
fn scram_areas<'a>(checker: Checker<'a>, roots: &[PathBuf], files: &[File]) -> Areas<'a> {
    let own = checker.system.variable(conventions::ARCHITECTURE_VARIABLE);
    let is_of_scram =
        |file: &File| conventions::is_architecture(&file.variant) || own.as_deref() == Some(file.variant.as_os_str());
    let mut all = if files.iter().any(is_of_scram) { roots.to_vec() } else { Vec::new() };
    let audited = Vec::from_iter(all.iter().map(|root| checker.system.identity(root).ok()));
    let named = checker.path_around(&[]).areas.into_iter().map(|area| area.root);
    all.extend(named.filter(|root| !audited.contains(&checker.system.identity(root).ok())));
    Areas::new(checker.system, all)
}

/// Checks the copies that load on one micro-architecture.
fn check(
    release: &Release,
    areas: &Areas,
    of_gpus: Vec<Finding>,
    checker: Checker,
    progress: &dyn Progress,
) -> Vec<Finding> {
    let roots = release.roots();
    let mut findings = loads::check(release, &roots, checker, progress);
    findings.extend(hip_archives::check(release, areas, progress));
    findings.extend(archives::check(release, progress));
    findings.extend(plugins::check(release, &roots, checker, progress));
    findings.extend(of_gpus);

    let libraries = release.binaries.iter().filter(|binary| !binary.is_program && binary.needs_executable_stack);
    let libraries = Vec::from_iter(libraries.map(|binary| binary.file.path.clone()));
    let archives = || release.archives.values().flatten().map(|file| file.path.clone()).collect();
    executable_stack::add_findings(release.system, &libraries, archives, &mut findings);

    // A binary is checked both alone and in the processes that load it, which may give the same finding twice.
    let mut seen = HashSet::new();
    findings.retain(|finding| {
        finding.stage != Stage::Launch || !finding.hides_verdict || seen.insert(finding.facts.clone())
    });
    findings
}

//! Checks a whole installed release, whose areas overlay each other: its loads, device archives, plugins and GPUs.

mod archives;
mod gpus;
mod listing;
mod other_files;
mod plugins;
mod release;

use std::path::PathBuf;

use hashbrown::HashSet;
use nvar_formats::GpuTarget;
use nvar_input::{InputError, map_in_order};

use self::release::{BinaryIndex, Release};
use crate::{Checker, Count, Origin, Product, Report, Stage, unreadable};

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
    map_in_order(items, |item| {
        let result = work(item);
        progress.advance();
        result
    })
}

/// Checks a release. The files of an earlier area hide those of later ones. Each file is read many times, so the
/// checker's file system should cache them.
pub fn audit(
    checker: Checker,
    areas: &[PathBuf],
    gpus: &[GpuTarget],
    progress: &dyn Progress,
) -> Result<Report, InputError> {
    let mut release = Release::read(checker.system, areas, progress)?;
    let skipped = std::mem::take(&mut release.skipped);
    let checker = Checker { directories: &release.directories, ..checker };

    let roots = release.roots();
    let product = |&root: &BinaryIndex| {
        let binary = &release.binaries[root];
        Product {
            path: binary.file.path.clone(),
            is_program: binary.is_program,
            loader_env: release.loader_env_of(binary),
        }
    };
    let products = Vec::from_iter(roots.iter().map(product));
    progress.start("loading", products.len());
    let of_loads = checker.products(&products, &|| progress.advance()).into_iter();
    let mut findings = Vec::from_iter(
        of_loads.map(|(root, finding)| finding.at(Origin::of_file("the load of", &products[root].path))),
    );

    findings.extend(archives::check(&release, progress));
    findings.extend(plugins::check(&release, &roots, checker, progress));
    findings.extend(gpus::check(&release, gpus, checker, progress));
    findings.extend(release.unread.iter().map(|error| unreadable(error, Stage::Load).hiding_the_verdict()));
    let count = |is_program| release.binaries.iter().filter(|binary| binary.is_program == is_program).count();
    let counts = vec![
        (Count::SharedObjects, count(false)),
        (Count::Programs, count(true)),
        (Count::DeviceArchives, release.archives.len()),
    ];
    // A binary is checked both alone and in the processes that load it, which may give the same finding twice.
    let mut seen = HashSet::new();
    findings.retain(|finding| {
        finding.stage != Stage::Launch || !finding.hides_verdict || seen.insert(finding.facts.clone())
    });
    let mut report = Report::new(findings, counts.clone()).with_gpus(gpus.len());
    (report.counts, report.skipped, report.files) = (counts, skipped, areas.to_vec());
    Ok(report)
}

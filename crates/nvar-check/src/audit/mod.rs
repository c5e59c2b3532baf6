//! The faults of a whole installed release, in areas that overlay each other.

mod archives;
mod gpus;
mod listing;
mod other_files;
mod plugins;
mod progress;
mod release;

use std::path::PathBuf;

use crate::checker::Checker;
use crate::count::Count;
use crate::finding::Origin;
use crate::outcome::Stage;
use crate::products::Product;
use crate::report::Report;
use crate::unreadable;
use hashbrown::HashSet;
use nvar_formats::GpuTarget;
use nvar_input::InputError;

pub use self::progress::Progress;
use self::release::Release;

/// An earlier area's files hide those of later ones. Each is read many times, so the checker's system should keep them.
pub fn audit(
    checker: Checker,
    areas: &[PathBuf],
    gpus: &[GpuTarget],
    progress: &dyn Progress,
) -> Result<Report, InputError> {
    let mut release = Release::read(checker.system, areas, progress)?;
    let skipped = std::mem::take(&mut release.skipped);
    let checker = Checker { directories: &release.directories, ..checker };

    let tops = release.tops();
    let product = |&top: &usize| {
        let binary = &release.binaries[top];
        Product {
            path: binary.file.path.clone(),
            is_program: binary.is_program,
            loader_env: release.loader_env_of(binary),
        }
    };
    let products = Vec::from_iter(tops.iter().map(product));
    progress.start("loading", products.len());
    let of_loads = checker.products(&products, &|| progress.advance()).into_iter();
    let mut findings =
        Vec::from_iter(of_loads.map(|(top, finding)| finding.at(Origin::of_file("the load of", &products[top].path))));

    findings.extend(archives::check(&release, progress));
    findings.extend(plugins::check(&release, &tops, checker, progress));
    findings.extend(gpus::check(&release, gpus, checker, progress));
    findings.extend(release.unread.iter().map(|error| unreadable(error, Stage::Load).hiding_the_verdict()));
    let count = |is_program| release.binaries.iter().filter(|binary| binary.is_program == is_program).count();
    let counts = vec![
        (Count::SharedObjects, count(false)),
        (Count::Programs, count(true)),
        (Count::DeviceArchives, release.archives.len()),
    ];
    // A binary is judged alone and in its processes, which may show one fault twice.
    let mut seen = HashSet::new();
    findings.retain(|finding| {
        finding.stage != Stage::Launch || !finding.hides_verdict || seen.insert(finding.facts.clone())
    });
    let mut report = Report::new(findings, counts.clone()).with_gpus(gpus.len());
    (report.counts, report.skipped, report.files) = (counts, skipped, areas.to_vec());
    Ok(report)
}

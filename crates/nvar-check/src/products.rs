//! The loads of many binaries, judged only on what holds wherever they are run.

use std::path::PathBuf;

use indexmap::IndexMap;
use nvar_gpu::Hardware;
use nvar_input::supplied::is_nvidia_library;
use nvar_input::{InputError, Role, SymbolFilter, UndefinedHostSymbol, as_path, map_in_order};
use nvar_link::{LaunchSimulator, LoaderEnv};

use crate::outcome::{Outcome, Stage};
use crate::rules::{Context, UNVERSIONED_RELR};
use crate::search::{Found, search};
use crate::unresolved::load;
use crate::{Checker, Code, Finding, diagnose, unreadable};

/// A program, or a library that nothing else links.
pub struct Product<'a> {
    pub path: PathBuf,
    pub is_program: bool,
    pub loader_env: &'a LoaderEnv,
}

impl Checker<'_> {
    /// Each finding once, with the position of the first product that shows it. `on_load` is called for each.
    pub fn products(&self, products: &[Product], on_load: &(dyn Fn() + Sync)) -> Vec<(usize, Finding)> {
        let launcher = LaunchSimulator::new(Hardware { wants_coverage: false, ..self.launcher.hardware.clone() });
        let loads = map_in_order(products, |product| {
            let outcome = self.load_product(product, &launcher);
            on_load();
            outcome
        });
        let (mut findings, mut positions, mut outcomes) = (IndexMap::new(), Vec::new(), Vec::new());
        for (position, result) in loads.into_iter().enumerate() {
            match result {
                Ok(None) => {}
                Ok(Some(outcome)) => {
                    positions.push(position);
                    outcomes.push(outcome);
                }
                Err(error) => {
                    findings.entry(unreadable(&error, Stage::Load).hiding_the_verdict()).or_insert(position);
                }
            }
        }
        let path = self.path_around(&[]);
        let found = search(self.system, &path, &outcomes);
        for (position, mut outcome) in positions.into_iter().zip(outcomes) {
            let needs = std::mem::take(&mut outcome.host);
            let holds =
                |need: &UndefinedHostSymbol| products[position].is_program || is_librarys_error(need, &outcome, &found);
            outcome.host = needs.into_iter().filter(holds).collect();
            let report = diagnose(&[outcome], &found, &path.areas, &SymbolFilter::new(&[]));
            for finding in under_missing_library(self.worded(report, &path).findings) {
                findings.entry(temper(finding)).or_insert(position);
            }
        }
        findings.into_iter().map(|(finding, position)| (position, finding)).collect()
    }

    /// `None` if there is nothing to say of it.
    fn load_product(&self, product: &Product, launcher: &LaunchSimulator) -> Result<Option<Outcome>, InputError> {
        let mut outcome = load(self.system, &product.path, &[], product.loader_env, launcher)?;
        if !outcome.libraries.is_empty() {
            outcome.host.retain(|need| need.symbol.is_of_registration());
        }
        // The driver and the toolkit's libraries are often absent where code is built, and present where it runs.
        outcome.libraries.retain(|library| !is_nvidia_library(as_path(&library.name)));

        let Outcome { host, libraries, versions, unknowns, launch, .. } = &outcome;
        let counts =
            [host.len(), libraries.len(), versions.len(), unknowns.len(), launch.problems.len(), launch.unknowns.len()];
        Ok(counts.iter().any(|&count| count > 0).then_some(outcome))
    }
}

/// A plugin may count on its program, and for ordinary symbols that program may be one that nvar never sees.
fn is_librarys_error(need: &UndefinedHostSymbol, outcome: &Outcome, found: &Found) -> bool {
    let context = Context::bare(outcome, found);
    let mut sources = context.usable_definitions(need).map(|definition| &definition.source);
    match need.symbol.is_of_registration() {
        true => !sources.any(|source| source.role == Role::Program),
        false => sources.any(|source| source.role == Role::SharedLibrary && context.namesake(source).is_some()),
    }
}

/// A library that is not found is the likeliest home of the modules' symbols that nothing defines.
fn under_missing_library(mut findings: Vec<Finding>) -> Vec<Finding> {
    if findings.first().is_some_and(|first| first.code == Code::MissingSharedLibrary) {
        let is_unaccounted = |finding: &mut Finding| {
            matches!(finding.code, Code::MissingHostLibrary | Code::MissingDeviceLink)
                && finding.subjects.iter().all(|subject| subject.defined_in.is_empty())
        };
        let subjects = Vec::from_iter(findings.extract_if(.., is_unaccounted).flat_map(|finding| finding.subjects));
        findings[0].subjects.extend(subjects);
    }
    findings
}

/// Whoever runs the binary may set a library path. A library with modules, though, belongs with those that need them.
fn temper(finding: Finding) -> Finding {
    let is_of_module = finding.subjects.iter().any(|subject| subject.source_file.is_some());
    let hangs_on_site = matches!(finding.code, Code::MissingSharedLibrary | Code::MissingSymbolVersion)
        && finding.facts.cause != UNVERSIONED_RELR;
    if hangs_on_site && !is_of_module { finding.into_warning() } else { finding }
}

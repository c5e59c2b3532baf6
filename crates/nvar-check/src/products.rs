//! Checks the loads of many binaries at once, for `audit` and `check --build`. It reports errors only for failures that
//! do not depend on where the binary is run.

use std::path::{Path, PathBuf};

use hashbrown::HashSet;
use nvar_formats::IndexMap;
use nvar_gpu::Hardware;
use nvar_input::known_libraries::{KnownLibrary, is_driver_library, is_nvidia_library, library_stem};
use nvar_input::{InputError, Role, Symbol, SymbolFilter, UndefinedHostSymbol, as_path, map_in_order};
use nvar_link::{LaunchSimulator, LoaderEnv};

use crate::outcome::{Outcome, Stage};
use crate::rules::{Context, UNVERSIONED_RELR};
use crate::search::{Found, search};
use crate::unresolved::load;
use crate::{Checker, Code, Finding, Subject, diagnose, file_name, unreadable};

/// A program, or a library that no other binary links.
pub struct Product<'a> {
    pub path: PathBuf,
    pub is_program: bool,
    pub loader_env: &'a LoaderEnv,
}

impl Checker<'_> {
    /// Returns each finding once, with the index of the first product that has it.
    pub fn products(&self, products: &[Product]) -> Vec<(usize, Finding)> {
        self.each_with_scram_fixes(self.loads_of(products, &|| {}))
    }

    /// Like `products`, but without SCRAM's fixes. Calls `on_load` after each load.
    pub(crate) fn loads_of(&self, products: &[Product], on_load: &(dyn Fn() + Sync)) -> Vec<(usize, Finding)> {
        let launcher = LaunchSimulator::new(Hardware { wants_coverage: false, ..self.launcher.hardware.clone() });
        let loads = map_in_order(products, |product| {
            let outcome = self.load_product(product, &launcher);
            on_load();
            outcome
        });
        let (mut findings, mut positions, mut outcomes) = (IndexMap::default(), Vec::new(), Vec::new());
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
        let versioned = found.files.iter().filter(|file| file_name(file).contains(".so."));
        let versioned_stems = HashSet::<_>::from_iter(versioned.map(|file| library_stem(file)));
        for (position, mut outcome) in positions.into_iter().zip(outcomes) {
            // NVIDIA's libraries are often absent where code is built, and present where it runs. Another version shows
            // that they are installed.
            let has_other_version = |name: &Path| versioned_stems.contains(library_stem(name));
            outcome
                .libraries
                .retain(|own| !is_nvidia_library(as_path(&own.name)) || has_other_version(as_path(&own.name)));
            let undefs = std::mem::take(&mut outcome.host);
            let is_reported = |undef: &UndefinedHostSymbol| {
                products[position].is_program
                    || is_of_driver(&undef.symbol)
                    || is_error_in_library(undef, &outcome, &found)
            };
            outcome.host = undefs.into_iter().filter(is_reported).collect();
            let report = diagnose(&[outcome], &found, &path.areas, &SymbolFilter::new(&[]));
            for finding in under_missing_library(report.findings) {
                let finding = if products[position].is_program { finding } else { downgrade_if_of_driver(finding) };
                findings.entry(downgrade_if_environmental(finding)).or_insert(position);
            }
        }
        findings.into_iter().map(|(finding, position)| (position, finding)).collect()
    }

    /// Returns `None` if the load has no problem.
    fn load_product(&self, product: &Product, launcher: &LaunchSimulator) -> Result<Option<Outcome>, InputError> {
        let mut outcome = load(self.system, &product.path, product.loader_env, launcher)?;
        if !outcome.libraries.is_empty() {
            outcome.host.retain(|undef| undef.symbol.is_of_registration());
        }
        outcome.libraries.retain(|library| !is_driver_library(as_path(&library.name)));

        let Outcome { host, libraries, versions, unknowns, launch, .. } = &outcome;
        let counts =
            [host.len(), libraries.len(), versions.len(), unknowns.len(), launch.problems.len(), launch.unknowns.len()];
        Ok(counts.iter().any(|&count| count > 0).then_some(outcome))
    }
}

/// Returns whether an undefined symbol of a shared library is an error. A plugin may rely on its program to define
/// symbols, and nvar may never see that program.
fn is_error_in_library(undef: &UndefinedHostSymbol, outcome: &Outcome, found: &Found) -> bool {
    let context = Context::bare(outcome, found);
    let mut sources = context.usable_definitions(undef).map(|definition| &definition.source);
    if undef.symbol.is_of_registration() {
        !sources.any(|source| source.role == Role::Program)
    } else {
        sources.any(|source| source.role == Role::SharedLibrary && context.namesake(source).is_some())
    }
}

fn is_of_driver(symbol: &Symbol) -> bool {
    KnownLibrary::is_driver_symbol(symbol.as_bytes())
}

/// Downgrades a library's undefined calls of the driver to a warning, since its program may link the driver.
fn downgrade_if_of_driver(finding: Finding) -> Finding {
    let is_call = |subject: &Subject| subject.symbol.as_ref().is_some_and(is_of_driver);
    let is_own = finding.code == Code::UndefinedHostSymbol && finding.subjects.iter().all(is_call);
    if is_own { finding.into_warning() } else { finding }
}

/// Moves the module symbols that nothing defines into the finding for a missing library, which probably defines them.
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

/// Downgrades a missing library to a warning, since whoever runs the binary may set a library path. A library with
/// modules stays an error, because it should be installed with the binaries that need them.
fn downgrade_if_environmental(finding: Finding) -> Finding {
    let is_of_module = finding.subjects.iter().any(|subject| subject.source_file.is_some());
    let depends_on_environment = matches!(finding.code, Code::MissingSharedLibrary | Code::MissingSymbolVersion)
        && finding.facts.cause != UNVERSIONED_RELR;
    if depends_on_environment && !is_of_module { finding.into_warning() } else { finding }
}

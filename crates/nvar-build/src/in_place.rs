//! Checks one link of a build that is under way, against the files on disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;
use nvar_check::log::LinkFiles;
use nvar_check::{Checker, Count, Finding, Origin, Product, Report, Verdict, diagnose_other_program};
use nvar_formats::IndexSet;
use nvar_formats::elf::{Dynamic, Elf};
use nvar_input::{as_path, directory_of};
use nvar_link::{Command, LoaderEnv};

use crate::cmake::Adviser;
use crate::overlay::{OverlayFs, Position, absolute, resolve};
use crate::prediction::Prediction;
use crate::step::StepId;
use crate::{Build, link_files};

/// Checks a link that runs in `directory`.
pub fn check_in_place(checker: Checker, args: &[BString], directory: &Path) -> Report {
    in_place(checker, args, directory, &|checker| match Command::read(args, checker.system) {
        Ok(command) => checker.link(&command),
        Err(unknown) => diagnose_other_program(unknown),
    })
}

/// Checks the load and the launches of what a link has written, as `check --build` would have predicted them. Whoever
/// runs the binary is assumed to make the loader find the libraries that the link has used.
pub fn check_output(checker: Checker, args: &[BString]) -> Vec<Finding> {
    let tool_args = link_files::expanded(args, checker.system);
    let output = as_path(Command::named_output(&tool_args).unwrap_or(b"a.out"));
    let bytes = checker.system.read(output).ok().filter(|bytes| Elf::is_linked(bytes));
    let Some(is_program) = bytes.and_then(|bytes| Some(Dynamic::parse(&bytes).ok()?.is_program())) else {
        return Vec::new();
    };
    let LinkFiles { inputs, directories, .. } = link_files::existing(&tool_args, checker.system);
    let seen =
        IndexSet::from_iter(directories.into_iter().chain(inputs.iter().map(|input| directory_of(input).to_owned())));
    let library_path = checker.system.variable("LD_LIBRARY_PATH").unwrap_or_default();
    let loader_env =
        &LoaderEnv { library_path, fallback: Arc::new(seen.into_iter().collect()), ..LoaderEnv::default() };
    let report = in_place(checker, args, Path::new("."), &|checker| {
        let checker = Checker { directories: &[&loader_env.fallback.paths, checker.directories].concat(), ..checker };
        let found = checker.products(&[Product { path: output.to_owned(), is_program, loader_env }]);
        Report::new(found.into_iter().map(|(_, finding)| finding), vec![(Count::Loads, 1)])
    });
    let origin =
        Origin { description: format!("the output {}, whose link has passed", output.display()), ..Origin::default() };
    let certain = report.findings.into_iter().filter(|finding| !finding.hides_verdict);
    certain.map(|finding| finding.into_warning().at(origin.clone())).collect()
}

/// Runs `check` in `directory`, for the link `args`. If that fails inside a build tree, it is run again with the tree's
/// other targets on the search path, and its findings get lines for CMake.
pub(crate) fn in_place(
    checker: Checker,
    args: &[BString],
    directory: &Path,
    check: &dyn Fn(Checker) -> Report,
) -> Report {
    let from_here = absolute(checker.system, checker.trees);
    let real = OverlayFs::new(checker.system, true);
    let system = &real.view(directory, Position::END);
    let here = Checker { system, trees: if directory == "." { checker.trees } else { &from_here }, ..checker };
    let report = check(here);
    let in_tree = || {
        let build = Build::read(checker.system, &Build::around(checker.system, directory)?, &[]).ok()?;
        let output = resolve(system, as_path(Command::named_output(args)?));
        let (tree, id) = build
            .trees
            .iter()
            .find_map(|(_, tree)| Some((tree, tree.start.view(&tree.top, Position::END).maker(&output)?)))?;
        let directories: &[PathBuf] = &tree.directories_for(tree.steps[id].is_device_link());
        let mut report = check(Checker { directories, ..here });
        if tree.cmake.is_none() || report.findings.iter().all(|finding| finding.changes.is_empty()) {
            return Some(report);
        }
        // A fix is tried on the links of this target alone, since the rest of the build may be far from compiled.
        let own =
            StepId::all(&tree.steps).filter(|&step| tree.steps[step].target_name() == tree.steps[id].target_name());
        let mut prediction = Prediction::of(tree, Checker { trees: &from_here, ..checker }, own);
        let (known, _) = prediction.finish();
        let mut adviser = Adviser::new(&prediction, &known);
        report.findings = report.findings.drain(..).map(|finding| adviser.advise(finding, id)).collect();
        Some(report)
    };
    if report.verdict() == Verdict::Fail { in_tree().unwrap_or(report) } else { report }
}

//! Checks one link of a build that is under way, against the files on disk.

use std::path::Path;

use bstr::BString;
use nvar_check::{Checker, Report, Verdict, diagnose_other_program};
use nvar_input::as_path;
use nvar_link::Command;

use crate::Tree;
use crate::cmake::Project;
use crate::overlay::{OverlayFs, absolute, resolve};
use crate::step::{Action, named_output};

/// Checks a link that runs in `directory`. If it fails inside a CMake tree, it is checked again with the tree's other
/// targets on the search path, and its findings get CMake snippets.
pub fn check_in_place(checker: Checker, args: &[BString], directory: &Path) -> Report {
    let from_here = absolute(checker.system, checker.trees);
    let checker = if directory == "." { checker } else { Checker { trees: &from_here, ..checker } };
    let real = OverlayFs::new(checker.system);
    let system = &real.in_directory(directory);
    let command = match Command::read(args, system) {
        Ok(command) => command,
        Err(program) => return diagnose_other_program(program),
    };
    let report = Checker { system, ..checker }.link(&command);
    let in_tree = || {
        let tree = Tree::read(checker.system, &Tree::around(checker.system, directory)?).ok()?;
        let output = resolve(system, as_path(named_output(args)?));
        let step = tree.steps.iter().find(|step| step.output == output)?;
        let directories = &tree.directories_for(matches!(step.action, Action::DeviceLink(_)));
        let mut report = Checker { system, directories, ..checker }.link(&command);
        let project = Project::of(&tree, &real);
        report.findings = report.findings.drain(..).map(|finding| project.advise(finding, step)).collect();
        Some(report)
    };
    if report.verdict() == Verdict::Fail { in_tree().unwrap_or(report) } else { report }
}

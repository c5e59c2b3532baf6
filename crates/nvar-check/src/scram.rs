//! Writes fixes as lines for SCRAM's BuildFile.xml.

use std::path::Path;

use indexmap::IndexSet;
use nvar_input::{FileSystem, conventions};

use crate::search::ReleaseArea;
use crate::wording::library_name;
use crate::{BuildSnippet, Finding, FixAction, Language, file_name};

/// The suffixes that SCRAM appends to a package's name, from the last to the first.
const ENDINGS: [&[&str]; 2] =
    [&[conventions::CUDA_SUFFIX, conventions::HIP_SUFFIX], &["CudaAsync", "ROCmAsync", "SerialSync"]];

pub(crate) fn add_snippets(findings: &mut [Finding], areas: &[ReleaseArea], files: &dyn FileSystem) {
    if areas.is_empty() {
        return;
    }
    for finding in findings {
        let needed = finding.changes.iter().filter_map(|change| match change {
            FixAction::LinkDeviceCode(file) | FixAction::LinkHostCode(file) => Some(file),
            _ => None,
        });
        let snippets: IndexSet<_> = needed.filter_map(|file| use_snippet(file, areas, files)).collect();
        finding.snippets.extend(snippets);
    }
}

fn use_snippet(file: &Path, areas: &[ReleaseArea], files: &dyn FileSystem) -> Option<BuildSnippet> {
    let real = files.real_path(file).ok()?;
    let area = areas.iter().find(|area| files.real_path(&area.root).is_ok_and(|root| real.starts_with(root)))?;
    let cut =
        |name: &'_ str, endings: &&[&str]| endings.iter().find_map(|ending| name.strip_suffix(ending)).map(str::len);
    let name =
        ENDINGS.iter().fold(library_name(file)?, |name, endings| &name[..cut(name, endings).unwrap_or(name.len())]);
    let package = areas.iter().find_map(|area| package_of(name, &area.root.join("src"), files));
    let mut description = match &package {
        Some(_) => "add this to the package's BuildFile.xml".to_owned(),
        None => format!("add this to the package's BuildFile.xml, with the package that builds {}", file_name(file)),
    };
    let package = package.unwrap_or_else(|| name.to_owned());
    if area.variable == conventions::FULL_RELEASE_VARIABLE {
        description += &format!("; if it is there already, check {package} out and build it in your own area");
    }
    Some(BuildSnippet { language: Language::Scram, description, lines: vec![format!("<use name=\"{package}\"/>")] })
}

/// Finds the package of a library, whose name is its subsystem and its package with nothing between them.
fn package_of(library: &str, sources: &Path, files: &dyn FileSystem) -> Option<String> {
    files.list(sources).ok()?.into_iter().find_map(|entry| {
        let subsystem = file_name(&entry.path);
        let package = library.strip_prefix(&subsystem).filter(|package| !package.is_empty())?;
        files.identity(&entry.path.join(package)).ok().map(|_| format!("{subsystem}/{package}"))
    })
}

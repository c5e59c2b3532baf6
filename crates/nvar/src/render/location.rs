//! Chooses the file and line to which a CI service attaches a finding.

use std::path::{Path, PathBuf};

use nvar_check::{Finding, Report};

/// The file and line of a SARIF result or a GitHub annotation.
pub(super) struct FilePosition {
    /// The path, relative to the working directory if the file is inside it. In CI, that is the top of the checkout.
    pub(super) path: PathBuf,
    pub(super) line: Option<u64>,
}

impl FilePosition {
    /// Chooses the first existing file among those that the finding mentions, and then among the report's. If there is
    /// none, chooses the working directory, because GitHub rejects a result without a location.
    pub(super) fn of(finding: &Finding, report: &Report) -> Self {
        let origin = finding.origin.as_ref();
        let references =
            finding.subjects.iter().flat_map(|subject| &subject.referenced_by).map(|reference| &reference.location);
        let definitions = finding.subjects.iter().flat_map(|subject| &subject.defined_in);
        let locations = references.chain(finding.affected.iter().map(|each| &each.location)).chain(definitions);
        let files =
            locations.filter_map(|location| location.path()).chain(finding.facts.files.iter().map(PathBuf::as_path));
        let directory = origin.and_then(|origin| origin.directory.clone()).unwrap_or_default();
        let own = origin.and_then(|origin| Some((origin.file.clone()?, origin.line)));
        let others =
            files.map(|file| directory.join(file)).chain(report.files.iter().cloned()).map(|path| (path, None));
        let (path, line) = own.into_iter().chain(others).find(|(path, _)| path.exists()).unwrap_or((".".into(), None));
        let path = Some(from_here(&path)).filter(|path| !path.as_os_str().is_empty()).unwrap_or(Path::new("."));
        Self { path: path.to_owned(), line }
    }
}

/// Makes a path relative to the working directory, if it is inside it.
pub(super) fn from_here(path: &Path) -> &Path {
    path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(path)
}

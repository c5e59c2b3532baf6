//! The file that a CI service pins a finding to.

use std::path::{Path, PathBuf};

use nvar_check::{Finding, Report};

pub(super) struct Location {
    /// From the working directory if it is below that, which in CI is the top of the checkout.
    pub(super) path: PathBuf,
    pub(super) line: Option<u64>,
}

impl Location {
    /// Gives the first file that exists among those of the finding and then those of the report, since GitHub refuses a
    /// result without a location. If none does, it is the working directory.
    pub(super) fn of(finding: &Finding, report: &Report) -> Self {
        let origin = finding.origin.as_ref();
        let users = finding.subjects.iter().flat_map(|subject| &subject.referenced_by).map(|user| &user.location);
        let holders = finding.subjects.iter().flat_map(|subject| &subject.defined_in);
        let locations = users.chain(finding.affected.iter().map(|each| &each.location)).chain(holders);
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

pub(super) fn from_here(path: &Path) -> &Path {
    path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(path)
}

//! The file that a CI service pins a finding to.

use std::path::{Path, PathBuf};

use nvar_diagnose::Finding;

pub(super) struct Location {
    /// From the working folder if it is below that, which in CI is the top of the checkout.
    pub(super) path: PathBuf,
    pub(super) line: Option<u64>,
}

impl Location {
    pub(super) fn of(finding: &Finding) -> Option<Self> {
        let origin = finding.origin.as_ref();
        let users = finding.subjects.iter().flat_map(|subject| &subject.referenced_by).map(|user| &user.place);
        let holders = finding.subjects.iter().flat_map(|subject| &subject.defined_in);
        let place = users.chain(finding.affected.iter().map(|each| &each.place)).chain(holders).next();
        let folder = origin.and_then(|origin| origin.folder.clone()).unwrap_or_default();
        let own = origin.and_then(|origin| Some((origin.file.clone()?, origin.line)));
        let (path, line) = own.or_else(|| Some((folder.join(&place?.file), None)))?;
        Some(Self { path: from_here(&path).to_owned(), line })
    }
}

pub(super) fn from_here(path: &Path) -> &Path {
    path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(path)
}

//! Works out what has to be built again because of a release's stale binaries.
//!
//! SCRAM builds whole packages, and builds them in the first area. A module's id changes with its path, so a package that
//! moves there makes every device link over its library stale in turn, even if none of its files has changed.

use std::path::Path;

use hashbrown::HashSet;
use nvar_input::conventions;

use super::release::{BinaryIndex, Release};
use crate::report::{Rebuild, Rebuilds, SkipReason, Skipped};
use crate::scram::Areas;
use crate::{Finding, FixAction};

/// Removes the findings for stale binaries that the first area has deleted, and returns those binaries.
pub(crate) fn without_deleted(findings: &mut Vec<Finding>, areas: &Areas) -> Vec<Skipped> {
    let deleted = findings.extract_if(.., |finding| finding.relinked().any(|binary| areas.is_deleted(binary)));
    let paths = deleted.flat_map(|finding| Vec::from_iter(finding.relinked().map(Path::to_owned)));
    paths.map(|path| Skipped { reason: SkipReason::Deleted, path }).collect()
}

/// Adds to `rebuilds` the package of each stale binary, and the packages that each rebuild makes stale.
pub(crate) fn add(release: &Release, areas: &Areas, findings: &mut [Finding], rebuilds: &mut Rebuilds) {
    findings.iter_mut().for_each(|finding| add_users_of_lost_symbols(finding, areas));
    let stale = HashSet::<&Path>::from_iter(findings.iter().flat_map(Finding::relinked));
    if stale.is_empty() {
        return;
    }
    let path = |binary: BinaryIndex| release.binaries[binary].file.path.as_path();
    let package = |path: &Path| areas.product_of(path).map(|product| Rebuild::Package(product.package));
    for &binary in &stale {
        rebuilds.add(Rebuild::Binary(binary.to_owned()), package(binary));
    }
    for user in release.binaries.indices().filter(|&each| !release.binaries[each].linked.is_empty()) {
        let covered = release.covered_by(user);
        let is_covered =
            |each: &BinaryIndex| *each != user && release.hosted_by(*each).iter().any(|id| covered.contains(id));
        let loaded = release.loaded_by(user);
        if conventions::is_big_plugin(path(user)) {
            // SCRAM links a big plugin again with any of its packages, whose own products are stale whenever it is.
            let parts =
                Vec::from_iter(release.binaries.indices().filter(|each| is_covered(each) && !loaded.contains(each)));
            let stale_parts = parts.iter().filter(|&&part| stale.contains(path(part)));
            rebuilds.add(Rebuild::Binary(path(user).to_owned()), stale_parts.filter_map(|&part| package(path(part))));
            if !parts.is_empty() {
                continue;
            }
        }
        let moving = loaded.into_iter().filter(|each| release.binaries[*each].file.area > 0 && is_covered(each));
        let moving = Vec::from_iter(moving.filter_map(|library| package(path(library))));
        if !moving.is_empty() && !areas.is_deleted(path(user)) {
            let own = package(path(user)).unwrap_or_else(|| Rebuild::Binary(path(user).to_owned()));
            moving.into_iter().for_each(|library| rebuilds.add(library, [own.clone()]));
        }
    }
}

/// Marks the binaries of later areas that need a symbol which a library of an earlier area no longer has.
fn add_users_of_lost_symbols(finding: &mut Finding, areas: &Areas) {
    let Some(FixAction::UseHiddenCopy { used, .. }) = finding.changes.first() else { return };
    let Some(changed) = areas.position_of(used) else { return };
    let users = finding.subjects.iter().flat_map(|subject| &subject.referenced_by).map(|user| &user.location.file);
    let users = users.filter(|user| areas.position_of(user).is_some_and(|area| area > changed));
    finding.changes.extend(users.cloned().map(FixAction::Relink));
}

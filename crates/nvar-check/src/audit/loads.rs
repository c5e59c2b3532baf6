//! Checks the loads of a release, and finds each of its stale CUDA device links once.
//!
//! In a process, the first device link that covers a module takes its call. A library's own device link is therefore unused
//! under a plugin that has one, and shows that it is stale only when the library is loaded alone.

use std::path::{Path, PathBuf};

use hashbrown::HashSet;
use nvar_formats::IndexMap;
use nvar_input::Location;

use super::Progress;
use super::release::{BinaryIndex, Release};
use crate::markup::{BECAUSE, list};
use crate::{Checker, Code, Finding, FixAction, Origin, Product, Stage, Subject, module_name};

pub(crate) fn check(
    release: &Release,
    roots: &[BinaryIndex],
    checker: Checker,
    progress: &dyn Progress,
) -> Vec<Finding> {
    let (is_root, last_area) = (HashSet::<_>::from_iter(roots), release.files.last().map_or(0, |file| file.area));
    let others =
        release.binaries.indices().filter(|each| !is_root.contains(each) && may_be_stale(release, *each, last_area));
    let product = |index: BinaryIndex| {
        let binary = &release.binaries[index];
        Product {
            path: binary.file.path.clone(),
            is_program: binary.is_program,
            loader_env: release.loader_env_of(binary),
        }
    };
    let products = Vec::from_iter(roots.iter().copied().chain(others).map(product));
    progress.start("loading", products.len());

    let (mut findings, mut stale, mut outgrown) = (Vec::new(), IndexMap::default(), IndexMap::default());
    for (position, finding) in checker.loads_of(&products, &|| progress.advance()) {
        let path = &products[position].path;
        let finding = finding.at(Origin::of_file("the load of", path));
        let relinked = finding.relinked().next().map(Path::to_owned);
        if let Some(binary) = relinked {
            // Many loads show one stale device link. An error is preferred, and then what its own load shows.
            let rank = (finding.severity, binary != *path);
            if stale.get(&binary).is_none_or(|(best, _)| rank < *best) {
                stale.insert(binary, (rank, finding));
            }
        } else if !is_caused_by_outgrown_link(release, &finding, &mut outgrown) && position < roots.len() {
            findings.push(finding);
        }
    }
    let is_broken = |binary: BinaryIndex| {
        stale.get(&release.binaries[binary].file.path).is_some_and(|(_, finding)| finding.is_error())
    };
    // Once it is run again, a stale device link takes the calls for which the links of its libraries now compete.
    findings.retain(|finding| {
        let Some((library, root)) = losing_library_and_root(release, finding) else { return true };
        let mut users = release.loaded_by(root).into_iter().filter(|&user| user != library && is_broken(user));
        !users.any(|user| release.loaded_by(user).contains(&library))
    });
    // Each user gets one finding, however many of its libraries have outgrown its device link.
    let pairs = outgrown.iter().flat_map(|(&library, users)| users.iter().map(move |&user| (user, library)));
    let mut library_of = IndexMap::from_iter(pairs);
    library_of.retain(|&user, _| !stale.contains_key(&release.binaries[user].file.path));
    let lacking = library_of.into_iter().map(|(user, library)| lacks_modules(release, user, library));
    stale.into_values().map(|(_, finding)| finding).chain(lacking).chain(findings).collect()
}

/// Whether a binary has a device link, and loads a library that may have changed since: one of an area that overlays
/// another, or one without a module that the link covers.
fn may_be_stale(release: &Release, binary: BinaryIndex, last_area: usize) -> bool {
    let linked = &release.binaries[binary].linked;
    if linked.is_empty() {
        return false;
    }
    let loaded = release.loaded_by(binary);
    let hosted = HashSet::<_>::from_iter(loaded.iter().flat_map(|&each| release.hosted_by(each)));
    loaded.iter().skip(1).any(|&each| release.binaries[each].file.area < last_area)
        || linked.iter().any(|id| !hosted.contains(id))
}

/// Whether a library's device link never registers because those of its users were made before it had its present
/// modules. `outgrown` gets those users, under the library.
fn is_caused_by_outgrown_link(
    release: &Release,
    finding: &Finding,
    outgrown: &mut IndexMap<BinaryIndex, Vec<BinaryIndex>>,
) -> bool {
    let Some((library, root)) = losing_library_and_root(release, finding) else { return false };
    let users = outgrown
        .entry(library)
        .or_insert_with(|| release.binaries.indices().filter(|&user| is_outgrown(release, user, library)).collect());
    let loaded = release.loaded_by(root);
    users.iter().any(|user| loaded.contains(user))
}

/// For `registered-twice`, returns the binary whose device link never registers, and the binary that was loaded.
fn losing_library_and_root(release: &Release, finding: &Finding) -> Option<(BinaryIndex, BinaryIndex)> {
    let index = |path: &PathBuf| release.binaries.position(|binary| binary.file.path == *path);
    let library = finding.facts.files.first().filter(|_| finding.code == Code::RegisteredTwice)?;
    index(library).zip(index(finding.origin.as_ref()?.file.as_ref()?))
}

/// Whether the device link of `user` has only some modules of the library's, and would have all if it were run again.
fn is_outgrown(release: &Release, user: BinaryIndex, library: BinaryIndex) -> bool {
    let covered = release.covered_by(user);
    let hosted = release.hosted_by(library);
    if !release.binaries[library].linked.iter().any(|id| covered.contains(id))
        || hosted.iter().all(|id| covered.contains(id))
    {
        return false;
    }
    // The library is new to the user if it comes through a binary of an earlier area, or has gained a source file.
    let loaded = release.loaded_by(user);
    let mut newer = loaded.iter().filter(|&&each| release.binaries[each].file.area < release.binaries[user].file.area);
    loaded.contains(&library) && hosted.iter().any(|id| covered.contains(id))
        || newer.any(|&each| release.loaded_by(each).contains(&library))
}

fn lacks_modules(release: &Release, user: BinaryIndex, library: BinaryIndex) -> Finding {
    let (binary, file) = (&release.binaries[user], &release.binaries[library].file);
    let lacking = release.hosted_by(library).iter().filter(|id| !id.is_device_runtime() && !binary.linked.contains(id));
    let name = &binary.file.name;
    let cause = format!(
        "the device link in {name} is stale{BECAUSE}it lacks {}, which it now loads with {}",
        list(lacking.map(module_name)),
        file.path.display()
    );
    let subject = Subject {
        library: Some(name.as_str().into()),
        defined_in: vec![Location::file(&binary.file.path)],
        ..Subject::default()
    };
    Finding::new(Code::StaleDeviceLink, Stage::Launch, cause, vec![subject])
        .note(format!(
            "it takes calls that the device link in {} waits for, so those kernels never register",
            file.name
        ))
        .fix(format!("rerun the device link of {name} with the current objects and archives"))
        .changing(FixAction::Relink(binary.file.path.clone()))
}

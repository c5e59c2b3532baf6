//! Sums up by package what each GPU gets, and gathers the libraries that packages expect from elsewhere.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use hashbrown::HashMap;
use nvar_formats::{GpuTarget, IndexMap};
use nvar_gpu::Hardware;
use nvar_gpu::compat::{CodeForGpu, Summaries, Summary};
use nvar_input::known_libraries::is_other_vendors_library;
use nvar_input::{Package, Packages, as_path, path_bytes};
use regex::bytes::Regex;

use super::listing::File;
use crate::report::PackageSupport;
use crate::rules::NOT_FOUND;
use crate::{Code, Finding, Stage, Subject};

/// A library's package, and its path without any tag for a toolkit or a GPU.
pub(super) type LibraryKey = (String, PathBuf);

/// Returns a key that the builds of one library have in common. A Python package may have a build for each toolkit or GPU,
/// such as `libbitsandbytes_cuda124.so` or `sm90/ops.so`, and load the one that suits.
pub(super) fn library_key(packages: &Packages, path: &Path) -> LibraryKey {
    static BUILD_TAG: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)([^A-Za-z](?:cuda|cu|rocm|sm))_?[0-9]+[af]?").expect("the pattern is valid")
    });
    match packages.owner(path) {
        Some(package) => (package.label.clone(), as_path(&BUILD_TAG.replace_all(path_bytes(path), b"$1")).to_owned()),
        None => (String::new(), path.to_owned()),
    }
}

/// Returns a row for each package. A package needs each of its libraries, and one build of each.
pub(super) fn table(
    packages: &Packages,
    files: &IndexMap<PathBuf, (File, Summaries)>,
    hardware: &Hardware,
) -> Vec<PackageSupport> {
    type Libraries = HashMap<LibraryKey, Summary>;
    let mut rows: BTreeMap<Package, (usize, IndexMap<GpuTarget, Libraries>)> = BTreeMap::new();
    for (file, summaries) in files.values() {
        let (count, by_gpu) = rows.entry(packages.reported_under(&file.path, file.is_named)).or_default();
        let key = library_key(packages, &file.path);
        *count += 1;
        for &(gpu, summary) in summaries {
            let best = by_gpu.entry(gpu).or_default().entry(key.clone()).or_insert(summary);
            *best = std::cmp::min_by_key(*best, summary, |&own| (!own.works_with(hardware.driver), own));
        }
    }
    let (named, nothing) = (hardware.all_gpus(), Summary::without_driver(CodeForGpu::Nothing));
    let finish = |(package, (files, by_gpu)): (Package, (usize, IndexMap<GpuTarget, Libraries>))| {
        let summary =
            |gpu| by_gpu.get(&gpu).and_then(|all| all.values().copied().reduce(Summary::and)).unwrap_or(nothing);
        let gpus = if named.is_empty() { Vec::from_iter(by_gpu.keys().copied()) } else { named.clone() };
        let mut gpus = Vec::from_iter(gpus.into_iter().map(|gpu| (gpu, summary(gpu))));
        if named.is_empty() {
            // AMD has too many processors to list those without code.
            gpus.retain(|&(gpu, own)| gpu.cuda().is_some() || own != nothing);
            gpus.sort_by_key(|&(gpu, _)| (gpu.hip().map(|own| own.to_string().len()), gpu));
        }
        PackageSupport { package, files, gpus }
    };
    rows.into_iter().map(finish).collect()
}

/// Replaces the warnings for missing libraries by one, if they are another GPU vendor's or a Python package needs them. A
/// wheel expects many libraries from other wheels, and loads its builds for other vendors only where those are installed.
pub(super) fn gather_missing_libraries(packages: &Packages, findings: &mut Vec<Finding>) {
    let is_expected = |subject: &Subject| {
        subject.library.as_ref().is_some_and(|name| is_other_vendors_library(as_path(name)))
            || subject.referenced_by.iter().all(|user| packages.owner(&user.location.file).is_some())
    };
    let is_gathered = |finding: &mut Finding| {
        finding.code == Code::MissingSharedLibrary
            && finding.facts.cause == NOT_FOUND
            && !finding.is_error()
            && matches!(&finding.subjects[..], [only] if is_expected(only))
    };
    let mut by_library: IndexMap<_, Subject> = IndexMap::default();
    for mut subject in findings.extract_if(.., is_gathered).flat_map(|finding| finding.subjects) {
        let users = std::mem::take(&mut subject.referenced_by);
        let known = &mut by_library.entry(subject.library.clone()).or_insert(subject).referenced_by;
        known.extend(Vec::from_iter(users.into_iter().filter(|user| !known.contains(user))));
    }
    if !by_library.is_empty() {
        let cause = "needed from other packages or vendors".to_owned();
        let finding = Finding::new(Code::MissingSharedLibrary, Stage::Load, cause, by_library.into_values().collect())
            .fix("install them where the binaries that need them are loaded; name their wheels too, to check those loads");
        findings.push(Finding { is_one_line: true, ..finding.into_warning() });
    }
}

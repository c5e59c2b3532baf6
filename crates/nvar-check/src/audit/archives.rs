//! Checks that the `libX_nv.a` that a device link would find has the same device code as the `libX.so` that would be
//! loaded.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use hashbrown::{HashMap, HashSet};
use nvar_gpu::inspect::diff::{self, ModuleChange};
use nvar_gpu::inspect::{Binary as Inspected, Filter};
use nvar_input::conventions::{self, CUDA_ARCHIVE_ENDING};
use nvar_input::{InputError, Location, UndefinedDeviceSymbol};
use nvar_link::LoaderEnv;

use super::listing::{File, Kind};
use super::release::{Release, ReleaseBinary};
use super::{Progress, par_map_with_progress};
use crate::finding::{Finding, Origin, Subject};
use crate::markup::{BECAUSE, list};
use crate::outcome::Stage;
use crate::unresolved::{Sides, resolve};
use crate::wording::{is_prebuilt, module_name};
use crate::{Code, unreadable};

/// The state of the check of one release's device archives.
struct Archives<'a> {
    release: &'a Release<'a>,
    /// The shared libraries, by the name that their device archives would have.
    libraries: HashMap<String, Vec<&'a ReleaseBinary>>,
    /// The symbols that the archives leave undefined, apart from the archives that an earlier area hides.
    undefined: OnceLock<Vec<UndefinedDeviceSymbol>>,
}

pub(crate) fn check(release: &Release, progress: &dyn Progress) -> Vec<Finding> {
    let mut libraries: HashMap<_, Vec<_>> = HashMap::new();
    for binary in release.binaries.iter().filter(|binary| !binary.is_program) {
        libraries.entry(archive_name(binary)).or_default().push(binary);
    }
    let this = Archives { release, libraries, undefined: OnceLock::new() };
    let all = Vec::from_iter(release.archives.values());
    let compared = par_map_with_progress(progress, "comparing", &all, |copies| this.compare(&copies[0], &copies[1..]));
    let mut findings = Vec::new();
    for (copies, result) in all.iter().zip(compared) {
        let with_hidden =
            |found: Option<Finding>| found.map_or_else(|| this.hides_needed_code(copies), |found| Ok(Some(found)));
        findings.extend(
            result
                .and_then(with_hidden)
                .unwrap_or_else(|error| Some(unreadable(&error, Stage::DeviceLink).hiding_the_verdict())),
        );
    }
    findings.extend(this.missing());
    findings
}

fn stem(library: &ReleaseBinary) -> &str {
    library.file.name.split_once(".so").map_or(&library.file.name, |(stem, _)| stem)
}

fn archive_name(library: &ReleaseBinary) -> String {
    format!("{}{CUDA_ARCHIVE_ENDING}", stem(library))
}

impl Archives<'_> {
    fn library_of(&self, archive: &File) -> Option<&ReleaseBinary> {
        let namesakes = self.libraries.get(&archive.name)?;
        let is_alone = || {
            namesakes.len() == 1
                && !self.release.archives.contains_key(&(namesakes[0].file.variant.clone(), archive.name.clone()))
        };
        namesakes
            .iter()
            .find(|library| library.file.variant == archive.variant)
            .or_else(|| is_alone().then(|| &namesakes[0]))
            .copied()
    }

    fn changes(&self, old: &Path, new: &Path) -> Result<Vec<ModuleChange>, InputError> {
        let [old, new] = [Inspected::open(self.release.system, old)?, Inspected::open(self.release.system, new)?];
        Ok(diff::compare([&old.contents()?, &new.contents()?], &Filter::default())?.modules)
    }

    fn compare(&self, archive: &File, hidden: &[File]) -> Result<Option<Finding>, InputError> {
        let path = archive.path.display();
        let Some(ReleaseBinary { file: library, .. }) = self.library_of(archive) else {
            let cause = format!("{path} has no shared library in any area");
            if self.libraries.is_empty() {
                return Ok(None);
            }
            let orphan = finding(Code::StaleDeviceArchive, cause, archive, []);
            return Ok(Some(orphan.fix(format!("remove {}, if its package is gone", archive.name)).into_warning()));
        };
        let changes = self.changes(&library.path, &archive.path)?;
        let (differences, is_certain): (Vec<_>, Vec<_>) = changes.iter().filter_map(difference).unzip();
        if differences.is_empty() {
            return Ok(None);
        }
        let (own, name) = (library.path.display(), &archive.name);
        let (code, cause, fix) = match archive.area.cmp(&library.area) {
            std::cmp::Ordering::Equal => (
                Code::StaleDeviceArchive,
                format!("{path} is stale{BECAUSE}its device code differs from that of {own}"),
                format!("recreate {name} from the library's objects, with nvar extract --archive"),
            ),
            std::cmp::Ordering::Less => (
                Code::ShadowedDeviceArchive,
                match hidden.first() {
                    Some(hidden) => {
                        format!(
                            "{path} hides another copy{BECAUSE}it comes before {}, and is from a different build than \
                             {own}",
                            hidden.path.display()
                        )
                    }
                    None => format!(
                        "{path} does not match its library{BECAUSE}it is in an earlier area than {own}, and from a \
                         different build"
                    ),
                },
                format!("remove {path}, or build {} in its area too", library.name),
            ),
            std::cmp::Ordering::Greater => (
                Code::MissingDeviceArchive,
                format!(
                    "{own} has no {name} in its area{BECAUSE}device links use {path}, which is from a different build"
                ),
                format!("create {name} in that area, with nvar extract --archive"),
            ),
        };
        let found =
            finding(code, cause, archive, [library]).note(format!("the archive {}", list(differences))).fix(fix);
        Ok(Some(if is_certain.contains(&true) { found } else { found.into_warning() }))
    }

    /// Checks for a library and its archive in an earlier area that match each other, but are too old for other
    /// packages.
    fn hides_needed_code(&self, copies: &[File]) -> Result<Option<Finding>, InputError> {
        let [archive, hidden, ..] = copies else { return Ok(None) };
        let changes = self.changes(&hidden.path, &archive.path)?;
        let symbols = changes.iter().flat_map(|module| &module.images).flat_map(|image| &image.symbols);
        let removed = symbols.filter_map(|[old, new]| {
            old.as_ref().filter(|old| old.is_defined() && !new.as_ref().is_some_and(|new| new.is_defined()))
        });
        let removed: HashSet<_> = removed.map(|symbol| &symbol.name[..]).collect();
        if removed.is_empty() && changes.iter().all(|module| module.names[1].is_some()) {
            return Ok(None);
        }
        let visible = || self.release.archives.values().map(|copies| copies[0].path.clone());
        let undefined = self.undefined.get_or_init(|| self.undefined_in(visible().collect()));
        if undefined.is_empty() {
            return Ok(None);
        }
        let with_hidden = self.undefined_in(visible().chain([hidden.path.clone()]).collect());
        let still: HashSet<_> = with_hidden.iter().map(|undef| &undef.symbol).collect();
        let subject = |undef: &UndefinedDeviceSymbol| Subject {
            defined_in: vec![Location::file(&hidden.path)],
            ..Subject::of_device(undef)
        };
        let subjects = Vec::from_iter(undefined.iter().filter(|undef| !still.contains(&undef.symbol)).map(subject));
        let cause = format!(
            "{} lacks device code that other archives need{BECAUSE}it hides {}, which has that code",
            archive.path.display(),
            hidden.path.display()
        );
        Ok((!subjects.is_empty()).then(|| {
            Finding::new(Code::ShadowedDeviceArchive, Stage::DeviceLink, cause, subjects)
                .fix("rebuild its package from the current sources, or remove the archive and its library")
                .at(Origin::of_file("the device links that use", &archive.path))
        }))
    }

    fn undefined_in(&self, archives: Vec<PathBuf>) -> Vec<UndefinedDeviceSymbol> {
        let together = |archives: &[PathBuf]| {
            resolve(self.release.system, archives, &[], &LoaderEnv::default(), Sides { host: false, device: true })
        };
        // A damaged archive has a warning of its own, and must not prevent the check of the others.
        let is_readable = |archive: &&PathBuf| together(std::slice::from_ref(archive)).is_ok();
        let outcomes =
            together(&archives).or_else(|_| together(&Vec::from_iter(archives.iter().filter(is_readable).cloned())));
        outcomes.into_iter().flatten().flat_map(|outcome| outcome.device).collect()
    }

    /// Reports the libraries that have relocatable device code and no device archive. A release that has no device
    /// archives and no directory for them does not follow this convention, and is not checked.
    fn missing(&self) -> Vec<Finding> {
        let release = self.release;
        let has_directory = |file: &File| {
            file.path.ancestors().skip(1).take(3).any(|directory| {
                directory.ends_with("lib")
                    && release.system.identity(&directory.with_file_name(conventions::ARCHIVE_DIRECTORY)).is_ok()
            })
        };
        let archives = release.files.iter().filter(|file| file.kind == Kind::Archive);
        let names: HashSet<_> = archives.map(|file| file.name.as_str()).collect();
        let mut links: HashMap<_, usize> = HashMap::new();
        release.binaries.iter().flat_map(|binary| &binary.linked).for_each(|id| *links.entry(id).or_default() += 1);
        let lacks_one = |library: &ReleaseBinary| {
            let own = Vec::from_iter(library.modules.iter().filter(|id| !id.is_device_runtime()));
            let has_archive = [CUDA_ARCHIVE_ENDING, ".a", "_static.a"]
                .iter()
                .any(|ending| names.contains(&*format!("{}{ending}", stem(library))));
            if own.is_empty()
                || has_archive
                || !library.file.name.starts_with("lib")
                || release.archives.is_empty() && !has_directory(&library.file)
            {
                return None;
            }
            let is_used = own
                .iter()
                .any(|id| links.get(id).is_some_and(|&count| count > usize::from(library.linked.contains(id))));
            let (name, path) = (archive_name(library), library.file.path.display());
            // Nobody can make the archive of a prebuilt library, so its name is not suggested.
            let (cause, fix) = if is_prebuilt(&library.file.path) {
                (
                    format!("{path} has no static library{BECAUSE}no device link can use its code"),
                    format!("if your device code calls into {}, install its static library", library.file.name),
                )
            } else {
                (
                    format!("no area has {name}{BECAUSE}no device link can use the code of {path}"),
                    format!("create {name} from the library's objects, with nvar extract --archive"),
                )
            };
            let found = finding(Code::MissingDeviceArchive, cause, &library.file, [])
                .note(format!("the library has the relocatable code of {}", list(own.into_iter().map(module_name))))
                .fix(fix);
            Some(if is_used {
                found.note("other binaries' device links cover that code, and cannot be rerun without the archive")
            } else {
                found.into_warning()
            })
        };
        release.binaries.iter().filter(|binary| !binary.is_program).filter_map(lacks_one).collect()
    }
}

/// Describes how the archive differs, and returns whether that is certainly an error. It may not be, because a library
/// may have been pruned, or may contain modules from static libraries.
fn difference(change: &ModuleChange) -> Option<(String, bool)> {
    let lacking = change.images.iter().filter(|image| image.sizes[1].is_none()).map(|image| &image.target);
    Some(match &change.names {
        [Some(name), None] => (format!("lacks {name}"), false),
        [None, Some(name)] => (format!("has {name}, which the library does not"), true),
        [Some(name), _] if change.ids.is_some() => (format!("has {name} under a different module id"), true),
        [Some(name), _] if change.images.iter().any(|image| image.sizes.iter().all(Option::is_some)) => {
            (format!("has different code for {name}"), true)
        }
        [Some(name), _] if lacking.clone().next().is_some() => (format!("lacks {name} for {}", list(lacking)), true),
        _ => return None,
    })
}

fn finding<'f>(code: Code, cause: String, file: &'f File, others: impl IntoIterator<Item = &'f File>) -> Finding {
    let subject = Subject {
        library: Some(file.name.as_str().into()),
        defined_in: [file].into_iter().chain(others).map(|file| Location::file(&file.path)).collect(),
        ..Subject::default()
    };
    Finding::new(code, Stage::DeviceLink, cause, vec![subject])
}

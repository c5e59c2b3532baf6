//! The files of a release that are worth opening, told by their names and places.

use std::path::{Path, PathBuf};

use hashbrown::HashSet;
use nvar_diagnose::file_name;
use nvar_link::{AtPlace, InputError, Place, System};

/// These say what kind of file a folder has, and not which build it is of.
const KINDS_OF_FOLDER: [&str; 7] = ["lib", "lib64", "biglib", "static", "bin", "test", "libexec"];
/// In an area that has `lib`: they hold no product, or the copies from which those were installed.
const WORK_FOLDERS: [&str; 3] = ["tmp", "src", "include"];

#[derive(Clone)]
pub(crate) struct File {
    pub(crate) path: PathBuf,
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) area: usize,
    /// Its folder in the area without the parts that only tell its kind. For SCRAM that is the architecture.
    pub(crate) variant: PathBuf,
    /// SCRAM's links to other software, which serve a load and are no part of the release.
    pub(crate) is_external: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Library,
    Archive,
    PerhapsProgram,
}

/// In the order of the areas. Folders that cannot be read go to `unread`.
pub(crate) fn list(
    system: &dyn System,
    areas: &[PathBuf],
    unread: &mut Vec<InputError>,
) -> Result<Vec<File>, InputError> {
    let (mut files, mut visited) = (Vec::new(), HashSet::new());
    let architecture = system.variable("SCRAM_ARCH");
    for (area, root) in areas.iter().enumerate() {
        system.list(root).at(&Place::file(root))?;
        let mut pending = vec![PathBuf::new()];
        while let Some(relative) = pending.pop() {
            let folder = root.join(&relative);
            let entries = system
                .real_path(&folder)
                .and_then(|real| if visited.insert(real) { system.list(&folder) } else { Ok(Vec::new()) });
            let entries = entries.at(&Place::file(&folder)).map_err(|error| unread.push(error)).unwrap_or_default();
            let (below, here): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.is_folder);
            let below = Vec::from_iter(below.iter().filter_map(|entry| entry.path.file_name()));
            let has_products = relative.as_os_str().is_empty() && below.iter().any(|&name| name == "lib");
            let only = architecture.as_deref().filter(|own| below.contains(own));
            for name in below.into_iter().rev().filter(|&name| only.is_none_or(|only| only == name)) {
                let is_for_work = has_products && WORK_FOLDERS.iter().any(|&work| name == work);
                let is_passed_over = is_for_work || name == "stubs" || name.as_encoded_bytes().starts_with(b".");
                pending.extend((!is_passed_over).then(|| relative.join(name)));
            }
            let variant =
                PathBuf::from_iter(relative.iter().filter(|&part| !KINDS_OF_FOLDER.iter().any(|&kind| part == kind)));
            files.extend(here.into_iter().filter_map(|entry| {
                let name = file_name(&entry.path);
                let (kind, is_external) = (kind_of(&name, &relative)?, relative.starts_with("external"));
                Some(File { path: entry.path, name, kind, area, variant: variant.clone(), is_external })
            }));
        }
    }
    Ok(files)
}

fn kind_of(name: &str, folder: &Path) -> Option<Kind> {
    match name {
        _ if name.ends_with(".debug") => None,
        _ if name.ends_with(".so") || name.contains(".so.") => Some(Kind::Library),
        _ if name.ends_with(".a") => Some(Kind::Archive),
        _ if !name.contains('.') || folder.iter().any(|part| part == "bin") => Some(Kind::PerhapsProgram),
        _ => None,
    }
}

//! Lists the files of a release that are worth opening, going by their names and directories.

use std::ffi::OsString;
use std::path::PathBuf;

use hashbrown::HashSet;
use nvar_input::{AtLocation, InputError, Location, System, conventions};

use crate::report::{SkipReason, Skipped};
use crate::wording::file_name;

/// These directory names say what kind of file is inside, and not which build it belongs to.
const KINDS_OF_DIRECTORY: [&str; 7] =
    ["lib", "lib64", conventions::BIG_PLUGIN_DIRECTORY, conventions::ARCHIVE_DIRECTORY, "bin", "test", "libexec"];
/// In an area that has `lib`, these directories hold no binaries, or only the copies that were installed from them.
const WORK_DIRECTORIES: [&str; 3] = ["tmp", "src", "include"];
/// These hold link-time stubs, a tool's own data, debug information or copies of the whole tree. Other hidden
/// directories, such as `.venv` and `.libs`, hold real binaries.
const WITHOUT_PRODUCTS: [&str; 12] = [
    "stubs",
    ".git",
    ".hg",
    ".svn",
    conventions::RECORDS_DIRECTORY,
    ".admin",
    ".spack",
    ".debug",
    ".build-id",
    ".snapshot",
    ".snapshots",
    ".zfs",
];
/// Files with these extensions are never binaries, and there are so many that opening them would take most of the time.
const DATA_EXTENSIONS: &str = "\
    py pyc pyi pxd pyx h hh hpp hxx cuh inc inl c cc cpp cxx cu f f90 txt md rst html css js json xml yaml yml toml \
                               cfg csv cmake pc png jpg svg pdf mo pem root npy debug";

/// A file of a release that may be a binary or an archive.
#[derive(Clone)]
pub(crate) struct File {
    pub(crate) path: PathBuf,
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// The index of the file's area. An earlier area hides the files of a later one.
    pub(crate) area: usize,
    /// The file's directory within its area, without parts such as `lib` or `bin`. For SCRAM, this is the architecture.
    pub(crate) variant: PathBuf,
    /// The name of the file's directory, if that has SCRAM's copies for one micro-architecture.
    pub(crate) microarchitecture: Option<OsString>,
    /// The file is one of SCRAM's links to other software, which loads use but which is not part of the release.
    pub(crate) is_external: bool,
}

/// What a file's name suggests that it is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Library,
    Archive,
    PerhapsProgram,
}

/// Returns the files in the order of their areas. Errors for directories that cannot be read go to `unread`.
pub(crate) fn list(
    system: &dyn System,
    areas: &[PathBuf],
    unread: &mut Vec<InputError>,
    skipped: &mut Vec<Skipped>,
) -> Result<Vec<File>, InputError> {
    let (mut files, mut visited) = (Vec::new(), HashSet::new());
    let architecture = system.variable(conventions::ARCHITECTURE_VARIABLE);
    for (area, root) in areas.iter().enumerate() {
        system.list(root).at(&Location::file(root))?;
        let mut pending = vec![PathBuf::new()];
        while let Some(relative) = pending.pop() {
            let directory = root.join(&relative);
            let entries = system
                .real_path(&directory)
                .and_then(|real| if visited.insert(real) { system.list(&directory) } else { Ok(Vec::new()) });
            let entries =
                entries.at(&Location::file(&directory)).map_err(|error| unread.push(error)).unwrap_or_default();
            let (below, here): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.is_directory);
            let below = Vec::from_iter(below.iter().filter_map(|entry| entry.path.file_name()));
            let has_products = relative.as_os_str().is_empty() && below.iter().any(|&name| name == "lib");
            let only = architecture.as_deref().filter(|own| below.contains(own));
            for name in below.into_iter().rev() {
                let is_for_work = has_products && WORK_DIRECTORIES.iter().any(|&work| name == work);
                if is_for_work
                    || only.is_some_and(|only| only != name)
                    || WITHOUT_PRODUCTS.iter().any(|&other| name == other)
                {
                    skipped.push(Skipped { reason: SkipReason::Directory, path: directory.join(name) });
                } else {
                    pending.push(relative.join(name));
                }
            }
            let mut variant = PathBuf::from_iter(
                relative.iter().filter(|&part| !KINDS_OF_DIRECTORY.iter().any(|&kind| part == kind)),
            );
            let microarchitecture = relative
                .iter()
                .skip(2)
                .last()
                .filter(|&name| conventions::is_microarchitecture(name))
                .map(OsString::from);
            if microarchitecture.is_some() {
                variant.pop();
            }
            files.extend(here.into_iter().filter_map(|entry| {
                let name = file_name(&entry.path);
                let (kind, is_external) = (kind_of(&name)?, relative.starts_with("external"));
                let (variant, microarchitecture) = (variant.clone(), microarchitecture.clone());
                Some(File { path: entry.path, name, kind, area, variant, microarchitecture, is_external })
            }));
        }
    }
    Ok(files)
}

fn kind_of(name: &str) -> Option<Kind> {
    let ending = name.rsplit_once('.').map(|(_, ending)| ending);
    match ending {
        Some(ending) if DATA_EXTENSIONS.split(' ').any(|data| data == ending) => None,
        Some("a") => Some(Kind::Archive),
        _ if ending == Some("so") || name.contains(".so.") => Some(Kind::Library),
        _ => Some(Kind::PerhapsProgram),
    }
}

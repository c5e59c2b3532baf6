//! Collects the files that a log's tracebacks and stack traces pass through, and finds the binaries behind them.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use hashbrown::HashSet;
use nvar_formats::IndexSet;
use nvar_formats::elf::Dynamic;
use nvar_input::{FileSystem, Packages, as_path, directory_of, is_named_like_library};

use super::{Log, LoggedError};
use crate::outcome::Stage;
use crate::wording::{is_package_directory, is_system_library};
use crate::{Code, SearchPath};

const MAX_FRAMES: usize = 256;
const MAX_SEARCHES: usize = 8;

/// The files of the latest frames, with the innermost last.
#[derive(Default)]
pub(super) struct Stack(IndexSet<PathBuf>);

impl Stack {
    /// Reads a frame of Python, IPython or pytest, or a frame of a native stack trace that names a library.
    pub(super) fn read(&mut self, line: &[u8]) {
        let is_separator = |letter: char| letter.is_whitespace() || "\"'(),:[]".contains(letter);
        let file = match line.split_once_str("File \"") {
            Some((_, rest)) => rest.split_str("\"").next(),
            None if line.contains_str(".py:") || line.contains_str(".py in ") => {
                line.fields_with(is_separator).find(|word| word.ends_with(b".py"))
            }
            None if line.contains_str("0x") && line.contains_str(".so") => {
                line.fields_with(is_separator).find(|word| word.starts_with(b"/") && word.contains_str(".so"))
            }
            None => None,
        };
        if let Some(file) = file.filter(|file| file.contains(&b'/') || file.ends_with(b".py")).map(as_path) {
            self.0.shift_remove(file);
            if self.0.len() == MAX_FRAMES {
                self.0.shift_remove_index(0);
            }
            self.0.insert(file.to_owned());
        }
    }

    /// Returns the files, with the innermost first. It leaves out Python's own modules and the system's libraries.
    fn files(&self) -> impl Iterator<Item = &Path> {
        let is_of_system = |file: &Path| {
            let in_python = file.iter().any(|part| part.as_encoded_bytes().starts_with(b"python3"));
            let is_installed = file.ancestors().any(is_package_directory);
            !is_installed && (in_python || is_system_library(file))
        };
        self.0.iter().rev().map(PathBuf::as_path).filter(move |file| !is_of_system(file))
    }

    /// Whether a frame is in the installed package of this name.
    pub(super) fn passes_through(&self, package: &str) -> bool {
        self.0
            .iter()
            .flat_map(|file| file.ancestors())
            .any(|each| each.ends_with(package) && is_package_directory(directory_of(each)))
    }

    /// Returns the directories that hold the Python code of the frames: an environment's, or else the file's own.
    pub(super) fn python_directories(&self) -> IndexSet<&Path> {
        let sources = self.files().filter(|file| file.extension().is_some_and(|ending| ending == "py"));
        sources
            .map(|file| file.ancestors().find(|each| is_package_directory(each)).unwrap_or(directory_of(file)))
            .collect()
    }

    /// Returns the directories and files with the binaries that the frames may have called, where those exist here.
    pub(super) fn binaries(&self, files: &dyn FileSystem) -> IndexSet<PathBuf> {
        // The frames of one directory lead to the same binaries, unless each is a package or a library by itself.
        let mut seen = HashSet::new();
        let is_new = |file: &&Path| {
            is_named_like_library(file)
                || is_package_directory(directory_of(file))
                || seen.insert(directory_of(file).to_owned())
        };
        self.files().filter(is_new).flat_map(|frame| binaries_behind(frame, files)).collect()
    }
}

impl Log {
    /// Returns a binary behind the log's tracebacks that needs the library which `error` says is missing.
    pub fn user_of_missing_library(&self, error: &LoggedError, files: &dyn FileSystem) -> Option<PathBuf> {
        let name = error
            .library
            .as_ref()
            .filter(|_| error.code == Code::MissingSharedLibrary && error.stage == Stage::Load)?;
        // Each search reads the packages again, so only a log's first errors get one.
        self.errors.iter().take(MAX_SEARCHES).find(|own| std::ptr::eq(*own, error))?;
        let needs_it = |path: &PathBuf| {
            let needs = |bytes: &[u8]| Some(Dynamic::parse(bytes).ok()?.needed().ok()?.contains(&name.as_bstr()));
            files.read(path).is_ok_and(|bytes| needs(&bytes) == Some(true))
        };
        let below = |place: PathBuf| {
            SearchPath::new(&[], std::slice::from_ref(&place), |_| None)
                .files(files, &mut Vec::new())
                .into_iter()
                .chain([place])
        };
        self.stack.binaries(files).into_iter().flat_map(below).find(needs_it)
    }
}

/// Returns the directories and files whose binaries a frame may have called: its top-level package and the modules that
/// were installed with that, or else the libraries beside it.
fn binaries_behind(frame: &Path, files: &dyn FileSystem) -> Vec<PathBuf> {
    let Ok(directory) = files.identity(frame).and_then(|_| files.real_path(directory_of(frame))) else {
        return Vec::new();
    };
    let file = directory.join(frame.file_name().unwrap_or_default());
    let libraries_in = |directory: &Path| {
        let entries = files.list(directory).unwrap_or_default().into_iter().filter(|entry| !entry.is_directory);
        Vec::from_iter(entries.map(|entry| entry.path).filter(|path| is_named_like_library(path)))
    };
    if let Some(top) = file.ancestors().find(|each| each.parent().is_some_and(is_package_directory)) {
        let site = directory_of(top);
        let packages = Packages::read(files, std::iter::empty(), &[top.to_owned()]);
        let installed_with = packages.files_installed_with(&file).filter(|path| is_named_like_library(path));
        let tops = installed_with.filter_map(|path| path.ancestors().find(|each| each.parent() == Some(site)));
        let own = (top != file || is_named_like_library(top)).then_some(top);
        return own.into_iter().chain(std::collections::BTreeSet::from_iter(tops)).map(Path::to_owned).collect();
    }
    if is_named_like_library(&file) {
        return vec![file];
    }
    let is_package = |each: &&Path| files.identity(&each.join("__init__.py")).is_ok();
    match directory.ancestors().take_while(is_package).last() {
        // An extension that is built in place lies in its package, or beside it.
        Some(package) => [package.to_owned()].into_iter().chain(libraries_in(directory_of(package))).collect(),
        None => libraries_in(&directory),
    }
}

//! Finds a library by its name, trying the paths that glibc's loader tries, in the same order.

use std::path::{Component, Path, PathBuf};

use bstr::{BStr, ByteSlice};
use nvar_formats::Machine;
use nvar_gpu::compat::BinaryId;
use nvar_input::{FileSystem, as_path, path_bytes};

use super::{LoadFailure, Loader, Process, SearchStep};

/// The subdirectories of `glibc-hwcaps`, with the best level of each machine first.
const HWCAPS_LEVELS: [&str; 5] = ["x86-64-v4", "x86-64-v3", "x86-64-v2", "power10", "power9"];

/// The hardware-capability subdirectories of one search directory.
#[derive(Clone, Default)]
pub(super) struct Subdirectories {
    /// The loader tries these before the directory itself.
    preferred: Vec<PathBuf>,
    /// The levels that this processor cannot run. The binary may be meant for another processor, so nvar tries them
    /// after all other paths.
    last_resort: Vec<PathBuf>,
}

impl Loader<'_> {
    /// Loads the library that `user` names. The directories of `search_path` are tried before the system's.
    pub(super) fn find(
        &self,
        process: &mut Process,
        name: &BStr,
        user: Option<BinaryId>,
        search_path: &[SearchStep],
    ) -> Result<BinaryId, LoadFailure> {
        if let Some(&loaded) = process.by_name.get(name) {
            return Ok(loaded);
        }
        let found = if name.contains(&b'/') {
            let origin = user.map_or(Path::new("."), |user| &process.binaries[user].origin);
            let paths = expand_directory(path_bytes(&self.env.rooted(as_path(name))), origin, process.machine);
            self.load_first(process, paths, user)?
        } else {
            self.search(process, name, user, search_path)?
        };
        let loaded = found.ok_or(LoadFailure::NotFound)?;
        process.by_name.insert(name.to_owned(), loaded);
        Ok(loaded)
    }

    fn search(
        &self,
        process: &mut Process,
        name: &BStr,
        user: Option<BinaryId>,
        search_path: &[SearchStep],
    ) -> Result<Option<BinaryId>, LoadFailure> {
        let file = as_path(name);
        // libc has a DT_NEEDED entry for the loader itself, which is at the path in PT_INTERP.
        let interpreter = process.interpreter.as_ref().filter(|path| path.ends_with(file));
        let interpreter = interpreter.map(|path| self.env.rooted(path));
        if let Some(loaded) = self.load_first(process, interpreter, user)? {
            return Ok(Some(loaded));
        }
        let mut last_resorts = Vec::new();
        for directory in search_path.iter().flat_map(|step| &step.directories) {
            let Subdirectories { preferred, last_resort } = self.subdirectories(process, directory);
            process.paths_tried += HWCAPS_LEVELS.len();
            let paths = preferred.iter().chain([directory]).map(|each| each.join(file));
            if let Some(loaded) = self.load_first(process, paths, user)? {
                return Ok(Some(loaded));
            }
            last_resorts.extend(last_resort);
        }
        let fallback = self.env.fallback.possible(self.files, vec![name.into()]);
        let fallback = fallback.filter(|path| self.files.identity(&self.env.follow(self.files, path)).is_ok());
        let paths = fallback.chain(self.system_paths(process, name, user));
        self.load_first(process, paths.chain(last_resorts.iter().map(|each| each.join(file))), user)
    }

    /// Loads the first of `paths` that exists and is for the process's machine.
    fn load_first(
        &self,
        process: &mut Process,
        paths: impl IntoIterator<Item = PathBuf>,
        user: Option<BinaryId>,
    ) -> Result<Option<BinaryId>, LoadFailure> {
        for path in paths {
            process.paths_tried += 1;
            if let Some(unit) = self.open(&path, process.machine).map_err(LoadFailure::Unusable)? {
                return self.add(process, unit, user).map(Some).map_err(LoadFailure::Unusable);
            }
        }
        Ok(None)
    }

    fn subdirectories(&self, process: &mut Process, directory: &Path) -> Subdirectories {
        if let Some(known) = process.subdirectories.get(directory) {
            return known.clone();
        }
        let mut found = Subdirectories::default();
        let hwcaps = directory.join("glibc-hwcaps");
        if self.files.identity(&hwcaps).is_ok() {
            for level in HWCAPS_LEVELS {
                if runs_here(level) {
                    found.preferred.push(hwcaps.join(level));
                } else {
                    found.last_resort.insert(0, hwcaps.join(level));
                }
            }
        }
        // Up to 2.36, glibc also tries these on every processor of the machine.
        let machine = process.machine;
        let legacy = [format!("tls/{machine}"), "tls".to_owned(), machine.to_string()].map(|name| directory.join(name));
        let legacy = Vec::from_iter(legacy.into_iter().filter(|path| self.files.identity(path).is_ok()));
        if !legacy.is_empty() && self.tries_legacy_subdirectories(process) {
            found.preferred.extend(legacy);
        }
        process.subdirectories.insert(directory.to_owned(), found.clone());
        found
    }

    /// Returns the library's paths in `ld.so.cache`, and then those in the system directories.
    pub(super) fn system_paths(&self, process: &Process, name: &BStr, user: Option<BinaryId>) -> Vec<PathBuf> {
        let may_use_system = !user.is_some_and(|user| process.binaries[user].skips_system_directories);
        let system = system_directories(process.machine);
        let is_allowed = |path: &PathBuf| may_use_system || !system.iter().any(|directory| path.starts_with(directory));
        let cached = self.cache.paths(name).iter().map(|path| as_path(path).to_owned());
        let paths = cached.chain(system.iter().map(|directory| directory.join(as_path(name)))).filter(is_allowed);
        paths.map(|path| self.env.rooted(&path)).collect()
    }

    /// Returns the directories of a colon-separated list: an RPATH, a RUNPATH or `LD_LIBRARY_PATH`.
    pub(super) fn expand_search_path(&self, list: &[u8], origin: &Path, machine: Machine) -> Vec<PathBuf> {
        if list.is_empty() {
            return Vec::new();
        }
        list.split_str(":")
            .flat_map(|element| expand_directory(path_bytes(&self.env.rooted(as_path(element))), origin, machine))
            .map(|directory| without_parent_steps(self.files, directory))
            .collect()
    }
}

/// Expands the variables in one element of a search path. An empty element is the working directory. The values of
/// `$LIB` and `$PLATFORM` are built into the loader, so the result has a directory for each usual value.
pub(crate) fn expand_directory(element: &[u8], origin: &Path, machine: Machine) -> Vec<PathBuf> {
    let multiarch = format!("lib/{machine}-linux-gnu");
    let platform = machine.to_string();
    let variables: [(&str, &[&[u8]]); 3] = [
        ("LIB", &[multiarch.as_bytes(), b"lib64", b"lib"]),
        ("PLATFORM", &[platform.as_bytes(), b"haswell"]),
        ("ORIGIN", &[origin.as_os_str().as_encoded_bytes()]),
    ];
    let mut expanded = vec![if element.is_empty() { b".".to_vec() } else { element.to_vec() }];
    for (name, values) in variables {
        let substitute = |text: &Vec<u8>| {
            let plain = text.replace(format!("${{{name}}}"), format!("${name}"));
            values.iter().map(move |value| plain.replace(format!("${name}"), value))
        };
        expanded = expanded.iter().flat_map(substitute).collect();
        expanded.dedup();
    }
    expanded.iter().map(|directory| as_path(directory).to_owned()).collect()
}

/// Returns the directories that are built into the loaders of Debian and Red Hat.
pub(super) fn system_directories(machine: Machine) -> Vec<PathBuf> {
    let multiarch = format!("lib/{machine}-linux-gnu");
    let below_both = |lib: &str| [Path::new("/").join(lib), Path::new("/usr").join(lib)];
    [&multiarch, "lib64", "lib"].into_iter().flat_map(below_both).collect()
}

/// Shortens `a/b/../c` to `a/c` for the reports, unless a symbolic link makes that a different directory.
fn without_parent_steps(files: &dyn FileSystem, directory: PathBuf) -> PathBuf {
    if !directory.components().any(|part| part == Component::ParentDir) {
        return directory;
    }
    let mut short = PathBuf::new();
    for part in directory.components() {
        if part == Component::ParentDir && short.file_name().is_some() {
            short.pop();
        } else {
            short.push(part);
        }
    }
    match (files.real_path(&directory), files.real_path(&short)) {
        (Ok(real), Ok(same)) if real == same => short,
        _ => directory,
    }
}

/// Whether the processor that runs nvar supports a `glibc-hwcaps` level.
#[cfg(target_arch = "x86_64")]
fn runs_here(level: &str) -> bool {
    match level {
        "x86-64-v4" => is_x86_feature_detected!("avx512vl"),
        "x86-64-v3" => is_x86_feature_detected!("avx2"),
        "x86-64-v2" => is_x86_feature_detected!("sse4.2"),
        _ => false,
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn runs_here(level: &str) -> bool {
    level == "power9" && cfg!(target_arch = "powerpc64")
}

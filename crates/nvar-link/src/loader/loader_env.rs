//! The system on which a binary is loaded.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;
use glob::Pattern;
use hashbrown::HashSet;
use nvar_input::{Bytes, FileId, FileSystem, as_path, directory_of, path_bytes};

/// As in Linux.
const MAX_LINKS: usize = 40;
const MAX_CONFIGURATION_FILES: usize = 1000;

#[derive(Default)]
pub struct LoaderEnv {
    /// `LD_LIBRARY_PATH`, `LD_PRELOAD` and `GLIBC_TUNABLES`.
    pub library_path: OsString,
    pub preload: OsString,
    pub tunables: OsString,
    /// The real path of the directory that stands for `/`.
    pub sysroot: Option<PathBuf>,
    /// For a binary that is not yet installed: where to look before the system's directories.
    pub fallback: Vec<PathBuf>,
}

impl LoaderEnv {
    /// The loader does without a cache that it cannot read.
    pub fn cache(&self, files: &dyn FileSystem) -> Option<Bytes> {
        files.read(&self.follow(files, &self.rooted(Path::new("/etc/ld.so.cache")))).ok()
    }

    /// The last setting of a tunable wins. glibc reads its number as C does, so it may be hexadecimal.
    pub(super) fn tunable(&self, name: &str) -> Option<u64> {
        let tunables = self.tunables.to_string_lossy();
        let value = tunables.rsplit(':').find_map(|setting| setting.strip_prefix(name)?.strip_prefix('='))?;
        match value.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => value.parse().ok(),
        }
    }

    /// Where a path of that system lies on this one.
    pub(super) fn rooted(&self, path: &Path) -> PathBuf {
        match (&self.sysroot, path.strip_prefix("/")) {
            (Some(root), Ok(rest)) if !path.starts_with(root) => root.join(rest),
            _ => path.to_owned(),
        }
    }

    /// Below a sysroot, a link to an absolute path stays below it.
    pub fn follow(&self, files: &dyn FileSystem, path: &Path) -> PathBuf {
        let Some(root) = &self.sysroot else { return path.to_owned() };
        let absolute = files.real_path(Path::new(".")).unwrap_or_default().join(path);
        let Ok(rest) = absolute.strip_prefix(root) else { return path.to_owned() };
        let parts = |path: &Path| Vec::from_iter(path.components().rev().map(|part| PathBuf::from(part.as_os_str())));
        let mut pending = parts(rest);
        let mut reached = PathBuf::new();
        let mut links = 0;
        while let Some(part) = pending.pop() {
            match part.components().next() {
                Some(Component::RootDir) => reached.clear(),
                Some(Component::ParentDir) => drop(reached.pop()),
                Some(Component::Normal(name)) => match files.link_target(&root.join(&reached).join(name)) {
                    Ok(_) if links == MAX_LINKS => return PathBuf::new(),
                    Ok(target) => {
                        links += 1;
                        pending.extend(parts(&target));
                    }
                    Err(_) => reached.push(name),
                },
                _ => {}
            }
        }
        root.join(reached)
    }
}

/// The directories in `ld.so.conf`, which GNU ld reads where the loader reads its cache.
pub(crate) fn configured_directories(files: &dyn FileSystem, sysroot: Option<&Path>) -> Vec<PathBuf> {
    let loader_env = LoaderEnv { sysroot: sysroot.map(Path::to_owned), ..LoaderEnv::default() };
    let mut directories = Vec::new();

    read_configuration(
        files,
        &loader_env,
        &loader_env.rooted(Path::new("/etc/ld.so.conf")),
        &mut directories,
        &mut HashSet::new(),
    );
    directories
}

fn read_configuration(
    files: &dyn FileSystem,
    loader_env: &LoaderEnv,
    path: &Path,
    directories: &mut Vec<PathBuf>,
    seen: &mut HashSet<FileId>,
) {
    let is_new =
        seen.len() < MAX_CONFIGURATION_FILES && files.identity(path).is_ok_and(|identity| seen.insert(identity));
    let Some(Ok(text)) = is_new.then(|| files.read(path)) else { return };
    for line in text.lines().filter_map(|line| line.split_str("#").next()).map(<[u8]>::trim_ascii) {
        let Some(pattern) = line.strip_prefix(b"include ") else {
            directories.extend(line.starts_with(b"/").then(|| loader_env.rooted(as_path(line))));
            continue;
        };
        let pattern = directory_of(path).join(loader_env.rooted(as_path(pattern.trim_ascii())));
        let name = |path: &Path| nvar_formats::archive::base_name(path_bytes(path)).to_str_lossy().into_owned();
        let Ok(names) = Pattern::new(&name(&pattern)) else { continue };
        for entry in
            files.list(directory_of(&pattern)).into_iter().flatten().filter(|entry| names.matches(&name(&entry.path)))
        {
            read_configuration(files, loader_env, &entry.path, directories, seen);
        }
    }
}

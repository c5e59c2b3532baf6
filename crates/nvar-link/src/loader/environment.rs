//! The system on which a binary is loaded: the loader's environment variables, the sysroot and `ld.so.conf`.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use glob::Pattern;
use hashbrown::HashSet;
use nvar_input::{Bytes, Directories, FileId, FileSystem, as_path, directory_of, path_bytes};

/// Linux follows at most this many symbolic links in one path.
const MAX_SYMLINKS: usize = 40;
const MAX_CONFIGURATION_FILES: usize = 1000;

/// Everything outside the binaries that affects a load.
#[derive(Clone, Default)]
pub struct LoaderEnv {
    /// The value of `LD_LIBRARY_PATH`.
    pub library_path: OsString,
    /// The value of `LD_PRELOAD`.
    pub preload: OsString,
    /// The value of `GLIBC_TUNABLES`.
    pub tunables: OsString,
    /// The real path of the directory that is `/` on the target system.
    pub sysroot: Option<PathBuf>,
    /// Directories to search just before the system's, for a binary whose libraries are not installed yet.
    pub fallback: Arc<Directories>,
}

impl LoaderEnv {
    /// Reads `ld.so.cache`. The loader works without a cache if it cannot read one.
    pub fn cache(&self, files: &dyn FileSystem) -> Option<Bytes> {
        files.read(&self.resolve(files, Path::new("/etc/ld.so.cache"))).ok()
    }

    /// Returns the last setting of a tunable. glibc parses the number as C does, so it may be hexadecimal.
    pub(super) fn tunable(&self, name: &str) -> Option<u64> {
        let tunables = self.tunables.to_string_lossy();
        let value = tunables.rsplit(':').find_map(|setting| setting.strip_prefix(name)?.strip_prefix('='))?;
        match value.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => value.parse().ok(),
        }
    }

    /// Returns the local file that a path of the target system leads to.
    pub(super) fn resolve(&self, files: &dyn FileSystem, path: &Path) -> PathBuf {
        self.follow(files, &self.rooted(path))
    }

    /// Puts the sysroot in front of an absolute path of the target system.
    pub(super) fn rooted(&self, path: &Path) -> PathBuf {
        match (&self.sysroot, path.strip_prefix("/")) {
            (Some(root), Ok(rest)) if !path.starts_with(root) => root.join(rest),
            _ => path.to_owned(),
        }
    }

    /// Follows the symbolic links in a path under the sysroot, so that absolute targets stay under the sysroot too.
    /// Any other path is returned as it is.
    pub fn follow(&self, files: &dyn FileSystem, path: &Path) -> PathBuf {
        let Some(root) = &self.sysroot else { return path.to_owned() };
        let absolute = files.real_path(Path::new(".")).unwrap_or_default().join(path);
        // The path may reach the sysroot through `..` or a link of this machine.
        let is_root = |start: &&Path| files.real_path(start).is_ok_and(|real| real == *root);
        let start =
            if absolute.starts_with(root) { Some(&**root) } else { absolute.ancestors().filter(is_root).last() };
        let Some(rest) = start.and_then(|start| absolute.strip_prefix(start).ok()) else { return path.to_owned() };
        let parts = |path: &Path| Vec::from_iter(path.components().rev().map(|part| PathBuf::from(part.as_os_str())));
        let mut pending = parts(rest);
        let mut resolved = PathBuf::new();
        let mut symlinks = 0;
        while let Some(part) = pending.pop() {
            match part.components().next() {
                Some(Component::RootDir) => resolved.clear(),
                Some(Component::ParentDir) => {
                    resolved.pop();
                }
                Some(Component::Normal(name)) => match files.link_target(&root.join(&resolved).join(name)) {
                    Ok(_) if symlinks == MAX_SYMLINKS => return PathBuf::new(),
                    Ok(target) => {
                        symlinks += 1;
                        pending.extend(parts(&target));
                    }
                    Err(_) => resolved.push(name),
                },
                _ => {}
            }
        }
        root.join(resolved)
    }
}

/// Returns the directories in `ld.so.conf` and the files that it includes. GNU ld searches these where the loader
/// would use `ld.so.cache`.
pub(crate) fn configured_directories(files: &dyn FileSystem, sysroot: Option<&Path>) -> Vec<PathBuf> {
    let env = LoaderEnv { sysroot: sysroot.map(Path::to_owned), ..LoaderEnv::default() };
    let mut directories = Vec::new();
    read_configuration(files, &env, &env.rooted(Path::new("/etc/ld.so.conf")), &mut directories, &mut HashSet::new());
    directories
}

fn read_configuration(
    files: &dyn FileSystem,
    env: &LoaderEnv,
    path: &Path,
    directories: &mut Vec<PathBuf>,
    seen: &mut HashSet<FileId>,
) {
    if seen.len() >= MAX_CONFIGURATION_FILES || !files.identity(path).is_ok_and(|identity| seen.insert(identity)) {
        return;
    }
    let Ok(text) = files.read(path) else { return };
    let base_name = |path: &Path| nvar_formats::archive::base_name(path_bytes(path)).to_str_lossy().into_owned();
    for line in text.lines().filter_map(|line| line.split_str("#").next()).map(<[u8]>::trim_ascii) {
        if line.starts_with(b"/") {
            directories.push(env.rooted(as_path(line)));
        } else if let Some(included) = line.strip_prefix(b"include ") {
            let included = directory_of(path).join(env.rooted(as_path(included.trim_ascii())));
            let Ok(pattern) = Pattern::new(&base_name(&included)) else { continue };
            for entry in files.list(directory_of(&included)).into_iter().flatten() {
                if pattern.matches(&base_name(&entry.path)) {
                    read_configuration(files, env, &entry.path, directories, seen);
                }
            }
        }
    }
}

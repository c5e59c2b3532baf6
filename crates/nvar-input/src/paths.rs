//! Converts between paths and the bytes of command-line arguments, which need not be UTF-8.

use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;

/// Returns the directory that holds `path`, or `.` for a bare file name.
pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Appends `parts` to `base`. Each `..` removes the part before it, even if that is a symbolic link.
pub fn join_lexically<'p>(mut base: PathBuf, parts: impl Iterator<Item = Component<'p>>) -> PathBuf {
    for part in parts {
        match part {
            Component::ParentDir => drop(base.pop()),
            Component::CurDir => {}
            _ => base.push(part),
        }
    }
    base
}

pub fn path_bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes))
}

/// Whether the text after the last dot of `name` is one of `endings`.
pub fn has_ending(name: &[u8], endings: &[&str]) -> bool {
    name.rsplit_once_str(".").is_some_and(|(_, own)| endings.iter().any(|ending| ending.as_bytes() == own))
}

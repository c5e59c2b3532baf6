//! Paths, and the words of a command that stand for them.

use std::path::Path;

use bstr::{BString, ByteSlice};

/// The directory that holds `path`, in a form that can be opened.
pub fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn path_bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes))
}

/// Whether what follows the last dot of a name is one of these.
pub fn has_ending(name: &[u8], endings: &[&str]) -> bool {
    name.rsplit_once_str(".").is_some_and(|(_, own)| endings.iter().any(|ending| ending.as_bytes() == own))
}

/// What `-l<name>` looks for in each directory, in order.
pub fn library_file_names(name: &[u8], endings: &[&str]) -> Vec<BString> {
    match name.strip_prefix(b":") {
        Some(literal) => vec![literal.into()],
        None => endings.iter().map(|ending| [b"lib", name, b".", ending.as_bytes()].concat().into()).collect(),
    }
}

//! Expands the `@FILE` arguments of nvar's own command line, as the GNU tools do.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Context, Result};
use nvar_input::{Dialect, ResponseFiles, as_path};

/// An archive may have far more members than a link has arguments.
const MAX_ARGS: usize = 2_000_000;

pub(crate) fn expand(args: impl IntoIterator<Item = OsString>) -> Result<Vec<OsString>> {
    let mut pending: Vec<_> = args.into_iter().collect();
    pending.reverse();
    let (mut expanded, mut files) = (Vec::new(), ResponseFiles::with_max_args(MAX_ARGS));
    while let Some(arg) = pending.pop() {
        // If there is no such file, the argument is an ordinary one, such as a member whose name starts with `@`.
        let Some(path) = arg.as_bytes().strip_prefix(b"@").map(as_path).filter(|path| path.exists()) else {
            expanded.push(arg);
            continue;
        };
        let inner = files.read(Dialect::Gnu, || read_text(path)).with_context(|| path.display().to_string())?;
        pending.extend(inner.into_iter().rev().map(|arg| OsString::from_vec(arg.into())));
    }
    Ok(expanded)
}

/// The file is read and not mapped, since it may be a pipe.
fn read_text(path: &Path) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    File::open(path)?.take(ResponseFiles::MAX_BYTES as u64 + 1).read_to_end(&mut text)?;
    if text.contains(&0) {
        return Err(io::Error::other("not a response file: it holds NUL bytes, as binary files and UTF-16 text do"));
    }
    Ok(text.strip_prefix("\u{feff}".as_bytes()).map(<[u8]>::to_vec).unwrap_or(text))
}

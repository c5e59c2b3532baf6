//! `@FILE` arguments, in the syntax of the GNU tools.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nvar_link::split_words;

/// Counts files rather than depth, which also stops those that name each other twice over.
const MAX_RESPONSE_FILES: usize = 2000;

pub(crate) fn expand_response_files(words: impl IntoIterator<Item = OsString>) -> Result<Vec<OsString>> {
    let mut pending: Vec<_> = words.into_iter().collect();
    pending.reverse();
    let mut expanded = Vec::new();
    let mut files_read = 0;
    while let Some(word) = pending.pop() {
        // Without such a file the word is an ordinary one, which may itself name a file.
        let Some(path) = word
            .as_bytes()
            .strip_prefix(b"@")
            .map(|path| Path::new(OsStr::from_bytes(path)))
            .filter(|path| path.exists())
        else {
            expanded.push(word);
            continue;
        };
        files_read += 1;
        ensure!(
            files_read <= MAX_RESPONSE_FILES,
            "{}: over {MAX_RESPONSE_FILES} response files; does one name itself?",
            path.display()
        );
        let text = std::fs::read(path).with_context(|| path.display().to_string())?;
        ensure!(
            !text.contains(&0),
            "{}: not a response file: it holds NUL bytes, as binary files and UTF-16 text do",
            path.display()
        );
        let words = split_words(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text), b"'\"");
        pending.extend(words.into_iter().rev().map(|word| OsString::from_vec(word.into())));
    }
    Ok(expanded)
}

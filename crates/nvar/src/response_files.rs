//! `@FILE` arguments, in the syntax of the GNU tools.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nvar_link::split_words;

/// Each is of all files together, which also stops those that name each other twice over.
const MAX_FILES: usize = 2000;
const MAX_BYTES: usize = 64 << 20;
const MAX_WORDS: usize = 2_000_000;

#[derive(Default)]
struct Totals {
    files: usize,
    bytes: usize,
    words: usize,
}

pub(crate) fn expand(words: impl IntoIterator<Item = OsString>) -> Result<Vec<OsString>> {
    let mut pending: Vec<_> = words.into_iter().collect();
    pending.reverse();
    let (mut expanded, mut totals) = (Vec::new(), Totals::default());
    while let Some(word) = pending.pop() {
        // Without such a file the word is an ordinary one, which may itself name a file.
        let named = word.as_bytes().strip_prefix(b"@").map(|path| Path::new(OsStr::from_bytes(path)));
        let Some(path) = named.filter(|path| path.exists()) else {
            expanded.push(word);
            continue;
        };
        let text = totals.read(path).with_context(|| path.display().to_string())?;
        let words = split_words(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text), b"'\"");
        pending.extend(words.into_iter().rev().map(|word| OsString::from_vec(word.into())));
    }
    Ok(expanded)
}

impl Totals {
    /// It may be a pipe.
    fn read(&mut self, path: &Path) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut text)?;
        ensure!(!text.contains(&0), "not a response file: it holds NUL bytes, as binary files and UTF-16 text do");
        self.files += 1;
        self.bytes += text.len();
        self.words += text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).count();
        ensure!(self.files <= MAX_FILES, "over {MAX_FILES} response files; does one name itself?");
        ensure!(
            self.bytes <= MAX_BYTES && self.words <= MAX_WORDS,
            "the response files are over the limit of {} MiB or {MAX_WORDS} words; does one name itself?",
            MAX_BYTES >> 20
        );
        Ok(text)
    }
}

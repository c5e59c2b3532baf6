//! Reads a list of shell commands: the output of `make -n` or `ninja -t commands`, or the log of a verbose build.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bstr::ByteSlice;
use nvar_input::as_path;
use regex::bytes::{Regex, RegexBuilder};

use super::shell::MAX_PATH;

/// What a log may have in front of a command: a time stamp, a progress count, and a shell's trace or prompt.
const PREFIX: &str =
    r"^\s*(\[?(\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.,:+Z-]*\]?\s+)?(\[ *\d+(/\d+|%)[^\]]*\]\s+)?((\++|\$)\s+)?";
/// The lines in which Make, Ninja and `cmake --build` tell their directory.
const DIRECTORY: &str =
    r#"^(\S*(make|ninja)(\[\d+\])?: (Entering|(?<leaves>Leaving)) directory|Change Dir:) [`'"](?<path>.*)['"]$"#;
/// The lines in which Make and Ninja give up, without listing the commands that are left.
const FAILURE: &str = r"^\S*make(\[\d+\])?: \*\*\* |^ninja: (build stopped|error)";
/// CMake's Makefiles run this first, and again with the argument 0 once every target is done.
const CMAKE_PROGRESS: &str = " -E cmake_progress_start ";
/// How many directories are remembered. A log that never leaves one would otherwise fill the memory.
const MAX_DIRECTORIES: usize = 1000;

/// One shell line of a list.
pub(crate) struct Line<'a> {
    pub(crate) number: u64,
    pub(crate) text: &'a [u8],
    pub(crate) directory: &'a Path,
}

/// Calls `on_line` with each line that may have commands, starting in the directory `top`. If the list shows that it
/// lacks the rest of the build, this returns the number of the line at which it stops.
pub(crate) fn read(
    text: &[u8],
    top: &Path,
    on_line: &mut dyn FnMut(&Line) -> Result<(), String>,
) -> Result<Option<u64>, String> {
    static PATTERNS: LazyLock<[Result<Regex, regex::Error>; 3]> =
        LazyLock::new(|| [PREFIX, DIRECTORY, FAILURE].map(|pattern| RegexBuilder::new(pattern).unicode(false).build()));
    let [prefix, directory_line, failure] =
        PATTERNS.each_ref().map(|pattern| pattern.as_ref().map_err(ToString::to_string));
    let (prefix, directory_line, failure) = (prefix?, directory_line?, failure?);
    // A carriage return ends a progress line, which the next line overwrites.
    let mut lines = (1..).zip(text.lines()).map(|(number, line)| {
        let plain = anstream::adapter::strip_bytes(line.rsplit_str("\r").find(|part| !part.is_empty()).unwrap_or(line));
        (number, plain.into_vec())
    });
    let mut directories: Vec<PathBuf> = Vec::new();
    let (mut failed_at, mut last_number, mut is_cmake_unfinished) = (None, 0, false);
    while let Some((number, mut line)) = lines.next() {
        let mut last_start = 0;
        while line[last_start..].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1 {
            line.pop();
            last_start = line.len();
            line.extend(lines.next().into_iter().flat_map(|(_, next)| next));
        }
        let text = &line[prefix.find(&line).map_or(0, |found| found.end())..];
        last_number = number;
        failed_at = failed_at.or(failure.is_match(text).then_some(number));
        if text.contains_str(CMAKE_PROGRESS) {
            is_cmake_unfinished = !text.trim_ascii_end().ends_with(b" 0");
        }
        let directory = directories.last().map_or(top, PathBuf::as_path);
        let Some(parts) = directory_line.captures(text.trim_ascii_end()) else {
            on_line(&Line { number, text, directory }).map_err(|cause| format!("line {number}: {cause}"))?;
            continue;
        };
        let path = directory.join(as_path(&parts["path"]));
        if parts.name("leaves").is_none() && directories.len() < MAX_DIRECTORIES && path.as_os_str().len() < MAX_PATH {
            directories.push(path);
        } else if let Some(position) = directories.iter().rposition(|entered| *entered == path) {
            // In a parallel build, the directory that is left need not be the last one that was entered.
            directories.remove(position);
        }
    }
    Ok(failed_at.or(is_cmake_unfinished.then_some(last_number)))
}

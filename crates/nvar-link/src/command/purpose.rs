//! Tells a link from a compilation or a query, by its words alone.

use bstr::{BString, ByteSlice};

use super::{Command, Tool, host, nvcc};

/// With an option that starts so, a driver or a linker prints something and ends, whatever its inputs.
const QUERIES: [&str; 10] = [
    "--version",
    "--help",
    "-help",
    "--target-help",
    "-dumpversion",
    "-dumpfullversion",
    "-dumpmachine",
    "-dumpspecs",
    "-print-",
    "--print-",
];
/// These linker options start as the queries do, and go with a link.
const REPORTS_OF_A_LINK: [&str; 8] = [
    "-map",
    "-gc-sections",
    "-icf-sections",
    "-memory-usage",
    "-symbol-counts",
    "-archive-stats",
    "-symbol-order",
    "-dependencies",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Link,
    /// The driver compiles some sources, and links the results.
    CompileAndLink,
    Other,
}

impl Command {
    /// Whether the words are those of a link of compiled code. Opens no file.
    pub fn is_link(words: &[BString]) -> bool {
        Self::purpose(words) == Purpose::Link
    }

    pub fn purpose(words: &[BString]) -> Purpose {
        let Some((program, rest)) = Self::behind_launchers(words).split_first() else { return Purpose::Other };
        let Some(tool) = Tool::named_by(program) else { return Purpose::Other };
        let is_driver = !matches!(tool, Tool::Linker | Tool::Nvlink);
        let (mut has_input, mut compiles) = (false, false);
        let mut rest = rest.iter();
        while let Some(word) = rest.next() {
            let takes_value =
                is_driver && (host::takes_value(word) || tool == Tool::Nvcc && nvcc::SYNTAX.takes_value(word));
            let value = if takes_value { rest.next() } else { None };
            let for_linker =
                word.strip_prefix(b"-Wl,").or(value.filter(|_| word == "-Xlinker").map(|value| &value[..]));
            let is_other_job = is_driver && (host::does_other_job(word) || nvcc::does_other_job(word));
            if is_other_job || is_query(word) || for_linker.is_some_and(|list| list.split_str(",").any(is_query)) {
                return Purpose::Other;
            }
            let is_file = !word.starts_with(b"-");
            compiles |= is_driver && (word == "-x" || is_file && host::is_source(word));
            // `gcc -v` and `ld -V` have no input, and are no failed links.
            let is_options_file = word.starts_with(b"-optf") || word.starts_with(b"--options-file");
            has_input |= is_file || word.starts_with(b"-l") || is_options_file || for_linker.is_some_and(names_input);
        }
        match (has_input, compiles) {
            (false, _) => Purpose::Other,
            (true, false) => Purpose::Link,
            (true, true) => Purpose::CompileAndLink,
        }
    }
}

fn is_query(option: &[u8]) -> bool {
    let name = option.split_str("=").next().unwrap_or_default();
    let is_report = || REPORTS_OF_A_LINK.iter().any(|report| name.contains_str(report));
    QUERIES
        .iter()
        .any(|query| name == query.as_bytes() || query.ends_with('-') && name.starts_with_str(query) && !is_report())
}

fn names_input(linker_words: &[u8]) -> bool {
    linker_words.split_str(",").any(|word| !word.starts_with(b"-") || word.starts_with(b"-l"))
}

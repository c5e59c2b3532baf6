//! Tells a link from a compilation or a query, by its arguments alone.

use bstr::{BString, ByteSlice};

use super::{Command, Tool, host, nvcc};

/// With these options a driver or a linker prints something and exits. One that ends in `-` is a prefix.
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
/// The linker options such as `--print-map` that look like queries, but report on a link.
const LINK_REPORTS: [&str; 8] = [
    "-map",
    "-gc-sections",
    "-icf-sections",
    "-memory-usage",
    "-symbol-counts",
    "-archive-stats",
    "-symbol-order",
    "-dependencies",
];

/// What a command is run for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Link,
    /// The driver compiles some sources, and links the results.
    CompileAndLink,
    Other,
}

impl Command {
    /// Returns the value of the last `-o` of a command, in any of its spellings.
    pub fn named_output(args: &[BString]) -> Option<&[u8]> {
        let args = Self::after_launchers(args);
        let value = |position: usize| match &args[position][..] {
            b"-o" | b"--output" | b"--output-file" => Some(&args.get(position + 1)?[..]),
            arg => ["-o=", "--output=", "--output-file="].iter().find_map(|start| arg.strip_prefix(start.as_bytes())),
        };
        // An attached value is tried last, since options such as nvcc's `-optf` start with the same letter.
        let attached =
            || args.iter().rev().find_map(|arg| arg.strip_prefix(b"-o").filter(|rest| !rest.starts_with(b"ptf")));
        (0..args.len()).rev().find_map(value).or_else(attached)
    }

    /// Whether the command links compiled code. This opens no file.
    pub fn is_link(args: &[BString]) -> bool {
        Self::purpose(args) == Purpose::Link
    }

    /// Returns the arguments that are named like source files.
    pub fn sources(args: &[BString]) -> impl Iterator<Item = &BString> {
        args.iter().filter(|arg| !arg.starts_with(b"-") && host::is_source(arg))
    }

    pub fn purpose(args: &[BString]) -> Purpose {
        let Some((program, rest)) = Self::after_launchers(args).split_first() else { return Purpose::Other };
        let Some(tool) = Tool::named_by(program) else { return Purpose::Other };
        let is_driver = !matches!(tool, Tool::Linker | Tool::Nvlink);
        let (mut has_input, mut compiles) = (false, false);
        let mut rest = rest.iter();
        while let Some(arg) = rest.next() {
            let takes_value =
                is_driver && (host::takes_value(arg) || tool == Tool::Nvcc && nvcc::SYNTAX.takes_value(arg));
            let value = if takes_value { rest.next() } else { None };
            let for_linker =
                arg.strip_prefix(b"-Wl,").or(if arg == "-Xlinker" { value.map(|value| &value[..]) } else { None });
            let is_other_job = is_driver && (host::does_other_job(arg) || nvcc::does_other_job(arg));
            if is_other_job || is_query(arg) || for_linker.is_some_and(|list| list.split_str(",").any(is_query)) {
                return Purpose::Other;
            }
            let is_file = !arg.starts_with(b"-");
            compiles |= is_driver && (arg == "-x" || is_file && host::is_source(arg));
            // `gcc -v` and `ld -V` have no input, and do not count as failed links.
            let is_options_file = arg.starts_with(b"-optf") || arg.starts_with(b"--options-file");
            has_input |= is_file || arg.starts_with(b"-l") || is_options_file || for_linker.is_some_and(names_input);
        }
        let only_compiles = |arg: &BString| tool == Tool::Nvcc && nvcc::stops_at_device_code(arg);
        let links_device = args.iter().any(|arg| arg == "-dlink" || arg == "--device-link");
        match (has_input, compiles) {
            (true, true) if args.iter().any(only_compiles) && !links_device => Purpose::Other,
            (false, _) => Purpose::Other,
            (true, false) => Purpose::Link,
            (true, true) => Purpose::CompileAndLink,
        }
    }
}

fn is_query(option: &[u8]) -> bool {
    let name = option.split_str("=").next().unwrap_or_default();
    let is_report = || LINK_REPORTS.iter().any(|report| name.contains_str(report));
    QUERIES
        .iter()
        .any(|query| name == query.as_bytes() || query.ends_with('-') && name.starts_with_str(query) && !is_report())
}

fn names_input(linker_args: &[u8]) -> bool {
    linker_args.split_str(",").any(|arg| !arg.starts_with(b"-") || arg.starts_with(b"-l"))
}

//! Splits a compiler command into options, which are passed to `cc -###`, and linker inputs, which are replaced by
//! markers.
//!
//! The driver sees one marker for each run of inputs, so one probe is enough for all the commands that a fix tries.

use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use nvar_input::{System, Unknown, as_path};

use super::ld_options::find;
use super::request::Source;
use crate::command::arguments::{Arg, Arguments, Named};
use crate::problem::{HostLinkError, Problem, Refusal};

const INPUTS_MARKER: &str = "-lnvar-inputs-";
const DIRECTORIES_MARKER: &str = "-Lnvar-directories";

/// GCC's and clang's options whose value is the next argument.
const VALUED: &str = "\
    -B -D -I -MF -MQ -MT -T -U -Xassembler -Xclang -Xpreprocessor -arch -e -idirafter -imacros -include -iprefix \
                      -iquote -isysroot -isystem -mllvm -rpath -specs -target -u -z --param --specs --sysroot \
                      -Xflang -J -module-dir";
/// The prefixes of more such options, which may continue with a target.
const VALUED_PREFIXES: [&str; 4] = ["-Xarch_", "-Xoffload-linker", "-Xoffload-compiler", "-Xopenmp-target"];
/// With these options the driver does not link, compiles first, or runs something other than what it prints.
const UNMODELLED: &str = "-c -S -E -M -MM -x -fsyntax-only -wrapper -### --help --version";
const SOURCE_EXTENSIONS: &str = "c cc cp cpp cxx c++ C CPP i ii s S sx cu hip f F f90 F90 for m mm h hh hpp ll bc";

/// A driver's arguments, split into those of the probe and those that its markers replace.
#[derive(Default)]
pub(crate) struct DriverArgs {
    pub(crate) probe_args: Vec<BString>,
    /// The consecutive inputs that each marker replaces.
    runs: Vec<Vec<Arg>>,
    /// The inputs that the driver itself sees, unlike those behind `-Wl,` and `-Xlinker`.
    pub(crate) direct: Vec<Named<Source>>,
    /// The first value of each `-Wl,` and `-Xlinker`, which a HIP driver tries to open as a file.
    pub(crate) first_forwarded: Vec<PathBuf>,
    pub(crate) directories: Vec<Arg>,
    output: Vec<Arg>,
    /// Reads the response files behind `-Wl,` and `-Xlinker`.
    linker_args: Arguments,
}

pub(crate) fn is_source(file: &[u8]) -> bool {
    file.rsplit_once_str(".").is_some_and(|(_, ending)| find(SOURCE_EXTENSIONS, ending).is_some())
}

/// Whether this option has a driver stop before the link, or run something other than what it prints.
pub(crate) fn does_other_job(arg: &[u8]) -> bool {
    arg != b"-x" && find(UNMODELLED, arg).is_some()
}

pub(crate) fn takes_value(option: &[u8]) -> bool {
    matches!(option, b"-o" | b"-l" | b"-L" | b"-Xlinker")
        || find(VALUED, option).is_some()
        || VALUED_PREFIXES.iter().any(|prefix| option.starts_with_str(prefix))
}

impl DriverArgs {
    pub(crate) fn of(mut args: &[Arg], system: &dyn System) -> Result<Self, Problem> {
        let mut split = Self { probe_args: vec!["-###".into(), DIRECTORIES_MARKER.into()], ..Self::default() };
        while let [arg, rest @ ..] = args {
            let text = arg.value.as_slice();

            let Some((written, after)) = args.split_at_checked(1 + usize::from(takes_value(text))) else {
                return Err(HostLinkError::Rejected(Refusal::MissingValue(arg.value.clone())).into());
            };
            let both = || written.iter().map(|arg| Arg::fixed(arg.value.clone()));
            match text {
                // GCC passes an empty argument on, and clang drops it.
                _ if text.is_empty() || text.starts_with(b"-Wl,") && text.split_str(",").any(<[u8]>::is_empty) => {
                    return Err(Unknown::Option(format!("'{}'", arg.value).into()).into());
                }
                _ if find(UNMODELLED, text).is_some() || text.starts_with(b"-x") => {
                    return Err(Unknown::Option(arg.value.clone()).into());
                }
                [b'-', b'o', ..] => split.output = both().collect(),
                [b'-', b'L', ..] => split.directories.extend_from_slice(written),
                b"-l" => {
                    split.direct.push(Named { value: Source::Library(rest[0].value.clone()), argument: None });
                    split.add_inputs(both());
                }
                b"-Xlinker" => split.add_forwarded(vec![rest[0].value.clone()], system)?,
                _ if let Some(list) = text.strip_prefix(b"-Wl,") => {
                    split.add_forwarded(list.split_str(",").map(BString::from).collect(), system)?;
                }
                [b'-', b'l', name @ ..] => split.add_direct(arg, Source::Library(name.into())),
                [b'-', ..] => split.probe_args.extend(both().map(|arg| arg.value)),
                _ if is_source(text) => {
                    return Err(Unknown::Source(as_path(text).into()).into());
                }
                _ => split.add_direct(arg, Source::File(as_path(text).into())),
            }
            args = after;
        }
        if split.runs.is_empty() {
            return Err(HostLinkError::Rejected(Refusal::NoInputs).into());
        }
        Ok(split)
    }

    /// Returns the arguments that the linker gets from the command itself, without those that the driver adds.
    pub(crate) fn for_linker(&self) -> Vec<Arg> {
        self.directories.iter().chain(self.runs.iter().flatten()).cloned().collect()
    }

    /// Replaces the markers in the linker arguments that a probe printed. Returns `None` if an unknown option consumed
    /// a marker as its value.
    pub(crate) fn fill(&self, planned: &[BString]) -> Option<Vec<Arg>> {
        let (mut runs, mut directories) = (self.runs.clone(), self.directories.clone());
        let mut args = Vec::new();
        for arg in planned {
            let number =
                arg.strip_prefix(INPUTS_MARKER.as_bytes()).and_then(|number| number.to_str().ok()?.parse().ok());
            match number.and_then(|number: usize| runs.get_mut(number)) {
                Some(run) => args.append(run),
                None if arg == DIRECTORIES_MARKER => args.append(&mut directories),
                // collect2 consumes these options.
                None if arg.starts_with(b"-fuse-ld=") || arg.starts_with(b"-flto") || arg == "-fno-lto" => {}
                None => args.push(Arg::fixed(arg.clone())),
            }
        }
        args.extend_from_slice(&self.output);
        runs.iter().chain([&directories]).all(Vec::is_empty).then_some(args)
    }

    /// Adds the values of `-Wl,` or `-Xlinker`, among which the linker expands `@FILE` itself.
    fn add_forwarded(&mut self, args: Vec<BString>, system: &dyn System) -> Result<(), Problem> {
        self.first_forwarded.extend(args.first().map(|first| as_path(first).into()));
        let args = self.linker_args.expand(&args, system)?;
        self.add_inputs(args.into_iter().map(|arg| Arg::fixed(arg.value)));
        Ok(())
    }

    fn add_direct(&mut self, arg: &Arg, value: Source) {
        self.direct.push(Named { value, argument: arg.argument });
        self.add_inputs([arg.clone()]);
    }

    fn add_inputs(&mut self, args: impl IntoIterator<Item = Arg>) {
        if !self.probe_args.last().is_some_and(|last| last.starts_with_str(INPUTS_MARKER)) {
            self.probe_args.push(format!("{INPUTS_MARKER}{}", self.runs.len()).into());
            self.runs.push(Vec::new());
        }
        if let Some(run) = self.runs.last_mut() {
            run.extend(args);
        }
    }
}

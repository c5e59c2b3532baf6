//! Parts a driver's line into a question and the inputs.
//!
//! The driver is shown only its own options, and a marker for each run of inputs, so one answer serves all the
//! commands that a fix tries.

use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use nvar_input::{System, Unknown, as_path};

use super::ld_options::find;
use super::request::Source;
use crate::command::arguments::Arguments;
use crate::command::named::{Arg, Named};
use crate::problem::{HostLinkError, Problem, Refusal};

const INPUTS_MARKER: &str = "-lnvar-inputs-";
const DIRECTORIES_MARKER: &str = "-Lnvar-directories";

/// GCC's and clang's options whose value is the next word.
const VALUED: &str = "\
    -B -D -I -MF -MQ -MT -T -U -Xassembler -Xclang -Xpreprocessor -arch -e -idirafter -imacros -include -iprefix -iquote \
    -isysroot -isystem -mllvm -rpath -specs -target -u -z --param --specs --sysroot \
    -Xarch_device -Xarch_host -Xoffload-linker";
/// With these the driver does not link, compiles first, or runs something other than what it prints.
const UNMODELLED: &str = "-c -S -E -M -MM -x -fsyntax-only -wrapper -### --help --version";
const SOURCE_EXTENSIONS: &str = "c cc cp cpp cxx c++ C CPP i ii s S sx cu hip f F f90 F90 for m mm h hh hpp ll bc";

/// A driver's line, parted into the question and what the markers stand for.
#[derive(Default)]
pub(crate) struct Sorted {
    pub(crate) probe_args: Vec<BString>,
    runs: Vec<Vec<Arg>>,
    /// The inputs that the driver itself sees, unlike those behind `-Wl,` and `-Xlinker`.
    pub(crate) direct: Vec<Named<Source>>,
    /// The first word of each of those, which a HIP driver tries to open all the same.
    pub(crate) leading: Vec<PathBuf>,
    pub(crate) directories: Vec<Arg>,
    output: Vec<Arg>,
    /// Reads the response files behind `-Wl,` and `-Xlinker`.
    passed_on: Arguments,
}

pub(crate) fn is_source(file: &[u8]) -> bool {
    file.rsplit_once_str(".").is_some_and(|(_, ending)| find(SOURCE_EXTENSIONS, ending).is_some())
}

/// Whether this option has a driver stop before the link, or run something other than what it prints.
pub(crate) fn does_other_job(arg: &[u8]) -> bool {
    arg != b"-x" && find(UNMODELLED, arg).is_some()
}

pub(crate) fn takes_value(option: &[u8]) -> bool {
    matches!(option, b"-o" | b"-l" | b"-L" | b"-Xlinker") || find(VALUED, option).is_some()
}

impl Sorted {
    pub(crate) fn of(mut args: &[Arg], system: &dyn System) -> Result<Self, Problem> {
        let mut sorted = Self { probe_args: vec!["-###".into(), DIRECTORIES_MARKER.into()], ..Self::default() };
        while let [arg, rest @ ..] = args {
            let text = arg.value.as_slice();

            let Some((typed, after)) = args.split_at_checked(1 + usize::from(takes_value(text))) else {
                return Err(HostLinkError::Rejected(Refusal::MissingValue(arg.value.clone())).into());
            };
            let both = || typed.iter().map(|arg| Arg::fixed(arg.value.clone()));
            match text {
                // GCC hands an empty word on, and clang drops it.
                _ if text.is_empty() || text.starts_with(b"-Wl,") && text.split_str(",").any(<[u8]>::is_empty) => {
                    return Err(Unknown::Option(format!("'{}'", arg.value).into()).into());
                }
                _ if find(UNMODELLED, text).is_some() || text.starts_with(b"-x") => {
                    return Err(Unknown::Option(arg.value.clone()).into());
                }
                [b'-', b'o', ..] => sorted.output = both().collect(),
                [b'-', b'L', ..] => sorted.directories.extend_from_slice(typed),
                b"-l" => {
                    sorted.direct.push(Named { value: Source::Library(rest[0].value.clone()), argument: None });
                    sorted.add_inputs(both());
                }
                b"-Xlinker" => sorted.add_passed(vec![rest[0].value.clone()], system)?,
                _ if let Some(list) = text.strip_prefix(b"-Wl,") => {
                    sorted.add_passed(list.split_str(",").map(BString::from).collect(), system)?;
                }
                [b'-', b'l', name @ ..] => sorted.add_direct(arg, Source::Library(name.into())),
                [b'-', ..] => sorted.probe_args.extend(both().map(|arg| arg.value)),
                _ if is_source(text) => {
                    return Err(Unknown::Source(as_path(text).into()).into());
                }
                _ => sorted.add_direct(arg, Source::File(as_path(text).into())),
            }
            args = after;
        }
        if sorted.runs.is_empty() {
            return Err(HostLinkError::Rejected(Refusal::NoInputs).into());
        }
        Ok(sorted)
    }

    /// What the linker gets from the command itself.
    pub(crate) fn typed(&self) -> Vec<Arg> {
        self.directories.iter().chain(self.runs.iter().flatten()).cloned().collect()
    }

    /// A planned linker's arguments with the markers replaced. `None` if an option that is not known here has taken
    /// a marker for its value.
    pub(crate) fn fill(&self, planned: &[BString]) -> Option<Vec<Arg>> {
        let (mut runs, mut directories) = (self.runs.clone(), self.directories.clone());
        let mut args = Vec::new();
        for arg in planned {
            let number =
                arg.strip_prefix(INPUTS_MARKER.as_bytes()).and_then(|number| number.to_str().ok()?.parse().ok());
            match number.and_then(|number: usize| runs.get_mut(number)) {
                Some(run) => args.append(run),
                None if arg == DIRECTORIES_MARKER => args.append(&mut directories),
                // These are for collect2.
                None if arg.starts_with(b"-fuse-ld=") || arg.starts_with(b"-flto") || arg == "-fno-lto" => {}
                None => args.push(Arg::fixed(arg.clone())),
            }
        }
        args.extend_from_slice(&self.output);
        runs.iter().chain([&directories]).all(Vec::is_empty).then_some(args)
    }

    /// The linker reads `@FILE` too.
    fn add_passed(&mut self, args: Vec<BString>, system: &dyn System) -> Result<(), Problem> {
        self.leading.extend(args.first().map(|first| as_path(first).into()));
        let args = self.passed_on.spell_out(&args, system)?;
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

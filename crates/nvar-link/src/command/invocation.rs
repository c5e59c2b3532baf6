//! Identifies the tool that a command runs, and parses the command for that tool.

use std::ffi::OsString;
use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use nvar_formats::archive::base_name;
use nvar_input::{System, Unknown, as_path};

use super::arguments::{ArgumentId, Arguments};
use super::launchers::{self, Environment};
use super::request::{Product, Request};
use super::wrappers::{self, Unwrapped, Wrapper};
use super::{host, nvcc, nvlink};
use crate::problem::Problem;

/// The kinds of program whose commands nvar reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tool {
    Nvcc,
    Nvlink,
    /// hipcc, or clang or flang with an option that brings in the offload driver.
    OffloadDriver,
    /// GCC or clang.
    Compiler,
    Linker,
}

/// The names of each tool. Cray's `cc`, `CC` and `ftn`, and Spack's `f77` and `fc`, are wrappers that pass `-###` on.
const NAMES: [(Tool, &str); 5] = [
    (Tool::Nvcc, "nvcc"),
    (Tool::Nvlink, "nvlink"),
    (Tool::OffloadDriver, "hipcc hipcc.pl hipcc.bin"),
    (
        Tool::Compiler,
        "gcc g++ cc c++ gfortran clang clang++ amdclang amdclang++ flang amdflang CC ftn craycc crayCC f77 f90 f95 fc",
    ),
    (Tool::Linker, "ld ld.bfd ld.gold gold ld.lld ld.mold mold"),
];

impl Tool {
    /// Returns the tool that a program is, or whose options it takes if it is a wrapper.
    pub fn named_by(program: &[u8]) -> Option<Self> {
        let stem = Self::stem(program)?;
        let listed = NAMES.iter().find(|(_, names)| names.split(' ').any(|name| name.as_bytes() == stem));
        listed.map(|&(tool, _)| tool).or_else(|| Wrapper::named_by(program)?.is_like())
    }

    /// Returns a program's name without the target and the version, so `g++` for `x86_64-linux-gnu-g++-12`, and
    /// `flang` for `flang-new`.
    pub(super) fn stem(program: &[u8]) -> Option<&[u8]> {
        let is_suffix = |part: &[u8]| part.first().is_some_and(u8::is_ascii_digit) || part == b"new";
        base_name(program).rsplit_str("-").find(|part| !is_suffix(part))
    }
}

/// A link command, parsed. If the user's command runs a wrapper, this is the command that the wrapper runs.
#[derive(Clone)]
pub struct Command {
    pub tool: Tool,
    pub(super) launcher: Vec<BString>,
    pub(super) program: BString,
    pub(super) arguments: Arguments,
    pub(super) wrapper: Option<WrapperCommand>,
    pub(crate) creates_output_directory: bool,
    pub(crate) environment: Environment,
    pub(crate) request: Request,
}

/// The user's command, if it runs a wrapper.
#[derive(Clone)]
pub(super) struct WrapperCommand {
    pub(super) args: Vec<BString>,
    /// Whether the arguments have had the edits of a fix, and the wrapper has not been asked about them since.
    pub(super) is_edited: bool,
}

impl Command {
    pub fn read(written: &[BString], system: &dyn System) -> Result<Self, Unknown> {
        let Unwrapped { launchers, environment, tool, args, has_wrapper, creates_output_directory } =
            wrappers::unwrap(written, system)?;
        let mut command = Self {
            tool,
            launcher: launchers,
            program: args[0].clone(),
            arguments: Arguments::default(),
            wrapper: has_wrapper.then(|| WrapperCommand { args: written.to_vec(), is_edited: false }),
            creates_output_directory,
            environment,
            request: Request::default(),
        };
        command.read_arguments(&args[1..], system);
        Ok(command)
    }

    /// Returns this edited command as one of the user's wrapper again. The wrapper may treat the edits in its own way,
    /// so the result has to be checked anew.
    pub fn through_wrapper(&self, system: &dyn System) -> Option<Self> {
        Self::read(&self.wrapper.as_ref()?.args, system).ok()
    }

    /// Returns the arguments that are not options, and so may be files, including those in response files.
    pub fn named_files(&self) -> Vec<PathBuf> {
        let files = self.arguments.plain().filter(|(_, arg)| !arg.starts_with(b"-"));
        files.map(|(_, arg)| as_path(arg).to_owned()).collect()
    }

    /// Returns the program and its arguments, without launchers such as `env`, and without the wrappers that take a
    /// complete command, such as libtool.
    pub fn after_launchers(mut args: &[BString]) -> &[BString] {
        loop {
            args = &args[launchers::skip(args).0..];
            match args.first().and_then(|program| Wrapper::named_by(program)).map(|each| each.count_own_args(args)) {
                None | Some(0) => return args,
                Some(count) => args = &args[count..],
            }
        }
    }

    /// Counts the arguments, including those in response files.
    pub fn argument_count(&self) -> usize {
        self.arguments.meanings().count()
    }

    pub fn args(&self) -> Vec<BString> {
        if let Some(WrapperCommand { args, is_edited: false }) = &self.wrapper {
            return args.clone();
        }
        [&self.launcher[..], &self.tool_args()].concat()
    }

    /// Returns the tool and its arguments, without launchers or wrappers.
    pub fn tool_args(&self) -> Vec<BString> {
        [self.program.clone()].into_iter().chain(self.arguments.rewritten(&Default::default())).collect()
    }

    /// Returns an environment variable as the tool would see it, after its launchers have run.
    pub fn variable(&self, system: &dyn System, name: &str) -> Option<OsString> {
        self.environment.get(system, name).map(|value| as_path(&value).into())
    }

    pub fn links_host(&self) -> bool {
        match self.tool {
            Tool::Nvcc | Tool::Nvlink => {
                matches!(self.request.product, Product::Binary | Product::BinaryWithoutDeviceLink)
            }
            Tool::OffloadDriver => !self.has_arg("--emit-static-lib"),
            Tool::Compiler | Tool::Linker => true,
        }
    }

    /// Returns the arguments that pass these options on to the host linker.
    pub fn for_linker(&self, options: &[&[u8]]) -> Vec<BString> {
        let list = bstr::join(",", options);
        match self.tool {
            Tool::Compiler | Tool::OffloadDriver => vec![[b"-Wl,", &list[..]].concat().into()],
            Tool::Nvcc => vec!["-Xlinker".into(), list.into()],
            Tool::Linker | Tool::Nvlink => options.iter().map(|&option| option.into()).collect(),
        }
    }

    /// Returns the arguments that link a shared library even under `--as-needed`.
    pub fn always_linking(&self, library: BString) -> Vec<BString> {
        let [push, keep, pop]: [&[u8]; 3] = [b"--push-state", b"--no-as-needed", b"--pop-state"];
        // nvcc moves inputs away from the options around them.
        if self.tool == Tool::Nvcc {
            return self.for_linker(&[push, keep, &library, pop]);
        }
        [self.for_linker(&[push, keep]), vec![library], self.for_linker(&[pop])].concat()
    }

    /// Returns the command line of any tool but nvcc and nvlink.
    pub(crate) fn line(&self) -> Result<host::CommandLine, Problem> {
        Ok(host::CommandLine { program: self.program.clone(), args: self.arguments.plain_args()? })
    }

    pub fn names_targets(&self) -> bool {
        !self.request.targets.is_empty() || self.offload_targets().next().is_some()
    }

    /// Returns the value of each `--offload-arch`, and of its older spellings.
    pub(crate) fn offload_targets(&self) -> impl Iterator<Item = (ArgumentId, &[u8])> {
        self.arguments.plain().filter_map(|(id, arg)| {
            let options = ["--offload-arch=", "--cuda-gpu-arch=", "--amdgpu-target="];
            Some((id, options.iter().find_map(|option| arg.strip_prefix(option.as_bytes()))?))
        })
    }

    /// Returns the arguments that start with `prefix`, each without it.
    pub fn values_of<'c>(&'c self, prefix: &'c str) -> impl Iterator<Item = (ArgumentId, &'c [u8])> {
        self.arguments.plain().filter_map(move |(id, arg)| Some((id, arg.strip_prefix(prefix.as_bytes())?)))
    }

    pub fn has_arg(&self, wanted: &str) -> bool {
        self.arguments.plain().any(|(_, arg)| arg == wanted)
    }

    pub fn program(&self) -> &BString {
        &self.program
    }

    pub(crate) fn is_in_response_file(&self, argument: ArgumentId) -> bool {
        self.arguments.is_grouped(argument)
    }

    pub(super) fn read_arguments(&mut self, args: &[BString], system: &dyn System) {
        let variable = |name| self.environment.get(system, name);
        // nvcc splits these variables at white space, and does not interpret quotes.
        let flags = |name| {
            Vec::from_iter(
                variable(name)
                    .unwrap_or_default()
                    .fields_with(|letter| letter.is_ascii_whitespace())
                    .map(BString::from),
            )
        };
        let mut arguments = Arguments::default();
        match self.tool {
            Tool::Nvcc => {
                arguments.add_implied(&flags("NVCC_PREPEND_FLAGS"), &nvcc::SYNTAX, system);
                arguments.add_written(args, &nvcc::SYNTAX, system);
                arguments.add_implied(&flags("NVCC_APPEND_FLAGS"), &nvcc::SYNTAX, system);
            }
            Tool::Nvlink => arguments.add_written(args, &nvlink::SYNTAX, system),
            Tool::OffloadDriver | Tool::Compiler | Tool::Linker => arguments.add_plain(args, system),
        }
        arguments.limit_search();
        self.request = match self.tool {
            Tool::Nvcc => nvcc::read(&arguments, variable("NVLINK_FLAGS"), system),
            Tool::Nvlink => nvlink::read(&arguments),
            Tool::OffloadDriver | Tool::Compiler | Tool::Linker => Request::default(),
        };
        self.arguments = arguments;
        let offloads = ["--hip-link", "--offload-link", "--offload-new-driver"].iter().any(|arg| self.has_arg(arg));
        let has_option = |start: &str| self.values_of(start).next().is_some();
        let is_openmp = self.has_arg("-fopenmp") || has_option("-fopenmp=");
        let offloads = offloads || is_openmp && (has_option("--offload-arch=") || has_option("-fopenmp-targets="));
        if self.tool == Tool::Compiler && offloads {
            self.tool = Tool::OffloadDriver;
        }
    }
}

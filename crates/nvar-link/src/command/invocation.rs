//! Identifies the tool that a command runs, and parses the command for that tool.

use std::ffi::OsString;
use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use nvar_formats::archive::base_name;
use nvar_input::{System, as_path};

use super::arguments::{ArgumentId, Arguments};
use super::launchers::{self, Environment};
use super::request::{Product, Request};
use super::{host, nvcc, nvlink};
use crate::problem::Problem;

/// The kinds of program whose commands nvar reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Nvcc,
    Nvlink,
    /// hipcc, or clang with an option that brings in its offload driver.
    Hip,
    /// GCC or clang.
    Compiler,
    Linker,
}

impl Tool {
    /// A name may have a target in front and a version behind, as `x86_64-linux-gnu-g++-12` has.
    pub fn named_by(program: &[u8]) -> Option<Self> {
        let is_version = |part: &&[u8]| part.first().is_some_and(u8::is_ascii_digit);
        match base_name(program).rsplit_str("-").find(|part| !is_version(part))? {
            b"nvcc" => Some(Self::Nvcc),
            b"nvlink" => Some(Self::Nvlink),
            b"hipcc" | b"hipcc.pl" | b"hipcc.bin" => Some(Self::Hip),
            b"gcc" | b"g++" | b"cc" | b"c++" | b"gfortran" | b"clang" | b"clang++" | b"amdclang" | b"amdclang++" => {
                Some(Self::Compiler)
            }
            b"ld" | b"ld.bfd" | b"ld.gold" | b"gold" | b"ld.lld" | b"ld.mold" | b"mold" => Some(Self::Linker),
            _ => None,
        }
    }
}

/// A link command, parsed.
#[derive(Clone)]
pub struct Command {
    pub tool: Tool,
    pub(super) launcher: Vec<BString>,
    pub(super) program: BString,
    pub(super) arguments: Arguments,
    pub(crate) environment: Environment,
    pub(crate) request: Request,
}

impl Command {
    /// Parses a command. If nvar does not know the program, the error is the program's name.
    pub fn read(args: &[BString], system: &dyn System) -> Result<Self, BString> {
        let (start, environment) = launchers::skip(args);
        let (launcher, rest) = args.split_at(start);
        let Some((tool, (program, rest))) =
            rest.split_first().and_then(|parts| Some((Tool::named_by(parts.0)?, parts)))
        else {
            return Err(rest.first().or(args.last()).cloned().unwrap_or_default());
        };
        let mut command = Self {
            tool,
            launcher: launcher.to_vec(),
            program: program.clone(),
            arguments: Arguments::default(),
            environment,
            request: Request::default(),
        };
        command.read_arguments(rest, system);
        Ok(command)
    }

    /// Returns the arguments that are not options, and so may be files, including those in response files.
    pub fn named_files(&self) -> Vec<PathBuf> {
        let files = self.arguments.plain().filter(|(_, arg)| !arg.starts_with(b"-"));
        files.map(|(_, arg)| as_path(arg).to_owned()).collect()
    }

    /// Returns the program and its arguments, without launchers such as `env` and `ccache`.
    pub fn after_launchers(args: &[BString]) -> &[BString] {
        &args[launchers::skip(args).0..]
    }

    /// Counts the arguments, including those in response files.
    pub fn argument_count(&self) -> usize {
        self.arguments.meanings().count()
    }

    pub fn args(&self) -> Vec<BString> {
        let arguments = self.arguments.rewritten(&Default::default());
        self.launcher.iter().chain([&self.program]).cloned().chain(arguments).collect()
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
            Tool::Hip => !self.has_arg("--emit-static-lib"),
            Tool::Compiler | Tool::Linker => true,
        }
    }

    /// Returns the arguments that pass these options on to the host linker.
    pub fn for_linker(&self, options: &[&[u8]]) -> Vec<BString> {
        let list = bstr::join(",", options);
        match self.tool {
            Tool::Compiler | Tool::Hip => vec![[b"-Wl,", &list[..]].concat().into()],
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

    pub(crate) fn has_arg(&self, wanted: &str) -> bool {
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
            Tool::Hip | Tool::Compiler | Tool::Linker => arguments.add_plain(args, system),
        }
        arguments.limit_search();
        self.request = match self.tool {
            Tool::Nvcc => nvcc::read(&arguments, variable("NVLINK_FLAGS"), system),
            Tool::Nvlink => nvlink::read(&arguments),
            Tool::Hip | Tool::Compiler | Tool::Linker => Request::default(),
        };
        self.arguments = arguments;
        let offloads = ["--hip-link", "--offload-link", "--offload-new-driver"].iter().any(|arg| self.has_arg(arg));
        if self.tool == Tool::Compiler && offloads {
            self.tool = Tool::Hip;
        }
    }
}

//! Link commands: reading one as its tool would, and writing it again with changes.

mod arguments;
mod edit;
pub(crate) mod host;
mod launchers;
mod nvcc;
mod nvcc_host;
mod nvlink;
mod request;
mod targets;
mod toolkit;
mod words;

use std::ffi::OsString;
use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use nvar_formats::archive::base_name;

pub use self::arguments::ArgumentId;
use self::arguments::Arguments;
pub use self::edit::Edit;
pub(crate) use self::launchers::Environment;
pub use self::nvcc::DEVICE_RUNTIME;
pub(crate) use self::nvcc_host::host_line as nvcc_host_line;
pub(crate) use self::request::{Product, Request};
pub use self::request::{Rejection, TargetFault};
pub(crate) use self::targets::TargetOptions;
pub(crate) use self::toolkit::Toolkit;
pub use self::words::split_words;
use crate::{HostFault, System};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Nvcc,
    Nvlink,
    /// GCC or clang.
    Compiler,
    Linker,
}

impl Tool {
    /// A name may have a target in front and a version behind, as `x86_64-linux-gnu-g++-12` has.
    fn named_by(program: &[u8]) -> Option<Self> {
        let is_version = |part: &&[u8]| part.first().is_some_and(u8::is_ascii_digit);
        match base_name(program).rsplit_str("-").find(|part| !is_version(part))? {
            b"nvcc" => Some(Self::Nvcc),
            b"nvlink" => Some(Self::Nvlink),
            b"gcc" | b"g++" | b"cc" | b"c++" | b"gfortran" | b"clang" | b"clang++" => Some(Self::Compiler),
            b"ld" | b"ld.bfd" | b"ld.gold" | b"gold" | b"ld.lld" | b"ld.mold" | b"mold" => Some(Self::Linker),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Command {
    pub tool: Tool,
    launcher: Vec<BString>,
    program: BString,
    arguments: Arguments,
    pub(crate) environment: Environment,
    pub(crate) request: Request,
}

impl Command {
    /// The error is the program, if it is not one that nvar knows.
    pub fn read(words: &[BString], system: &dyn System) -> Result<Self, BString> {
        let (start, environment) = launchers::skip(words);
        let (launcher, rest) = words.split_at(start);
        let Some((tool, (program, rest))) =
            rest.split_first().and_then(|parts| Some((Tool::named_by(parts.0)?, parts)))
        else {
            return Err(rest.first().or(words.last()).cloned().unwrap_or_default());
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

    pub fn words(&self) -> Vec<BString> {
        let arguments = self.arguments.rewritten(&Default::default());
        self.launcher.iter().chain([&self.program]).cloned().chain(arguments).collect()
    }

    /// As the tool would see it, behind its launchers.
    pub fn variable(&self, system: &dyn System, name: &str) -> Option<OsString> {
        self.environment.get(system, name).map(|value| crate::as_path(&value).into())
    }

    /// Its own `-L` folders.
    pub fn folders(&self) -> &[PathBuf] {
        &self.request.folders
    }

    pub fn links_device(&self) -> bool {
        matches!(self.tool, Tool::Nvcc | Tool::Nvlink)
    }

    pub fn links_host(&self) -> bool {
        !self.links_device() || matches!(self.request.product, Product::Binary | Product::BinaryAlone)
    }

    /// The words that pass these options on to the host linker.
    pub fn for_linker(&self, options: &[&[u8]]) -> Vec<BString> {
        let list = bstr::join(",", options);
        match self.tool {
            Tool::Compiler => vec![[b"-Wl,", &list[..]].concat().into()],
            Tool::Nvcc => vec!["-Xlinker".into(), list.into()],
            Tool::Linker | Tool::Nvlink => options.iter().map(|&option| option.into()).collect(),
        }
    }

    /// The words that link a shared library whether or not `--as-needed` holds.
    pub fn keeping(&self, library: BString) -> Vec<BString> {
        let [push, keep, pop]: [&[u8]; 3] = [b"--push-state", b"--no-as-needed", b"--pop-state"];
        // nvcc moves inputs away from the options around them.
        if self.tool == Tool::Nvcc {
            return self.for_linker(&[push, keep, &library, pop]);
        }
        [self.for_linker(&[push, keep]), vec![library], self.for_linker(&[pop])].concat()
    }

    /// For a tool that links only the host.
    pub(crate) fn line(&self) -> Result<host::Line, HostFault> {
        Ok(host::Line { program: self.program.clone(), words: self.arguments.plain_words()? })
    }

    pub fn names_targets(&self) -> bool {
        !self.request.targets.is_empty()
    }

    fn read_arguments(&mut self, words: &[BString], system: &dyn System) {
        let variable = |name| self.environment.get(system, name);
        // nvcc knows no quoting in these.
        let flags = |name| {
            Vec::from_iter(
                variable(name)
                    .unwrap_or_default()
                    .fields_with(|letter| letter.is_ascii_whitespace())
                    .map(BString::from),
            )
        };
        let mut arguments = Arguments::default();
        self.request = match self.tool {
            Tool::Nvcc => {
                arguments.add_implied(&flags("NVCC_PREPEND_FLAGS"), &nvcc::SYNTAX, system);
                arguments.add_typed(words, &nvcc::SYNTAX, system);
                arguments.add_implied(&flags("NVCC_APPEND_FLAGS"), &nvcc::SYNTAX, system);
                nvcc::read(&arguments, variable("NVLINK_FLAGS"), system)
            }
            Tool::Nvlink => {
                arguments.add_typed(words, &nvlink::SYNTAX, system);
                nvlink::read(&arguments)
            }
            Tool::Compiler | Tool::Linker => {
                arguments.add_plain(words, system);
                Request::default()
            }
        };
        self.arguments = arguments;
    }
}

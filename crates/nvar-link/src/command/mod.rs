//! Link commands: reading one as its tool would, and writing it again with changes.

mod arguments;
mod edit;
mod launchers;
mod nvcc;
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
use self::launchers::Environment;
pub use self::nvcc::DEVICE_RUNTIME;
pub(crate) use self::request::{Product, Request};
pub use self::request::{Rejection, TargetFault};
pub(crate) use self::targets::TargetOptions;
pub(crate) use self::toolkit::Toolkit;
pub use self::words::split_words;
use crate::System;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Nvcc,
    Nvlink,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvcc => "nvcc",
            Self::Nvlink => "nvlink",
        }
    }

    /// Distributions also install `nvcc-12.4`.
    fn named_by(program: &[u8]) -> Option<Self> {
        [Self::Nvcc, Self::Nvlink].into_iter().find(|tool| {
            matches!(base_name(program).strip_prefix(tool.name().as_bytes()), Some([] | [b'-', b'0'..=b'9', ..]))
        })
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
        };
        self.arguments = arguments;
    }
}

//! A rule, as both kinds of build file give it.

use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_input::{as_path, max_args_in};

use super::shell::{LONGEST_PATH, ShellCommand, commands_in};

const MAX_ARGS: usize = 500_000;

/// Takes each rule as it is read, since all of a large tree's commands would not fit in memory.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Rule) -> Result<(), &'static str>;

/// Paths are as the build tool has them: absolute, or from the top of the tree.
#[derive(Default)]
pub(crate) struct Rule {
    pub(crate) outputs: Vec<PathBuf>,
    pub(crate) inputs: Vec<PathBuf>,
    pub(crate) commands: Vec<ShellCommand>,
    /// CMake's `CMakeFiles/<target>.dir`.
    pub(crate) target_directory: Option<PathBuf>,
    /// It is Ninja's `phony`, whose outputs are other names for its inputs.
    pub(crate) is_alias: bool,
    /// CMake or Meson says that it links or archives, whatever its program is called.
    pub(crate) is_declared_link: bool,
    /// The file that the build tool writes for the command to read.
    pub(crate) response_file: Option<(PathBuf, BString)>,
}

pub(super) fn checked_path(name: &[u8]) -> Result<PathBuf, &'static str> {
    if name.len() > LONGEST_PATH { Err("a path is longer than 4,096 bytes") } else { Ok(as_path(name).to_owned()) }
}

pub(super) fn checked_commands(line: &[u8], directory: &Path) -> Result<Vec<ShellCommand>, &'static str> {
    let may_have_too_many = line.len() > 2 * MAX_ARGS;
    match may_have_too_many && max_args_in(line) > MAX_ARGS {
        true => Err("a command has over 500,000 words"),
        false => Ok(commands_in(line, directory)),
    }
}

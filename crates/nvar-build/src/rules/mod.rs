//! Reads the commands that a build tool would run, from its own files or from what it has printed. No build tool is run.

pub(crate) mod aquery;
pub(crate) mod command_list;
pub(crate) mod makefiles;
pub(crate) mod ninja;
mod ninja_history;
pub(crate) mod shell;

use std::path::{Path, PathBuf};

use bstr::BString;
use nvar_input::{as_path, max_args_in};

use self::shell::{MAX_PATH, ShellCommand, commands_in};
use crate::freshness::LastRun;

const MAX_ARGS: usize = 500_000;

/// Receives each rule as it is read, since the commands of a large tree would not all fit in memory.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Rule) -> Result<(), &'static str>;

/// A Make rule, a Ninja build statement or a Bazel action. Its paths are absolute, or relative to the top of the tree.
#[derive(Default)]
pub(crate) struct Rule {
    pub(crate) outputs: Vec<PathBuf>,
    pub(crate) inputs: Vec<PathBuf>,
    /// The header that changed last, among those that the build tool has recorded for a compilation.
    pub(crate) newest_header: Option<PathBuf>,
    pub(crate) last_run: LastRun,
    pub(crate) commands: Vec<ShellCommand>,
    /// CMake's `CMakeFiles/<target>.dir`.
    pub(crate) target_directory: Option<PathBuf>,
    /// Whether this is a `phony` statement of Ninja, whose outputs are other names for its inputs.
    pub(crate) is_alias: bool,
    /// Whether CMake or Meson marks the rule as one that links or archives, whatever its program is called.
    pub(crate) is_declared_link: bool,
    /// The path and the contents of the response file that the build tool writes for the command.
    pub(crate) response_file: Option<(PathBuf, BString)>,
}

fn checked_path(name: &[u8]) -> Result<PathBuf, &'static str> {
    if name.len() > MAX_PATH { Err("a path is longer than 4,096 bytes") } else { Ok(as_path(name).to_owned()) }
}

fn checked_commands(line: &[u8], directory: &Path) -> Result<Vec<ShellCommand>, &'static str> {
    check_length(line)?;
    Ok(commands_in(line, directory))
}

pub(crate) fn check_length(line: &[u8]) -> Result<(), &'static str> {
    let may_have_too_many = line.len() > 2 * MAX_ARGS;
    if may_have_too_many && max_args_in(line) > MAX_ARGS {
        return Err("a command has over 500,000 arguments");
    }
    Ok(())
}

//! What a build tool would run, read from its own files. No build tool is run.

pub(crate) mod makefiles;
pub(crate) mod ninja;
pub(crate) mod shell;

use std::path::PathBuf;

use bstr::BString;

/// Paths are as the build tool has them: absolute, or from the top of the tree.
#[derive(Default)]
pub(crate) struct Rule {
    pub(crate) outputs: Vec<PathBuf>,
    pub(crate) inputs: Vec<PathBuf>,
    pub(crate) commands: Vec<shell::ShellCommand>,
    /// CMake's `CMakeFiles/<target>.dir`.
    pub(crate) target_folder: Option<PathBuf>,
    /// CMake says that it links or archives, whatever its program is called.
    pub(crate) is_declared_link: bool,
    /// The file that the build tool writes for the command to read.
    pub(crate) response_file: Option<(PathBuf, BString)>,
}

//! `nvar install-data` writes the files that accompany the program. They are built into it, so that they are available
//! however it was installed.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

use super::completions;
use crate::manual;
use crate::output::StagedFile;

macro_rules! embedded {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../../../../", $path)))),*] };
}

const BUILD_FILES: [(&str, &str); 4] =
    embedded!("cmake/Nvar.cmake", "cmake/NvarLauncher.cmake", "cmake/compile-objects", "make/nvar.mk");
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/nvar"),
    (Shell::Fish, "fish/vendor_completions.d/nvar.fish"),
    (Shell::Zsh, "zsh/site-functions/_nvar"),
];

/// Write the man pages, the shell completions, and the files for CMake and Make
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar install-data ~/.local")]
pub(crate) struct Arguments {
    /// The installation prefix; the files go into PREFIX/share
    #[arg(value_name = "PREFIX")]
    prefix: PathBuf,
}

pub(crate) fn run(arguments: &Arguments, program: clap::Command) -> Result<()> {
    let build_files = BUILD_FILES.map(|(path, text)| (format!("nvar/{path}"), text.into()));
    let completions = COMPLETIONS.map(|(shell, path)| (path.into(), completions::script(shell, program.clone())));
    let pages = manual::man_pages(program)?.into_iter().map(|(name, page)| (format!("man/man1/{name}"), page));
    let stage = |(name, contents): (String, Vec<u8>)| {
        let path = arguments.prefix.join("share").join(name);
        let directory = path.with_file_name("");
        fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
        let mode = if contents.starts_with(b"#!") { 0o755 } else { 0o644 };
        StagedFile::with_attributes(&path, &contents.into(), mode, None)
    };
    let staged = pages.chain(completions).chain(build_files).map(stage).collect::<Result<Vec<_>>>()?;
    staged.into_iter().try_for_each(StagedFile::commit)
}

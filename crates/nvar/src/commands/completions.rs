//! `nvar completions` prints a shell completion script.

use anyhow::Result;
use clap_complete::Shell;

use crate::terminal::stdout;

/// Print a shell completion script
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eval \"$(nvar completions bash)\"")]
pub(crate) struct Arguments {
    /// The shell to generate the script for
    shell: Shell,
}

pub(crate) fn run(arguments: &Arguments, program: clap::Command) -> Result<()> {
    stdout::bytes([script(arguments.shell, program)])
}

pub(super) fn script(shell: Shell, mut program: clap::Command) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "nvar", &mut script);
    script
}

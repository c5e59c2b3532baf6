//! `nvar completions`: a shell's completion of nvar's commands and options.

use anyhow::Result;
use clap_complete::Shell;

use crate::stdout;

/// Print the script with which a shell completes nvar's commands and options
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eval \"$(nvar completions bash)\"")]
pub(crate) struct Arguments {
    /// The shell that is to read it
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

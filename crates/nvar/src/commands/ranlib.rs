//! `nvar ranlib` does what `ar s` does, for several archives.

use std::path::PathBuf;

use anyhow::Result;

use super::ar;

/// Write the symbol index of archives, as GNU ranlib does
#[derive(clap::Args)]
#[command(version, disable_version_flag = true, after_help = "Example:\n  nvar ranlib libTrack.a")]
pub(crate) struct Arguments {
    /// The archives, which are modified in place
    #[arg(value_name = "ARCHIVE", required = true)]
    archives: Vec<PathBuf>,
    /// Use zero as the timestamp of the index (the default)
    #[arg(short = 'D', overrides_with_all = ["deterministic", "dated"])]
    deterministic: bool,
    /// Use the current time as the timestamp of the index
    #[arg(short = 'U', overrides_with_all = ["deterministic", "dated"])]
    dated: bool,
    /// Ignored; the index is always rewritten
    #[arg(short = 't')]
    touch: bool,
    /// Ignored; LTO objects are read without a plugin
    #[arg(long, value_name = "FILE")]
    plugin: Vec<PathBuf>,
    /// Print version
    #[arg(short = 'V', short_alias = 'v', long, action = clap::ArgAction::Version)]
    version: (),
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    ar::write_indexes(&arguments.archives, arguments.dated)
}

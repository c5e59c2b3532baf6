//! `nvar unpack` writes a file's GPU images and a manifest into a directory.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nvar_gpu::repack::{MANIFEST, ORIGINAL, unpack};
use serde::Serialize;

use crate::disk::Disk;
use crate::output::{StagedDirectory, execute_bits};
use crate::render::{Format, counted};
use crate::repackaging::caveats;
use crate::terminal::{self, stdout};

/// Write a file's GPU images into a directory, from which `pack` can rebuild the file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar unpack libTrack.a -o track")]
pub(crate) struct Arguments {
    /// An object, archive, shared library or executable, or a standalone GPU code file
    #[arg(value_name = "FILE")]
    input: PathBuf,
    /// The directory to write, which must be new or empty
    #[arg(long, short, value_name = "DIR")]
    output: PathBuf,
    /// Output format
    #[arg(long, default_value = "human")]
    format: Format,
}

/// The JSON report.
#[derive(Serialize)]
struct Report {
    output: String,
    images: usize,
    warnings: Vec<String>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let binary = Disk::binary(&arguments.input)?;
    let contents = binary.contents()?;
    let directory = StagedDirectory::new(&arguments.output)?;
    let mode = |name: &Path| if name == ORIGINAL { execute_bits(&arguments.input) } else { 0 };
    let images = unpack(&contents, |name, bytes| directory.write(name, bytes, mode(name)))?;
    directory.commit(MANIFEST)?;
    let report = Report { output: arguments.output.display().to_string(), images, warnings: caveats(&contents) };
    if let Format::Json = arguments.format {
        return stdout::json(&report);
    }
    report.warnings.iter().for_each(terminal::warning);
    terminal::note(format_args!("{}: {}", report.output, counted(images, "image")));
    Ok(())
}

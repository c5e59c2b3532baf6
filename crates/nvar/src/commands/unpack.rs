//! `nvar unpack`: images and a manifest, in a directory.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nvar_gpu::repack::{MANIFEST, ORIGINAL, unpack};
use serde::Serialize;

use crate::disk::Disk;
use crate::output::{StagedDirectory, run_bits};
use crate::render::{Format, counted};
use crate::repackaging::caveats;
use crate::{stdout, terminal};

/// Write each GPU image of a file into a directory, from which `pack` makes the file again
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar unpack libTrack.a -o track")]
pub(crate) struct Arguments {
    /// An object, an archive, a library, a program, or GPU code on its own
    #[arg(value_name = "FILE")]
    input: PathBuf,
    /// A directory that is new or empty
    #[arg(long, short, value_name = "DIR")]
    output: PathBuf,
    /// How to print the result
    #[arg(long, default_value = "human")]
    format: Format,
}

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
    let mode = |name: &Path| if name == ORIGINAL { run_bits(&arguments.input) } else { 0 };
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

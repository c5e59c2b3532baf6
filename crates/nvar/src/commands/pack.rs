//! `nvar pack`: an unpacked directory as one file again.

use std::path::PathBuf;

use anyhow::Result;
use nvar_check::list;
use nvar_gpu::repack::{Changes, Directory};
use serde::Serialize;

use crate::disk::Disk;
use crate::render::counted;
use crate::repackaging::{Outcome, Repackaging};

/// Make a file of a directory that `unpack` wrote, with the images that are in it now
///
/// To replace an image, overwrite its file; to remove one, delete it; to add one, put it in its module's directory.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cp fit.sm_90.cubin track/1-fit.cu/ && nvar pack track -o libTrack.a")]
pub(crate) struct Arguments {
    /// The directory that has manifest.json
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    #[command(flatten)]
    repackaging: Repackaging,
}

#[derive(Serialize)]
struct Figures {
    replaced: usize,
    added: usize,
    removed: usize,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let directory = Directory::open(&Disk, &arguments.directory)?;
    let contents = directory.original.contents()?;
    let Changes { modules, replaced, added, removed, emptied } = directory.changes(&contents)?;
    let outcome = Outcome {
        figures: Figures { replaced, added, removed },
        summary: format!("{} replaced, {added} added and {removed} removed", counted(replaced, "image")),
        warnings: Vec::from_iter((!emptied.is_empty()).then(|| format!("no image is left of {}", list(&emptied)))),
    };
    arguments.repackaging.finish(&contents, modules, outcome)
}
